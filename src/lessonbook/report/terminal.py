"""A reflection as a report for the terminal. It says each thing once, and leaves the long tail to the JSON."""

from collections.abc import Iterator, Sequence

from rich.console import RenderableType
from rich.text import Text

from lessonbook.records import LIVE, Improvement, LearningPoint, ReflectionResult, ReflectionType
from lessonbook.reflection.details import EvaluationDetails, FixDetails, LlmDetails, ReflectionDetails
from lessonbook.report.layout import Rows, lines, section, table, text
from lessonbook.report.plain import one_line
from lessonbook.report.views import runs_to_open, status
from lessonbook.text.figures import duration, percent
from lessonbook.text.plurals import counted, dollars

MAX_FAILURES, MAX_LESSONS, MAX_FIXES, MAX_FINDINGS = 6, 6, 5, 5
_BAR_WIDTH = 24
_ABOVE = {"weaknesses": "The failures counted above.", "opportunities": "The lessons above."}
"""The text for a heading whose items have all appeared in earlier sections."""
_SHOWN_ELSEWHERE = ("failure", "remedy", "lesson", "performance")


def report(result: ReflectionResult, scope: str = "", *, dry_run: bool = False) -> list[RenderableType]:
    return list(_Report(result, dry_run).parts(scope))


def _model_use(llm: LlmDetails) -> str:
    """Describes the model's calls, tokens and cost. On a dry run these are estimates."""
    tokens = counted(llm.prompt_tokens + llm.completion_tokens, "token")
    cost = "" if llm.cost is None else f" (${llm.cost:.4f})"
    verb = "would take about" if llm.prompts is not None else "took"
    summary = f"{llm.model} {verb} {counted(llm.calls, 'call')} and {tokens}{cost}."
    if llm.coverage is not None:
        summary += f" {percent(llm.coverage)} of failed runs have been read, or are explained by a check."
    return summary + (f" Still to be read: {counted(llm.pending, 'run')}." if llm.pending else "")


