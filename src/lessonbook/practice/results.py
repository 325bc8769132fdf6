"""What practice reports, as it goes and at its end."""

from typing import Literal

from pydantic import Field

from lessonbook.practice.failures import quoted_line
from lessonbook.records import LearningPoint, Record

_SHOWN = 10
Phase = Literal["attempt", "control", "replay"]
"""A control runs a task's first prompt again, after a retry has passed."""


class Progress(Record):
    """One run of the agent has ended."""

    phase: Phase
    done: int
    total: int
    """Of `total` tasks, or in the phase "replay" lessons, `done` come before this one."""
    task: str
    passed: bool
    runs: int


class TaskResult(Record):
    task: str
    attempts: int
    passed: bool
    failure: str | None = None
    """Why the last attempt failed, if it did."""


class ReplayResult(Record):
    """A lesson's paired replay: on how many tasks, and how many passed only with it or only without it."""

    tasks: int
    fixed: int
    broke: int


class PracticeResult(Record):
    tasks: list[TaskResult]
    lessons: list[LearningPoint]
    """The lessons that were written or confirmed, and that replay did not retire."""
    retired: list[LearningPoint]
    checks: dict[str, ReplayResult]
    """By lesson id. A lesson has none if the budget ended first."""
    runs: int
    out_of_budget: bool
    llm_tokens: int = 0
    llm_errors: list[str] = Field(default_factory=list)

    @property
    def passed_first(self) -> int:
        return sum(task.passed and task.attempts == 1 for task in self.tasks)

    @property
    def passed(self) -> int:
        return sum(task.passed for task in self.tasks)

    def __str__(self) -> str:
        unsolved = [task for task in self.tasks if task.attempts and not task.passed]
        untried = sum(not task.attempts for task in self.tasks)
        lines = [
            f"Tasks: {len(self.tasks)}. Passed at the first try: {self.passed_first}. "
            f"Passed in the end: {self.passed}. Runs of the agent: {self.runs}."
        ]
        if self.out_of_budget:
            lines.append(f"The budget ended practice early. Tasks not tried: {untried}.")
        lines += _section("Lessons", [self._describe(point) for point in self.lessons], len(self.lessons))
        lines += _section("Retired, as they did more harm than good", [self._describe(point) for point in self.retired])
        lines += _section("Never passed", [f"{quoted_line(task.task, 150)}\n    {task.failure}" for task in unsolved])
        lines += _section("Practice went on without the LLM", self.llm_errors)
        return "\n".join(lines)

    def _describe(self, point: LearningPoint) -> str:
        check = self.checks.get(point.id)
        replay = f"replayed {check.tasks}, fixed {check.fixed}, broke {check.broke}" if check else "not replayed"
        return f"{point.lesson}\n    {point.id}, {point.status}; {replay}"


def _section(title: str, items: list[str], most: int = _SHOWN) -> list[str]:
    more = [f"  and {len(items) - most} more"] if len(items) > most else []
    return ["", f"{title}:", *(f"  {item}" for item in items[:most]), *more] if items else []
