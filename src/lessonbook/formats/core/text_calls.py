"""Tool calls that a model wrote as text, and the signs of calls in a shape that no reader knows."""

import re
from collections.abc import Iterator, Sequence
from functools import lru_cache
from typing import Any

from lessonbook.errors import LogError
from lessonbook.formats.core.dialects import TEXT_KEYS, first, role_of, unwrapped
from lessonbook.formats.core.fields import decode_json, normalize_name
from lessonbook.formats.core.messages import Conversation, text_of
from lessonbook.text.signatures import REPLY
from lessonbook.text.values import parsed

_QUOTED = r"<think>.*?(?:</think>|\Z)|```.*?(?:```|\Z)|`[^`\n]{0,200}`"
_CALL = re.compile(
    rf"{_QUOTED}|<tool_call>(?P<tagged>.*?)(?:</tool_call>|\Z)|(?P<named><function=.*?(?:</function>|\Z))"
    r"|^Action: *(?P<action>[\w.-]+) *\n+Action Input:(?P<input>.*?)"
    r"(?:^Observation:(?P<observed>.*?))?(?=^(?:Thought|Action|Final Answer):|\Z)",
    re.DOTALL | re.MULTILINE,
)
_FUNCTION = re.compile(r"\s*<function=([^>\n]+)>(.*?)(?:</function>\s*)?", re.DOTALL)
_PARAMETER = re.compile(r"<parameter=([^>\n]{1,200})>\n?(.*?)\n?(?:</parameter>|\Z)", re.DOTALL)
_RESPONSE = re.compile(r"<tool_response>(.*?)(?:</tool_response>|\Z)", re.DOTALL)
_HEADING = re.compile(r"\s*(?:(?i:observation)|EXECUTION RESULT of \[[^\]\n]+\]):\s*")

_CALL_SIGN = re.compile(
    rf"{_QUOTED}|(<(?:tool_use|tool_calls?|function_?calls?|invoke|execute\w*|use_mcp_tool)\b"
    r"|<[|｜](?:python_tag|tool.call)|\[TOOL_CALLS\]|^Action(?: \d+)?: *[\w.-]+[\[(])",
    re.DOTALL | re.MULTILINE,
)
_RESULT_SIGN = re.compile(
    r"\s*(?:<(?:tool_re\w+|function_results?|observation|returncode)\b|(?:OBSERVATION|Observation(?: \d+)?):"
    r"|EXECUTION RESULT|FUNCTION RESPONSE|exitcode: \d|Code output:|\[\w+(?: for .{1,200})?\] Result:)"
)
_FIELD_SIGN = re.compile(r".*(?:tool(?:call|use|invocation|result|request)|functioncall).*|tool|function|observation")
ADVICE = "write the calls as OpenAI or Anthropic messages"


def read_messages(messages: Sequence[Any]) -> Conversation:
    """Like `Conversation(messages)`, but if that finds no call, this looks for calls in the text.

    Raises `LogError` if there is none there either, though the messages show that tools were used.
    """
    conversation = Conversation(messages)
    if not conversation.steps and (rewritten := with_text_calls(messages)) != messages:
        conversation = Conversation(rewritten)
    if not conversation.steps:
        refuse_unread_calls(messages)
    return conversation


def with_text_calls(messages: Sequence[Any]) -> list[Any]:
    """Rewrites Hermes tags, `<function=name>` and ReAct's `Action:` as the calls and results of OpenAI."""
    rewritten: list[Any] = []
    is_waiting = False
    for message in messages:
        role, text = _role_and_text(message)
        if role == "assistant":
            turn = list(_reply(message, text))
            is_waiting = "tool_calls" in turn[-1] and turn[-1] is not message
        elif role in ("user", "tool") and (is_waiting or "<tool_response>" in text[:20]):
            turn = _results(text) if role == "user" or "<tool_response>" in text else [message]
            is_waiting = role == "tool"
        else:
            turn = [message]
        rewritten += turn
    return rewritten


def refuse_unread_calls(messages: Sequence[Any]) -> None:
    """Raises `LogError` if these messages, in which no call was found, show that tools were used."""
    previous = None
    for message in messages:
        role, text = _role_and_text(message)
        if role == "tool":
            sign: str | None = "a tool's result without its call"
        elif role == "assistant":
            sign = next((f"the text {found[1]!r}" for found in _CALL_SIGN.finditer(text) if found[1]), None)
        else:
            found = _RESULT_SIGN.match(text) if previous == "assistant" else None
            sign = f"the text {found[0].strip()[:40]!r}" if found else None
        if sign := sign or _field_sign(message):
            raise LogError(f"it shows tool use that was not understood ({sign}); {ADVICE}")
        previous = role


def _role_and_text(message: Any) -> tuple[str | None, str]:
    message = unwrapped(message) if isinstance(message, dict) else {}
    return role_of(message), text_of(first(message, TEXT_KEYS))


@lru_cache(maxsize=1024)
def _is_sign(name: str) -> bool:
    return bool(_FIELD_SIGN.fullmatch(normalize_name(name)))


def _field_sign(message: Any) -> str | None:
    content = first(message, TEXT_KEYS) if isinstance(message, dict) else None
    for part in (message, *(content if isinstance(content, list) else ())):
        if isinstance(part, dict):
            for name in (str(part.get("type")), *(key for key, value in part.items() if value)):
                if _is_sign(name[:60]):
                    return f"{name[:60]!r} in a message"
    return None


def _reply(message: dict[str, Any], text: str) -> Iterator[dict[str, Any]]:
    found = [call for call in _CALL.finditer(text) if call.lastgroup] if "<" in text or "Action" in text else []
    if not found:
        yield message
        return
    # The first message keeps the reply's other fields, such as its usage.
    rest, end = {name: value for name, value in message.items() if name not in TEXT_KEYS}, 0
    for call in found:
        yield rest | {"role": "assistant", "content": text[end : call.start()].strip(), "tool_calls": [_call(call)]}
        if call["observed"] and call["observed"].strip():
            yield {"role": "tool", "content": call["observed"].strip()}
        rest, end = {}, call.end()
    if found[-1]["observed"] and text[end:].strip():
        yield {"role": "assistant", "content": text[end:].strip()}


def _call(found: re.Match[str]) -> dict[str, Any]:
    if found["action"]:
        return {"name": found["action"], "arguments": found["input"].strip()}
    text = (found["tagged"] or found["named"] or "").strip()
    if function := _FUNCTION.fullmatch(text):
        return {"name": function[1], "arguments": dict(_PARAMETER.findall(function[2])) or function[2].strip() or {}}
    call = parsed(text)
    if isinstance(call, dict) and call.get("name") and isinstance(call["name"], str):
        return {name: value for name, value in call.items() if name != "id"}
    return {"name": REPLY, "arguments": {"text": text}}  # The model wrote it badly, and its result says so.


def _results(text: str) -> list[dict[str, Any]]:
    results = []
    for said in _RESPONSE.findall(text) or [text[found.end() :] if (found := _HEADING.match(text)) else text]:
        fields = decode_json(said.strip())
        is_wrapped = isinstance(fields, dict) and "content" in fields and fields.keys() & {"name", "tool_call_id"}
        results.append({"role": "tool", "content": fields["content"] if is_wrapped else said.strip()})
    return results
