"""Retention by age or size, which keeps the counts behind trials and lessons."""

import threading
import time
from collections.abc import Iterator
from itertools import islice

from lessonbook.reflection.counting.stored_counts import update_counts
from lessonbook.settings import Retention
from lessonbook.store import Store
from lessonbook.store.retention import RunSize, drop_bodies, untrimmed_runs

BATCH_RUNS = 500


def trim(store: Store, scope: str, retention: Retention) -> int:
    """Returns the number of runs whose content was dropped."""
    to_trim, count = _runs_to_trim(store, scope, retention), 0
    while batch := list(islice(to_trim, BATCH_RUNS)):
        with store.write(scope) as conn:
            drop_bodies(conn, [run.seq for run in batch])
            store.conversations.erase(conn, scope, [run.id for run in batch])
        count += len(batch)
    if retention.older_than is not None:
        with store.write(scope) as conn:
            store.conversations.erase_without_run(conn, scope, time.time() - retention.older_than.total_seconds())
    store.scrub()
    return count


def _runs_to_trim(store: Store, scope: str, retention: Retention) -> Iterator[RunSize]:
    """Yields the runs beyond the retention limits that have been counted and that no lesson cites."""
    counts, _ = update_counts(store, scope, threading.Event())
    # A lesson holds the tasks of the runs that it cites, and forgetting one of those needs the run.
    cited = {id for point in store.lessons.all(scope) for id in point.evidence}
    oldest = float("-inf") if retention.older_than is None else time.time() - retention.older_than.total_seconds()
    bytes_left = float("inf") if retention.max_megabytes is None else retention.max_megabytes * 2**20
    for run in untrimmed_runs(store, scope):
        bytes_left -= run.size if run.timestamp >= oldest else 0
        if (run.timestamp < oldest or bytes_left < 0) and run.id not in cited and run.change <= counts.cursor:
            yield run
