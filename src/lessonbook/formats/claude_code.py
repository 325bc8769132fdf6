"""Claude Code transcripts."""

import io
import re
from collections.abc import Iterable, Mapping
from contextlib import suppress
from typing import Any

from lessonbook.errors import LogError
from lessonbook.formats.core.documents import Damage, Entry, entries
from lessonbook.formats.core.fields import Fields, Named, dig, digest, plain, tokens_in, well_formed
from lessonbook.formats.core.reader import Found, Log
from lessonbook.formats.core.traces import Traces
from lessonbook.formats.core.transcripts import Transcript, typed
from lessonbook.records import Experience, as_text

_BOOKKEEPING = ("sessionId", "leafUuid", "parentUuid", "messageId")
_COMMAND = re.compile(r"<command-(?:name|args)>([^<]*)")


def from_claude_code(lines: Iterable[str | bytes | Mapping[str, Any]]) -> list[Experience]:
    """A run for each answered prompt in a transcript's lines, parsed or not, in the order in which they ended."""
    return [run for run in read_transcript(lines) if isinstance(run, Experience)]


def read_transcript(lines: Iterable[str | bytes | Mapping[str, Any]]) -> list[Found]:
    """Those runs, with a `Skipped` in the place of each that has a damaged line."""
    texts = (line.decode(errors="replace") if isinstance(line, bytes) else as_text(line) for line in lines)
    reader = ClaudeCode(Log("transcript", Fields(), Traces()))
    found: list[Found] = []
    for entry in entries("\n".join(texts), io.StringIO()):
        if isinstance(entry, Damage):
            reader.lose(entry)
        elif isinstance(entry.value, dict) and reader.accepts(record := Named(entry.value)):
            with suppress(LogError), well_formed():
                found += reader.read(record, entry)
    return [*found, *reader.finish()]


class ClaudeCode(Transcript):
    def __init__(self, log: Log) -> None:
        super().__init__(log)
        self._seen: set[str] = set()
        self._usage: dict[str, int] = {}

    def accepts(self, record: Named) -> bool:
        line = record.raw
        if "type" not in line or "role" in line or "messages" in line:
            return False
        spoken = plain(str(line["type"])) in ("user", "assistant") and isinstance(line.get("message"), dict)
        return spoken or any(key in line for key in _BOOKKEEPING) or ("session_id" in line and "subtype" in line)

    def read(self, record: Named, entry: Entry) -> Iterable[Found]:
        line, role = record.raw, _role(record.raw)
        session = record.name("session_id")
        # A sub-agent's lines make runs of their own.
        thread = (session, bool(line.get("isSidechain")), line.get("agentId") or line.get("parent_tool_use_id"))
        if (steer := _queued(line)) and self._is_new(digest([line.get("uuid"), steer])):
            self.steer(thread, steer)
        if role not in ("user", "assistant") or line.get("isApiErrorMessage"):
            return ()
        message = line.get("message")
        if not isinstance(message, dict) or not isinstance(content := message.get("content"), str | list):
            raise LogError("the message has no content")
        blocks = [block for block in content if isinstance(block, dict)] if isinstance(content, list) else []
        if line.get("uuid") and not self._is_new(digest([line["uuid"], line.get("timestamp"), content])):
            return ()
        results = [block for block in blocks if block.get("type") == "tool_result"]
        by_person = role == "user" and not (results or line.get("isMeta") or line.get("isCompactSummary"))
        prompt = _prompt(blocks or content) if by_person and (blocks or isinstance(content, str)) else ""
        mark = line.get("uuid") or session
        talk = self.exchange(thread, prompt, mark, line.get("timestamp"), session=session, line=entry.line).talk
        for result in results:
            talk.answer(result)
        if role == "assistant":
            talk.add({"role": "assistant", "content": content})
            # Each block of a reply has a line, and each line repeats the usage so far.
            key, tokens = str(message.get("id") or entry.line), tokens_in(message.get("usage"))
            talk.tokens += max(0, tokens - self._usage.get(key, 0))
            self._usage[key] = tokens
        return self.closed()

    def _is_new(self, line: str) -> bool:
        """A resumed session writes earlier lines again."""
        new = line not in self._seen
        self._seen.add(line)
        return new


def _role(line: Mapping[str, Any]) -> str:
    return plain(str(dig(line, "message", "role") or line["type"]))


def _queued(line: Mapping[str, Any]) -> str:
    """What the person typed while the agent was at work."""
    note = line.get("attachment")
    if (
        dig(note, "type") != "queued_command"
        or dig(note, "isMeta")
        or dig(note, "origin", "kind") not in (None, "human")
    ):
        return ""
    return typed(dig(note, "prompt"))


def _prompt(content: Any) -> str:
    text = typed(content)
    return " ".join(_COMMAND.findall(text)).strip() if text.lstrip().startswith("<command-") else text
