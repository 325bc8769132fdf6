"""Lets one worker at a time reflect on a scope, across threads, processes and machines."""

import threading
from collections.abc import Iterator
from contextlib import contextmanager, suppress

from lessonbook.errors import StoreError
from lessonbook.records import new_id
from lessonbook.store import Store

LEASE_TTL_S = 6.0
"""How long a lease lasts without renewal, and so how long the scope stays locked after its worker dies."""


@contextmanager
def lease(store: Store, scope: str, stop: threading.Event, *, wait: bool) -> Iterator[bool]:
    """Holds the scope's lease during the block, and yields True if it was acquired.

    With `wait`, it keeps trying until `stop` is set.
    """
    owner = new_id()
    while not store.scopes.lease(scope, owner, LEASE_TTL_S):
        if not wait or stop.wait(0.05):
            yield False
            return
    done = threading.Event()

    def renew() -> None:
        while not done.wait(LEASE_TTL_S / 4):
            with suppress(StoreError):
                store.scopes.lease(scope, owner, LEASE_TTL_S)

    renewer = threading.Thread(target=renew, name="lessonbook-lease", daemon=True)
    renewer.start()
    try:
        yield True
    finally:
        done.set()
        renewer.join()
        with suppress(StoreError):  # The lease expires by itself.
            store.scopes.release(scope, owner)
