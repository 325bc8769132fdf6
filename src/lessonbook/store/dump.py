"""A book's rows as lines of JSON, and back: a header, a line for each row, and a checksum."""

import base64
import hashlib
from collections import Counter
from collections.abc import Callable, Generator, Iterable, Iterator, Mapping, Sequence
from contextlib import ExitStack, closing, contextmanager
from typing import Any

import orjson
import sqlalchemy as sa

from lessonbook.errors import LogError, NotFoundError, UsageError
from lessonbook.records import new_id
from lessonbook.store import schema
from lessonbook.store.database import Database
from lessonbook.store.migrations import MIGRATIONS

DUMP_PREFIX = '{"lessonbook":"dump",'
"""How every dump begins."""
_BATCH_ROWS, _BATCH_CHARS = 500, 8_000_000

_REBUILT = {"run_words", "vectors", "leases"}
"""Tables that a dump leaves out, since their rows are made again when needed."""

Row = dict[str, Any]
Renumber = Callable[[sa.Connection, str, Mapping[int, int]], None]
"""Rewrites run numbers, given a map from old to new, inside a scope's states, which are opaque to the store."""


def dump(database: Database, scope: str | None, counts: Counter[str]) -> Generator[bytes]:
    """Yields a consistent snapshot of one scope, or of all, as lines. Counts each table's rows in `counts`."""
    checksum = hashlib.sha256()
    with _consistent_read(database) as conn:
        for record in _records(conn, scope):
            line = orjson.dumps(record, default=_encode_bytes)
            checksum.update(line)
            if "table" in record:
                counts[record["table"]] += 1
            yield line + b"\n"
    yield orjson.dumps({"sha256": checksum.hexdigest()}) + b"\n"


def restore(database: Database, lines: Iterable[str], rename: str | None, renumber: Renumber) -> Counter[str]:
    """Stores all of a dump or none of it, and counts the rows of each table. `rename` renames its one scope."""
    records = _verified_records(lines)
    header = next(records)[1]
    names = _scope_names(header, rename)
    with database.write(next(iter(names.values()), "")) as conn:
        for scope in names.values():
            if any(conn.execute(_rows(table, scope).limit(1)).first() for table in _tables().values()):
                raise UsageError(
                    f"The scope {scope!r} of {database.name} holds data already, so nothing was restored. "
                    "Use another book or another name for the scope, or forget the scope first."
                )
        loader = _Loader(conn, names)
        for number, record, size in records:
            try:
                row = loader.read(record)
            except AttributeError, KeyError, TypeError, ValueError:
                raise _damaged(f"line {number:,} is not a row of a book") from None
            loader.add(record["table"], row, size)
        loader.flush()
        for scope in names.values():
            for step in MIGRATIONS[header["format"] - 1 :]:
                step.rows(conn, scope)
            renumber(conn, scope, loader.numbers)
    return loader.counts


def _tables() -> dict[str, sa.Table]:
    """Returns the tables with a scope's data, each after those it refers to. Tokens and spend are left out."""
    tables = [schema.scopes, *schema.metadata.sorted_tables]
    return {
        table.name: table for table in tables if table.name not in _REBUILT and {"scope", "seq"} & {*table.c.keys()}
    }


def _columns(table: sa.Table) -> list[sa.Column[Any]]:
    """Returns the columns to dump. Generated ones are left out, except a run's number, which ties its rows."""
    own = None if table is schema.runs else table.autoincrement_column
    return [column for column in table.c if column is not own and column is not schema.scopes.c.epoch]


def _defaults(table: sa.Table) -> Row:
    return {
        column.name: column.type.python_type(column.server_default.arg)
        for column in table.c
        if isinstance(column.server_default, sa.DefaultClause)
    }


def _rows(table: sa.Table, scope: str) -> sa.Select[Any]:
    query = sa.select(*_columns(table))
    if "scope" not in table.c:
        query = query.join_from(table, schema.runs).where(schema.runs.c.scope == scope).order_by(schema.runs.c.seq)
        return query.order_by(*(column for column in table.primary_key if column.name != "seq"))
    return query.where(table.c.scope == scope).order_by(*table.primary_key)


@contextmanager
def _consistent_read(database: Database) -> Iterator[sa.Connection]:
    """Yields a connection with a consistent view, which blocks no other reader."""
    with ExitStack() as stack:
        if database.path:
            database = stack.enter_context(closing(Database(str(database.path))))
        conn = stack.enter_context(database.read())
        if database.path:
            conn.exec_driver_sql("BEGIN")
        elif conn.dialect.name == "postgresql":
            conn.execution_options(isolation_level="REPEATABLE READ")
        yield conn


def _records(conn: sa.Connection, scope: str | None) -> Iterator[Row]:
    tables = _tables().values()
    names = sorted(conn.scalars(sa.union(*(sa.select(table.c.scope) for table in tables if "scope" in table.c))))
    if scope is not None and scope not in names:
        raise NotFoundError(f"The book has no scope {scope!r}. Check its name.")
    names = names if scope is None else [scope]
    yield {"lessonbook": "dump", "format": len(MIGRATIONS) + 1, "scopes": names}
    for name in names:
        for table in tables:
            with conn.execute(_rows(table, name).execution_options(yield_per=100)) as rows:
                keys = [str(key) for key in rows.keys()]  # noqa: SIM118  It is no dict.
                yield from ({"table": table.name, "row": dict(zip(keys, row, strict=True))} for row in rows)


