"""Runs and their outcomes."""

import re
from collections.abc import Collection, Iterator, Sequence
from datetime import UTC, datetime
from itertools import batched
from typing import Any, NamedTuple

import orjson
import sqlalchemy as sa

from lessonbook.errors import NotFoundError, RefusedError
from lessonbook.records import Experience, Outcome, Part, RunSummary, digest, joined
from lessonbook.store.conversations import ConversationStore
from lessonbook.store.database import Database, per_run
from lessonbook.store.parts import Head, PartStore
from lessonbook.store.schema import bodies, runs
from lessonbook.store.scopes import ScopeStore
from lessonbook.store.sqlite import Query, Row

PAGE_SIZE = 200
_LOGGED = "logged"
"""The key in `feedback` for the outcomes that logs have given, each with whether feedback has come since."""
_NOTED = "noted"
"""The key in `feedback` that marks a body with notes, so that they are found without reading every body."""
_WITH_BODY = sa.select(
    runs.c.seq, runs.c.change, runs.c.id, runs.c.timestamp, runs.c.feedback, runs.c.parts, bodies.c.body
).join_from(runs, bodies)
_IN_SCOPE = runs.c.scope == sa.bindparam("scope")
_FINGERPRINTS = per_run(sa.select(runs.c.id, runs.c.seq, runs.c.fingerprint).where(_IN_SCOPE))
_BY_ID = _WITH_BODY.where(_IN_SCOPE, runs.c.id == sa.bindparam("id"))
_BY_NUMBER = _WITH_BODY.where(runs.c.scope.concat("") == sa.bindparam("scope")).order_by(runs.c.seq)
"""Given the bare column, SQLite would walk the index of the whole scope rather than use the run's number."""
_SUMMARIES = sa.select(*(runs.c[name] for name in RunSummary.model_fields))
_NUMBERS = sa.select(runs.c.seq)
_FEEDBACK = sa.select(runs.c.feedback).where(runs.c.seq == sa.bindparam("number"))
_REVISED = (
    sa.select(runs.c.seq, runs.c.feedback)
    .where(_IN_SCOPE, runs.c.change > sa.bindparam("change"), runs.c.feedback.is_not(None))
    .order_by(runs.c.change)
)
_UPDATE = runs.update().where(runs.c.seq == sa.bindparam("number"))
_ADD_RUN = per_run(runs.insert().returning(runs.c.seq, runs.c.id))
_ADD_BODY = per_run(bodies.insert())


class SerializedRun(NamedTuple):
    """A run without its secrets, ready to store. The body holds all but its id and time."""

    run: Experience
    body: bytes
    fingerprint: str
    part: Part | None = None


class StoredRun(NamedTuple):
    """A run, with its number in the book (`seq`) and the scope's change counter at its last write (`change`)."""

    seq: int
    change: int
    run: Experience


