"""The adapter for the `openai` clients: chat completions and Responses."""

from typing import Any

from lessonbook.adapters.core.binding import Binding
from lessonbook.adapters.core.clients import Api, instrumented
from lessonbook.adapters.core.messages import Json, JsonFormat, Request, suffixed
from lessonbook.book import Lessonbook
from lessonbook.defaults import DEFAULT_SCOPE
from lessonbook.errors import MissingExtraError, UsageError

try:
    from openai import AsyncOpenAI, OpenAI
except ImportError as error:
    raise MissingExtraError("The adapter for OpenAI clients", "openai") from error


def with_lessons[Client: OpenAI | AsyncOpenAI](
    client: Client, book: Lessonbook, *, scope: str = DEFAULT_SCOPE
) -> Client:
    """Returns a copy of the client that adds lessons to its requests, and records each conversation as a run.

    Chat completions and Responses both work, streamed or not.

    Args:
        client: An `OpenAI` or `AsyncOpenAI` client. It is not changed.
        book: The book to read lessons from and record runs in.
        scope: The agent or tenant. `labelled` or an enclosing run may override it.

    Raises:
        UsageError: The client, the book or the scope is invalid.

    Example:
        client = with_lessons(OpenAI(), Lessonbook("support.db"))
    """
    if not isinstance(client, OpenAI | AsyncOpenAI):
        raise UsageError(f"Expected an OpenAI or AsyncOpenAI client, and got a {type(client).__name__}.")
    apis: dict[str, Api] = {"/chat/completions": Chat(), "/responses": Responses()}
    return instrumented(client, Binding(book, scope), apis)


class Chat(JsonFormat):
    def with_hint(self, message: Json, id: str, text: str) -> Json:
        return {**message, "content": suffixed(message["content"], text, self.block)}

    def request(self, body: Json) -> Request[Json]:
        body["messages"] = list(body["messages"])  # It may be an iterator, which must still be sent after a fault.
        return Request(body["messages"], tools=[_name(tool) for tool in body.get("tools") or ()])

    def body(self, body: Json, request: Request[Json]) -> Json:
        return body | {"messages": request.messages}

    def accumulate(self, reply: Json, event: Json) -> bool:
        message = reply.setdefault("message", {"role": "assistant", "content": "", "tool_calls": []})
        calls = message["tool_calls"]
        reply |= {name: event[name] for name in ("id", "model", "usage") if event.get(name)}
        for choice in event.get("choices") or ():
            if not choice.get("index"):
                delta = choice.get("delta") or {}
                message["content"] += delta.get("content") or delta.get("refusal") or ""
                for piece in delta.get("tool_calls") or ():
                    _extend(calls, piece)
                reply["is_finished"] = reply.get("is_finished") or choice.get("finish_reason")
        return bool(reply.get("is_finished"))


class Responses(JsonFormat):
    @staticmethod
    def block(text: str) -> Json:
        return {"type": "input_text", "text": text}

    def plain(self, message: Json) -> Json:
        return {"type": "item_reference"} if message.keys() == {"id"} else super().plain(message)

    def with_hint(self, message: Json, id: str, text: str) -> Json:
        if message.get("type") not in ("function_call_output", "custom_tool_call_output"):
            return message  # Other outputs have a fixed shape.
        return {**message, "output": suffixed(message["output"], text, self.block)}

    def request(self, body: Json) -> Request[Json]:
        given, kept = body.get("input") or [], body.get("conversation") or None
        return Request(
            [self.user_message(given)] if isinstance(given, str) else list(given),
            instructions=body.get("instructions") or "",
            has_more_tools=bool(body.get("prompt")),
            tools=[_name(tool) for tool in body.get("tools") or ()],
            previous=body.get("previous_response_id") or None,
            conversation=kept.get("id") if isinstance(kept, dict) else kept,
        )

    def body(self, body: Json, request: Request[Json]) -> Json:
        return body | {"input": request.messages}

    def accumulate(self, reply: Json, event: Json) -> bool:
        is_whole = event.get("type") in ("response.completed", "response.incomplete", "response.failed")
        if is_whole or (event.get("type") == "response.created" and event["response"].get("background")):
            reply |= event["response"]
        elif event.get("type") == "response.output_text.delta":  # In case the caller stops reading.
            reply["output"] = reply.get("output") or [{"role": "assistant", "content": ""}]
            reply["output"][0]["content"] += event["delta"]
        return is_whole


def _name(tool: Json) -> str:
    return str(tool.get(tool["type"], tool).get("name") or tool["type"])


def _extend(calls: list[Any], piece: Json) -> None:
    """Adds a piece of a streamed call. Some servers number every call 0, and tell them apart by id."""
    index, id = piece.get("index"), piece.get("id")
    call = next((call for call in reversed(calls) if call["index"] == index and (id or call["id"]) == call["id"]), None)
    if call is None:
        calls.append(call := {"index": index, "id": id, "name": "", "arguments": ""})
    function = piece.get("function") or {}
    call["name"] = call["name"] or function.get("name")
    call["arguments"] += function.get("arguments") or ""