def _encode_bytes(value: bytes) -> object:
    try:
        return value.decode()
    except UnicodeDecodeError:
        return {"base64": base64.b64encode(value).decode()}


def _decode_value(value: Any, kind: type[Any], nullable: bool | None) -> Any:
    if kind is bytes and value is not None:
        return value.encode() if isinstance(value, str) else base64.b64decode(value["base64"], validate=True)
    if type(value) is not kind and not (value is None and nullable):
        raise TypeError
    if kind is int and value and value.bit_length() > 63:
        raise ValueError
    return value


def _verified_records(lines: Iterable[str]) -> Iterator[tuple[int, Any, int]]:
    """Yields the number, record and size of each line, and raises unless a correct checksum comes last."""
    checksum = hashlib.sha256()
    filled = ((number, text) for number, line in enumerate(lines, 1) if (text := line.strip()))
    for index, (number, line) in enumerate(filled):
        if not index and not line.startswith(DUMP_PREFIX):
            raise LogError("it is not a dump of a book. To read an agent's log, import it.")
        try:
            record = orjson.loads(line)
        except orjson.JSONDecodeError:
            raise _damaged(f"line {number:,} is not JSON") from None
        if index and isinstance(record, dict) and "sha256" in record:
            if record["sha256"] != checksum.hexdigest() or next(filled, None):
                raise _damaged("lines were changed, added or removed after it was written")
            return
        checksum.update(line.encode())
        yield number, record, len(line)
    raise _damaged("it is empty, or its end is missing")


def _scope_names(header: Row, rename: str | None) -> dict[str, str]:
    """Validates the header, and maps each scope of the dump to its name in this book."""
    version, names, latest = header.get("format"), header.get("scopes"), len(MIGRATIONS) + 1
    if not isinstance(version, int) or not isinstance(names, list) or not all(isinstance(name, str) for name in names):
        raise _damaged("its first line lacks the format or the scopes")
    if not 1 <= version <= latest:
        raise LogError(f"it has format {version}, and this release reads 1 to {latest}. Upgrade Lessonbook.")
    if rename is not None and len(names) != 1:
        raise UsageError(f"Only a dump of one scope can be renamed, and this has {len(names)}. Export one scope.")
    return {name: rename or name for name in names}


def _damaged(cause: str) -> LogError:
    return LogError(f"{cause}. Nothing was restored; export the book again.")


class _Loader:
    """Inserts rows in batches. The database numbers the runs, so no number clashes and its sequences stay right."""

    def __init__(self, conn: sa.Connection, names: dict[str, str]) -> None:
        self.counts: Counter[str] = Counter()
        self._conn, self._names, self._tables = conn, names, _tables()
        self._columns = {
            name: [(column.name, column.type.python_type, column.nullable) for column in _columns(table)]
            for name, table in self._tables.items()
        }
        self._defaults = {name: _defaults(table) for name, table in self._tables.items()}
        self.numbers: dict[int, int] = {}
        self._table, self._size = "", 0
        self._batch: list[Row] = []

    def read(self, record: Row) -> Row:
        given, columns = self._defaults[record["table"]] | record["row"], self._columns[record["table"]]
        # An older format lacks the columns that were added since, which have a default or may be null.
        row = {name: _decode_value(given.get(name), kind, nullable) for name, kind, nullable in columns}
        return row | {"scope": self._names[row["scope"]]} if "scope" in row else row

    def add(self, table: str, row: Row, size: int) -> None:
        if table != self._table or len(self._batch) >= _BATCH_ROWS or self._size >= _BATCH_CHARS:
            self.flush()
        self._table, self._size = table, self._size + size
        self._batch.append(row)
        self.counts[table] += 1

    def flush(self) -> None:
        rows, self._batch, self._size = self._batch, [], 0
        try:
            if rows:
                self._insert(self._tables[self._table], rows)
        except sa.exc.IntegrityError:
            raise _damaged(f"a row of {self._table} is there twice") from None

    def _insert(self, table: sa.Table, rows: Sequence[Row]) -> None:
        if table is schema.runs:
            old = {(row["scope"], row["id"]): row.pop("seq") for row in rows}
            added = self._conn.execute(table.insert().returning(table.c.scope, table.c.id, table.c.seq), rows)
            self.numbers |= {old[scope, id]: seq for scope, id, seq in added}
            return
        for row in rows:
            if table is schema.scopes:
                row["epoch"] = new_id()  # Invalidates the lessons that any process has cached for this scope.
            elif row.get("seq") is not None:  # A trace that is still arriving has no run yet.
                if row["seq"] not in self.numbers:
                    raise _damaged(f"a row of {table.name} belongs to a run that is missing")
                row["seq"] = self.numbers[row["seq"]]
        self._conn.execute(table.insert(), rows)
