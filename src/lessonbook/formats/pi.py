"""Sessions of the pi coding agent."""

from collections.abc import Iterable

from lessonbook.formats.core.dialects import call_id, role_of
from lessonbook.formats.core.documents import Entry
from lessonbook.formats.core.fields import THREAD_IDS, RawRecord
from lessonbook.formats.core.reader import Log, LogItem
from lessonbook.formats.core.transcripts import TranscriptReader, user_text


class Pi(TranscriptReader):
    def __init__(self, log: Log) -> None:
        super().__init__(log)
        self._session: str | None = None
        self._cwd: object = None

    def accepts(self, record: RawRecord) -> bool:
        line = record.raw
        if "type" not in line or "id" not in line or record.has(*THREAD_IDS):
            return False
        if line["type"] == "message":
            return isinstance(line.get("message"), dict)
        return "cwd" in line if line["type"] == "session" else self._session is not None and "parentId" in line

    def read(self, record: RawRecord, entry: Entry) -> Iterable[LogItem]:
        line = record.raw
        if line["type"] == "session":
            self._session, self._cwd = record.name("id"), line["cwd"]
        message = line["message"] if line["type"] == "message" else {}
        role = role_of(message)  # Other roles hold the person's own commands, summaries and extensions' notes.
        prompt = user_text(message.get("content")) if role == "user" else ""
        if prompt or role in ("assistant", "tool"):
            pending = self.pending_run(self._session, prompt, line["id"], line.get("timestamp"), session=self._session)
            pending.conversation.locate(cwd=self._cwd)
            if role == "tool":
                flag = {"is_error": message.get("isError")}
                pending.conversation.answer({"id": call_id(message), "content": message.get("content"), **flag})
            elif role == "assistant" and message.get("stopReason") not in ("aborted", "error"):
                pending.conversation.add(message)
        return self.closed()
