"""Picks the changes that mend a shell's failure, each with the repositories in which it does."""

from collections import Counter, defaultdict
from collections.abc import Iterator
from dataclasses import dataclass
from typing import get_args

from lessonbook.records import MIN_GROUPS, as_text
from lessonbook.reflection.counting.shell.attempts import Attempt, Change, Kind, is_made
from lessonbook.reflection.counting.shell.evidence import RISK, FirstTries, ShellEvidence
from lessonbook.stats import Rate, fisher
from lessonbook.text.clipping import GAP
from lessonbook.text.shell_errors import FAILED_TEST
from lessonbook.text.signatures import split_key

MIN_LIFT = 3
"""How many times more often a change must follow this failure than others."""
MAX_CHANGES = 3
_TOGETHER = 0.8


@dataclass
class Mend:
    change: Change
    changes: list[Change]
    """It, and those of its kind that come with it. Counts cannot tell them apart, so they are taught together."""
    attempts: list[Attempt]
    """Those that it mended, one for each group."""
    peers: list[Attempt]
    """All that hit the failure in the same places, with the same program if the change is to one."""
    places: set[str | None]
    without: FirstTries
    """How the failing programs fare without it."""
    now_fails: bool


def find_mends(evidence: ShellEvidence) -> Iterator[Mend]:
    """The best supported first. A further one must mend the failure in another place, or of another program."""
    attempts = evidence.attempts
    if 4 * sum(one.passed_by_itself for one in attempts) > sum(one.got_past for one in attempts):
        return  # Then whatever came before the retry gets the credit.
    mended: defaultdict[Change, list[Attempt]] = defaultdict(list)
    for attempt in attempts:
        for change in attempt.mends:
            mended[change].append(attempt)
    recurring = {change: some for change, some in mended.items() if len(some) >= MIN_GROUPS}
    found = {change: _where_it_holds(evidence, change, some) for change, some in recurring.items()}
    shown = {change: some for change, some in found.items() if _is_shown(evidence, change, some, len(recurring))}

    def rank(change: Change) -> tuple[object, ...]:
        weight: float = sum(1 + (change in one.worked) for one in shown[change])
        weight *= _TOGETHER if change.text.endswith(GAP) else 1  # A value tells more.
        return -weight, get_args(Kind).index(change.kind), -len(change.text), change.text

    taught: set[tuple[str | None, str]] = set()
    ranked = sorted(shown, key=rank)
    for change in ranked:
        own = set(map(id, shown[change]))
        cases = [(evidence.place_of(one), one.command.family) for one in shown[change]]
        if sum(case not in taught for case in cases) < max(MIN_GROUPS, len(own) / 2):
            continue
        taught.update(cases)
        companions = (
            other
            for other in ranked
            if other.kind == change.kind != "program"
            and len(own.intersection(map(id, shown[other]))) >= _TOGETHER * len(own)
        )
        yield _mend(evidence, _distinct([change, *companions]), shown[change])


def _distinct(changes: list[Change]) -> list[Change]:
    kept: list[Change] = []
    for change in changes:
        kept += [change] * (not any(_overlap(change, other) for other in kept))
    return kept[:MAX_CHANGES]


def _in_order(changes: list[Change], mended: list[Attempt]) -> list[Change]:
    """As a run that made the most of them made them."""
    run = max(mended, key=lambda one: len(one.mends.intersection(changes)))
    text = "\n".join(as_text(call.step.arguments) for call in run.session.calls[run.start + 1 :])
    return sorted(changes, key=lambda change: text.find(change.text.split()[0]))


def _overlap(one: Change, other: Change) -> bool:
    """Whether one is the other with its value left open."""
    return one.text.startswith(other.text.removesuffix(GAP)) or other.text.startswith(one.text.removesuffix(GAP))


def _peers(evidence: ShellEvidence, change: Change, mended: list[Attempt] | None = None) -> list[Attempt]:
    """The attempts that the change could have mended: anywhere, or in the places of those that it did."""
    places = mended and set(map(evidence.place_of, mended))
    return [
        one
        for one in evidence.attempts
        if change.of in ("", one.command.family) and (places is None or evidence.place_of(one) in places)
    ]


