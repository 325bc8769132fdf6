"""Conditions under which a call that works goes with a failed run: it succeeds, and should not have been made.

Such a contrast may only mark hard tasks, so it is a finding, and its lesson waits for a person.
"""

from dataclasses import dataclass, replace
from itertools import combinations
from typing import NamedTuple

from lessonbook.records import MIN_GROUPS
from lessonbook.reflection.counting import miner
from lessonbook.reflection.counting.counts import Counts, RunDigest
from lessonbook.reflection.counting.history import RunHistory
from lessonbook.reflection.counting.remedies import OUTCOME_CONDITIONS
from lessonbook.reflection.counting.remedies.base import Condition
from lessonbook.reflection.counting.samples import CallSample, PastCall, past_calls
from lessonbook.stats import Rate, fisher
from lessonbook.store import StoredRun
from lessonbook.text.actions import is_idle, is_read_only
from lessonbook.text.words import mostly_chinese

MAX_ACTIONS = 8
MAX_RUNS = 200
MAX_CALLS_PER_RUN = 4
MAX_PAIRED = 12
"""The best single conditions, which are also tried two at a time."""
MIN_FAILURE_RATE = 0.9
MIN_GAP = 0.3
RISK = 0.05


@dataclass
class Contrast:
    sample: OutcomeSample
    condition: Condition
    runs: list[StoredRun]
    """The failed runs in which it holds."""
    inside: Rate
    outside: Rate
    """Failed runs among those that call the tool with the condition, and without it."""


class OutcomeSample(CallSample):
    """The working calls of one tool: `failed` has those of failed runs, and `working` those of passing runs."""

    def __init__(self, history: RunHistory, named: str) -> None:
        def is_wanted(digest: RunDigest) -> bool:
            return digest.success is not None and not digest.judged and any(step[0] == named for step in digest.steps)

        self.actions, self.failed, self.working = [named], [], []
        self.runs = history.runs(history.numbers(is_wanted, MAX_RUNS))
        self.is_chinese = mostly_chinese(stored.run.task for stored in self.runs)
        for stored in self.runs:
            digest = history.digest(stored)
            worked = [at for at, (other, key) in enumerate(digest.steps) if other == named and key is None]
            calls = self.working if stored.run.success else self.failed
            calls += past_calls(stored, digest.group, worked[:MAX_CALLS_PER_RUN])


class _Split(NamedTuple):
    """The calls for which a condition holds, and all for which it can be told whether it does."""

    fired: set[PastCall]
    known: set[PastCall]

    @classmethod
    def of(cls, calls: list[PastCall], check: str) -> _Split:
        known = {call for call in calls if call.verdict(check) is not None}
        return cls({call for call in known if call.fires(check)}, known)

    def both(self, other: _Split) -> _Split:
        return _Split(self.fired & other.fired, self.known & other.known)

    def rates(self, *, by_group: bool = False) -> tuple[Rate, Rate]:
        """Of failed runs, with the condition and without it."""
        inside = _runs(self.fired)
        outside = {number: call for number, call in _runs(self.known).items() if number not in inside}
        return _failure_rate(inside, by_group), _failure_rate(outside, by_group)


def worth_contrasting(counts: Counts) -> list[str]:
    """The tools that change something, and are called in enough runs of each outcome."""
    named = [one for one in counts.actions() if ":" not in one and not is_read_only(one) and not is_idle(one)]
    enough = [one for one in named if len(counts.sample(one)) >= MIN_GROUPS <= counts.runs[one]["passed"]]
    return sorted(enough, key=lambda one: -counts.runs[one]["failed"])[:MAX_ACTIONS]


def find_contrast(history: RunHistory, named: str) -> Contrast | None:
    sample = OutcomeSample(history, named)
    calls = [*sample.failed, *sample.working]
    conditions = [one for kind in OUTCOME_CONDITIONS for one in miner.propose(sample, kind)]
    singles = {one: _Split.of(calls, one.check) for one in conditions}
    best = sorted(singles, key=lambda one: fisher(*singles[one].rates()))[:MAX_PAIRED]
    pairs = {_both(sample, one, other): singles[one].both(singles[other]) for one, other in combinations(best, 2)}
    found = []
    for tried in (singles, pairs):
        for condition, split in tried.items():
            inside, outside = split.rates()
            is_large = inside.share >= max(MIN_FAILURE_RATE, outside.share + MIN_GAP)
            p_value = fisher(inside, outside) * (len(singles) if tried is singles else len(singles) ** 2 / 2)
            if is_large and p_value <= RISK and fisher(*split.rates(by_group=True)) <= RISK:
                failed = [call.stored for call in _runs(split.fired).values() if not call.stored.run.success]
                if history.provenance(failed).are_several_people(stored.run for stored in failed):
                    found.append(
                        ((p_value, len(condition.check)), Contrast(sample, condition, failed, inside, outside))
                    )
    return min(found, key=lambda pair: pair[0])[1] if found else None


def _runs(calls: set[PastCall]) -> dict[int, PastCall]:
    return {call.stored.seq: call for call in calls}


def _failure_rate(runs: dict[int, PastCall], by_group: bool) -> Rate:
    outcomes: dict[object, list[bool]] = {}
    for number, call in runs.items():
        outcomes.setdefault(call.group if by_group else number, []).append(not call.stored.run.success)
    return Rate(sum(sum(failed) / len(failed) for failed in outcomes.values()), len(outcomes))


def _both(sample: CallSample, one: Condition, other: Condition) -> Condition:
    check, finding = f"{one.check} && {other.check}", f"{one.finding} and {other.finding}"
    sentence = sample.say(f"Do not call {sample.name} when {finding}", f"当 {check} 时，不要调用 {sample.name}")
    return replace(one, check=check, finding=finding, sentence=sentence)
