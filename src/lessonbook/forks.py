"""Keeps objects working across a fork. In the child their threads are gone, and their locks may be held for ever."""

import os
import threading
import weakref
from collections.abc import Callable
from typing import Any, NamedTuple, TypeVar

Owner = TypeVar("Owner")


class _Handlers(NamedTuple):
    before: Callable[[Any], None] | None
    in_parent: Callable[[Any], None] | None
    in_child: Callable[[Any], None]


_registered: weakref.WeakKeyDictionary[Any, _Handlers] = weakref.WeakKeyDictionary()
_forking = threading.local()


def on_fork(
    owner: Owner,
    *,
    in_child: Callable[[Owner], None],
    before: Callable[[Owner], None] | None = None,
    in_parent: Callable[[Owner], None] | None = None,
) -> None:
    """Calls the handlers around every fork while `owner` lives. They receive it, so they need not keep it alive."""
    _registered[owner] = _Handlers(before, in_parent, in_child)


def _before() -> None:
    _forking.prepared = []
    for reference in _registered.keyrefs():
        if (owner := reference()) is not None and (before := _registered[owner].before):
            before(owner)
            _forking.prepared.append(owner)


def _in_parent() -> None:
    while _forking.prepared:
        if in_parent := _registered[owner := _forking.prepared.pop()].in_parent:
            in_parent(owner)


def _in_child() -> None:
    prepared, _forking.prepared = _forking.prepared, []
    for owner, handlers in list(_registered.items()):
        if handlers.before is None or owner in prepared:
            handlers.in_child(owner)


if hasattr(os, "register_at_fork"):
    os.register_at_fork(before=_before, after_in_parent=_in_parent, after_in_child=_in_child)
