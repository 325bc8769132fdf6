"""A book in a file: one connection that writes and one that reads, in WAL mode."""

import os
import sqlite3
import threading
import time
from collections.abc import Iterator, Mapping, Sequence
from contextlib import AbstractContextManager, contextmanager, suppress
from functools import lru_cache
from pathlib import Path
from typing import Any

import sqlalchemy as sa
from sqlalchemy.dialects import sqlite

from lessonbook.errors import StoreError, UsageError
from lessonbook.forks import on_fork

MEMORY = ":memory:"
WRITE_TIMEOUT_S = 60.0
"""The default number of seconds that a write waits for other writers."""
READ_TIMEOUT_S = 10.0
"""A read waits only for recovery after a crash, or for a program that has locked the whole file."""
_BUSY_TIMEOUT_MS = 50

Query = sa.Select[*tuple[Any, ...]]
Statement = Query | sa.UpdateBase
Values = Mapping[str, Any]
Row = Sequence[Any]

_DISK_ADVICE = "Check that its disk works and has room."
_PERMISSION_ADVICE = "Check that this user may write to the file and to its folder."
_CORRUPTION_ADVICE = "If it was a book, restore a backup, or salvage it with the .recover command of sqlite3."
ADVICE = {
    sqlite3.SQLITE_FULL: _DISK_ADVICE,
    sqlite3.SQLITE_IOERR: _DISK_ADVICE,
    sqlite3.SQLITE_READONLY: _PERMISSION_ADVICE,
    sqlite3.SQLITE_CANTOPEN: _PERMISSION_ADVICE,
    sqlite3.SQLITE_CORRUPT: _CORRUPTION_ADVICE,
    sqlite3.SQLITE_NOTADB: _CORRUPTION_ADVICE,
    sqlite3.SQLITE_BUSY: "Check whether another program has left a transaction open on it.",
}


def result_code(error: BaseException) -> int:
    """Returns SQLite's primary result code, or 0 for any other error."""
    return getattr(error, "sqlite_errorcode", 0) & 0xFF


class _SharedConnection:
    """One SQLite connection that threads take turns on."""

    def __init__(self, path: Path | None) -> None:
        self.lock = threading.RLock()
        self._path = path
        self._engine = sa.create_engine("sqlite://", creator=self._connect, poolclass=sa.NullPool, hide_parameters=True)
        self._conn: sa.Connection | None = None
        self._stamp: tuple[int, ...] | None = None
        self._inode = 0

    @contextmanager
    def acquire(self, timeout: float = WRITE_TIMEOUT_S) -> Iterator[sa.Connection]:
        if not self.lock.acquire(timeout=timeout):
            raise sqlite3.OperationalError("database is locked")
        try:
            if self._stamp and self._stamp != _read_only_stamp(self._path):
                self.close()
            self._conn = self._conn or self._engine.connect()
            yield self._conn
        finally:
            self.lock.release()

    def check_file(self) -> None:
        """Raises if the file was deleted or replaced. SQLite would go on writing to it, and lose those writes."""
        with suppress(FileNotFoundError):
            if not self._path or self._path.stat().st_ino == self._inode:
                return
        raise sqlite3.OperationalError("its file was deleted or replaced while it was open. Open it again")

    def close(self) -> None:
        with self.lock:
            if self._conn:
                self._conn.close()
            self._conn = None

    def _connect(self) -> sqlite3.Connection:
        if self._path and not self._path.exists():
            self._path.parent.mkdir(parents=True, exist_ok=True)
            self._path.touch(mode=0o600)
        self._stamp, self._inode = _read_only_stamp(self._path), self._path.stat().st_ino if self._path else 0
        # Reading in WAL mode makes files beside the book, unless SQLite is told that it does not change.
        name = f"{self._path.as_uri()}?immutable=1" if self._path and self._stamp else self._path or MEMORY
        raw = sqlite3.connect(name, timeout=READ_TIMEOUT_S, isolation_level=None, check_same_thread=False, uri=True)
        raw.executescript("PRAGMA foreign_keys=ON; PRAGMA synchronous=FULL; PRAGMA secure_delete=ON")
        return raw


