"""The contents of a reflection's open dicts, `evaluation.details` and `metadata`, as typed records.

The public records keep these as dicts, since callers may put anything there. Lessonbook's own code goes through these.
"""

from typing import Any, Literal

from pydantic import ConfigDict, Field

from lessonbook.records import PerformanceMetrics, Record
from lessonbook.text.plurals import counted, dollars

Section = Literal["rates", "failures", "lessons"]


class _Part(Record):
    model_config = ConfigDict(extra="ignore")

    def as_dict(self) -> dict[str, Any]:
        """The fields that were given, as plain JSON."""
        return self.model_dump(mode="json", exclude_unset=True)


class RunTotals(_Part):
    """`PerformanceMetrics.custom_metrics` of a reflection on runs."""

    passed: int = 0
    failed: int = 0
    no_outcome: int = 0
    judged: int = 0
    groups: int = 0
    tool_calls: int = 0
    failed_calls: int = 0
    silent_failures: int = 0


class RemedyRow(_Part):
    grounds: str
    evidence: list[str]
    """Runs that show the remedy."""
    lesson: str | None


class FailureRow(_Part):
    """One kind of failure, and how often it happened."""

    key: str
    action: str
    error: str
    runs: int
    groups: int
    calls: int
    failed_runs: int
    cost: float
    """In tool calls."""
    tokens: int | None = None
    dollars: float | None = None
    """What the model's requests that made the failed calls took, if the log says."""
    remedies: list[str]
    evidence: list[str]
    taught: list[RemedyRow] = Field(default_factory=list)
    """The `remedies`, each with its runs and its lesson."""
    kinds: list[str] = Field(default_factory=list)
    """What its runs are filed under: a `failure_kind` for each key that is shown as this one."""

    @property
    def spent(self) -> str:
        """The tokens and the money in words, or "" if the log has neither."""
        parts = self.tokens and counted(self.tokens, "token"), self.dollars and dollars(self.dollars)
        return " and ".join(part for part in parts if part)


class EvaluationDetails(_Part):
    """`Evaluation.details`."""

    metrics: PerformanceMetrics = Field(default_factory=PerformanceMetrics)
    failures: list[FailureRow] = Field(default_factory=list)
    """The costliest."""
    failure_kinds: int = 0
    """How many there are in all."""
    grounds: dict[str, str] = Field(default_factory=dict)
    """The counts behind each lesson, by its id."""
    restates: dict[str, Section] = Field(default_factory=dict)
    """The lines of the evaluation that repeat another part of the reflection, and which part."""

    @property
    def totals(self) -> RunTotals:
        return RunTotals.from_dict(self.metrics.custom_metrics)


class FixDetails(_Part):
    """`Improvement.metadata`."""

    title: str = ""
    """The description without the error that it quotes. Fixes for several failures may share one."""
    failure: str | None = None
    evidence: list[str] = Field(default_factory=list)
    needs_model: bool = False
    origin: str = "counting"
    because: str = ""


class LlmDetails(_Part):
    """What a model was asked in one reflection, and what that cost."""

    model_config = ConfigDict(extra="allow")

    model: str
    calls: int
    prompt_tokens: int
    completion_tokens: int
    cost: float | None
    errors: list[str]
    pending: int
    coverage: float | None
    dropped: list[str] = Field(default_factory=list)
    """What the model said that was not kept, each with the reason."""
    prompts: list[str] | None = None
    """Only on a dry run."""


class ReflectionDetails(_Part):
    """`ReflectionResult.metadata`."""

    new_runs: int = 0
    new_lessons: int = 0
    seconds: float = 0.0
    interrupted: bool = False
    llm: LlmDetails | None = None
