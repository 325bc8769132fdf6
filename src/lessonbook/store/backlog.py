"""The backlog of LLM reflection: which runs the model has read or has yet to read, and its remarks on them."""

import time
from collections.abc import Callable, Collection, Sequence
from typing import Any, NamedTuple

import sqlalchemy as sa

from lessonbook.records import LIVE
from lessonbook.store.database import Database
from lessonbook.store.schema import backlog_entries, bodies, evidence, lessons, remarks, runs

PASSED, UNKNOWN = "passed", "unknown"
"""The kinds of run in which there is no failure to explain."""
_READ = "read"
"""The topic of an empty remark on each run that has been read, which finds those runs without a scan."""
_EXPLAINED = "explained"
"""The topic of an empty remark on each failed run that a lesson's check accounts for."""
_JUDGED = "judged"
"""The topic of a remark that says how long a run was when it was judged."""
_PAGE_SIZE = 500
_MAX_LOOK_BACK_ROWS = 2000
"""The cap on the finished entries that a query reads, so that its cost does not grow with the book."""


class BacklogEntry(NamedTuple):
    """A run in the backlog. `kind` is `PASSED`, `UNKNOWN`, or a hash shared by runs that failed alike."""

    seq: int
    change: int
    group_key: str
    kind: str
    failed: bool
    notes: int
    waiting: bool = True
    """True until it has been read, or found not to need reading."""
    read_at: float | None = None
    attempts: int = 0
    """How often the model failed on this run alone."""


class Citation(NamedTuple):
    """A remark, with one of the runs that it cites."""

    id: str
    remark: str
    seq: int
    run: str
    group_key: str


_ENTRIES = sa.select(*(backlog_entries.c[name] for name in BacklogEntry._fields))
# The kind of a failure or a note is in hex digits. As a range, unlike `!=`, this skips the other kinds in an index.
_FAILED_OR_NOTED = backlog_entries.c.kind < min(PASSED, UNKNOWN)
_LAST_PASS = _ENTRIES.filter_by(scope=sa.bindparam("scope"), kind=PASSED, group_key=sa.bindparam("group"))
_LAST_PASS = _LAST_PASS.order_by(backlog_entries.c.seq.desc()).limit(1)


