"""Tracks tool loops between two requests. Nothing signals that a caller abandoned one, so they expire."""

import threading
import time
import weakref
from collections.abc import Callable, Hashable, Iterable
from dataclasses import dataclass

from lessonbook.adapters.core.messages import Json
from lessonbook.adapters.core.tracker import RunTracker
from lessonbook.forks import on_fork

MAX_OPEN_LOOPS = 2000
MAX_REPLY_IDS = 20_000
ABANDON_TIMEOUT_S = 900.0
"""Seconds without a request after which a loop counts as abandoned."""


@dataclass(eq=False)
class Loop:
    tracker: RunTracker[Json]
    worker: Hashable = None
    """The thread or task that made the last request."""
    reply_id: str | None = None
    keys: frozenset[Hashable] = frozenset()
    error: BaseException | None = None
    """Why the last request failed. It ends the run only if the caller does not retry."""

    def abandon(self) -> None:
        open_loops.drop(self)
        self.tracker.end(error=self.error, keep_waiting=True)


class OpenLoops:
    def __init__(self) -> None:
        self._clear()
        on_fork(self, in_child=OpenLoops._clear)

    def _clear(self) -> None:
        self._lock = threading.RLock()
        self._since: dict[Loop, float] = {}
        self._by_key: dict[Hashable, dict[Loop, None]] = {}
        self._groups: dict[str, str] = {}
        self._timer: threading.Timer | None = None
        self._recorders: weakref.WeakSet[object] = weakref.WeakSet()

    def __len__(self) -> int:
        return len(self._since)

    def hold(self, loop: Loop, keys: Iterable[Hashable] = ()) -> None:
        """Keeps a loop until it is dropped. A request that has one of the keys may claim it."""
        with self._lock:
            self.drop(loop)
            self._since[loop], loop.keys = time.monotonic(), frozenset(keys)
            for key in loop.keys:
                self._by_key.setdefault(key, {})[loop] = None
            if (recorder := loop.tracker.run.recorder) not in self._recorders:
                self._recorders.add(recorder)
                # This runs before the book's own finalizer.
                weakref.finalize(recorder, self._at_exit, weakref.ref(recorder))
            loop.tracker.run.abandon = loop.abandon
            self._start_timer()
            oldest = next(iter(self._since)) if len(self._since) > MAX_OPEN_LOOPS else None
        if oldest:
            oldest.abandon()

    def claim(self, keys: Iterable[Hashable], choose: Callable[[list[Loop]], Loop | None]) -> Loop | None:
        """Takes the loop that `choose` picks from those that have one of the keys, if there are any."""
        with self._lock:
            loops = list({loop: None for key in keys for loop in self._by_key.get(key, ())})
            if loop := choose(loops) if loops else None:
                self.drop(loop)
            return loop

    def drop(self, loop: Loop) -> None:
        with self._lock:
            loop.tracker.run.abandon = None
            if self._since.pop(loop, None) is not None:
                for key in loop.keys:
                    del self._by_key[key][loop]
                    if not self._by_key[key]:
                        del self._by_key[key]

    def note_ending(self, reply_id: str, group: str) -> None:
        """Remembers a finished run's group. If the provider keeps the history, only the reply id links the turns."""
        with self._lock:
            self._groups[reply_id] = group
            if len(self._groups) > MAX_REPLY_IDS:
                del self._groups[next(iter(self._groups))]

    def continuation_group(self, reply_id: str) -> str | None:
        return self._groups.get(reply_id)

    def expire(self, wait: float) -> None:
        """Ends the loops that have waited for at least `wait` seconds."""
        with self._lock:
            stale = [loop for loop, since in self._since.items() if time.monotonic() - since >= wait]
        for loop in stale:
            loop.abandon()

    def _start_timer(self) -> None:
        if self._since and self._timer is None:
            self._timer = threading.Timer(ABANDON_TIMEOUT_S / 10, self._tick)
            self._timer.daemon = True
            self._timer.start()

    def _tick(self) -> None:
        self.expire(ABANDON_TIMEOUT_S)
        with self._lock:
            self._timer = None
            self._start_timer()

    def _at_exit(self, recorder: Callable[[], object]) -> None:
        if recorder() is not None:  # A book that was only garbage-collected had no open loop.
            self.expire(0)


open_loops = OpenLoops()
