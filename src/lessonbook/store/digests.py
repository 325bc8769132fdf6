"""The short form of each run that the census has counted, so that it can be taken out again."""

from collections.abc import Collection, Iterable

import sqlalchemy as sa

from lessonbook.store.database import Database
from lessonbook.store.schema import run_digests

_TRACES = sa.select(run_digests.c.seq, run_digests.c.trace)
_IN_SCOPE = _TRACES.where(run_digests.c.scope == sa.bindparam("scope"))


class DigestStore:
    def __init__(self, database: Database) -> None:
        self._db = database
        self._upsert = database.upsert(run_digests)

    def of_runs(self, numbers: Collection[int]) -> dict[int, bytes]:
        return {row[0]: row[1] for row in self._db.among(_TRACES, run_digests.c.seq, numbers)}

    def recent(self, scope: str, groups: Collection[str]) -> dict[int, bytes]:
        """The traces of the latest runs of these groups."""
        return {row[0]: row[1] for row in self._db.among(_IN_SCOPE, run_digests.c.recent_in, groups, scope=scope)}

    def save(self, conn: sa.Connection, scope: str, rows: Iterable[tuple[int, str | None, bytes]]) -> None:
        """Stores (run number, the group that it is recent in, trace)."""
        values = ({"scope": scope, "seq": seq, "recent_in": group, "trace": trace} for seq, group, trace in rows)
        self._db.run(conn, self._upsert, *values)
