"""The records of reflections: their subjects and their findings."""

from datetime import timedelta
from enum import StrEnum
from typing import Any

from pydantic import Field

from lessonbook.records.base import Moment, Record, Share, new_id, now
from lessonbook.records.lessons import LearningPoint
from lessonbook.records.runs import Experience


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
