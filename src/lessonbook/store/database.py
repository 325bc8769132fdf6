"""Connections and transactions. Only this module and sqlite.py hold the drivers for SQLite and PostgreSQL."""

import sqlite3
import threading
import zlib
from collections.abc import Iterable, Iterator
from contextlib import AbstractContextManager, contextmanager, nullcontext
from dataclasses import dataclass
from functools import lru_cache
from itertools import islice
from typing import Any, cast

import sqlalchemy as sa
from sqlalchemy.dialects import sqlite

from lessonbook.errors import ClosedError, MissingExtraError, RefusedError, StoreError, UsageError
from lessonbook.forks import on_fork
from lessonbook.store.sqlite import ADVICE, WRITE_TIMEOUT_S, Query, Row, Sqlite, Statement, Values, result_code

_MAX_KEYS_PER_QUERY = 200
POSTGRES_OPTIONS = {"connect_timeout": 5, "prepare_threshold": None}
"""No prepared statements: behind PgBouncer in transaction mode, those of different clients would collide."""
_PROGRAM_LIMIT_EXCEEDED = "54000"
"""PostgreSQL's code for a value that is past one of its limits."""


def per_run[AnyStatement: Statement](statement: AnyStatement) -> AnyStatement:
    """Marks a constant statement that every run executes. On SQLite it bypasses SQLAlchemy, so True comes back as 1."""
    return cast(AnyStatement, statement.execution_options(per_run=True))


def _is_per_run(statement: Statement) -> bool:
    return "per_run" in statement.get_execution_options()


class Database:
    """Reads see committed data and never wait for a write. Writes to one scope happen one at a time."""

    def __init__(self, location: str) -> None:
        if location.startswith(("postgresql:", "postgresql+", "postgres:")):
            self._driver: Sqlite | _Postgres = _Postgres(location)
        elif "://" in location and not location.startswith("sqlite:///"):
            raise UsageError(f"A book is a file or a postgresql:// URL, not {location.split('://')[0]}://.")
        else:
            self._driver = Sqlite(location.removeprefix("sqlite:///"))
        self.name = self._driver.name
        self.path = self._driver.path
        self._transaction = threading.local()
        self._read_errors, self._write_errors = (
            _ErrorTranslator(self.name, "read"),
            _ErrorTranslator(self.name, "write"),
        )

    @contextmanager
    def read(self) -> Iterator[sa.Connection]:
        """Yields a connection, that of the enclosing write if any. Fetch all rows inside, and start no write."""
        with self._read_errors, self._connection() as conn:
            yield conn

    @contextmanager
    def write(self, scope: str, timeout: float = WRITE_TIMEOUT_S) -> Iterator[sa.Connection]:
        """Yields a transaction that is durable when the block ends. A nested one joins the outer one."""
        if conn := getattr(self._transaction, "conn", None):
            yield conn
            return
        with self._write_errors, self._driver.write(scope, timeout) as conn:
            self._transaction.conn = conn
            try:
                yield conn
            finally:
                self._transaction.conn = None

    def run(self, conn: sa.Connection, statement: Statement, *batch: Values) -> list[Row]:
        """Executes a statement with each set of values, and returns the rows as tuples."""
        if not batch:
            return []
        if isinstance(self._driver, Sqlite) and _is_per_run(statement):
            return self._driver.run_directly(conn, statement, batch)
        result = conn.execute(statement, batch)
        return list(result) if result.returns_rows else []

    def rows(self, query: Query, **values: object) -> list[Row]:
        """Like `run`, for a read."""
        with self._read_errors, self._connection() as conn:
            return self.run(conn, query, values)

    def value(self, query: Query, **values: object) -> Any:
        """Returns the first value of the first row, or None if there is no row."""
        rows = self.rows(query, **values)
        return rows[0][0] if rows else None

    def among(self, query: Query, column: sa.Column[Any], keys: Iterable[object], **values: object) -> list[Row]:
        """Returns the query's rows whose `column` holds one of the keys."""
        rows: list[Row] = []
        rest = iter(keys)
        while page := list(islice(rest, _MAX_KEYS_PER_QUERY)):
            if _is_per_run(query):
                named = {f"key{at}": key for at, key in enumerate(page)}
                rows += self.rows(_with_key_filter(query, column, len(page)), **values, **named)
            else:
                rows += self.rows(query.where(column.in_(page)), **values)
        return rows

    def insert(self, table: sa.Table) -> sqlite.Insert:
        """Returns an INSERT that has the `on_conflict_…` clauses, which both databases spell alike."""
        return self._driver.insert(table)

    def upsert(self, table: sa.Table) -> sqlite.Insert:
        """Returns an INSERT that overwrites the row with the same primary key."""
        insert = self.insert(table)
        others = {column.name: insert.excluded[column.name] for column in table.c if not column.primary_key}
        return insert.on_conflict_do_update(index_elements=list(table.primary_key), set_=others)

    def scrub(self) -> None:
        """Drops the leftover copies of deleted rows, such as those in SQLite's write-ahead log."""
        with self._write_errors:
            self._driver.scrub()

    def close(self) -> None:
        self._read_errors.is_closed = self._write_errors.is_closed = True
        self._driver.close()

    def _connection(self) -> AbstractContextManager[sa.Connection]:
        conn = getattr(self._transaction, "conn", None)
        return nullcontext(conn) if conn else self._driver.read()