def _where_it_holds(evidence: ShellEvidence, change: Change, mended: list[Attempt]) -> list[Attempt]:
    """Those in the places where half of the runs that got past the failure made this change.

    A third will do in place of a missing program, since several others may do its job.
    """
    one_in = 3 if change.kind == "program" and mended[0].is_missing else 2
    got_past = Counter(evidence.place_of(one) for one in _peers(evidence, change) if one.got_past)
    made = Counter(map(evidence.place_of, mended))
    return [one for one in mended if one_in * made[place := evidence.place_of(one)] >= got_past[place]]


def _is_shown(evidence: ShellEvidence, change: Change, mended: list[Attempt], candidates: int) -> bool:
    peers = _peers(evidence, change, mended)
    if len(mended) < max(MIN_GROUPS, len(peers) / 3) or not evidence.may_quote(change.text, mended):
        return False
    in_vain = sum(
        change not in one.mends and (change in one.in_vain or is_made(change, one.session, one.start, one.command))
        for one in peers
    )
    worked = sum(change in one.worked for one in mended)
    is_other_program = change.kind == "program" and not change.text.endswith(mended[0].command.name)
    if 3 * in_vain > len(mended) or worked < len(mended) / (2 if is_other_program else 3):
        return False
    places = Counter(map(evidence.place_of, mended))
    # Places with a run or two each were picked for having the change, so the others must count too.
    compared = peers if max(places.values()) >= MIN_GROUPS else _peers(evidence, change)
    here = Rate(len(mended), sum(one.got_past for one in compared))
    # What mends a failure all alone may rightly mend others too. But a flag or another command may be a habit.
    enough = len(mended) / 2 if change.kind in ("program", "setting", "option") else _TOGETHER * here.of
    if _count_sole(change, mended) >= max(MIN_GROUPS, enough):
        return True
    # Like is compared with like: a formatter follows every edit, and a flag belongs to one program.
    has_edited = 2 * sum(one.has_edited for one in mended) > len(mended)
    others = [
        one
        for one in evidence.after_other_failures(places)
        if change.of in ("", one.command.family) and (one.has_edited or not has_edited)
    ]
    elsewhere = Rate(sum(change in one.mends for one in others), len(others))
    return fisher(here, elsewhere) * candidates <= RISK and here.share >= MIN_LIFT * elsewhere.share


def _count_sole(change: Change, mended: list[Attempt]) -> int:
    """The attempts in which nothing else changed. A command that few others ran too may have been an edit."""
    usual = Counter(other for one in mended for other in one.mends)
    return sum(
        change in one.sole_mends
        and all(2 * usual[other] >= len(mended) for other in one.sole_mends if other.kind == "first")
        for one in mended
    )


def _mend(evidence: ShellEvidence, changes: list[Change], mended: list[Attempt]) -> Mend:
    change, places, peers = changes[0], set(map(evidence.place_of, mended)), _peers(evidence, changes[0], mended)
    failing = [one.command for one in (peers if change.of else mended)]
    without = evidence.first_tries(places, failing, lambda *use: change.kind == "program" or not is_made(change, *use))
    advised = [
        command
        for one in mended
        for index, call in enumerate(one.session.calls)
        for command in call.commands
        if change.kind == "program" and is_made(change, one.session, index, command)
    ]
    latest = evidence.first_calls(places, advised or failing, lambda *use: is_made(change, *use))[-MIN_GROUPS:]
    keys = Counter(call.key for call in latest if call.key and split_key(call.key)[1] != FAILED_TEST)
    # Another program may fail in any way. The other changes are only meant to prevent this failure.
    now_fails = any(n == MIN_GROUPS and (advised or key in evidence.sample.keys) for key, n in keys.items())
    return Mend(change, _in_order(changes, mended), mended, peers, places, without, now_fails)
