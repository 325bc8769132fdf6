"""Adds each new run to the backlog, and tracks the entries that wait for the model."""

import threading
from collections import defaultdict
from collections.abc import Callable, Collection, Iterator
from functools import partial
from itertools import islice

from lessonbook.llm import Usage
from lessonbook.records import LIVE, Experience
from lessonbook.reflection.llm.check_record import explains
from lessonbook.reflection.llm.clusters import backlog_entry
from lessonbook.reflection.llm.selection import MAX_ATTEMPTS, MAX_PASSES, Compare, Selection
from lessonbook.store import Store, StoredRun
from lessonbook.store.backlog import PASSED, UNKNOWN, BacklogEntry, BacklogStore

_BATCH = 500
_MAX_JUDGED = 1000
_MAX_EXPLAINED = 2000
"""The latest unread failures on which checks are tried in one session."""


class Backlog:
    """One scope's backlog. On a dry run, new entries are kept in memory instead of being stored."""

    def __init__(self, store: Store, scope: str, *, dry_run: bool) -> None:
        self._store = store
        self._scope = scope
        self._dry_run = dry_run
        self._unsaved: dict[int, BacklogEntry] = {}
        self.store = BacklogStore(store)
        self._since = self.store.cursor(scope)
        self.explained: set[int] = set()
        """The unread failures that a live lesson's check accounts for."""
        self._tried: set[tuple[str, str]] = set()

    def add_new_runs(self, stop: threading.Event, withdraw: Callable[[int], None]) -> None:
        """Adds the new and changed runs. `withdraw` is called for each that was a failure and has passed since."""
        runs = self._store.runs.changed_since(self._scope, self.store.cursor(self._scope))
        entries = ((backlog_entry(stored), _length_if_open(stored.run)) for stored in runs)
        while not stop.is_set() and (found := list(islice(entries, _BATCH))):
            numbers = [entry.seq for entry, _ in found]
            before, judged = {one.seq: one for one in self.store.numbered(numbers)}, self.store.judged_lengths(numbers)
            batch = [
                # A conversation that has gone on since it was judged is judged again.
                entry._replace(kind=UNKNOWN, failed=False, waiting=True)
                if length and not entry.notes and judged.get(entry.seq, length) != length
                else _carry_over(before.get(entry.seq), entry)
                for entry, length in found
            ]
            if self._dry_run:
                self._unsaved |= {entry.seq: entry for entry in batch}
                continue
            with self._store.write(self._scope) as conn:
                for entry in batch:
                    if (old := before.get(entry.seq)) and old.failed and not old.notes and not entry.failed:
                        withdraw(entry.seq)
                self.store.file(conn, self._scope, batch)

    def selection(self, compare: Compare) -> Selection:
        entries = self.store.failed_or_noted(self._scope, self._since) + self.store.passes(self._scope, MAX_PASSES)
        merged = ({entry.seq: entry for entry in entries} | self._unsaved).values()
        return Selection(merged, partial(self._store.runs.numbered, self._scope), compare, self._last_pass)

    def explain(self, selection: Selection, stop: threading.Event) -> None:
        """Finds the failures that need no reading. New runs meet every check, and old ones only new checks."""
        points = [point for point in self._store.lessons.all(self._scope) if point.check and point.status in LIVE]
        is_first, new = not self._tried, [point for point in points if (point.id, point.check) not in self._tried]
        self._tried |= {("", ""), *((point.id, point.check) for point in new)}
        self.explained |= self.store.explained(self._scope, self._since)
        entries = [entry for entry in selection.unread if entry.failed and not entry.notes]
        entries = [entry for entry in entries if entry.seq not in self.explained and (entry.waiting or not is_first)]
        found = defaultdict(list)
        numbers = [entry.seq for entry in entries[:_MAX_EXPLAINED]]
        for seq, _, run in self._store.runs.numbered(self._scope, numbers if new else []):
            if stop.is_set():
                break
            if point := next((point for point in new if explains(point, run)), None):
                found[point.id].append(seq)
                self.explained.add(seq)
        for id, explained in found.items() if not self._dry_run else ():
            self.store.mark_explained(self._scope, id, explained)

    def finish(self, selection: Selection, skipped: Collection[int]) -> None:
        """The runs that were not worth reading wait no longer. They may still be sampled when new ones come."""
        if not self._dry_run:
            done = [entry.seq for entry in selection.entries if entry.waiting and entry.seq not in skipped]
            self.store.mark(self._scope, done, waiting=False)

    def count_failure(self, runs: list[StoredRun], usage: Usage, *, is_proven: bool) -> None:
        """Counts a failed call against runs, unless the model alone may be at fault. See `MAX_ATTEMPTS`."""
        ids = {stored.seq: stored.run.id for stored in runs}
        for entry in self.store.numbered(ids):
            if is_proven or entry.attempts:
                attempts = entry.attempts + 1
                self.store.mark(self._scope, [entry.seq], attempts=attempts, waiting=attempts < MAX_ATTEMPTS)
                if attempts == MAX_ATTEMPTS:
                    usage.add_error(f"The model keeps failing on the run {ids[entry.seq]!r}; it is set aside.")

    def unjudged(self, batch_size: int) -> Iterator[list[StoredRun]]:
        """Yields the runs without an outcome in batches. Those that the model has failed on come last, one by one."""
        stored = {entry.seq: entry for entry in self.store.unjudged(self._scope, _MAX_JUDGED)}
        entries = [entry for entry in (stored | self._unsaved).values() if entry.kind == UNKNOWN and entry.waiting]
        fresh = [entry.seq for entry in entries[:_MAX_JUDGED] if not entry.attempts]
        batches = [fresh[start : start + batch_size] for start in range(0, len(fresh), batch_size)]
        for numbers in batches + [[entry.seq] for entry in entries if entry.attempts]:
            yield list(self._store.runs.numbered(self._scope, numbers))

    def mark_judged(self, runs: list[StoredRun]) -> None:
        """Files the runs under their verdicts. One that got none is not judged again unless it grows."""
        with self._store.write(self._scope) as conn:
            for stored in runs:
                self.store.mark_judged(conn, self._scope, stored.seq, _length_if_open(stored.run))
                entry = backlog_entry(stored)
                self.store.file(conn, self._scope, [entry._replace(waiting=entry.waiting and entry.kind != UNKNOWN)])

    def count_waiting(self, *, unknown: bool) -> int:
        done = (PASSED,) if unknown else (PASSED, UNKNOWN)
        unsaved = sum(entry.waiting and entry.kind not in done for entry in self._unsaved.values())
        return unsaved + self.store.count_waiting(self._scope, unknown=unknown)

    def _last_pass(self, group: str) -> BacklogEntry | None:
        entry = self.store.last_pass(self._scope, group)
        return None if entry and entry.seq in self._unsaved else entry


def _length_if_open(run: Experience) -> int:
    """A measure that rises as a run grows, or 0 if its outcome has been reported."""
    return 1 + len(run.steps) + len(run.turns) if run.success is None or run.judged else 0


def _carry_over(old: BacklogEntry | None, new: BacklogEntry) -> BacklogEntry:
    """Keeps the old entry's state if the run stays in its cluster, so that a new score causes no second read."""
    is_same = old and (old.kind, old.notes) == (new.kind, new.notes)
    return old._replace(change=new.change) if old and is_same else new
