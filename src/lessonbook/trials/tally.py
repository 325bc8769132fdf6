"""The running sums of a randomised comparison, and a test on them that may be looked at after every run.

A run scores (shown - probability) * (outcome - expected outcome). If the lesson does nothing, that has mean zero
however the probability was chosen and however the tasks drift. The variance is that of Delyon (2009), and the
boundary is the normal mixture of Robbins (1970).
"""

from collections.abc import Iterable
from math import copysign, log, log1p, sqrt
from operator import add, sub
from typing import Literal, NamedTuple

Basis = Literal["success", "failures", "passes", "target", "replay"]

ALPHA: dict[Basis, float] = {"success": 0.025, "failures": 0.005, "passes": 0.005, "target": 0.015, "replay": 0.01}
"""The chance of ever giving a verdict on a lesson that does nothing. Those of live runs make 5% together."""
_LEAST_BOUNDARY = 2.5
"""In standard errors. Every basis needs more."""
_MIXTURE = 0.3
"""Makes the boundary tightest at ten times this variance, which is where large effects show."""


class Tally(NamedTuple):
    """The sums over the runs of one comparison. `score / weight` estimates the lift."""

    score: float = 0.0
    weight: float = 0.0
    """The score that a lift of 1 would have given."""
    variance: float = 0.0
    spread: float = 0.0
    """The variance that the draws alone give to the score, for outcomes of variance 1."""
    shown: int = 0
    withheld: int = 0
    good_shown: float = 0
    good_withheld: float = 0

    @property
    def runs(self) -> int:
        return self.shown + self.withheld

    @property
    def randomised(self) -> bool:
        return self.weight > 1e-9  # Taking runs out again leaves rounding errors.

    @property
    def good(self) -> float:
        return self.good_shown + self.good_withheld

    @property
    def varies(self) -> bool:
        """Whether there are both good and bad runs. If not, the score is only the noise of the first guesses."""
        return 1e-6 < self.good < self.runs - 1e-6

    @property
    def lift(self) -> float:
        return max(-1.0, min(1.0, self.score / self.weight)) if self.randomised else 0.0

    @property
    def z_score(self) -> float:
        """The lift in standard errors."""
        return self.score / sqrt(self.variance) if self.variance > 1e-9 and self.varies else 0.0

    @property
    def rate(self) -> float:
        """The chance that the next outcome is good."""
        return (max(0, min(self.runs, self.good)) + 1) / (self.runs + 2)

    def plus(self, other: Tally, sign: int = 1) -> Tally:
        return Tally._make(map(add if sign > 0 else sub, self, other, strict=True))


def observe(shown: bool, probability: float, good: float, expected: float) -> Tally:
    """Returns the tally of one run. `expected` may be any guess at its outcome that does not depend on its draw."""
    centered_assignment, spread, residual = shown - probability, probability * (1 - probability), good - expected
    centered_assignment = centered_assignment if spread else 0.0
    variance = (centered_assignment**2 + 2 * spread) / 3 * residual**2
    arms = (1, 0, float(good), 0) if shown else (0, 1, 0, float(good))
    return Tally(centered_assignment * residual, centered_assignment**2, variance, spread, *arms)


def paired(pairs: Iterable[tuple[bool, bool]]) -> Tally:
    """Returns the tally of tasks that were each tried with the lesson and without it."""
    total = Tally()
    for given, without in pairs:
        gain = (given - without) / 2
        total = total.plus(Tally(gain, 0.5, gain**2, 0.25, 1, 1, int(given), int(without)))
    return total


def boundary(variance: float, basis: Basis) -> float:
    """Returns the significance threshold: how far chance can carry a score of this variance."""
    if basis == "replay":
        # A replay has a fixed size. The exact sign test is within its alpha from 2.8 standard errors on.
        return 2.8 * sqrt(variance)
    return sqrt((variance + _MIXTURE) * (log1p(variance / _MIXTURE) - 2 * log(ALPHA[basis])))


def rules_out(tally: Tally, lift: float, basis: Basis, strictness: float = 1.0) -> bool:
    """Returns whether the test rejects `lift` as the true lift. `strictness` scales the boundary."""
    if not tally.randomised:
        return False
    # Outcomes cannot differ by `lift` without varying, even if those seen so far were all alike.
    size = min(abs(lift), 0.5)
    variance = max(tally.variance, tally.spread * size * (1 - size), 0.0)
    return abs(tally.score - lift * tally.weight) > strictness * boundary(variance, basis) + 1e-9


def direction(tally: Tally, basis: Basis) -> int:
    """Returns 1 if the lift is significantly above zero, -1 if below, and else 0."""
    if tally.score**2 <= _LEAST_BOUNDARY**2 * tally.variance:  # Most calls end here.
        return 0
    return int(copysign(1, tally.score)) if tally.varies and rules_out(tally, 0.0, basis) else 0


def interval(tally: Tally, basis: Basis) -> tuple[float, float]:
    """Returns the range of lifts that are not ruled out. It excludes zero exactly when `direction` is not zero."""
    if not tally.randomised:
        return -1.0, 1.0
    lift, sign = tally.lift, direction(tally, basis)
    low = _interval_end(tally, basis, lift, 0.0) if sign > 0 else _interval_end(tally, basis, min(lift, 0.0), -1.0)
    high = _interval_end(tally, basis, lift, 0.0) if sign < 0 else _interval_end(tally, basis, max(lift, 0.0), 1.0)
    return low, high


def _interval_end(tally: Tally, basis: Basis, inside: float, outside: float) -> float:
    """Bisects for the end of the interval, between a lift that is inside it and one that may be outside."""
    if not rules_out(tally, outside, basis):
        return outside
    for _ in range(14):
        middle = (inside + outside) / 2
        inside, outside = (inside, middle) if rules_out(tally, middle, basis) else (middle, outside)
    return (inside + outside) / 2
