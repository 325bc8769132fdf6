"""The spans of live traces, kept for a while so that a late one can complete its run."""

import time
import zlib
from collections.abc import Iterable
from typing import NamedTuple

import sqlalchemy as sa

from lessonbook.records import digest
from lessonbook.store.database import Database
from lessonbook.store.schema import live_traces, spans


def _of_trace(table: sa.Table) -> sa.ColumnElement[bool]:
    return (table.c.scope == sa.bindparam("in_scope")) & (table.c.trace == sa.bindparam("of_trace"))


_STANDING = sa.select(live_traces.c.rooted, live_traces.c.told, live_traces.c.seq).where(_of_trace(live_traces))
_DIGESTS = sa.select(spans.c.digest).where(_of_trace(spans))
_BODIES = sa.select(spans.c.body).where(_of_trace(spans))
_ADD_TRACE, _ADD_SPAN = live_traces.insert(), spans.insert()
_REVISE = live_traces.update().where(_of_trace(live_traces))


class PendingTrace(NamedTuple):
    """The spans of a trace, and the number of the run that was made of fewer of them."""

    bodies: list[bytes]
    seq: int | None


class SpanStore:
    def __init__(self, database: Database) -> None:
        self._db = database

    def add(self, conn: sa.Connection, scope: str, trace: str, bodies: Iterable[bytes], rooted: bool) -> bool:
        """Stores the spans that are new, and tells whether the trace's root has come by now."""
        key, where = {"scope": scope, "trace": trace}, {"in_scope": scope, "of_trace": trace}
        known = {name for (name,) in self._db.run(conn, _DIGESTS, where)}
        rooted = rooted or bool(self._db.value(_STANDING, **where))
        if new := {name: body for body in bodies if (name := digest(body)) not in known}:
            news = {"rooted": rooted, "told": False, "heard": time.time()}
            self._db.run(conn, _REVISE if known else _ADD_TRACE, (where if known else key) | news)
            self._db.run(
                conn, _ADD_SPAN, *(key | {"digest": name, "body": zlib.compress(new[name], 1)} for name in new)
            )
        return rooted

    def untold(self, conn: sa.Connection, scope: str, trace: str) -> PendingTrace | None:
        where = {"in_scope": scope, "of_trace": trace}
        for _, told, seq in self._db.run(conn, _STANDING, where):
            if not told:
                return PendingTrace([zlib.decompress(body) for (body,) in self._db.run(conn, _BODIES, where)], seq)
        return None

    def told(self, conn: sa.Connection, scope: str, trace: str, seq: int | None, opening: str | None) -> None:
        """Ties the spans to their run, so that erasing it erases them."""
        self._db.run(
            conn, _REVISE, {"in_scope": scope, "of_trace": trace, "told": True, "seq": seq, "opening": opening}
        )

    def give_up(self, conn: sa.Connection, scope: str, trace: str) -> None:
        """The trace waits no longer, unless another span comes."""
        self._db.run(conn, _REVISE, {"in_scope": scope, "of_trace": trace, "told": True})

    def drop(self, conn: sa.Connection, scope: str, trace: str) -> None:
        conn.execute(live_traces.delete().filter_by(scope=scope, trace=trace))

    def runs_opening(self, conn: sa.Connection, scope: str, opening: str, limit: int) -> list[int]:
        """The latest runs that were made of single requests with this task."""
        query = sa.select(live_traces.c.seq).filter_by(scope=scope, opening=opening)
        return list(set(conn.scalars(query.order_by(live_traces.c.heard.desc()).limit(limit))))

    def quiet(self, seconds: float, limit: int) -> list[tuple[str, str]]:
        """The scope and id of traces that wait to be told, and have had no span for this long."""
        query = sa.select(live_traces.c.scope, live_traces.c.trace).where(_older(seconds, told=False))
        with self._db.read() as conn:
            return [(scope, trace) for scope, trace in conn.execute(query.order_by(live_traces.c.heard).limit(limit))]

    def expire(self, seconds: float) -> None:
        with self._db.write("") as conn:
            conn.execute(live_traces.delete().where(_older(seconds, told=True)))


def _older(seconds: float, *, told: bool) -> sa.ColumnElement[bool]:
    return (live_traces.c.told == told) & (live_traces.c.heard <= time.time() - seconds)
