"""Backtests as the terminal shows them."""

from collections.abc import Iterator

from rich.console import RenderableType
from rich.text import Text

from lessonbook.cross_validation import LogBacktest, ReplayedLesson
from lessonbook.records import Backtest, LearningPoint
from lessonbook.report.layout import Rows, lines, section, table, text
from lessonbook.report.plain import one_line
from lessonbook.text.plurals import counted


def log_view(found: LogBacktest) -> Iterator[RenderableType]:
    total = found.total
    yield text(f"Backtest of {counted(found.runs, 'run')} on {counted(found.groups, 'task')}", "bold")
    yield text(f"Each of {found.folds} parts of the tasks was replayed with the lessons learned from the others.")
    own = f", {total.caught_for_their_error:,} of them about the error that they hit" * bool(total.caught)
    rows: Rows = [
        _row("Failed calls warned of", total.caught, total.failed_calls, own),
        _row("Working calls warned of", total.bothered, total.working_calls),
        _row("Runs given the lesson they needed", total.reached, total.needed),
    ]
    cost = f"Lessons add {found.prompt_tokens_per_run:,.0f} tokens to an average prompt."
    yield section("On tasks left out", table(rows, right=[1]), cost, note="a repeated failed call counts once")
    listed = table(([str(at), _lesson(one, found.folds)] for at, one in enumerate(found.lessons, 1)), spaced=True)
    yield section("Lessons from the whole log", listed if found.lessons else "None holds up across tasks.")
    if found.pending:
        waiting: Rows = [["•", lines(one_line(point.lesson), _check(point))] for point in found.pending]
        yield section("Pending", table(waiting), note="they need more tasks, or a person's approval")


def lesson_backtest_view(point: LearningPoint, found: Backtest) -> Iterator[RenderableType]:
    yield text(f"Backtest on {counted(found.runs, 'run')}", "bold")
    yield section("Lesson", lines(one_line(point.lesson), _check(point)))
    rows: Rows = []
    if found.has_check:
        decided = found.warned_runs_failed + found.warned_runs_passed
        rows += [
            _row("Failed calls warned of", found.caught, found.failed_calls, _see(found.caught_in)),
            _row("Working calls warned of", found.bothered, found.working_calls, _see(found.bothered_in)),
            _row("Warned runs that failed", found.warned_runs_failed, decided),
        ]
    if point.hint_only:
        rows.append(_row("Runs given it after its failure", found.hinted, found.runs))
    elif found.needed or not rows:
        rows.append(_row("Runs given it that needed it", found.reached, found.needed))
    errors = [f"The check hit an error on {counted(found.errors, 'call')}, and did not fire: {found.first_error}."]
    unused = ["No run calls any of its tools."] * (not found.failed_calls and not found.working_calls)
    yield section("It would have done", table(rows, right=[1]), *errors * bool(found.errors), *unused)


def _row(what: str, count: int, of: int, more: str = "") -> list[str | Text]:
    return [what, text(f"{count / of:.1%}" if of else "–", "bold"), f"{count:,} of {of:,}{more}"]


def _see(ids: list[str]) -> str:
    return f"; see {', '.join(map(one_line, ids[:3]))}" if ids else ""


def _check(point: LearningPoint) -> Text:
    return text(f"check: {one_line(point.check)}" if point.check else "", "dim")


def _lesson(replayed: ReplayedLesson, folds: int) -> Text:
    point, found = replayed.point, replayed.held_out
    said = [
        f"given after its failure in {counted(found.hinted, 'run')}"
        if point.hint_only
        else f"in the prompt of {found.reached:,} of {found.needed:,} runs that needed it, "
        f"and of {found.shown_in_vain:,} of the {found.spared:,} others"
    ]
    if found.caught or found.bothered:
        warned = f"{found.caught:,} of {found.failed_calls:,} failed and {found.bothered:,} of {found.working_calls:,}"
        said.insert(0, f"warns of {warned} working calls")
    elif found.repeats_caught:
        said.insert(0, f"warns of {counted(found.repeats_caught, 'repeat')} of a failed call, and of no working call")
    is_tested = found.needed or found.hinted
    held_out = (
        f"Left out: {'; '.join(said)}." if is_tested else "It needs all of its tasks, so none was left to test it."
    )
    delivery = "shown to every run" if point.standing else "shown when a task fits"
    delivery = "shown after its failure" if point.hint_only else delivery
    delivery += f" in {', '.join(map(one_line, point.repositories))}" * bool(point.repositories)
    basis = f"From {counted(point.groups, 'task')}; learned in {replayed.folds} of {folds} parts; {delivery}."
    return lines(text(one_line(point.lesson), "bold"), _check(point), held_out, text(basis, "dim"))
