"""The frozen records that every layer shares: runs, lessons and reflections."""

import hashlib
import os
from collections.abc import Mapping, Sequence
from datetime import UTC, datetime, timedelta
from enum import StrEnum
from typing import TYPE_CHECKING, Annotated, Any, Literal, Self

from pydantic import AfterValidator, BaseModel, ConfigDict, Field, ValidationError
from pydantic_core import to_json

from lessonbook.errors import UsageError

MIN_GROUPS = 3
"""Independent groups that a lesson needs to go live, and that a value needs to be quoted."""
_SEQUEL_PREFIX = "sequel-of-"
"""Marks a `group` that holds an earlier run's `group_key`. See `Experience.sequel_group`."""


def now() -> datetime:
    return datetime.now(UTC)


def new_id() -> str:
    return os.urandom(8).hex()


def digest(content: str | bytes) -> str:
    data = content.encode(errors="replace") if isinstance(content, str) else content
    return hashlib.sha256(data).hexdigest()[:20]


def as_text(value: object) -> str:
    """Returns a string unchanged, None as "", and anything else as JSON."""
    if value is None or isinstance(value, str):
        return value or ""
    return to_json(value, fallback=str, bytes_mode="base64").decode()


def _in_utc(moment: datetime) -> datetime:
    try:
        return moment.astimezone(UTC)
    except (OverflowError, OSError):
        raise ValueError("the time is out of range") from None


Share = Annotated[float, Field(ge=0, le=1)]
Moment = Annotated[datetime, AfterValidator(_in_utc)]
Status = Literal["pending", "trial", "proven", "pinned", "retired"]
LIVE: tuple[Status, ...] = ("trial", "proven", "pinned")


def usage_error(error: ValidationError) -> UsageError:
    return UsageError(describe_invalid_fields(error.errors()))


def describe_invalid_fields(errors: Sequence[Mapping[str, Any]]) -> str:
    """Words pydantic's errors. It names each wrong field but no value, since values may hold secrets."""
    problems = (f"{'.'.join(map(str, item['loc']))}: {item['msg'].lower()}" for item in errors[:10])
    return "; ".join(problem.removeprefix(": ") for problem in problems)


if TYPE_CHECKING:
    from pydantic._internal._model_construction import ModelMetaclass as _RecordType
else:

    class _RecordType(type(BaseModel)):
        """Converts the constructor's errors. A custom `__init__` would also run for every nested record."""

        def __call__(cls, /, *args, **fields):
            try:
                return super().__call__(*args, **fields)
            except ValidationError as error:
                raise usage_error(error) from None


class Record(BaseModel, metaclass=_RecordType):
    """A frozen pydantic model whose constructor raises `UsageError` for a bad value."""

    model_config = ConfigDict(frozen=True, extra="forbid", defer_build=True, coerce_numbers_to_str=True)

    @classmethod
    def from_dict(cls, fields: Mapping[Any, Any]) -> Self:
        """Like the constructor, for fields that come from a caller and may have any keys."""
        return cls(**{str(name): value for name, value in fields.items()})


class Step(Record):
    """One tool call.

    Attributes:
        tool: The tool's name.
        arguments: The call's arguments.
        result: What the tool returned.
        error: None if the call worked. Otherwise the error message, which may be "".
    """

    tool: str
    arguments: Any = None
    result: Any = None
    error: str | None = None


class Turn(Record):
    """A message sent after the task was given. `after` is the number of steps that came before it."""

    role: Literal["user", "assistant"]
    text: str
    after: int = 0