@dataclass
class _ErrorTranslator:
    """A context manager that converts a driver's errors to ours, with the cause and what to do about it."""

    name: str
    verb: str
    is_closed: bool = False

    def __enter__(self) -> None:
        if self.is_closed:
            raise ClosedError(f"The book {self.name} is closed.")

    def __exit__(self, kind: object, error: BaseException | None, traceback: object) -> None:
        if isinstance(error, UnicodeEncodeError):
            raise UsageError("A text holds half a character, as when it was cut inside an emoji.") from None
        if error and isinstance(error, sa.exc.SQLAlchemyError | sqlite3.Error | OSError):
            # The driver's own error says the cause without the statement and its values.
            cause = getattr(error, "orig", None) or error
            if isinstance(error, sa.exc.DataError) or getattr(cause, "sqlstate", None) == _PROGRAM_LIMIT_EXCEEDED:
                # This must not look like an outage: retried for ever, the run would block those behind it.
                raise RefusedError(
                    f"The book {self.name} cannot hold this value: {str(cause).partition(chr(10))[0].rstrip('.')}. "
                    "Keep ids under 2,000 bytes, and null characters out of names."
                ) from error
            message = f"Cannot {self.verb} the book {self.name}: {str(cause).strip().rstrip('.')}."
            raise StoreError(f"{message} {ADVICE.get(result_code(cause), '')}".strip()) from error


@lru_cache(256)
def _with_key_filter(query: Query, column: sa.Column[Any], count: int) -> Query:
    # Given one parameter that holds a list, SQLAlchemy would write the SQL anew at every call.
    return query.where(column.in_([sa.bindparam(f"key{at}") for at in range(count)]))


class _Postgres:
    path = None

    def __init__(self, location: str) -> None:
        try:
            url = sa.make_url(location).set(drivername="postgresql+psycopg")
            self._engine = sa.create_engine(
                url, pool_pre_ping=True, hide_parameters=True, connect_args=POSTGRES_OPTIONS
            )
        except ImportError as error:
            raise MissingExtraError("PostgreSQL", "postgres") from error
        except sa.exc.ArgumentError, ValueError:
            raise UsageError("The URL is not of the form postgresql://user:password@host:port/database.") from None
        self.name = url.set(drivername="postgresql", query={}).render_as_string(hide_password=True)
        on_fork(self, in_child=lambda driver: driver._engine.dispose(close=False))

    def read(self) -> AbstractContextManager[sa.Connection]:
        return self._engine.connect()

    @contextmanager
    def write(self, scope: str, timeout: float) -> Iterator[sa.Connection]:
        with self._engine.begin() as conn:
            conn.execute(sa.select(sa.func.set_config("lock_timeout", str(int(timeout * 1000)), True)))
            conn.execute(sa.select(sa.func.pg_advisory_xact_lock(zlib.crc32(scope.encode()))))
            yield conn

    def insert(self, table: sa.Table) -> sqlite.Insert:
        from sqlalchemy.dialects import postgresql

        return postgresql.insert(table)  # type: ignore[return-value]

    def scrub(self) -> None:
        """Autovacuum does it."""

    def close(self) -> None:
        self._engine.dispose()
