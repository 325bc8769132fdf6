"""The figures behind the charts, which the templates draw as SVG."""

from datetime import UTC, datetime
from itertools import pairwise
from typing import NamedTuple

import numpy as np
from numpy.typing import NDArray

from lessonbook.stats import wilson

MAX_POINTS = 24
MIN_RUNS_PER_POINT = 20
"""The fewest runs in a point. With fewer, the line would show mostly noise."""


class CurvePoint(NamedTuple):
    """Consecutive runs, and their success rate with its 95% interval."""

    start: datetime
    end: datetime
    runs: int
    rate: float
    low: float
    high: float


def curve(outcomes: NDArray[np.float64]) -> list[CurvePoint]:
    """Returns points with equal numbers of runs, not equal times, since imports and traffic come in bursts."""
    points = min(MAX_POINTS, len(outcomes) // MIN_RUNS_PER_POINT)
    if points < 2:
        return []
    edges = [len(outcomes) * number // points for number in range(points + 1)]
    return [_point(outcomes[start:end]) for start, end in pairwise(edges)]


def _point(outcomes: NDArray[np.float64]) -> CurvePoint:
    runs = len(outcomes)
    rate = float(outcomes[:, 1].mean())
    low, high = wilson(rate, runs)
    start, end = (datetime.fromtimestamp(outcomes[index, 0], UTC) for index in (0, -1))
    return CurvePoint(start, end, runs, rate, max(0.0, low), min(1.0, high))
