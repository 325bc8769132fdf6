"""What a book's back end does, whether it opens a database or talks to a server."""

import threading
from collections.abc import Collection, Iterable, Sequence
from datetime import datetime
from pathlib import Path
from typing import Protocol

from lessonbook.faults import FaultLog
from lessonbook.lessons.assignment import Assignment, Query
from lessonbook.lessons.moderation import Decision
from lessonbook.lessons.rollback import RollbackPlan
from lessonbook.records import (
    Addition,
    Backtest,
    Change,
    ConversationState,
    Experience,
    Exposure,
    ImportResult,
    LearningPoint,
    Outcome,
    PlannedCallInTurn,
    ReflectionResult,
    ReflectionType,
    RunSummary,
    Skipped,
    Subject,
)
from lessonbook.settings import Retention, Settings
from lessonbook.store import SerializedRun
from lessonbook.store.reflections import ReflectionSummary
from lessonbook.text.redaction import Redactor
from lessonbook.trials import BookEffect, Effect


class Backend(Protocol):
    """Every method takes checked, plain values, may block, and raises only `LessonbookError`.

    A method without a docstring does what the method of `Lessonbook` with its name does.
    """

    name: str
    """The location without any password."""
    path: Path | None
    """The book's file, if it has one."""
    token_id: str
    """Distinguishes the outboxes of different tokens for one server. Empty for a database."""
    settings: Settings
    redactor: Redactor
    faults: FaultLog

    def close(self, timeout: float) -> bool:
        """Returns whether background work ended within the timeout."""

    # While an agent waits

    def assign(self, scope: str, query: Query) -> Assignment:
        """Draws the lessons for a task or a failure. See `delivery`."""

    def open_conversation(
        self, scope: str, id: str | None, marks: Sequence[str], new_id: str | None = None
    ) -> ConversationState:
        """Returns the conversation with this id or, without one, that whose reply has one of the marks.

        A reply is continued once. A second request with the same history gets a new conversation with the same
        additions, since it may be another person's. Without a match, the conversation is new, and is
        called `new_id` if that is given.
        """

    def add_to_conversation(self, scope: str, id: str, addition: Addition) -> list[Addition]:
        """Stores an addition unless its place has one, and returns all that the conversation has."""

    def firing_checks(self, scope: str, call: PlannedCallInTurn) -> list[str]:
        """Returns the ids of the lessons whose checks object to a call, given the conversation's earlier turns too."""

    def record(
        self, scope: str, serialized: SerializedRun, exposures: list[Exposure], tokens: int, timeout: float
    ) -> None:
        """Stores a live run or part, its exposures and the prompt `tokens` that its lessons took. It is idempotent."""

    def feedback(self, scope: str, outcome: Outcome, timeout: float) -> None: ...

    # Runs

    def import_runs(self, scope: str, items: Iterable[Experience | Outcome | Skipped]) -> ImportResult:
        """Stores what is new among runs and outcomes from a log."""

    def experiences(self, scope: str, after: int) -> tuple[list[Experience], int]:
        """Returns a page of runs and the `after` for the next. Start with 0, and stop at an empty page."""

    def experience(self, scope: str, id: str) -> Experience: ...

    def step_count(self, scope: str, id: str) -> int:
        """Returns the number of steps in a stored run. An agent's token may ask this, but not read the run."""

    def exposures(self, scope: str, id: str) -> list[Exposure]: ...
    def runs(self, scope: str, limit: int, offset: int, failed: bool, search: str) -> list[RunSummary]: ...

    def count_runs(self, scope: str, failed: bool, search: str) -> int:
        """Returns how many runs `runs` would list in all."""

    def scopes(self) -> list[str]: ...
    def forget(self, scope: str, id: str | None) -> int: ...
    def forget_user(self, scope: str, user: str) -> int: ...
    def trim(self, scope: str, retention: Retention) -> int: ...

    # Reflection

    def reflect(
        self,
        scope: str,
        subject: Subject | None,
        type: ReflectionType,
        dry_run: bool,
        keep: bool,
        stop: threading.Event,
    ) -> ReflectionResult:
        """Once `stop` is set, it returns what it has found so far."""

    def reflections(self, scope: str, limit: int) -> list[ReflectionResult]: ...

    def keep_reflection(self, scope: str, result: ReflectionResult) -> None:
        """Adds a result to the history, unless it is there already."""

    def reflection_summaries(self, scope: str) -> list[ReflectionSummary]:
        """Returns the summary of every reflection, oldest first."""

    # Lessons

    def recall(self, scope: str, task: str, tools: Collection[str] | None) -> list[LearningPoint]: ...
    def add_lesson(self, scope: str, point: LearningPoint, pinned: bool, by: str) -> LearningPoint: ...
    def lessons(self, scope: str) -> list[LearningPoint]: ...
    def lesson(self, scope: str, id: str) -> LearningPoint: ...
    def history(self, scope: str, id: str) -> list[Change]: ...

    def decide(self, scope: str, id: str, decision: Decision, by: str, version: int | None) -> LearningPoint:
        """Approves, rejects, pins, unpins, retires or restores a lesson, unless it has changed since `version`."""

    def edit(self, scope: str, id: str, fields: dict[str, str], by: str, version: int | None) -> LearningPoint: ...
    def backtest(self, scope: str, point: LearningPoint) -> Backtest: ...
    def plan_roll_back(self, scope: str, to: datetime) -> RollbackPlan: ...
    def roll_back(self, scope: str, to: datetime, by: str, digest: str | None) -> list[LearningPoint]: ...

    # Trials

    def effect(self, scope: str, id: str) -> Effect: ...
    def effects(self, scope: str) -> dict[str, Effect]: ...
    def overall_effect(self, scope: str) -> BookEffect: ...

    def nudge(self, scope: str, id: str, success: bool) -> None:
        """Counts a use of a lesson outside any run. It moves the lesson's `effectiveness`, and no verdict."""

    def applications(self, scope: str) -> tuple[int, int]:
        """Returns how often lessons were applied, and how often with success, in runs or `note_application`."""

    def note_application(self, scope: str, success: bool) -> None:
        """Counts a use of some lesson outside any run."""
