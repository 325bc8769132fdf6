"""Replays a lesson on past runs, and counts what it would have done."""

from collections import Counter, deque
from collections.abc import Callable, Iterable, Iterator
from typing import NamedTuple

from lessonbook.checks.evaluator import PlannedCall
from lessonbook.checks.expression import compile_check
from lessonbook.checks.state import replay
from lessonbook.records import Backtest, Experience, LearningPoint, as_text
from lessonbook.records.lessons import repository_in
from lessonbook.text.signatures import failure_key, is_target

MAX_CITED = 5
MAX_MESSAGES = 12
MAX_TASKS = 500
"""Of the runs that needed a lesson, how many are matched against it. Each takes an embedding."""


class ReplayedCall(NamedTuple):
    failed: bool
    is_target: bool
    """Whether it failed in a way that the lesson is meant to prevent."""
    verdict: bool | Exception
    """What the check gave. A call that it has warned of already is not warned of again."""
    position: int = 0
    """Its place among the run's steps."""


Reach = Callable[[list[list[str]]], int]
"""Takes the messages of each of some runs, and counts the runs in which a lesson fits one."""


def messages_before(run: Experience, index: int) -> list[str]:
    """What the user had said before a step. Lessons are recalled for each message on its own."""
    said = [turn.text for turn in run.turns if turn.role == "user" and turn.after <= index]
    return [run.task, *said[:MAX_MESSAGES]]


def replay_lesson(point: LearningPoint, run: Experience) -> Iterator[ReplayedCall]:
    """The run's calls of the lesson's tools. A call that was repeated unchanged, and failed alike, comes once."""
    if point.tools and not any(step.tool in point.tools for step in run.steps):
        return
    if not point.holds_in(repository_in(run.context)):
        return
    check = compile_check(point.check) if point.check else None
    warned: set[tuple[str, str]] = set()
    failed: set[tuple[str, str]] = set()
    for index, (step, state) in enumerate(replay(run)):
        if point.tools and step.tool not in point.tools:
            continue
        if (key := failure_key(step)) is None and step.error is not None:
            continue  # A command that only found nothing has neither failed nor worked.
        verdict = PlannedCall(step.tool, step.arguments, state).evaluate(check) if check else False
        if key is None and verdict is not True:
            yield ReplayedCall(False, False, verdict, index)
            continue
        call = step.tool, as_text(step.arguments)
        is_new_warning = verdict is True and call not in warned
        if key is None or (key, call[1]) not in failed or is_new_warning:
            is_aimed_at = key is not None and (not point.targets or is_target(key, point.targets))
            yield ReplayedCall(key is not None, is_aimed_at, is_new_warning if verdict is True else verdict, index)
        warned.update([call] if verdict is True else ())
        failed.update([(key, call[1])] if key else ())


def backtest(point: LearningPoint, runs: Iterable[Experience], reach: Reach | None = None) -> Backtest:
    """`reach` counts the runs whose prompt would have held the lesson."""
    counts: Counter[str] = Counter()
    cited: dict[str, list[str]] = {"caught_in": [], "bothered_in": []}
    tasks: deque[list[str]] = deque(maxlen=MAX_TASKS)
    error = ""
    for run in runs:
        calls = list(replay_lesson(point, run))
        warned = [call for call in calls if call.verdict is True]
        errors = [call.verdict for call in calls if isinstance(call.verdict, Exception)]
        found = {
            "runs": 1,
            "failed_calls": sum(call.is_target for call in calls),
            "working_calls": sum(not call.failed for call in calls),
            "caught": sum(call.is_target for call in warned),
            "bothered": sum(not call.failed for call in warned),
            "warned_runs_passed": bool(warned) and run.success is True,
            "warned_runs_failed": bool(warned) and run.success is False,
            "errors": len(errors),
        }
        counts.update(found)
        error = error or next((_explained(one, point.check) for one in errors), "")
        for name in ("caught", "bothered"):
            cited[f"{name}_in"] = (cited[f"{name}_in"] + [run.id] * bool(found[name]))[-MAX_CITED:]
        is_by_failure = point.targets or (point.tools and not point.check)
        if needing := [call for call in calls if call.is_target and (is_by_failure or call.verdict is True)]:
            tasks.append(messages_before(run, needing[0].position))
    reached = {"hinted": len(tasks)} if point.hint_only else {}
    if reach and tasks and not point.hint_only:
        reached = {"needed": len(tasks), "reached": reach(list(tasks))}
    return Backtest.from_dict({**counts, **cited, **reached, "has_check": bool(point.check), "first_error": error})


def _explained(error: Exception, check: str) -> str:
    """Other messages of the library may quote a value from the run."""
    if isinstance(error, KeyError):
        name = str(error.args[0]) if error.args else ""
        return f"there is no field {name}" if name.isidentifier() and name in check else "a field is missing"
    if isinstance(error, TimeoutError) or str(error).startswith("it gave a "):
        return str(error)
    return (
        "the run had not looked up its record, or " * ("record(" in check or "result(" in check)
        + "a value has the wrong type; CEL needs double(…) to add an int to a double"
    )
