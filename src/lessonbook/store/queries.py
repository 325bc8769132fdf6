"""Read-only queries for pages, reports and rollbacks."""

from collections.abc import Collection, Iterator
from datetime import datetime
from typing import Any, NamedTuple

import orjson
import sqlalchemy as sa

from lessonbook.records import LIVE, Change, LearningPoint, ReflectionResult, Status
from lessonbook.store.database import Database
from lessonbook.store.schema import lessons, reflections, runs, spend, versions

STATUSES: tuple[Status, ...] = ("proven", "trial", "pinned", "pending", "retired")
"""In the order in which lessons are listed."""
LessonJson = dict[str, Any]
"""A `LearningPoint` as plain JSON, which is read several times as fast."""


class Totals(NamedTuple):
    """Counts of runs: all, with an outcome, passed, and judged by a model."""

    runs: int
    decided: int
    passed: int
    judged: int


class Queries:
    """With `review`, a lesson that another process made live without approval is pending."""

    def __init__(self, database: Database, *, review: bool = False) -> None:
        self._db, self._review = database, review

    def totals(self, scope: str) -> Totals:
        count = sa.func.count()
        columns = count, sa.func.count(runs.c.success), count.filter(runs.c.success), count.filter(runs.c.judged)
        return Totals(*self._rows(sa.select(*columns).where(runs.c.scope == scope))[0])

    def outcomes(self, scope: str, share: float) -> list[tuple[float, bool]]:
        """Returns the time and outcome of a sample of the runs that have one, oldest first."""
        # A multiplicative hash, since every nth number could miss a scope whose runs alternate with others'.
        chosen = runs.c.seq * _bigint(2654435761) % _bigint(2**32) < _bigint(int(share * 2**32))
        query = sa.select(runs.c.timestamp, runs.c.success).filter_by(scope=scope)
        return self._rows(query.where(chosen, runs.c.success.is_not(None)).order_by(runs.c.timestamp, runs.c.seq))

    def sizes(self, scopes: Collection[str]) -> dict[str, tuple[int, int]]:
        """Returns the numbers of runs and of lessons in each scope."""
        of_runs, of_lessons = (
            dict(self._rows(sa.select(scope, sa.func.count()).where(scope.in_(scopes)).group_by(scope)))
            for scope in (runs.c.scope, lessons.c.scope)
        )
        return {scope: (of_runs.get(scope, 0), of_lessons.get(scope, 0)) for scope in scopes}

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
        """Returns the latest reflection on the whole scope. Those on a caller's subject have no `new_runs`."""
        query = sa.select(reflections.c.result).filter_by(scope=scope).order_by(reflections.c.number.desc())
        query = query.where(reflections.c.result.contains('"new_runs":', autoescape=True))
        with self._db.read() as conn, conn.scalars(query) as likely:
            results = map(ReflectionResult.model_validate_json, likely)
            return next((result for result in results if "new_runs" in result.metadata), None)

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


def _bigint(number: int) -> sa.BindParameter[int]:
    return sa.literal(number, sa.BigInteger)
