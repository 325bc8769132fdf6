"""Turns chat messages into a run: OpenAI chat and Responses, Anthropic, LangChain and OpenTelemetry GenAI."""

from collections.abc import Iterable, Mapping
from typing import Any

from lessonbook.errors import LogError
from lessonbook.formats.core import dialects
from lessonbook.formats.core.dialects import call_id, first, is_message, role_of, unwrapped
from lessonbook.formats.core.fields import as_log_errors, decode_json, dig, number
from lessonbook.formats.core.steps import as_call, content_fields, with_only_steps
from lessonbook.formats.core.usage import Usage, message_usage
from lessonbook.records import Experience, as_text
from lessonbook.text.tool_errors import error_in, is_no_error, message_in

_TEXTS = (None, "text", "input_text", "output_text", "refusal")
_ERROR_KEYS = frozenset({"is_error", "isError", *dialects.ERRORS, "status", "success", "exit_code"})
_FLAGS = {"true": True, "1": True, "yes": True, "false": False, "0": False, "no": False}
_VERCEL_OUTPUTS = ("text", "json", "content")


def from_messages(messages: Iterable[Mapping[str, Any]], **known: Any) -> Experience:
    """Converts the chat messages of one conversation into a run.

    Args:
        messages: Dicts in the shape of OpenAI chat or Responses, Anthropic, LangChain or OpenTelemetry GenAI.
        **known: Other fields of the `Experience`, such as `id` and `success`. They override what the messages say.

    Raises:
        LogError: A message is malformed, or a value in `known` is invalid.

    Example:
        messages = [{"role": "user", "content": "Refund order 5"}, {"role": "assistant", "content": "Done."}]
        book.add_experiences([from_messages(messages, id="T-1", success=True)])
    """
    with as_log_errors():
        return Conversation(messages).run(**known)


def reply_in(value: Any) -> list[Any]:
    """The messages in a model's response, in any provider's shape."""
    value = decode_json(value)
    if isinstance(value, list):
        return [message for item in value for message in reply_in(item)]
    if not isinstance(value, dict) or is_message(value):
        return [value] if isinstance(value, dict) else []
    for key in ("choices", "generations", "candidates"):
        if isinstance(value.get(key), list):
            return reply_in(value[key][:1])
    inner = (value.get(key) for key in ("message", "messages", "output", "body", "content"))
    return next(filter(None, (reply_in(part) for part in inner if not isinstance(part, str))), [])


def tool_reply(value: Any) -> tuple[str | None, dict[str, Any]] | None:
    """Returns the call id and the step's `result` and `error` if this is a tool message, and otherwise None."""
    message = unwrapped(value) if isinstance(value, dict) else {}
    if role_of(message) == "tool" or message.keys() - {"isError", "is_error"} == {"content"}:
        return call_id(message), _result_outcome(message)
    return None


def text_of(content: Any) -> str:
    """The words in a message's content, without its images, thoughts and calls."""
    if isinstance(content, str):
        return content
    if isinstance(content, list):
        return "\n".join(filter(None, map(text_of, content)))
    if isinstance(content, dict):
        is_text = content.get("type") in _TEXTS and content.get("thought") is not True
        return text_of(first(content, ("text", "content", "refusal", "value"))) if is_text else ""
    return as_text(content)


def step_outcome(result: Any, failed: bool | None = None) -> dict[str, Any]:
    """Returns the `result` and `error` fields of a step. If `failed` is None, the result's content decides."""
    if not isinstance(result, str) and _is_blocks(result):
        result = text_of(result)
    error = error_in(result) if failed is None else message_in(result).strip() if failed else None
    return {"result": result if error is None else None, "error": error}


