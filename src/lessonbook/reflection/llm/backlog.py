"""Adds each new run to the backlog, and tracks the entries that wait for the model."""

import threading
from collections.abc import Callable, Iterator
from functools import partial
from itertools import islice

from lessonbook.reflection.llm.clusters import backlog_entry
from lessonbook.reflection.llm.selection import MAX_GROUPS, Compare, Selection
from lessonbook.store import Store, StoredRun
from lessonbook.store.backlog import PASSED, UNKNOWN, BacklogEntry, BacklogStore

_BATCH = 500
_MAX_JUDGED = 1000


class Backlog:
    """One scope's backlog. On a dry run, new entries are kept in memory instead of being stored."""

    def __init__(self, store: Store, scope: str, *, dry_run: bool) -> None:
        self._store = store
        self._scope = scope
        self._dry_run = dry_run
        self._unsaved: dict[int, BacklogEntry] = {}
        self.store = BacklogStore(store)
        self._since = self.store.cursor(scope)

    def add_new_runs(self, stop: threading.Event, withdraw: Callable[[int], None]) -> None:
        """Adds the new and changed runs. `withdraw` is called for each that was a failure and has passed since."""
        entries = map(backlog_entry, self._store.runs.changed_since(self._scope, self.store.cursor(self._scope)))
        while not stop.is_set() and (batch := list(islice(entries, _BATCH))):
            before = {entry.seq: entry for entry in self.store.numbered([entry.seq for entry in batch])}
            batch = [_carry_over(before.get(entry.seq), entry) for entry in batch]
            if self._dry_run:
                self._unsaved |= {entry.seq: entry for entry in batch}
                continue
            with self._store.write(self._scope) as conn:
                for entry in batch:
                    if (old := before.get(entry.seq)) and old.failed and not old.notes and not entry.failed:
                        withdraw(entry.seq)
                self.store.file(conn, self._scope, batch)

    def selection(self, compare: Compare, without: set[str]) -> Selection:
        """Returns a selection over the backlog. The clusters in `without` do not count as waiting."""
        entries = []
        if self.count_waiting(unknown=False):
            entries = self.store.failed_or_noted(self._scope, self._since) + self.store.passes(
                self._scope, 2 * MAX_GROUPS
            )
        merged = ({entry.seq: entry for entry in entries} | self._unsaved).values()
        current = [entry._replace(waiting=False) if entry.kind in without else entry for entry in merged]
        load = partial(self._store.runs.numbered, self._scope)
        return Selection((entry for entry in current if entry.kind != UNKNOWN), load, compare, self._last_pass)

    def coverage(self) -> float | None:
        return self.store.coverage(self._scope, self._since)

    def unjudged(self, batch_size: int) -> Iterator[list[StoredRun]]:
        """Yields the runs without an outcome in batches. Those that the model has failed on come last, one by one."""
        stored = {entry.seq: entry for entry in self.store.unjudged(self._scope, _MAX_JUDGED)}
        entries = [entry for entry in (stored | self._unsaved).values() if entry.kind == UNKNOWN and entry.waiting]
        fresh = [entry.seq for entry in entries[:_MAX_JUDGED] if not entry.attempts]
        batches = [fresh[start : start + batch_size] for start in range(0, len(fresh), batch_size)]
        for numbers in batches + [[entry.seq] for entry in entries if entry.attempts]:
            yield list(self._store.runs.numbered(self._scope, numbers))

    def count_waiting(self, *, unknown: bool) -> int:
        done = (PASSED,) if unknown else (PASSED, UNKNOWN)
        unsaved = sum(entry.waiting and entry.kind not in done for entry in self._unsaved.values())
        return unsaved + self.store.count_waiting(self._scope, unknown=unknown)

    def _last_pass(self, group: str) -> BacklogEntry | None:
        entry = self.store.last_pass(self._scope, group)
        return None if entry and entry.seq in self._unsaved else entry


def _carry_over(old: BacklogEntry | None, new: BacklogEntry) -> BacklogEntry:
    """Keeps the old entry's state if the run stays in its cluster, so that a new score causes no second read."""
    is_same = old and (old.kind, old.notes) == (new.kind, new.notes)
    return old._replace(change=new.change) if old and is_same else new
