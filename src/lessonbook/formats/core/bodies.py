"""Finds the conversation in one record: its messages, a response that is kept apart, or plain columns."""

import re
from typing import Any

from lessonbook.errors import LogError
from lessonbook.formats.core.fields import OUTPUTS, TASKS, RawRecord, decode_json, dig, normalize_name
from lessonbook.formats.core.messages import Conversation, reply_in, text_of
from lessonbook.formats.core.text_calls import ADVICE, read_messages
from lessonbook.formats.core.usage import Usage, message_usage, model_name, usage_in

_SYSTEMS = (
    *("system", "system_prompt", "instructions", "system_instruction.parts", "system_instruction"),
    *("request.system", "request.instructions", "request.system_instruction.parts"),
)
STEPS = ("steps", "tool_calls", "calls", "actions")
REPLIES = ("response", "output", "completion", "choices")
_CALL_LIST = re.compile(r"\w*(?:toolcalls|functioncalls|tooluses?|toolinvocations)|(?:intermediate)?steps|actions")


def conversation_in(record: RawRecord, messages: list[Any] | None, header: dict[str, Any]) -> tuple[Conversation, bool]:
    """Also returns whether the record is one request to the model. `header` is what the file says of all its runs."""
    replies, is_request = _replies(record, messages) if messages else ([], False)
    conversation = _conversation(record, messages, replies) if messages else _columns(record)
    if not conversation.instructions:
        conversation.say("system", text_of(record.first(*_SYSTEMS) or (_policy(header) if header else None)))
    if header and not conversation.model:
        conversation.charge(Usage(model_name(dig(header, "info", "agent_info", "llm"))), 0)
    return conversation, is_request


def _policy(header: dict[str, Any]) -> Any:
    """The instructions that a file gives once for all its runs."""
    return (
        dig(header, "info", "environment_info", "policy") or RawRecord(header).first("policy") or header.get("system")
    )


def _replies(record: RawRecord, messages: list[Any]) -> tuple[list[Any], bool]:
    """Returns the model's response if the log keeps it separately, and whether this is a log of requests."""
    reply = record.first(*REPLIES)
    if reply is None or decode_json(reply) == messages:
        return [], False
    structured = reply_in(reply)
    replies = structured or ([{"role": "assistant", "content": reply}] if isinstance(reply, str) else [])
    if replies == messages[-1:] or (not structured and reply == Conversation(messages).output):
        return [], False
    return replies[len(messages) :] if replies[: len(messages)] == messages else replies, bool(structured)


def _conversation(record: RawRecord, messages: list[Any], replies: list[Any]) -> Conversation:
    conversation = read_messages([*messages, *replies])
    if replies and not any(message_usage(reply).tokens for reply in replies):
        made = sum(len(Conversation([reply]).steps) for reply in replies)
        usage = usage_in(decode_json(record.first(*REPLIES)), record.raw, record.first("request"))
        conversation.charge(usage, len(conversation.steps) - made if made else len(conversation.steps))
    if not conversation.steps:
        _add_listed_steps(conversation, record, messages)
    return conversation


def _add_listed_steps(conversation: Conversation, record: RawRecord, messages: list[Any]) -> None:
    """Some logs keep the calls in a list beside the messages. They are put before the last answer."""
    for name, value in record.raw.items():
        steps = decode_json(value) if _CALL_LIST.fullmatch(normalize_name(name)) else None
        if isinstance(steps, list) and steps != messages and any(isinstance(step, dict | list) for step in steps):
            try:
                for step in steps:
                    conversation.step(step)
            except LogError, AttributeError, TypeError:
                raise LogError(f"it shows tool use that was not understood (the field {name!r}); {ADVICE}") from None
            for turn in conversation.turns[-1:]:
                turn["after"] = len(conversation.steps)
            return


def _columns(record: RawRecord) -> Conversation:
    conversation = Conversation()
    conversation.say("user", record.first(*TASKS).strip())
    steps = decode_json(record.first(*STEPS))
    if isinstance(steps, str) and not steps.strip().isdigit():
        raise LogError("the steps are not valid JSON; expected a list of objects with tool, arguments and result")
    for step in steps if isinstance(steps, list) else ():
        conversation.step(step)
    output = record.first(*OUTPUTS)
    for message in reply_in(output) or [{"role": "assistant", "content": output}]:
        conversation.add(message)
    conversation.output = conversation.output and conversation.output.strip()
    return conversation
