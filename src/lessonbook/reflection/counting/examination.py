"""Decides what to teach about a failure, from what the runs did about it, what sets its calls apart, and its error."""

import re
from collections.abc import Collection, Iterator
from dataclasses import dataclass, field, replace
from math import log

from lessonbook.records import MIN_GROUPS, as_text
from lessonbook.reflection.counting import miner
from lessonbook.reflection.counting.quoting import stated_rule as find_rule
from lessonbook.reflection.counting.quoting import subject_of
from lessonbook.reflection.counting.remedies import LAST_RESORTS, MENDS, retry, stated_rule
from lessonbook.reflection.counting.remedies.base import Remedy
from lessonbook.reflection.counting.samples import FailureSample
from lessonbook.reflection.counting.shell import examination as shell
from lessonbook.text.actions import is_read_only
from lessonbook.text.guards import is_refusal_by_guard, signs_in
from lessonbook.text.shell_errors import FAILED_TEST
from lessonbook.text.signatures import is_shell

RISK = 0.01
"""The chance of accepting any false remedy among those that runs seem to show for one failure."""
_FAILED_TEST = re.compile(r"\bassert|\bFAILED\b|… failed, |\btests? failed|测试失败|^AssertionError")


@dataclass
class Examination:
    sample: FailureSample
    remedies: list[Remedy]
    outdated: list[Remedy] = field(default_factory=list)
    is_temporary: bool = False
    """Whether the tool works again, or the very calls that failed work at other times."""


def examine(sample: FailureSample, incumbents: Collection[str]) -> Iterator[Examination]:
    """`incumbents` are the checks that lessons have already.

    Tools that share an error are examined together, so that one lesson serves them all, and apart if none does.
    """
    shells, others = ([one for one in sample.episodes if is_shell(one.failed) == wanted] for wanted in (True, False))
    if shells:
        yield _examine_shell(FailureSample(sample.history, shells))
    for part in _by_subject(FailureSample(sample.history, others)) if others else ():
        whole = _examine(part, incumbents)
        if len(part.actions) == 1:
            yield whole
            continue
        served = [{one for one in part.actions if _helps(remedy, part, one)} for remedy in whole.remedies]
        helped = max((some for some in served if len(some) < len(part.actions)), key=len, default=set())
        if served and all(len(some) == len(part.actions) for some in served):
            yield whole
        elif helped:
            for half in part.split(lambda episode: episode.action in helped):  # noqa: B023 - It is used at once.
                yield from examine(half, incumbents)
        else:
            yield from (_examine(alone, incumbents) for alone in part.split(lambda episode: episode.action))


def _helps(remedy: Remedy, sample: FailureSample, action: str) -> bool:
    if remedy.check and remedy.prevents:
        return any(call.step.tool == action and call.fires(remedy.check) for call in sample.failed)
    return remedy.category == "rule" or any(episode.action == action for episode in remedy.episodes)


def _by_subject(sample: FailureSample) -> list[FailureSample]:
    """One signature can hide several rules, each of which names its own argument."""
    parts = sample.split(subject_of)
    large = {subject_of(part.episodes[0]) for part in parts if len(part.by_group) >= MIN_GROUPS}
    if not large or len(parts) == 1:
        return [sample]
    return sample.split(lambda episode: subject if (subject := subject_of(episode)) in large else None)


def _examine_shell(sample: FailureSample) -> Examination:
    if sample.signature == FAILED_TEST:  # A test that fails is doing its job.
        return Examination(sample, [])
    found = shell.remedies(sample)
    remedies, outdated = ([one for one in found if one.is_outdated == wanted] for wanted in (False, True))
    retries = [] if found else [one for one in retry.remedies(sample) if _is_shown(one, 1)]
    remedies = remedies or [replace(one, delivery="hint") for one in retries]
    if not found and not remedies:
        remedies = [remedy for find in LAST_RESORTS for remedy in find(sample)]
    if remedies and not found and _has_ended(sample):
        return Examination(sample, [], is_temporary=True)
    return Examination(sample, remedies, outdated, is_temporary=bool(retries))


def _is_shown(mend: Remedy, candidates: int) -> bool:
    return bool(mend.episodes) and (mend.is_flawless or mend.p_value * candidates <= RISK)


