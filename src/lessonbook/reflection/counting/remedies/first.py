"""The commonest remedy: call something else first."""

import re
from collections import Counter
from collections.abc import Sequence

from lessonbook.records import MIN_GROUPS, Step, as_text
from lessonbook.reflection.counting import arguments
from lessonbook.reflection.counting.arguments import MAJORITY
from lessonbook.reflection.counting.counts import Counts, after
from lessonbook.reflection.counting.episodes import Episode, is_idle, share_a_value
from lessonbook.reflection.counting.remedies.finding import Finding, Remedy
from lessonbook.stats import Rate, fisher, split_rates
from lessonbook.store import StoredRun
from lessonbook.text.signatures import action, failure_key

COMMON = 0.15
"""The share of first tries that must fail for a call to be considered that no run has used to mend the failure."""


def first_tries(counts: Counts, key: str, named: str, earlier: str, *, by_group: bool) -> tuple[Rate, Rate]:
    """How often the action opens with the failure: without the earlier call, and with it."""
    count = counts.weight if by_group else lambda subject, name: counts.runs[subject][name]
    with_it = Rate(count(key, after(earlier)), count(named, after(earlier)))
    return Rate(count(key, "opening"), count(named, "runs")).minus(with_it), with_it


def call_first(counts: Counts, finding: Finding, recent: Sequence[StoredRun]) -> list[Remedy]:
    retried = [episode for episode in finding.episodes if episode.retries]
    followed = Counter(named for episode in retried for named in episode.tried)
    habits = {named for named, count in followed.items() if count >= max(finding.fewest, len(retried) / 2)}
    preceded = {name[1:] for name in counts.runs[finding.action] if name.startswith(after(""))}
    remedies = [_recovery(counts, finding, named, retried, recent) for named in sorted(habits)]
    for named in sorted(preceded - {remedy.first for remedy in remedies if remedy.episodes}):
        without, with_it = first_tries(counts, finding.key, finding.action, named, by_group=True)
        # A rare failure goes with some kinds of task, and so with any call that those tasks need.
        if not is_idle(named) and without.share >= COMMON and without.share * with_it.of >= MIN_GROUPS:
            remedies.append(_prevention(counts, finding, named, without, with_it))
    return remedies


def _recovery(
    counts: Counts, finding: Finding, named: str, retried: list[Episode], recent: Sequence[StoredRun]
) -> Remedy:
    """A call that agents make after the failure. It is no remedy if first tries fail as often with it."""
    tried = [episode for episode in retried if named in episode.tried]
    mended = [episode for episode in tried if named in episode.helpers and episode.run.success is not False]
    is_linked = bool(mended) and all(share_a_value(e.helpers[named], e.failed) for e in mended)
    without, with_it = first_tries(counts, finding.key, finding.action, named, by_group=True)
    if is_linked and with_it.hits:
        without, with_it = _tries_on_the_same(finding, named, recent)
    afterwards = with_it.plus(Rate(sum(episode.tried[named] for episode in tried), len(tried)))
    holds = without.hits > 0 and max(afterwards.share, with_it.share if with_it.of >= 2 else 0) <= without.share / 2
    prevents = holds and with_it.of >= 2
    is_named = _is_named(named, finding)
    # Otherwise the retry may have worked because the fault had passed, or because it was another call.
    is_the_cause = prevents or is_named or not (finding.is_transient or _told_nothing(named, mended))
    return Remedy(
        "first",
        mended if holds and is_the_cause and len(mended) >= finding.fewest else [],
        first=named,
        p_value=fisher(without, afterwards),
        flawless=without.share > 0.999 and afterwards.hits == 0,
        prevents=prevents,
        affinity=is_named + is_linked,
    )


def _prevention(counts: Counts, finding: Finding, named: str, without: Rate, with_it: Rate) -> Remedy:
    holds = with_it.share <= without.share / 4 and counts.failure_rate(named).share < 0.9
    return Remedy(
        "first",
        [episode for episode in finding.episodes if holds and named not in episode.names[: episode.start]],
        first=named,
        p_value=fisher(without, with_it),
        flawless=without.share > 0.999 and without.of >= MIN_GROUPS and not with_it.hits and not finding.is_transient,
        seen_to_mend=False,
        prevents=True,
        affinity=_is_named(named, finding),
        mends=sum(named in episode.helpers for episode in finding.episodes),
    )


def _tries_on_the_same(finding: Finding, named: str, recent: Sequence[StoredRun]) -> tuple[Rate, Rate]:
    """First tries on each thing, such as a file: without an earlier call on that thing, and with one."""
    counts: Counter[tuple[bool, bool]] = Counter()
    for run in finding.sample(recent):
        earlier: list[Step] = []
        failed: list[Step] = []
        for step in run.steps[:200]:
            if (called := action(step)) == named and step.error is None:
                earlier.append(step)
            elif called == finding.action and not any(share_a_value(step, other) for other in failed):
                fails = failure_key(step, called) == finding.key
                counts[any(share_a_value(step, call) for call in earlier), fails] += 1
                failed += [step] * fails
    return split_rates(counts)


def _is_named(named: str, finding: Finding) -> bool:
    """Whether the error has a word of the call's name, as "not loaded" has of load_order."""
    own = finding.action.casefold()
    stems = (word[:5] for word in re.findall(r"[a-z]{4,}", named.casefold()) if word not in own)
    return any(stem in finding.signature.casefold() for stem in stems)


def _told_nothing(named: str, episodes: list[Episode]) -> bool:
    return all(not episode.helpers[named].result and not episode.worked_unchanged for episode in episodes)


def supplies_the_value(remedy: Remedy) -> bool:
    """Whether the retries mostly changed to something that the earlier call returned."""

    def copies(episode: Episode) -> bool:
        returned = as_text(episode.helpers[remedy.first].result)
        old, new = episode.failed.arguments, episode.fix and episode.fix.arguments
        values = {as_text(value) for value in arguments.flatten(new).values()} | arguments.words_in(new)
        return any(len(value) > 2 and value in returned and value not in as_text(old) for value in values)

    return sum(map(copies, remedy.episodes)) >= MAJORITY * len(remedy.episodes)
