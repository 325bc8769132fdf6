"""Logs and counts the errors ("faults") that must not reach the host agent. Messages are redacted."""

import logging
import threading
from collections import Counter
from typing import NamedTuple

from lessonbook.forks import on_fork
from lessonbook.text.redaction import Redactor

log = logging.getLogger("lessonbook")


class FaultLog:
    def __init__(self, redactor: Redactor) -> None:
        self._redactor = redactor
        self._counts: Counter[str] = Counter()
        self._reset()
        on_fork(self, in_child=FaultLog._reset)

    def _reset(self) -> None:
        self._lock = threading.Lock()

    def note(self, action: str, error: Exception) -> None:
        """Counts an error under `action`, which completes "could not ..." and is also a metric label."""
        with self._lock:
            self._counts[action] += 1
            count = self._counts[action]
        if count <= 10 or count % 1000 == 0:  # A fault on every run must not flood the host's log.
            cause = self._redactor.text(f"{type(error).__name__}: {error}")[:500]
            log.warning("Lessonbook could not %s, and the agent goes on (fault %d). %s", action, count, cause)

    def guard(self, action: str) -> Guard:
        return Guard(self, action)

    def counts(self) -> dict[str, int]:
        with self._lock:
            return dict(self._counts)


class Guard(NamedTuple):
    """A context manager that logs exceptions instead of raising them, so that the host agent carries on."""

    faults: FaultLog
    action: str

    def __enter__(self) -> None:
        pass

    def __exit__(self, kind: object, error: BaseException | None, traceback: object) -> bool:
        if isinstance(error, Exception):
            self.faults.note(self.action, error)
        return isinstance(error, Exception)
