"""Scores, the SWOT evaluation and the ranking of improvements. docs/reflection.md gives the formulas."""

from collections.abc import Iterable, Sequence
from datetime import timedelta

from lessonbook.records import Evaluation, Improvement, Insight, LearningPoint, PerformanceMetrics
from lessonbook.reflection.counting.counts import ALL, Counts
from lessonbook.reflection.details import EvaluationDetails, RunTotals, Section
from lessonbook.stats import wilson
from lessonbook.text.figures import duration, percent
from lessonbook.text.plurals import counted

GOOD_SUCCESS = 0.8
FEW_ERRORS = 0.1
FAST, SLOW = timedelta(seconds=2), timedelta(seconds=60)
FEW_RUNS = 10
MAX_LINES = 5


def metrics_of(counts: Counts) -> PerformanceMetrics:
    totals, outcomes = counts.runs[ALL], counts.failure_rate(ALL)
    runs = max(1, totals["runs"])
    usage = {"tool_calls": totals["calls"] / runs}
    if totals["metered"]:
        usage["tokens"] = totals["tokens"] / totals["metered"]
    if totals["priced"]:
        usage["cost"] = totals["microdollars"] / 1e6 / totals["priced"]
    return PerformanceMetrics(
        success_rate=totals["passed"] / outcomes.of if outcomes.of else None,
        average_time=timedelta(milliseconds=totals["milliseconds"] / totals["timed"]) if totals["timed"] else None,
        error_rate=totals["troubled"] / runs,
        total_executions=totals["runs"],
        resource_usage=usage,
        custom_metrics=RunTotals(
            passed=totals["passed"],
            failed=totals["failed"],
            no_outcome=totals["unknown"],
            judged=totals["judged"],
            groups=counts.count_groups(ALL),
            tool_calls=totals["calls"],
            failed_calls=totals["failed calls"],
            silent_failures=totals["silent"],
        ).as_dict(),
    )


def score(metrics: PerformanceMetrics) -> float:
    """The success rate; without outcomes, the share of runs that had no error."""
    if metrics.success_rate is not None:
        return metrics.success_rate
    return 1 - metrics.error_rate if metrics.total_executions else 0.0


def confidence(metrics: PerformanceMetrics) -> float:
    """One less the width of the score's 95% Wilson interval over independent groups; half that without outcomes."""
    custom, n = metrics.custom_metrics, metrics.total_executions
    if n and isinstance(custom.get("groups"), int) and isinstance(custom.get("no_outcome"), int):
        n = custom["groups"] * ((1 - custom["no_outcome"] / n) or 1)
    if not n:
        return 0.0
    low, high = wilson(score(metrics), n)
    return max(0.0, 1 - (high - low)) / (2 if metrics.success_rate is None else 1)


def evaluate_metrics(metrics: PerformanceMetrics) -> Evaluation:
    swot: dict[str, list[str]] = {"strengths": [], "weaknesses": [], "opportunities": [], "threats": []}
    restates: dict[str, Section] = {}

    def add_rate(heading: str, line: str) -> None:
        swot[heading].append(line)
        restates[line] = "rates"

    runs, rate, errors, time = metrics.total_executions, metrics.success_rate, metrics.error_rate, metrics.average_time
    if rate is not None:
        add_rate("strengths" if rate >= GOOD_SUCCESS else "weaknesses", f"{percent(rate)} of runs succeed.")
        if rate < 0.99:
            swot["opportunities"].append(f"Up to {100 * (1 - rate):.0f} points of success are left to gain.")
        if rate < 0.5:
            swot["threats"].append("Most runs fail, so users cannot rely on the agent.")
    elif runs:
        swot["threats"].append("No run has a reported outcome, so wrong answers go unnoticed.")
    if runs or errors:
        if errors > FEW_ERRORS:
            add_rate("weaknesses", f"{percent(errors)} of runs hit an error.")
        elif rate is None or rate >= 0.5:  # Where most runs fail, a lack of errors only hides why.
            add_rate("strengths", f"{percent(1 - errors)} of runs have no error.")
    if time is not None and not FAST < time < SLOW:
        swot["strengths" if time <= FAST else "weaknesses"].append(
            f"A run takes {duration(time.total_seconds())} on average."
        )
    if runs < FEW_RUNS:
        swot["threats"].append(f"Only {counted(runs, 'run')}: too few to judge by.")
    details = EvaluationDetails(metrics=metrics.model_dump(), restates=restates)
    return Evaluation(**swot, score=score(metrics), details=details.as_dict())


def evaluate_runs(
    counts: Counts, insights: Sequence[Insight], lessons: Sequence[LearningPoint], details: EvaluationDetails
) -> Evaluation:
    base = evaluate_metrics(metrics_of(counts))

    def lines(*categories: str) -> list[str]:
        return [insight.description for insight in insights if insight.category in categories][:MAX_LINES]

    opportunities = [f"Teach the agent: {point.lesson}" for point in lessons if point.status == "pending"]
    restates = EvaluationDetails.from_dict(base.details).restates
    restates.update((line, "failures") for line in lines("failure"))
    restates.update((line, "lessons") for line in opportunities[:MAX_LINES])
    return base.model_copy(
        update={
            "details": base.details | details.model_copy(update={"restates": restates}).as_dict(),
            "strengths": base.strengths + lines("progress"),
            "weaknesses": base.weaknesses + lines("decline") + lines("failure", "weak spot") + lines("difference"),
            "opportunities": opportunities[:MAX_LINES] or base.opportunities,
            "threats": base.threats + lines("silent failure"),
        }
    )


def improvements_for(evaluation: Evaluation) -> list[Improvement]:
    """Improvements for an evaluation that comes without its runs. The impact is what its score leaves to gain."""
    room = max(0.1, 1 - evaluation.score)
    kinds = (
        (
            evaluation.weaknesses,
            "Mend this weakness",
            1.0,
            0.5,
            "Open the runs that show it, and fix their common cause.",
        ),
        (evaluation.threats, "Guard against this threat", 0.6, 0.5, "Measure it, and alert when it grows."),
        (evaluation.opportunities, "Take this opportunity", 0.5, 0.3, "Try it as a lesson, and read its effect."),
    )
    return [
        Improvement(description=f"{what}: {line}", impact=room * weight, effort=effort, action_items=[how])
        for lines, what, weight, effort, how in kinds
        for line in lines
    ]


def ranked(improvements: Iterable[Improvement]) -> list[Improvement]:
    """By impact over effort. The priority is 1 from a ratio of 1, and one less urgent for each halving."""
    ordered = sorted(improvements, key=lambda item: -item.impact / item.effort)
    return [
        item.model_copy(update={"priority": 1 + sum(item.impact / item.effort < 0.5**n for n in range(4))})
        for item in ordered
    ]