class RunStore:
    def __init__(
        self, database: Database, scopes: ScopeStore, parts: PartStore, conversations: ConversationStore
    ) -> None:
        self._db = database
        self._parts, self._conversations = parts, conversations
        self._scopes = scopes

    def add(self, conn: sa.Connection, scope: str, batch: Sequence[SerializedRun]) -> list[int]:
        """Stores runs whose ids are new, and returns their numbers."""
        _, last = self._scopes.advance(conn, scope, change=len(batch))
        rows = [
            _to_row(scope, serialized, change, {}) for change, serialized in enumerate(batch, last - len(batch) + 1)
        ]
        numbers = {id: seq for seq, id in self._db.run(conn, _ADD_RUN, *rows)}
        self._db.run(
            conn, _ADD_BODY, *({"seq": numbers[serialized.run.id], "body": serialized.body} for serialized in batch)
        )
        return [numbers[serialized.run.id] for serialized in batch]

    def replace(self, conn: sa.Connection, scope: str, seq: int, serialized: SerializedRun) -> Experience:
        """Replaces a run with a later state of it. Earlier feedback stays in force, and is in the returned run."""
        _, change = self._scopes.advance(conn, scope, change=1)
        run = serialized.run.model_copy(update=_overrides(feedback := self._feedback(seq)))
        self._update(conn, seq, **_to_row(scope, serialized._replace(run=run), change, feedback))
        conn.execute(bodies.update().where(bodies.c.seq == seq).values(body=serialized.body))
        self._parts.delete(conn, [seq])
        return run

    def append(self, conn: sa.Connection, scope: str, head: Head, serialized: SerializedRun, part: Part) -> Experience:
        """Adds a part to a conversation's run. Returns the part, with the run's time and its present outcome."""
        _, change = self._scopes.advance(conn, scope, change=1)
        fields = _overrides(self._feedback(head.seq)) | {"timestamp": datetime.fromtimestamp(head.timestamp, UTC)}
        run = serialized.run.model_copy(update=fields)
        self._parts.add_next(conn, head, part, serialized.run, serialized.body)
        self._update(
            conn,
            head.seq,
            change=change,
            parts=(head.parts or 0) + 1,
            task=head.task if head.steps else _listed(f"{head.task}\n{run.request}".strip()),
            steps=head.steps - len(head.ending.waiting) + len(run.steps),
            errors=head.errors + sum(step.error is not None for step in run.steps),
            success=run.success,
            user_key=head.user_key or (run.user and digest(run.user)),
        )
        return run

    def revise(self, conn: sa.Connection, scope: str, stored: StoredRun, outcome: Outcome) -> Experience | None:
        """Applies an outcome. Returns the revised run, or None if the outcome changes nothing."""
        fields = _changed_fields(stored.run, outcome)
        if not fields:
            # A conversation's error ends with its next turn, and a reported failure must not end with it.
            if outcome.success is False and not outcome.judged and self._parts.has_any(stored.seq):
                self._update(conn, stored.seq, feedback=orjson.dumps(self._feedback(stored.seq) | {"success": False}))
            return None
        run = stored.run.model_copy(update=fields)
        _, change = self._scopes.advance(conn, scope, change=1)
        feedback = orjson.dumps(self._feedback(stored.seq) | fields)
        self._update(conn, stored.seq, change=change, success=run.success, judged=run.judged, feedback=feedback)
        return run

    def deduplicate_outcome(self, conn: sa.Connection, seq: int, outcome: Outcome, *, logged: bool) -> Outcome:
        """Strips an imported outcome that was imported before, so that it does not undo feedback given since.

        It also records which outcomes have been imported (`logged`), and whether feedback has followed them.
        """
        if outcome.success is None and outcome.score is None:
            return outcome
        feedback = self._feedback(seq)
        known, key = feedback.get(_LOGGED, {}), f"{outcome.success} {outcome.score}"
        if logged and known.get(key):
            return Outcome(id=outcome.id, note=outcome.note)
        updated = known | {key: False} if logged else known if outcome.judged else dict.fromkeys(known, True)
        if updated != known:
            self._update(conn, seq, feedback=orjson.dumps(feedback | {_LOGGED: updated}))
        return outcome

    def rename_to_alias(self, conn: sa.Connection, scope: str, seq: int, id: str, fingerprint: str) -> None:
        """Frees a run's id for a later run, by giving it its alias."""
        self._update(conn, seq, id=(new_id := alias(id, f"{fingerprint[:4]}{seq}")))
        if self._parts.has_any(seq):
            self._conversations.rename(conn, scope, id, new_id)

    def with_aliases(self, scope: str, id: str) -> dict[int, str]:
        """Returns, by run number, the ids of the run with this id and of its aliases."""
        candidates = sa.select(runs.c.seq, runs.c.id).where(runs.c.scope == scope)
        with self._db.read() as conn:
            rows = conn.execute(candidates.where(runs.c.id.startswith(id, autoescape=True))).all()
        return {seq: name for seq, name in rows if id in (name, unaliased(name))}

    def of_user(self, scope: str, user: str) -> dict[int, str]:
        """Returns, by run number, the ids of a person's runs."""
        with self._db.read() as conn:
            rows = conn.execute(sa.select(runs.c.seq, runs.c.id).filter_by(scope=scope, user_key=digest(user)))
            return {row.seq: row.id for row in rows}

    def delete(self, conn: sa.Connection, seq: int) -> None:
        conn.execute(runs.delete().where(runs.c.seq == seq))

    def fingerprints(self, scope: str, ids: Collection[str]) -> dict[str, tuple[int, str]]:
        """Returns the run number and fingerprint for each of these ids that is stored, even if it is trimmed."""
        return {
            id: (seq, fingerprint)
            for id, seq, fingerprint in self._db.among(_FINGERPRINTS, runs.c.id, ids, scope=scope)
        }

    def existing(self, numbers: Collection[int]) -> set[int]:
        return {seq for (seq,) in self._db.among(_NUMBERS, runs.c.seq, numbers)}

    def find(self, scope: str, id: str) -> StoredRun | None:
        return next(self._whole(self._db.rows(_BY_ID, scope=scope, id=id)), None)

    def get(self, scope: str, id: str) -> StoredRun:
        """Also finds a conversation by the id of one of its turns or replies."""
        if stored := self.find(scope, id):
            return stored
        if self.fingerprints(scope, [id]):
            raise NotFoundError(f"The run {id!r} has been trimmed: only its counts are left.")
        if (own := self._conversations.named(scope, id)) and (stored := self.find(scope, own)):
            return stored
        raise NotFoundError(f"The scope {scope!r} has no run {id!r}.")

    def numbered(self, scope: str, numbers: Collection[int]) -> Iterator[StoredRun]:
        """Yields those of these runs that still exist, oldest first."""
        ordered = sorted(numbers)
        for start in range(0, len(ordered), PAGE_SIZE):
            page = self._db.among(_BY_NUMBER, runs.c.seq, ordered[start : start + PAGE_SIZE], scope=scope)
            yield from self._whole(page)

    def changed_since(self, scope: str, change: int) -> Iterator[StoredRun]:
        """Yields the runs that were stored, or got an outcome or a note, after this change, in that order."""
        query = _WITH_BODY.where(runs.c.scope == scope).order_by(runs.c.change).limit(PAGE_SIZE)
        while page := self._rows(query.where(runs.c.change > change)):
            yield from self._whole(page)
            _, change, *_ = page[-1]

    def after(self, scope: str, seq: int = 0, limit: int = PAGE_SIZE) -> list[StoredRun]:
        """Returns a page of runs in the order that they were stored."""
        return self._load(_WITH_BODY.where(runs.c.scope == scope, runs.c.seq > seq).order_by(runs.c.seq).limit(limit))

    def latest(self, scope: str, limit: int, *, success: bool | None = None) -> list[StoredRun]:
        """Returns the newest runs first. With `success`, only those with that outcome."""
        query = _WITH_BODY.where(runs.c.scope == scope).order_by(runs.c.seq.desc()).limit(limit)
        return self._load(query if success is None else query.where(runs.c.success == success))

    def with_notes_since(self, scope: str, change: int) -> list[StoredRun]:
        """Returns the latest runs that have a note and are new or revised since this change, newest first."""
        revised = self._db.rows(_REVISED, scope=scope, change=change)
        numbers = [seq for seq, feedback in revised if orjson.loads(feedback).keys() & {"notes", _NOTED}]
        return list(self.numbered(scope, numbers[-5 * PAGE_SIZE :]))[::-1]

    def has_changed_since(self, scope: str, change: int) -> bool:
        query = sa.select(runs.c.seq).join_from(runs, bodies).where(runs.c.scope == scope, runs.c.change > change)
        return bool(self._rows(query.order_by(runs.c.change).limit(1)))

    def summaries(self, scope: str, *, limit: int, offset: int = 0, failed: bool = False) -> list[RunSummary]:
        return self._summaries(_listed_runs(scope, failed).limit(limit).offset(offset))

    def summaries_of(self, numbers: Collection[int]) -> list[RunSummary]:
        pages = batched(sorted(numbers, reverse=True), PAGE_SIZE, strict=False)
        return [one for page in pages for one in self._summaries(_SUMMARIES.where(runs.c.seq.in_(page)))]

    def count(self, scope: str, *, failed: bool) -> int:
        count: int = self._rows(_listed_runs(scope, failed).with_only_columns(sa.func.count(runs.c.seq)))[0][0]
        return count

    def _summaries(self, query: Query) -> list[RunSummary]:
        with self._db.read() as conn:
            return [RunSummary(**row) for row in conn.execute(query.order_by(runs.c.seq.desc())).mappings().all()]

    def _feedback(self, seq: int) -> dict[str, Any]:
        feedback: dict[str, Any] = orjson.loads(self._db.value(_FEEDBACK, number=seq) or b"{}")
        return feedback

    def _update(self, conn: sa.Connection, seq: int, **values: object) -> None:
        self._db.run(conn, _UPDATE, {"number": seq, **values})

    def _load(self, query: Query) -> list[StoredRun]:
        return list(self._whole(self._rows(query)))

    def _whole(self, rows: Sequence[Row]) -> Iterator[StoredRun]:
        """Makes one run at a time, which stays in the processor's cache."""
        later = self._parts.later([seq for seq, *_, parts, _ in rows if parts])
        return (_to_stored_run(row, later.get(row[0], ())) for row in rows)

    def _rows(self, query: Query) -> Sequence[Row]:
        with self._db.read() as conn:
            return conn.execute(query).all()


