"""The records of lessons: their wording, worked examples, backtests and history."""

from collections.abc import Mapping
from typing import Any, Literal

from pydantic import Field

from lessonbook.records.base import Moment, Record, Share, now
from lessonbook.records.runs import Step

Status = Literal["pending", "trial", "proven", "pinned", "retired"]
LIVE: tuple[Status, ...] = ("trial", "proven", "pinned")


class Example(Record):
    """A worked example, from a run that did not fail.

    Attributes:
        task: What was asked.
        steps: The tool calls that did it.
        output: The answer.
    """

    task: str
    steps: list[Step] = Field(default_factory=list)
    output: Any = None


class Backtest(Record):
    """What a lesson would have done on past runs. A failed call that was repeated unchanged counts once.

    Attributes:
        runs: The runs that were replayed.
        has_check: Whether the lesson has a check. Without one, it warns of nothing.
        failed_calls: The calls that failed in a way that it targets. Without targets, all failed calls of its tools.
        caught: Those of them that its check would have warned of.
        working_calls: The calls of its tools that worked.
        bothered: Those of them that its check would have warned of.
        warned_runs_passed: The runs with a warning that passed.
        warned_runs_failed: The runs with a warning that failed. Many of these, with `bothered`, mark a call that works
            and should not have been made.
        needed: The runs that hit its failure. Only the latest 500 are counted.
        reached: Those of them whose task it fits, so that it would have been in their prompt.
        hinted: For a lesson that is given only after its failure, the runs that hit that, in place of those two.
        errors: The calls on which the check hit an error, and so did not fire.
        first_error: What the first of those errors was.
        caught_in: Ids of some runs with a caught call. The backtest that is stored with a lesson has none.
        bothered_in: Likewise, of some runs with a bothered call.
    """

    runs: int = 0
    has_check: bool = False
    failed_calls: int = 0
    caught: int = 0
    working_calls: int = 0
    bothered: int = 0
    warned_runs_passed: int = 0
    warned_runs_failed: int = 0
    needed: int = 0
    reached: int = 0
    hinted: int = 0
    errors: int = 0
    first_error: str = ""
    caught_in: list[str] = Field(default_factory=list)
    bothered_in: list[str] = Field(default_factory=list)

    def __str__(self) -> str:
        said = []
        if self.has_check:
            failed = f"{self.caught:,} of {self.failed_calls:,} failed calls and " * bool(self.failed_calls)
            said.append(f"warns of {failed}{self.bothered:,} of {self.working_calls:,} working calls")
        if self.bothered and (decided := self.warned_runs_passed + self.warned_runs_failed):
            said.append(f"{self.warned_runs_failed:,} of the {decided:,} warned runs failed")
        if self.needed:
            said.append(f"in the prompt of {self.reached:,} of {self.needed:,} runs that needed it")
        if self.hinted:
            said.append(f"given after its failure in {self.hinted:,}")
        if self.errors and not (self.caught or self.bothered):
            said.append(f"the check hit an error on {self.errors:,} calls: {self.first_error}")
        runs = "1 run" if self.runs == 1 else f"{self.runs:,} runs"
        return f"On {runs}: {'; '.join(said) or 'it has no check, and no run needed it'}."


class LearningPoint(Record):
    """A lesson. Only `lesson` and `worked` ever reach a prompt.

    To write your own, give `lesson`, and usually `context`. The book fills in `id`, `status` and the evidence.

    Attributes:
        lesson: The advice to the agent.
        context: Describes the tasks that it is for. Used for matching.
        category: A free label.
        applicability: How widely it applies, from 0 to 1. It raises `relevance`.
        confidence: How likely it is to be right, from 0 to 1. It raises `relevance`.
        examples: Tasks that it is for. Used for matching.
        timestamp: When it was written or last gained evidence.
        id: Unique within a scope, and "" until it is stored.
        status: "pending" (needs more evidence or approval), "trial" (withheld from some runs), "proven" (found to
            help), "pinned" (never withheld) or "retired". Pending and retired lessons are not shown.
        version: Starts at 1, and rises with each change.
        origin: Who wrote it: "person", "agent", "counting", "model", "feedback" or "practice".
        tools: The tools that it is about. A run that lists its tools and has none of these is not given it.
        check: A CEL expression that is true when a call of one of `tools` is about to go wrong, or "". See `Run.check`.
        standing: Whether every run of the scope is given it, and not only those whose task fits.
        repositories: The repositories in which it holds, or none if it holds anywhere. A run names its own in
            `context["repository"]`. One that names none is given the lesson only if its task names one of them.
        hint_only: Whether it is given only after a call has hit one of its `targets`, and never for a task.
        context_only: Whether `context` alone decides which tasks it fits, as after a person changed a learned lesson's.
        backtest: For a learned lesson, what it would have done on the runs that it was learned from.
        targets: The signatures of the tool errors that it is meant to prevent.
        worked: A worked example, if it has one.
        evidence: Ids of the latest runs that support it, one for each group.
        groups: How many independent groups of runs support it.
        approved: Whether a person wrote or approved this wording.
        held: Whether it waits for `approve` in every process, as when it was learned with `review=True` or was edited
            while pending.
        replaces: Ids of the lessons that are retired when this one goes live.
        superseded: Whether it was retired because later runs or another lesson made it obsolete. New evidence can bring
            it back.
        merged_into: The id of the lesson that this retired one was merged into.
        relevance: How well it fits the task, from 0 to 1. Set by recall.
        effectiveness: A moving average of success in the runs that saw it. It also reflects how easy their tasks were,
            so use `Lessonbook.effect` to learn whether it helps.
        applications: How often it has been shown or applied.

    Example:
        >>> LearningPoint(lesson="Ask for the receipt.", context="refund an order", tools=["refund"]).status
        'pending'
    """

    lesson: str = Field(pattern=r"\S")
    context: str = ""
    category: str = "general"
    applicability: Share = 0.8
    confidence: Share = 0.8
    examples: list[str] = Field(default_factory=list)
    timestamp: Moment = Field(default_factory=now)
    id: str = ""
    status: Status = "pending"
    version: int = 1
    origin: str = "person"
    tools: list[str] = Field(default_factory=list)
    check: str = ""
    standing: bool = False
    repositories: list[str] = Field(default_factory=list)
    hint_only: bool = False
    context_only: bool = False
    backtest: Backtest | None = None
    targets: list[str] = Field(default_factory=list)
    worked: Example | None = None
    evidence: list[str] = Field(default_factory=list)
    groups: int = 0
    approved: bool = False
    held: bool = False
    replaces: list[str] = Field(default_factory=list)
    superseded: bool = False
    merged_into: str | None = None
    relevance: float | None = None
    effectiveness: float | None = None
    applications: int = 0

    def holds_in(self, repository: str | None) -> bool:
        """Whether it is known to hold in this repository. None stands for an unknown one."""
        return not self.repositories or repository in self.repositories


def repository_in(context: Mapping[str, Any]) -> str | None:
    """The repository that a run's context names."""
    return name if isinstance(name := context.get("repository"), str) and name else None


def is_in_project(context: Mapping[str, Any]) -> bool:
    """Whether a run's context names a repository or a working directory."""
    return any(isinstance(context.get(name), str) for name in ("repository", "cwd"))


class Change(Record):
    """One version of a lesson, and who made it, when and why. `point` has no examples, evidence or worked example."""

    point: LearningPoint
    by: str
    reason: str
    timestamp: Moment
