"""The adapter for the `anthropic` clients."""

from lessonbook.adapters.core.binding import Binding
from lessonbook.adapters.core.clients import instrumented
from lessonbook.adapters.core.messages import Json, JsonFormat, Request, as_json, suffixed
from lessonbook.book import Lessonbook
from lessonbook.defaults import DEFAULT_SCOPE
from lessonbook.errors import MissingExtraError, UsageError
from lessonbook.formats.core.messages import text_of

try:
    from anthropic._base_client import BaseClient
except ImportError as error:
    raise MissingExtraError("The adapter for Anthropic clients", "anthropic") from error


def with_lessons[Client](client: Client, book: Lessonbook, *, scope: str = DEFAULT_SCOPE) -> Client:
    """Returns a copy of the client that adds lessons to its requests, and records each conversation as a run.

    Sync, async and streaming calls all work.

    Args:
        client: An `Anthropic` or `AsyncAnthropic` client, or a Bedrock or Vertex one. It is not changed.
        book: The book to read lessons from and record runs in.
        scope: The agent or tenant. `labelled` or an enclosing run may override it.

    Raises:
        UsageError: The client, the book or the scope is invalid.

    Example:
        client = with_lessons(Anthropic(), Lessonbook("support.db"))
    """
    if not isinstance(client, BaseClient):  # The one base that the Bedrock and Vertex clients share with the others.
        raise UsageError(f"Expected an Anthropic or AsyncAnthropic client, and got a {type(client).__name__}.")
    return instrumented(client, Binding(book, scope), {"/v1/messages": Messages()})


class Messages(JsonFormat):
    def with_lessons(self, message: Json, text: str) -> Json:
        """Always as a block of its own, since callers turn a string into a block to give it `cache_control`."""
        content = message["content"]
        return {
            **message,
            "content": [*([self.block(content)] if isinstance(content, str) else content), self.block(text)],
        }

    def with_hint(self, message: Json, id: str, text: str) -> Json:
        blocks = [
            {**block, "content": suffixed(block.get("content") or [], text, self.block)}
            if block.get("tool_use_id") == id
            else block
            for block in as_json(message["content"])
        ]
        return {**message, "content": blocks}

    def request(self, body: Json) -> Request[Json]:
        body["messages"] = list(body["messages"])  # It may be an iterator, which must still be sent after a fault.
        tools = [tool.get("name") or tool["type"] for tool in body.get("tools") or ()]
        previous = (body.get("thread") or {}).get("previous_message_id")
        return Request(body["messages"], text_of(as_json(body.get("system") or "")), tools, previous=previous)

    def body(self, body: Json, request: Request[Json]) -> Json:
        return body | {"messages": request.messages}

    def accumulate(self, reply: Json, event: Json) -> bool:
        match event.get("type"):
            case "message_start":
                reply |= event["message"]
            case "content_block_start":
                reply["content"].append(event["content_block"])
            case "content_block_delta":
                block, delta = reply["content"][event["index"]], event["delta"]
                if piece := delta.get("partial_json"):
                    block["arguments"] = block.get("arguments", "") + piece
                elif piece := delta.get("signature"):
                    block["signature"] = piece
                elif piece := delta.get("text"):
                    block["text"] += piece
            case "message_delta":
                reply["stop_reason"] = event["delta"].get("stop_reason")
                reply["usage"] |= {name: count for name, count in event["usage"].items() if count is not None}
        return event.get("type") == "message_stop"