def _listed_runs(scope: str, failed: bool) -> Query:
    query = _SUMMARIES.where(runs.c.scope == scope, sa.exists().where(bodies.c.seq == runs.c.seq))
    return query.where(runs.c.success.is_(False)) if failed else query


def _to_stored_run(row: Row, later: Sequence[tuple[Experience, int]]) -> StoredRun:
    seq, change, id, timestamp, feedback, _, body = row
    try:
        overrides = _overrides(orjson.loads(feedback or b"{}"))
        run = Experience(id=id, timestamp=datetime.fromtimestamp(timestamp, UTC), **orjson.loads(body) | overrides)
        return StoredRun(seq, change, joined(run, later).model_copy(update=overrides) if later else run)
    except ValueError, TypeError:
        raise RefusedError(f"The stored run {id!r} is damaged. Restore a backup, or forget that run.") from None


def alias(id: str, fingerprint: str) -> str:
    """Returns the id under which a run is kept when another run has taken its own."""
    return f"{id}~{fingerprint}"


def unaliased(id: str) -> str:
    return re.sub(r"(?<=.)~[0-9a-f]{5,}\Z", "", id, flags=re.S)


def _overrides(feedback: dict[str, Any]) -> dict[str, Any]:
    """Returns the fields of the run that feedback has overridden, without the bookkeeping keys."""
    return {name: value for name, value in feedback.items() if name not in (_LOGGED, _NOTED)}


