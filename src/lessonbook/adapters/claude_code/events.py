"""Handles each hook event of Claude Code."""

import json
import threading
from collections.abc import Callable, Iterator
from contextlib import contextmanager, suppress
from functools import partial
from pathlib import Path
from typing import Any

from lessonbook import delivery
from lessonbook.adapters.claude_code.client import warning
from lessonbook.adapters.claude_code.sessions import Session, Sessions, ShownLessons, prompt_key
from lessonbook.book import Lessonbook
from lessonbook.faults import FaultLog
from lessonbook.formats.core.transcripts import user_text
from lessonbook.lessons.assignment import Assignment
from lessonbook.recording.serialize import to_step
from lessonbook.records import Record
from lessonbook.text.redaction import Redactor

Reply = Callable[[str], bool]
"""Sends the hook's output to Claude Code, and returns True if it arrived in time."""


class Event(Record):
    """The fields of a hook's input that are used, and the scope that they belong to."""

    hook_event_name: str
    session_id: str
    scope: str
    transcript_path: str = ""
    prompt: str = ""
    tool_name: str = ""
    tool_input: Any = None
    error: Any = None
    is_interrupt: bool = False


class Hook:
    """The event handler. It is thread-safe and never raises: a fault is logged, and shown if the user still waits."""

    def __init__(self, open_book: Callable[[], Lessonbook], folder: Path) -> None:
        self._open_book = open_book
        self._sessions = Sessions(folder)
        self._opening = threading.Lock()
        self._opened: tuple[Lessonbook, int | None] | None = None
        self._faults = FaultLog(Redactor())

    def handle(self, fields: dict[str, Any], reply: Reply) -> Callable[[], None] | None:
        """Handles one event. May return a function to call later, once the transcript has been written in full."""
        with self._guard("handle an event", reply):
            event = Event(**fields)
            session = self._sessions.find(event.session_id, event.transcript_path, event.scope)
            if event.hook_event_name == "PostToolUseFailure":
                reply(_context(event, self._hint(session, event)))
                return None
            if event.hook_event_name == "UserPromptSubmit":
                self._give_lessons(session, event, reply)
                self._catch_up(session)
                return None
            if event.hook_event_name == "SessionStart":
                self._book().recall("Load the lessons and the embedder.", scope=session.scope)
            self._sessions.catch_up(self._book().recorder, session)
            reply("")
            return None if event.hook_event_name == "SessionStart" else partial(self._catch_up, session)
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

    def close(self) -> None:
        if self._opened:
            self._opened[0].close()

    def _give_lessons(self, session: Session, event: Event, reply: Reply) -> None:
        backend = self._book().backend
        task = delivery.task_text(backend, user_text(event.prompt))
        # A lesson stays in the conversation once shown, so the session is the unit of randomisation.
        assignment = delivery.assign(backend, session.scope, task, unit=session.id) if task else Assignment()
        shown = ShownLessons(prompt=prompt_key(task))
        if reply(_context(event, assignment.prompt)):
            shown = ShownLessons(
                prompt=shown.prompt, after=session.last, exposures=assignment.exposures, tokens=assignment.prompt_tokens
            )
        with self._guard("note which lessons were shown"):  # The reply has been sent, so a fault here is only logged.
            self._sessions.note(session, shown)

    def _hint(self, session: Session, event: Event) -> str:
        if event.is_interrupt:
            return ""
        step = to_step(event.tool_name, event.tool_input, None, event.error)
        return delivery.hint(self._book().backend, session.scope, step, unit=session.id)

    def _catch_up(self, session: Session) -> None:
        with self._guard("record a run yet"):
            self._sessions.catch_up(self._book().recorder, session)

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


def _context(event: Event, text: str) -> str:
    output = {"hookEventName": event.hook_event_name, "additionalContext": text.strip()}
    return json.dumps({"hookSpecificOutput": output}) if text else ""


def _inode(book: Lessonbook) -> int | None:
    with suppress(FileNotFoundError):
        return book.backend.path.stat().st_ino if book.backend.path else None
    return None
