"""The one rule by which a score is an outcome: its place on its scale. Above the middle is a success."""

from bisect import insort
from collections.abc import Iterable, Sequence
from math import ceil, isfinite, log10
from typing import NamedTuple

from lessonbook.records.runs import Experience, Outcome

_STARS = 5.0
MAX_COUNTED = 2000
"""From this many scores on, the number of strays no longer grows."""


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
        top = 1.0 if size <= 1 else _STARS if size <= _STARS else 10.0 ** ceil(log10(min(size, 1e300)))
        return cls(-top if is_signed else 1.0 if top == _STARS else 0.0, top)

    def grade(self, score: float) -> float:
        """Returns a score's place, from 0 to 1. One that is off the scale counts as the nearer end."""
        return max(0.0, min(1.0, (score - self.bottom) / (self.top - self.bottom)))

    def is_success(self, score: float) -> bool:
        return self.grade(score) > 0.5


def strays(count: int) -> int:
    """Returns how many scores at each end have no say in the scale: 5%, so that a slip cannot change the others."""
    return (min(count, MAX_COUNTED) + 10) // 20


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
            kept = strays(MAX_COUNTED) + 1
            del self._ends[kept:-kept]

    @property
    def scale(self) -> Scale:
        skipped, ends = strays(self._count), self._ends or [0.0]
        return Scale.holding(ends[skipped], ends[-1 - skipped])

    def outcome(self, success: bool | None, score: float | None) -> bool | None:
        """Returns the stated success or else, if there is a score, the one that it stands for."""
        return self.scale.is_success(score) if success is None and score is not None else success


def top_of_scale(highest: float) -> float:
    return Scale.holding(0, highest).top


def is_success(score: float, top: float) -> bool:
    return Scale.holding(0, top).is_success(score)


def deciding_score(reported: Outcome | Experience) -> float | None:
    """Returns the score, if no success or failure came with it and it is no model's opinion."""
    is_alone = reported.success is None and not reported.judged
    return reported.score if is_alone and reported.score is not None and isfinite(reported.score) else None


def with_outcomes(runs: Sequence[Experience]) -> list[Experience]:
    """Gives runs that are in no book the outcomes that their scores stand for."""
    scores = list(map(deciding_score, runs))
    scale = SeenScores(scores).scale
    return [
        run if score is None else run.model_copy(update={"success": scale.is_success(score)})
        for run, score in zip(runs, scores, strict=True)
    ]