def _read_only_stamp(path: Path | None) -> tuple[int, ...] | None:
    """Returns the inode, size and mtime of a read-only book that no writer has open, and else None.

    Such a book is opened as immutable, and must be reopened when this changes.
    """
    if not path or (os.access(path, os.W_OK) and os.access(path.resolve().parent, os.W_OK)):
        return None
    state = path.stat()
    return None if Path(f"{path.resolve()}-wal").exists() else (state.st_ino, state.st_size, state.st_mtime_ns)


@lru_cache(512)
def _compiled(statement: Statement, names: tuple[str, ...]) -> tuple[str, Values]:
    """Returns a statement's SQL for parameters of these names, and the values that are bound in it already."""
    compiled = statement.compile(dialect=sqlite.dialect(paramstyle="named"), column_keys=list(names))
    return str(compiled), {name: value for name, value in compiled.params.items() if name not in names}


class Sqlite:
    def __init__(self, location: str) -> None:
        if not location:
            raise UsageError('The location of the book is empty. Give a file name, or ":memory:".')
        self.path = None if location == MEMORY else Path(location).expanduser().absolute()
        if self.path and self.path.is_dir():
            raise StoreError(f"{location} is a folder. A book is a file, such as {Path(location, 'book.db')}.")
        self.name = location
        self._writer = _SharedConnection(self.path)
        self._reader = _SharedConnection(self.path) if self.path else self._writer
        self._closed = False
        on_fork(self, before=Sqlite._before_fork, in_parent=Sqlite._after_fork, in_child=Sqlite._after_fork)

    def read(self) -> AbstractContextManager[sa.Connection]:
        return self._reader.acquire()

    @contextmanager
    def write(self, scope: str, timeout: float) -> Iterator[sa.Connection]:
        # It polls, so that a thread which waits for a locked book does not block a close or a fork.
        deadline = time.monotonic() + timeout
        while not self._closed:
            with self._writer.acquire(max(deadline - time.monotonic(), _BUSY_TIMEOUT_MS / 1000)) as conn:
                if raw := self._begin(conn, deadline):
                    try:
                        yield conn
                        raw.commit()
                    except BaseException:
                        raw.rollback()
                        raise
                    return
            time.sleep(0.001)
        raise sqlite3.OperationalError("it is closed")

    def _begin(self, conn: sa.Connection, deadline: float) -> sqlite3.Connection | None:
        """Begins a write transaction. Returns None if the database is busy and there is time left to retry."""
        raw: Any = conn.connection.dbapi_connection
        self._writer.check_file()
        try:
            if not conn.info.get("writes"):
                raw.executescript(f"PRAGMA busy_timeout={_BUSY_TIMEOUT_MS}; PRAGMA journal_mode=WAL")
                conn.info["writes"] = True
            raw.execute("BEGIN IMMEDIATE")
        except sqlite3.OperationalError as error:
            if result_code(error) != sqlite3.SQLITE_BUSY or time.monotonic() > deadline:
                raise
            return None
        return raw  # type: ignore[no-any-return]

    def run_directly(self, conn: sa.Connection, statement: Statement, batch: Sequence[Values]) -> list[Row]:
        """Executes on SQLite's own cursor. For a small statement, SQLAlchemy takes ten times as long as SQLite."""
        sql, own = _compiled(statement, tuple(batch[0]))
        raw: Any = conn.connection.dbapi_connection
        return [row for values in batch for row in raw.execute(sql, {**own, **values})]

    def insert(self, table: sa.Table) -> sqlite.Insert:
        return sqlite.insert(table)

    def scrub(self) -> None:
        with self._writer.acquire() as conn:
            conn.info["writes"] = False
            conn.exec_driver_sql(f"PRAGMA busy_timeout={int(WRITE_TIMEOUT_S * 1000)}").all()
            conn.exec_driver_sql("PRAGMA wal_checkpoint(TRUNCATE)").all()

    def close(self) -> None:
        self._closed = True
        self._writer.close()
        self._reader.close()

    def _before_fork(self) -> None:
        # A child that inherits an open connection believes in locks that it does not hold, and corrupts the file.
        for shared in (self._writer, self._reader):
            shared.lock.acquire()
            if self.path:
                shared.close()

    def _after_fork(self) -> None:
        self._reader.lock.release()
        self._writer.lock.release()
