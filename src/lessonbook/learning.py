"""Two views of a book: its lessons as a learning model, and its reflections as metrics."""

import inspect
import os
from annotationlib import Format
from collections import Counter, defaultdict
from collections.abc import Iterable
from datetime import timedelta
from statistics import fmean
from typing import Any

from lessonbook.book import Lessonbook
from lessonbook.defaults import DEFAULT_SCOPE
from lessonbook.errors import UsageError
from lessonbook.records import LearningPoint, ReflectionResult
from lessonbook.store.reflections import ReflectionSummary
from lessonbook.threads import asyncify

BookOrLocation = Lessonbook | str | os.PathLike[str]


def as_book(book: BookOrLocation, options: dict[str, Any], **defaults: Any) -> Lessonbook:
    """Returns the book itself, or opens the one at this location."""
    if unknown := options.keys() - inspect.signature(Lessonbook, annotation_format=Format.FORWARDREF).parameters.keys():
        raise UsageError(f"There is no option named {min(unknown)}.")
    if not isinstance(book, Lessonbook):
        return Lessonbook(book, **defaults | options)
    if options:
        raise UsageError(f"Give {min(options)} to the Lessonbook itself, or give its location instead of the book.")
    return book


class _View:
    def __init__(self, book: BookOrLocation = ":memory:", *, scope: str = DEFAULT_SCOPE, **options: Any) -> None:
        self.book = as_book(book, options, background=False)
        self.scope = scope
        self._backend = self.book.backend


class LearningModel(_View):
    """A view of the lessons in one scope of a book. Retired lessons are left out.

    Each method has an async version with an `a` in front.

    Args:
        book: A `Lessonbook`, or the location of one to open with `options`.
        scope: The agent or tenant whose lessons to use.
        **options: Options of `Lessonbook`, if `book` is a location. `background` defaults to False.

    Raises:
        UsageError: An option is unknown, or is given with an open book.

    Example:
        >>> from lessonbook import LearningModel, LearningPoint
        >>> model = LearningModel(embedder=None)
        >>> point = model.add_learning(LearningPoint(lesson="Drop empty rows first.", context="sales report"))
        >>> [found.lesson for found in model.get_relevant_learnings("sales report")]
        ['Drop empty rows first.']
        >>> model.update_effectiveness(point.id, success=False)
        >>> model.prune_low_effectiveness(0.75)
        1
    """

    def add_learning(self, learning: LearningPoint) -> LearningPoint:
        """Puts a lesson on trial and returns it as stored. A duplicate is merged into the existing lesson."""
        return self.book.add_lesson(learning, pinned=False, scope=self.scope)

    def update_with_learnings(self, learnings: Iterable[LearningPoint]) -> list[LearningPoint]:
        """Calls `add_learning` for each lesson, and returns the results."""
        return [self.add_learning(learning) for learning in learnings]

    def get_relevant_learnings(self, context: Any) -> list[LearningPoint]:
        """Returns the lessons that fit the task `context`, best first, each with its `relevance`."""
        return self.book.recall(context, scope=self.scope)

    def get_learnings_by_category(self, category: str) -> list[LearningPoint]:
        """Returns the lessons of a category, oldest first."""
        return [point for point in self._learnings() if point.category == category]

    def update_effectiveness(self, learning_id: str, success: bool) -> None:
        """Moves a lesson's `effectiveness` toward the outcome, by `learning_rate`. Its trial is unaffected.

        Raises:
            NotFoundError: The scope has no such lesson.
        """
        self._backend.nudge(self.scope, learning_id, success)

    def prune_low_effectiveness(self, threshold: float) -> int:
        """Retires the unpinned lessons whose effectiveness is below the threshold, and returns their number."""
        low = [
            point for point in self._learnings() if point.status != "pinned" and (point.effectiveness or 0) < threshold
        ]
        for point in low:
            self.book.retire(point.id, by="pruning", scope=self.scope)
        return len(low)

    def get_statistics(self) -> dict[str, Any]:
        """Returns totals and averages over the lessons.

        The keys are `total_learnings`, `total_categories`, `total_applications`, `average_confidence` and
        `average_effectiveness`, and the counts by name in `categories` and `statuses`.
        """
        points = self._learnings()
        categories = Counter(point.category for point in points)
        return {
            "total_learnings": len(points),
            "total_categories": len(categories),
            "categories": dict(categories),
            "statuses": dict(Counter(point.status for point in points)),
            "total_applications": sum(point.applications for point in points),
            "average_confidence": _mean([point.confidence for point in points]),
            "average_effectiveness": _mean([point.effectiveness or 0 for point in points]),
        }

    aadd_learning, aupdate_with_learnings = asyncify(add_learning), asyncify(update_with_learnings)
    aget_relevant_learnings, aget_learnings_by_category = (
        asyncify(get_relevant_learnings),
        asyncify(get_learnings_by_category),
    )
    aupdate_effectiveness, aprune_low_effectiveness = asyncify(update_effectiveness), asyncify(prune_low_effectiveness)
    aget_statistics = asyncify(get_statistics)

    def _learnings(self) -> list[LearningPoint]:
        return [point for point in self.book.lessons(scope=self.scope) if point.status != "retired"]


