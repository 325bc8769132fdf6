"""Puts what counting has found into a `ReflectionResult` of the type that was asked for."""

from collections.abc import Mapping
from typing import Any

from lessonbook.records import (
    Evaluation,
    Improvement,
    Insight,
    LearningPoint,
    PerformanceMetrics,
    ReflectionResult,
    ReflectionType,
)
from lessonbook.reflection.counting import evaluation
from lessonbook.reflection.counting.changes import changes
from lessonbook.reflection.counting.compared_runs import ComparedRuns
from lessonbook.reflection.counting.conclusions import Conclusions
from lessonbook.reflection.counting.differences import differences
from lessonbook.reflection.counting.history import RunHistory
from lessonbook.reflection.counting.insights import Analysis
from lessonbook.reflection.details import EvaluationDetails
from lessonbook.store import StoredRun
from lessonbook.text.figures import duration, percent
from lessonbook.text.plurals import counted, dollars

FOCUS: dict[ReflectionType, tuple[str, tuple[str, ...]]] = {
    # The question, and the categories of insight that answer it.
    ReflectionType.SELF_EVALUATION: (
        "How well does the agent do, and what holds it back?",
        ("failure", "silent failure", "loop", "risky call", "weak spot", "remedy", "decline", "progress", "difference"),
    ),
    ReflectionType.PERFORMANCE_REVIEW: (
        "How often does it succeed, at what cost, and is that changing?",
        ("performance", "loop", "weak spot", "decline", "progress", "difference"),
    ),
    ReflectionType.STRATEGY_ANALYSIS: (
        "Which ways of working succeed, and which fail?",
        ("remedy", "loop", "risky call", "weak spot"),
    ),
    ReflectionType.LEARNING_EXTRACTION: ("What should it do differently next time?", ("remedy", "lesson")),
    ReflectionType.ERROR_ANALYSIS: (
        "What goes wrong, how often, and why?",
        ("failure", "silent failure", "loop", "risky call"),
    ),
}


def on_counts(
    history: RunHistory,
    public: Mapping[str, str],
    conclusions: Conclusions,
    points: Mapping[str, LearningPoint],
    recent: list[StoredRun],
    type: ReflectionType,
) -> ReflectionResult:
    """`points` holds the lessons that the conclusions name. Failures are shown by their `public` keys."""
    conclusions = {name: one.renamed(public) for name, one in conclusions.items()}
    counts, compared = history.counts, ComparedRuns(history)
    analysis = Analysis(counts.renamed(public), conclusions, history.load, public)
    grounds: dict[str, str] = {}
    for remedy in (remedy for conclusion in conclusions.values() for remedy in conclusion.remedies):
        if remedy.lesson and points[remedy.lesson].status != "retired":
            grounds.setdefault(remedy.lesson, remedy.grounds)
    lessons = [points[id] for id in grounds]
    metrics = evaluation.metrics_of(counts)
    insights = [*analysis.insights(), *changes(compared, public), *differences(compared)]
    details = EvaluationDetails(failures=analysis.failures(), failure_kinds=len(analysis.failure_keys), grounds=grounds)
    swot = evaluation.evaluate_runs(counts, insights, lessons, details)
    insights += _performance(metrics, [stored.run.id for stored in recent[:5]])
    insights += [
        Insight(description=point.lesson, category="lesson", importance=point.confidence, evidence=point.evidence[:5])
        for point in lessons
    ]
    subject = counted(metrics.total_executions, "run")
    return _assemble(type, subject, metrics, swot, insights, analysis.improvements(), learning_points=lessons)


def on_metrics(metrics: PerformanceMetrics, type: ReflectionType) -> ReflectionResult:
    swot = evaluation.evaluate_metrics(metrics)
    result = _assemble(type, "performance metrics", metrics, swot, [], evaluation.improvements_for(swot))
    return result.model_copy(update={"insights": _performance(metrics, [])})


def on_evaluation(swot: Evaluation, type: ReflectionType) -> ReflectionResult:
    return _assemble(type, "an evaluation", PerformanceMetrics(), swot, [], evaluation.improvements_for(swot))


def on_text(text: str, related: list[LearningPoint], type: ReflectionType) -> ReflectionResult:
    """Counting cannot read prose, so it answers with what the book has learned on the subject."""
    swot = Evaluation(
        opportunities=[f"Apply the lesson: {point.lesson}" for point in related],
        details={"note": "Free text is analysed only with an LLM. Without one, the result holds related lessons."},
    )
    return _assemble(type, text[:200], PerformanceMetrics(), swot, [], [], learning_points=related)


def _assemble(
    type: ReflectionType,
    subject: str,
    metrics: PerformanceMetrics,
    swot: Evaluation,
    insights: list[Insight],
    improvements: list[Improvement],
    **more: Any,
) -> ReflectionResult:
    question, categories = FOCUS[type]
    return ReflectionResult(
        type=type,
        subject=subject,
        evaluation=swot,
        insights=[insight for insight in insights if insight.category in categories],
        improvements=evaluation.ranked(improvements),
        performance_score=swot.score,
        confidence=evaluation.confidence(metrics),
        metadata={"question": question},
        **more,
    )


def _performance(metrics: PerformanceMetrics, evidence: list[str]) -> list[Insight]:
    if not metrics.total_executions:
        return []
    parts = [f"{percent(metrics.error_rate)} hit an error"]
    if metrics.success_rate is not None:
        parts.insert(0, f"{percent(metrics.success_rate)} succeed")
    costs = [
        dollars(amount) if name == "cost" else f"{amount:,.1f} {name.replace('_', ' ')}"
        for name, amount in metrics.resource_usage.items()
    ]
    if metrics.average_time is not None:
        costs.append(duration(metrics.average_time.total_seconds()))
    lines = [f"Of {counted(metrics.total_executions, 'run')}, {' and '.join(parts)}."]
    lines += [f"A run takes on average {', '.join(costs)}."] if costs else []
    return [Insight(description=line, category="performance", evidence=evidence) for line in lines]