class _Report:
    def __init__(self, result: ReflectionResult, dry_run: bool) -> None:
        self._details = details = EvaluationDetails.from_dict(result.evaluation.details)
        self._result, self._dry_run = result, dry_run
        self._has_swot = result.type in (ReflectionType.SELF_EVALUATION, ReflectionType.PERFORMANCE_REVIEW)
        self._metrics = details.metrics
        self._counts = details.totals
        self._failures = details.failures
        self._recurring = [row for row in self._failures if row.runs > 1]
        self._numbers = {row.key: number for number, row in enumerate(self._recurring[:MAX_FAILURES], 1)}
        self._lessons = sorted(result.learning_points, key=lambda point: (point.status not in LIVE, -point.groups))

    def parts(self, scope: str) -> Iterator[RenderableType]:
        title = self._result.type.replace("_", " ").capitalize().replace("Self ", "Self-")
        yield text(f"{title} of {self._result.subject}" + (f" in the scope {scope}" if scope else ""), "bold")
        if not self._metrics.total_executions:
            return
        yield self._headline()
        yield self._failure_table()
        yield from self._findings()
        yield self._lesson_table()
        if self._has_swot:
            yield self._swot()
        yield from self._fixes()
        if llm := ReflectionDetails.from_dict(self._result.metadata).llm:
            dropped = [text(f"Dropped: {one_line(one, 300)}", "dim") for one in llm.dropped[:MAX_FINDINGS]]
            unfinished = [text("It did not finish.", "red")] if llm.errors else []
            yield section("Model", _model_use(llm), *dropped, *_more(len(llm.dropped) - MAX_FINDINGS), *unfinished)

    def _headline(self) -> RenderableType:
        metrics, counts = self._metrics, self._counts
        rows: Rows = []
        if metrics.success_rate is not None:
            summary = f"{counts.passed:,} passed, {counts.failed:,} failed"
            summary += f", {counts.no_outcome:,} without an outcome" if counts.no_outcome else ""
            summary += f"; a model judged {counts.judged:,}" if counts.judged else ""
            rows.append(["Succeed", _bar(metrics.success_rate, "green"), summary])
        calls = f"{counts.failed_calls:,} of {counted(counts.tool_calls, 'tool call')} failed"
        rows.append(["Hit an error", _bar(metrics.error_rate, "red"), calls])
        usage = metrics.resource_usage
        logged = [counted(usage["tokens"], "token")] if "tokens" in usage else []
        logged += [dollars(usage["cost"])] if "cost" in usage else []
        logged += [duration(metrics.average_time.total_seconds())] if metrics.average_time else []
        more = f" and, where that is logged, {' and '.join(logged)}" if logged else ""
        return section("How it does", table(rows), f"An average run takes {usage['tool_calls']:,.1f} tool calls{more}.")

    def _failure_table(self) -> RenderableType:
        listed = self._recurring[:MAX_FAILURES]
        if not listed:
            return section("Recurring failures", "No error occurs in more than one run.")
        columns = {"Cost": "cost", "Runs": "runs"}
        columns |= {"Tasks": "groups"} if any(row.groups != row.runs for row in listed) else {}
        columns |= {"Failed": "failed_runs"} if self._metrics.success_rate is not None else {}
        rows: Rows = [
            [
                str(number),
                *(f"{getattr(row, name):,.0f}" for name in columns.values()),
                lines(
                    one_line(f"{row.action}: {row.error or 'no message'}", 76),
                    text(row.spent and f"Its calls took {row.spent}.", "dim"),
                    runs_to_open(row.evidence),
                ),
            ]
            for number, row in enumerate(listed, 1)
        ]
        return section(
            "Recurring failures",
            table(rows, ["#", *columns, "Error, and runs to open"], right=range(len(columns) + 1)),
            note="cost counts failed calls, plus the calls of runs that the error made fail",
        )

    def _findings(self) -> Iterator[RenderableType]:
        swot = self._result.evaluation
        elsewhere = swot.strengths + swot.weaknesses + swot.opportunities + swot.threats if self._has_swot else []
        found = [
            insight
            for insight in self._result.insights
            if insight.category not in _SHOWN_ELSEWHERE and insight.description not in elsewhere
        ]
        if found:
            rows: Rows = [["•", lines(one.description, runs_to_open(one.evidence))] for one in found[:MAX_FINDINGS]]
            yield section("Findings", table(rows), *_more(len(found) - MAX_FINDINGS))

    def _lesson_table(self) -> RenderableType:
        if not self._lessons:
            return section("Lessons", "None: the runs show no remedy that holds across tasks.")
        shown = ([point for point in self._lessons if point.status in LIVE] or self._lessons)[:MAX_LESSONS]
        rows: Rows = [
            ["draft" if self._dry_run else lines(text(point.id, "dim"), status(point)), self._lesson(point)]
            for point in shown
        ]
        rest = self._lessons[len(shown) :]
        pending = 0 if self._dry_run else sum(point.status == "pending" for point in rest)
        waiting = (
            [text(f"Pending until they have more evidence or approval: {pending:,} more.", "dim")] if pending else []
        )
        return section("Lessons", table(rows, spaced=True), *_more(len(rest) - pending), *waiting)

    def _lesson(self, point: LearningPoint) -> Text:
        grounds = self._details.grounds.get(point.id)
        cited = {id for row in self._recurring[:MAX_FAILURES] for id in row.evidence[:3]}
        fresh = sorted(point.evidence, key=cited.__contains__)
        return lines(
            text(one_line(point.lesson), "bold"),
            grounds or f"Supported by {counted(point.groups, 'task')}.",
            text(f"check: {one_line(point.check)}" if point.check else "", "dim"),
            text(str(point.backtest or ""), "dim"),
            Text("  ").join(filter(None, [text(self._refer(point.targets), "dim"), runs_to_open(fresh)])),
        )

    def _swot(self) -> RenderableType:
        rows: Rows = []
        evidence = {insight.description: insight.evidence for insight in self._result.insights}
        for name in ("strengths", "weaknesses", "opportunities", "threats"):
            found = list(dict.fromkeys(getattr(self._result.evaluation, name)))
            new = self._targeted_calls() if name == "opportunities" else []
            new += [line for line in found if line not in self._details.restates]
            cells = [lines(line, runs_to_open(evidence.get(line, []))) for line in new[:MAX_FINDINGS]]
            rows.append([name.capitalize(), lines(*cells) or (_ABOVE.get(name, found[0]) if found else "None found.")])
        return section("Assessment", table(rows))

    def _targeted_calls(self) -> list[str]:
        targets = {key for point in self._lessons if point.status in LIVE for key in point.targets}
        if calls := sum(row.calls for row in self._failures if row.key in targets):
            total = self._counts.failed_calls
            return [f"The lessons in use target {min(calls, total):,} of the {counted(total, 'failed tool call')}."]
        return []

    def _fixes(self) -> Iterator[RenderableType]:
        alike: dict[str, list[Improvement]] = {}
        for fix in self._result.improvements:
            about = FixDetails.from_dict(fix.metadata)
            alike.setdefault(about.title if about.failure in self._numbers else fix.description, []).append(fix)
        rows: Rows = []
        printed = set(alike)
        for number, (what, fixes) in enumerate(list(alike.items())[:MAX_FIXES], 1):
            refers = self._refer([FixDetails.from_dict(fix.metadata).failure for fix in fixes])
            how = [text(item, "dim") for item in fixes[0].action_items if item not in printed]
            printed.update(fixes[0].action_items)
            rows.append([str(number), lines(one_line(what, 300) + (f" ({refers})" if refers else ""), *how)])
        if rows:
            yield section("Fixes", table(rows), *_more(len(alike) - MAX_FIXES), note="by impact over effort")

    def _refer(self, keys: Sequence[str | None]) -> str:
        numbers = [f"#{number}" for key, number in self._numbers.items() if key in keys]
        return f"for {', '.join(numbers)}" if numbers else ""


def _more(count: int) -> list[Text]:
    return [text(f"And {count:,} more, which --json lists.", "dim")] if count > 0 else []


def _bar(share: float, colour: str) -> Text:
    full = round(share * _BAR_WIDTH)
    return Text.assemble((f"{percent(share):>4} ", "bold"), ("█" * full, colour), ("░" * (_BAR_WIDTH - full), "dim"))
