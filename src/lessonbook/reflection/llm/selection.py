"""Chooses the few runs that the model reads, so that cost grows with the clusters and not with the failures."""

import time
from collections import Counter, defaultdict
from collections.abc import Callable, Collection, Iterable, Iterator
from functools import cached_property

import numpy as np

from lessonbook.recall.terms import Scores
from lessonbook.records import MIN_GROUPS
from lessonbook.reflection.counting.history import Load
from lessonbook.reflection.llm.clusters import ending, informative_notes, subject_of
from lessonbook.store import StoredRun
from lessonbook.store.backlog import PASSED, BacklogEntry
from lessonbook.text.words import words

MAX_RUNS_SHOWN = 5
LARGE_SHARE = 0.2
"""A cluster with less than this share of the failures shows only as many runs as a lesson needs."""
MAX_GROUPS = 60
"""Runs are chosen from this many latest groups of a cluster."""
TARGET_COVERAGE = 0.95
"""Rare clusters are read until this share of the failed runs is in a cluster that has been read."""
MAX_ATTEMPTS = 3
"""A run is skipped for good after the model has failed on it this often."""
THEME_SHARE = 0.12
MIN_SIMILARITY = 0.35
REREAD_AFTER_S = 7 * 24 * 3600.0

Compare = Callable[[list[str], list[str]], Scores]


