"""Queues runs and outcomes while the book is unavailable: on disk or, failing that, in memory."""

import logging
import sys
import threading
import time
import weakref
from collections.abc import Iterator
from contextlib import ExitStack, contextmanager, suppress
from pathlib import Path
from typing import ClassVar

import orjson
from pydantic import ConfigDict, TypeAdapter

from lessonbook.defaults import DEFAULT_SCOPE
from lessonbook.environment import state_folder
from lessonbook.errors import StoreError
from lessonbook.files import atomic_write
from lessonbook.forks import on_fork
from lessonbook.records import Exposure, Moment, Outcome, Part, Record, digest, new_id

MAX_MEMORY_BYTES = 64_000_000
"""The cap on the items that wait in memory because the disk cannot be written."""
_DISCARD_TIMEOUT_S = 10.0

log = logging.getLogger("lessonbook")


class OutboxItem(Record):
    """A queued run or outcome, already redacted. `id` is the run's."""

    kind: ClassVar[str]
    scope: str
    id: str
    timestamp: Moment


class RunItem(OutboxItem):
    """A finished run, with its exposures to lessons."""

    kind = "run"
    body: str
    exposures: list[Exposure]
    prompt_tokens: int
    part: Part | None = None


class OutcomeItem(OutboxItem):
    kind = "outcome"
    outcome: Outcome


_ITEM: TypeAdapter[RunItem | OutcomeItem] = TypeAdapter(RunItem | OutcomeItem, config=ConfigDict(defer_build=True))


