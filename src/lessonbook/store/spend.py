"""The tokens spent on a language model each day, by every process that uses the book."""

import sqlalchemy as sa

from lessonbook.records import now
from lessonbook.store.database import Database
from lessonbook.store.schema import spend


def today() -> str:
    return now().date().isoformat()


class SpendStore:
    def __init__(self, database: Database) -> None:
        self._db = database

    def on(self, day: str) -> int:
        with self._db.read() as conn:
            return conn.scalar(sa.select(spend.c.tokens).filter_by(day=day)) or 0

    def add(self, day: str, tokens: int, *, cap: int | None = None) -> bool:
        """Adds tokens, or refunds a negative number. Returns False, and adds none, if they would exceed the cap."""
        with self._db.write("") as conn:
            total = self.on(day) + tokens
            if cap is not None and total > cap:
                return False
            conn.execute(self._db.upsert(spend), {"day": day, "tokens": total})
            return True