def _to_row(scope: str, serialized: SerializedRun, change: int, feedback: dict[str, Any]) -> dict[str, Any]:
    run = serialized.run
    feedback = feedback | {_NOTED: True} if run.notes else feedback
    return {
        "scope": scope,
        "id": run.id,
        "change": change,
        "fingerprint": serialized.fingerprint,
        "task": _listed(run.request),
        "parts": 0,
        "timestamp": run.timestamp.timestamp(),
        "user_key": digest(run.user) if run.user else None,
        "steps": len(run.steps),
        "errors": sum(step.error is not None for step in run.steps),
        "success": run.success,
        "judged": run.judged,
        "feedback": orjson.dumps(feedback) if feedback else None,
    }


def _listed(task: str) -> str:
    return task[:200].replace("\0", " ")


def _changed_fields(run: Experience, outcome: Outcome) -> dict[str, Any]:
    """Returns the fields that an outcome changes. A model's judgement never overrules a reported outcome."""
    fields: dict[str, Any] = {}
    overruled = outcome.judged and run.success is not None and not run.judged
    if outcome.success is not None and not overruled and (outcome.success, outcome.judged) != (run.success, run.judged):
        fields |= {"success": outcome.success, "judged": outcome.judged}
    if outcome.score is not None and outcome.score != run.score:
        fields["score"] = outcome.score
    if outcome.note and outcome.note not in run.notes:
        fields["notes"] = [*run.notes, outcome.note]
    return fields
