"""Read-only queries for pages, reports and rollbacks."""

import time
from collections.abc import Collection, Iterator
from datetime import datetime
from typing import Any

import orjson
import sqlalchemy as sa

from lessonbook.records import LIVE, Change, LearningPoint, ReflectionResult, Status
from lessonbook.store.database import Database
from lessonbook.store.schema import bodies, leases, lessons, reflections, runs, spend, versions

STATUSES: tuple[Status, ...] = ("proven", "trial", "pinned", "pending", "retired")
"""In the order in which lessons are listed."""
_RECENT_REFLECTIONS = 20
LessonJson = dict[str, Any]
"""A `LearningPoint` as plain JSON, which is read several times as fast."""


def _on_book(scope: str) -> sa.Select[Any]:
    query = sa.select(reflections.c.result).filter_by(scope=scope, on_book=True)
    return query.order_by(reflections.c.number.desc()).limit(1)


class Queries:
    """With `review`, a lesson that another process made live without approval is pending."""

    def __init__(self, database: Database, *, review: bool = False) -> None:
        self._db, self._review = database, review

    def count_lessons(self, scopes: Collection[str]) -> dict[str, int]:
        query = sa.select(lessons.c.scope, sa.func.count()).where(lessons.c.scope.in_(scopes))
        return dict.fromkeys(scopes, 0) | dict(self._rows(query.group_by(lessons.c.scope)))

    def run_numbers(self, scope: str, *, failed: bool, limit: int, before: int) -> list[int]:
        """Returns the numbers of untrimmed runs, counting down from `before`."""
        query = sa.select(runs.c.seq).filter_by(scope=scope, **{"success": False} if failed else {})
        query = query.where(runs.c.seq < before, sa.exists().where(bodies.c.seq == runs.c.seq))
        return [seq for (seq,) in self._rows(query.order_by(runs.c.seq.desc()).limit(limit))]

    def untrimmed(self, scope: str, ids: Collection[str]) -> set[str]:
        """Returns the ids of those runs that can still be opened."""
        query = sa.select(runs.c.id).join_from(runs, bodies).where(runs.c.scope == scope)
        return {id for (id,) in self._db.among(query, runs.c.id, ids)}

    def tasks(self, scope: str, ids: Collection[str]) -> dict[str, str]:
        """Returns the beginning of each run's task, by run id."""
        return dict(self._rows(sa.select(runs.c.id, runs.c.task).filter_by(scope=scope).where(runs.c.id.in_(ids))))

    def statuses(self, scope: str) -> dict[Status, int]:
        status = sa.select(self._status(scope).label("status")).where(lessons.c.scope == scope).subquery().c.status
        return dict.fromkeys(STATUSES, 0) | dict(self._rows(sa.select(status, sa.func.count()).group_by(status)))

    def lessons(
        self, scope: str, *, limit: int, offset: int = 0, status: Status | None = None, search: str = ""
    ) -> list[LearningPoint]:
        """Returns a page of lessons, by status and then oldest first. A search needs all its words, in any case."""
        actual = self._status(scope)
        rank = sa.case({name: rank for rank, name in enumerate(STATUSES)}, value=actual)
        query = sa.select(lessons.c.id, actual).where(lessons.c.scope == scope).order_by(rank, lessons.c.created)
        query = query.where(actual == status) if status else query
        if words := search.casefold().split():
            found = self._matching(scope, words)
            ids = dict([row for row in self._rows(query) if row.id in found][offset : offset + limit])
        else:
            ids = dict(self._rows(query.limit(limit).offset(offset)))
        chosen = sa.select(lessons.c.id, lessons.c.point).filter_by(scope=scope).where(lessons.c.id.in_(ids))
        points = dict(self._rows(chosen))
        return [
            LearningPoint.model_validate_json(points[id]).model_copy(update={"status": its})
            for id, its in ids.items()
            if id in points
        ]

    def lesson(self, scope: str, id: str) -> LearningPoint | None:
        if (data := self._db.value(sa.select(lessons.c.point).filter_by(scope=scope, id=id))) is None:
            return None
        point = LearningPoint.model_validate_json(data)
        is_waiting = self._review and point.status in LIVE and not point.approved
        return point.model_copy(update={"status": "pending"}) if is_waiting else point

    def version(self, scope: str, id: str, version: int) -> LearningPoint | None:
        rows = self._rows(sa.select(versions.c.change).filter_by(scope=scope, lesson=id, version=version))
        return Change.model_validate_json(rows[0].change).point if rows else None

    def changes(self, scope: str, *, limit: int, offset: int, lesson: str | None = None) -> list[Change]:
        """Returns the changes to one lesson or to all, newest first."""
        query = sa.select(versions.c.change).filter_by(scope=scope).limit(limit).offset(offset)
        if lesson is None:
            query = query.order_by(versions.c.timestamp.desc(), versions.c.lesson)
        else:
            query = query.filter_by(lesson=lesson).order_by(versions.c.version.desc())
        return [Change.model_validate_json(change) for (change,) in self._rows(query)]

    def changed_after(self, scope: str, moment: datetime) -> Iterator[tuple[LessonJson, LessonJson | None]]:
        """Yields each lesson that changed after the moment, as it is now and as it was then (None if it is new)."""
        is_later = versions.c.timestamp > moment.timestamp()
        touched = sa.select(versions.c.lesson).filter_by(scope=scope).where(is_later)
        earlier = sa.select(versions.c.change).filter_by(scope=scope, lesson=lessons.c.id).where(~is_later)
        last = earlier.order_by(versions.c.version.desc()).limit(1).scalar_subquery()
        query = sa.select(lessons.c.point, last).filter_by(scope=scope).where(lessons.c.id.in_(touched))
        for point, change in self._rows(query.order_by(lessons.c.id)):
            yield orjson.loads(point), change and orjson.loads(change)["point"]

    def reflection(self, scope: str) -> ReflectionResult | None:
        """Returns the latest reflection on the whole scope. If that was erased, no older one takes its place."""
        result = self._db.value(_on_book(scope))
        return ReflectionResult.model_validate_json(result) if result else None

    def has_reflected(self, scope: str) -> bool:
        return bool(self._rows(_on_book(scope).with_only_columns(reflections.c.number)))

    def is_reflecting(self, scope: str) -> bool:
        return bool(self._rows(sa.select(leases.c.owner).filter_by(scope=scope).where(leases.c.until > time.time())))

    def model_reflection(self, scope: str) -> ReflectionResult | None:
        """Returns the latest reflection on the scope in which a model answered or failed."""
        query = _on_book(scope).where(reflections.c.result.contains('"prompt_tokens":', autoescape=True))
        for (data,) in self._rows(query.limit(_RECENT_REFLECTIONS)):
            if (llm := orjson.loads(data)["metadata"].get("llm")) and (llm["calls"] or llm["errors"]):
                return ReflectionResult.model_validate_json(data)
        return None

    def spend(self, since: str) -> dict[str, int]:
        """Returns the model's tokens by day, for all scopes together."""
        return dict(self._rows(sa.select(spend.c.day, spend.c.tokens).where(spend.c.day >= since)))

    def count_learned(self, scope: str, since: int) -> int:
        """Counts the lessons that reflection has added after this revision of the scope."""
        query = sa.select(sa.func.count()).select_from(lessons).filter_by(scope=scope)
        is_new = (lessons.c.revision > since) & (lessons.c.created > since)
        return int(self._db.value(query.where(is_new, lessons.c.origin.in_(("counting", "model", "feedback")))))

    def _status(self, scope: str) -> sa.ColumnElement[str]:
        if not self._review:
            return lessons.c.status
        live = sa.select(lessons.c.id, lessons.c.point).filter_by(scope=scope).where(lessons.c.status.in_(LIVE))
        waiting = [id for id, point in self._rows(live) if not orjson.loads(point)["approved"]]
        return sa.case((lessons.c.id.in_(waiting), "pending"), else_=lessons.c.status)

    def _matching(self, scope: str, words: list[str]) -> set[str]:
        # The two databases agree neither on reading JSON from bytes nor on letter case outside ASCII.
        found = set()
        with self._db.read() as conn:
            for id, data in conn.execute(sa.select(lessons.c.id, lessons.c.point).filter_by(scope=scope)):
                point = orjson.loads(data)
                text = " ".join([id, point["lesson"], point["context"], *point["tools"]]).casefold()
                if all(word in text for word in words):
                    found.add(id)
        return found

    def _rows(self, query: sa.Select[*tuple[Any, ...]]) -> list[Any]:
        with self._db.read() as conn:
            return list(conn.execute(query).all())
