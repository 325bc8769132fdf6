"""The adapter for the `openai` clients: chat completions and Responses."""

from typing import Any, TypeVar

from lessonbook.adapters.core.binding import Binding
from lessonbook.adapters.core.clients import Api, instrumented
from lessonbook.adapters.core.messages import Json, JsonFormat, Request, suffixed
from lessonbook.book import Lessonbook
from lessonbook.defaults import DEFAULT_SCOPE
from lessonbook.errors import MissingExtraError, UsageError
from lessonbook.records import Step, as_text

try:
    from openai import AsyncOpenAI, OpenAI
except ImportError as error:
    raise MissingExtraError("The adapter for OpenAI clients", "openai") from error

Client = TypeVar("Client", bound=OpenAI | AsyncOpenAI)


def with_lessons[Client: OpenAI | AsyncOpenAI](
    client: Client, book: Lessonbook, *, scope: str = DEFAULT_SCOPE
) -> Client:
    """Returns a copy of the client that adds lessons to its requests, and records each tool loop as a run.

    A run ends with the first reply that calls no tool. Chat completions and Responses both work, streamed or not.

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
    def call_messages(self, id: str, step: Step) -> list[Json]:
        call = {"id": id, "type": "function", "function": {"name": step.tool, "arguments": as_text(step.arguments)}}
        return [
            {"role": "assistant", "content": None, "tool_calls": [call]},
            {"role": "tool", "tool_call_id": id, "content": step.result},
        ]

    def with_hint(self, message: Json, id: str, text: str) -> Json:
        return {**message, "content": suffixed(message["content"], text, self.block)}

    def request(self, body: Json) -> Request[Json]:
        body["messages"] = list(body["messages"])  # It may be an iterator, which must still be sent after a fault.
        return Request(body["messages"], tools=[_name(tool) for tool in body.get("tools") or ()])

    def body(self, body: Json, request: Request[Json]) -> Json:
        system = [self.text_message("system", request.instructions)] if request.instructions else []
        return body | {"messages": system + request.messages}

    def accumulate(self, reply: Json, event: Json) -> bool:
        message = reply.setdefault("message", {"role": "assistant", "content": "", "tool_calls": []})
        calls = message["tool_calls"]
        reply["usage"] = event.get("usage") or reply.get("usage")
        for choice in event.get("choices") or ():
            if not choice.get("index"):
                delta = choice.get("delta") or {}
                message["content"] += delta.get("content") or delta.get("refusal") or ""
                for piece in delta.get("tool_calls") or ():
                    _extend(calls, piece)
                reply["is_finished"] = reply.get("is_finished") or choice.get("finish_reason")
        # Usage arrives after the last content, so a reply that ends the run waits for it.
        return bool(reply.get("is_finished") and (calls or reply["usage"]))


class Responses(JsonFormat):
    @staticmethod
    def block(text: str) -> Json:
        return {"type": "input_text", "text": text}

    def call_messages(self, id: str, step: Step) -> list[Json]:
        return [
            {"type": "function_call", "call_id": id, "name": step.tool, "arguments": as_text(step.arguments)},
            {"type": "function_call_output", "call_id": id, "output": step.result},
        ]

    def plain(self, message: Json) -> Json:
        return {"type": "item_reference"} if message.keys() == {"id"} else super().plain(message)

    def with_hint(self, message: Json, id: str, text: str) -> Json:
        if message.get("type") not in ("function_call_output", "custom_tool_call_output"):
            return message  # Other outputs have a fixed shape.
        return {**message, "output": suffixed(message["output"], text, self.block)}

    def request(self, body: Json) -> Request[Json]:
        given = body.get("input") or []
        return Request(
            [self.text_message("user", given)] if isinstance(given, str) else list(given),
            instructions=body.get("instructions") or "",
            has_more_tools=bool(body.get("prompt")),
            tools=[_name(tool) for tool in body.get("tools") or ()],
            is_continued=bool(body.get("previous_response_id") or body.get("conversation")),
        )

    def body(self, body: Json, request: Request[Json]) -> Json:
        changes: Json = {"instructions": request.instructions} if request.instructions else {}
        if request.messages and request.messages != [self.text_message("user", body["input"])]:
            changes["input"] = request.messages
        return body | changes

    def accumulate(self, reply: Json, event: Json) -> bool:
        if is_whole := event.get("type") in ("response.completed", "response.incomplete", "response.failed"):
            reply |= event["response"]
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
