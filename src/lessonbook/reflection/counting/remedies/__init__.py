"""Tests what the runs did about each failure, and keeps the remedies that the counts bear out."""

from collections import defaultdict
from collections.abc import Sequence

from lessonbook.reflection.counting import arguments
from lessonbook.reflection.counting.counts import Counts
from lessonbook.reflection.counting.episodes import Episode
from lessonbook.reflection.counting.remedies.argument import change_argument
from lessonbook.reflection.counting.remedies.finding import TRANSIENT, Finding, Remedy
from lessonbook.reflection.counting.remedies.first import call_first, first_tries, supplies_the_value
from lessonbook.reflection.counting.remedies.repeating import retry, rule
from lessonbook.stats import discovery_cutoff
from lessonbook.store import StoredRun

__all__ = ["FALSE_DISCOVERIES", "TRANSIENT", "Finding", "Remedy", "find_remedies", "first_tries"]

FALSE_DISCOVERIES = 0.05
FALSE_DISCOVERIES_UNSEEN = 0.005
"""For what merely goes with success: no run has shown it to mend the failure."""


def find_remedies(
    counts: Counts, findings: Sequence[Finding], recent: Sequence[StoredRun], other_tests: list[tuple[bool, float]]
) -> None:
    """Fills in each finding's remedies. The recent runs are what its episodes are compared with."""
    findings = [finding for finding in findings if not finding.is_a_check]
    by_action: defaultdict[str, list[Episode]] = defaultdict(list)
    for finding in findings:
        by_action[finding.action] += finding.episodes
    dropped = {named: arguments.given_up(episodes) for named, episodes in by_action.items()}
    candidates = {}
    for finding in findings:
        finding.outdated = arguments.outdated(finding.episodes, dropped[finding.action])
        candidates[finding.key] = [
            *call_first(counts, finding, recent),
            *change_argument(finding, dropped[finding.action], recent),
            *retry(finding, recent),
        ]
        finding.tests = [(remedy.seen_to_mend, remedy.p_value) for remedy in candidates[finding.key]]
    tests = other_tests + [test for finding in findings for test in finding.tests]
    cutoffs = {
        seen: discovery_cutoff([p_value for seen_to_mend, p_value in tests if seen_to_mend is seen], rate)
        for seen, rate in ((True, FALSE_DISCOVERIES), (False, FALSE_DISCOVERIES_UNSEEN))
    }
    for finding in findings:
        sound = [
            remedy
            for remedy in candidates[finding.key]
            if remedy.episodes and (remedy.flawless or remedy.p_value <= cutoffs[remedy.seen_to_mend])
        ]
        finding.remedies = _choose(sound) or rule(finding, recent)


def _choose(sound: list[Remedy]) -> list[Remedy]:
    """What runs show to mend the failure comes before what goes with success."""

    def rank(remedy: Remedy) -> tuple[bool, int, int]:
        mended = len(remedy.episodes) if remedy.seen_to_mend else remedy.mends
        return not remedy.seen_to_mend, -mended, -remedy.affinity

    sound = sorted(sound, key=lambda remedy: (*rank(remedy), remedy.p_value))
    firsts = [remedy for remedy in sound if remedy.kind == "first"]
    argument = next((remedy for remedy in sound if remedy.kind == "argument" and remedy.seen_to_mend), None)
    if not firsts or not firsts[0].seen_to_mend:
        return sorted(sound, key=lambda remedy: (not remedy.seen_to_mend, remedy.kind))[:1]
    # The counts cannot tell apart two calls that always come together, so both are taught, and trials decide.
    best = [remedy for remedy in firsts if (rank(remedy), remedy.p_value) == (rank(firsts[0]), firsts[0].p_value)][:2]
    if argument is None or any(map(supplies_the_value, best)):
        return best
    return [*best, argument] if best[0].prevents or best[0].affinity > 1 else [argument]
