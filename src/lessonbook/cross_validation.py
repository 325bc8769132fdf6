"""What the lessons from a log would have done on tasks that they were not learned from.

The log's groups are split into folds. Each fold is replayed with the lessons learned from the others, by the code that
serves live runs, so every run is replayed once and none helps to write the lessons that it is given.
"""

from collections import Counter, defaultdict
from collections.abc import Callable, Sequence

from lessonbook import delivery
from lessonbook.book import Lessonbook
from lessonbook.checks import PlannedCall, compile_check, replay
from lessonbook.defaults import DEFAULT_SCOPE
from lessonbook.errors import UsageError
from lessonbook.records import LIVE, Experience, LearningPoint, Record, as_text, digest
from lessonbook.records.lessons import repository_in
from lessonbook.text.signatures import failure_key, is_target

FOLDS = 4
MAX_RUNS = 10_000
MAX_CHARS = 100_000_000
"""Of a larger log, the latest runs up to these limits are used."""


class HeldOut(Record):
    """What happened to the calls and runs that were replayed. A call that failed alike again counts once."""

    failed_calls: int = 0
    caught: int = 0
    """The failed calls that a check warned of."""
    caught_for_their_error: int = 0
    """Those of them that were warned of by a lesson about the very error that they hit."""
    repeats_caught: int = 0
    """The repeats of a failed call that a check warned of. No other figure counts them."""
    working_calls: int = 0
    bothered: int = 0
    needed: int = 0
    """The runs that hit a failure for which there was a lesson."""
    reached: int = 0
    """Those of them whose prompt had a lesson for each such failure."""
    hinted: int = 0
    """The runs that hit a failure whose lessons are only given after it. `needed` leaves those failures out."""
    spared: int = 0
    """For one lesson, the runs that did not hit its failure."""
    shown_in_vain: int = 0
    """Those of them whose prompt had it."""


class ReplayedLesson(Record):
    point: LearningPoint
    held_out: HeldOut
    folds: int
    """The folds without which it is learned too. `held_out` covers those alone."""


class LogBacktest(Record):
    runs: int
    groups: int
    folds: int
    total: HeldOut
    prompt_tokens_per_run: float
    lessons: list[ReplayedLesson]
    """The lessons that the whole log puts live."""
    pending: list[LearningPoint]


def latest_runs(book: Lessonbook, scope: str) -> list[Experience]:
    runs, size = [], 0
    for summary in book.runs(limit=MAX_RUNS, scope=scope):
        runs.append(book.experience(summary.id, scope=scope))
        if (size := size + len(as_text(runs[-1]))) > MAX_CHARS:
            break
    return runs[::-1]


def cross_validate(runs: Sequence[Experience], open_book: Callable[[], Lessonbook], folds: int = FOLDS) -> LogBacktest:
    """`open_book` gives a new, empty book each time."""
    groups = sorted({run.group_key for run in runs}, key=digest)
    if len(groups) < folds:
        raise UsageError(f"A backtest needs at least {folds} different tasks, and the log has {len(groups)}.")
    fold_of = {group: at % folds for at, group in enumerate(groups)}
    tallies: defaultdict[str, Counter[str]] = defaultdict(Counter)
    for fold in range(folds):
        with open_book() as book:
            live = [p for p in _learn(book, [r for r in runs if fold_of[r.group_key] != fold]) if p.status in LIVE]
            for point in live:
                tallies[point.id]["folds"] += 1
            for run in runs:
                if fold_of[run.group_key] == fold:
                    _replay(book, live, run, tallies)
    with open_book() as book:
        points = sorted(_learn(book, runs), key=lambda point: -point.groups)
    return LogBacktest(
        runs=len(runs),
        groups=len(groups),
        folds=folds,
        total=_held_out(tallies[""]),
        prompt_tokens_per_run=tallies[""]["tokens"] / len(runs),
        lessons=[
            ReplayedLesson(point=point, held_out=_held_out(tallies[point.id]), folds=tallies[point.id]["folds"])
            for point in points
            if point.status in LIVE
        ],
        pending=[point for point in points if point.status == "pending"],
    )


