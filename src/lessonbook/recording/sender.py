"""Sends a finished run or a late outcome to the back end, through the outbox if the back end is unavailable."""

import math
import threading
import time
import weakref
from collections import Counter
from collections.abc import Iterator
from contextlib import ExitStack, contextmanager, nullcontext, suppress
from datetime import timedelta
from pathlib import Path
from typing import Protocol

import orjson

from lessonbook.errors import ClosedError, LessonbookError, NotFoundError, RefusedError, ServerError, StoreError
from lessonbook.faults import FaultLog
from lessonbook.forks import held_off, on_fork
from lessonbook.recording.outbox import Outbox, OutboxItem, OutcomeItem, RunItem, group_by_run
from lessonbook.records import Experience, Exposure, Outcome, digest, now
from lessonbook.store import SerializedRun

AGENT_WRITE_TIMEOUT_S = 1.0
"""Seconds that the host agent waits for the book."""
MAX_BACKOFF_S = 3.0
"""The longest backoff between retries during an outage."""
REFUSED_RETRY_S = 600.0
"""Seconds until an item that the back end refused is sent again."""
MAX_ORPHAN_AGE = timedelta(days=1)
"""How long a queued outcome waits for its run, which may be in another machine's outbox."""
RUN_WAIT_S = 5.0
"""How long feedback for an unknown id waits for another process to store that run, before the id is reported."""
RECOVERY_S = 600.0
"""For this long after an outage, feedback for an unknown id is queued, since others may still be catching up."""
_POLL_INTERVAL_S = 0.2
_FIRST_PAUSE_S = 0.1


class Recipient(Protocol):
    """The part of `Backend` that the sender uses."""

    def record(
        self, scope: str, serialized: SerializedRun, exposures: list[Exposure], tokens: int, timeout: float
    ) -> None: ...

    def feedback(self, scope: str, outcome: Outcome, timeout: float) -> None: ...