class Experience(Record):
    """The record of one run of an agent.

    Attributes:
        id: Unique within a scope. By default one is generated.
        description: Used as the task if there is no `input`.
        input: The task.
        output: The agent's answer.
        success: Whether the run did its task, or None until that is reported.
        duration: How long the run took.
        error: The error that ended the run, if any.
        context: Any other data about the run.
        timestamp: When the run started, in UTC.
        steps: The tool calls, in order.
        turns: The messages that followed the task.
        instructions: The agent's system prompt.
        group: Ties attempts at one task together. Without it, runs with the same task text form a group.
        user: The person that the run is for. It never reaches a prompt, and `forget(user=…)` erases their runs.
        score: A rating of the run, on any scale.
        notes: Comments from feedback.
        judged: Whether `success` is a model's opinion rather than a reported outcome.
        tokens: The tokens that the run used.
        origin: Whether the run was recorded live, imported, or made in practice.

    Example:
        >>> step = Step(tool="refund", arguments={"order": 7}, error="order is not loaded")
        >>> Experience(input="Refund order 7", steps=[step], success=False).task
        'Refund order 7'
    """

    id: str = Field(default_factory=new_id)
    description: str = ""
    input: Any = None
    output: Any = None
    success: bool | None = None
    duration: timedelta | None = None
    error: str | None = None
    context: dict[str, Any] = Field(default_factory=dict)
    timestamp: Moment = Field(default_factory=now)
    steps: list[Step] = Field(default_factory=list)
    turns: list[Turn] = Field(default_factory=list)
    instructions: str = ""
    group: str | None = None
    user: str | None = None
    score: float | None = None
    notes: list[str] = Field(default_factory=list)
    judged: bool = False
    tokens: int | None = None
    origin: Literal["live", "imported", "practice"] = "live"

    @property
    def task(self) -> str:
        """The input as text, or else the description."""
        return as_text(self.input) or self.description

    @property
    def group_key(self) -> str:
        """A hash that is equal for the runs of one group."""
        if self.group and self.group.startswith(_SEQUEL_PREFIX):
            return self.group.removeprefix(_SEQUEL_PREFIX)
        return digest(f"group {self.group}" if self.group else " ".join(self.task.casefold().split()) or self.id)

    @property
    def sequel_group(self) -> str:
        """The `group` that puts a later run in one group with this one, even if this has none."""
        return self.group or _SEQUEL_PREFIX + self.group_key


def trial_unit(group: str | None, id: str, started: datetime) -> str:
    """What a trial draws for. Attempts in one group get the same lessons. Runs that only share an id do not."""
    return group or f"{id} {started.timestamp()}"


class Outcome(Record):
    """What is reported about a run after it ended."""

    id: str
    success: bool | None = None
    score: float | None = None
    note: str | None = None
    judged: bool = False


class Skipped(Record):
    """A part of a log that could not be imported."""

    file: str
    line: int | None = None
    reason: str

    def __str__(self) -> str:
        return f"{self.file}{'' if self.line is None else f':{self.line}'}: {self.reason}"


class RunSummary(Record):
    """One row in a list of runs. `steps` and `errors` are counts, and `task` is cut to 200 characters."""

    id: str
    task: str
    success: bool | None
    judged: bool
    steps: int
    errors: int
    timestamp: Moment


class ImportResult(Record):
    """What an import did.

    Attributes:
        imported: The number of new runs.
        updated: The number of stored runs that have since grown or gained an outcome.
        unchanged: The number of runs and outcomes that were stored already.
        skipped: The parts that could not be imported, each with its `file`, `line` and `reason`.
    """

    imported: int = 0
    updated: int = 0
    unchanged: int = 0
    skipped: list[Skipped] = Field(default_factory=list)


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
        backtest: For a learned lesson, what it would have done on the runs that it was learned from.
        targets: The signatures of the tool errors that it is meant to prevent.
        worked: A worked example, if it has one.
        evidence: Ids of the latest runs that support it, one for each group.
        groups: How many independent groups of runs support it.
        approved: Whether a person wrote or approved this wording.
        held: Whether it needs a person's approval in every process, as when it was learned with `review=True`.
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


class Change(Record):
    """One version of a lesson, and who made it, when and why. `point` has no examples, evidence or worked example."""

    point: LearningPoint
    by: str
    reason: str
    timestamp: Moment


class Exposure(Record):
    """A lesson version that was eligible for a run, its chance of being shown, and whether it was."""

    lesson: str
    version: int
    probability: Share
    shown: bool


