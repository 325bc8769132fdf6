"""What Lessonbook has added to conversations, and the marks by which a request finds the reply that it continues."""

import time
from collections.abc import Callable, Collection, Sequence
from typing import NamedTuple

import sqlalchemy as sa

from lessonbook.records import Addition, Part, digest
from lessonbook.store.database import Database, per_run
from lessonbook.store.schema import additions, reply_marks, runs

LOOSE = "~"
"""Begins a mark that unrelated replies may share. It counts only if just one reply with it waits to be continued."""
ONCE = "!"
"""Begins a mark that is used up once its reply has been continued."""

_ADDITIONS = per_run(
    sa.select(additions.c.body)
    .where(additions.c.scope == sa.bindparam("scope"), additions.c.conversation == sa.bindparam("conversation"))
    .order_by(additions.c.number)
)
_MARKED = per_run(
    sa.select(reply_marks.c.reply, reply_marks.c.conversation)
    .where(*(reply_marks.c[name] == sa.bindparam(name) for name in ("scope", "mark", "continued")))
    .order_by(reply_marks.c.timestamp.desc())
    .limit(2)
)
_MARKED_IN = _MARKED.where(reply_marks.c.conversation.concat("") == sa.bindparam("conversation"))
_CONTINUE = per_run(
    reply_marks.update().where(reply_marks.c.scope == sa.bindparam("of"), reply_marks.c.reply == sa.bindparam("key"))
)


def name_mark(name: str) -> str:
    """The mark of a reply that has an id: the provider's, or the caller's for its turn."""
    return digest(f"name {name}")


def user_mark(user: str) -> str:
    """Marks a conversation in which this person took a turn, although it began as another's."""
    return digest(f"user {user}")


def thread_id(run_id: str) -> str:
    """What additions are stored under when separate runs, of which this is the first, share a history."""
    return f"thread {run_id}"


class MarkedReply(NamedTuple):
    key: str
    conversation: str
    mark: str
    is_continued: bool


class ConversationStore:
    def __init__(self, database: Database) -> None:
        self._db = database
        self._add = per_run(database.insert(additions).on_conflict_do_nothing())
        self._mark = per_run(database.insert(reply_marks).on_conflict_do_nothing())

    def additions(self, scope: str, conversation: str) -> list[Addition]:
        rows = self._db.rows(_ADDITIONS, scope=scope, conversation=conversation)
        return [Addition.model_validate_json(body) for (body,) in rows]

    def add(self, conn: sa.Connection, scope: str, conversation: str, new: Sequence[Addition], number: int) -> None:
        """Stores those whose places are free. `number` is how many the conversation has."""
        common = {"scope": scope, "conversation": conversation, "timestamp": time.time()}
        rows = (
            common | {"place": addition.place, "number": at, "body": addition.model_dump_json().encode()}
            for at, addition in enumerate(new, number)
        )
        self._db.run(conn, self._add, *rows)

    def mark(self, conn: sa.Connection, scope: str, part: Part) -> None:
        common = {"scope": scope, "reply": part.key, "conversation": part.conversation, "timestamp": time.time()}
        self._db.run(conn, self._mark, *(common | {"mark": mark, "continued": False} for mark in part.marks))

    def find_reply(self, scope: str, marks: Sequence[str], conversation: str | None) -> MarkedReply | None:
        """Returns the latest reply with the most telling mark. Among equals, one that nobody has continued wins."""
        query, only = (_MARKED, {}) if conversation is None else (_MARKED_IN, {"conversation": conversation})
        for mark in marks:
            is_loose = mark.startswith(LOOSE) and conversation is None
            for continued in (False,) if is_loose or mark.startswith(ONCE) else (False, True):
                found = self._db.rows(query, scope=scope, mark=mark, continued=continued, **only)
                if len(found) == 1 if is_loose else found:
                    return MarkedReply(found[0][0], found[0][1], mark, continued)
        return None

    def add_name(self, conn: sa.Connection, scope: str, conversation: str, name: str) -> None:
        """Lets `named` find a conversation by the id of a trace or record that became part of it."""
        self.mark(conn, scope, Part(conversation=conversation, key=digest(name), marks=[name_mark(name)]))

    def named(self, scope: str, name: str) -> str | None:
        """Returns the conversation that has a turn or a reply with this id."""
        reply = self.find_reply(scope, [name_mark(name)], None)
        return reply.conversation if reply else None

    def of_user(self, scope: str, user: str) -> dict[int, str]:
        """Returns, by run number, the ids of the conversations that have this person's `user_mark`."""
        marked = sa.select(reply_marks.c.conversation).filter_by(scope=scope, mark=user_mark(user))
        with self._db.read() as conn:
            rows = conn.execute(sa.select(runs.c.seq, runs.c.id).where(runs.c.scope == scope, runs.c.id.in_(marked)))
            return {row.seq: row.id for row in rows}

    def rename(self, conn: sa.Connection, scope: str, id: str, new_id: str) -> None:
        for table in (additions, reply_marks):
            conn.execute(table.update().filter_by(scope=scope, conversation=id).values(conversation=new_id))

    def note_continued(self, conn: sa.Connection, scope: str, reply: str) -> None:
        self._db.run(conn, _CONTINUE, {"of": scope, "key": reply, "continued": True})

    def erase(self, conn: sa.Connection, scope: str, ids: Collection[str]) -> None:
        """Deletes what belongs to the runs with these ids."""
        names = [*ids, *map(thread_id, ids)]
        for table in (additions, reply_marks):
            conn.execute(table.delete().where(table.c.scope == scope, table.c.conversation.in_(names)))
        conn.execute(
            reply_marks.delete().where(reply_marks.c.scope == scope, reply_marks.c.reply.in_([*map(digest, ids)]))
        )

    def erase_without_run(self, conn: sa.Connection, scope: str, before: float) -> None:
        """Deletes what is older than this time, and belongs to no run."""
        for table in (additions, reply_marks):
            has_run = sa.exists().where(runs.c.scope == scope, runs.c.id == table.c.conversation)
            conn.execute(table.delete().where(table.c.scope == scope, table.c.timestamp < before, ~has_run))

    def erase_additions(self, conn: sa.Connection, scope: str, is_unwanted: Callable[[Addition], bool]) -> None:
        for row in conn.execute(sa.select(additions).filter_by(scope=scope)).all():
            if is_unwanted(Addition.model_validate_json(row.body)):
                conn.execute(additions.delete().filter_by(scope=scope, conversation=row.conversation, place=row.place))