class Selection:
    """Chooses the runs for each prompt. They come from different groups, the most informative first.

    `older_pass` finds a group's latest passing run, if that is not among the `entries`.
    """

    def __init__(
        self,
        entries: Iterable[BacklogEntry],
        load: Load,
        compare: Compare,
        older_pass: Callable[[str], BacklogEntry | None] = lambda _: None,
    ) -> None:
        self._load = load
        self._compare = compare
        self._older_pass = older_pass
        self._loaded: dict[int, StoredRun] = {}
        self._clusters: dict[str, list[BacklogEntry]] = defaultdict(list)
        for entry in sorted(entries, key=lambda entry: -entry.seq):
            self._clusters[entry.kind].append(entry)
        self._passes = {entry.group_key: entry for entry in self._clusters.pop(PASSED, [])[::-1]}
        self._failed = {cluster: sum(entry.failed for entry in entries) for cluster, entries in self._clusters.items()}
        self.waiting = {
            cluster: entries for cluster, entries in self._clusters.items() if any(entry.waiting for entry in entries)
        }

    def first_batches(self) -> Iterator[list[StoredRun]]:
        """Yields runs of the clusters that are unread, or were read only while too small to support a lesson."""
        total = sum(self._failed.values())
        covered = sum(count for cluster, count in self._failed.items() if _read(self._clusters[cluster]))
        rare: list[StoredRun] = []
        for cluster, entries in sorted(self.waiting.items(), key=lambda item: -len(item[1])):
            read, unread = _read(entries), _unread(entries)
            if len(read) < MIN_GROUPS <= len(read) + len(unread):
                is_large = len(unread) >= MIN_GROUPS and len(entries) >= LARGE_SHARE * total
                yield (self._most_similar(unread) + self._runs(read))[: MAX_RUNS_SHOWN if is_large else MIN_GROUPS]
            elif unread and not read and (entries[0].notes or covered < TARGET_COVERAGE * total):
                rare += self._runs(unread)
            else:
                continue
            covered += 0 if read else self._failed[cluster]
        # Rare clusters share a prompt, so that the agent's instructions are sent once.
        for start in range(0, len(rare), MIN_GROUPS):
            yield rare[start : start + MIN_GROUPS]

    def read_before(self) -> list[list[BacklogEntry]]:
        """Returns the clusters that have both read and unread runs: those with notes first, then the largest."""
        clusters = [entries for entries in self.waiting.values() if _read(entries) and _unread(entries)]
        return sorted(clusters, key=lambda entries: (not entries[0].notes, -len(entries)))

    def follow_up(
        self, entries: list[BacklogEntry], explained: Collection[int], unconfirmed: Collection[int]
    ) -> list[StoredRun]:
        """Returns more runs of a cluster, if they are likely to show something new.

        `explained` are the runs in which a cause was found, and `unconfirmed` those whose lesson lacks support.
        """
        read, unread = _read(entries), _unread(entries)
        chosen = []
        if entries[0].notes or any(entry.seq in explained for entry in read):
            chosen = self._new_theme(read, unread)
        if not chosen and (seeds := self._runs([entry for entry in read if entry.seq in unconfirmed][:1])):
            chosen = self._nearest(seeds[0], self._runs(unread))
        if (
            not chosen
            and len(unread) >= MIN_GROUPS
            and time.time() - max(c.read_at or 0 for c in read) > REREAD_AFTER_S
        ):
            chosen = self._most_similar(unread)
        return chosen

    def partners(self, runs: list[StoredRun]) -> dict[int, StoredRun]:
        """For each run, a passing run of the same task, or else of the nearest one."""
        same = {s.seq: entry for s in runs if (entry := self._pass_beside(s))}
        found = {seq: partner for seq, entry in same.items() for partner in self._runs([entry])}
        if (others := [stored for stored in runs if stored.seq not in found]) and self._latest_passes:
            scores = self._compare(
                [subject_of(s.run) for s in others], [subject_of(s.run) for s in self._latest_passes]
            )
            endings = [ending(stored.run) for stored in self._latest_passes]
            for stored, row in zip(others, scores, strict=True):
                # Prefer a passing run with the same ending. A conversation that changed nothing is no contrast for an
                # action.
                own = ending(stored.run)
                fit = [0.2 if theirs == own else 0 if theirs or not stored.run.turns else -1 for theirs in endings]
                best = int(np.argmax(row + fit))
                if row[best] + min(0, fit[best]) >= MIN_SIMILARITY:
                    found[stored.seq] = self._latest_passes[best]
        return found

    def coverage(self, shown: Iterable[StoredRun]) -> float | None:
        """Returns the share of failed runs whose cluster has been read, counting the `shown` runs as read."""
        numbers = {stored.seq for stored in shown}
        seen = [
            cluster
            for cluster, entries in self._clusters.items()
            if any(c.read_at or c.seq in numbers for c in entries)
        ]
        total = sum(self._failed.values())
        return sum(self._failed[cluster] for cluster in seen) / total if total else None

    def sample(self) -> list[StoredRun]:
        """Returns the runs loaded so far, which tell constants from one person's words."""
        return list(({stored.seq: stored for stored in self._latest_passes} | self._loaded).values())

    @cached_property
    def _latest_passes(self) -> list[StoredRun]:
        return self._runs(sorted(self._passes.values(), key=lambda entry: -entry.seq)[: 2 * MAX_GROUPS])

    def _pass_beside(self, stored: StoredRun) -> BacklogEntry | None:
        return self._passes.get(stored.run.group_key) or self._older_pass(stored.run.group_key)

    def _most_similar(self, entries: list[BacklogEntry]) -> list[StoredRun]:
        """The runs that are most like each other, since they are the likeliest to share a cause."""
        runs = self._runs(entries)
        if len(runs) <= MIN_GROUPS:
            return runs
        texts = [_gist(stored) for stored in runs]
        # Beside a passing run of the same task, a cause is easier to see.
        contrast = np.array([0.15 * bool(self._pass_beside(stored)) for stored in runs])
        scores = self._compare(texts, texts) + contrast
        centre = np.sort(scores)[:, -MIN_GROUPS:].sum(axis=1).argmax()
        return [runs[index] for index in np.argsort(-scores[centre], kind="stable")[:MAX_RUNS_SHOWN]]

    def _nearest(self, seed: StoredRun, runs: list[StoredRun]) -> list[StoredRun]:
        scores = self._compare([_gist(seed)], [_gist(stored) for stored in runs])[0]
        return [
            runs[index] for index in np.argsort(-scores, kind="stable")[:MIN_GROUPS] if scores[index] >= MIN_SIMILARITY
        ]

    def _new_theme(self, read: list[BacklogEntry], unread: list[BacklogEntry]) -> list[StoredRun]:
        """Returns runs that share a word which read runs and passing runs lack, or runs with novel notes."""
        known = {word for stored in self._runs(read[:MAX_GROUPS]) for word in words(_gist(stored))}
        terms = {stored.seq: set(words(_gist(stored))) for stored in self._runs(unread)}
        counts = Counter(word for own in terms.values() for word in sorted(own - known))
        is_feedback = bool(unread[0].notes)
        passing = [] if is_feedback else [set(words(subject_of(stored.run))) for stored in self._latest_passes]
        min_count = MIN_GROUPS if is_feedback else max(MIN_GROUPS, THEME_SHARE * len(terms))
        for word, count in counts.most_common():
            if count >= min_count and 2 * sum(word in own for own in passing) * len(terms) <= count * len(passing):
                return self._most_similar([entry for entry in unread if word in terms.get(entry.seq, ())])
        novel = {seq for seq, own in terms.items() if is_feedback and len(own - known) > len(own) / 2}
        return self._most_similar([entry for entry in unread if entry.seq in novel])

    def _runs(self, entries: list[BacklogEntry]) -> list[StoredRun]:
        if missing := {entry.seq for entry in entries} - self._loaded.keys():
            self._loaded |= {stored.seq: stored for stored in self._load(missing)}
        return [self._loaded[entry.seq] for entry in entries if entry.seq in self._loaded]


def _gist(stored: StoredRun) -> str:
    return " ".join(informative_notes(stored.run))[-600:] or subject_of(stored.run)


def _read(entries: list[BacklogEntry]) -> list[BacklogEntry]:
    """Returns one entry for each group that has been read."""
    return list({entry.group_key: entry for entry in entries if entry.read_at is not None}.values())


def _unread(entries: list[BacklogEntry]) -> list[BacklogEntry]:
    """Returns the latest entry of each recent unread group. A new note counts even in a group that was read."""
    read = {entry.group_key for entry in entries if entry.read_at is not None and not entry.notes}
    latest: dict[str, BacklogEntry] = {}
    for entry in entries:
        if (
            entry.read_at is None
            and entry.group_key not in read
            and entry.attempts < MAX_ATTEMPTS
            and len(latest) < MAX_GROUPS
        ):
            latest.setdefault(entry.group_key, entry)
    return list(latest.values())
