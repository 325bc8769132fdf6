"""The records of a model call (question, failure and usage), and the parser that extracts an answer from a reply."""

import json
import re
from dataclasses import dataclass, field
from functools import cache
from typing import Any, Literal

import orjson
from pydantic import BaseModel, Field, ValidationError, create_model

from lessonbook.errors import ModelError
from lessonbook.text.words import count_tokens

MAX_REPLY_CHARS = 100_000
_THINKING_TAG = r"(?:think|thinking|thought|reasoning)"
_THINKING_START = re.compile(rf"<{_THINKING_TAG}>", re.I)
_THINKING_END = re.compile(rf"</{_THINKING_TAG}>", re.I)
_OBJECT_START = re.compile(r'\{\s*(?:"|\Z)')


@dataclass(frozen=True)
class Question[Output: BaseModel]:
    """A prompt, and the type that its answer must have.

    Small models never see the schema, so `instructions` must explain each field of `output_type`.
    """

    instructions: str
    prompt: str
    output_type: type[Output]
    reply_tokens: int = 1000

    @property
    def tokens(self) -> int:
        """A conservative estimate of the input tokens, including the schema."""
        return count_tokens(str(self)) + count_tokens(json.dumps(self.output_type.model_json_schema()))

    def __str__(self) -> str:
        return f"{self.instructions}\n\n{self.prompt}"


@dataclass(frozen=True)
class Failure:
    """Why a question has no answer.

    - "reply": the reply was unusable or the request was rejected. Only this kind can be the question's problem.
    - "unavailable": the model could not be reached or set up.
    - "refused": the provider takes no request for now, whatever it is: the account has no credit, or must wait.
    - "cap": the call would exceed the daily token cap.
    - "stopped": the caller cancelled it.
    """

    kind: Literal["reply", "unavailable", "refused", "cap", "stopped"]
    message: str


@dataclass
class Quirks:
    """What a model's replies and refusals have shown about it."""

    thinks: bool = False
    refuses_schemas: bool = False
    refuses_max_tokens: bool = False
    """OpenAI's newer models take only `max_completion_tokens`, which Ollama ignores."""


@dataclass
class Usage:
    """Running totals over model calls, with their distinct error messages."""

    calls: int = 0
    prompt_tokens: int = 0
    completion_tokens: int = 0
    cost: float | None = None
    """In US dollars, if the model's prices are known."""
    errors: list[str] = field(default_factory=list)

    def add(self, prompt_tokens: int, completion_tokens: int, cost: float | None) -> None:
        self.calls += 1
        self.prompt_tokens += prompt_tokens
        self.completion_tokens += completion_tokens
        if cost is not None:
            self.cost = round((self.cost or 0) + cost, 8)

    def add_error(self, message: str) -> None:
        if message not in self.errors:
            self.errors.append(message)


def at_most(*, characters: int | None = None, items: int | None = None) -> Any:
    """Put a length limit in a field's JSON schema, to keep small models brief. Validation does not enforce it."""
    return Field(json_schema_extra={"maxLength": characters} if characters else {"maxItems": items})


def with_items[Output: BaseModel](output_type: type[Output], items: int) -> type[Output]:
    """Limit the type's one list to so many items. A small model goes on adding items for as long as it may."""
    limited: type[Output] = _with_items(output_type, items)
    return limited


@cache
def _with_items(output_type: type[BaseModel], items: int) -> Any:
    fields: Any = {name: (one.annotation, at_most(items=items)) for name, one in output_type.model_fields.items()}
    return create_model(output_type.__name__, __base__=output_type, **fields)


def has_thinking(reply: str) -> bool:
    """Whether the model reasoned first. One that was told not to leaves an empty block."""
    start, end = _THINKING_START.match(reply := reply.lstrip()), _THINKING_END.search(reply)
    if reply.startswith("{") or not (start or end):
        return False
    return bool(reply[start.end() if start else 0 : end.start() if end else None].strip())


def parse[Output: BaseModel](reply: str, output_type: type[Output]) -> Output:
    """Validate the last JSON object outside any thinking block. Earlier objects are drafts, and are never used."""
    if not reply.lstrip().startswith("{"):
        reply = _THINKING_START.split(_THINKING_END.split(reply)[-1])[0]
    if len(reply) > MAX_REPLY_CHARS:
        raise ModelError(f"its reply is longer than {MAX_REPLY_CHARS} characters")
    found, position = None, 0
    decoder = json.JSONDecoder(strict=False)
    while start := _OBJECT_START.search(reply, position):
        try:
            found, position = decoder.raw_decode(reply, start.start())
        except json.JSONDecodeError as error:
            found, position = None, max(error.pos, start.end())
        except RecursionError, ValueError:
            raise ModelError("its reply has JSON that is nested too deeply, or a number that is too long") from None
    if found is None:
        raise ModelError("its reply does not end in a complete JSON object")
    try:
        orjson.dumps(found)  # Rejects lone surrogates, which can be neither stored nor sent.
        return output_type.model_validate(found)
    except orjson.JSONEncodeError as error:
        raise ModelError(f"its reply is not valid JSON ({error})") from None
    except ValidationError as error:
        problems = [f"{'.'.join(map(str, problem['loc']))}: {problem['msg']}" for problem in error.errors()[:4]]
        raise ModelError(f"its reply does not match the schema ({'; '.join(problems)})") from None
