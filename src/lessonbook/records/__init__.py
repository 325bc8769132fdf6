"""The frozen records that every layer shares: runs, lessons and reflections."""

from lessonbook.records.base import (
    MIN_GROUPS,
    Moment,
    Record,
    Share,
    as_text,
    describe_invalid_fields,
    digest,
    new_id,
    now,
    usage_error,
)
from lessonbook.records.conversations import Addition, ConversationState, Marks, Part, PlannedCallInTurn, joined
from lessonbook.records.lessons import LIVE, Backtest, Change, Example, LearningPoint, Status
from lessonbook.records.reflections import (
    Evaluation,
    Improvement,
    Insight,
    PerformanceMetrics,
    ReflectionResult,
    ReflectionType,
    Subject,
)
from lessonbook.records.runs import Experience, ImportResult, Outcome, RunSummary, Skipped, Step, Turn, trial_unit
from lessonbook.records.trials import Exposure

__all__ = [
    "LIVE",
    "MIN_GROUPS",
    "Addition",
    "Backtest",
    "Change",
    "ConversationState",
    "Evaluation",
    "Example",
    "Experience",
    "Exposure",
    "ImportResult",
    "Improvement",
    "Insight",
    "LearningPoint",
    "Marks",
    "Moment",
    "Outcome",
    "Part",
    "PerformanceMetrics",
    "PlannedCallInTurn",
    "Record",
    "ReflectionResult",
    "ReflectionType",
    "RunSummary",
    "Share",
    "Skipped",
    "Status",
    "Step",
    "Subject",
    "Turn",
    "as_text",
    "describe_invalid_fields",
    "digest",
    "joined",
    "new_id",
    "now",
    "trial_unit",
    "usage_error",
]
