"""Files each new run as a case, and knows which cases wait."""

import threading
from collections.abc import Callable, Iterator
from functools import partial
from itertools import islice

from lessonbook.reflection.llm.clusters import file_run
from lessonbook.reflection.llm.selection import WINDOW, Compare, Selection
from lessonbook.store import Store, StoredRun
from lessonbook.store.backlog import PASSED, UNKNOWN, BacklogEntry, BacklogStore

_BATCH = 500
_MOST_JUDGED = 1000


class Backlog:
    """On a dry run, new cases are held here instead of being stored."""

    def __init__(self, store: Store, scope: str, *, dry_run: bool) -> None:
        self._store = store
        self._scope = scope
        self._dry_run = dry_run
        self._held: dict[int, BacklogEntry] = {}
        self.readings = BacklogStore(store)
        self._since = self.readings.cursor(scope)

    def file(self, stop: threading.Event, withdraw: Callable[[int], None]) -> None:
        """`withdraw` is told of each run that was read as a failure, and has passed since."""
        filed = map(file_run, self._store.runs.changed_since(self._scope, self.readings.cursor(self._scope)))
        while not stop.is_set() and (batch := list(islice(filed, _BATCH))):
            before = {case.seq: case for case in self.readings.numbered([case.seq for case in batch])}
            batch = [_carry_over(before.get(case.seq), case) for case in batch]
            if self._dry_run:
                self._held |= {case.seq: case for case in batch}
                continue
            with self._store.write(self._scope) as conn:
                for case in batch:
                    if (old := before.get(case.seq)) and old.failed and not old.notes and not case.failed:
                        withdraw(case.seq)
                self.readings.file(conn, self._scope, batch)

    def selection(self, compare: Compare, without: set[str]) -> Selection:
        """Chooses among the cases that wait, other than those of the kinds in `without`."""
        cases = []
        if self.count_waiting(unknown=False):
            cases = self.readings.troubles(self._scope, self._since) + self.readings.passes(self._scope, 2 * WINDOW)
        merged = ({case.seq: case for case in cases} | self._held).values()
        current = [case._replace(waiting=False) if case.kind in without else case for case in merged]
        load = partial(self._store.runs.numbered, self._scope)
        return Selection((case for case in current if case.kind != UNKNOWN), load, compare, self._last_pass)

    def coverage(self) -> float | None:
        return self.readings.coverage(self._scope, self._since)

    def unjudged(self, at_a_time: int) -> Iterator[list[StoredRun]]:
        """Runs that have no outcome, a few at a time. Those that the model has failed on come last, and alone."""
        stored = {case.seq: case for case in self.readings.unjudged(self._scope, _MOST_JUDGED)}
        cases = [case for case in (stored | self._held).values() if case.kind == UNKNOWN and case.waiting]
        fresh = [case.seq for case in cases[:_MOST_JUDGED] if not case.attempts]
        batches = [fresh[start : start + at_a_time] for start in range(0, len(fresh), at_a_time)]
        for numbers in batches + [[case.seq] for case in cases if case.attempts]:
            yield list(self._store.runs.numbered(self._scope, numbers))

    def count_waiting(self, *, unknown: bool) -> int:
        done = (PASSED,) if unknown else (PASSED, UNKNOWN)
        held = sum(case.waiting and case.kind not in done for case in self._held.values())
        return held + self.readings.count_waiting(self._scope, unknown=unknown)

    def _last_pass(self, group: str) -> BacklogEntry | None:
        case = self.readings.last_pass(self._scope, group)
        return None if case and case.seq in self._held else case


def _carry_over(old: BacklogEntry | None, new: BacklogEntry) -> BacklogEntry:
    """A run need not be read again for a change, such as a score, that leaves it of the same kind."""
    is_same = old and (old.kind, old.notes) == (new.kind, new.notes)
    return old._replace(change=new.change) if old and is_same else new
