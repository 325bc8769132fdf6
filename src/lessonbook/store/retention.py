"""Drops the content of runs. A run's row stays, with its id, time and outcome, as do its counts."""

from collections.abc import Iterator, Sequence
from typing import NamedTuple

import sqlalchemy as sa

from lessonbook.store.database import Database
from lessonbook.store.schema import backlog_entries, bodies, parts, run_words, runs

_PAGE_SIZE = 5000


class RunSize(NamedTuple):
    seq: int
    id: str
    change: int
    timestamp: float
    """When it started or, for a conversation, when its latest turn was stored."""
    size: int


def untrimmed_runs(database: Database, scope: str) -> Iterator[RunSize]:
    """Yields the runs that still have their content, the last stored first."""
    later = sa.select(sa.func.coalesce(sa.func.sum(sa.func.length(parts.c.body)), 0)).where(parts.c.seq == runs.c.seq)
    size = sa.func.length(bodies.c.body) + later.scalar_subquery()
    latest = sa.select(parts.c.timestamp).where(parts.c.seq == runs.c.seq, parts.c.number == runs.c.parts)
    active = sa.func.coalesce(latest.where(parts.c.number > 0).scalar_subquery(), runs.c.timestamp)
    query = sa.select(runs.c.seq, runs.c.id, runs.c.change, active, size)
    page_query = query = query.join_from(runs, bodies).where(runs.c.scope == scope).order_by(runs.c.seq.desc())
    while True:
        with database.read() as conn:
            page = [RunSize(*row) for row in conn.execute(page_query.limit(_PAGE_SIZE))]
        if not page:
            return
        yield from page
        page_query = query.where(runs.c.seq < page[-1].seq)


def drop_bodies(conn: sa.Connection, numbers: Sequence[int]) -> None:
    for table in (bodies, parts, run_words, backlog_entries):
        conn.execute(table.delete().where(table.c.seq.in_(numbers)))
    conn.execute(runs.update().where(runs.c.seq.in_(numbers)).values(task="", feedback=None))