def _learn(book: Lessonbook, runs: Sequence[Experience]) -> list[LearningPoint]:
    book.add_experiences(runs)
    book.reflect()
    return book.lessons()


def _replay(book: Lessonbook, live: list[LearningPoint], run: Experience, tallies: dict[str, Counter[str]]) -> None:
    """Adds to the tally of each lesson, by its id, and to that of all lessons together, under ""."""
    here = [point for point in live if point.holds_in(repository_in(run.context))]
    hit: dict[str, int] = {}
    failed: set[tuple[str | None, str]] = set()
    for index, (step, state) in enumerate(replay(run)):
        call = (key := failure_key(step)), as_text(step.arguments)
        if key is None and step.error is not None:
            continue  # A command that only found nothing has neither failed nor worked.
        planned = PlannedCall(step.tool, step.arguments, state)
        own = [point for point in here if step.tool in point.tools]
        fired = [point for point in own if point.check and planned.fires(compile_check(point.check))]
        if key and call in failed:
            for id in [point.id for point in fired] + [""] * bool(fired):
                tallies[id]["repeats_caught"] += 1
            continue
        failed.update([call] if key else ())
        if key:
            hit.setdefault(key, index)
        tallies[""].update(_call_counts(key, fired))
        for point in own:
            if key is None or is_target(key, point.targets):
                tallies[point.id].update(_call_counts(key, [point] * (point in fired)))
    _count_reach(live, here, _deliveries(book, run, tallies[""]), hit, tallies)


def _deliveries(book: Lessonbook, run: Experience, tally: Counter[str]) -> dict[str, int]:
    """For each lesson that the user's messages recall, the number of steps that had come before."""
    shown: dict[str, int] = {}
    for message, after in (run.task, 0), *((turn.text, turn.after) for turn in run.turns if turn.role == "user"):
        found = delivery.assign(
            book.backend, DEFAULT_SCOPE, message, unit=run.id, always=True, known=shown, context=run.context
        )
        shown |= {point.id: after for point in found.lessons}
        tally["tokens"] += found.prompt_tokens
    return shown


def _count_reach(
    live: list[LearningPoint],
    here: list[LearningPoint],
    shown: dict[str, int],
    hit: dict[str, int],
    tallies: dict[str, Counter[str]],
) -> None:
    """A run needs its failure's lessons that hold in its repository. If none does, the others have missed it."""

    def aimed_at(key: str, points: list[LearningPoint]) -> list[LearningPoint]:
        return [point for point in points if is_target(key, point.targets)]

    def is_in_time(point: LearningPoint, key: str) -> bool:
        return point.id in shown and shown[point.id] <= hit[key]

    wanted = {key: aimed_at(key, here) or [one for one in aimed_at(key, live) if not one.hint_only] for key in hit}
    for point in live:
        if not (needed := [key for key, points in wanted.items() if point in points]):
            tallies[point.id].update(spared=1, shown_in_vain=point.id in shown)
        elif point.hint_only:
            tallies[point.id].update(hinted=1)
        else:
            tallies[point.id].update(needed=1, reached=all(is_in_time(point, key) for key in needed))
    if in_advance := [key for key, points in wanted.items() if not all(point.hint_only for point in points)]:
        tallies[""].update(
            needed=1, reached=all(any(is_in_time(one, key) for one in wanted[key]) for key in in_advance)
        )
    tallies[""].update(hinted=any(points and key not in in_advance for key, points in wanted.items()))


def _call_counts(key: str | None, fired: list[LearningPoint]) -> dict[str, int]:
    if key is None:
        return {"working_calls": 1, "bothered": int(bool(fired))}
    is_explained = any(is_target(key, point.targets) for point in fired)
    return {"failed_calls": 1, "caught": int(bool(fired)), "caught_for_their_error": int(is_explained)}


def _held_out(tally: Counter[str]) -> HeldOut:
    return HeldOut(**{name: int(tally[name]) for name in HeldOut.model_fields})
