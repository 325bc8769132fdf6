"""Sessions of Gemini CLI, as one document or as a line for each message."""

import re
from collections.abc import Iterable, Iterator
from typing import Any

from lessonbook.errors import LogError
from lessonbook.formats.core.dialects import RESULT_KEYS, first
from lessonbook.formats.core.documents import Damage, Entry
from lessonbook.formats.core.fields import RawRecord, as_log_errors, dig, normalize_name
from lessonbook.formats.core.messages import step_outcome, text_of
from lessonbook.formats.core.reader import Log, LogItem
from lessonbook.formats.core.shell import exit_outcome
from lessonbook.formats.core.transcripts import TranscriptReader, user_text
from lessonbook.formats.core.usage import usage_in
from lessonbook.text.interruptions import is_refusal

_REPORT = re.compile(
    r"^(?:Exit Code: (?P<code>\S+)|(?:Signal|Background PIDs|Process Group PGID): .*|Error: \(none\))$\n?", re.MULTILINE
)
_OUTPUT = re.compile(r"^(?:Output|Stdout): (?:\(empty\)$)?", re.MULTILINE)
_NOT_MADE = ("cancelled", "validating", "scheduled", "awaitingapproval", "executing")
_TIMED_OUT = "Command was automatically cancelled because it exceeded the timeout"


class GeminiCli(TranscriptReader):
    def __init__(self, log: Log) -> None:
        super().__init__(log)
        self._about: dict[str, Any] = {}
        self._messages: dict[object, tuple[int | None, dict[str, Any] | Damage]] = {}
        """By id, since a message is written again whenever it gains a call or a result."""

    def accepts(self, record: RawRecord) -> bool:
        line = record.raw
        if "sessionId" in line:
            said = line["messages"][:20] if isinstance(line.get("messages"), list) else ()
            return "projectHash" in line or any(dig(message, "type") == "gemini" for message in said)
        is_known = bool(self._about or self._messages)
        is_update = "$set" in line or "$rewindTo" in line or ("id" in line and "type" in line)
        return line.get("type") == "gemini" or (is_known and is_update and "messages" not in line)

    def read(self, record: RawRecord, entry: Entry) -> Iterable[LogItem]:
        line, ended = record.raw, []
        if "sessionId" in line:
            ended = list(self.finish()) if line["sessionId"] != self._about.get("sessionId") else []
            self._about = {"sessionId": line["sessionId"], "kind": line.get("kind")}
        for message in [line] if "type" in line else line.get("messages") or dig(line, "$set", "messages") or ():
            key = str(message.get("id") or f"at {len(self._messages)}")
            self._messages[key] = entry.line, dict(message)
        return ended

    def on_damage(self, damage: Damage) -> None:
        if self._messages:
            self._messages[damage.line] = damage.line, damage

    def finish(self) -> Iterator[LogItem]:
        messages, self._messages = self._messages, {}
        for line, message in messages.values():
            try:
                with as_log_errors():
                    super().on_damage(message) if isinstance(message, Damage) else self._add(message)
            except LogError as error:
                yield self.log.skip(line, str(error))
        yield from super().finish()

    def _add(self, message: dict[str, Any]) -> None:
        kind, session = message.get("type"), RawRecord(self._about).name("session_id")
        prompt = user_text(message.get("displayContent") or message.get("content")) if kind == "user" else ""
        if not prompt and kind != "gemini":
            return
        line_id = [session, message.get("id")]
        conversation = self.pending_run(
            session, prompt, line_id, message.get("timestamp"), session=session
        ).conversation
        conversation.locate(delegated=self._about.get("kind") == "subagent")
        if kind == "gemini":
            before = len(conversation.steps)
            conversation.say("assistant", text_of(message.get("content")))
            for call in message.get("toolCalls") or ():
                outcome = _outcome(call)
                if _status(call) not in _NOT_MADE or is_refusal(outcome["error"] or ""):
                    conversation.call(call).update(outcome)
            conversation.charge(usage_in(message), before)


def _status(call: dict[str, Any]) -> str:
    return normalize_name(str(call.get("status"))[:40])


def _outcome(call: dict[str, Any]) -> dict[str, Any]:
    parts = call["result"] if isinstance(call.get("result"), list) else [call.get("result")]
    answers = (dig(first(part, RESULT_KEYS), "response") for part in parts if isinstance(part, dict))
    response = next(filter(None, answers), None) or text_of(parts) or call.get("resultDisplay")
    if _status(call) == "error" or dig(response, "error"):
        return step_outcome(response, True)
    output = response.get("output", response) if isinstance(response, dict) else response
    if call.get("name") != "run_shell_command" or not isinstance(output, str):
        return step_outcome(output, False)
    # A command that failed has the status "success". Its exit code is among the lines that follow its output.
    text = output.strip().removeprefix("<untrusted_context>").removesuffix("</untrusted_context>").strip()
    if text.startswith(_TIMED_OUT):
        return step_outcome(text, True)
    codes = [found["code"] for found in _REPORT.finditer(text) if found["code"]]
    printed = _REPORT.sub("", _OUTPUT.split(text, maxsplit=1)[-1]).strip()
    return exit_outcome(codes[-1] if codes and codes[-1] not in ("0", "(none)") else 0, printed)
