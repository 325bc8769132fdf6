"""Lessons, every version of them, and the runs that support them."""

from collections.abc import Callable, Iterable
from datetime import datetime
from typing import Any

import sqlalchemy as sa

from lessonbook.errors import NotFoundError
from lessonbook.records import Change, LearningPoint, new_id, now
from lessonbook.store.database import Database, per_run
from lessonbook.store.schema import evidence, lessons, metadata, scopes, versions
from lessonbook.store.scopes import ScopeStore

_REVISION = per_run(sa.select(scopes.c.epoch, scopes.c.revision).where(scopes.c.scope == sa.bindparam("scope")))
_POINTS = sa.select(lessons.c.point).where(lessons.c.scope == sa.bindparam("scope"))
_CHANGED = _POINTS.where(lessons.c.revision > sa.bindparam("revision")).order_by(lessons.c.revision)
_ONE = _POINTS.where(lessons.c.id == sa.bindparam("id"))
_WITH_HISTORY = _ONE.add_columns(lessons.c.wording, lessons.c.created)
_ALL = _POINTS.order_by(lessons.c.created)
_BY_ORIGIN = _POINTS.where(lessons.c.origin == sa.bindparam("origin"))
_ADD_VERSION = versions.insert()
_COMPUTED = {"relevance": None, "effectiveness": None, "applications": 0}
_FROM_SINGLE_RUNS: dict[str, Any] = {"examples": [], "evidence": [], "worked": None}


