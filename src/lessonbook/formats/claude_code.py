"""Claude Code transcripts."""

import io
import re
from collections.abc import Iterable, Mapping
from contextlib import suppress
from itertools import pairwise
from typing import Any

from lessonbook.errors import LogError
from lessonbook.formats.core.documents import Damage, Entry, entries
from lessonbook.formats.core.fields import (
    Fields,
    RawRecord,
    as_log_errors,
    content_hash,
    dig,
    normalize_name,
)
from lessonbook.formats.core.reader import Log, LogItem
from lessonbook.formats.core.traces import Traces
from lessonbook.formats.core.transcripts import TranscriptReader, user_text
from lessonbook.formats.core.usage import usage_in
from lessonbook.records import Experience, as_text

_BOOKKEEPING = ("sessionId", "leafUuid", "parentUuid", "messageId")
_COMMAND = re.compile(r"<command-name>([^<]*)</command-name>|<command-args>(.*)</command-args>", re.DOTALL)


def from_claude_code(lines: Iterable[str | bytes | Mapping[str, Any]]) -> list[Experience]:
    """Converts a Claude Code transcript into a run for each answered prompt, in the order in which they ended.

    A damaged line is left out silently, and so is a call whose result it held. `read_logs` reports such lines.

    Args:
        lines: The lines of the transcript, as text, bytes or parsed JSON.

    Example:
        with open("session.jsonl", "rb") as lines:
            book.add_experiences(from_claude_code(lines))
    """
    return [run for run in read_transcript(lines) if isinstance(run, Experience)]


def read_transcript(lines: Iterable[str | bytes | Mapping[str, Any]]) -> list[LogItem]:
    """Like `from_claude_code`, but with a `Skipped` for each damaged line. The last may still be being written."""
    texts = (line.decode(errors="replace") if isinstance(line, bytes) else as_text(line) for line in lines)
    reader = ClaudeCode(Log("transcript", Fields(), Traces()))
    found: list[LogItem] = []
    for entry, following in pairwise([*entries("\n".join(texts), io.StringIO()), None]):
        if isinstance(entry, Damage):
            reader.on_damage(entry)
            found += [reader.log.skip(entry.line, entry.reason)] if following else []
        elif entry and isinstance(entry.value, dict) and reader.accepts(record := RawRecord(entry.value)):
            with suppress(LogError), as_log_errors():
                found += reader.read(record, entry)
    return [*found, *reader.finish()]


class ClaudeCode(TranscriptReader):
    def __init__(self, log: Log) -> None:
        super().__init__(log)
        self._seen: set[str] = set()

    def accepts(self, record: RawRecord) -> bool:
        line = record.raw
        if "type" not in line or "role" in line or "messages" in line:
            return False
        spoken = normalize_name(str(line["type"])) in ("user", "assistant") and isinstance(line.get("message"), dict)
        return spoken or any(key in line for key in _BOOKKEEPING) or ("session_id" in line and "subtype" in line)

    def read(self, record: RawRecord, entry: Entry) -> Iterable[LogItem]:
        line, role = record.raw, _role(record.raw)
        session = record.name("session_id")
        # A sub-agent's lines make runs of their own.
        thread = (session, bool(line.get("isSidechain")), line.get("agentId") or line.get("parent_tool_use_id"))
        if (queued := _queued(line)) and self._is_new(content_hash([line.get("uuid"), queued])):
            self.add_user_turn(thread, queued)
        if role not in ("user", "assistant") or line.get("isApiErrorMessage"):
            return ()
        message = line.get("message")
        if not isinstance(message, dict) or not isinstance(content := message.get("content"), str | list):
            raise LogError("the message has no content")
        blocks = [block for block in content if isinstance(block, dict)] if isinstance(content, list) else []
        if line.get("uuid") and not self._is_new(content_hash([line["uuid"], line.get("timestamp"), content])):
            return ()
        results = [block for block in blocks if block.get("type") == "tool_result"]
        is_added = results or line.get("isMeta") or line.get("isCompactSummary")
        # A sub-agent's task comes from another agent. Otherwise such a message is a part of the work under way.
        is_delegated = thread[1] or line.get("parent_tool_use_id")
        is_prompt = role == "user" and not is_added and (is_delegated or _is_from_person(line))
        prompt = _prompt(blocks or content) if is_prompt and (blocks or isinstance(content, str)) else ""
        pending = self.pending_run(thread, prompt, line.get("uuid") or session, line.get("timestamp"), session=session)
        conversation = pending.conversation
        conversation.locate(cwd=line.get("cwd"), delegated=bool(is_delegated))
        for result in results:
            conversation.answer(result)
        if role == "assistant":
            before = len(conversation.steps)
            conversation.add({"role": "assistant", "content": content})
            pending.charge(message.get("id"), usage_in(message, line), before)
        return self.closed()

    def _is_new(self, line: str) -> bool:
        """A resumed session writes earlier lines again."""
        new = line not in self._seen
        self._seen.add(line)
        return new


def _role(line: Mapping[str, Any]) -> str:
    return normalize_name(str(dig(line, "message", "role") or line["type"]))


def _queued(line: Mapping[str, Any]) -> str:
    """What the person typed while the agent was at work."""
    note = line.get("attachment")
    if dig(note, "type") != "queued_command" or dig(note, "isMeta") or not _is_from_person(note):
        return ""
    return user_text(dig(note, "prompt"))


def _is_from_person(line: Any) -> bool:
    return dig(line, "origin", "kind") in (None, "human")


def _prompt(content: Any) -> str:
    text = user_text(content)
    if not text.lstrip().startswith("<command-"):
        return text
    return " ".join(map("".join, _COMMAND.findall(text))).strip()
