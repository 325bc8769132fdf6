"""Trajectories of mini-swe-agent. It runs the code block in each reply, and answers in the user's role."""

import re
from typing import Any

from lessonbook.formats.core.dialects import calls_in, role_of
from lessonbook.formats.core.fields import RawRecord, decode_json, dig
from lessonbook.formats.core.messages import Conversation, text_of
from lessonbook.formats.core.shell import exit_outcome
from lessonbook.formats.core.templates import filled_in
from lessonbook.formats.core.usage import message_usage
from lessonbook.text.signatures import REPLY

_ACTION = re.compile(
    r"```(?:bash|mswea_bash_command)[^\S\n]*\n(.*?)\n```|<(mswea_bash_command|bash_code)>(.*?)</\2>", re.DOTALL
)
_OBSERVATION = re.compile(r"\s*(?:<exception>(.*?)</exception>\s*)?<returncode>(-?\d+)</returncode>\s*", re.DOTALL)
_CUT_TAGS = re.compile(r"</?(?:output_head|elided_chars|output_tail)>\n?")
_TIMED_OUT = re.compile(
    r"The last command <command>.*?</command> (timed out[^\n]*)(?:.*?<output>\n(.*)</output>)?", re.DOTALL
)
_REJECTED = ("Please always provide EXACTLY ONE", "Format error", "Tool call error")
_STOCK_TEMPLATES = (
    "<pr_description>\nConsider the following PR description:\n{{task}}\n</pr_description>",
    "Please solve this issue: {{task}}\n\nYou can execute bash commands",
)


def is_trajectory(record: RawRecord, messages: list[Any]) -> bool:
    if str(record.raw.get("trajectory_format")).startswith("mini-swe-agent"):
        return True
    texts = (text_of(message.get("content")) for message in messages[2:12] if dig(message, "role") == "user")
    return any(map(_OBSERVATION.match, texts))


def read_trajectory(record: RawRecord, messages: list[Any]) -> Conversation:
    conversation, config = Conversation(), dig(record.raw, "info", "config")
    reply: dict[str, Any] | None = None
    for message in messages:
        role = _role(message)
        if role == "user" and (reply or _is_rejection(message)):
            _add_exchange(conversation, reply or {}, message)
            reply = None
            continue
        if reply:
            _add_exchange(conversation, reply, None)
            reply = None
        if role == "assistant" and not calls_in(message):
            reply = message
        elif role == "user" and conversation.task is None:
            templates = (dig(config, "agent", "instance_template"), *_STOCK_TEMPLATES)
            task, rules = filled_in(text_of(message.get("content")), templates, "task")
            conversation.say("user", task)
            conversation.say("system", rules)
        elif role == "tool" and (outcome := _observed(message.get("content") or message.get("output"))):
            conversation.answer(message).update(outcome)
        elif isinstance(message, dict) and message.get("object") == "response":
            conversation.reply(message.get("output") or (), message_usage(message))
        elif role != "exit":
            conversation.add(message)
    if reply:
        _add_exchange(conversation, reply, None)
    conversation.locate(cwd=dig(config, "environment", "cwd"))
    return conversation


def _role(message: Any) -> str | None:
    if not isinstance(message, dict):
        return None
    if message.get("type") == "function_call_output":
        return "tool"
    return "exit" if message.get("role") == "exit" else role_of(message)


def _add_exchange(conversation: Conversation, reply: dict[str, Any], answer: dict[str, Any] | None) -> None:
    """Adds a reply in text, and what the harness or a person answered."""
    text, said, before = text_of(reply.get("content")), text_of(dig(answer, "content")), len(conversation.steps)
    commands = [(found[1] or found[3] or "").strip() for found in _ACTION.finditer(text)]
    outcome = _observed(said)
    if answer and not outcome and (_is_rejection(answer) or len(commands) > 1):
        text = text or text_of(dig(answer, "extra", "model_response"))
        conversation.call({"name": REPLY, "arguments": {"text": text}})["error"] = said.strip()
    elif outcome or (len(commands) == 1 and dig(answer, "extra", "interrupt_type") is None):
        conversation.say("assistant", _ACTION.sub("", text).strip())
        step = conversation.call({"name": "bash", "arguments": {"command": commands[0] if commands else text}})
        step.update(outcome or {"result": said if answer else None})  # What is submitted comes without an exit code.
    else:
        conversation.say("assistant", text)
        conversation.say("user", said)
    conversation.charge(message_usage(reply or answer or {}), before)


def _is_rejection(message: dict[str, Any]) -> bool:
    is_marked = dig(message, "extra", "interrupt_type") == "FormatError"
    return is_marked or text_of(message.get("content")).startswith(_REJECTED)


def _observed(content: Any) -> dict[str, Any] | None:
    """The `result` and `error` of a step, or None if this does not report on a command."""
    text = text_of(content)
    if found := _OBSERVATION.match(text):
        fault, code, output, warning = found[1], int(found[2]), text[found.end() :].rstrip(), ""
        if output.startswith("<warning>"):
            warning, _, output = output.removeprefix("<warning>").partition("</warning>")
            output = _CUT_TAGS.sub("", output)
        else:
            output = output.removeprefix("<output>\n").removesuffix("</output>")
    elif found := _TIMED_OUT.match(text):
        return {"result": found[2], "error": f"The command {found[1]}"}
    elif isinstance(fields := decode_json(text), dict) and isinstance(fields.get("returncode"), int):
        fault, code, warning = fields.get("exception_info"), fields["returncode"], fields.get("warning") or ""
        output = "\n".join(filter(None, map(fields.get, ("output", "output_head", "output_tail"))))
    else:
        return None
    if fault or (warning and not code):
        return {"result": output, "error": (fault or warning).strip()}
    return exit_outcome(code, output)
