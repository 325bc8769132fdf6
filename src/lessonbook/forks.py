"""Keeps objects working across a fork. In the child their threads are gone, and their locks may be held for ever."""

import concurrent.futures.thread  # noqa: F401 - see the end of this file.
import logging  # noqa: F401
import os
import threading
import weakref
from collections.abc import Callable, Iterator
from contextlib import contextmanager
from typing import Any, NamedTuple

MAX_WAIT_S = 15.0
"""How long a fork waits for the threads that hold it off."""


class _Handlers(NamedTuple):
    before: Callable[[Any], None] | None
    in_parent: Callable[[Any], None] | None
    in_child: Callable[[Any], None]


_registered: weakref.WeakKeyDictionary[Any, _Handlers] = weakref.WeakKeyDictionary()
_forking = threading.local()


def on_fork[Owner](
    owner: Owner,
    *,
    in_child: Callable[[Owner], None],
    before: Callable[[Owner], None] | None = None,
    in_parent: Callable[[Owner], None] | None = None,
) -> None:
    """Calls the handlers around every fork while `owner` lives. They receive it, so they need not keep it alive."""
    _registered[owner] = _Handlers(before, in_parent, in_child)


class _Gate:
    """The threads that are at work, and those that wait to fork."""

    def __init__(self) -> None:
        self.changed = threading.Condition()
        self.working: set[int] = set()
        self.forking: set[int] = set()

    def enter(self) -> None:
        with self.changed:
            self.changed.wait_for(lambda: not self.forking)
            self.working.add(threading.get_ident())

    def leave(self) -> None:
        with self.changed:
            self.working.discard(threading.get_ident())
            self.changed.notify_all()

    def close(self) -> None:
        with self.changed:
            self.forking.add(own := threading.get_ident())
            self.changed.wait_for(lambda: self.working <= {own}, MAX_WAIT_S)

    def open(self) -> None:
        with self.changed:
            self.forking.discard(threading.get_ident())
            self.changed.notify_all()


_gate = _Gate()


@contextmanager
def held_off() -> Iterator[None]:
    """Makes a fork wait for the block, in a thread that the application does not know of.

    Such work takes locks that no handler can reset: one for each module that it imports, and those of libraries.
    """
    _gate.enter()
    try:
        yield
    finally:
        _gate.leave()


@contextmanager
def allowed() -> Iterator[None]:
    """Lets forks happen while a thread that holds them off only waits."""
    if was_working := threading.get_ident() in _gate.working:
        _gate.leave()
    try:
        yield
    finally:
        if was_working:
            _gate.enter()


def _before() -> None:
    _forking.prepared = []
    _gate.close()
    for reference in _registered.keyrefs():
        if (owner := reference()) is not None and (before := _registered[owner].before):
            before(owner)
            _forking.prepared.append(owner)


def _in_parent() -> None:
    while _forking.prepared:
        if in_parent := _registered[owner := _forking.prepared.pop()].in_parent:
            in_parent(owner)
    _gate.open()


def _in_child() -> None:
    global _gate
    _gate = _Gate()
    prepared, _forking.prepared = _forking.prepared, []
    for owner, handlers in list(_registered.items()):
        if handlers.before is None or owner in prepared:
            handlers.in_child(owner)


# The handler that was registered last runs first. Those of `logging` and of thread pools take locks that the threads
# which we wait for may need, so they have been imported, and run after ours.
if hasattr(os, "register_at_fork"):
    os.register_at_fork(before=_before, after_in_parent=_in_parent, after_in_child=_in_child)
