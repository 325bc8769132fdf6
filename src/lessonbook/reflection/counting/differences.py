"""Differences in success between runs with different contexts. Nothing was randomised, so they show no cause."""

from collections import Counter, defaultdict
from collections.abc import Iterator, Sequence
from math import log
from typing import NamedTuple

from lessonbook.records import Insight
from lessonbook.reflection.counting.change_points import MIN_RUNS, design_effect, log_likelihood
from lessonbook.reflection.counting.compared_runs import ComparedRuns, NumberedRun
from lessonbook.stats import Rate
from lessonbook.text.figures import percent

MIN_GAP = 0.1
MAX_DIFFERENCES = 3
_THRESHOLD = 6.0
"""The log-likelihood ratio that one comparison needs, which chance gives about once in 2,000. More need more."""


class _Difference(NamedTuple):
    """The runs with one value of a field, which pass less often than those with its other values."""

    strength: float
    field: str
    value: str
    inside: Rate
    outside: Rate


def differences(runs: ComparedRuns) -> Iterator[Insight]:
    by_field: defaultdict[str, list[NumberedRun]] = defaultdict(list)
    # Where no success is ever reported, the runs without a complaint stand in for those that passed.
    has_passes = any(run.digest.success for run in runs.in_order)
    verb = "pass" if has_passes else "go without a reported failure"
    for run in runs.in_order:
        for field in run.digest.context if run.digest.success is not None or not has_passes else ():
            by_field[field].append(run)
    compared = [one for field, having in by_field.items() for one in _comparisons(field, having)]
    threshold = _THRESHOLD + log(max(1, len(compared)))
    told: dict[str, list[NumberedRun]] = {}
    for one in sorted(compared, reverse=True):
        if one.strength < threshold or len(told) == MAX_DIFFERENCES:
            break
        if one.field in told or (gap := one.outside.share - one.inside.share) < MIN_GAP:
            continue
        having = by_field[one.field]
        sides = [run.digest.context[one.field] == one.value for run in having]
        passes, groups = [_is_good(run) for run in having], [run.digest.group for run in having]
        inside = [run for run, side in zip(having, sides, strict=True) if side]
        if one.strength < threshold * design_effect(passes, sides, groups) or inside in told.values():
            continue
        told[one.field] = inside
        others = {run.digest.context[one.field] for run in having} - {one.value}
        rest = runs.describe(one.field, others.pop(), "the other") if len(others) == 1 else "its other values"
        yield Insight(
            description=f"Runs with {runs.describe(one.field, one.value)} {verb} {_share(one.inside)}, against "
            f"{_share(one.outside)} with {rest}. "
            "This was not randomised, so their tasks may differ too.",
            category="difference",
            importance=gap * one.inside.of / len(runs.in_order),
            evidence=runs.ids([run for run in reversed(inside) if not _is_good(run)]),
        )


def _comparisons(field: str, runs: Sequence[NumberedRun]) -> Iterator[_Difference]:
    sizes = Counter(run.digest.context[field] for run in runs)
    passes = Counter(run.digest.context[field] for run in runs if _is_good(run))
    passed, total = passes.total(), len(runs)
    for value, size in sizes.items():
        if MIN_RUNS <= size <= total - MIN_RUNS:
            apart = log_likelihood(passes[value], size) + log_likelihood(passed - passes[value], total - size)
            rates = Rate(passes[value], size), Rate(passed - passes[value], total - size)
            yield _Difference(apart - log_likelihood(passed, total), field, value, *rates)


def _is_good(run: NumberedRun) -> bool:
    return run.digest.success is not False


def _share(rate: Rate) -> str:
    return f"{percent(rate.share)} of the time ({rate})"
