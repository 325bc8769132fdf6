"""Runs and lessons as the terminal shows them, in lists and one by one."""

from collections.abc import Iterator, Mapping, Sequence
from datetime import datetime

from rich.console import RenderableType
from rich.text import Text

from lessonbook.records import Change, Experience, Exposure, LearningPoint, RunSummary, Step, as_text
from lessonbook.report.layout import Cell, Rows, lines, section, table, text
from lessonbook.report.plain import one_line
from lessonbook.text.figures import duration, percent
from lessonbook.text.plurals import counted
from lessonbook.trials import Effect

MAX_VALUE_CHARS, MAX_CHANGES = 300, 10
_COLOURS = {"pending": "dim", "trial": "yellow", "proven": "green", "pinned": "blue", "retired": "red"}


def status(point: LearningPoint) -> Text:
    return text(point.status, _COLOURS[point.status])


def runs_to_open(ids: Sequence[str]) -> Text:
    few = ids[: 3 if len("".join(ids[:3])) < 60 else 1]
    return text(f"see {', '.join(map(one_line, few))}" if few else "", "dim")


def lesson_list(points: Sequence[LearningPoint]) -> RenderableType:
    rows: Rows = [[point.id, status(point), f"{point.groups:,}", one_line(point.lesson)] for point in points]
    return table(rows, ["Id", "Status", "Tasks", "Lesson"], right=[2])


def recalled_list(points: Sequence[LearningPoint]) -> RenderableType:
    rows = ([point.id, f"{point.relevance or 0:.2f}", one_line(point.lesson)] for point in points)
    return table(rows, ["Id", "Relevance", "Lesson"], right=[1])


def effect_list(points: Sequence[LearningPoint], effects: Mapping[str, Effect]) -> RenderableType:
    rows = (
        [lines(point.id, status(point)), lines(one_line(point.lesson), _effect(point, effects[point.id]))]
        for point in points
    )
    return table(rows, spaced=True)


def run_list(runs: Sequence[RunSummary]) -> RenderableType:
    rows: Rows = [
        [one_line(run.id), _outcome(run), f"{run.steps:,}", f"{run.errors:,}", one_line(run.task, 70)] for run in runs
    ]
    return table(rows, ["Id", "Outcome", "Steps", "Errors", "Task"], right=[2, 3])


def run_view(
    run: Experience, exposures: Sequence[Exposure], wordings: Mapping[str, str], *, full: bool
) -> Iterator[RenderableType]:
    """`wordings` has the text that each lesson had in this run."""
    facts = [run.origin, _time(run.timestamp)]
    facts += [f"group {run.group}"] if run.group else []
    facts += [f"score {run.score:g}"] if run.score is not None else []
    facts += [duration(run.duration.total_seconds())] if run.duration else []
    facts += [counted(run.tokens, "token")] if run.tokens else []
    yield Text("  ").join([text(f"Run {run.id}", "bold"), _outcome(run), text(" · ".join(facts), "dim")])
    if full and run.instructions:
        yield section("Instructions", run.instructions)
    yield section("Task", run.task if full else one_line(run.task, 5 * MAX_VALUE_CHARS))
    if exposures:
        rows = [
            [
                seen.lesson,
                ("shown" if seen.shown else "withheld") + f" as a {seen.moment}" * (seen.moment != "prompt"),
                percent(seen.probability),
                one_line(wordings.get(seen.lesson, "(erased)")),
            ]
            for seen in exposures
        ]
        yield section("Lessons", table(rows, ["Id", "Was", "Chance", "Lesson"], right=[2]))
    events = [(number, 1, str(number + 1), _step(step, full)) for number, step in enumerate(run.steps)]
    events += [(turn.after, 0, turn.role, text(_value(turn.text, full))) for turn in run.turns]
    for call in run.warned or ():
        events.append((call.after, 0, "warned", text(f"{call.tool} {_value(call.arguments, full)}", "yellow")))
    if events:
        ordered = sorted(events, key=lambda event: event[:2])
        yield section("Steps", table(([text(who, "dim"), what] for _, _, who, what in ordered), right=[0]))
    ends = {"Output": run.output, "Error": run.error, "Notes": "\n".join(run.notes), "Context": run.context or None}
    yield from (section(title, _value(value, full)) for title, value in ends.items() if as_text(value))