class ReflectionMetrics(_View):
    """Statistics on the reflections and lesson applications in one scope of a book.

    They are computed from the book on each access, so they cover every process and survive a restart. Each method has
    an async version with an `a` in front.

    Args:
        book: A `Lessonbook`, or the location of one to open with `options`.
        scope: The agent or tenant to report on.
        **options: Options of `Lessonbook`, if `book` is a location. `background` defaults to False.

    Raises:
        UsageError: An option is unknown, or is given with an open book.

    Example:
        >>> from lessonbook import ReflectionMetrics, ReflectionResult
        >>> metrics = ReflectionMetrics(embedder=None)
        >>> metrics.record_reflection(ReflectionResult(performance_score=0.5))
        >>> metrics.record_reflection(ReflectionResult(performance_score=0.75))
        >>> metrics.total_reflections, metrics.improvement_rate
        (2, 0.25)
    """

    @property
    def total_reflections(self) -> int:
        """The number of reflections in the history."""
        return len(self._summaries())

    @property
    def average_score(self) -> float:
        """The mean `performance_score` of the reflections, or 0 if there are none."""
        return _mean([summary.score for summary in self._summaries()])

    @property
    def improvement_rate(self) -> float:
        """The mean score of the later half of the reflections, less that of the earlier half."""
        scores = [summary.score for summary in self._summaries()]
        half = len(scores) // 2
        return _mean(scores[-half:]) - _mean(scores[:half]) if half else 0.0

    @property
    def learnings_generated(self) -> int:
        """The number of new lessons that the reflections produced."""
        return sum(summary.learnings for summary in self._summaries())

    @property
    def learnings_applied(self) -> int:
        """How often a lesson was shown to a run, or reported as applied outside one."""
        return self._backend.applications(self.scope)[0]

    @property
    def successful_applications(self) -> int:
        """How many of those applications ended in success."""
        return self._backend.applications(self.scope)[1]

    @property
    def category_performance(self) -> dict[str, float]:
        """The mean score for each type of reflection."""
        scores = defaultdict(list)
        for summary in self._summaries():
            scores[summary.type].append(summary.score)
        return {type: _mean(values) for type, values in scores.items()}

    @property
    def time_metrics(self) -> dict[str, timedelta]:
        """The `total`, `average`, `longest` and `last` time spent on a reflection."""
        times = [summary.seconds for summary in self._summaries()] or [0.0]
        seconds = {"total": sum(times), "average": _mean(times), "longest": max(times), "last": times[-1]}
        return {name: timedelta(seconds=value) for name, value in seconds.items()}

    def record_reflection(self, result: ReflectionResult) -> None:
        """Adds a result from elsewhere. The book's own results are counted already, and are never counted twice."""
        self._backend.keep_reflection(self.scope, result)

    def record_learning_application(self, success: bool) -> None:
        """Counts one application of a lesson outside any run. Those in runs are counted already."""
        self._backend.note_application(self.scope, bool(success))

    def get_improvement_rate(self) -> float:
        """Returns `improvement_rate`."""
        return self.improvement_rate

    def get_summary(self) -> dict[str, Any]:
        """Returns every property by name, and `success_rate`, the share of applications that succeeded."""
        summary = {
            name: getattr(self, name) for name, member in vars(ReflectionMetrics).items() if type(member) is property
        }
        return summary | {"success_rate": summary["successful_applications"] / max(1, summary["learnings_applied"])}

    arecord_reflection, arecord_learning_application = (
        asyncify(record_reflection),
        asyncify(record_learning_application),
    )
    aget_improvement_rate, aget_summary = asyncify(get_improvement_rate), asyncify(get_summary)

    def _summaries(self) -> list[ReflectionSummary]:
        return self._backend.reflection_summaries(self.scope)


def _mean(values: list[float]) -> float:
    return fmean(values) if values else 0.0
