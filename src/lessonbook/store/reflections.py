"""The history of reflections: a summary of each, and the full result of the latest."""

import re
from collections.abc import Collection
from typing import NamedTuple

import orjson
import sqlalchemy as sa

from lessonbook.records import ReflectionResult
from lessonbook.store.database import Database
from lessonbook.store.schema import reflections

MAX_FULL_RESULTS = 200


class ReflectionSummary(NamedTuple):
    type: str
    timestamp: float
    score: float
    learnings: int
    seconds: float


class ReflectionStore:
    def __init__(self, database: Database) -> None:
        self._db = database

    def add(self, conn: sa.Connection, scope: str, result: ReflectionResult) -> None:
        summary = ReflectionSummary(
            result.type.value,
            result.timestamp.timestamp(),
            result.performance_score,
            int(_metadata_number(result, "new_lessons", len(result.learning_points))),
            _metadata_number(result, "seconds", 0.0),
        )
        full_result = result.model_dump_json(
            exclude={"learning_points": {"__all__": {"examples", "worked"}}}, fallback=str
        )
        row = {"scope": scope, "id": result.id, "result": full_result, **summary._asdict()}
        row["on_book"] = "new_runs" in result.metadata
        conn.execute(self._db.insert(reflections).on_conflict_do_nothing(), row)
        newest_first = sa.select(reflections.c.number).filter_by(scope=scope).order_by(reflections.c.number.desc())
        if oldest := conn.scalar(newest_first.offset(MAX_FULL_RESULTS).limit(1)):
            conn.execute(reflections.update().filter_by(number=oldest).values(result=None))

    def latest(self, scope: str, limit: int) -> list[ReflectionResult]:
        """Returns the latest full results, newest first."""
        query = sa.select(reflections.c.result).filter_by(scope=scope).where(reflections.c.result.is_not(None))
        with self._db.read() as conn:
            results = conn.scalars(query.order_by(reflections.c.number.desc()).limit(limit)).all()
        return [ReflectionResult.model_validate_json(result) for result in results]

    def summaries(self, scope: str) -> list[ReflectionSummary]:
        """Returns the summary of every reflection, oldest first."""
        query = sa.select(*(reflections.c[name] for name in ReflectionSummary._fields)).filter_by(scope=scope)
        with self._db.read() as conn:
            return [ReflectionSummary(*row) for row in conn.execute(query.order_by(reflections.c.number))]

    def erase_citing(self, conn: sa.Connection, scope: str, id: str) -> None:
        """Drops the results that name a run or a lesson, and keeps their summaries."""
        cites = reflections.c.result.contains(orjson.dumps(id).decode(), autoescape=True)
        conn.execute(reflections.update().filter_by(scope=scope).where(cites).values(result=None))

    def erase_having(self, conn: sa.Connection, scope: str, values: Collection[str]) -> None:
        """Drops the results that have one of these values as a whole word, and keeps their summaries."""
        stored = sa.select(reflections.c.number, reflections.c.result).filter_by(scope=scope)
        for number, result in conn.execute(stored.where(reflections.c.result.is_not(None))).all() if values else ():
            if any(value in result and re.search(rf"(?<!\w){re.escape(value)}(?!\w)", result) for value in values):
                conn.execute(reflections.update().filter_by(number=number).values(result=None))


def _metadata_number(result: ReflectionResult, name: str, default: float) -> float:
    """Returns a number from the metadata, or the default, since a caller's own result may hold anything there."""
    value = result.metadata.get(name)
    return value if isinstance(value, int | float) and 0 <= value < 2**31 else default