class ReflectionType(StrEnum):
    """The question that a reflection focuses on.

    Attributes:
        SELF_EVALUATION: How well the agent does overall.
        PERFORMANCE_REVIEW: How outcomes, steps, time and tokens have changed.
        STRATEGY_ANALYSIS: Which sequences of calls work.
        LEARNING_EXTRACTION: What the runs that did not fail can teach.
        ERROR_ANALYSIS: Which errors are commonest, and why.
    """

    SELF_EVALUATION = "self_evaluation"
    PERFORMANCE_REVIEW = "performance_review"
    STRATEGY_ANALYSIS = "strategy_analysis"
    LEARNING_EXTRACTION = "learning_extraction"
    ERROR_ANALYSIS = "error_analysis"


class PerformanceMetrics(Record):
    """Aggregate figures about an agent, as a subject for reflection.

    Attributes:
        success_rate: The share of runs that succeeded, or None if that is unknown.
        average_time: The mean duration of a run.
        error_rate: The share of runs that had an error.
        total_executions: The number of runs behind these figures.
        resource_usage: Amounts used, by the name of the resource.
        custom_metrics: Any other figures.
    """

    success_rate: Share | None = None
    average_time: timedelta | None = None
    error_rate: Share = 0.0
    total_executions: int = Field(default=0, ge=0)
    resource_usage: dict[str, float] = Field(default_factory=dict)
    custom_metrics: dict[str, Any] = Field(default_factory=dict)


class Evaluation(Record):
    """A SWOT analysis of an agent.

    Attributes:
        strengths: What goes well.
        weaknesses: What goes badly.
        opportunities: What could be gained.
        threats: What could get worse.
        score: The overall performance, from 0 to 1.
        details: The figures behind the analysis.
    """

    strengths: list[str] = Field(default_factory=list)
    weaknesses: list[str] = Field(default_factory=list)
    opportunities: list[str] = Field(default_factory=list)
    threats: list[str] = Field(default_factory=list)
    score: Share = 0.0
    details: dict[str, Any] = Field(default_factory=dict)


Subject = list[Experience] | PerformanceMetrics | Evaluation | str
"""What a caller can ask for a reflection on, in place of the stored runs."""


class Insight(Record):
    """A pattern that a reflection found.

    Attributes:
        description: The finding.
        category: The kind of finding.
        importance: From 0 to 1.
        evidence: Ids of runs that show it.
        timestamp: When it was found.
    """

    description: str
    category: str = "general"
    importance: Share = 0.5
    evidence: list[str] = Field(default_factory=list)
    timestamp: Moment = Field(default_factory=now)


class Improvement(Record):
    """A fix for the engineer, as opposed to advice for the prompt.

    Attributes:
        description: What to change.
        priority: From 1, the most urgent, to 5.
        impact: The expected gain, from 0 to 1.
        effort: The expected work, above 0 and at most 1.
        action_items: The steps to take.
        prerequisites: What must be in place first.
        metadata: Further details.
    """

    description: str
    priority: int = Field(default=3, ge=1, le=5)
    impact: Share = 0.5
    effort: float = Field(default=0.5, gt=0, le=1)
    action_items: list[str] = Field(default_factory=list)
    prerequisites: list[str] = Field(default_factory=list)
    metadata: dict[str, Any] = Field(default_factory=dict)


class ReflectionResult(Record):
    """What one reflection found.

    Attributes:
        id: Identifies it in the history.
        type: The question that it focused on.
        subject: A short description of what was analysed.
        timestamp: When it was made.
        evaluation: The SWOT analysis.
        insights: The patterns found.
        improvements: Fixes for the engineer.
        learning_points: Lessons for the agent.
        performance_score: The overall performance, from 0 to 1.
        confidence: How well the evidence supports that score, from 0 to 1.
        metadata: Figures about the reflection itself, such as `seconds` and, under `llm`, the model's usage and errors.
    """

    id: str = Field(default_factory=new_id)
    type: ReflectionType = ReflectionType.SELF_EVALUATION
    subject: str = ""
    timestamp: Moment = Field(default_factory=now)
    evaluation: Evaluation = Field(default_factory=Evaluation)
    insights: list[Insight] = Field(default_factory=list)
    improvements: list[Improvement] = Field(default_factory=list)
    learning_points: list[LearningPoint] = Field(default_factory=list)
    performance_score: Share = 0.0
    confidence: Share = 0.0
    metadata: dict[str, Any] = Field(default_factory=dict)
