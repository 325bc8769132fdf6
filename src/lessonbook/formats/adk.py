"""Sessions of Google's Agent Development Kit."""

from collections.abc import Iterable
from typing import Any

from lessonbook.formats.chats import Chats
from lessonbook.formats.core.dialects import CALL_KEYS, RESULT_KEYS, first
from lessonbook.formats.core.documents import Entry
from lessonbook.formats.core.fields import RawRecord, dig
from lessonbook.formats.core.messages import Conversation, step_outcome, text_of
from lessonbook.formats.core.reader import LogItem
from lessonbook.formats.core.usage import usage_in

_REQUEST = "adk_request_"
"""Begins the names of the calls by which ADK itself asks a person for approval or credentials."""


class Adk(Chats):
    def accepts(self, record: RawRecord) -> bool:
        return isinstance(record.raw.get("events"), list) and record.has("app_name")

    def read(self, record: RawRecord, entry: Entry) -> Iterable[LogItem]:
        events = [RawRecord(event) for event in record.raw["events"] if not event.get("partial")]
        conversation, steps = Conversation(), dict[Any, dict[str, Any]]()
        for event in events:
            before, parts = len(conversation.steps), dig(event.raw, "content", "parts") or []
            conversation.say("user" if event.first("author") == "user" else "assistant", text_of(parts))
            for part in parts:
                _add_part(conversation, part, steps)
            conversation.charge(usage_in(event.raw), before)
        about = {
            "start_time": events[0].first("timestamp") if events else None,
            "end_time": events[-1].first("timestamp") if events else None,
            "error": events[-1].first("error_message", "error_code") if events else None,
        }
        return self.add_run(conversation, RawRecord(about | {k: v for k, v in record.raw.items() if k != "events"}))


def _add_part(conversation: Conversation, part: dict[str, Any], steps: dict[Any, dict[str, Any]]) -> None:
    call, result, fields = first(part, CALL_KEYS), first(part, RESULT_KEYS), RawRecord(part)
    if str(dig(call or result, "name")).startswith(_REQUEST):
        return
    if call:
        steps[call.get("id")] = conversation.call(call)
    elif result and result.get("id") and result["id"] in steps:
        steps[result["id"]].update(step_outcome(result.get("response")))  # It is answered again after a pause.
    elif result:
        conversation.answer(result)
    elif code := fields.first("executable_code"):
        conversation.call({"name": "code_execution", "arguments": code})
    elif ran := fields.first("code_execution_result"):
        conversation.answer({"content": ran.get("output"), "is_error": ran.get("outcome") != "OUTCOME_OK"})
