"""The thread that reflects when enough is new, and at intervals."""

import threading
import time
from collections.abc import Callable

from lessonbook.forks import on_fork
from lessonbook.records import ReflectionType
from lessonbook.reflection.runner import ReflectionRunner
from lessonbook.settings import Settings

REST = 9
"""After each reflection the thread rests this many times the processor time that it took."""
LONGEST_REST = 10.0
RETRY_S = 30.0
"""Seconds until a scope is looked at again, after a failure or while its model has work left."""


class BackgroundReflector:
    def __init__(
        self,
        reflector: ReflectionRunner,
        scopes: Callable[[], list[str]],
        on_fault: Callable[[str, Exception], None],
        settings: Settings,
    ) -> None:
        self._reflector = reflector
        self._scopes = scopes
        self._on_fault = on_fault
        self._interval = settings.reflection_interval.total_seconds()
        self._enough = settings.min_experiences
        self._reset()
        self._thread.start()
        on_fork(self, in_child=BackgroundReflector._reset)

    def notice(self, scope: str, changes: int = 1) -> None:
        """Called after each write of runs or outcomes. It wakes the thread only when a reflection may be due."""
        with self._wake:
            if self._thread.ident is None:  # A forked child starts its own thread with its first run.
                self._thread.start()
            self._missing[scope] = self._missing.get(scope, 0) - changes
            if self._missing[scope] <= 0:
                self._due[scope] = 0.0
                self._wake.notify()

    def close(self, timeout: float) -> bool:
        """Lets a reflection under way finish for half the time, then interrupts it. Tells whether the thread ended."""
        if self._thread.ident is None or threading.current_thread() is self._thread:
            return True
        self._closing.set()
        with self._wake:
            self._wake.notify()
        self._thread.join(timeout / 2)
        self._stop.set()
        self._thread.join(max(timeout / 2, 0.2))
        return not self._thread.is_alive()

    def _reset(self) -> None:
        self._wake = threading.Condition()
        self._closing, self._stop = threading.Event(), threading.Event()
        self._missing: dict[str, int] = {}
        self._due: dict[str, float] = {}
        self._thread = threading.Thread(target=self._work, name="lessonbook-reflection", daemon=True)

    def _work(self) -> None:
        self._sweep(self._enough)
        tick = time.monotonic() + self._interval
        while not self._closing.is_set():
            with self._wake:
                scope = min(self._due, key=self._due.__getitem__, default=None)
                delay = min(tick, tick if scope is None else self._due[scope]) - time.monotonic()
                if delay > 0 and not self._closing.is_set():
                    self._wake.wait(min(delay, threading.TIMEOUT_MAX))
                    continue
            if time.monotonic() >= tick:
                self._sweep(1)
                tick = time.monotonic() + self._interval
            elif scope is not None:
                self._visit(scope, self._enough)

    def _sweep(self, enough: int) -> None:
        try:
            scopes = self._scopes()
        except Exception as error:  # noqa: BLE001 - the thread must outlive any fault.
            self._on_fault("reflect", error)
            return
        for scope in scopes:
            self._visit(scope, enough)

    def _visit(self, scope: str, enough: int) -> None:
        if self._closing.is_set():
            return
        with self._wake:
            self._due.pop(scope, None)
            self._missing.pop(scope, None)
        began, again = time.thread_time(), None
        try:
            backlog = self._reflector.backlog(scope)
            # Work that a failure or an exit broke off does not wait for further runs.
            if backlog >= enough or self._reflector.model_has_work(scope, begun=backlog > 0):
                if self._reflector.on_book(scope, ReflectionType.SELF_EVALUATION, self._stop, wait=False) is None:
                    again = 1.0
                backlog = 0
            again = again or (RETRY_S if self._reflector.model_is_behind(scope) else None)
        except Exception as error:  # noqa: BLE001 - the thread must outlive any fault.
            self._on_fault("reflect", error)
            backlog, again = 0, RETRY_S
        with self._wake:
            # Runs that arrived meanwhile have been counted down from zero.
            self._missing[scope] = self._missing.get(scope, 0) + self._enough - backlog
            self._due.pop(scope, None)
            if self._missing[scope] <= 0 or again:
                self._due[scope] = time.monotonic() + (again or 0.0)
        self._closing.wait(min(REST * (time.thread_time() - began), LONGEST_REST))
