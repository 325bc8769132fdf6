"""Gathers what the overview and the report show. Nothing here writes, or calls a model."""

from collections.abc import Iterable
from typing import Any

from lessonbook.backends import LocalBackend
from lessonbook.records import LearningPoint, ReflectionResult
from lessonbook.reflection.details import EvaluationDetails
from lessonbook.report.html.charts import curve
from lessonbook.report.html.figures import ScopeFigures
from lessonbook.store.queries import Queries
from lessonbook.trials import Effect


def latest(backend: LocalBackend, scope: str) -> dict[str, Any]:
    """The stored reflection, whether it was erased, and how many runs and outcomes have come since."""
    queries = Queries(backend.store)
    reflection = queries.reflection(scope)
    return {
        "reflection": reflection and _without_advice_to_teach(reflection),
        "details": details_of(reflection),
        "is_erased": not reflection and queries.has_reflected(scope),
        "backlog": backend.reflector.backlog(scope),
    }


def details_of(reflection: ReflectionResult | None) -> EvaluationDetails:
    return EvaluationDetails.from_dict(reflection.evaluation.details if reflection else {})


def overview(backend: LocalBackend, scope: str, figures: ScopeFigures, max_lessons: int) -> dict[str, Any]:
    queries = Queries(backend.store, review=backend.settings.review)
    return {
        "totals": figures.totals,
        "curve": curve(figures.outcomes),
        "lift": figures.lift,
        "holdout": backend.settings.holdout,
        "statuses": queries.statuses(scope),
        "lessons": with_effects(backend, scope, queries.lessons(scope, limit=max_lessons)),
    }


def with_effects(
    backend: LocalBackend, scope: str, points: Iterable[LearningPoint]
) -> list[tuple[LearningPoint, Effect]]:
    return [(point, backend.effect(scope, point.id)) for point in points]


def _without_advice_to_teach(reflection: ReflectionResult) -> ReflectionResult:
    """That advice is about lessons as they stood then. A page lists those that wait now, and the report none."""
    swot, restates = reflection.evaluation, reflection.evaluation.details.get("restates", {})
    kept = [line for line in swot.opportunities if restates.get(line) != "lessons"]
    return reflection.model_copy(update={"evaluation": swot.model_copy(update={"opportunities": kept})})