class Outbox:
    """A folder with a file for each item, shared by the processes that use one book.

    For a server, each token has its own folder, named by `token_id`. The address alone does not say whose runs they
    are: another book may be served there later, and tokens differ in scope.
    """

    def __init__(self, location: str, beside: Path | None, token_id: str = "") -> None:
        name = f"{digest(location)}-{token_id}" if token_id else digest(location)
        self.folder = Path(f"{beside}-outbox") if beside else state_folder() / name
        self._other_tokens_glob = f"{digest(location)}-*/*.json" if token_id else None
        self._in_memory: dict[Path, bytes] = {}
        self._reset()
        on_fork(self, in_child=Outbox._reset)
        weakref.finalize(self, _spill_at_exit, self._in_memory)

    def _reset(self) -> None:
        """Drops a forked child's copy of the items in memory, since the parent delivers them."""
        self._lock = threading.Lock()
        self._in_memory.clear()

    def put(self, item: OutboxItem) -> OSError | None:
        """Queues an item. Returns the write error if it has to wait in memory, and raises if memory is full too."""
        path = self.folder / f"{time.time_ns()}-{new_id()}.{self._run_label(item.scope, item.id)}.json"
        data = orjson.dumps(item.model_dump())
        try:
            _write(path, data)
        except OSError as error:
            with self._lock:
                if len(data) + sum(map(len, self._in_memory.values())) > MAX_MEMORY_BYTES:
                    raise StoreError(
                        f"The {item.kind} is lost: the book and {self.folder} cannot be written "
                        f"({error.strerror}), and {len(self._in_memory):,} runs wait in memory already. "
                        "Make room, or allow writing there."
                    ) from error
                self._in_memory[path] = data
            return error
        return None

    def spill_to_disk(self) -> None:
        """Moves what waits in memory to the disk, if it has room by now."""
        for path in list(self._in_memory):
            with self._lock:
                if not _spill(self._in_memory, path):
                    return

    def waiting(self) -> list[Path]:
        """Returns the paths of all items, on disk or in memory, oldest first."""
        return sorted({*list(self._in_memory), *self.folder.glob("*.json")})

    def waiting_for_other_tokens(self) -> dict[str, list[Path]]:
        """Returns the items queued for the same server under other tokens, by token id, oldest first."""
        found: dict[str, list[Path]] = {}
        for path in sorted(self.folder.parent.glob(self._other_tokens_glob)) if self._other_tokens_glob else ():
            if path.parent != self.folder:
                found.setdefault(path.parent.name.partition("-")[2], []).append(path)
        return found

    def adopt(self, path: Path, scope: str) -> None:
        """Moves another token's item into this outbox. An item in the default scope gets `scope`."""
        if item := self.read(path):
            item = item.model_copy(update={"scope": scope}) if item.scope == DEFAULT_SCOPE else item
            name = f"{path.name.partition('.')[0]}.{self._run_label(item.scope, item.id)}.json"
            _write(self.folder / name, orjson.dumps(item.model_dump()))
            path.unlink(missing_ok=True)

    def read(self, path: Path) -> RunItem | OutcomeItem | None:
        try:
            return _ITEM.validate_json(self._in_memory.get(path) or path.read_bytes())
        except FileNotFoundError:  # Another process has delivered it.
            return None
        except ValueError:
            log.warning("Lessonbook cannot read the waiting run %s, and has set it aside.", path)
            path.replace(path.with_suffix(".damaged"))
            return None

    @contextmanager
    def claim(self, path: Path, timeout: float) -> Iterator[bool]:
        """Locks an item against other processes, and yields True if the lock was acquired.

        Without it, a slow process could deliver an outcome again after it has been revised.
        """
        with ExitStack() as stack:
            try:
                acquired = sys.platform == "win32" or _lock(stack, path, time.monotonic() + timeout)
            except OSError:  # It has been delivered, or is in memory, or on a file system without locks.
                acquired = True
            yield acquired

    def remove(self, path: Path) -> None:
        with self._lock:
            if not self._in_memory.pop(path, None):
                path.unlink(missing_ok=True)

    def paths_for(self, scope: str, id: str | None, extension: str = "json") -> list[Path]:
        """Returns the paths of a run's items or, without an id, of all the scope's items. Oldest first."""
        pattern = f"*.{self._run_label(scope, id)}.{extension}"
        return sorted(path for path in {*list(self._in_memory), *self.folder.glob(pattern)} if path.match(pattern))

    def discard(self, scope: str, id: str | None) -> None:
        for path in self.paths_for(scope, id, "*"):
            with self.claim(path, _DISCARD_TIMEOUT_S):  # Or a run in flight could arrive once forgotten.
                self.remove(path)

    def discard_user(self, scope: str, user: str) -> None:
        runs = (item for path in self.paths_for(scope, None) if isinstance(item := self.read(path), RunItem))
        for id in {run.id for run in runs if orjson.loads(run.body).get("user") == user}:
            self.discard(scope, id)

    @staticmethod
    def _run_label(scope: str, id: str | None) -> str:
        return f"{digest(scope)}-{'*' if id is None else digest(id)}"


def group_by_run(paths: list[Path]) -> dict[str, list[Path]]:
    """Groups the paths of items by the run that they belong to, keeping their order."""
    found: dict[str, list[Path]] = {}
    for path in paths:
        found.setdefault(path.stem.partition(".")[2], []).append(path)
    return found


def _lock(stack: ExitStack, path: Path, deadline: float) -> bool:
    import fcntl

    file = stack.enter_context(path.open("r+b"))
    while time.monotonic() < deadline:
        with suppress(BlockingIOError):
            fcntl.flock(file, fcntl.LOCK_EX | fcntl.LOCK_NB)
            stack.callback(fcntl.flock, file, fcntl.LOCK_UN)  # Closing does not unlock it after a fork.
            return True
        time.sleep(0.005)
    return False


def _write(path: Path, data: bytes) -> None:
    path.parent.mkdir(mode=0o700, parents=True, exist_ok=True)
    with atomic_write(path) as file:
        file.write(data)


def _spill(in_memory: dict[Path, bytes], path: Path) -> bool:
    with suppress(OSError):
        if path in in_memory:
            _write(path, in_memory[path])
            del in_memory[path]
    return path not in in_memory


def _spill_at_exit(in_memory: dict[Path, bytes]) -> None:
    if not all(_spill(in_memory, path) for path in list(in_memory)):
        log.error(
            "Lessonbook has lost %d runs: to the end, neither the book nor its outbox could be written.", len(in_memory)
        )
