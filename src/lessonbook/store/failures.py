"""Which runs had each kind of failure, so that they are listed without reading the others."""

from collections.abc import Collection, Mapping

import sqlalchemy as sa

from lessonbook.records import digest
from lessonbook.store.database import Database, per_run
from lessonbook.store.schema import bodies, run_failures

_ADD = per_run(run_failures.insert())


def failure_kind(key: str) -> str:
    """Returns the digest that a failure is filed under. Its key may hold somebody's words."""
    return digest(key)[:12]


class FailureStore:
    def __init__(self, database: Database) -> None:
        self._db = database

    def save(self, conn: sa.Connection, scope: str, keys: Mapping[int, Collection[str]]) -> None:
        """Takes the failure keys of runs, by run number, in place of those that they had."""
        conn.execute(run_failures.delete().where(run_failures.c.seq.in_(keys)))
        rows = [{"scope": scope, "seq": seq, "kind": failure_kind(key)} for seq, own in keys.items() for key in own]
        self._db.run(conn, _ADD, *rows)

    def numbers(self, scope: str, kinds: Collection[str], *, limit: int, before: int) -> list[int]:
        """Returns the numbers of the untrimmed runs that had one of these kinds, counting down from `before`."""
        seq = run_failures.c.seq
        query = sa.select(seq).distinct().filter_by(scope=scope).where(run_failures.c.kind.in_(kinds), seq < before)
        query = query.where(sa.exists().where(bodies.c.seq == seq)).order_by(seq.desc()).limit(limit)
        return [number for (number,) in self._db.rows(query)]
