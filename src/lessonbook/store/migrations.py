"""Creates a new book, and brings an older one up to this release's format."""

from collections.abc import Callable
from typing import NamedTuple

import orjson
import sqlalchemy as sa

from lessonbook.errors import StoreError
from lessonbook.store.database import Database
from lessonbook.store.schema import book_format, lessons, metadata, scopes, versions


class Migration(NamedTuple):
    """One step from a format to the next. `rows` also runs on each scope that is restored from an older dump."""

    rows: Callable[[sa.Connection, str], None]
    tables: Callable[[sa.Connection], None] = lambda conn: None


def _record_why_lessons_were_retired(conn: sa.Connection, scope: str) -> None:
    """Adds `superseded` and `merged_into`, which format 1 had only as a reason in the history."""
    why: dict[str, dict[str, object]] = {}
    history = sa.select(versions).filter_by(scope=scope).order_by(versions.c.lesson, versions.c.version)
    for row in conn.execute(history).all():
        change = orjson.loads(row.change)
        if change["point"]["status"] != "retired":
            why.pop(row.lesson, None)
            continue
        reason = change["reason"]
        merged_into = reason.removeprefix("merged into ") if reason.startswith("merged into ") else None
        why.setdefault(row.lesson, {"superseded": reason.startswith("superseded"), "merged_into": merged_into})
        change["point"] |= why[row.lesson]
        version = versions.update().filter_by(scope=scope, lesson=row.lesson, version=row.version)
        conn.execute(version.values(change=orjson.dumps(change)))
    for row in conn.execute(sa.select(lessons).filter_by(scope=scope, status="retired")).all():
        point = orjson.dumps(orjson.loads(row.point) | why.get(row.id, {}))
        conn.execute(lessons.update().filter_by(scope=scope, id=row.id).values(point=point))


MIGRATIONS = [Migration(rows=_record_why_lessons_were_retired)]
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
