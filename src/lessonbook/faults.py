"""Faults that must not reach the host agent: logged without secrets, and counted."""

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

    def note(self, doing: str, error: Exception) -> None:
        with self._lock:
            self._counts[doing] += 1
            count = self._counts[doing]
        if count <= 10 or count % 1000 == 0:  # A fault on every run must not flood the host's log.
            cause = self._redactor.text(f"{type(error).__name__}: {error}")[:500]
            log.warning("Lessonbook could not %s, and the agent goes on (fault %d). %s", doing, count, cause)

    def guard(self, doing: str) -> "Guard":
        return Guard(self, doing)

    def counts(self) -> dict[str, int]:
        with self._lock:
            return dict(self._counts)


class Guard(NamedTuple):
    """A block whose faults are noted and not raised: the host agent must go on, whatever went wrong in it."""

    faults: FaultLog
    doing: str

    def __enter__(self) -> None:
        pass

    def __exit__(self, kind: object, error: BaseException | None, traceback: object) -> bool:
        if isinstance(error, Exception):
            self.faults.note(self.doing, error)
        return isinstance(error, Exception)
