"""The digest of each run that reflection has counted, kept so that the run can be subtracted from the counts."""

from collections.abc import Collection, Iterable

import sqlalchemy as sa

from lessonbook.store.database import Database
from lessonbook.store.schema import run_digests, runs

_DIGESTS = sa.select(run_digests.c.seq, run_digests.c.trace)
_IN_SCOPE = _DIGESTS.where(run_digests.c.scope == sa.bindparam("scope"))


class DigestStore:
    def __init__(self, database: Database) -> None:
        self._db = database
        self._upsert = database.upsert(run_digests)

    def of_runs(self, numbers: Collection[int]) -> dict[int, bytes]:
        return {row[0]: row[1] for row in self._db.among(_DIGESTS, run_digests.c.seq, numbers)}

    def recent(self, scope: str, groups: Collection[str]) -> dict[int, bytes]:
        """Returns the digests of the latest runs of these groups, by run number."""
        return {row[0]: row[1] for row in self._db.among(_IN_SCOPE, run_digests.c.recent_in, groups, scope=scope)}

    def latest(self, scope: str, limit: int) -> dict[int, bytes]:
        """Returns the digests of the scope's latest runs by run number, newest first."""
        query = _DIGESTS.join_from(runs, run_digests).where(runs.c.scope == scope).order_by(runs.c.seq.desc())
        return {row[0]: row[1] for row in self._db.rows(query.limit(limit))}

    def save(self, conn: sa.Connection, scope: str, rows: Iterable[tuple[int, str | None, bytes]]) -> None:
        """Stores (run number, its group while it is one of the group's latest, digest)."""
        values = ({"scope": scope, "seq": seq, "recent_in": group, "trace": data} for seq, group, data in rows)
        self._db.run(conn, self._upsert, *values)
