"""The spans of live traces, kept for a while so that a late one can complete its run."""

import time
import zlib
from collections.abc import Iterable
from typing import NamedTuple

import sqlalchemy as sa

from lessonbook.records import digest
from lessonbook.store.database import Database
from lessonbook.store.schema import live_traces, spans
from lessonbook.store.sqlite import Query


def _of_trace(table: sa.Table) -> sa.ColumnElement[bool]:
    return (table.c.scope == sa.bindparam("in_scope")) & (table.c.trace == sa.bindparam("of_trace"))


_TRACE_STATE = sa.select(live_traces.c.rooted, live_traces.c.told, live_traces.c.seq).where(_of_trace(live_traces))
_PART = "part"
"""In place of a digest, it marks the row that holds what the trace was converted to."""
_IS_PART = spans.c.digest == _PART
_PARTS = sa.select(live_traces.c.trace, live_traces.c.seq, spans.c.body).join_from(live_traces, spans).where(_IS_PART)
_DIGESTS = sa.select(spans.c.digest).where(_of_trace(spans))
_BODIES = sa.select(spans.c.body).where(_of_trace(spans), ~_IS_PART)
_ADD_TRACE, _ADD_SPAN = live_traces.insert(), spans.insert()
_REVISE = live_traces.update().where(_of_trace(live_traces))


class PendingTrace(NamedTuple):
    """The spans of a trace, and the number of the run that its earlier spans were converted to, if any."""

    bodies: list[bytes]
    seq: int | None


class KeptPart(NamedTuple):
    """What a trace was converted to, and the number of the run that this is a part of."""

    trace: str
    seq: int
    body: bytes


class SpanStore:
    def __init__(self, database: Database) -> None:
        self._db = database

    def add(self, conn: sa.Connection, scope: str, trace: str, bodies: Iterable[bytes], rooted: bool) -> bool:
        """Stores the spans that are new, and returns whether the trace's root span has arrived by now."""
        key, where = {"scope": scope, "trace": trace}, {"in_scope": scope, "of_trace": trace}
        known = {name for (name,) in self._db.run(conn, _DIGESTS, where)}
        rooted = rooted or bool(self._db.value(_TRACE_STATE, **where))
        if new := {name: body for body in bodies if (name := digest(body)) not in known}:
            state = {"rooted": rooted, "told": False, "heard": time.time()}
            self._db.run(conn, _REVISE if known else _ADD_TRACE, (where if known else key) | state)
            self._db.run(
                conn, _ADD_SPAN, *(key | {"digest": name, "body": zlib.compress(new[name], 1)} for name in new)
            )
        return rooted

    def unconverted(self, conn: sa.Connection, scope: str, trace: str) -> PendingTrace | None:
        """Returns the trace if it has spans that have not been converted to a run, and else None."""
        where = {"in_scope": scope, "of_trace": trace}
        for _, converted, seq in self._db.run(conn, _TRACE_STATE, where):
            if not converted:
                return PendingTrace([zlib.decompress(body) for (body,) in self._db.run(conn, _BODIES, where)], seq)
        return None

    def keep_part(self, conn: sa.Connection, scope: str, trace: str, seq: int, body: bytes) -> None:
        """Marks the trace as converted, and ties it to its run, so that erasing the run erases the spans."""
        key, where = {"scope": scope, "trace": trace}, {"in_scope": scope, "of_trace": trace}
        if self._db.rows(_TRACE_STATE, **where):
            self._db.run(conn, _REVISE, where | {"told": True, "seq": seq})
        else:
            self._db.run(conn, _ADD_TRACE, key | {"rooted": True, "told": True, "seq": seq, "heard": time.time()})
        conn.execute(spans.delete().filter_by(**key, digest=_PART))
        self._db.run(conn, _ADD_SPAN, key | {"digest": _PART, "body": zlib.compress(body, 1)})

    def set_opening(self, conn: sa.Connection, scope: str, trace: str, opening: str | None) -> None:
        """Sets what the next trace of the conversation finds this one by. Only the latest has that."""
        self._db.run(conn, _REVISE, {"in_scope": scope, "of_trace": trace, "opening": opening})

    def parts_with(self, conn: sa.Connection, scope: str, opening: str, limit: int) -> list[KeptPart]:
        """Returns the parts with this opening, the latest first."""
        query = _PARTS.where(live_traces.c.scope == scope, live_traces.c.opening == opening)
        return _kept(conn, query.order_by(live_traces.c.heard.desc()).limit(limit))

    def parts_of(self, conn: sa.Connection, seq: int) -> list[KeptPart]:
        return _kept(conn, _PARTS.where(live_traces.c.seq == seq))

    def give_up(self, conn: sa.Connection, scope: str, trace: str) -> None:
        """Stops trying to convert the trace, unless another span arrives."""
        self._db.run(conn, _REVISE, {"in_scope": scope, "of_trace": trace, "told": True})

    def drop(self, conn: sa.Connection, scope: str, trace: str) -> None:
        conn.execute(live_traces.delete().filter_by(scope=scope, trace=trace))

    def idle(self, seconds: float, limit: int) -> list[tuple[str, str]]:
        """Returns the scope and id of the unconverted traces that have had no new span for this long."""
        query = sa.select(live_traces.c.scope, live_traces.c.trace).where(_idle_for(seconds, converted=False))
        with self._db.read() as conn:
            return [(scope, trace) for scope, trace in conn.execute(query.order_by(live_traces.c.heard).limit(limit))]

    def expire(self, seconds: float) -> None:
        """Drops the spans of idle traces. What they were converted to stays until their whole conversation is idle."""
        is_idle, other = _idle_for(seconds, converted=True), live_traces.alias()
        goes_on = sa.exists().where(other.c.seq == live_traces.c.seq, other.c.heard > time.time() - seconds)
        idle = sa.select(live_traces.c.scope, live_traces.c.trace).where(is_idle)
        with self._db.write("") as conn:
            conn.execute(live_traces.delete().where(is_idle, ~goes_on))
            conn.execute(spans.delete().where(~_IS_PART, sa.tuple_(spans.c.scope, spans.c.trace).in_(idle)))


def _kept(conn: sa.Connection, query: Query) -> list[KeptPart]:
    return [KeptPart(row.trace, row.seq, zlib.decompress(row.body)) for row in conn.execute(query)]


def _idle_for(seconds: float, *, converted: bool) -> sa.ColumnElement[bool]:
    return (live_traces.c.told == converted) & (live_traces.c.heard <= time.time() - seconds)
