"""Codex transcripts, which it calls rollouts."""

from collections.abc import Iterable
from typing import Any

from lessonbook.formats.core.documents import Entry
from lessonbook.formats.core.fields import RawRecord, dig, tokens_in
from lessonbook.formats.core.messages import Conversation, step_outcome, text_of
from lessonbook.formats.core.reader import Log, LogItem
from lessonbook.formats.core.transcripts import TranscriptReader, user_text

_TYPES = ("session_meta", "response_item", "event_msg", "turn_context", "compacted")
_ENDINGS = ("exec_command_end", "mcp_tool_call_end", "patch_apply_end")


class Codex(TranscriptReader):
    def __init__(self, log: Log) -> None:
        super().__init__(log)
        self._session: str | None = None
        self._instructions = ""
        self._total = 0
        self._failed: set[str] = set()
        self._started = False

    def accepts(self, record: RawRecord) -> bool:
        return "payload" in record.raw and (self._started or record.raw.get("type") in _TYPES)

    def read(self, record: RawRecord, entry: Entry) -> Iterable[LogItem]:
        kind, item, time = record.raw.get("type"), record.raw["payload"], record.raw.get("timestamp")
        self._started = True
        if kind == "session_meta" and self._session is None:  # A fork repeats its parent's after its own.
            self._session = RawRecord(item).name("id")
            self._instructions = text_of(item.get("base_instructions") or item.get("instructions"))
        elif kind == "event_msg" and self._last:
            self._event(item, self._last.conversation)
        elif kind == "response_item" and item.get("role") not in ("developer", "system"):
            prompt = user_text(item.get("content")) if item.get("role") == "user" else ""
            if prompt or item.get("role") != "user":
                pending = self.pending_run(None, prompt, self._session, time, session=self._session, line=entry.line)
                conversation = pending.conversation
                conversation.say("system", self._instructions)
                if not prompt:
                    conversation.add(item | {"is_error": True} if item.get("call_id") in self._failed else item)
        return self.closed()

    def _event(self, event: dict[str, Any], conversation: Conversation) -> None:
        """Events repeat the items, but only they count tokens and say for certain that a call failed."""
        if event.get("type") == "token_count" and (total := tokens_in(dig(event, "info", "total_token_usage"))):
            conversation.tokens += max(0, total - self._total)
            self._total = total
        refused = dig(event, "result", "Err") or dig(event, "result", "Ok", "isError")
        key = event.get("call_id") if event.get("type") in _ENDINGS else None
        if (
            (refused or event.get("exit_code") or event.get("success") is False)
            and key
            and key in conversation.call_ids[-64:]
        ):
            self._failed.add(key)  # For an output that is yet to come.
            step = conversation.steps[-1 - conversation.call_ids[:-65:-1].index(key)]
            if step.get("error") is None:
                step.update(step_outcome(step.get("result") or event.get("stderr"), True))
