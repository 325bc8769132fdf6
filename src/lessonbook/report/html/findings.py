"""Gathers what the overview and the report show. Nothing here writes, or calls a model."""

from collections.abc import Iterable
from typing import Any

from lessonbook.backends import LocalBackend
from lessonbook.records import LearningPoint
from lessonbook.report.html.charts import curve
from lessonbook.store.queries import Queries
from lessonbook.trials import Effect

MAX_CURVE_RUNS = 10_000
"""The most runs behind the success curve. With more, it is drawn from a sample."""


def latest(backend: LocalBackend, scope: str) -> dict[str, Any]:
    """The stored reflection, and how many runs and outcomes have come since."""
    return {"reflection": Queries(backend.store).reflection(scope), "backlog": backend.reflector.backlog(scope)}


def overview(backend: LocalBackend, scope: str, max_lessons: int) -> dict[str, Any]:
    queries = Queries(backend.store, review=backend.settings.review)
    totals = queries.totals(scope)
    return latest(backend, scope) | {
        "totals": totals,
        "curve": curve(queries.outcomes(scope, MAX_CURVE_RUNS / max(MAX_CURVE_RUNS, totals.decided))),
        "lift": backend.overall_effect(scope),
        "statuses": queries.statuses(scope),
        "lessons": with_effects(backend, scope, queries.lessons(scope, limit=max_lessons)),
    }


def with_effects(
    backend: LocalBackend, scope: str, points: Iterable[LearningPoint]
) -> list[tuple[LearningPoint, Effect]]:
    return [(point, backend.effect(scope, point.id)) for point in points]