def lesson_view(
    point: LearningPoint, effect: Effect, history: Sequence[Change], *, full: bool
) -> Iterator[RenderableType]:
    facts = f"version {point.version} · from {point.origin} · confidence {percent(point.confidence)}"
    yield Text("  ").join([text(f"Lesson {point.id}", "bold"), status(point), text(facts, "dim")])
    yield section("Lesson", text(point.lesson, "bold"))
    scope = {"Context": [point.context], "Tools": [", ".join(point.tools)], "Prevents": point.targets}
    shown = "only after its failure" if point.hint_only else "to every run" * point.standing
    scope |= {"Repositories": [", ".join(point.repositories)], "Shown": [shown], "Warns when": [point.check]}
    scope |= {"Backtest": [str(point.backtest or "")]}
    if rows := _labelled(scope):
        yield section("Applies to", table(rows))
    if point.evidence or point.examples:
        tasks = point.examples if full else point.examples[:3]
        runs = point.evidence if full else point.evidence[:8]
        support = {"Runs": [", ".join(runs)], "Tasks": [_value(task, full) for task in tasks]}
        rows = _labelled(support)
        yield section("Evidence", table(rows), note=counted(point.groups, "independent task") if point.groups else "")
    if worked := point.worked:
        steps: Rows = [[str(number), _step(step, full)] for number, step in enumerate(worked.steps, 1)]
        ending: Rows = [["Output", _value(worked.output, full)]] if as_text(worked.output) else []
        yield section("Worked example", table([["Task", _value(worked.task, full)], *steps, *ending], right=[0]))
    unclear = [text(str(usage), "dim") for usage in effect.usage.values() if not usage.is_clear]
    yield section("Effect", lines(_effect(point, effect), *unclear))
    changes = [_change(change, before) for before, change in zip([None, *history], history, strict=False)]
    left_out = 0 if full else max(0, len(changes) - MAX_CHANGES)
    yield section("History", table(changes[left_out:]), note=f"--full adds {left_out:,} earlier" if left_out else "")


def _labelled(values: Mapping[str, Sequence[str]]) -> Rows:
    return [[label, lines(*texts)] for label, texts in values.items() if any(texts)]


def _change(change: Change, before: Change | None) -> list[Cell]:
    point = change.point
    wording = f"was: {one_line(before.point.lesson)}" if before and before.point.lesson != point.lesson else ""
    description = lines(f"{change.by}: {change.reason}", text(wording, "dim"))
    return [f"v{point.version}", _time(change.timestamp), status(point), description]


def _effect(point: LearningPoint, effect: Effect) -> Text:
    if point.status in ("pinned", "pending") and not effect.withheld:
        why = "always shown" if point.status == "pinned" else "not shown yet"
        return text(f"not measured: it is {why}", "dim")
    return text(str(effect), {"helps": "green", "hurts": "red", "unknown": "dim"}[effect.verdict])


def _step(step: Step, full: bool) -> Text:
    call = Text.assemble(text(step.tool, "bold"), " ", text(_value(step.arguments, full)))
    if step.error is not None:
        return lines(call, text(f"error: {_value(step.error, full) or 'no message'}", "red"))
    return lines(call, text(f"→ {_value(step.result, full)}" if as_text(step.result) else "", "dim"))


def _value(value: object, full: bool) -> str:
    return as_text(value) if full else one_line(as_text(value), MAX_VALUE_CHARS)


def _outcome(run: Experience | RunSummary) -> Text:
    word, colour = {True: ("passed", "green"), False: ("failed", "red"), None: ("unknown", "dim")}[run.success]
    return text(word + " (judged)" * run.judged, colour)


def _time(moment: datetime) -> str:
    return moment.strftime("%Y-%m-%dT%H:%M:%SZ")
