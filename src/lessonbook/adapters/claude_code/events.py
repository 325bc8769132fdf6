"""Handles each hook event of Claude Code."""

import threading
from collections.abc import Callable, Iterator
from contextlib import contextmanager, suppress
from functools import lru_cache, partial
from pathlib import Path
from typing import Any

from lessonbook.adapters.checked_tools import checked_tools
from lessonbook.adapters.claude_code.advice import Advisor, Reply, SessionMemory
from lessonbook.adapters.claude_code.client import warning
from lessonbook.adapters.claude_code.inputs import Event
from lessonbook.adapters.claude_code.sessions import Session, Sessions
from lessonbook.adapters.claude_code.shortcuts import note_checked_tools
from lessonbook.adapters.projects import find_project
from lessonbook.book import Lessonbook
from lessonbook.faults import FaultLog
from lessonbook.text.redaction import Redactor

MAX_SESSIONS_IN_MEMORY = 32
_ADVICE = {
    "SessionStart": Advisor.at_start,
    "UserPromptSubmit": Advisor.for_prompt,
    "SubagentStart": Advisor.for_sub_agent,
    "PreToolUse": Advisor.before_call,
    "PostToolUseFailure": Advisor.after_failure,
    "PostToolBatch": Advisor.after_batch,
}


class Hook:
    """The event handler. It is thread-safe and never raises: a fault is logged, and shown if the user still waits."""

    def __init__(self, open_book: Callable[[], Lessonbook], folder: Path) -> None:
        self._open_book = open_book
        self._folder = folder
        self._sessions = Sessions(folder)
        self._memory: Callable[[str], SessionMemory] = lru_cache(MAX_SESSIONS_IN_MEMORY)(lambda id: SessionMemory())
        self._opening = threading.Lock()
        self._opened: tuple[Lessonbook, int | None] | None = None
        self._faults = FaultLog(Redactor())

    def handle(self, fields: dict[str, Any], reply: Reply) -> Callable[[], None] | None:
        """Handles one event. May return a function to call later, once the transcript has been written in full."""
        name = str(fields.get("hook_event_name"))
        # A broken book is reported with each prompt, which is often enough.
        with self._guard("handle an event", (lambda _: reply("")) if "Tool" in name else reply):
            event = Event(**fields)
            if name not in _ADVICE:
                session = self._session(event)
                self._sessions.catch_up(self._book().recorder, session)
                reply("")
                self._memory(session.id).drop_histories()
                return partial(self._catch_up, session)
            memory = self._memory(event.session_id)
            with memory.lock:  # The next event must see what this one delivered.
                session = self._session(event)
                _ADVICE[name](Advisor(self._book().backend, self._sessions, session, memory, event, reply))
            if name in ("SessionStart", "UserPromptSubmit"):
                self._catch_up(session)
        return None

    def sweep(self) -> None:
        """Records what sessions did after their last event, as when Claude Code was killed."""
        with self._guard("look for unrecorded runs"):
            for session in self._sessions.behind():
                self._catch_up(session)

    def reflect(self, timeout: float) -> None:
        """Reflects now. This is for when no helper process stays behind to reflect in the background."""
        with self._guard("reflect"):
            for scope in self._sessions.scopes:
                self._book().reflect(timeout=timeout, scope=scope)

    def note_checks(self, fields: dict[str, Any]) -> None:
        """Saves the tools that have checks. This too is for when there is no helper process."""
        with self._guard("note which tools have checks"):
            session = self._session(Event(**fields))
            tools = checked_tools(self._book().backend, session.scope, session.context)
            note_checked_tools(self._folder, fields, tools)

    def close(self) -> None:
        if self._opened:
            self._opened[0].close()

    def _session(self, event: Event) -> Session:
        return self._with_scope(self._sessions.find(event))

    def _with_scope(self, session: Session) -> Session:
        """A project's scope depends on the book, which may have been away when the session began."""
        if not session.scope:
            scope = find_project(session.project).scope_among(self._book().scopes())
            with self._sessions.editing(session) as session:
                session.scope = session.scope or scope
        return session

    def _catch_up(self, session: Session) -> None:
        with self._guard("record a run yet"):
            self._sessions.catch_up(self._book().recorder, self._with_scope(session))

    def _book(self) -> Lessonbook:
        """Returns the book, and reopens it if its file was deleted or replaced."""
        with self._opening:
            if self._opened and _inode(self._opened[0]) != self._opened[1]:
                self.close()
                self._opened = None
            if self._opened is None:
                book = self._open_book()
                self._opened, self._faults = (book, _inode(book)), book.backend.faults
            return self._opened[0]

    @contextmanager
    def _guard(self, doing: str, reply: Reply | None = None) -> Iterator[None]:
        try:
            yield
        except Exception as error:  # noqa: BLE001 - the session must go on, whatever went wrong here.
            self._faults.note(doing, error)
            if reply:
                reply(warning(error))


def _inode(book: Lessonbook) -> int | None:
    with suppress(FileNotFoundError):
        return book.backend.path.stat().st_ino if book.backend.path else None
    return None
