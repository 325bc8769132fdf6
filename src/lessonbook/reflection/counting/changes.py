"""Changes over time in success and in what runs use, when each began, and what else changed with it."""

from collections import Counter
from collections.abc import Callable, Iterator, Mapping, Sequence
from datetime import UTC, datetime
from operator import ge, gt
from statistics import fmean, median_low
from typing import NamedTuple

from lessonbook.records import Insight
from lessonbook.reflection.counting.change_points import MIN_RUNS, latest_change
from lessonbook.reflection.counting.compared_runs import ComparedRuns, NumberedRun
from lessonbook.reflection.counting.counts import RunDigest
from lessonbook.stats import Rate, fisher
from lessonbook.text.figures import percent
from lessonbook.text.signatures import label, split_key

MIN_GAP = 0.05
"""The least change of a rate that is worth telling."""
MIN_USAGE_CHANGE = 0.15
"""Likewise of an amount, as a share of the larger mean."""
MAX_COMPANIONS = 3
_MIN_COMPANION_GAP = 0.1
_LEVEL = 0.01
_MAX_IMPORT_SECONDS = 10
"""What reading the runs around a change may have taken."""


class _Usage(NamedTuple):
    name: str
    of: Callable[[RunDigest], float | None]
    format: str
    least_change: float = 0.0


_USAGE = (
    _Usage("Tool calls", lambda digest: len(digest.steps), "{:,.1f}"),
    _Usage("Tokens", lambda digest: digest.tokens, "{:,.0f}"),
    _Usage("Cost", lambda digest: digest.cost, "${:,.3g}"),
    _Usage("Time", lambda digest: digest.milliseconds and digest.milliseconds / 1000, "{:,.1f} s", 0.5),
)


class Shift(NamedTuple):
    """`before` and `after` hold the runs that have the measure."""

    text: str
    is_worse: bool
    size: float
    before: Sequence[NumberedRun]
    after: Sequence[NumberedRun]
    typical: Sequence[NumberedRun]
    """The runs that show the change, oldest first."""
    is_of_outcomes: bool = True


def shifts(runs: Sequence[NumberedRun]) -> list[Shift]:
    """Takes runs in order of time."""
    return list(filter(None, [_outcome_shift(runs), *(_usage_shift(runs, usage) for usage in _USAGE)]))


def changes(runs: ComparedRuns, public: Mapping[str, str]) -> Iterator[Insight]:
    """Shifts in one direction that began together are one finding. Failures are named by their `public` keys."""
    # A log without times may be sorted by task or by repository, which moves what runs use.
    waiting = [one for one in shifts(runs.in_order) if one.is_of_outcomes or _has_times(runs, one)]
    while waiting:
        first = waiting[0]
        together = [one for one in waiting if one.is_worse == first.is_worse and _began_together(runs, first, one)]
        waiting = [one for one in waiting if not any(one is other for other in together)]
        began = datetime.fromtimestamp(first.after[0].digest.started, UTC)
        text = " ".join(f"{one.text}." for one in together)
        text += f" That is the latest {len(first.after):,} runs against the {len(first.before):,} before"
        text += f", and began about {began:%Y-%m-%d %H:%M} UTC." if _has_times(runs, first) else ", in the log's order."
        if companions := _companions(runs, first, public):
            text += f" These changed with it: {'; '.join(companions)}."
        category = "decline" if first.is_worse else "progress"
        yield Insight(description=text, category=category, importance=first.size, evidence=runs.ids(first.typical))


def _has_times(runs: ComparedRuns, shift: Shift) -> bool:
    """Runs that a log gave no time have that of their import, and so follow each other at once."""
    seconds = shift.after[MIN_RUNS - 1].digest.started - shift.before[-MIN_RUNS].digest.started
    return seconds > _MAX_IMPORT_SECONDS or not runs.is_imported(shift.after[0])


def _began_together(runs: ComparedRuns, one: Shift, other: Shift) -> bool:
    first, second = (runs.in_order.index(shift.after[0]) for shift in (one, other))
    return abs(first - second) <= max(MIN_RUNS, (len(runs.in_order) - first) / 5)


def _split(runs: Sequence[NumberedRun], hits: Sequence[bool]) -> tuple[Sequence[NumberedRun], Sequence[NumberedRun]]:
    """Returns the runs before and after the latest change, or none."""
    point = latest_change(hits, [run.digest.group for run in runs])
    return (runs[point.since : point.at], runs[point.at :]) if point else ((), ())


def _rate(runs: Sequence[NumberedRun], success: bool) -> Rate:
    return Rate(sum(run.digest.success is success for run in runs), len(runs))


