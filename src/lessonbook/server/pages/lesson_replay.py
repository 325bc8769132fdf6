"""Replays a lesson, stored or being edited, on recent runs: the calls that it warns of, and the tasks that it fits."""

from collections.abc import Callable, Iterable
from itertools import accumulate, islice
from typing import NamedTuple

from lessonbook.backends import LocalBackend
from lessonbook.checks.backtest import ReplayedCall, backtest, messages_before, replay_lesson
from lessonbook.recall.narrowing import required_words
from lessonbook.records import Backtest, Experience, LearningPoint
from lessonbook.records.lessons import repository_in

MAX_RUNS = 500
"""The latest runs that a check is replayed on, so that a page takes no longer in a large book."""
MAX_TASKS = 100
MAX_MESSAGES = 150
"""The latest runs are matched against the lesson up to either limit. Each of a user's messages takes an embedding."""
MAX_LISTED = 5


class Call(NamedTuple):
    run: Experience
    index_in_run: int


class Reach(NamedTuple):
    """Of some runs, those whose task a lesson fits, and the others."""

    fitting: list[Experience]
    others: list[Experience]


class Replay(NamedTuple):
    """Each list has the latest few calls. `flagged` ones worked and are warned of, and `missed` ones the reverse."""

    backtest: Backtest
    caught: list[Call]
    flagged: list[Call]
    missed: list[Call]
    latest: Reach
    cited: Reach
    required_words: list[str]


def replay(backend: LocalBackend, scope: str, point: LearningPoint) -> Replay:
    """The runs that the lesson cites are added to the latest ones, since its failure may have become rare."""
    latest = [stored.run for stored in backend.store.runs.latest(scope, MAX_RUNS if point.check else MAX_TASKS)]
    cited = [stored.run for id in point.evidence if (stored := backend.store.runs.find(scope, id))]
    runs = list({run.id: run for run in (*latest, *cited)}.values()) if point.check else []
    found = backtest(point, runs)

    def calls(count: int, is_wanted: Callable[[ReplayedCall], bool]) -> list[Call]:
        wanted = (Call(run, call.position) for run in runs for call in replay_lesson(point, run) if is_wanted(call))
        return list(islice(wanted, min(count, MAX_LISTED)))

    return Replay(
        found,
        caught=calls(found.caught, lambda call: call.is_target and call.verdict is True),
        flagged=calls(found.bothered, lambda call: not call.failed and call.verdict is True),
        missed=calls(found.failed_calls - found.caught, lambda call: call.is_target and call.verdict is not True),
        latest=_reach(backend, scope, point, latest[:MAX_TASKS]),
        cited=_reach(backend, scope, point, cited),
        required_words=list(required_words(point).values()),
    )


def _reach(backend: LocalBackend, scope: str, point: LearningPoint, runs: Iterable[Experience]) -> Reach:
    reach = Reach([], [])
    if point.standing or point.hint_only:  # The task decides nothing.
        return reach
    runs = [run for run in runs if point.holds_in(repository_in(run.context))]
    said = [messages_before(run, len(run.steps)) for run in runs]
    said = said[: sum(total <= MAX_MESSAGES for total in accumulate(map(len, said)))]
    for run, is_fitting in zip(runs, backend.retriever.fits(scope, point, said) if said else [], strict=False):
        (reach.fitting if is_fitting else reach.others).append(run)
    return reach
