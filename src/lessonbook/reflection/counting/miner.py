"""Searches for a condition that holds for a failure's calls, and hardly ever for the working calls of the same tools.

Among hundreds of candidates, some separate a few failures by luck. So a condition must pass a test that allows for
their number, and the search must find it again, and be right, when each part of the groups is left out in turn.
"""

import re
from collections import Counter
from collections.abc import Callable, Collection, Iterator
from dataclasses import dataclass, replace
from enum import IntEnum
from itertools import islice
from math import prod

from lessonbook.checks import compile_check
from lessonbook.errors import UsageError
from lessonbook.records import MIN_GROUPS
from lessonbook.reflection.counting.remedies import CONDITIONS
from lessonbook.reflection.counting.remedies.base import Condition, Fix, Remedy
from lessonbook.reflection.counting.samples import CallSample, FailureSample, PastCall, one_per_group
from lessonbook.stats import Rate, fisher
from lessonbook.text.plurals import counted
from lessonbook.text.signatures import label, variable_parts
from lessonbook.text.values import leaves, scalar_text, significant_digits
from lessonbook.text.words import words

MAX_CANDIDATES = 600
"""Of each kind."""
MAX_CONDITIONS = 2
FOLDS = 4
_FIELDS = re.compile(r'\.(\w+)\b(?!\()|\["(.*?)"\]')


class Pointer(IntEnum):
    """How clearly the error points to a condition."""

    NONE = 0
    WORDS = 1
    """It has a word of the argument or field."""
    VALUE = 2
    """It repeats the value that the condition objects to, or the limit that the condition works out."""


RISK = {Pointer.NONE: 0.001, Pointer.WORDS: 0.02, Pointer.VALUE: 0.05}
"""The chance of accepting a false candidate. It is shared evenly among the kinds, and then within each."""
FLAWLESS_RISK = {Pointer.NONE: 0.005, Pointer.WORDS: 0.05, Pointer.VALUE: 0.05}
"""The same for a condition that holds in every failing group, and for no working call."""
MIN_COVERAGE = {Pointer.NONE: 0.9, Pointer.WORDS: 0.5, Pointer.VALUE: 0.3}
"""The share of the failure's groups that a condition must explain."""
_INCUMBENT_BONUS = 1.25
"""A check that a lesson has already is kept against one that is only a little better, so that its trial goes on."""


@dataclass
class Candidate:
    condition: Condition
    caught: list[PastCall]
    bothered: list[PastCall]
    pointer: Pointer
    mended: set[str]
    """The groups in which a retry worked once the condition no longer held."""
    bonus: float
    rivals: int = 1
    """The number of tests that its own stands for."""

    @property
    def groups(self) -> set[str]:
        return {call.group for call in self.caught}

    def merit(self, groups: Collection[str]) -> tuple[float, ...]:
        """How well it explains the failure in these groups."""
        caught = [call for call in self.caught if call.group in groups]
        explained = len({call.group for call in caught}) - sum(call.group in groups for call in self.bothered)
        return explained * self.bonus, self.pointer, len(self.mended.intersection(groups)), len(caught)


def propose(sample: CallSample, kind: Callable[[CallSample], Iterator[Condition]]) -> list[Condition]:
    """The conditions of one kind that recur among the calls that went wrong."""
    found = {condition.check: condition for condition in islice(kind(sample), MAX_CANDIDATES)}
    return [condition for condition in found.values() if _compiles(condition.check)]


def separating(sample: FailureSample, incumbents: Collection[str]) -> list[Candidate]:
    """The conditions that hold for failed calls of several groups, and leave the working calls alone."""
    is_command = any(":" in named for named in sample.actions)  # Its one argument is a program, with no fields.
    if is_command or not sample.failed or not sample.working:
        return []
    found: list[tuple[object, Candidate]] = []
    tried: Counter[tuple[object, Pointer]] = Counter()
    proposed = [(find, condition) for find in CONDITIONS for condition in propose(sample, find)]
    for kind, condition in proposed:
        caught = [call for call in sample.failed if call.fires(condition.check)]
        if len({call.group for call in caught}) < 2:
            continue
        if not (pointer := _pointer(sample, condition, caught)) and condition.needs_pointer:
            continue
        tried[kind, pointer] += 1
        if condition.is_exact and any(call.verdict(condition.check) is False for call in sample.failed):
            continue
        bothered = sample.false_alarms(condition.check, len(caught))
        if bothered is not None and _may_be_quoted(sample, condition, caught):
            bonus = _INCUMBENT_BONUS if condition.check in incumbents else 1.0
            found.append((kind, Candidate(condition, caught, bothered, pointer, _mended(sample, caught), bonus)))
    kinds = Counter(pointer for _, pointer in tried)
    return [replace(one, rivals=tried[kind, one.pointer] * kinds[one.pointer]) for kind, one in found]


def confirmed(sample: FailureSample, candidates: list[Candidate]) -> Iterator[Candidate]:
    """The best condition that holds up, and a second if it explains groups that the first does not."""
    candidates = [one for one in candidates if not _is_another_failures(one, sample)]
    sound = [one for one in candidates if _is_significant(one, sample)]
    left = {call.group for call in (*sample.failed, *sample.working)} if sound else set()
    for _ in range(MAX_CONDITIONS):
        best = max((one for one in sound if len(one.groups & left) > 1), key=lambda one: one.merit(left), default=None)
        if best is None or not (len(best.mended) >= MIN_GROUPS or _holds_on_other_groups(best, candidates, left)):
            return
        yield best
        left -= best.groups


