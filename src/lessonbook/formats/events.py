"""Logs with a line or a row for each message or tool call, and the run's id beside it."""

from collections.abc import Iterable
from dataclasses import dataclass, field
from typing import Any

from lessonbook.errors import LogError
from lessonbook.formats.chats import Chats
from lessonbook.formats.core.dialects import is_message
from lessonbook.formats.core.documents import Damage, Entry
from lessonbook.formats.core.fields import GROUPS, IDS, OUTPUTS, SESSION_IDS, THREAD_IDS, RawRecord, as_log_errors
from lessonbook.formats.core.messages import Conversation, text_of
from lessonbook.formats.core.reader import Log, LogItem, Reader
from lessonbook.formats.core.scores import NOTES, SCORES, VERDICTS
from lessonbook.formats.core.text_calls import read_messages

_EVENT_FIELDS = frozenset({"id", "uuid", "error", "status", "result", "usage", "input", "duration", "durationms"})
_RUN_FIELDS = ("outcome", "verdict", "label", "error", *NOTES)
_CALL_FIELDS = ("success", "errormessage", "exception")


@dataclass
class _Thread:
    line: int | None
    conversation: Conversation = field(default_factory=Conversation)
    about: dict[str, Any] = field(default_factory=dict)
    messages: list[Any] = field(default_factory=list)
    """Kept until a call is found, since the calls may be written as text."""
    gaps: int = 0
    """How many damaged lines the file had when its last line was read."""


class Events(Reader):
    def __init__(self, log: Log) -> None:
        super().__init__(log)
        self._threads: dict[str | None, _Thread] = {}
        self._gaps = 0
        self._run_fields = (*_RUN_FIELDS, *filter(None, [log.fields.id, log.fields.group, log.fields.outcome]))

    def accepts(self, record: RawRecord) -> bool:
        return is_message(_message(record)) or (record.has("tool", "tool_name") and self._key(record) is not None)

    def interleaved_messages(self, record: RawRecord) -> list[Any]:
        """The messages in a list that holds those of several conversations, as the dump of a table does."""
        if record.has(*IDS, *GROUPS, *VERDICTS, *SCORES) or record.first(*self._run_fields) is not None:
            return []  # The record describes a single run.
        lists = (value for value in record.raw.values() if isinstance(value, list) and any(map(is_message, value[:1])))
        named = (messages for messages in lists if self._conversation_id(messages[0]))
        return next((messages for messages in named if len(set(map(self._conversation_id, messages)) - {None}) > 1), [])

    def read(self, record: RawRecord, entry: Entry) -> Iterable[LogItem]:
        key = self._key(record)
        thread = self._threads.setdefault(key, _Thread(entry.line, gaps=self._gaps))
        if thread.gaps < self._gaps:
            thread.conversation.note_gap()
            thread.gaps = self._gaps
        about = {name: value for name, value in record.keys.items() if value not in (None, "")}
        if is_message(message := _message(record)):
            thread.conversation.add(message)
            thread.messages += [] if thread.conversation.steps else [message]
        else:
            if record.first("tool", "tool_name"):
                thread.conversation.step(about | {"tool": record.first("tool", "tool_name")})
            thread.conversation.output = text_of(record.first(*OUTPUTS[1:3])) or thread.conversation.output
        if record.first("tool", "tool_name", "tool_call_id"):
            # These fields describe the call, not the run.
            about = {name: value for name, value in about.items() if name not in _CALL_FIELDS}
        thread.about |= {name: value for name, value in about.items() if name not in _EVENT_FIELDS}
        thread.about |= {self.log.fields.id: key} if self.log.fields.id else {"id": key}
        return ()

    def on_damage(self, damage: Damage) -> None:
        self._gaps += 1

    def finish(self) -> Iterable[LogItem]:
        chats = Chats(self.log)
        for thread in self._threads.values():
            if thread.gaps < self._gaps:
                thread.conversation.note_gap()
            try:
                with as_log_errors():
                    if not thread.conversation.steps and not self._gaps:
                        again = read_messages(thread.messages)
                        thread.conversation = again if again.steps else thread.conversation
                    found = chats.add_run(thread.conversation, RawRecord(thread.about))
            except LogError as error:
                found = [self.log.skip(thread.line, str(error))]
            yield from found
        yield from chats.finish()

    def _conversation_id(self, message: Any) -> str | None:
        """Prefers a conversation id to a run id, since each turn of a conversation may have its own run id."""
        names = [self.log.fields.id] if self.log.fields.id else [*SESSION_IDS, "run_id", *GROUPS]
        return RawRecord(message).name(*names) if isinstance(message, dict) else None

    def _key(self, record: RawRecord) -> str | None:
        if self.log.fields.id:
            return record.name(self.log.fields.id)
        return record.name(*THREAD_IDS, *GROUPS) or (None if is_message(_message(record)) else record.name("id"))


def _message(record: RawRecord) -> Any:
    """The record as a message. The columns of a table may be spelled in any way."""
    if is_message(record.raw) and "Content" not in record.raw:
        return record.raw
    if is_message(inner := record.raw.get("message")):
        return inner
    names = ("role", "content", "tool_calls", "tool_call_id", "name", "is_error")
    return {name: record.first(name) for name in names} if record.has("role") else None
