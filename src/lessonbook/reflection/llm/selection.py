"""Chooses the few runs that the model reads, so that cost follows the kinds of failure and not their number."""

import time
from collections import Counter, defaultdict
from collections.abc import Callable, Collection, Iterable, Iterator
from functools import cached_property

import numpy as np

from lessonbook.recall.terms import Scores
from lessonbook.records import MIN_GROUPS
from lessonbook.reflection.counting.findings import Load
from lessonbook.reflection.llm.clusters import ending, subject_of, telling_notes
from lessonbook.store import StoredRun
from lessonbook.store.backlog import PASSED, BacklogEntry
from lessonbook.text.words import words

MOST_SHOWN = 5
LARGE_SHARE = 0.2
"""Of a kind with less than this share of the failures, only as many runs are shown as a lesson needs."""
WINDOW = 60
"""The latest groups of a kind, among which those to read are chosen."""
COVERAGE = 0.95
"""Rare kinds are read until this share of the failed runs is of a kind that has been read."""
ATTEMPTS = 3
THEME_SHARE = 0.12
NEAR = 0.35
STALE = 7 * 24 * 3600.0

Compare = Callable[[list[str], list[str]], Scores]


class Selection:
    """Each choice is a list of runs from different groups, the most telling first.

    `older_pass` finds a group's latest passing run, if that is not among the `cases`.
    """

    def __init__(
        self,
        cases: Iterable[BacklogEntry],
        load: Load,
        compare: Compare,
        older_pass: Callable[[str], BacklogEntry | None] = lambda _: None,
    ) -> None:
        self._load = load
        self._compare = compare
        self._older_pass = older_pass
        self._loaded: dict[int, StoredRun] = {}
        self._kinds: dict[str, list[BacklogEntry]] = defaultdict(list)
        for case in sorted(cases, key=lambda case: -case.seq):
            self._kinds[case.kind].append(case)
        self._passes = {case.group_key: case for case in self._kinds.pop(PASSED, [])[::-1]}
        self._failed = {kind: sum(case.failed for case in cases) for kind, cases in self._kinds.items()}
        self.waiting = {kind: cases for kind, cases in self._kinds.items() if any(case.waiting for case in cases)}

    def first_readings(self) -> Iterator[list[StoredRun]]:
        """For the kinds that have not been read, or only while they were too rare to support a lesson."""
        total = sum(self._failed.values())
        covered = sum(count for kind, count in self._failed.items() if _read(self._kinds[kind]))
        rare: list[StoredRun] = []
        for kind, cases in sorted(self.waiting.items(), key=lambda item: -len(item[1])):
            read, unread = _read(cases), _unread(cases)
            if len(read) < MIN_GROUPS <= len(read) + len(unread):
                is_large = len(unread) >= MIN_GROUPS and len(cases) >= LARGE_SHARE * total
                yield (self._most_alike(unread) + self._runs(read))[: MOST_SHOWN if is_large else MIN_GROUPS]
            elif unread and not read and (cases[0].notes or covered < COVERAGE * total):
                rare += self._runs(unread)
            else:
                continue
            covered += 0 if read else self._failed[kind]
        # Rare kinds share a prompt, and with it the agent's instructions.
        for start in range(0, len(rare), MIN_GROUPS):
            yield rare[start : start + MIN_GROUPS]

    def read_before(self) -> list[list[BacklogEntry]]:
        """The kinds that have been read and have more to read: those with notes first, and then the largest."""
        kinds = [cases for cases in self.waiting.values() if _read(cases) and _unread(cases)]
        return sorted(kinds, key=lambda cases: (not cases[0].notes, -len(cases)))

    def follow_up(
        self, cases: list[BacklogEntry], explained: Collection[int], unconfirmed: Collection[int]
    ) -> list[StoredRun]:
        """More runs of a kind, if there is reason to expect something new of them.

        `explained` are the runs in which a cause was found, and `unconfirmed` those whose lesson lacks support.
        """
        read, unread = _read(cases), _unread(cases)
        chosen = []
        if cases[0].notes or any(case.seq in explained for case in read):
            chosen = self._new_theme(read, unread)
        if not chosen and (seeds := self._runs([case for case in read if case.seq in unconfirmed][:1])):
            chosen = self._nearest(seeds[0], self._runs(unread))
        if not chosen and len(unread) >= MIN_GROUPS and time.time() - max(c.read_at or 0 for c in read) > STALE:
            chosen = self._most_alike(unread)
        return chosen

    def partners(self, runs: list[StoredRun]) -> dict[int, StoredRun]:
        """For each run, a passing run of the same task, or else of the nearest one."""
        same = {s.seq: case for s in runs if (case := self._pass_beside(s))}
        found = {seq: partner for seq, case in same.items() for partner in self._runs([case])}
        if (others := [stored for stored in runs if stored.seq not in found]) and self._latest_passes:
            scores = self._compare(
                [subject_of(s.run) for s in others], [subject_of(s.run) for s in self._latest_passes]
            )
            endings = [ending(stored.run) for stored in self._latest_passes]
            for stored, row in zip(others, scores, strict=True):
                # A run that got as far, and passed, shows most. One that did nothing shows nothing about a deed.
                own = ending(stored.run)
                fit = [0.2 if theirs == own else 0 if theirs or not stored.run.turns else -1 for theirs in endings]
                best = int(np.argmax(row + fit))
                if row[best] + min(0, fit[best]) >= NEAR:
                    found[stored.seq] = self._latest_passes[best]
        return found

    def coverage(self, shown: Iterable[StoredRun]) -> float | None:
        """The share of failed runs that are of a kind that has been read, once these runs have been."""
        numbers = {stored.seq for stored in shown}
        seen = [kind for kind, cases in self._kinds.items() if any(c.read_at or c.seq in numbers for c in cases)]
        total = sum(self._failed.values())
        return sum(self._failed[kind] for kind in seen) / total if total else None

    def sample(self) -> list[StoredRun]:
        """The runs that have been looked at, from which to tell common words from one customer's."""
        return list(({stored.seq: stored for stored in self._latest_passes} | self._loaded).values())

    @cached_property
    def _latest_passes(self) -> list[StoredRun]:
        return self._runs(sorted(self._passes.values(), key=lambda case: -case.seq)[: 2 * WINDOW])

    def _pass_beside(self, stored: StoredRun) -> BacklogEntry | None:
        return self._passes.get(stored.run.group_key) or self._older_pass(stored.run.group_key)

    def _most_alike(self, cases: list[BacklogEntry]) -> list[StoredRun]:
        """The runs that are most like each other, since they are the likeliest to share a cause."""
        runs = self._runs(cases)
        if len(runs) <= MIN_GROUPS:
            return runs
        texts = [_gist(stored) for stored in runs]
        # Beside a passing run of the same task, a cause is easier to see.
        contrast = np.array([0.15 * bool(self._pass_beside(stored)) for stored in runs])
        scores = self._compare(texts, texts) + contrast
        centre = np.sort(scores)[:, -MIN_GROUPS:].sum(axis=1).argmax()
        return [runs[index] for index in np.argsort(-scores[centre], kind="stable")[:MOST_SHOWN]]

    def _nearest(self, seed: StoredRun, runs: list[StoredRun]) -> list[StoredRun]:
        scores = self._compare([_gist(seed)], [_gist(stored) for stored in runs])[0]
        return [runs[index] for index in np.argsort(-scores, kind="stable")[:MIN_GROUPS] if scores[index] >= NEAR]

    def _new_theme(self, read: list[BacklogEntry], unread: list[BacklogEntry]) -> list[StoredRun]:
        """Runs that share a word which the model has not met, and which passing runs lack. Or notes unlike any read."""
        known = {word for stored in self._runs(read[:WINDOW]) for word in words(_gist(stored))}
        terms = {stored.seq: set(words(_gist(stored))) for stored in self._runs(unread)}
        counts = Counter(word for own in terms.values() for word in sorted(own - known))
        is_feedback = bool(unread[0].notes)
        passing = [] if is_feedback else [set(words(subject_of(stored.run))) for stored in self._latest_passes]
        least = MIN_GROUPS if is_feedback else max(MIN_GROUPS, THEME_SHARE * len(terms))
        for word, count in counts.most_common():
            if count >= least and 2 * sum(word in own for own in passing) * len(terms) <= count * len(passing):
                return self._most_alike([case for case in unread if word in terms.get(case.seq, ())])
        novel = {seq for seq, own in terms.items() if is_feedback and len(own - known) > len(own) / 2}
        return self._most_alike([case for case in unread if case.seq in novel])

    def _runs(self, cases: list[BacklogEntry]) -> list[StoredRun]:
        if missing := {case.seq for case in cases} - self._loaded.keys():
            self._loaded |= {stored.seq: stored for stored in self._load(missing)}
        return [self._loaded[case.seq] for case in cases if case.seq in self._loaded]


def _gist(stored: StoredRun) -> str:
    return " ".join(telling_notes(stored.run))[-600:] or subject_of(stored.run)


def _read(cases: list[BacklogEntry]) -> list[BacklogEntry]:
    """One case for each group that has been read."""
    return list({case.group_key: case for case in cases if case.read_at is not None}.values())


def _unread(cases: list[BacklogEntry]) -> list[BacklogEntry]:
    """The latest case of each of the latest other groups. Each note is news, even on a task that has been read."""
    read = {case.group_key for case in cases if case.read_at is not None and not case.notes}
    latest: dict[str, BacklogEntry] = {}
    for case in cases:
        if case.read_at is None and case.group_key not in read and case.attempts < ATTEMPTS and len(latest) < WINDOW:
            latest.setdefault(case.group_key, case)
    return list(latest.values())