class LessonStore:
    def __init__(self, database: Database, scopes: ScopeStore) -> None:
        self._db = database
        self._scopes = scopes
        self._upsert = database.upsert(lessons)
        self._add_evidence = database.insert(evidence).on_conflict_do_nothing()

    def save(
        self,
        conn: sa.Connection,
        scope: str,
        point: LearningPoint,
        *,
        by: str,
        reason: str,
        same_trial: bool = False,
        at: datetime | None = None,
    ) -> LearningPoint:
        """Stores the point as the next version of its lesson. Read what it is based on in the same transaction.

        A new wording, or a return from retirement, starts a new trial unless `same_trial` is set.
        """
        stored, wording, created = next(iter(self._db.rows(_WITH_HISTORY, scope=scope, id=point.id)), (None, 0, 0))
        old = LearningPoint.model_validate_json(stored) if stored else None
        version = old.version + 1 if old else 1
        point = point.model_copy(update=_COMPUTED | {"id": point.id or new_id()[:10], "version": version})
        if point.status != "retired":
            point = point.model_copy(update={"superseded": False, "merged_into": None})
        revision, _ = self._scopes.advance(conn, scope, revision=1)
        values = {
            "scope": scope,
            "id": point.id,
            "status": point.status,
            "origin": point.origin,
            "version": version,
            "wording": wording if old and (same_trial or not _restarts_trial(old, point)) else version,
            "created": created or revision,
            "revision": revision,
            "point": point.model_dump_json().encode(),
        }
        self._db.run(conn, self._upsert, values)
        # History outlives the runs, so it holds nothing that forgetting one of them would have to erase.
        change = Change(point=point.model_copy(update=_FROM_SINGLE_RUNS), by=by, reason=reason, timestamp=at or now())
        entry = {"timestamp": change.timestamp.timestamp(), "change": change.model_dump_json().encode()}
        self._db.run(conn, _ADD_VERSION, entry | {"scope": scope, "lesson": point.id, "version": version})
        return point

    def rewrite(
        self, conn: sa.Connection, scope: str, id: str, change: Callable[[LearningPoint], LearningPoint]
    ) -> bool:
        """Changes a lesson and each of its versions in place, with no trace. Returns whether any was changed."""
        changed = [(old, change(old.point)) for old in self.history(scope, id)]
        changed = [(old, point) for old, point in changed if point != old.point]
        for old, point in changed:
            entry = old.model_copy(update={"point": point}).model_dump_json().encode()
            conn.execute(
                versions.update().filter_by(scope=scope, lesson=id, version=point.version).values(change=entry)
            )
        point = change(current := self.get(scope, id))
        if changed or point != current:
            conn.execute(lessons.update().filter_by(scope=scope, id=id).values(point=point.model_dump_json().encode()))
            conn.execute(scopes.update().filter_by(scope=scope).values(epoch=new_id()))
        return bool(changed) or point != current

    def erase(self, conn: sa.Connection, scope: str, id: str) -> None:
        """Deletes a lesson, and the rows of every table that names it in a `lesson` column."""
        conn.execute(lessons.delete().filter_by(scope=scope, id=id))
        for table in metadata.sorted_tables:
            if "lesson" in table.c:
                conn.execute(table.delete().filter_by(scope=scope, lesson=id))
        conn.execute(scopes.update().filter_by(scope=scope).values(epoch=new_id()))

    def find(self, scope: str, id: str) -> LearningPoint | None:
        return next(iter(self._points(_ONE, scope=scope, id=id)), None)

    def get(self, scope: str, id: str) -> LearningPoint:
        if point := self.find(scope, id):
            return point
        raise NotFoundError(f"The scope {scope!r} has no lesson {id!r}.")

    def all(self, scope: str) -> list[LearningPoint]:
        """Returns the scope's lessons, oldest first."""
        return self._points(_ALL, scope=scope)

    def written_by(self, scope: str, origin: str) -> list[LearningPoint]:
        return self._points(_BY_ORIGIN, scope=scope, origin=origin)

    def reworded(self, scope: str) -> list[LearningPoint]:
        """Returns the lessons that may have had another wording."""
        return self._points(_POINTS.where(lessons.c.wording > 1), scope=scope)

    def count(self, scope: str, status: str, origins: Iterable[str]) -> int:
        query = sa.select(sa.func.count()).where(lessons.c.scope == scope, lessons.c.status == status)
        with self._db.read() as conn:
            return conn.scalar(query.where(lessons.c.origin.in_(origins))) or 0

    def revision(self, scope: str) -> tuple[str, int]:
        """Returns the scope's epoch, which changes when lessons are erased, and the number of its last write."""
        [(epoch, revision)] = self._db.rows(_REVISION, scope=scope) or [("", 0)]
        return epoch, revision

    def changed_since(self, scope: str, revision: int) -> list[LearningPoint]:
        return self._points(_CHANGED, scope=scope, revision=revision)

    def history(self, scope: str, id: str) -> list[Change]:
        query = sa.select(versions.c.change).filter_by(scope=scope, lesson=id).order_by(versions.c.version)
        with self._db.read() as conn:
            return [Change.model_validate_json(change) for change in conn.scalars(query)]

    def latest_changes(self, scope: str, status: str) -> list[Change]:
        """Returns the current version of each lesson that has this status."""
        current = sa.select(lessons.c.id, lessons.c.version).filter_by(scope=scope, status=status)
        query = sa.select(versions.c.change).filter_by(scope=scope)
        with self._db.read() as conn:
            found = conn.scalars(query.where(sa.tuple_(versions.c.lesson, versions.c.version).in_(current)))
            return [Change.model_validate_json(change) for change in found]

    def support(self, conn: sa.Connection, scope: str, id: str, runs: Iterable[tuple[int, str]]) -> None:
        """Stores (run number, group key) pairs as evidence for a lesson."""
        rows = [{"scope": scope, "lesson": id, "seq": seq, "group_key": group} for seq, group in runs]
        self._db.run(conn, self._add_evidence, *rows)

    def supporters(self, scope: str, id: str, limit: int) -> list[tuple[int, str]]:
        """Returns the latest supporting run of each group, newest first, as (run number, group key)."""
        latest = sa.func.max(evidence.c.seq)
        query = sa.select(latest, evidence.c.group_key).filter_by(scope=scope, lesson=id)
        with self._db.read() as conn:
            rows = conn.execute(query.group_by(evidence.c.group_key).order_by(latest.desc()).limit(limit))
            return [(seq, group) for seq, group in rows]

    def count_groups(self, scope: str, id: str) -> int:
        query = sa.select(sa.func.count(evidence.c.group_key.distinct())).filter_by(scope=scope, lesson=id)
        with self._db.read() as conn:
            return conn.scalar(query) or 0

    def supported_by(self, seq: int) -> list[str]:
        """Returns the ids of the lessons that have this run as evidence."""
        with self._db.read() as conn:
            return list(conn.scalars(sa.select(evidence.c.lesson).filter_by(seq=seq)))

    def _points(self, query: sa.Select[Any], **values: object) -> list[LearningPoint]:
        return [LearningPoint.model_validate_json(point) for (point,) in self._db.rows(query, **values)]


def _restarts_trial(old: LearningPoint, new: LearningPoint) -> bool:
    return old.lesson != new.lesson or (old.status == "retired" and new.status != "retired")
