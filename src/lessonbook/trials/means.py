"""The difference between two weighted means, with an interval that may be looked at after every run.

The interval is the boundary of `tally.py` around a normal approximation, so it is approximate in small samples.
"""

from collections.abc import Mapping
from math import sqrt
from typing import NamedTuple

from lessonbook.stats import WeightedSums
from lessonbook.trials.tally import boundary

_MIN_SIZE, _MIN_SIZE_FOR_SHARES = 5, 2.5
"""The fewest runs in each arm from which their variance is guessed. That of a share is bounded."""
_MIN_SAVING = 0.02
"""The share of what runs use that a lesson must be known to save, for that to be a reason to keep it."""


class Difference(NamedTuple):
    change: float
    low: float
    high: float


class Arms(NamedTuple):
    shown: WeightedSums = WeightedSums()
    withheld: WeightedSums = WeightedSums()

    @property
    def runs(self) -> int:
        return self.shown.n + self.withheld.n

    @property
    def is_used(self) -> bool:
        """Whether any run has more than nothing."""
        return self.shown.wy + self.withheld.wy > 1e-9

    @property
    def is_saving(self) -> bool:
        if not self.withheld.wy:
            return False
        least = -_MIN_SAVING * (without := self.withheld.mean)
        return self.shown.mean - without < least and (found := self.difference()) is not None and found.high < least

    def add(self, shown: bool, value: float, weight: float, sign: int) -> Arms:
        if shown:
            return Arms(self.shown.add(value, weight, sign), self.withheld)
        return Arms(self.shown, self.withheld.add(value, weight, sign))

    def difference(self, *, is_share: bool = False, over_all_runs: bool = False) -> Difference | None:
        """Returns None while an arm is too small. `over_all_runs` spreads the change over the withheld runs too."""
        sizes = self.shown.size, self.withheld.size
        if min(sizes) < (_MIN_SIZE_FOR_SHARES if is_share else _MIN_SIZE):
            return None
        change = self.shown.mean - self.withheld.mean
        # A small arm may not have met a rare large value yet, so it is taken to vary at least as much as both do.
        pooled = sum(arm.variance * size for arm, size in zip(self, sizes, strict=True)) / sum(sizes)
        variance = sum(
            max(arm.variance, pooled, 1 / (size + 2) if is_share else 0.0) / (size - 2)
            for arm, size in zip(self, sizes, strict=True)
        )
        scale = 1.0
        if over_all_runs:
            scale = self.shown.n / self.runs
            variance += change**2 * (1 - scale) / self.shown.n
        information = 0.2 / sum(1 / size for size in sizes)  # What a tally of such arms has, which tunes the boundary.
        margin = boundary(information, "success") * sqrt(variance / information)
        return Difference(scale * change, scale * (change - margin), scale * (change + margin))


def saves(usage: Mapping[str, Arms]) -> bool:
    """Returns whether runs are known to use less of something, and not known to cost more money."""
    if not any(arms.is_saving for arms in usage.values()):
        return False
    cost = usage.get("cost", Arms()).difference()
    return cost is None or cost.low <= 0