class OutboxSender:
    """A thread retries while the outbox has items. An item may be sent twice, which the back end ignores."""

    def __init__(self, backend: Recipient, outbox: Outbox, faults: FaultLog, *, is_shared: bool) -> None:
        self.outbox = outbox
        self._backend = backend
        self._faults = faults
        self._in_outage = False
        self._recovering_until = -math.inf
        self._no_waiting_until = 0.0 if is_shared else math.inf
        self._queued: set[tuple[str, str]] = set()
        self._retry_at: dict[Path, float] = {}
        self._orphans: set[Path] = set()
        """The outcomes whose runs the back end does not have yet."""
        self._server_errors: Counter[str] = Counter()
        self._reset()
        on_fork(self, in_child=OutboxSender._reset)
        if outbox.waiting():
            self._start_retry_thread()

    def send_run(self, scope: str, serialized: SerializedRun, exposures: list[Exposure], tokens: int) -> bool:
        """Stores a run and returns True, or queues it. It is then on disk, unless the outbox is unwritable too."""
        run = serialized.run
        # Of two runs with one id the one stored last keeps it, so a run must not overtake a queued one.
        if not self._in_outage and (scope, run.id) not in self._queued:
            try:
                self._backend.record(scope, serialized, exposures, tokens, AGENT_WRITE_TIMEOUT_S)
            except LessonbookError as error:
                self._in_outage = _is_outage(error)
                self._faults.note("store a run yet; it waits in the outbox", error)
            else:
                for path in self.outbox.paths_for(scope, run.id) if self._retry_at else ():
                    self._retry_at.pop(path, None)  # An outcome that came before its run need wait no longer.
                return True
        body = serialized.body.decode()
        self._put(
            RunItem(
                scope=scope,
                id=run.id,
                timestamp=run.timestamp,
                body=body,
                exposures=exposures,
                prompt_tokens=tokens,
                part=serialized.part,
            )
        )
        return False

    def send_outcome(self, scope: str, outcome: Outcome) -> None:
        """Stores an outcome, or queues it. Raises if the back end is available but rejects it."""
        if not self._in_outage and self._deliver_for_run(scope, outcome.id):
            try:
                self._send_once_run_exists(scope, outcome)
            except NotFoundError:
                if time.monotonic() > self._recovering_until:
                    raise
            except StoreError as error:
                if isinstance(error, ClosedError) or not _is_outage(error):
                    raise
                self._in_outage = True
                self._faults.note("store an outcome yet; it waits in the outbox", error)
            else:
                return
        self._put(OutcomeItem(scope=scope, id=outcome.id, timestamp=now(), outcome=outcome))

    def flush(self) -> bool:
        """Delivers the items of every process, and returns whether the back end was available."""
        try:
            self._deliver_all(1.5 * AGENT_WRITE_TIMEOUT_S)
        except (StoreError, OSError) as error:
            self._faults.note("deliver the runs in the outbox yet", error)
            self.outbox.spill_to_disk()
            return False
        return True

    def drain(self, timeout: float) -> None:
        """Like `flush`, for the last time: it also tries the items that wait, and gives missing runs time to arrive."""
        deadline = time.monotonic() + min(timeout, RUN_WAIT_S)
        self._retry_at.clear()
        if not self.flush():  # The connection may date from before a restart.
            self.flush()
        while time.monotonic() < deadline and any(self._is_recent_orphan(path) for path in self.outbox.waiting()):
            time.sleep(_POLL_INTERVAL_S)
            self._retry_at.clear()
            self.flush()

    def _is_recent_orphan(self, path: Path) -> bool:
        return path in self._orphans and time.monotonic() < self._recovering_until

    def _send_once_run_exists(self, scope: str, outcome: Outcome) -> None:
        """After a wait in vain there is none for a while, so that a list of unknown ids is gone through quickly."""
        began = time.monotonic()
        while True:
            try:
                return self._backend.feedback(scope, outcome, AGENT_WRITE_TIMEOUT_S)
            except NotFoundError:
                if began < max(self._no_waiting_until, self._recovering_until):
                    raise
                if time.monotonic() >= began + RUN_WAIT_S:
                    self._no_waiting_until = time.monotonic() + 2 * RUN_WAIT_S
                    raise
            time.sleep(_POLL_INTERVAL_S)

    def _deliver_for_run(self, scope: str, id: str) -> bool:
        """Delivers the items of this run only, since the agent is waiting. Returns whether none is left."""
        if not (earlier := self.outbox.paths_for(scope, id)):
            return True
        try:
            self._deliver(earlier, AGENT_WRITE_TIMEOUT_S)
        except (StoreError, OSError) as error:
            self._in_outage = True
            self._faults.note("deliver the runs in the outbox yet", error)
            return False
        return not self.outbox.paths_for(scope, id)

    def _put(self, item: OutboxItem) -> None:
        try:
            if reason := self.outbox.put(item):
                self._faults.note(f"write to the outbox; the {item.kind} waits in memory, and is lost at exit", reason)
            self._queued.add((item.scope, item.id))
        finally:
            self._start_retry_thread()  # Even if the disk is full, since it is the thread that ends an outage.

    def _reset(self) -> None:
        self._sending, self._starting = threading.Lock(), threading.Lock()
        self._is_retrying = False

    def _start_retry_thread(self) -> None:
        with self._starting:
            if not self._is_retrying:
                self._is_retrying = True
                threading.Thread(
                    target=_retry_loop, args=[weakref.ref(self)], name="lessonbook-outbox", daemon=True
                ).start()

    def _retry_once(self) -> bool:
        """Makes one attempt to empty the outbox, and returns whether the retry thread can stop."""
        self.outbox.spill_to_disk()
        with suppress(StoreError, OSError):  # The fault was logged when the run was put in the outbox.
            try:
                self._deliver_all(5 * AGENT_WRITE_TIMEOUT_S)
            except ClosedError:
                return True
            with self._starting:
                self._is_retrying = bool(self.outbox.waiting())
                return not self._is_retrying
        return False

    def _deliver_all(self, timeout: float) -> None:
        self._deliver(self.outbox.waiting(), timeout)
        self._end_outage()
        self._queued.clear()

    def _deliver(self, paths: list[Path], timeout: float) -> None:
        """Delivers each run's items in order. Runs that have caused server errors go last, so they block no other."""
        for run, items in sorted(group_by_run(paths).items(), key=lambda item: self._server_errors[item[0]]):
            if any(self._retry_at.get(path, 0.0) <= time.monotonic() for path in items):
                try:
                    self._deliver_in_order(items, timeout)
                except ServerError:
                    self._server_errors[run] += 1
                    raise
                del self._server_errors[run]

    def _deliver_in_order(self, paths: list[Path], timeout: float) -> None:
        blocking: Path | None = None
        for path in paths:
            with self._locked_item(path) as item:
                if isinstance(item, RunItem):
                    self._send_item(path, item, timeout)
                elif item and blocking:
                    self._retry_at[path] = self._retry_at.get(blocking, 0.0)
                elif item and not self._send_item(path, item, timeout):
                    blocking = path

    @contextmanager
    def _locked_item(self, path: Path) -> Iterator[RunItem | OutcomeItem | None]:
        """Locks an item against other threads and processes, and yields it, or None if it has been delivered."""
        with ExitStack() as stack:
            if acquired := self._sending.acquire(timeout=AGENT_WRITE_TIMEOUT_S):
                stack.callback(self._sending.release)
                acquired = stack.enter_context(self.outbox.claim(path, AGENT_WRITE_TIMEOUT_S))
            if (item := self.outbox.read(path)) and not acquired:
                raise StoreError("The book has not answered an earlier attempt yet.")
            yield item

    def _send_item(self, path: Path, item: RunItem | OutcomeItem, timeout: float) -> bool:
        """Sends one item, and returns whether it has left the outbox."""
        try:
            if isinstance(item, OutcomeItem):
                self._backend.feedback(item.scope, item.outcome, timeout)
            else:
                body = item.body.encode()
                serialized = SerializedRun(
                    Experience(id=item.id, timestamp=item.timestamp, **orjson.loads(body)),
                    body,
                    digest(body),
                    item.part,
                )
                self._backend.record(item.scope, serialized, item.exposures, item.prompt_tokens, timeout)
        except LessonbookError as error:
            if _is_outage(error) or isinstance(error, ServerError):
                raise
            if isinstance(error, NotFoundError) and (age := now() - item.timestamp) <= MAX_ORPHAN_AGE:
                self._orphans.add(path)
                self._retry_at[path] = time.monotonic() + min(age.total_seconds() / 10, REFUSED_RETRY_S)
                self._faults.note(f"find the run of an outcome yet; it waits a day in {self.outbox.folder}", error)
                return False
            if not isinstance(error, NotFoundError):
                # It stays on disk, for a server with a higher limit, or for `lessonbook outbox` with another token.
                self._retry_at[path] = time.monotonic() + REFUSED_RETRY_S
                where = f"the {item.kind} stays in {self.outbox.folder}"
                self._faults.note(f"deliver what the book refuses; {where}", error)
                return False
            self._faults.note("deliver an outcome within a day, and has dropped it", error)
        self.outbox.remove(path)
        self._retry_at.pop(path, None)
        self._orphans.discard(path)
        self._end_outage()
        return True

    def _end_outage(self) -> None:
        if self._in_outage:
            self._in_outage, self._recovering_until = False, time.monotonic() + RECOVERY_S


def _is_outage(error: LessonbookError) -> bool:
    return isinstance(error, StoreError) and not isinstance(error, RefusedError | ServerError)


def _retry_loop(reference: weakref.ref[OutboxSender]) -> None:
    """Retries with backoff. It holds the sender only during an attempt, so that a dropped book can be collected."""
    pause = _FIRST_PAUSE_S
    while True:
        time.sleep(pause)
        with held_off() if pause == _FIRST_PAUSE_S else nullcontext():  # The first attempt may import a client.
            if (sender := reference()) is None or sender._retry_once():
                return
        sender, pause = None, min(2 * pause, MAX_BACKOFF_S)