def as_remedy(sample: FailureSample, candidate: Candidate) -> Remedy:
    condition, runs = candidate.condition, {call.stored.seq for call in candidate.caught}
    actions = " and ".join(map(label, sample.actions))
    return Remedy(
        identity=f"check\n{' '.join(sample.actions)}\n{condition.check}",
        category=condition.category,
        sentence=sentence_for(sample, condition),
        episodes=one_per_group(episode for episode in sample.episodes if episode.stored.seq in runs),
        grounds=f"In {len(candidate.caught)} of {counted(len(sample.failed), 'failed call')}, and "
        f"{len(candidate.bothered)} of {len(sample.working)} working ones, {condition.finding}.",
        fix=Fix(
            f"Stop calls of {actions} in which {condition.finding}",
            "Say so in the tool's description, or call run.check before each tool call.",
        ),
        check=condition.check,
        swap=condition.swap,
        constants=condition.constants,
        yields_to_rule=condition.is_about_form,
    )


def sentence_for(sample: CallSample, condition: Condition) -> str:
    advice = condition.advice
    return condition.sentence or sample.say(
        f"When you call {sample.name}, {advice}", f"调用 {sample.name} 时，{advice}"
    )


def _compiles(check: str) -> bool:
    try:
        return bool(compile_check(check))
    except UsageError:  # The names in a log can make it too long, or hold what CEL cannot spell.
        return False


def _pointer(sample: FailureSample, condition: Condition, caught: list[PastCall]) -> Pointer:
    repeated = [call for call in caught if _repeated(condition, call)]
    if 3 * len(repeated) >= len(caught) and len({call.group for call in repeated}) > 1:
        return Pointer.VALUE
    named = set(words(" ".join(condition.names))) - {"id"}
    return Pointer.NONE if named.isdisjoint(words(sample.signature)) else Pointer.WORDS


def _repeated(condition: Condition, call: PastCall) -> list[str]:
    """The values that the condition is about, and the call's error repeats."""
    if not condition.shown_by:
        return []
    loop, is_loop, _ = condition.check.partition(".exists(x, ")
    shown = compile_check(f"{loop}.map(x, {condition.shown_by})" if is_loop else f"[{condition.shown_by}]")
    return sorted(_words_of_error(call).intersection(call.planned.texts(shown)))


def _words_of_error(call: PastCall) -> set[str]:
    parts = (part.strip("'\"`.,;:()[]{}") for part in (call.step.error or "")[:1000].split())
    return {part.removesuffix(".0") for part in parts if len(part) > 1} | variable_parts(call.step)


def _may_be_quoted(sample: FailureSample, condition: Condition, caught: list[PastCall]) -> bool:
    """What holds for different people is nobody's own. Otherwise it may have only the developer's names."""
    if sample.provenance.are_several_people(call.stored.run for call in caught):
        return True
    return not condition.quotes_values and sample.may_name(" ".join(map("".join, _FIELDS.findall(condition.check))))


def _mended(sample: FailureSample, caught: list[PastCall]) -> set[str]:
    steps = {id(call.step) for call in caught}
    return {one.digest.group for one in sample.episodes if id(one.failed) in steps and one.is_mended}


def _is_significant(one: Candidate, sample: FailureSample) -> bool:
    """Only the calls for which the condition can be told count, so a run that skipped the lookup refutes nothing."""
    failing, working = (_groups_known(calls, one.condition.check) for calls in (sample.failed, sample.working))
    if len(one.groups) < MIN_COVERAGE[one.pointer] * max(len(failing), len(sample.by_group) / 2):
        return False
    is_flawless = one.groups == failing and not one.bothered and len(working) >= MIN_GROUPS
    if is_flawless and len(one.mended) == len(sample.by_group) and (one.pointer or len(failing) > MIN_GROUPS):
        return True
    chance = fisher(Rate(len(one.groups), len(failing)), Rate(len({c.group for c in one.bothered}), len(working)))
    if not one.bothered and len(working) >= MIN_GROUPS:
        chance = min(chance, _chance_of_same_numbers(one))
    return chance * one.rivals <= (FLAWLESS_RISK if is_flawless else RISK)[one.pointer]


def _groups_known(calls: list[PastCall], check: str) -> set[str]:
    return {call.group for call in calls if call.verdict(check) is not None}


def _is_another_failures(one: Candidate, sample: FailureSample) -> bool:
    """Whether retries got past this error while the condition still held, and were stopped by the next."""
    return len({call.group for call in sample.past_the_error if call.fires(one.condition.check)}) > len(one.groups) / 4


def _chance_of_same_numbers(one: Candidate) -> float:
    """The chance that errors state, by luck, the very numbers that the condition works out from records.

    If the total in each error is the price times the quantity, a few groups show that as well as many would.
    """
    numbers = {
        call.group: text
        for call in one.caught
        for text in _repeated(one.condition, call)
        if text.replace(".", "", 1).isdigit() and text not in map(scalar_text, leaves(call.planned.arguments))
    }
    distinct = set(numbers.values())
    return prod(0.1 ** (len(significant_digits(text)) - 0.5) for text in distinct) if len(distinct) > 1 else 1.0


def _holds_on_other_groups(best: Candidate, candidates: list[Candidate], groups: set[str]) -> bool:
    """Whether what the search picks without a group catches that group's failure, as often as the best claims to."""
    ordered = sorted(groups, key=lambda group: (group not in best.groups, group))
    hits = 0
    for fold in range(FOLDS):
        unseen = set(ordered[fold::FOLDS])
        picked = max(candidates, key=lambda one: one.merit(groups - unseen))
        hits += len(picked.groups & best.groups & unseen) - sum(call.group in unseen for call in picked.bothered)
    return hits >= min(len(best.groups & groups), max(MIN_GROUPS, 2 * len(best.groups & groups) // 3))
