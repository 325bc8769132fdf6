"""What an adapter must know about a framework's messages, and the parts of that which providers share."""

from collections.abc import Callable, Sequence
from dataclasses import dataclass
from functools import cached_property
from typing import Any, Protocol

from lessonbook.formats.core.messages import Conversation, text_of
from lessonbook.records import as_text, digest

Json = dict[str, Any]
SYSTEM_ROLES = ("system", "developer")


class MessageFormat[Message](Protocol):
    """Converts and builds one framework's messages. No method changes the message that it is given."""

    def plain(self, message: Message) -> Json:
        """Returns the message in a shape that `Conversation` reads."""

    def user_message(self, text: str) -> Message: ...

    def with_lessons(self, message: Message, text: str) -> Message:
        """Returns a copy of a user message that ends with the text."""

    def with_hint(self, message: Message, id: str, text: str) -> Message:
        """Returns a copy of the message in which the result of call `id` ends with the text."""


class ParsedMessage:
    """One message. Each request repeats the history, so calls and results are parsed only on demand."""

    def __init__(self, plain: Json) -> None:
        self.plain, self.role = plain, plain.get("role")
        self.text = text_of(plain.get("content")) if self.role in ("user", "assistant", *SYSTEM_ROLES) else ""
        self._blocks = _result_blocks(plain)
        own = plain.get("tool_call_id") or (str(plain.get("type")).endswith("_output") and plain.get("call_id"))
        self.result_ids: list[str] = [own] if own else [block["tool_use_id"] for block in self._blocks]
        """The ids of the calls whose results it holds."""
        self.is_question = self.role == "user" and not self._blocks

    @cached_property
    def conversation(self) -> Conversation:
        return Conversation([self.plain])

    @cached_property
    def is_reply(self) -> bool:
        return self.role == "assistant" or (self.role is None and not self.result_ids and bool(self.conversation.steps))

    @cached_property
    def fingerprint(self) -> str:
        """Its words, or a digest of its results, whether they are given as a string or as blocks."""
        if not self.result_ids:
            return self.text
        holders = self._blocks or [self.plain]
        return digest("\n".join([self.text, *(text_of(one.get("content") or one.get("output")) for one in holders)]))


def _result_blocks(message: Json) -> list[Json]:
    blocks = content if message.get("role") == "user" and isinstance(content := message.get("content"), list) else ()
    return [block for block in blocks if isinstance(block, dict) and "tool_use_id" in block]


@dataclass(frozen=True)
class Request[Message]:
    """What is about to be sent to a model."""

    messages: list[Message]
    instructions: str = ""
    tools: Sequence[str] = ()
    has_more_tools: bool = False
    """Whether the run may come to use tools that are not listed."""
    previous: str | None = None
    """The id of the reply that it continues, if the provider keeps the history."""
    conversation: str | None = None
    """The id under which the provider keeps the history, if it has one."""

    @property
    def is_continued(self) -> bool:
        """Whether `messages` holds only what is new."""
        return bool(self.previous or self.conversation)


def parse_messages[Message](message_format: MessageFormat[Message], request: Request[Message]) -> list[ParsedMessage]:
    return [ParsedMessage(message_format.plain(message)) for message in request.messages]


def suffixed(content: Any, text: str, block: Callable[[str], Any]) -> Any:
    """Puts the text after the content, which is a string or a list of blocks. `block` makes a text block."""
    return [*content, block(text)] if isinstance(content, list | tuple) else f"{as_text(content)}\n\n{text}"


def text_block(text: str) -> Json:
    return {"type": "text", "text": text}


def as_json(value: Any) -> Any:
    """Converts SDK objects to dicts and lists, since callers put those from a reply back among their messages."""
    if value is None or isinstance(value, str):
        return value
    if isinstance(value, dict):
        return {key: as_json(item) for key, item in value.items()}
    if isinstance(value, list | tuple):
        return [as_json(item) for item in value]
    return as_json(dict(value)) if hasattr(value, "model_dump") else value


class JsonFormat:
    """The parts of a `MessageFormat` that the OpenAI and Anthropic APIs share."""

    block = staticmethod(text_block)

    def plain(self, message: Json) -> Json:
        plain: Json = as_json(message)
        return plain

    def user_message(self, text: str) -> Json:
        return {"role": "user", "content": text}

    def with_lessons(self, message: Json, text: str) -> Json:
        return {**message, "content": suffixed(message["content"], text, self.block)}
