"""The state of a task under practice, and the request with which a session asks for a run of the agent."""

from collections.abc import Generator
from dataclasses import dataclass, field
from typing import Any, NamedTuple

from lessonbook.practice.failures import AttemptFailure
from lessonbook.practice.results import TaskResult
from lessonbook.records import LearningPoint
from lessonbook.store import StoredRun


class AttemptRequest(NamedTuple):
    """Run the agent on this task, with exactly these lessons."""

    task: Any
    lessons: list[LearningPoint]


type Steps[Result] = Generator[AttemptRequest, StoredRun, Result]


@dataclass(eq=False)
class Exercise:
    task: Any
    text: str
    attempts: list[StoredRun] = field(default_factory=list)
    first_shown: list[LearningPoint] = field(default_factory=list)
    shown: set[str] = field(default_factory=set)
    """The ids of the lessons that any attempt was shown."""
    lesson: str | None = None
    """The id of the lesson that it taught or confirmed."""
    needed_help: bool = False

    @property
    def passed(self) -> bool:
        return bool(self.attempts and self.attempts[-1].run.success)

    def result(self) -> TaskResult:
        failure = None
        if self.attempts and not self.passed:
            failure = (
                AttemptFailure.of(self.attempts[-1].run).text or "It was reported as failed, with no error or note."
            )
        return TaskResult(task=self.text, attempts=len(self.attempts), passed=self.passed, failure=failure)
