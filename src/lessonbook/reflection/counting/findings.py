"""From a census and a sample of runs to findings, ranked by what they cost."""

from collections.abc import Callable, Collection, Iterable, Sequence

from lessonbook.lessons.anonymize import Vocabulary
from lessonbook.records import MIN_GROUPS
from lessonbook.reflection.counting.conclusions import Conclusions
from lessonbook.reflection.counting.counts import ALL, Counts, RunDigest
from lessonbook.reflection.counting.episodes import Episode
from lessonbook.reflection.counting.remedies import Finding, find_remedies
from lessonbook.store import StoredRun

COSTLIEST = 30
NEWEST = 20
"""Failures examined in each reflection: the costliest, and the latest of the others."""
COMPARED = 100
"""Recent runs that are read beside those that failed."""

Load = Callable[[Collection[int]], Iterable[StoredRun]]
"""Gives runs by their numbers."""


def cost(counts: Counts, key: str) -> float:
    """In tool calls: those that failed, plus a whole run's for each failed run beyond what the other runs suggest."""
    hit, totals = counts.failure_rate(key), counts.runs[ALL]
    excess = max(0.0, hit.hits - hit.of * counts.failure_rate(ALL).minus(hit).share)
    return counts.runs[key]["errors"] + excess * max(1.0, totals["calls"] / totals["runs"])


def worth_examining(counts: Counts) -> list[str]:
    """The recurring failures that a reflection covers, costliest first."""
    sampled = [key for key in counts.failures() if counts.sample(key)]
    recurring = [key for key in sampled if len(counts.sample(key)) >= 2 or counts.runs[key]["runs"] >= MIN_GROUPS]
    recurring.sort(key=lambda key: (-cost(counts, key), key))
    return recurring[:COSTLIEST] + sorted(recurring[COSTLIEST:], key=lambda key: -counts.sample(key)[0])[:NEWEST]


def examine(
    counts: Counts, keys: list[str], load: Load, recent: list[StoredRun], standing: Conclusions
) -> list[Finding]:
    """Reads the latest runs of each of these failures, unless a conclusion about it is standing."""
    findings = _read(counts, [key for key in keys if key not in standing], load)
    # What mends one failure of an action may since have become the cause of another.
    changed = {f.action for f in findings if any(e.fix and not e.worked_unchanged for e in f.episodes)}
    findings += _read(counts, [key for key in keys if key in standing and standing[key].action in changed], load)
    findings.sort(key=lambda finding: keys.index(finding.key))
    unread = standing.keys() & set(keys) - {finding.key for finding in findings}
    find_remedies(counts, findings, recent, [test for key in unread for test in standing[key].tests])
    return findings


def _read(counts: Counts, keys: list[str], load: Load) -> list[Finding]:
    numbers = {number for key in keys for number in counts.sample(key)}
    sample = {stored.seq: (stored, RunDigest.of(stored.run)) for stored in load(numbers)}
    findings = []
    for key in keys:
        found = [Episode.find(*sample[number], key) for number in counts.sample(key) if number in sample]
        if episodes := [episode for episode in found if episode]:
            findings.append(Finding(key, episodes))
    return findings


def vocabulary_for(findings: Sequence[Finding], recent: list[StoredRun]) -> Vocabulary:
    """A sample is safe: a word that it lacks is not quoted."""
    each = max(2 * MIN_GROUPS, 2 * COMPARED // len(findings))
    sample = [*recent, *(episode.stored for finding in findings for episode in finding.episodes[:each])]
    return Vocabulary({stored.seq: stored.run for stored in sample}.values())
