"""Keeps a scope's stored counts up to date with its runs."""

import threading
from collections.abc import Collection, Mapping
from itertools import islice

import sqlalchemy as sa

from lessonbook.reflection.counting.counts import Counts, RunDigest
from lessonbook.store import Store
from lessonbook.store.failures import FailureStore

BATCH_RUNS = 1000
_STATE = "census"


def load_counts(store: Store, scope: str) -> Counts:
    return Counts(store.scopes.state(scope, _STATE))


def update_counts(store: Store, scope: str, stop: threading.Event) -> tuple[Counts, int]:
    """Counts the runs that are new or have a new outcome. Returns the counts and how many those were."""
    counted = 0
    counts = load_counts(store, scope)
    while not stop.is_set():
        feed = islice(store.runs.changed_since(scope, counts.cursor), BATCH_RUNS)
        batch = [(stored.seq, stored.change, RunDigest.of(stored.run)) for stored in feed]
        if not batch:
            break
        with store.write(scope) as conn:
            # Since the batch was read, another process may have counted it, or a run may have been forgotten.
            counts = load_counts(store, scope)
            present = store.runs.existing([seq for seq, _, _ in batch])
            new = {seq: digest for seq, change, digest in batch if change > counts.cursor and seq in present}
            if new:
                counts.cursor = batch[-1][1]
                _update(store, conn, scope, counts, new, new)
        counted += len(new)
    return counts, counted


def latest_digests(store: Store, scope: str, limit: int) -> dict[int, RunDigest]:
    """By run number, newest first."""
    return _digests(store.digests.latest(scope, limit))


def uncount(store: Store, conn: sa.Connection, scope: str, seq: int) -> None:
    """Takes a run that is about to be erased out of the counts."""
    _update(store, conn, scope, load_counts(store, scope), [seq], {})


def renumber(store: Store, conn: sa.Connection, scope: str, numbers: Mapping[int, int]) -> None:
    """Updates the run numbers in the stored counts. Recounting would lose the runs that were trimmed."""
    if state := store.scopes.state(scope, _STATE):
        counts = Counts(state)
        counts.latest = {
            subject: {group: numbers[number] for group, number in latest.items() if number in numbers}
            for subject, latest in counts.latest.items()
        }
        store.scopes.save_state(conn, scope, _STATE, counts.dump())


def _update(
    store: Store, conn: sa.Connection, scope: str, counts: Counts, numbers: Collection[int], new: dict[int, RunDigest]
) -> None:
    old = _digests(store.digests.of_runs(numbers))
    recent = _digests(store.digests.recent(scope, {digest.group for digest in (*old.values(), *new.values())}))
    weighted = counts.update(old, new, recent)
    changed = {seq: digest for seq, digest in recent.items() if seq not in weighted} | new
    rows = [(seq, digest.group if seq in weighted else None, digest.dump()) for seq, digest in changed.items()]
    store.digests.save(conn, scope, rows)
    FailureStore(store).save(conn, scope, {seq: digest.failures for seq, digest in new.items()})
    store.scopes.save_state(conn, scope, _STATE, counts.dump())


def _digests(rows: dict[int, bytes]) -> dict[int, RunDigest]:
    return {seq: RunDigest.load(data) for seq, data in rows.items()}
