"""A cache of each lesson's embedding, by embedder."""

from collections.abc import Collection, Iterable
from itertools import islice

import sqlalchemy as sa

from lessonbook.store.database import Database
from lessonbook.store.schema import lessons, vectors

_BATCH_ROWS = 500


class VectorStore:
    def __init__(self, database: Database) -> None:
        self._db = database
        self._upsert = database.upsert(vectors)

    def load(self, scope: str, embedder: str, ids: Collection[str] | None = None) -> dict[str, tuple[str, bytes]]:
        """Returns, by lesson id, the digest of the text that was embedded, and the vector."""
        query = sa.select(vectors.c.lesson, vectors.c.digest, vectors.c.vector).filter_by(
            scope=scope, embedder=embedder
        )
        with self._db.read() as conn:
            rows = conn.execute(query if ids is None else query.where(vectors.c.lesson.in_(list(ids))))
            return {lesson: (digest, vector) for lesson, digest, vector in rows}

    def save(self, scope: str, embedder: str, rows: Iterable[tuple[str, str, bytes]], timeout: float = 0.05) -> None:
        """Stores (lesson id, digest, vector), for the lessons that have not been erased meanwhile."""
        # Short transactions, so that embedding a large book never keeps a run from being recorded.
        rest = iter(rows)
        while batch := {lesson: (digest, vector) for lesson, digest, vector in islice(rest, _BATCH_ROWS)}:
            with self._db.write(scope, timeout) as conn:
                present = conn.scalars(sa.select(lessons.c.id).filter_by(scope=scope).where(lessons.c.id.in_(batch)))
                values = [
                    {"scope": scope, "embedder": embedder, "lesson": id, "digest": batch[id][0], "vector": batch[id][1]}
                    for id in present
                ]
                if values:
                    conn.execute(self._upsert, values)
