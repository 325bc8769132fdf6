"""The frozen records that every layer shares: runs, lessons and reflections."""

import hashlib
import os
from collections.abc import Mapping
from datetime import UTC, datetime, timedelta
from enum import StrEnum
from typing import TYPE_CHECKING, Annotated, Any, Literal, Self

from pydantic import AfterValidator, BaseModel, ConfigDict, Field, ValidationError
from pydantic_core import to_json

from lessonbook.errors import UsageError

MIN_GROUPS = 3
"""Independent groups that a lesson needs to go live, and that a value needs to be quoted."""
_SEQUEL = "sequel-of-"


def now() -> datetime:
    return datetime.now(UTC)


def new_id() -> str:
    return os.urandom(8).hex()


def digest(content: str | bytes) -> str:
    data = content.encode(errors="replace") if isinstance(content, str) else content
    return hashlib.sha256(data).hexdigest()[:20]


def as_text(value: object) -> str:
    """A string as it is, nothing as "", and anything else as JSON."""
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
    """Names each wrong field, and none of the values, since they may hold secrets."""
    problems = (f"{'.'.join(map(str, item['loc']))}: {item['msg'].lower()}" for item in error.errors()[:10])
    return UsageError("; ".join(problem.removeprefix(": ") for problem in problems))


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
    """One tool call. It failed if `error` is not None; a failure without a message has ""."""

    tool: str
    arguments: Any = None
    result: Any = None
    error: str | None = None


class Turn(Record):
    """Something said after the task was given, once `after` steps had been taken."""

    role: Literal["user", "assistant"]
    text: str
    after: int = 0


class Experience(Record):
    """One run of an agent."""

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
    """The agent's system prompt."""
    group: str | None = None
    """Ties attempts at one task together. Without it, runs of the same task text form a group."""
    score: float | None = None
    notes: list[str] = Field(default_factory=list)
    judged: bool = False
    """Whether `success` is a model's opinion rather than a reported outcome."""
    tokens: int | None = None
    origin: Literal["live", "imported", "practice"] = "live"

    @property
    def task(self) -> str:
        return as_text(self.input) or self.description

    @property
    def group_key(self) -> str:
        if self.group and self.group.startswith(_SEQUEL):
            return self.group.removeprefix(_SEQUEL)
        return digest(f"group {self.group}" if self.group else " ".join(self.task.casefold().split()) or self.id)

    @property
    def sequel_group(self) -> str:
        """The `group` that puts a later run in one group with this one, even if this has none."""
        return self.group or _SEQUEL + self.group_key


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
    """What a list of runs shows, without their bodies."""

    id: str
    task: str
    success: bool | None
    judged: bool
    steps: int
    errors: int
    timestamp: Moment


class ImportResult(Record):
    imported: int = 0
    updated: int = 0
    """Runs that the book held already, and that have since grown or got an outcome."""
    unchanged: int = 0
    skipped: list[Skipped] = Field(default_factory=list)


class Example(Record):
    """A worked example, from a run that did not fail."""

    task: str
    steps: list[Step] = Field(default_factory=list)
    output: Any = None


class LearningPoint(Record):
    """A lesson. Only `lesson` and `worked` ever reach a prompt; `context` and `examples` serve matching."""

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
    """Who wrote it: "person", "counting", "model", "feedback" or "practice"."""
    tools: list[str] = Field(default_factory=list)
    """The tools that it is about. A run that lists its tools and has none of these is not given it."""
    targets: list[str] = Field(default_factory=list)
    """The failures that it is meant to prevent, as `text.signatures.failure_key` names them."""
    worked: Example | None = None
    evidence: list[str] = Field(default_factory=list)
    """Ids of the latest runs that support it, one for each group."""
    groups: int = 0
    """How many independent groups support it."""
    approved: bool = False
    """Whether a person wrote or approved this wording."""
    held: bool = False
    """Whether it was learned under review, and so waits for a person in every process."""
    replaces: list[str] = Field(default_factory=list)
    """Ids of the lessons that are retired when this one goes live."""
    superseded: bool = False
    """Whether it was retired because later runs or another lesson overtook it. New evidence can bring it back."""
    merged_into: str | None = None
    """The id of the lesson that took in this retired one."""
    relevance: float | None = None
    effectiveness: float | None = None
    applications: int = 0


class Change(Record):
    """One version of a lesson, and who made it, when and why. The point lacks what came from single runs."""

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
    SELF_EVALUATION = "self_evaluation"
    PERFORMANCE_REVIEW = "performance_review"
    STRATEGY_ANALYSIS = "strategy_analysis"
    LEARNING_EXTRACTION = "learning_extraction"
    ERROR_ANALYSIS = "error_analysis"


class PerformanceMetrics(Record):
    success_rate: Share | None = None
    average_time: timedelta | None = None
    error_rate: Share = 0.0
    total_executions: int = Field(default=0, ge=0)
    resource_usage: dict[str, float] = Field(default_factory=dict)
    custom_metrics: dict[str, Any] = Field(default_factory=dict)


class Evaluation(Record):
    strengths: list[str] = Field(default_factory=list)
    weaknesses: list[str] = Field(default_factory=list)
    opportunities: list[str] = Field(default_factory=list)
    threats: list[str] = Field(default_factory=list)
    score: Share = 0.0
    details: dict[str, Any] = Field(default_factory=dict)


Subject = list[Experience] | PerformanceMetrics | Evaluation | str
"""What a caller can ask for a reflection on, in place of the stored runs."""


class Insight(Record):
    description: str
    category: str = "general"
    importance: Share = 0.5
    evidence: list[str] = Field(default_factory=list)
    """Ids of runs to open."""
    timestamp: Moment = Field(default_factory=now)


class Improvement(Record):
    """A fix for the engineer, as opposed to advice for the prompt. Priority 1 is the most urgent."""

    description: str
    priority: int = Field(default=3, ge=1, le=5)
    impact: Share = 0.5
    effort: float = Field(default=0.5, gt=0, le=1)
    action_items: list[str] = Field(default_factory=list)
    prerequisites: list[str] = Field(default_factory=list)
    metadata: dict[str, Any] = Field(default_factory=dict)


class ReflectionResult(Record):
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
