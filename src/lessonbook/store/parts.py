"""The parts of conversations. Appending one reads and writes only that part and the one before it."""

import time
from collections import defaultdict
from collections.abc import Collection, Sequence
from typing import Any, NamedTuple

import orjson
import sqlalchemy as sa

from lessonbook.records import Experience, Part, digest
from lessonbook.store.database import Database, per_run
from lessonbook.store.schema import bodies, parts, runs
from lessonbook.text.asked_secrets import asks_for_secret

_HEAD = per_run(
    sa.select(
        *(runs.c[name] for name in ("seq", "parts", "task", "steps", "errors", "timestamp", "user_key")),
        parts.c.key,
        parts.c.instructions,
        parts.c.body,
    )
    .join_from(runs, parts, (parts.c.seq == runs.c.seq) & (parts.c.number == runs.c.parts), isouter=True)
    .where(runs.c.scope == sa.bindparam("scope"), runs.c.id == sa.bindparam("id"))
    .where(sa.exists().where(bodies.c.seq == runs.c.seq))
)
_OF_RUN = parts.c.seq == sa.bindparam("seq")
_WITH_KEY = per_run(sa.select(parts.c.number).where(_OF_RUN, parts.c.key == sa.bindparam("key")))
_FROM = sa.select(parts.c.body).where(_OF_RUN, parts.c.number >= sa.bindparam("first")).order_by(parts.c.number)
_OF_RUNS = sa.select(parts.c.seq, parts.c.number, parts.c.body).order_by(parts.c.seq, parts.c.number)
_BODY = per_run(sa.select(bodies.c.body).where(bodies.c.seq == sa.bindparam("seq")))
_ADD = per_run(parts.insert())


class Ending(NamedTuple):
    """How a part left its conversation. It is stored beside the run's fields, which part 0 has in the run's body."""

    waiting: Sequence[str | None] = ()
    paused: Sequence[str | None] = ()
    asks_secret: bool = False


class Head(NamedTuple):
    """A stored run as it stands, with its latest part. A run that was stored whole has no `key`."""

    seq: int
    parts: int | None
    task: str
    steps: int
    errors: int
    timestamp: float
    user_key: str | None
    key: str | None
    instructions: str | None
    body: bytes | None

    @property
    def ending(self) -> Ending:
        return Ending(*orjson.loads(self.body)["ending"]) if self.body else Ending()


class PartStore:
    def __init__(self, database: Database) -> None:
        self._db = database

    def head(self, scope: str, id: str) -> Head | None:
        """None if there is no such run, or it is trimmed."""
        return next((Head(*row) for row in self._db.rows(_HEAD, scope=scope, id=id)), None)

    def has(self, head: Head, key: str) -> bool:
        return bool(self._db.rows(_WITH_KEY, seq=head.seq, key=key))

    def has_any(self, seq: int) -> bool:
        return bool(self._db.rows(_FROM.limit(1), seq=seq, first=0))

    def add_first(self, conn: sa.Connection, seq: int, part: Part, run: Experience) -> None:
        ending = Ending(part.waiting, part.paused, asks_for_secret(run, otherwise=False))
        self._add(conn, seq, 0, part.key, digest(run.instructions), {"ending": tuple(ending)})

    def add_next(self, conn: sa.Connection, head: Head, part: Part, run: Experience, body: bytes) -> None:
        ending = Ending(part.waiting, part.paused, asks_for_secret(run, otherwise=head.ending.asks_secret))
        fields = orjson.loads(body) | {"ending": tuple(ending)}
        instructions = digest(fields["instructions"]) if fields["instructions"] else head.instructions or ""
        if instructions == head.instructions:
            del fields["instructions"]
        self._add(conn, head.seq, (head.parts or 0) + 1, part.key, instructions, fields)

    def latest(self, head: Head) -> Experience:
        return _to_part(head.body)[0] if head.parts and head.body else self._first(head)

    def from_number(self, head: Head, first: int) -> list[Experience]:
        """Returns the parts from this one on, without the calls that had no result yet."""
        found = [_to_part(body) for (body,) in self._db.rows(_FROM, seq=head.seq, first=max(first, 1))]
        if first == 0:
            rows = self._db.rows(_FROM.limit(1).where(parts.c.number == 0), seq=head.seq, first=0)
            found.insert(0, (self._first(head), _to_part(rows[0][0])[1] if rows else 0))
        return [without_waiting(part, waiting) for part, waiting in found]

    def later(self, numbers: Collection[int]) -> dict[int, list[tuple[Experience, int]]]:
        """Returns what `records.joined` takes for each of these runs."""
        found, waiting = defaultdict(list), dict.fromkeys(numbers, 0)
        for seq, number, body in self._db.among(_OF_RUNS, parts.c.seq, numbers):
            part, count = _to_part(body)
            if number:
                found[seq].append((part, waiting[seq]))
            waiting[seq] = count
        return found

    def delete(self, conn: sa.Connection, numbers: Collection[int]) -> None:
        conn.execute(parts.delete().where(parts.c.seq.in_(numbers)))

    def _first(self, head: Head) -> Experience:
        return Experience(**orjson.loads(self._db.value(_BODY, seq=head.seq) or b"{}"))

    def _add(
        self, conn: sa.Connection, seq: int, number: int, key: str, instructions: str, fields: dict[str, Any]
    ) -> None:
        row = {"seq": seq, "number": number, "key": key, "instructions": instructions, "timestamp": time.time()}
        self._db.run(conn, _ADD, row | {"body": orjson.dumps(fields)})


def without_waiting(part: Experience, count: int) -> Experience:
    return part.model_copy(update={"steps": part.steps[:-count]}) if count else part


def _to_part(body: bytes) -> tuple[Experience, int]:
    fields = orjson.loads(body)
    ending = Ending(*fields.pop("ending"))
    return Experience(id="", **fields), len(ending.waiting)
