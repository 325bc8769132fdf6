"""The one rule by which a score is an outcome: its place on its scale. Above the middle is a success."""

from bisect import insort
from collections.abc import Callable, Iterable, Sequence
from math import ceil, isfinite, log10
from typing import NamedTuple

from lessonbook.records.runs import Experience, Outcome

MAX_COUNTED = 2000
"""From this many scores on, the number of strays no longer grows."""
_ONE_IN = 20
_KEPT = MAX_COUNTED // _ONE_IN + 1


class Scale(NamedTuple):
    bottom: float
    top: float

    @classmethod
    def holding(cls, lowest: float, highest: float) -> Scale:
        """Returns the smallest usual scale: 0 to 1, 1 to 5, 0 to 10, 0 to 100 and so on, or one with 0 in its middle.

        Scores that reach only a little below zero are penalties, or stand for "none", and make no scale of their own.
        """
        is_signed = lowest < 0 and -lowest >= highest / 2
        size = max(-lowest, highest) if is_signed else highest
        top = 1.0 if size <= 1 else STARS.top if size <= STARS.top else 10.0 ** ceil(log10(min(size, 1e300)))
        return cls(-top if is_signed else STARS.bottom if top == STARS.top else 0.0, top)

    def grade(self, score: float) -> float:
        """Returns a score's place, from 0 to 1. One that is off the scale counts as the nearer end."""
        return max(0.0, min(1.0, (score - self.bottom) / (self.top - self.bottom)))

    def is_success(self, score: float) -> bool:
        return self.grade(score) > 0.5

    def decide[T: (Experience, Outcome)](self, reported: T) -> T:
        """Gives what has only a score the outcome that its score stands for."""
        if reported.success is not None or reported.score is None:
            return reported
        return reported.model_copy(update={"success": self.is_success(reported.score)})


REWARDS, STARS = Scale(0.0, 1.0), Scale(1.0, 5.0)


def scale_of(count: int, ends: Callable[[int], tuple[float, float]]) -> Scale:
    """Returns the scale of `count` scores. `ends(n)` gives their lowest and highest, but for n at each end.

    5% at each end have no say, so that a stray score cannot change what the others mean.
    """
    strays = (min(count, MAX_COUNTED) + _ONE_IN // 2) // _ONE_IN
    lowest, highest = ends(strays)
    # A 1 is the best reward and the worst rating. If there is next to nothing else, the few others tell which.
    if lowest == highest == 1 and strays > 1 and min(few := ends(1)) == 1 and max(few) <= STARS.top:
        lowest, highest = few
    return Scale.holding(lowest, highest)


class SeenScores:
    """Finds the scale of scores that are in no book, and keeps only those near the two ends."""

    def __init__(self, scores: Iterable[float | None] = ()) -> None:
        self._count = 0
        self._ends: list[float] = []
        for score in scores:
            self.add(score)

    def add(self, score: float | None) -> None:
        if score is not None and isfinite(score):
            self._count += 1
            insort(self._ends, score)
            del self._ends[_KEPT:-_KEPT]

    @property
    def scale(self) -> Scale:
        ends = self._ends or [0.0]
        return scale_of(self._count, lambda strays: (ends[strays], ends[-1 - strays]))


def deciding_score(reported: Outcome | Experience) -> float | None:
    """Returns the score, if no success or failure came with it and it is no model's opinion."""
    is_alone = reported.success is None and not reported.judged
    return reported.score if is_alone and reported.score is not None and isfinite(reported.score) else None


def with_outcomes(runs: Sequence[Experience]) -> list[Experience]:
    """Reads the scores of runs that are in no book on a scale of their own."""
    scale = SeenScores(map(deciding_score, runs)).scale
    return [run if deciding_score(run) is None else scale.decide(run) for run in runs]
