"""Which runs had each kind of failure, so that they are listed without reading the others."""

from collections.abc import Collection, Mapping

import sqlalchemy as sa

from lessonbook.records import RunSummary, digest
from lessonbook.store.database import Database, per_run
from lessonbook.store.schema import bodies, run_failures, runs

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

    def runs(self, scope: str, kinds: Collection[str], *, limit: int, before: int | None = None) -> list[RunSummary]:
        """Returns the untrimmed runs that had one of these kinds, the last stored first. `before` is a run number."""
        seq = run_failures.c.seq
        numbers = sa.select(seq).distinct().filter_by(scope=scope).where(run_failures.c.kind.in_(kinds))
        numbers = numbers.where(sa.exists().where(bodies.c.seq == seq)).order_by(seq.desc()).limit(limit)
        chosen = runs.c.seq.in_(numbers if before is None else numbers.where(seq < before))
        query = sa.select(*(runs.c[name] for name in RunSummary.model_fields)).where(chosen)
        with self._db.read() as conn:
            return [RunSummary(**row) for row in conn.execute(query.order_by(runs.c.seq.desc())).mappings()]
