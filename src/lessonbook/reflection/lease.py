"""Lets one worker at a time reflect on a scope, across threads, processes and machines."""

import threading
from collections.abc import Iterator
from contextlib import contextmanager, suppress

from lessonbook.errors import StoreError
from lessonbook.records import new_id
from lessonbook.store import Store

SECONDS = 6.0
"""How long the scope stays taken after its worker dies."""


@contextmanager
def lease(store: Store, scope: str, stop: threading.Event, *, wait: bool) -> Iterator[bool]:
    """Gives whether the lease was had."""
    owner = new_id()
    while not store.scopes.lease(scope, owner, SECONDS):
        if not wait or stop.wait(0.05):
            yield False
            return
    done = threading.Event()

    def renew() -> None:
        while not done.wait(SECONDS / 4):
            with suppress(StoreError):
                store.scopes.lease(scope, owner, SECONDS)

    renewer = threading.Thread(target=renew, name="lessonbook-lease", daemon=True)
    renewer.start()
    try:
        yield True
    finally:
        done.set()
        renewer.join()
        with suppress(StoreError):  # It lapses by itself.
            store.scopes.release(scope, owner)
