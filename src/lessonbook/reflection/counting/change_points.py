"""Finds the point at which a rate changed, in a series that may be looked at again after every run."""

from collections import defaultdict
from collections.abc import Sequence
from itertools import accumulate
from math import log
from typing import NamedTuple

MIN_RUNS = 20
"""On each side of a change."""
THRESHOLD = 16.0
"""A log-likelihood ratio. `benchmarks/simulation` counts how often a steady agent's series ever reach it."""
_STRIDE = 8


class ChangePoint(NamedTuple):
    """The rate was steady from `since` up to `at`, and has been another from there on."""

    since: int
    at: int


def latest_change(hits: Sequence[bool], groups: Sequence[str]) -> ChangePoint | None:
    """Splits the series where that explains it best, and then the part after the split, for as long as one holds."""
    totals = [0, *accumulate(hits)]
    found, start = None, 0
    while (at := _best_split(totals, start)) is not None:
        sides = [index >= at for index in range(start, len(hits))]
        ratio = _log_ratio(totals, start, at)
        if ratio < THRESHOLD or ratio < THRESHOLD * design_effect(hits[start:], sides, groups[start:]):
            break
        found, start = ChangePoint(start, at), at
    return found


def design_effect(hits: Sequence[bool], sides: Sequence[bool], groups: Sequence[str]) -> float:
    """Returns how many times as much the gap between two sides' rates varies, because a group's runs go alike."""
    sizes = len(sides) - sum(sides), sum(sides)
    rates = [sum(hit for hit, own in zip(hits, sides, strict=True) if own == side) / sizes[side] for side in (0, 1)]
    residuals = [hit - rates[side] for hit, side in zip(hits, sides, strict=True)]
    weights = [1 / sizes[1] if side else -1 / sizes[0] for side in sides]
    members = defaultdict(list)
    for index, group in enumerate(groups):
        members[group].append(index)

    def inflation(terms: Sequence[float]) -> float:
        """The products of different terms of one group, over the squares of all terms."""
        squares = sum(term**2 for term in terms)
        return sum(sum(terms[index] for index in own) ** 2 for own in members.values()) / squares - 1 if squares else 0

    # A short side has too few groups to show how alike their runs go, so that is also taken from all groups.
    correlation = inflation(residuals) / pairs if (pairs := inflation([1] * len(hits))) else 0.0
    observed = inflation([weight * residual for weight, residual in zip(weights, residuals, strict=True)])
    return 1 + max(0.0, observed, max(0.0, min(1.0, correlation)) * inflation(weights))


def log_likelihood(hits: int, of: int) -> float:
    """That of a rate at its best value."""
    return hits * log(hits / of) + (of - hits) * log(1 - hits / of) if 0 < hits < of else 0.0


def _best_split(totals: Sequence[int], start: int) -> int | None:
    first, last = start + MIN_RUNS, len(totals) - 1 - MIN_RUNS
    if first > last:
        return None
    near = max(range(last, first - 1, -_STRIDE), key=lambda at: _log_ratio(totals, start, at))
    around = range(max(first, near - _STRIDE), min(last, near + _STRIDE) + 1)
    return max(around, key=lambda at: _log_ratio(totals, start, at))


def _log_ratio(totals: Sequence[int], start: int, at: int) -> float:
    end = len(totals) - 1
    split = log_likelihood(totals[at] - totals[start], at - start) + log_likelihood(totals[end] - totals[at], end - at)
    return split - log_likelihood(totals[end] - totals[start], end - start)