class BacklogStore:
    def __init__(self, database: Database) -> None:
        self._db = database

    def cursor(self, scope: str) -> int:
        """Returns the number of the scope's last change that has been added to the backlog."""
        with self._db.read() as conn:
            return conn.scalar(sa.select(sa.func.max(backlog_entries.c.change)).filter_by(scope=scope)) or 0

    def is_behind(self, scope: str) -> bool:
        """Returns whether a run has yet to be added to the backlog. A trimmed run never will be."""
        query = sa.select(runs.c.seq).join_from(runs, bodies)
        query = query.where(runs.c.scope == scope, runs.c.change > self.cursor(scope))
        with self._db.read() as conn:
            return conn.scalar(query.limit(1)) is not None

    def file(self, conn: sa.Connection, scope: str, entries: Sequence[BacklogEntry]) -> None:
        """Adds or updates the entries whose runs still exist."""
        present = self._existing_runs(conn, [entry.seq for entry in entries])
        if rows := [entry._asdict() | {"scope": scope} for entry in entries if entry.seq in present]:
            conn.execute(self._db.upsert(backlog_entries), rows)

    def mark(self, scope: str, numbers: Collection[int], **values: Any) -> None:
        """Sets columns on the entries of these runs."""
        ordered = sorted(numbers)
        for start in range(0, len(ordered), _PAGE_SIZE):
            with self._db.write(scope) as conn:
                conn.execute(
                    backlog_entries.update()
                    .where(backlog_entries.c.seq.in_(ordered[start : start + _PAGE_SIZE]))
                    .values(values)
                )

    def mark_read(self, scope: str, numbers: list[int]) -> None:
        with self._db.write(scope) as conn:
            self.mark(scope, numbers, waiting=False, read_at=time.time())
            self._flag(conn, scope, numbers, _READ, lesson="")

    def mark_explained(self, scope: str, lesson: str, numbers: list[int]) -> None:
        with self._db.write(scope) as conn:
            self._flag(conn, scope, numbers, _EXPLAINED, lesson)

    def mark_judged(self, conn: sa.Connection, scope: str, seq: int, length: int) -> None:
        self.remark(conn, scope, [seq], id="", topic=_JUDGED, lesson="", remark=str(length))

    def judged_lengths(self, numbers: Collection[int]) -> dict[int, int]:
        query = sa.select(remarks.c.seq, remarks.c.remark).filter_by(topic=_JUDGED)
        with self._db.read() as conn:
            return {seq: int(length) for seq, length in conn.execute(query.where(remarks.c.seq.in_(list(numbers))))}

    def explained(self, scope: str, since: int) -> set[int]:
        """Returns the recent runs that a live lesson accounts for."""
        query = sa.select(backlog_entries.c.seq).where(_is_recent_or_read(scope, since))
        with self._db.read() as conn:
            return set(conn.scalars(query.where(backlog_entries.c.seq.in_(_explained(scope)))))

    def numbered(self, numbers: Collection[int]) -> list[BacklogEntry]:
        return self._entries(_ENTRIES.where(backlog_entries.c.seq.in_(list(numbers))))

    def failed_or_noted(self, scope: str, since: int) -> list[BacklogEntry]:
        """Returns the runs that failed or have a note and are waiting, recent or read."""
        waiting = self._entries(_ENTRIES.filter_by(scope=scope, waiting=True).where(_FAILED_OR_NOTED))
        found = waiting + self._entries(_ENTRIES.where(_is_recent_or_read(scope, since), _FAILED_OR_NOTED))
        return list(set(found))

    def passes(self, scope: str, limit: int) -> list[BacklogEntry]:
        """Returns the latest passing run of each of the latest `limit` groups."""
        query = sa.select(backlog_entries.c.seq, backlog_entries.c.group_key).filter_by(
            scope=scope, waiting=False, kind=PASSED
        )
        recent = query.order_by(backlog_entries.c.seq.desc()).limit(_MAX_LOOK_BACK_ROWS).subquery()
        latest = sa.func.max(recent.c.seq)
        numbers = sa.select(latest).group_by(recent.c.group_key).order_by(latest.desc()).limit(limit)
        return self._entries(_ENTRIES.where(backlog_entries.c.seq.in_(numbers)))

    def last_pass(self, scope: str, group: str) -> BacklogEntry | None:
        return next(iter(self._entries(_LAST_PASS, scope=scope, group=group)), None)

    def unjudged(self, scope: str, limit: int) -> list[BacklogEntry]:
        query = _ENTRIES.filter_by(scope=scope, waiting=True, kind=UNKNOWN)
        return self._entries(query.order_by(backlog_entries.c.attempts, backlog_entries.c.seq.desc()).limit(limit))

    def count_waiting(self, scope: str, *, unknown: bool) -> int:
        query = sa.select(sa.func.count()).select_from(backlog_entries).filter_by(scope=scope, waiting=True)
        with self._db.read() as conn:
            return conn.scalar(query if unknown else query.where(_FAILED_OR_NOTED)) or 0

    def coverage(self, scope: str) -> float | None:
        """Returns the share of failed runs that the model has read, or that a live lesson's check accounts for."""
        is_covered = backlog_entries.c.read_at.is_not(None) | backlog_entries.c.seq.in_(_explained(scope))
        query = sa.select(sa.func.count(), sa.func.count().filter(is_covered)).select_from(backlog_entries)
        with self._db.read() as conn:
            failed, covered = conn.execute(query.filter_by(scope=scope, failed=True)).one()
        return float(covered / failed) if failed else None

    def has_remarks(self, scope: str) -> bool:
        with self._db.read() as conn:
            return conn.scalar(sa.select(remarks.c.seq).filter_by(scope=scope).limit(1)) is not None

    def remark(self, conn: sa.Connection, scope: str, cited: list[int], **row: str) -> None:
        """Stores a remark on the cited runs, unless one of them has been forgotten meanwhile."""
        if cited and self._existing_runs(conn, cited) == set(cited):
            conn.execute(self._db.upsert(remarks), [row | {"scope": scope, "seq": seq} for seq in set(cited)])

    def citations(self, scope: str, topic: str) -> list[Citation]:
        query = sa.select(remarks.c.id, remarks.c.remark, runs.c.seq, runs.c.id, backlog_entries.c.group_key)
        query = query.join_from(remarks, runs).join(backlog_entries, backlog_entries.c.seq == runs.c.seq)
        query = query.where(remarks.c.scope == scope, remarks.c.topic == topic)
        query = query.order_by(runs.c.seq.desc(), remarks.c.id).limit(_MAX_LOOK_BACK_ROWS)
        with self._db.read() as conn:
            return [Citation(*row) for row in conn.execute(query)]

    def clear(self, conn: sa.Connection, scope: str, topic: str) -> None:
        conn.execute(remarks.delete().filter_by(scope=scope, topic=topic))

    def rewrite(self, conn: sa.Connection, scope: str, topics: Collection[str], change: Callable[[str], str]) -> None:
        """Changes the remarks under these topics in place."""
        rows = sa.select(remarks.c.remark).filter_by(scope=scope).where(remarks.c.topic.in_(list(topics)))
        for old in conn.scalars(rows.distinct()).all():
            if (new := change(old)) != old:
                conn.execute(remarks.update().filter_by(scope=scope, remark=old).values(remark=new))

    def withdraw(self, conn: sa.Connection, seq: int, lessons: Collection[str]) -> None:
        """Deletes the remarks on a run, and removes it from the evidence for these lessons."""
        conn.execute(remarks.delete().filter_by(seq=seq).where(remarks.c.topic != _JUDGED))
        conn.execute(evidence.delete().where(evidence.c.seq == seq, evidence.c.lesson.in_(list(lessons))))

    def _flag(self, conn: sa.Connection, scope: str, numbers: list[int], topic: str, lesson: str) -> None:
        row = {"scope": scope, "id": "", "topic": topic, "lesson": lesson, "remark": ""}
        if rows := [row | {"seq": seq} for seq in self._existing_runs(conn, numbers)]:
            conn.execute(self._db.upsert(remarks), rows)

    def _existing_runs(self, conn: sa.Connection, numbers: list[int]) -> set[int]:
        return set(conn.scalars(sa.select(runs.c.seq).where(runs.c.seq.in_(numbers))))

    def _entries(self, query: sa.Select[Any], **values: str) -> list[BacklogEntry]:
        with self._db.read() as conn:
            return list(map(BacklogEntry._make, conn.execute(query, values).all()))


def _explained(scope: str) -> sa.Select[int]:
    live = sa.select(lessons.c.id).where(lessons.c.scope == scope, lessons.c.status.in_(LIVE))
    return sa.select(remarks.c.seq).filter_by(scope=scope, topic=_EXPLAINED).where(remarks.c.lesson.in_(live))


def _is_recent_or_read(scope: str, since: int) -> sa.ColumnElement[bool]:
    """Matches the runs that have been read, or were added after the change `since` or shortly before it."""
    recent = sa.select(backlog_entries.c.seq).where(
        backlog_entries.c.scope == scope, backlog_entries.c.change > since - _MAX_LOOK_BACK_ROWS
    )
    read = sa.select(remarks.c.seq).filter_by(scope=scope, topic=_READ)
    return backlog_entries.c.seq.in_(sa.union_all(recent.correlate(None), read))
