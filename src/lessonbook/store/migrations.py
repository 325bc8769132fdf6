"""Creates a new book, and brings an older one up to this release's format."""

from collections.abc import Callable
from typing import NamedTuple

import orjson
import sqlalchemy as sa

from lessonbook.errors import StoreError
from lessonbook.records import digest
from lessonbook.store import trial_migration
from lessonbook.store.database import Database
from lessonbook.store.schema import (
    book_format,
    exposures,
    lessons,
    metadata,
    reflections,
    scopes,
    states,
    usage_columns,
    versions,
)

UNVETTED = "unvetted"
"""The state of a scope whose lessons were written before values were told by their source."""


class Migration(NamedTuple):
    """One step from a format to the next. `rows` also runs on each scope that is restored from an older dump."""

    rows: Callable[[sa.Connection, str], None]
    tables: Callable[[sa.Connection], None] = lambda conn: None


def _add_fields_to_lessons(conn: sa.Connection, scope: str) -> None:
    """Adds `superseded` and `merged_into`, which format 1 had only as a reason in the history."""
    new = {"check": "", "standing": False, "backtest": None, "superseded": False, "merged_into": None}
    why: dict[str, dict[str, object]] = {}
    history = sa.select(versions).filter_by(scope=scope).order_by(versions.c.lesson, versions.c.version)
    for row in conn.execute(history).all():
        change = orjson.loads(row.change)
        reason = change["reason"]
        merged_into = reason.removeprefix("merged into ") if reason.startswith("merged into ") else None
        why.setdefault(row.lesson, {"superseded": reason.startswith("superseded"), "merged_into": merged_into})
        if change["point"]["status"] != "retired":
            del why[row.lesson]
        change["point"] |= new | why.get(row.lesson, {})
        version = versions.update().filter_by(scope=scope, lesson=row.lesson, version=row.version)
        conn.execute(version.values(change=orjson.dumps(change)))
    for row in conn.execute(sa.select(lessons).filter_by(scope=scope)).all():
        point = orjson.dumps(orjson.loads(row.point) | new | why.get(row.id, {}))
        conn.execute(lessons.update().filter_by(scope=scope, id=row.id).values(point=point))


def _hash_units(conn: sa.Connection, scope: str) -> None:
    """Format 1 kept the name of a run's group in its exposures."""
    units = sa.select(exposures.c.seq, exposures.c.unit).filter_by(scope=scope).where(exposures.c.unit.is_not(None))
    if rows := [{"number": seq, "key": digest(repr(unit))} for seq, unit in conn.execute(units.distinct())]:
        of_run = exposures.update().where(exposures.c.seq == sa.bindparam("number"), exposures.c.unit.is_not(None))
        conn.execute(of_run.values(unit=sa.bindparam("key")), rows)


def _mark_reflections(conn: sa.Connection, scope: str) -> None:
    """Only a reflection on the scope's runs has `new_runs`."""
    stored = sa.select(reflections.c.number, reflections.c.result).filter_by(scope=scope)
    rows = conn.execute(stored.where(reflections.c.result.is_not(None))).all()
    numbers = [number for number, result in rows if "new_runs" in orjson.loads(result)["metadata"]]
    conn.execute(reflections.update().where(reflections.c.number.in_(numbers)).values(on_book=True))


def _to_format_2(conn: sa.Connection, scope: str) -> None:
    _add_fields_to_lessons(conn, scope)
    _hash_units(conn, scope)
    _mark_reflections(conn, scope)
    trial_migration.to_format_2(conn, scope)
    conn.execute(states.insert(), {"scope": scope, "name": UNVETTED, "value": b"1"})
    # What counting concluded is found anew, and its counts of which action came before which are no longer kept.
    conn.execute(states.delete().filter_by(scope=scope, name="conclusions"))
    if data := conn.scalar(sa.select(states.c.value).filter_by(scope=scope, name="census")):
        counts = orjson.loads(data)
        for table in (counts["runs"], counts["groups"]):
            for subject, found in table.items():
                table[subject] = {name: n for name, n in found.items() if name != "opening" and name[0] != ">"}
        conn.execute(states.update().filter_by(scope=scope, name="census").values(value=orjson.dumps(counts)))


def _add_columns(conn: sa.Connection, table: str, *names: str) -> None:
    for name in names:
        column = sa.schema.CreateColumn(metadata.tables[table].c[name]).compile(conn)
        conn.exec_driver_sql(f"ALTER TABLE {table} ADD COLUMN {column}")


def _tables_of_format_2(conn: sa.Connection) -> None:
    _add_columns(conn, "runs", "user_key", "parts")
    _add_columns(conn, "reflections", "on_book")
    usage = [column.name for column in usage_columns()]
    _add_columns(conn, "exposures", "moment", "errors", "blank", "propensity", "is_first", "grade", *usage)
    _add_columns(conn, "exposures", "expected_unfailed", "expected_passed")
    _add_columns(conn, "prompts", "saw_none", "none_chance", "is_first", "grade", *usage)
    for table, name in (("exposures", "expected_lift"), *(("prompts", n) for n in ("score", "variance", "spread"))):
        conn.exec_driver_sql(f"ALTER TABLE {table} DROP COLUMN {name}")
    conn.execute(sa.text("CREATE INDEX runs_by_user ON runs (scope, user_key)"))
    metadata.create_all(conn)


MIGRATIONS = [Migration(rows=_to_format_2, tables=_tables_of_format_2)]
"""Append only. The first takes a book from format 1 to format 2, and so on."""


def migrate(database: Database) -> None:
    latest = len(MIGRATIONS) + 1
    with database.read() as conn:
        if _version(conn, database.name, latest) == latest:
            return
    with database.write("") as conn:
        version = _version(conn, database.name, latest)  # Another process may have got here first.
        if version is None:
            metadata.create_all(conn, checkfirst=False)
        else:
            for step in MIGRATIONS[version - 1 :]:
                step.tables(conn)
                for scope in conn.scalars(sa.select(scopes.c.scope)).all():
                    step.rows(conn, scope)
        conn.execute(book_format.delete())
        conn.execute(book_format.insert(), {"version": latest})


def _version(conn: sa.Connection, name: str, latest: int) -> int | None:
    tables = set(sa.inspect(conn).get_table_names())
    if book_format.name not in tables:
        if clash := tables & set(metadata.tables) if conn.dialect.name != "sqlite" else tables:
            raise StoreError(f"{name} is another program's database: it has the table {min(clash)}. Use a new one.")
        return None
    version: int = conn.execute(sa.select(book_format.c.version)).scalar_one()
    if version > latest:
        raise StoreError(f"The book {name} has format {version}, and this release reads {latest}. Upgrade Lessonbook.")
    return version