class Conversation:
    """Collects messages, and pairs each tool result with its call."""

    def __init__(self, messages: Iterable[Mapping[str, Any]] = ()) -> None:
        self.task: str | None = None
        self.instructions: list[str] = []
        self.steps: list[dict[str, Any]] = []
        self.turns: list[dict[str, Any]] = []
        self.call_ids: list[str | None] = []
        self.orphan_results: dict[str | None, dict[str, Any]] = {}
        """The results whose call is not among the messages, by call id."""
        self.output: str | None = None
        self.tokens = 0
        self.cost = 0.0
        self.model: str | None = None
        self.context: dict[str, Any] = {}
        self.unread_fields: set[str] = set()
        """The fields of steps in which neither arguments nor a result nor an error was found."""
        self._waiting: dict[str | None, list[dict[str, Any]]] = {}
        self._has_gap = False
        for message in messages:
            self.add(message)

    @property
    def answered(self) -> bool:
        return bool(self.steps) or self.output is not None

    def add(self, message: Any) -> None:
        if not isinstance(message, dict):
            raise LogError(f"a message is {as_text(message)[:40]!r}; expected an object with a role")
        role = dialects.ROLES.get(str(message.get("role"))) or role_of(message := unwrapped(message))
        if len(message) == 2 and role and role != "tool" and type(text := message.get("content")) is str:
            self.say(role, text)  # Most messages are just words.
        elif role is None and dialects.is_model_message(message):
            for part in dialects.model_turn(message):
                self.add(part)
        elif role is None:
            if "type" not in message:
                raise LogError(f"a message has the role {message.get('role')!r}; expected user, assistant or tool")
            self._block(message)
        elif role == "assistant" and dialects.is_ui_message(message):
            for part in dialects.ui_turn(message):
                self.add(part)
        elif message.get("requestor") != "user":  # A simulated user's own tools are not the agent's.
            self._message(role, message)

    def say(self, role: str, text: str) -> None:
        if not text or text.isspace():
            return
        if role == "system":
            self.instructions += [] if text in self.instructions[:8] else [text]
        elif self.task is None and role == "user":
            self.task = text
        elif self.task is not None or self.steps:  # A greeting before the task is dropped.
            self.turns.append({"role": role, "text": text, "after": len(self.steps)})
            self.output = text if role == "assistant" else self.output

    def call(self, call: Any) -> dict[str, Any]:
        if not isinstance(call, dict):
            raise LogError(f"a tool call is {as_text(call)[:40]!r}; expected an object with a name")
        inner = call.get("function") or call.get("custom")
        inner = inner if isinstance(inner, dict) else call
        name = inner.get("name") or dialects.tool_name(inner, call.get("type"))
        if not isinstance(name, str) or not name:
            raise LogError("a tool call has no name")
        step = {"tool": name, "arguments": decode_json(first(inner, dialects.ARGUMENTS))}
        self.steps.append(step)
        self.call_ids.append(key := call_id(call))
        self._waiting.setdefault(key, []).append(step)
        return step

    def answer(self, result: Mapping[str, Any]) -> dict[str, Any]:
        step = self._step_for(call_id(result), result.get("name"))
        step.update(_result_outcome(result))
        return step

    def reply(self, messages: Iterable[Any], usage: Usage) -> None:
        """Adds one reply of the model. `usage` counts unless the messages state their own."""
        before, tokens, cost = len(self.steps), self.tokens, self.cost
        for message in messages:
            self.add(message)
        stated = {"tokens": self.tokens != tokens, "cost": self.cost != cost}
        self.charge(usage._replace(**{name: None for name, is_stated in stated.items() if is_stated}), before)

    def charge(self, usage: Usage, since: int) -> None:
        """Counts a reply of the model, which made the steps from index `since` on."""
        if not any(usage):
            return
        self.tokens += usage.tokens or 0
        self.cost += usage.cost or 0
        self.model = usage.model or self.model
        for at, step in enumerate(self.steps[since:]):
            facts = {"model": usage.model} if at else usage._asdict()
            step.update({name: value for name, value in facts.items() if value})

    def note_gap(self) -> None:
        """Notes that a part of the log is lost here, so that a later result is not paired by its order alone."""
        self._has_gap = True
        self._waiting.pop(None, None)

    def locate(self, **place: object) -> None:
        """Notes the `repository` or `cwd` that the run began in, and whether another agent `delegated` it."""
        known = {name: value for name, value in place.items() if value is True or (value and isinstance(value, str))}
        self.context = known | self.context

    def step(self, step: Mapping[str, Any]) -> None:
        """Adds a call that has its result beside it."""
        added = self.call(call := as_call(step))
        added.update(_result_outcome(call))
        if all(added[name] is None for name in ("arguments", "result", "error")):
            self.unread_fields |= content_fields(step)

    def run(self, **known: Any) -> Experience:
        found = {
            "input": self.task,
            "output": self.output,
            "steps": self.steps,
            "turns": self.turns,
            "instructions": "\n\n".join(self.instructions),
            "tokens": self.tokens or None,
            "cost": self.cost or None,
            "model": self.model,
            "context": self.context,
            "origin": "imported",
        }
        run = Experience.model_validate(found | {key: value for key, value in known.items() if value is not None})
        if self._has_gap:  # A call whose result was lost would count as one that worked.
            return with_only_steps(run, [step.result is not None or step.error is not None for step in run.steps])
        return run

    def _message(self, role: str, message: Mapping[str, Any]) -> None:
        content = message.get("content") or first(message, dialects.TEXT_KEYS) or message.get("refusal")
        blocks = [block for block in content if isinstance(block, dict)] if isinstance(content, list) else ()
        if role == "tool" and not (blocks and dialects.is_result(blocks[0])):
            self.answer(message)
            return
        if content and role != "tool":
            self.say(role, text_of(content) or (as_text(content) if isinstance(content, dict) else ""))
        before = len(self.steps)
        for block in blocks:
            self._block(block)
        if role == "assistant":
            in_blocks = set(self.call_ids[before:]) if blocks else ()
            for call in dialects.calls_in(message):
                if not (in_blocks and isinstance(call, dict) and call_id(call) in in_blocks):
                    self.call(call)  # LangChain lists a call both as a block and in `tool_calls`.
            self.charge(message_usage(message), before)

    def _block(self, block: Mapping[str, Any]) -> None:
        kind = str(block.get("type"))
        if kind.endswith(dialects.RESULTS):
            self.answer(block)
        elif kind.endswith(dialects.CALLS):
            step = self.call(block)
            if block.get("error") or block.get("status") == "failed" or first(block, ("output", "outputs", "results")):
                step.update(_result_outcome(block))
        else:
            if call := first(block, dialects.CALL_KEYS):
                self.call(call)
            if isinstance(result := first(block, dialects.RESULT_KEYS), dict):
                self.answer(result)

    def _step_for(self, key: str | None, name: Any) -> dict[str, Any]:
        """Finds the step that a result with this call id and tool belongs to. Without ids, the order decides."""
        if key not in self._waiting and self._waiting and (key is None or None in self._waiting):
            key = None if None in self._waiting else next(iter(self._waiting))
        if waiting := self._waiting.get(key):
            if len(waiting) == 1:
                return self._waiting.pop(key)[0]
            return waiting.pop(next((at for at, step in enumerate(waiting[:64]) if step["tool"] == name), 0))
        if isinstance(name, str) and key is None:
            self.steps.append(step := {"tool": name})
            self.call_ids.append(key)
        else:
            step = self.orphan_results[key] = {}
        return step


