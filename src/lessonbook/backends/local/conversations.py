"""Opens conversations, adds to them, and checks a planned call against their earlier turns."""

import threading
from collections.abc import Callable, Sequence
from contextlib import suppress
from functools import lru_cache

from lessonbook.checks.progress import RunProgress
from lessonbook.errors import StoreError, UsageError
from lessonbook.recording.sender import AGENT_WRITE_TIMEOUT_S
from lessonbook.records import Addition, ConversationState, PlannedCallInTurn
from lessonbook.records import new_id as generate_id
from lessonbook.store import Store
from lessonbook.store.conversations import MarkedReply
from lessonbook.store.parts import Ending

MAX_ADDITIONS = 2000
_FOLLOWED_CONVERSATIONS = 200


class _Followed:
    """A conversation as checks see it, kept between calls so that each part is read once."""

    def __init__(self) -> None:
        self.lock = threading.Lock()
        self.progress = RunProgress()
        self.parts, self.turn = 0, ""


class Conversations:
    def __init__(self, store: Store) -> None:
        self._store = store
        self._followed: Callable[[int], _Followed] = lru_cache(_FOLLOWED_CONVERSATIONS)(lambda seq: _Followed())

    def open(self, scope: str, id: str | None, marks: Sequence[str], new_id: str | None) -> ConversationState:
        """See `Backend.open_conversation`."""
        conversations = self._store.conversations
        if reply := conversations.find_reply(scope, marks, id):
            # Without an id, going on with a reply that could not be claimed might join two people.
            with suppress(*[StoreError] * bool(id)), self._store.write(scope, AGENT_WRITE_TIMEOUT_S) as conn:
                reply = conversations.find_reply(scope, marks, id)  # Another request may have been first.
                if reply and reply.is_continued and id is None:
                    earlier = conversations.additions(scope, reply.conversation)
                    conversations.add(conn, scope, branch := self._start(scope, new_id), earlier, 0)
                    return ConversationState(id=branch, additions=earlier)
                if reply:
                    conversations.note_continued(conn, scope, reply.key)
        if own := reply.conversation if reply else id:
            return self._state(scope, own, reply)
        return ConversationState(id=self._start(scope, new_id))

    def add(self, scope: str, id: str, addition: Addition) -> list[Addition]:
        with self._store.write(scope, AGENT_WRITE_TIMEOUT_S) as conn:
            if (number := len(self._store.conversations.additions(scope, id))) >= MAX_ADDITIONS:
                raise UsageError(f"A conversation gets at most {MAX_ADDITIONS:,} lessons, hints and warnings.")
            self._store.conversations.add(conn, scope, id, [addition], number)
            return self._store.conversations.additions(scope, id)

    def firing(self, scope: str, call: PlannedCallInTurn) -> list[str]:
        points = (self._store.lessons.find(scope, id) for id in call.lessons)
        checks = {point.id: point.check for point in points if point and point.check}
        head = self._store.parts.head(scope, call.conversation)
        followed = self._followed(head.seq) if head else _Followed()
        with followed.lock:
            for part in self._store.parts.from_number(head, followed.parts) if head else ():
                followed.progress.begin_part()
                followed.progress.catch_up([part.task, part.instructions, part.context], part.steps, part.turns)
                followed.parts, followed.turn = followed.parts + 1, ""
            if followed.turn != call.turn:
                followed.turn = call.turn
                followed.progress.begin_part()
            followed.progress.catch_up(call.given, call.steps, call.turns)
            return followed.progress.firing(call.tool, call.arguments, checks)

    def _start(self, scope: str, id: str | None) -> str:
        """Returns the id for a new conversation. An earlier run that has it is kept under an alias."""
        if id and (earlier := self._store.runs.fingerprints(scope, [id]).get(id)):
            with self._store.write(scope, AGENT_WRITE_TIMEOUT_S) as conn:
                self._store.runs.rename_to_alias(conn, scope, earlier[0], id, earlier[1])
        return id or generate_id()

    def _state(self, scope: str, id: str, reply: MarkedReply | None) -> ConversationState:
        head = self._store.parts.head(scope, id)
        ending = head.ending if head else Ending()
        ids, paused = (ending.waiting, ending.paused) if head and reply and reply.key == head.key else ([], [])
        calls = self._store.parts.latest(head).steps[-len(ids) :] if head and ids else []
        return ConversationState(
            id=id,
            additions=self._store.conversations.additions(scope, id),
            is_stored=head is not None,
            mark=reply and reply.mark,
            waiting=list(zip(ids, calls, strict=False)),
            paused=paused,
            asks_secret=ending.asks_secret,
        )
