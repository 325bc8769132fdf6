"""How often reflection tells of a change in an agent that has none."""

import random

import numpy as np

from benchmarks.simulation.cases import Result
from lessonbook.reflection.counting.change_points import MIN_RUNS, THRESHOLD
from lessonbook.reflection.counting.changes import shifts
from lessonbook.reflection.counting.compared_runs import NumberedRun
from lessonbook.reflection.counting.counts import RunDigest
from lessonbook.reflection.counting.history import WINDOW

RUNS = 10_000


def history(rng: random.Random) -> list[NumberedRun]:
    """Tasks differ in how hard and how long they are, and some are tried several times in a row."""
    runs, typical = [], rng.uniform(0.2, 0.9)
    while len(runs) < RUNS:
        group, length = str(len(runs)), rng.lognormvariate(1.5, 0.7)
        rate = rng.betavariate(4 * typical, 4 * (1 - typical))
        for _ in range(rng.choice([1, 1, 1, 2, 8])):
            calls, tokens, milliseconds = (
                round(scale * length * rng.lognormvariate(0, 0.5)) for scale in (1, 900, 2000)
            )
            digest = RunDigest(group, rng.random() < rate, False, milliseconds, tokens, None, [("read", None)] * calls)
            runs.append(NumberedRun(len(runs), digest._replace(cost=tokens / 1e6)))
    return runs


def steady(rng: random.Random) -> Result:
    """A steady agent with 10,000 runs, reflected on after every 100."""
    runs = history(rng)
    return {"false alarm": any(shifts(runs[max(0, end - WINDOW) : end]) for end in range(100, RUNS + 1, 100))}


def steady_bound(rng: random.Random) -> Result:
    """An upper bound for reflecting after every run: whether any split of any window of five steady series, success
    and four at their medians, ever reaches the threshold."""
    rates = np.array([[rng.uniform(0.2, 0.9)], *[[0.5]] * 4])
    hits = np.random.default_rng(rng.getrandbits(32)).random((5, RUNS)) < rates
    totals = np.concatenate([np.zeros((5, 1), int), hits.cumsum(1)], axis=1)
    counts = np.arange(WINDOW + 1)
    n_log_n = (counts * np.log(np.maximum(counts, 1))).astype(np.float32)

    def likelihood(good: np.ndarray, of: np.ndarray | int) -> np.ndarray:
        return n_log_n[good] + n_log_n[of - good] - n_log_n[of]

    for end in range(2 * MIN_RUNS, RUNS + 1):
        start = max(0, end - WINDOW)
        sizes, whole = counts[MIN_RUNS : end - start - MIN_RUNS + 1], totals[:, [end]] - totals[:, [start]]
        before = totals[:, start + MIN_RUNS : end - MIN_RUNS + 1] - totals[:, [start]]
        split = likelihood(before, sizes) + likelihood(whole - before, end - start - sizes)
        if (split - likelihood(whole, end - start)).max() >= THRESHOLD:
            return {"false alarm": True}
    return {"false alarm": False}