def _examine(sample: FailureSample, incumbents: Collection[str]) -> Examination:
    if _FAILED_TEST.search(sample.signature):  # A test that fails is doing its job.
        return Examination(sample, [])
    mends = [remedy for find in MENDS for remedy in find(sample)] if sample.tools else []
    shown = [one for one in mends if _is_shown(one, len(mends))]
    # If a call made first explains it, or it passes by itself, there is nothing to search for.
    is_explained = any((one.first and one.check) or one.category == "retry" for one in shown)
    candidates = [] if is_explained else miner.separating(sample, incumbents)
    mined = [miner.as_remedy(sample, one) for one in miner.confirmed(sample, candidates)]
    remedies, also_works = _best(shown, mined, sample), _same_calls_work(sample)
    if (rule := find_rule(sample)) and (remedies or not also_works):
        is_about_the_call = any(len(one.caught) == len(sample.failed) for one in candidates)
        says_it_all = all(one.yields_to_rule and all(part in rule.text for part in one.constants) for one in remedies)
        if says_it_all and not (remedies and rule.orders_other_action):
            check = next((remedy.check for remedy in mined if remedy.yields_to_rule), "")
            remedies = [stated_rule.remedy(sample, rule, check, is_about_the_call=is_about_the_call)]
        elif not rule.orders_other_action:
            remedies = [_with_rule(sample, remedy, rule.text) for remedy in remedies]
    if not remedies and sample.tools:
        remedies = [remedy for find in LAST_RESORTS for remedy in find(sample)]
    if is_refusal_by_guard(sample.signature):
        remedies = [replace(one, needs_approval=True) if _gets_past(one) else one for one in remedies]
    has_ended = _has_ended(sample)
    remedies = [remedy for remedy in remedies if remedy.prevents or not has_ended]
    return Examination(sample, remedies, [one for one in mends if one.is_outdated], has_ended or also_works)


def _best(mends: list[Remedy], mined: list[Remedy], sample: FailureSample) -> list[Remedy]:
    """What runs show to mend the call comes first, unless it only makes the failure rarer and a check explains it."""
    firsts = [remedy for remedy in mends if remedy.first]
    others = [remedy for remedy in mends if not remedy.first]
    # The counts cannot tell apart two calls that always come together, so both are taught, and trials decide.
    top = max((remedy.rank for remedy in firsts), default=())
    firsts = [remedy for remedy in firsts if remedy.rank == top][:2]
    if firsts and firsts[0].check:
        return firsts
    # A word that the retries added or dropped tells less than the form that working calls have.
    if others and others[0].prevents and not (others[0].yields_to_rule and mined and mined[0].constants):
        checks = [others[0].check, *(one.check for one in mined if sample.is_precise(one.check))]
        return [replace(others[0], check=next(filter(None, checks), ""))]
    return mined or firsts or others[:1]


def _gets_past(remedy: Remedy) -> bool:
    """Whether it changes the call, or the world, until a refused call goes through.

    Looking something up does not, and signing in meets the guard.
    """
    if remedy.first:
        return not is_read_only(remedy.first) and not signs_in(remedy.first)
    return remedy.category in ("arguments", "retry", "order") and not (
        remedy.category == "order" and signs_in(remedy.check)
    )


def _with_rule(sample: FailureSample, remedy: Remedy, rule: str) -> Remedy:
    if remedy.quotes_error or remedy.first:
        return remedy
    quote = sample.quoted(rule)
    sentence = remedy.sentence + sample.say(f". Its rule is: {quote}", f"。它的规则是：{quote}")
    return replace(remedy, sentence=sentence, quotes_error=True)


def _same_calls_work(sample: FailureSample) -> bool:
    """Whether the very calls that failed work at other times, so that the error is no rule about them."""
    accepted = {as_text(call.step.arguments) for call in sample.working}
    episodes = sample.by_group
    return sum(e.worked_unchanged or as_text(e.failed.arguments) in accepted for e in episodes) >= len(episodes) / 2


def _has_ended(sample: FailureSample) -> bool:
    """Whether so many groups have called the tool without the failure, since it last struck, that it is no luck."""
    numbers = [episode.stored.seq for episode in sample.episodes]
    during = {one.group for number, one in sample.digests.items() if min(numbers) <= number <= max(numbers)}
    since = {
        one.group
        for number, one in sample.digests.items()
        if number > max(numbers) and any(key is None and sample.covers(named) for named, key in one.steps)
    }
    spared = 1 - len(sample.by_group) / len(during)
    return len(since) >= MIN_GROUPS and (spared <= 0 or len(since) * log(spared) < log(RISK))
