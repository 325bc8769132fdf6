"""Decides which lessons a run is shown: those that fit, within the token budget, less those that a trial withholds."""

from collections.abc import Collection, Sequence

from pydantic import Field

from lessonbook.recall.prompt import render, within_budget, worked_examples
from lessonbook.recall.retriever import Retriever
from lessonbook.records import Example, Exposure, LearningPoint, Record
from lessonbook.records.lessons import repository_in
from lessonbook.settings import Settings
from lessonbook.text.words import count_tokens
from lessonbook.trials import Trials

MAX_HINTS = 2
"""The maximum number of lessons shown after one failed call."""
MAX_CHECKS = 500
"""The maximum number of checks that one run is given."""


class Query(Record):
    """Asks for the lessons for a task or for a failed call."""

    unit: str = Field(description="What the trial draws for: the run's group, or else its id.")
    task: str = ""
    tools: list[str] | None = None
    failure: str | None = Field(None, description="The signature of a failed step, in place of a task.")
    always: bool = Field(False, description="Withhold no lesson.")
    known: list[str] = Field(default_factory=list, description="Ids of lessons that the run has already, to leave out.")
    context: dict[str, str] = Field(default_factory=dict, description="The short values of the run's context.")


class AssignedCheck(Record):
    """A lesson's check, and whether this run is warned when it fires."""

    lesson: str
    tools: list[str]
    check: str
    exposure: Exposure


class Assignment(Record):
    """The lessons for one run, or for one failed call in it."""

    lessons: list[LearningPoint] = Field(default_factory=list)
    """The lessons that are shown."""
    exposures: list[Exposure] = Field(default_factory=list)
    """One for each eligible lesson, including the withheld ones."""
    checks: list[AssignedCheck] = Field(default_factory=list)
    """Those of all live lessons, whether or not they fit the task, so that no call needs a request."""

    @property
    def prompt(self) -> str:
        return render(self.lessons)

    @property
    def examples(self) -> list[Example]:
        return worked_examples(self.lessons)

    @property
    def prompt_tokens(self) -> int:
        """The tokens that the shown lessons add to the prompt."""
        return count_tokens(self.prompt) if self.exposures else 0


def for_agents(point: LearningPoint) -> LearningPoint:
    """The lesson without the tasks and ids of the runs that it was learned from, which are other people's."""
    is_authored = point.origin in ("person", "agent")
    return point.model_copy(update={"examples": [], "evidence": [], "context": point.context * is_authored})


class Assigner:
    """Recalls lessons and draws which are shown."""

    def __init__(self, retriever: Retriever, trials: Trials, settings: Settings) -> None:
        self._retriever = retriever
        self._trials = trials
        self._settings = settings

    def fitting(self, scope: str, query: Query, *, wait: bool) -> list[LearningPoint]:
        """Returns the lessons that fit a task, best first. `wait` says whether to wait for the embedder to load."""
        max_lessons, threshold = self._settings.max_lessons, self._settings.relevance_threshold
        limit = (100 * max_lessons if self._settings.review else max_lessons) + len(query.known)
        found = self._retriever.search(
            scope,
            query.task,
            tools=query.tools,
            repository=repository_in(query.context),
            limit=limit,
            threshold=threshold,
            wait=wait,
        )
        return self._allowed(found, query.known)[:max_lessons]

    def assign(self, scope: str, query: Query) -> Assignment:
        if query.failure is not None:
            hints = self._allowed(
                self._retriever.for_failure(scope, query.failure, repository_in(query.context)), query.known
            )
            return self._draw(scope, query.unit, hints[:MAX_HINTS], query.always)
        fitting = self.fitting(scope, query, wait=False)
        checked = self._allowed(self._retriever.with_checks(scope, query.tools, repository_in(query.context)))
        checked.sort(key=lambda point: (point.status != "pinned", -point.groups))
        return self._draw(scope, query.unit, fitting, query.always, checked[:MAX_CHECKS])

    def _allowed(self, lessons: list[LearningPoint], known: Collection[str] = ()) -> list[LearningPoint]:
        return [point for point in lessons if point.id not in known and (point.approved or not self._settings.review)]

    def _draw(
        self, scope: str, unit: str, lessons: list[LearningPoint], always: bool, checked: Sequence[LearningPoint] = ()
    ) -> Assignment:
        # The budget comes before the draw, so that withholding one lesson never makes room for another.
        eligible = within_budget(lessons, self._settings.prompt_tokens)
        if not eligible and not checked:
            return Assignment()
        ids = [point.id for point in eligible]
        others = [point for point in checked if point.id not in ids]
        exposures, shown = self._trials.assign(scope, unit, [*eligible, *others], always=always)
        drawn = {exposure.lesson: exposure for exposure in exposures}
        return Assignment(
            lessons=[for_agents(point) for point in shown if point.id in ids],
            exposures=exposures[: len(eligible)],
            checks=[
                AssignedCheck(lesson=point.lesson, tools=point.tools, check=point.check, exposure=drawn[point.id])
                for point in checked
            ],
        )
