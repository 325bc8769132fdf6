"""What practice reports, as it goes and at its end."""

from typing import Literal

from pydantic import Field

from lessonbook.practice.failures import quoted_line
from lessonbook.records import LearningPoint, Record

_MAX_SHOWN = 10
Phase = Literal["attempt", "control", "replay"]
"""A control runs a task's first prompt again, after a retry has passed."""


class Progress(Record):
    """One run of the agent has ended."""

    phase: Phase
    done: int
    total: int
    """The number of tasks, or of lessons in the phase "replay". `done` of them come before this one."""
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
    """What `book.practice` returns. `str(result)` is a summary for people.

    Attributes:
        tasks: For each distinct task, its attempts, whether it passed, and why it failed.
        lessons: The lessons that were written or confirmed, and that replay did not retire.
        retired: The lessons that did more harm than good in replay.
        checks: The replay of each lesson, by its id. A lesson has none if the budget ended first.
        runs: How often the agent was run.
        out_of_budget: Whether the budget ended practice early.
        llm_tokens: The tokens that the book's LLM used, not counting the agent's own.
        llm_errors: The failures of that LLM. Practice goes on without it.

    Example:
        result = book.practice(agent, tasks, attempts=3)
        print(f"{result.passed_first} passed at once, and {result.passed} in the end")
    """

    tasks: list[TaskResult]
    lessons: list[LearningPoint]
    retired: list[LearningPoint]
    checks: dict[str, ReplayResult]
    runs: int
    out_of_budget: bool
    llm_tokens: int = 0
    llm_errors: list[str] = Field(default_factory=list)

    @property
    def passed_first(self) -> int:
        """The number of tasks that passed at the first attempt."""
        return sum(task.passed and task.attempts == 1 for task in self.tasks)

    @property
    def passed(self) -> int:
        """The number of tasks that passed at any attempt."""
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


def _section(title: str, items: list[str], limit: int = _MAX_SHOWN) -> list[str]:
    more = [f"  and {len(items) - limit} more"] if len(items) > limit else []
    return ["", f"{title}:", *(f"  {item}" for item in items[:limit]), *more] if items else []
