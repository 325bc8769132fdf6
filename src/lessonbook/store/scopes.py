"""Per-scope data: counters, named states, and the lease of the worker that reflects on the scope."""

import time

import sqlalchemy as sa

from lessonbook.records import new_id
from lessonbook.store.database import Database, per_run
from lessonbook.store.schema import leases, metadata, runs, scopes, states

_CHANGE = sa.select(scopes.c.change).where(scopes.c.scope == sa.bindparam("scope"))
_STATE = per_run(
    sa.select(states.c.value).where(states.c.scope == sa.bindparam("scope"), states.c.name == sa.bindparam("name"))
)


class ScopeStore:
    def __init__(self, database: Database) -> None:
        self._db = database
        insert = database.insert(scopes)
        advance = insert.on_conflict_do_update(
            index_elements=[scopes.c.scope],
            set_={name: scopes.c[name] + insert.excluded[name] for name in ("revision", "change")},
        )
        self._advance = per_run(advance.returning(scopes.c.revision, scopes.c.change))

    def names(self) -> list[str]:
        with self._db.read() as conn:
            return list(conn.scalars(sa.select(scopes.c.scope).order_by(scopes.c.scope)))

    def advance(self, conn: sa.Connection, scope: str, *, revision: int = 0, change: int = 0) -> tuple[int, int]:
        """Adds to the scope's counters, and returns the new revision and change."""
        values = {"scope": scope, "epoch": new_id(), "revision": revision, "change": change}
        [(revision, change)] = self._db.run(conn, self._advance, values)
        return revision, change

    def change(self, scope: str) -> int:
        """Returns how many new runs and outcomes the scope has had."""
        return self._db.value(_CHANGE, scope=scope) or 0

    def changes_with_state(self, name: str) -> list[tuple[str, int, bytes | None]]:
        """Returns each scope with its count of changes and its state of this name."""
        joined = scopes.outerjoin(states, (states.c.scope == scopes.c.scope) & (states.c.name == name))
        with self._db.read() as conn:
            rows = conn.execute(sa.select(scopes.c.scope, scopes.c.change, states.c.value).select_from(joined))
            return [(scope, change, value) for scope, change, value in rows]

    def forget_marker(self, scope: str) -> bytes | None:
        """Returns a random marker that changes whenever a run of the scope is forgotten."""
        return self.state(scope, "forgotten")

    def renew_forget_marker(self, conn: sa.Connection, scope: str) -> None:
        self.save_state(conn, scope, "forgotten", new_id().encode())

    def state(self, scope: str, name: str) -> bytes | None:
        value: bytes | None = self._db.value(_STATE, scope=scope, name=name)
        return value

    def save_state(self, conn: sa.Connection, scope: str, name: str, value: bytes) -> None:
        conn.execute(self._db.upsert(states), {"scope": scope, "name": name, "value": value})

    def lease(self, scope: str, owner: str, seconds: float) -> bool:
        """Takes or renews the lease, and returns True. Returns False if another owner holds it."""
        with self._db.write(scope) as conn:
            held = conn.execute(sa.select(leases).where(leases.c.scope == scope)).first()
            if held and held.owner != owner and held.until > time.time():
                return False
            conn.execute(self._db.upsert(leases), {"scope": scope, "owner": owner, "until": time.time() + seconds})
            return True

    def release(self, scope: str, owner: str) -> None:
        with self._db.write(scope) as conn:
            conn.execute(leases.delete().where(leases.c.scope == scope, leases.c.owner == owner))

    def erase(self, conn: sa.Connection, scope: str) -> int:
        """Deletes all that the scope holds, and returns the number of its runs."""
        count = conn.execute(runs.delete().where(runs.c.scope == scope)).rowcount
        for table in reversed(metadata.sorted_tables):
            if "scope" in table.c:
                conn.execute(table.delete().where(table.c.scope == scope))
        return count
