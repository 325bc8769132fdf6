"""The thread that reflects on a scope when it has enough new runs and outcomes, and at intervals."""

import threading
import time
from collections.abc import Callable

from lessonbook.forks import held_off, on_fork
from lessonbook.records import ReflectionType
from lessonbook.reflection.runner import ReflectionRunner
from lessonbook.settings import Settings

PAUSE_FACTOR = 9
"""After each reflection the thread sleeps for this many times the CPU time that it used."""
MAX_PAUSE_S = 10.0
START_DELAY_S = 3.0
"""The thread begins with the first write, or after this long. So a preloading server forks its workers at once."""
RETRY_S = 30.0
"""Seconds until a scope is checked again, after a failure or while the LLM has work left on it."""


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
        self._min_changes = settings.min_experiences
        self._reset()
        self._thread.start()
        on_fork(self, in_child=BackgroundReflector._reset)

    def notify_changes(self, scope: str, changes: int = 1) -> None:
        """Called after each write of runs or outcomes. It wakes the thread only when a reflection may be due."""
        with self._wake:
            if self._thread.ident is None:  # A forked child starts its own thread with its first run.
                self._thread.start()
            self._changes_needed[scope] = self._changes_needed.get(scope, 0) - changes
            if self._changes_needed[scope] <= 0:
                self._due_at[scope] = 0.0
                self._wake.notify()

    def close(self, timeout: float) -> bool:
        """Gives a running reflection half the timeout, then interrupts it. Returns whether the thread ended."""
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
        self._changes_needed: dict[str, int] = {}  # By scope, how many more changes trigger a reflection.
        self._due_at: dict[str, float] = {}  # By scope, the monotonic time of its next check.
        self._thread = threading.Thread(target=self._work, name="lessonbook-reflection", daemon=True)

    def _work(self) -> None:
        with self._wake:
            self._wake.wait_for(lambda: self._due_at or self._closing.is_set(), START_DELAY_S)
        self._check_all_scopes(self._min_changes)
        next_sweep = time.monotonic() + self._interval
        while not self._closing.is_set():
            with self._wake:
                scope = min(self._due_at, key=self._due_at.__getitem__, default=None)
                delay = min(next_sweep, next_sweep if scope is None else self._due_at[scope]) - time.monotonic()
                if delay > 0 and not self._closing.is_set():
                    self._wake.wait(min(delay, threading.TIMEOUT_MAX))
                    continue
            if time.monotonic() >= next_sweep:
                self._check_all_scopes(1)
                next_sweep = time.monotonic() + self._interval
            elif scope is not None:
                self._reflect_if_due(scope, self._min_changes)

    def _check_all_scopes(self, min_changes: int) -> None:
        try:
            with held_off():
                scopes = self._scopes()
        except Exception as error:  # noqa: BLE001 - the thread must outlive any fault.
            self._on_fault("reflect", error)
            return
        for scope in scopes:
            self._reflect_if_due(scope, min_changes)

    def _reflect_if_due(self, scope: str, min_changes: int) -> None:
        if self._closing.is_set():
            return
        with self._wake:
            self._due_at.pop(scope, None)
            self._changes_needed.pop(scope, None)
        began, retry_in = time.thread_time(), None
        try:
            with held_off():
                backlog = self._reflector.backlog(scope)
                # Work that was interrupted by a failure or an exit does not wait for further runs.
                if backlog >= min_changes or self._reflector.model_has_work(scope, begun=backlog > 0):
                    if self._reflector.on_book(scope, ReflectionType.SELF_EVALUATION, self._stop, wait=False) is None:
                        retry_in = 1.0
                    backlog = 0
                retry_in = retry_in or (RETRY_S if self._reflector.model_is_behind(scope) else None)
        except Exception as error:  # noqa: BLE001 - the thread must outlive any fault.
            self._on_fault("reflect", error)
            backlog, retry_in = 0, RETRY_S
        with self._wake:
            # Runs that arrived meanwhile have been counted down from zero.
            self._changes_needed[scope] = self._changes_needed.get(scope, 0) + self._min_changes - backlog
            self._due_at.pop(scope, None)
            if self._changes_needed[scope] <= 0 or retry_in:
                self._due_at[scope] = time.monotonic() + (retry_in or 0.0)
        self._closing.wait(min(PAUSE_FACTOR * (time.thread_time() - began), MAX_PAUSE_S))
