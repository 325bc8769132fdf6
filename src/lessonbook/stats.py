"""The statistics that counting and trials need. Importing them from SciPy would take longer than a whole reflection."""

from collections.abc import Sequence
from math import exp, lgamma, sqrt
from typing import NamedTuple


class Rate(NamedTuple):
    """A count of `hits` out of `of` trials."""

    hits: float
    of: float

    @property
    def share(self) -> float:
        return self.hits / self.of if self.of > 0 else 0.0

    def plus(self, other: Rate) -> Rate:
        return Rate(self.hits + other.hits, self.of + other.of)

    def minus(self, other: Rate) -> Rate:
        return Rate(max(0, self.hits - other.hits), max(0, self.of - other.of))

    def __str__(self) -> str:
        return f"{self.hits:,.0f} of {self.of:,.0f}"


class WeightedSums(NamedTuple):
    """The sums of weights w and values y that give a weighted mean and its error. Values can be taken out again."""

    n: int = 0
    w: float = 0.0
    wy: float = 0.0
    ww: float = 0.0
    wwy: float = 0.0
    wwyy: float = 0.0

    def add(self, y: float, w: float = 1.0, sign: int = 1) -> WeightedSums:
        n, total, wy, ww, wwy, wwyy = self
        once, twice = sign * w, sign * w * w
        return WeightedSums(n + sign, total + once, wy + once * y, ww + twice, wwy + twice * y, wwyy + twice * y * y)

    @property
    def mean(self) -> float:
        return self.wy / self.w if self.size else 0.0

    @property
    def size(self) -> float:
        """The number of equally weighted values that would give as exact a mean."""
        return self.w**2 / self.ww if self.n and self.ww > 1e-9 else 0.0

    @property
    def variance(self) -> float:
        """That of one value."""
        mean = self.mean
        return max(0.0, (self.wwyy - 2 * mean * self.wwy) / self.ww + mean**2) if self.size else 0.0


def wilson(share: float, of: float) -> tuple[float, float]:
    """Returns Wilson's 95% interval for a share that was observed in `of` trials."""
    z = 1.96
    middle, half = share + z**2 / (2 * of), z * sqrt(share * (1 - share) / of + z**2 / (4 * of**2))
    return (middle - half) / (1 + z**2 / of), (middle + half) / (1 + z**2 / of)


def fisher(high: Rate, low: Rate) -> float:
    """Returns the one-sided p-value of Fisher's exact test that `high` exceeds `low`."""
    hits, first, second = round(high.hits), round(high.of), round(low.of)
    total = hits + round(low.hits)
    if hits * second <= (total - hits) * first:
        return 1.0
    p_value = 0.0
    for drawn in range(hits, min(first, total) + 1):
        term = exp(_log_choose(first, drawn) + _log_choose(second, total - drawn) - _log_choose(first + second, total))
        p_value += term
        if term <= p_value * 1e-12:
            break
    return min(p_value, 1.0)


def _log_choose(n: int, k: int) -> float:
    return lgamma(n + 1) - lgamma(k + 1) - lgamma(n - k + 1) if 0 <= k <= n else float("-inf")


def discovery_cutoff(p_values: Sequence[float], rate: float) -> float:
    """Returns the largest p-value that Benjamini-Hochberg accepts at this false discovery rate, or -1 if none."""
    ranked = enumerate(sorted(p_values), 1)
    return max((p for rank, p in ranked if p <= rate * rank / len(p_values) + 1e-12), default=-1.0)
