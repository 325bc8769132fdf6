"""The field names and shapes that providers and frameworks use for messages, tool calls and tool results."""

from collections.abc import Iterable, Iterator, Mapping
from typing import Any

from lessonbook.formats.core.fields import decode_json, normalize_name

ROLES = {
    **dict.fromkeys(("system", "developer"), "system"),
    **dict.fromkeys(("user", "human", "customer"), "user"),
    **dict.fromkeys(("assistant", "ai", "model", "agent", "gpt", "bot", "aimessagechunk"), "assistant"),
    **dict.fromkeys(("tool", "function", "toolresponse", "toolresult"), "tool"),
}
CALLS = ("_call", "-call", "tool_use", "toolCall")
RESULTS = ("_call_output", "_search_output", "tool_result", "tool-result", "tool_call_response")
"""Suffixes of the `type` of a content block or item that is a tool call, or a tool result."""
CALL_KEYS = ("functionCall", "function_call", "toolUse")
RESULT_KEYS = ("functionResponse", "function_response", "toolResult")
"""Gemini and Bedrock blocks have no `type`. One of these keys identifies them instead."""
ARGUMENTS = (
    *("arguments", "input", "args", "action", "parameters", "params", "inputs", "kwargs", "queries", "code"),
    *("operation", "actions"),
)
TEXT_KEYS = ("content", "parts", "value", "text")
CONTENTS = (*TEXT_KEYS, "output", "result", "response", "observation", "tools", "results", "outputs", "return_value")
ERRORS = ("error", "error_message", "error_msg", "errorMessage", "errorText", "exception", "err", "traceback")
_PART_ROLES = {"system-prompt": "system", "user-prompt": "user", "text": "assistant"}
_HOSTED = ("_search_call", "mcp_call", "code_interpreter_call", "image_generation_call")
_CALL_IDS = ("tool_call_id", "call_id", "tool_use_id", "toolCallId", "toolUseId", "id")
_NAMES = ("name", "tool", "function_name", "toolName", "tool_name", "function")


def first(holder: Mapping[str, Any], keys: Iterable[str]) -> Any:
    for key in keys:
        if key in holder and holder[key] is not None:
            return holder[key]
    return None


def is_message(value: object) -> bool:
    if not isinstance(value, dict):
        return False
    if role_of(unwrapped(value)) is not None or is_model_message(value):
        return True
    kind = str(value.get("type"))
    is_paired = kind.endswith(CALLS + RESULTS) and "call_id" in value
    return is_paired or kind.endswith(_HOSTED) or (kind == "reasoning" and "summary" in value)


def is_reply(message: Any) -> bool:
    """Whether the model wrote this message or item."""
    if not isinstance(message, dict):
        return False
    is_call = str(message.get("type")).endswith(CALLS)
    return is_call or role_of(unwrapped(message)) == "assistant" or message.get("kind") == "response"


def is_result(block: Mapping[str, Any]) -> bool:
    return str(block.get("type")).endswith(RESULTS) or isinstance(first(block, RESULT_KEYS), dict)


def role_of(message: Mapping[str, Any]) -> str | None:
    name = message.get("role") or message.get("from") or ("content" in message and message.get("type"))
    return ROLES.get(normalize_name(name[:20])) if isinstance(name, str) else None


def unwrapped(message: dict[str, Any]) -> dict[str, Any]:
    """Returns the message in the usual shape.

    LangChain serialises a message inside `kwargs` or `data`, and ShareGPT has roles for calls and results.
    """
    if "lc" in message and isinstance(message.get("kwargs"), dict) and isinstance(message.get("id"), list):
        return {"type": "".join(map(str, message["id"][-1:])).partition("Message")[0], **message["kwargs"]}
    if isinstance(message.get("data"), dict) and "content" in message["data"]:
        return {"type": message.get("type"), **message["data"]}
    speaker = message.get("role") or message.get("from")
    if speaker in ("function_call", "tool_call", "observation") and len(message) == 2:
        content = first(message, TEXT_KEYS)
        return (
            {"role": "tool", "content": content} if speaker == "observation" else {"role": "ai", "tool_calls": content}
        )
    return message


def call_id(holder: Mapping[str, Any]) -> str | None:
    key = first(holder, _CALL_IDS)
    return None if key is None or key == "" else str(key)


def tool_name(call: Mapping[str, Any], kind: object) -> Any:
    """Hosted tools, such as web_search_call, have only their type for a name."""
    name, kind = first(call, _NAMES), str(kind)
    is_hosted = kind.endswith("_call") and not kind.startswith(("func", "tool_c"))
    return kind.removesuffix("_call") if name is None and is_hosted else name


def calls_in(message: Mapping[str, Any]) -> list[Any]:
    calls = decode_json(message.get("tool_calls") or message.get("toolCalls") or message.get("function_call"))
    if not calls and isinstance(extra := message.get("additional_kwargs"), dict):
        return calls_in(extra)
    return calls if isinstance(calls, list) else [calls] if calls else []


def is_ui_message(message: Mapping[str, Any]) -> bool:
    """Whether this is a Vercel AI SDK `UIMessage` with calls. It holds a whole turn, the results included."""
    return bool(message.get("toolInvocations")) or _has_ui_calls(message.get("parts"))


def ui_turn(message: Mapping[str, Any]) -> Iterator[dict[str, Any]]:
    parts = message.get("parts") or [message.get("content")]
    for part in parts if _has_ui_calls(parts) else [*message["toolInvocations"], *parts]:
        if call := _ui_call(part):
            name = call.get("toolName") or call["type"].removeprefix("tool-")
            yield {"role": "assistant", "tool_calls": [call | {"name": name}]}
            yield call | {"role": "tool"}
        else:
            yield {"role": "assistant", "content": [part]}


def is_model_message(message: Mapping[str, Any]) -> bool:
    """Whether this is a `ModelMessage` of pydantic-ai, in which each part has its own role."""
    return message.get("kind") in ("request", "response") and isinstance(message.get("parts"), list)


def model_turn(message: Mapping[str, Any]) -> Iterator[dict[str, Any]]:
    yield {"role": "system", "content": message.get("instructions")}
    for part in message["parts"]:
        kind = str(part.get("part_kind"))
        if kind.endswith("tool-call"):
            yield {"role": "assistant", "tool_calls": [part]}
        elif kind.endswith("tool-return") or (kind == "retry-prompt" and part.get("tool_name")):
            has_failed = kind == "retry-prompt" or part.get("outcome") not in (None, "success")
            yield {
                "role": "tool",
                "tool_call_id": call_id(part),
                "content": part.get("content"),
                "is_error": has_failed or None,
            }
        elif role := _PART_ROLES.get(kind):
            yield {"role": role, "content": part.get("content")}
    yield {"role": "assistant", "usage": message.get("usage")}


def _has_ui_calls(parts: Any) -> bool:
    return isinstance(parts, list) and any(map(_ui_call, parts))


def _ui_call(part: Any) -> dict[str, Any] | None:
    call = part.get("toolInvocation", part) if isinstance(part, dict) else None
    return call if isinstance(call, dict) and "toolCallId" in call and "state" in call else None