def _outcome_shift(runs: Sequence[NumberedRun]) -> Shift | None:
    if not _rate(runs, True).hits:
        return _complaint_shift(runs)
    decided = [run for run in runs if run.digest.success is not None]
    before, after = _split(decided, [bool(run.digest.success) for run in decided])
    old, new = _rate(before, True), _rate(after, True)
    if abs(gap := new.share - old.share) < MIN_GAP:
        return None
    # One kind of outcome may only be slower to arrive. In a real change, one kind grows as the other shrinks.
    start, middle = runs.index(before[0]), runs.index(after[0])
    earlier, later = runs[start:middle], runs[middle:]
    grew = fisher(_rate(later, gap > 0), _rate(earlier, gap > 0))
    if max(grew, fisher(_rate(earlier, gap < 0), _rate(later, gap < 0))) > _LEVEL:
        return None
    text = f"Success {'rose' if gap > 0 else 'fell'} from {percent(old.share)} to {percent(new.share)}"
    return Shift(text, gap < 0, abs(gap), before, after, [run for run in after if run.digest.success is (gap > 0)])


def _complaint_shift(runs: Sequence[NumberedRun]) -> Shift | None:
    """Where only failures are reported. A fall is not told, since the latest complaints may be on their way."""
    before, after = _split(runs, [run.digest.success is False for run in runs])
    old, new = _rate(before, False), _rate(after, False)
    if not old.hits or new.share - old.share < MIN_GAP:  # With none before, it is the reporting that began.
        return None
    text = f"Reported failures rose from {percent(old.share)} to {percent(new.share)} of runs"
    return Shift(text, True, new.share - old.share, before, after, [r for r in after if r.digest.success is False])


def _usage_shift(runs: Sequence[NumberedRun], usage: _Usage) -> Shift | None:
    """Tests the share of runs above the median, which a few huge runs cannot move."""
    amounts = {run.number: amount for run in runs if (amount := usage.of(run.digest)) is not None}
    if not any(amounts.values()):
        return None
    middle = median_low(amounts.values())
    above, from_middle = ([test(amount, middle) for amount in amounts.values()] for test in (gt, ge))
    is_high = min(above, from_middle, key=lambda hits: abs(sum(hits) - len(hits) / 2))
    before, after = _split([run for run in runs if run.number in amounts], is_high)
    if not after:
        return None
    old, new = (fmean(amounts[run.number] for run in side) for side in (before, after))
    typical = [run for run, high in zip(after, is_high[-len(after) :], strict=True) if high == (new > old)]
    agrees = (sum(is_high[-len(after) :]) / len(after) > fmean(is_high[-len(after) - len(before) :])) == (new > old)
    if not agrees or abs(new - old) <= max(usage.least_change, MIN_USAGE_CHANGE * max(old, new)):
        return None
    text = f"{usage.name} {'rose' if new > old else 'fell'} from {usage.format.format(old)} to"
    text += f" {usage.format.format(new)} a run"
    return Shift(text, new > old, abs(new - old) / max(old, new) / 2, before, after, typical, is_of_outcomes=False)


class _Trait(NamedTuple):
    kind: str
    name: str
    value: str = ""


def _traits(digest: RunDigest, public: Mapping[str, str]) -> set[_Trait]:
    failures = filter(None, [digest.crash, *(key for _, key in digest.steps)])
    return {
        *(_Trait("context", name, value) for name, value in digest.context.items()),
        *(_Trait("action", named) for named, _ in digest.steps),
        *(_Trait("failure", public[key]) for key in failures if key in public),
    }


def _companions(runs: ComparedRuns, shift: Shift, public: Mapping[str, str]) -> list[str]:
    """The context values, calls and errors whose share of runs moved most. A field is named once, by its new value."""
    sides = shift.before, shift.after
    old, new = (Counter(trait for run in side for trait in _traits(run.digest, public)) for side in sides)
    rates = {trait: (Rate(old[trait], len(sides[0])), Rate(new[trait], len(sides[1]))) for trait in old | new}
    gaps = {
        trait: later.share - earlier.share
        for trait, (earlier, later) in rates.items()
        if abs(later.share - earlier.share) >= _MIN_COMPANION_GAP
        and min(fisher(earlier, later), fisher(later, earlier)) <= _LEVEL / len(rates)
    }
    risen = {trait.name for trait, gap in gaps.items() if trait.kind == "context" and gap > 0}
    kept = [trait for trait, gap in gaps.items() if trait.kind != "context" or gap > 0 or trait.name not in risen]
    kept.sort(key=lambda trait: (-abs(gaps[trait]), trait))
    return [
        f"{_describe(runs, trait)}, from {percent(rates[trait][0].share)} to {percent(rates[trait][1].share)} of runs"
        for trait in kept[:MAX_COMPANIONS]
    ]


def _describe(runs: ComparedRuns, trait: _Trait) -> str:
    if trait.kind == "context":
        return runs.describe(trait.name, trait.value)
    if trait.kind == "action":
        return f"calling {label(trait.name)}"
    named, text = split_key(trait.name)
    return f'{label(named)} failing with "{text}"' if text else f"{label(named)} failing"