def _result_outcome(result: Mapping[str, Any]) -> dict[str, Any]:
    content = first(result, dialects.CONTENTS)
    if type(content) is str and _ERROR_KEYS.isdisjoint(result):
        return step_outcome(content)
    errors = (result.get(name) for name in dialects.ERRORS)
    error = next((one for one in errors if not is_no_error(one) and str(one).lower() not in _FLAGS), None)
    flag = _FLAGS.get(str(first(result, ("is_error", "isError", "error"))).lower())
    if error and flag is not False:
        return step_outcome(error, True)
    if isinstance(content, dict) and "value" in content and str(content.get("type")).endswith(_VERCEL_OUTPUTS):
        flag, content = content["type"].startswith("error") or flag, content["value"]
    elif "toolUseId" in result and isinstance(content, list) and len(content) == 1:  # Bedrock.
        content = dig(content[0], "json") or content
    elif result.get("type") == "shell_call_output" and (failed := [one for one in content or () if _has_failed(one)]):
        return step_outcome(failed[0].get("stderr") or failed[0].get("stdout") or failed[0]["outcome"], True)
    refused = isinstance(content, dict) and str(content.get("type")).endswith("_error")
    stated = result.get("status") in ("error", "failed") or _FLAGS.get(str(result.get("success")).lower()) is False
    if refused or stated or number(result.get("exit_code")):
        return step_outcome(content, True)
    # A flag of false is trusted, except in MCP, where tools that return their errors leave it false by default.
    return step_outcome(content, flag or (None if "isError" in result else flag))


def _has_failed(command: Any) -> bool:
    return bool(dig(command, "outcome", "exit_code")) or dig(command, "outcome", "type") == "timeout"


def _is_blocks(value: Any) -> bool:
    blocks = value if isinstance(value, list) else [value]
    kinds = (*_TEXTS[1:], "image", "input_image", "image_url")
    if not blocks or not all(isinstance(block, dict) for block in blocks):
        return False
    typed = all(block.get("type") in kinds and not block.keys() & {"name", "value", "id"} for block in blocks)
    return typed or (blocks is value and all(block.keys() == {"text"} for block in blocks))
