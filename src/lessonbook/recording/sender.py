"""Takes a finished run or a late outcome to the book, by way of the outbox if the book cannot have it now."""

import threading
import time
import weakref
from collections import Counter
from collections.abc import Iterator
from contextlib import ExitStack, contextmanager, suppress
from datetime import timedelta
from pathlib import Path
from typing import Protocol

import orjson

from lessonbook.errors import ClosedError, LessonbookError, NotFoundError, RefusedError, ServerError, StoreError
from lessonbook.faults import FaultLog
from lessonbook.forks import on_fork
from lessonbook.recording.outbox import Outbox, OutboxItem, OutcomeItem, RunItem, by_run
from lessonbook.records import Experience, Exposure, Outcome, digest, now
from lessonbook.store import SerializedRun

AGENT_WRITE_TIMEOUT_S = 1.0
"""Seconds that the host agent waits for the book."""
LONGEST_PAUSE = 3.0
"""Seconds between attempts at a book that is away."""
HOLD = 600.0
"""Seconds until what the book refused is offered again."""
LONGEST_ORPHAN = timedelta(days=1)
"""How long an outcome waits for its run, which may be in another machine's outbox."""


class Recipient(Protocol):
    def record(
        self, scope: str, serialized: SerializedRun, exposures: list[Exposure], tokens: int, timeout: float
    ) -> None: ...

    def feedback(self, scope: str, outcome: Outcome, timeout: float) -> None: ...


