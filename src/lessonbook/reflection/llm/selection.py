"""Chooses the runs that the model reads, the most varied first, and a passing run to show beside each."""

from collections import Counter
from collections.abc import Callable, Iterable, Sequence
from functools import cached_property

import numpy as np

from lessonbook.recall.terms import Scores
from lessonbook.records import MIN_GROUPS
from lessonbook.reflection.counting.history import Load
from lessonbook.reflection.llm.clusters import ending, informative_notes, subject_of
from lessonbook.store import StoredRun
from lessonbook.store.backlog import PASSED, UNKNOWN, BacklogEntry

MAX_COMPARED = 300
"""Runs are chosen from this many candidates, and compared with as many of the runs that have been read."""
MAX_PASSES = 120
MAX_ATTEMPTS = 3
"""A run is skipped for good after the model has failed on it this often."""
MIN_SIMILARITY = 0.35

Compare = Callable[[list[str], list[str]], Scores]


class Selection:
    """`older_pass` finds a group's latest passing run, if that is not among the `entries`."""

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
        ordered = sorted(entries, key=lambda entry: -entry.seq)
        self._passes = {entry.group_key: entry for entry in ordered[::-1] if entry.kind == PASSED}
        self.entries = [entry for entry in ordered if entry.kind not in (PASSED, UNKNOWN)]
        """The runs that failed or have a note, newest first."""
        self.read = [entry for entry in self.entries if entry.read_at is not None]
        self.unread = [entry for entry in self.entries if entry.read_at is None and entry.attempts < MAX_ATTEMPTS]

    def most_varied(self, candidates: Sequence[BacklogEntry], count: int) -> list[StoredRun]:
        """Returns runs in an order in which each is the least like those before it, and those that have been read."""
        entries, runs = self._with_runs(_spread(candidates))
        if len(runs) <= 1 or count < 1:
            return runs[:count]
        read, read_runs = self._with_runs(_spread(self.read))
        closeness = self._closeness(entries, runs, entries + read, runs + read_runs)
        nearest = closeness[:, len(runs) :].max(axis=1, initial=0)
        chosen: list[StoredRun] = []
        while len(chosen) < min(count, len(runs)):
            chosen.append(runs[index := int(nearest.argmin())])
            nearest = np.maximum(nearest, closeness[:, index])
            nearest[index] = np.inf
        return chosen

    def novel(self, candidates: Sequence[BacklogEntry]) -> list[BacklogEntry]:
        """Returns the runs that are like those of fewer groups that have been read than a lesson needs."""
        entries, runs = self._with_runs(_spread(candidates))
        kinds = {entry.kind for entry in entries}
        read, read_runs = self._with_runs(_spread([entry for entry in self.read if entry.kind in kinds]))
        scores = self._compare(list(map(_gist, runs)), list(map(_gist, read_runs)))
        novel = []
        for entry, row in zip(entries, scores, strict=True):
            alike = (other for other, score in zip(read, row, strict=True) if score >= MIN_SIMILARITY)
            groups = {other.group_key for other in alike if other.kind == entry.kind}
            novel += [entry] if len(groups) < MIN_GROUPS and entry.group_key not in groups else []
        return novel

    def nearest(self, seeds: Sequence[StoredRun], runs: Sequence[StoredRun], count: int) -> list[StoredRun]:
        """Returns the runs that are most like one of the seeds, each of another group."""
        scores = self._compare(list(map(_gist, runs)), list(map(_gist, seeds))).max(axis=1, initial=0)
        endings = {ending(seed.run) for seed in seeds}
        scores += np.array([0.2 * (ending(stored.run) in endings) for stored in runs], np.float32)
        best: dict[str, StoredRun] = {}
        for index in np.argsort(-scores, kind="stable"):
            best.setdefault(runs[index].run.group_key, runs[index])
        return list(best.values())[:count]

    def partners(self, runs: Sequence[StoredRun]) -> dict[int, StoredRun]:
        """For each run, a passing run of the same task, or else of the nearest one."""
        same = {s.seq: entry for s in runs if (entry := self._pass_beside(s))}
        found = {seq: partner for seq, entry in same.items() for partner in self.runs([entry])}
        if (others := [stored for stored in runs if stored.seq not in found]) and self.latest_passes:
            scores = self._compare([subject_of(s.run) for s in others], [subject_of(s.run) for s in self.latest_passes])
            endings = [ending(stored.run) for stored in self.latest_passes]
            for stored, row in zip(others, scores, strict=True):
                # Prefer a passing run with the same ending. A conversation that changed nothing is no contrast for an
                # action.
                own = ending(stored.run)
                fit = [0.2 if theirs == own else 0 if theirs or not stored.run.turns else -1 for theirs in endings]
                best = int(np.argmax(row + fit))
                if row[best] + min(0, fit[best]) >= MIN_SIMILARITY:
                    found[stored.seq] = self.latest_passes[best]
        return found

    def coverage(self, covered: Iterable[int]) -> float | None:
        """Returns the share of failed runs that have been read, or whose numbers are in `covered`."""
        numbers = {*covered, *(entry.seq for entry in self.read)}
        failed = [entry.seq in numbers for entry in self.entries if entry.failed]
        return sum(failed) / len(failed) if failed else None

    def sample(self) -> list[StoredRun]:
        """Returns the runs loaded so far, one of each group first. They tell constants from one person's words."""
        runs = {stored.seq: stored for stored in self.latest_passes} | self._loaded
        first = {stored.run.group_key: stored.seq for stored in runs.values()}.values()
        return list(({seq: runs[seq] for seq in first} | runs).values())

    @cached_property
    def latest_passes(self) -> list[StoredRun]:
        return self.runs(sorted(self._passes.values(), key=lambda entry: -entry.seq)[:MAX_PASSES])

    def runs(self, entries: Sequence[BacklogEntry]) -> list[StoredRun]:
        if missing := {entry.seq for entry in entries} - self._loaded.keys():
            self._loaded |= {stored.seq: stored for stored in self._load(missing)}
        return [self._loaded[entry.seq] for entry in entries if entry.seq in self._loaded]

    def _with_runs(self, entries: list[BacklogEntry]) -> tuple[list[BacklogEntry], list[StoredRun]]:
        """Leaves out the entries whose runs have been forgotten or trimmed."""
        runs = self.runs(entries)
        return [entry for entry in entries if entry.seq in self._loaded], runs

    def _pass_beside(self, stored: StoredRun) -> BacklogEntry | None:
        return self._passes.get(stored.run.group_key) or self._older_pass(stored.run.group_key)

    def _closeness(
        self, rows: list[BacklogEntry], runs: list[StoredRun], columns: list[BacklogEntry], others: list[StoredRun]
    ) -> Scores:
        """How alike two runs are, by what was asked, how they ended, and above all by being attempts at one task."""
        same_kind = np.array([[one.kind == other.kind for other in columns] for one in rows])
        same_group = np.array([[one.group_key == other.group_key for other in columns] for one in rows])
        closeness: Scores = self._compare(list(map(_gist, runs)), list(map(_gist, others))) + same_kind + 2 * same_group
        return closeness


def _gist(stored: StoredRun) -> str:
    return " ".join(informative_notes(stored.run))[-600:] or subject_of(stored.run)


def _spread(entries: Sequence[BacklogEntry]) -> list[BacklogEntry]:
    """Returns at most `MAX_COMPARED`, taking turns among the clusters, and each group's first run before any second."""
    taken: Counter[object] = Counter()
    ranks = {}
    for entry in entries:
        repeat = taken[entry.kind, entry.group_key]
        ranks[entry.seq] = repeat, taken[entry.kind, repeat]
        taken.update([(entry.kind, entry.group_key), (entry.kind, repeat)])
    return sorted(entries, key=lambda entry: ranks[entry.seq])[:MAX_COMPARED]
