"""Holds runs and outcomes that the book cannot take just now, until it can: on disk, or failing that in memory."""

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
from lessonbook.records import Exposure, Moment, Outcome, Record, digest, new_id

MOST_BYTES = 64_000_000
"""Of runs that wait in memory."""
_LONGEST_ATTEMPT = 10.0

log = logging.getLogger("lessonbook")


class OutboxItem(Record):
    """Something about one run, without its secrets."""

    kind: ClassVar[str]
    scope: str
    id: str
    timestamp: Moment


class RunItem(OutboxItem):
    """A finished run, and the lessons that it could have seen."""

    kind = "run"
    body: str
    exposures: list[Exposure]
    prompt_tokens: int


class OutcomeItem(OutboxItem):
    kind = "outcome"
    outcome: Outcome


_ITEM: TypeAdapter[RunItem | OutcomeItem] = TypeAdapter(RunItem | OutcomeItem, config=ConfigDict(defer_build=True))


class Outbox:
    """A folder that the processes which use one book share. For a server, each token has its own, named by `token_id`.

    An address alone does not tell whose runs they are: another book may serve there, and tokens differ in scope.
    """

    def __init__(self, location: str, beside: Path | None, token_id: str = "") -> None:
        name = f"{digest(location)}-{token_id}" if token_id else digest(location)
        self.folder = Path(f"{beside}-outbox") if beside else state_folder() / name
        self._rivals = f"{digest(location)}-*/*.json" if token_id else None
        self._unwritten: dict[Path, bytes] = {}
        self._reset()
        on_fork(self, in_child=Outbox._reset)
        weakref.finalize(self, _last_attempt, self._unwritten)

    def _reset(self) -> None:
        """A forked child's parent still has what waits in memory."""
        self._lock = threading.Lock()
        self._unwritten.clear()

    def put(self, item: OutboxItem) -> OSError | None:
        """Gives the reason if the run has to wait in memory, and raises if there is no room there either."""
        path = self.folder / f"{time.time_ns()}-{new_id()}.{self._label(item.scope, item.id)}.json"
        data = orjson.dumps(item.model_dump())
        try:
            _write(path, data)
        except OSError as error:
            with self._lock:
                if len(data) + sum(map(len, self._unwritten.values())) > MOST_BYTES:
                    raise StoreError(
                        f"The {item.kind} is lost: the book and {self.folder} cannot be written "
                        f"({error.strerror}), and {len(self._unwritten):,} runs wait in memory already. "
                        "Make room, or allow writing there."
                    ) from error
                self._unwritten[path] = data
            return error
        return None

    def save(self) -> None:
        """Moves what waits in memory to the disk, if it has room by now."""
        for path in list(self._unwritten):
            with self._lock:
                if not _spill(self._unwritten, path):
                    return

    def waiting(self) -> list[Path]:
        """Oldest first."""
        return sorted({*list(self._unwritten), *self.folder.glob("*.json")})

    def of_others(self) -> dict[str, list[Path]]:
        """What waits for the same address under other tokens, by sender, oldest first."""
        found: dict[str, list[Path]] = {}
        for path in sorted(self.folder.parent.glob(self._rivals)) if self._rivals else ():
            if path.parent != self.folder:
                found.setdefault(path.parent.name.partition("-")[2], []).append(path)
        return found

    def adopt(self, path: Path, scope: str) -> None:
        """Takes over another sender's run. If that named no scope, it gets this one."""
        if item := self.read(path):
            item = item.model_copy(update={"scope": scope}) if item.scope == DEFAULT_SCOPE else item
            name = f"{path.name.partition('.')[0]}.{self._label(item.scope, item.id)}.json"
            _write(self.folder / name, orjson.dumps(item.model_dump()))
            path.unlink(missing_ok=True)

    def read(self, path: Path) -> RunItem | OutcomeItem | None:
        try:
            return _ITEM.validate_json(self._unwritten.get(path) or path.read_bytes())
        except FileNotFoundError:  # Another process has delivered it.
            return None
        except ValueError:
            log.warning("Lessonbook cannot read the waiting run %s, and has set it aside.", path)
            path.replace(path.with_suffix(".damaged"))
            return None

    @contextmanager
    def claim(self, path: Path, timeout: float) -> Iterator[bool]:
        """Gives whether no other process is delivering it. A slow one would repeat what has since been revised."""
        with ExitStack() as stack:
            try:
                is_mine = sys.platform == "win32" or _lock(stack, path, time.monotonic() + timeout)
            except OSError:  # It has been delivered, or is in memory, or on a file system without locks.
                is_mine = True
            yield is_mine

    def remove(self, path: Path) -> None:
        with self._lock:
            if not self._unwritten.pop(path, None):
                path.unlink(missing_ok=True)

    def about(self, scope: str, id: str | None, ending: str = "json") -> list[Path]:
        """The files about a run or, without an id, about any run of the scope. Oldest first."""
        pattern = f"*.{self._label(scope, id)}.{ending}"
        return sorted(path for path in {*list(self._unwritten), *self.folder.glob(pattern)} if path.match(pattern))

    def discard(self, scope: str, id: str | None) -> None:
        for path in self.about(scope, id, "*"):
            with self.claim(path, _LONGEST_ATTEMPT):  # Or a run on its way could arrive after it was forgotten.
                self.remove(path)

    @staticmethod
    def _label(scope: str, id: str | None) -> str:
        return f"{digest(scope)}-{'*' if id is None else digest(id)}"


def by_run(paths: list[Path]) -> dict[str, list[Path]]:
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
            stack.callback(fcntl.flock, file, fcntl.LOCK_UN)  # Closing would not do, if a child has been forked.
            return True
        time.sleep(0.005)
    return False


def _write(path: Path, data: bytes) -> None:
    path.parent.mkdir(mode=0o700, parents=True, exist_ok=True)
    with atomic_write(path) as file:
        file.write(data)


def _spill(unwritten: dict[Path, bytes], path: Path) -> bool:
    with suppress(OSError):
        if path in unwritten:
            _write(path, unwritten[path])
            del unwritten[path]
    return path not in unwritten


def _last_attempt(unwritten: dict[Path, bytes]) -> None:
    if not all(_spill(unwritten, path) for path in list(unwritten)):
        log.error(
            "Lessonbook has lost %d runs: to the end, neither the book nor its outbox could be written.", len(unwritten)
        )