class OutboxSender:
    """While runs wait, a thread keeps offering them to the book. One may be sent twice, which the book notices."""

    def __init__(self, book: Recipient, outbox: Outbox, faults: FaultLog) -> None:
        self.outbox = outbox
        self._book = book
        self._faults = faults
        self._away = False
        self._queued: set[tuple[str, str]] = set()
        self._held: dict[Path, float] = {}
        self._failures: Counter[str] = Counter()
        self._reset()
        on_fork(self, in_child=OutboxSender._reset)
        if outbox.waiting():
            self._keep_trying()

    def send(self, scope: str, serialized: SerializedRun, exposures: list[Exposure], tokens: int) -> None:
        """When this returns, the run is on disk, unless no disk will have it."""
        run = serialized.run
        # Of two runs with one id the later keeps it, so that one must not overtake the other.
        if not self._away and (scope, run.id) not in self._queued:
            try:
                self._book.record(scope, serialized, exposures, tokens, AGENT_WRITE_TIMEOUT_S)
            except LessonbookError as error:
                self._away = _is_outage(error)
                self._faults.note("store a run yet; it waits in the outbox", error)
            else:
                for path in self.outbox.about(scope, run.id) if self._held else ():
                    self._held.pop(path, None)  # An outcome that came before its run need wait no longer.
                return
        body = serialized.body.decode()
        self._put(
            RunItem(
                scope=scope, id=run.id, timestamp=run.timestamp, body=body, exposures=exposures, prompt_tokens=tokens
            )
        )

    def report(self, scope: str, outcome: Outcome) -> None:
        """Like `send`, but raises if the book works and will not take this outcome."""
        if not self._away and self._make_way(scope, outcome.id):
            try:
                self._book.feedback(scope, outcome, AGENT_WRITE_TIMEOUT_S)
            except StoreError as error:
                if isinstance(error, ClosedError) or not _is_outage(error):
                    raise
                self._away = True
                self._faults.note("store an outcome yet; it waits in the outbox", error)
            else:
                return
        self._put(OutcomeItem(scope=scope, id=outcome.id, timestamp=now(), outcome=outcome))

    def flush(self) -> None:
        """Delivers what waits, from any process, if the book will take it."""
        try:
            self._deliver_all(1.5 * AGENT_WRITE_TIMEOUT_S)
        except (StoreError, OSError) as error:
            self._faults.note("deliver the runs in the outbox yet", error)
            self.outbox.save()

    def _make_way(self, scope: str, id: str) -> bool:
        """Delivers what waits about this run alone, since the agent is waiting. Tells whether none of it is left."""
        if not (earlier := self.outbox.about(scope, id)):
            return True
        try:
            self._deliver(earlier, AGENT_WRITE_TIMEOUT_S)
        except (StoreError, OSError) as error:
            self._away = True
            self._faults.note("deliver the runs in the outbox yet", error)
            return False
        return not self.outbox.about(scope, id)

    def _put(self, item: OutboxItem) -> None:
        try:
            if reason := self.outbox.put(item):
                self._faults.note(f"write to the outbox; the {item.kind} waits in memory, and is lost at exit", reason)
            self._queued.add((item.scope, item.id))
        finally:
            self._keep_trying()  # Even if the disk is full, since it is the thread that ends an outage.

    def _reset(self) -> None:
        self._sending, self._starting = threading.Lock(), threading.Lock()
        self._trying = False

    def _keep_trying(self) -> None:
        with self._starting:
            if not self._trying:
                self._trying = True
                threading.Thread(target=_retry, args=[weakref.ref(self)], name="lessonbook-outbox", daemon=True).start()

    def _try_again(self) -> bool:
        """Tells whether the thread's work is done."""
        self.outbox.save()
        with suppress(StoreError, OSError):  # The fault was logged when the run was put in the outbox.
            try:
                self._deliver_all(5 * AGENT_WRITE_TIMEOUT_S)
            except ClosedError:
                return True
            with self._starting:
                self._trying = bool(self.outbox.waiting())
                return not self._trying
        return False

    def _deliver_all(self, timeout: float) -> None:
        self._deliver(self.outbox.waiting(), timeout)
        self._away = False
        self._queued.clear()

    def _deliver(self, paths: list[Path], timeout: float) -> None:
        """A run that breaks the server goes behind the others. What concerns one run keeps its order."""
        for run, items in sorted(by_run(paths).items(), key=lambda item: self._failures[item[0]]):
            if any(self._held.get(path, 0.0) <= time.monotonic() for path in items):
                try:
                    self._deliver_in_order(items, timeout)
                except ServerError:
                    self._failures[run] += 1
                    raise
                del self._failures[run]

    def _deliver_in_order(self, paths: list[Path], timeout: float) -> None:
        outcomes_wait = False
        for path in paths:
            with self._turn(path) as item:
                if isinstance(item, RunItem):
                    self._offer(path, item, timeout)
                elif item and outcomes_wait:
                    self._held[path] = time.monotonic() + HOLD
                elif item:
                    outcomes_wait = not self._offer(path, item, timeout)

    @contextmanager
    def _turn(self, path: Path) -> Iterator[RunItem | OutcomeItem | None]:
        """The parcel, which nobody else sends meanwhile. None if it has been delivered."""
        with ExitStack() as stack:
            if is_mine := self._sending.acquire(timeout=AGENT_WRITE_TIMEOUT_S):
                stack.callback(self._sending.release)
                is_mine = stack.enter_context(self.outbox.claim(path, AGENT_WRITE_TIMEOUT_S))
            if (item := self.outbox.read(path)) and not is_mine:
                raise StoreError("The book has not answered an earlier attempt yet.")
            yield item

    def _offer(self, path: Path, item: RunItem | OutcomeItem, timeout: float) -> bool:
        """Tells whether the parcel has left the outbox."""
        try:
            if isinstance(item, OutcomeItem):
                self._book.feedback(item.scope, item.outcome, timeout)
            else:
                body = item.body.encode()
                serialized = SerializedRun(
                    Experience(id=item.id, timestamp=item.timestamp, **orjson.loads(body)), body, digest(body)
                )
                self._book.record(item.scope, serialized, item.exposures, item.prompt_tokens, timeout)
        except LessonbookError as error:
            if _is_outage(error) or isinstance(error, ServerError):
                raise
            if not isinstance(error, NotFoundError) or now() - item.timestamp <= LONGEST_ORPHAN:
                # It stays on disk, for a server with a higher limit, or for `lessonbook outbox` with another token.
                self._held[path] = time.monotonic() + HOLD
                where = f"the {item.kind} stays in {self.outbox.folder}"
                self._faults.note(f"deliver what the book refuses; {where}", error)
                return False
            self._faults.note("deliver an outcome within a day, and has dropped it", error)
        self.outbox.remove(path)
        self._held.pop(path, None)
        self._away = False
        return True


def _is_outage(error: LessonbookError) -> bool:
    return isinstance(error, StoreError) and not isinstance(error, RefusedError | ServerError)


def _retry(reference: "weakref.ref[OutboxSender]") -> None:
    """Holds the courier only during an attempt, so that a book which was dropped can be collected."""
    pause = 0.1
    while True:
        time.sleep(pause)
        if (sender := reference()) is None or sender._try_again():
            return
        sender, pause = None, min(2 * pause, LONGEST_PAUSE)
