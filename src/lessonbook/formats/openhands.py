"""Events of OpenHands: the actions and observations of its first version, and the typed events of its SDK."""

import re
from collections.abc import Iterable
from pathlib import Path
from typing import Any

from lessonbook.formats.chats import Chats
from lessonbook.formats.core.dialects import calls_in
from lessonbook.formats.core.documents import Entry
from lessonbook.formats.core.fields import RawRecord, content_hash, dig, number
from lessonbook.formats.core.messages import Conversation, reply_in, step_outcome, text_of
from lessonbook.formats.core.reader import Log, LogItem
from lessonbook.formats.core.shell import exit_outcome
from lessonbook.formats.core.transcripts import PendingRun, TranscriptReader
from lessonbook.formats.core.usage import dollars, usage_in
from lessonbook.text.signatures import REPLY

_KINDS = ("MessageEvent", "ActionEvent", "ObservationEvent", "AgentErrorEvent", "UserRejectObservation")
_NOT_CALLS = ("system", "message", "recall", "null", "change_agent_state", "condensation", "condensation_request")
_LISTS = ("history", "trajectory", "events")
_EVENT_FILE = re.compile(r"(?:event-)?(\d{1,9})(?:-[\w-]+)?\.json")
_REJECTED = "The tool call was rejected by the user."


def event_number(file: Path) -> int | None:
    """OpenHands saves a conversation as a folder with a numbered file for each event."""
    found = _EVENT_FILE.fullmatch(file.name) if file.parent.name == "events" else None
    return int(found[1]) if found else None


class OpenHands(TranscriptReader):
    """Reads the events of a conversation, in which each message of the person starts a run."""

    def __init__(self, log: Log) -> None:
        super().__init__(log)
        self._events = _Events()
        self._session = log.path.resolve().parent.name if log.path and log.path.name == "events" else None

    def accepts(self, record: RawRecord) -> bool:
        return _is_event(record.raw)

    def read(self, record: RawRecord, entry: Entry) -> Iterable[LogItem]:
        event = dict(record.raw)
        self._session = self._session or content_hash(event)
        prompt = _prompt(event)
        if prompt or self._last or not self._events.note_instructions(event):
            line_id = [self._session, event.get("id")]
            pending = self.pending_run(None, prompt, line_id, event.get("timestamp"), session=self._session)
            self._events.add(pending, event)
        return self.closed()


class OpenHandsResults(Chats):
    """Reads a record that holds all the events of one task, as the output of a benchmark does."""

    def accepts(self, record: RawRecord) -> bool:
        return not record.raw.keys().isdisjoint(_LISTS) and bool(_events_in(record))

    def read(self, record: RawRecord, entry: Entry) -> Iterable[LogItem]:
        pending, reader, events = PendingRun("", None), _Events(), _events_in(record)
        conversation, stated = pending.conversation, text_of(record.first("instance.problem_statement"))
        for event in events:
            prompt = _prompt(event)
            conversation.say("user", stated if prompt and stated and conversation.task is None else prompt)
            reader.note_instructions(event)
            reader.add(pending, event)
        conversation.cost = dollars(record.first("metrics.accumulated_cost")) or conversation.cost
        about = {
            "start_time": events[0].get("timestamp"),
            "end_time": events[-1].get("timestamp"),
            "resolved": record.first("report.resolved", "test_result.report.resolved"),
        }
        return self.add_run(conversation, RawRecord({**about, **record.raw}), named_by_task=True)


def _is_event(value: Any) -> bool:
    if not isinstance(value, dict) or not ("id" in value or "source" in value):
        return False
    if isinstance(kind := value.get("kind"), str):
        return kind in _KINDS or (kind[:1].isupper() and {"source", "timestamp"} <= value.keys())
    return "tool" not in value and ({"action", "args"} <= value.keys() or {"observation", "extras"} <= value.keys())


def _events_in(record: RawRecord) -> list[dict[str, Any]]:
    for name in _LISTS:
        if isinstance(items := record.raw.get(name), list) and items:
            if isinstance(items[0], list):  # Early versions pair each action with its observation.
                items = [event for pair in items if isinstance(pair, list) for event in pair]
            if any(map(_is_event, items[:1])) and "source" in items[0]:
                return items
    return []


def _prompt(event: dict[str, Any]) -> str:
    return _said(event) if event.get("source") == "user" else ""


def _said(event: dict[str, Any]) -> str:
    if event.get("action") == "message":
        return text_of(dig(event, "args", "content") or event.get("message"))
    return text_of(dig(event, "llm_message", "content"))


