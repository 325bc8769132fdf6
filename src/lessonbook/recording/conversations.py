"""Opens conversations for a client, and remembers the latest ones, so that they go on while the book is away."""

import threading
from collections.abc import Sequence
from typing import Protocol

from lessonbook.errors import LessonbookError
from lessonbook.faults import FaultLog
from lessonbook.forks import on_fork
from lessonbook.records import ConversationState
from lessonbook.records import new_id as generate_id
from lessonbook.store.conversations import LOOSE

MAX_REMEMBERED = 2000


class Source(Protocol):
    """The part of `Backend` that is used here."""

    faults: FaultLog

    def open_conversation(
        self, scope: str, id: str | None, marks: Sequence[str], new_id: str | None = None
    ) -> ConversationState: ...


class ConversationOpener:
    """Thread-safe."""

    def __init__(self, backend: Source) -> None:
        self._backend = backend
        self._recent: dict[tuple[str, str], tuple[ConversationState, Sequence[str], bool]] = {}
        """By scope and id: the state, the marks of the last reply, and whether those may not be in the book yet."""
        self._reset()
        on_fork(self, in_child=ConversationOpener._reset)

    def _reset(self) -> None:
        self._lock = threading.Lock()

    def open(
        self, scope: str, id: str | None, marks: Sequence[str] = (), new_id: str | None = None
    ) -> ConversationState:
        """Like `Backend.open_conversation`, but it raises no `LessonbookError`."""
        try:
            state = self._backend.open_conversation(scope, id, marks, new_id)
        except LessonbookError as error:
            self._backend.faults.note("open a conversation", error)
            return self._recall(scope, id, marks, queued_only=False) or ConversationState(
                id=id or new_id or generate_id()
            )
        if state.mark is None and marks and (queued := self._recall(scope, id, marks, queued_only=True)):
            return queued
        with self._lock:
            self._recent.pop((scope, state.id), None)
        return state

    def remember(self, scope: str, state: ConversationState, marks: Sequence[str], *, is_queued: bool) -> None:
        with self._lock:
            self._recent.pop((scope, state.id), None)
            self._recent[scope, state.id] = state, marks, is_queued
            if len(self._recent) > MAX_REMEMBERED:
                del self._recent[next(iter(self._recent))]

    def clear(self) -> None:
        with self._lock:
            self._recent.clear()

    def _recall(
        self, scope: str, id: str | None, marks: Sequence[str], *, queued_only: bool
    ) -> ConversationState | None:
        with self._lock:
            known = [
                (state, own)
                for (of, name), (state, own, is_queued) in reversed(self._recent.items())
                if of == scope and id in (None, name) and (is_queued or not queued_only)
            ]
            matches = (
                (state, mark) for mark in marks if not mark.startswith(LOOSE) for state, own in known if mark in own
            )
            if found := next(matches, None):
                del self._recent[scope, found[0].id]
                return found[0].model_copy(update={"mark": found[1]})
        return known[0][0].model_copy(update={"waiting": [], "paused": []}) if id and known else None
