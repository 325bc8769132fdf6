"""Codex transcripts, which it calls rollouts."""

import re
from collections.abc import Iterable
from typing import Any

from lessonbook.formats.core.documents import Entry
from lessonbook.formats.core.fields import RawRecord, dig, tokens_in
from lessonbook.formats.core.messages import step_outcome, text_of
from lessonbook.formats.core.reader import Log, LogItem
from lessonbook.formats.core.shell import repository_at
from lessonbook.formats.core.transcripts import PendingRun, TranscriptReader, user_text
from lessonbook.formats.core.usage import Usage, model_name

_TYPES = ("session_meta", "response_item", "event_msg", "turn_context", "compacted")
_ENDINGS = ("exec_command_end", "mcp_tool_call_end", "patch_apply_end")
_FAILURE = re.compile(
    r"(?:apply_patch verification|Script|exec_command|write_stdin) failed\b"
    r"|failed to parse function arguments|failed in sandbox|unsupported (?:custom tool )?call:|execution error:"
)
"""How Codex begins the output of a call that it could not run. No event reports those."""


class Codex(TranscriptReader):
    def __init__(self, log: Log) -> None:
        super().__init__(log)
        self._session: str | None = None
        self._instructions = ""
        self._total = 0
        self._model: str | None = None
        self._context: dict[str, Any] = {}
        self._charged: tuple[PendingRun | None, int] = None, 0
        """The run that tokens were last counted for, and how many steps it had."""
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
            self._context["repository"] = repository_at(dig(item, "git", "repository_url"))
            self._context["delegated"] = dig(item, "source", "subagent") is not None
            self._context["cwd"] = item.get("cwd")
        elif kind == "turn_context":
            self._model = model_name(item.get("model")) or self._model
            self._context["cwd"] = item.get("cwd") or self._context.get("cwd")
        elif kind == "event_msg" and self._last:
            self._event(item, self._last)
        elif kind == "response_item" and item.get("role") not in ("developer", "system"):
            prompt = user_text(item.get("content")) if item.get("role") == "user" else ""
            if prompt or item.get("role") != "user":
                conversation = self.pending_run(None, prompt, self._session, time, session=self._session).conversation
                conversation.say("system", self._instructions)
                conversation.locate(**self._context)
                if not prompt:
                    has_failed = item.get("call_id") in self._failed or _FAILURE.match(text_of(item.get("output")))
                    before = len(conversation.steps)
                    conversation.add(item | {"is_error": True} if has_failed else item)
                    conversation.charge(Usage(self._model), before)
        return self.closed()

    def _event(self, event: dict[str, Any], pending: PendingRun) -> None:
        """Events repeat the items, but only they count tokens and say for certain that a call failed."""
        conversation = pending.conversation
        total = tokens_in(dig(event, "info", "total_token_usage")) if event.get("type") == "token_count" else 0
        if total and total != self._total:
            # A resumed or forked session does not count from zero.
            tokens = tokens_in(dig(event, "info", "last_token_usage")) or max(0, total - self._total)
            conversation.charge(Usage(tokens=tokens), self._charged[1] if self._charged[0] is pending else 0)
            self._total, self._charged = total, (pending, len(conversation.steps))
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