class _Events:
    """Adds all but the person's messages to runs."""

    def __init__(self) -> None:
        self._instructions = ""
        self._calls: dict[object, dict[str, Any]] = {}
        """The steps that wait for their observation, by the event's id and by the call's."""
        self._cost = 0.0

    def note_instructions(self, event: dict[str, Any]) -> bool:
        """Returns whether the event only sets the conversation up."""
        if event.get("action") == "system" or event.get("kind") == "SystemPromptEvent":
            self._instructions = text_of(event.get("system_prompt") or dig(event, "args", "content"))
            return True
        return event.get("source") in ("user", "environment")

    def add(self, pending: PendingRun, event: dict[str, Any]) -> None:
        conversation, kind, action = pending.conversation, event.get("kind"), event.get("action")
        conversation.say("system", self._instructions)
        before = len(conversation.steps)
        if "observation" in event or kind in _KINDS[2:]:
            self._observe(conversation, event)
        elif event.get("source") not in ("user", "environment"):
            conversation.say(
                "assistant", _said(event) or text_of(event.get("thought") or dig(event, "args", "thought"))
            )
            if "finish" in (action, event.get("tool_name")):
                answer = dig(event, "args", "final_thought") or dig(action, "message") or event.get("message")
                conversation.say("assistant", text_of(answer))
            elif kind == "ActionEvent" or (kind is None and action not in _NOT_CALLS):
                step = conversation.call(_call(event))
                self._calls |= dict.fromkeys((event.get("id"), _call_id(event)), step)
            self._charge(pending, event, before)

    def _charge(self, pending: PendingRun, event: dict[str, Any], before: int) -> None:
        response = dig(event, "tool_call_metadata", "model_response")
        reply = dig(response, "id") or (response and content_hash(response))
        total = dollars(dig(event, "llm_metrics", "accumulated_cost")) or self._cost
        earlier = pending.reply[2].cost if reply and reply == pending.reply[0] else None
        cost, self._cost = (earlier or 0) + max(0, total - self._cost), total
        pending.charge(reply, usage_in(response)._replace(cost=cost or None), before)

    def _observe(self, conversation: Conversation, event: dict[str, Any]) -> None:
        if event.get("observation") in ("null", "agent_state_changed"):
            return
        keys = [key for key in (event.get("cause"), event.get("action_id"), _call_id(event)) if key is not None]
        step = next((self._calls[key] for key in keys if key in self._calls), None)
        is_error = event.get("observation") == "error" or event.get("kind") == "AgentErrorEvent"
        if not keys:
            step = next((last for last in conversation.steps[-1:] if "result" not in last), None)
        if step is None and is_error:  # The reply was no valid action.
            step = conversation.call({"name": event.get("tool_name") or REPLY})
        if step is not None:
            step.update(_outcome(event, is_error))
            fields = event["observation"] if isinstance(event.get("observation"), dict) else event.get("extras")
            conversation.locate(cwd=dig(fields, "metadata", "working_dir"))


def _call_id(event: dict[str, Any]) -> Any:
    return event.get("tool_call_id") or dig(event, "tool_call_metadata", "tool_call_id")


def _call(event: dict[str, Any]) -> dict[str, Any]:
    """The call as the model made it, or else as OpenHands understood it."""
    replies = reply_in(dig(event, "tool_call_metadata", "model_response"))
    made = [call for reply in replies for call in calls_in(reply) if dig(call, "id") == _call_id(event)]
    call = made[0] if made else event.get("tool_call")
    understood = event["action"] if isinstance(event.get("action"), dict) else event.get("args") or {}
    arguments = {name: value for name, value in understood.items() if name not in ("kind", "thought")}
    return {
        "name": event.get("tool_name") or dig(event, "tool_call_metadata", "function_name") or event["action"],
        "arguments": dig(call, "function", "arguments") or dig(call, "arguments") or arguments,
    }


def _outcome(event: dict[str, Any], is_error: bool) -> dict[str, Any]:
    if event.get("kind") == "UserRejectObservation" or event.get("observation") == "user_rejected":
        return step_outcome(f"{_REJECTED} {text_of(event.get('rejection_reason'))}", True)
    fields = event["observation"] if isinstance(event.get("observation"), dict) else event | (event.get("extras") or {})
    text = text_of(fields.get("content") or fields.get("output") or fields.get("error"))
    if is_error or fields.get("is_error") is True:
        code = number(fields.get("exit_code"))
        return exit_outcome(int(code), text) if code and code > 0 else step_outcome(text, True)
    code = number(fields.get("exit_code", dig(fields, "metadata", "exit_code")))
    if code is None:
        return step_outcome(text)
    notice = text_of(dig(fields, "metadata", "suffix")).strip(" \n[]")
    if code < 0:  # It has not ended.
        return {"result": text, "error": notice if "timed out" in notice else None}
    return exit_outcome(int(code), text)
