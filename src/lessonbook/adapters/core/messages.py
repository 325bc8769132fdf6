"""What an adapter must know about a framework's messages, and the parts of that which providers share."""

from collections.abc import Callable, Sequence
from dataclasses import dataclass
from typing import Any, Protocol, TypeVar

from lessonbook.formats.core.messages import Conversation, text_of
from lessonbook.records import Step, as_text

Message = TypeVar("Message")
Json = dict[str, Any]
SYSTEM_ROLES = ("system", "developer")


class MessageFormat(Protocol[Message]):
    """Converts and builds one framework's messages. No method changes the message that it is given."""

    def plain(self, message: Message) -> Json:
        """Returns the message in a shape that `Conversation` reads."""

    def text_message(self, role: str, text: str) -> Message: ...

    def call_messages(self, id: str, step: Step) -> list[Message]:
        """Returns the messages for a tool call and its result."""

    def with_lessons(self, message: Message, text: str) -> Message:
        """Returns a copy of a user message that begins with the text."""

    def with_hint(self, message: Message, id: str, text: str) -> Message:
        """Returns a copy of the message in which the result of call `id` ends with the text."""


class ParsedMessage:
    """One message. Each request repeats the history, so calls and results are parsed only on demand."""

    def __init__(self, plain: Json) -> None:
        self.plain, self.role = plain, plain.get("role")
        self.text = text_of(plain.get("content")) if self.role in ("user", "assistant", *SYSTEM_ROLES) else ""
        self._conversation: Conversation | None = None

    @property
    def conversation(self) -> Conversation:
        self._conversation = self._conversation or Conversation([self.plain])
        return self._conversation

    @property
    def ids(self) -> list[str | None]:
        """The ids of the calls whose results it may hold."""
        return [self.plain.get("tool_call_id") or self.plain.get("call_id"), *self._result_blocks()]

    @property
    def is_question(self) -> bool:
        return self.role == "user" and not self._result_blocks()

    @property
    def is_reply(self) -> bool:
        return self.role == "assistant" or bool(self.conversation.steps)

    def _result_blocks(self) -> list[str]:
        blocks = content if isinstance(content := self.plain.get("content"), list) else ()
        return [block["tool_use_id"] for block in blocks if isinstance(block, dict) and "tool_use_id" in block]


@dataclass(frozen=True)
class Request[Message]:
    """What is about to be sent to a model."""

    messages: list[Message]
    instructions: str = ""
    tools: Sequence[str] = ()
    is_continued: bool = False
    """Whether the provider keeps the history, so that `messages` holds only what is new."""
    has_more_tools: bool = False
    """Whether the run may come to use tools that are not listed."""


def parse_messages[Message](message_format: MessageFormat[Message], request: Request[Message]) -> list[ParsedMessage]:
    return [ParsedMessage(message_format.plain(message)) for message in request.messages]


def prefixed(content: Any, text: str, block: Callable[[str], Any]) -> Any:
    """Puts the text before the content, which is a string or a list of blocks. `block` makes a text block."""
    return f"{text}\n\n{content}" if isinstance(content, str) else [block(text), *content]


def suffixed(content: Any, text: str, block: Callable[[str], Any]) -> Any:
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

    def text_message(self, role: str, text: str) -> Json:
        return {"role": role, "content": text}

    def with_lessons(self, message: Json, text: str) -> Json:
        return {**message, "content": prefixed(message["content"], text, self.block)}
