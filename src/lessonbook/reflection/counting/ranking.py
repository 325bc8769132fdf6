"""What each failure costs, and which failures a reflection examines."""

import re
from collections import defaultdict
from collections.abc import Mapping
from math import sqrt
from statistics import NormalDist

from lessonbook.records import MIN_GROUPS
from lessonbook.reflection.counting.counts import ALL, Counts
from lessonbook.reflection.counting.public_keys import is_recognisable
from lessonbook.text.signatures import CRASH, is_interruption, split_key

COSTLIEST = 30
NEWEST = 20
"""Errors that a reflection covers: the costliest, and the latest of the others."""


def costs(counts: Counts) -> dict[str, float]:
    """For each failure, in tool calls: those that failed, and those of the runs that it lost beyond chance.

    Among many rare failures, some fall only on failed runs by luck. So the margin grows with their number.
    """
    keys, totals, overall = counts.failures(), counts.runs[ALL], counts.failure_rate(ALL)
    z = NormalDist().inv_cdf(1 - 0.05 / max(1, len(keys)))
    calls_per_run = max(1.0, totals["calls"] / max(1, totals["runs"]))
    found = {}
    for key in keys:
        hit = counts.failure_rate(key)
        # The runs of one group tend to fail together, and so show no more than one run does.
        spread = sqrt(hit.of * overall.share * (1 - overall.share) * counts.runs[key]["runs"] / _groups(counts, key))
        lost = max(0.0, hit.hits - hit.of * overall.minus(hit).share - z * spread)
        found[key] = counts.runs[key]["errors"] + lost * calls_per_run
    return found


def error_of(key: str) -> str:
    """What the failures that are examined together share: one error, whichever tool gave it and in whatever case.

    A command of a shell or of SQL, and an error of one word, are examined alone.
    """
    named, signature = split_key(key)
    words = re.findall(r"[\u3400-\u9fff]|[^\W_\u3400-\u9fff]+", signature.casefold())
    return " ".join(words) if len(words) > 1 and ":" not in named and named != CRASH else key


def worth_examining(counts: Counts, public: Mapping[str, str]) -> dict[str, list[str]]:
    """The keys of each recurring error that a reflection covers, costliest first. `public` is `public_keys`."""
    cost, errors = costs(counts), defaultdict(list)
    for key in sorted(cost, key=lambda key: (-cost[key], key)):
        if counts.sample(key) and not is_interruption(key):
            is_masked = public[key] != key and is_recognisable(key, public[key])
            errors[public[key] if is_masked else error_of(key)].append(key)
    names = {keys[0]: error for error, keys in errors.items()}
    recurring = [
        keys
        for keys in errors.values()
        if len({group for key in keys for group in counts.latest[key]}) > 1
        or counts.runs[keys[0]]["runs"] >= MIN_GROUPS
    ]
    recurring.sort(key=lambda keys: -sum(map(cost.__getitem__, keys)))
    newest = sorted(recurring[COSTLIEST:], key=lambda keys: -max(counts.sample(key)[0] for key in keys))
    return {names[keys[0]]: keys for keys in recurring[:COSTLIEST] + newest[:NEWEST]}


def _groups(counts: Counts, key: str) -> int:
    return max(1, counts.count_groups(key))
