"""The adapter for pydantic-ai. It is a capability."""

import asyncio
from collections.abc import Hashable
from contextlib import suppress
from dataclasses import replace
from itertools import groupby
from typing import Any
from uuid import UUID

from lessonbook.adapters.core.binding import Binding
from lessonbook.adapters.core.messages import Json, Request, suffixed
from lessonbook.adapters.core.tracker import RunTracker
from lessonbook.book import Lessonbook
from lessonbook.defaults import DEFAULT_SCOPE
from lessonbook.errors import MissingExtraError
from lessonbook.formats.core.usage import Usage
from lessonbook.llm.client import reflecting
from lessonbook.threads import shielded

try:
    from pydantic_ai import (
        AgentRunResult,
        ApprovalRequired,
        CallDeferred,
        DeferredToolRequests,
        RetryModelRequest,
        RunContext,
    )
    from pydantic_ai import messages as parts
    from pydantic_ai.capabilities import AbstractCapability, WrapRunHandler
    from pydantic_ai.messages import ModelMessage, ModelRequest, ModelResponse, ToolCallPart
    from pydantic_ai.models import ModelRequestContext
except ImportError as error:
    raise MissingExtraError("The adapter for pydantic-ai", "pydantic-ai") from error

_trackers: dict[Hashable, tuple[Lessons, RunTracker[ModelMessage]]] = {}
"""The tracker of each agent run, with the capability that owns it, since an agent may have been given two."""


class Lessons(AbstractCapability[Any]):
    """A capability that gives a pydantic-ai agent its lessons and records its runs.

    A conversation is one run. Feedback finds it by `result.conversation_id`, or by any turn's `result.run_id`.

    Args:
        book: The book to read lessons from and record runs in.
        scope: The agent or tenant. `labelled` or an enclosing run may override it.

    Raises:
        UsageError: The book or the scope is invalid.

    Example:
        agent = Agent(model, tools=tools, capabilities=[Lessons(Lessonbook("support.db"))])
    """

    def __init__(self, book: Lessonbook, *, scope: str = DEFAULT_SCOPE) -> None:
        self._binding = Binding(book, scope)

    @classmethod
    def get_serialization_name(cls) -> None:
        return None

    async def wrap_run(self, ctx: RunContext[Any], *, handler: WrapRunHandler) -> AgentRunResult[Any]:
        if reflecting.get() or _key(ctx) in _trackers:
            return await handler()
        tracker = RunTracker(
            self._binding.target(),
            _PydanticAiFormat(),
            _text_of(ctx.prompt or "") or None,
            _conversation(ctx),
            filter(None, (ctx.run_id, ctx.conversation_id)),
        )
        _trackers[key := _key(ctx)] = self, tracker
        try:
            with tracker.activate():
                result = await handler()
        except BaseException as error:
            await shielded(tracker.end, None, error)
            raise
        finally:
            del _trackers[key]
        tracker.is_answered = not isinstance(result.output, DeferredToolRequests)
        await shielded(tracker.end, result.output if tracker.is_answered else None)
        return result

    async def prepare_model_request(
        self, ctx: RunContext[Any], request_context: ModelRequestContext
    ) -> ModelRequestContext:
        if tracker := self._tracker(ctx):
            await asyncio.to_thread(_add_lessons, tracker, request_context)
        return request_context

    async def on_model_request_error(
        self, ctx: RunContext[Any], *, request_context: ModelRequestContext, error: Exception
    ) -> ModelResponse:
        if (tracker := self._tracker(ctx)) and tracker.was_refused(error):
            raise RetryModelRequest from error
        raise error

    async def after_model_request(
        self, ctx: RunContext[Any], *, request_context: ModelRequestContext, response: ModelResponse
    ) -> ModelResponse:
        if tracker := self._tracker(ctx):
            with tracker.run.guard("record a reply"):
                usage = Usage(response.model_name, response.usage.total_tokens, float(response.usage.cost or 0))
                tracker.replied([_PydanticAiFormat().plain(response)], usage)
        return response

    async def on_tool_validate_error(self, ctx: RunContext[Any], *, call: ToolCallPart, error: Any, **_: Any) -> Any:
        if tracker := self._tracker(ctx):
            tracker.steps.note_failure(call.tool_call_id, str(error))
        raise error

    async def wrap_tool_execute(
        self, ctx: RunContext[Any], *, call: ToolCallPart, args: Any, handler: Any, **_: Any
    ) -> Any:
        if (tracker := self._tracker(ctx)) is None:
            return await handler(args)
        if not tracker.has_begun:  # A paused run resumes with a call.
            await asyncio.to_thread(tracker.follow, Request(_split(ctx.messages), has_more_tools=True))
        tracker.steps.note_failure(call.tool_call_id, None)  # Another capability may have repaired the arguments.
        warning = "" if ctx.tool_call_approved else await tracker.acheck(call.tool_name, call.args)
        try:
            result = warning or await handler(args)
        except Exception as error:
            if not isinstance(error, ApprovalRequired | CallDeferred):
                tracker.steps.note_result(call.tool_call_id, str(error) or type(error).__name__, failed=True)
            raise
        tracker.steps.note_result(call.tool_call_id, result)
        return result

    def _tracker(self, ctx: RunContext[Any]) -> RunTracker[ModelMessage] | None:
        owner, tracker = _trackers.get(_key(ctx), (None, None))
        return tracker if owner and owner._binding is self._binding else None


_NOT_RUN = {
    "denied": "The tool call was denied: ",
    "interrupted": "The tool call was interrupted: ",
    "skipped": "The tool call was skipped: ",
}
"""By outcome, what marks a call that was not made, whatever the application's own message says."""


class _PydanticAiFormat:
    """The `MessageFormat` for messages that `_split` has divided, so that each request has one part."""

    def plain(self, message: ModelMessage) -> Json:
        if isinstance(message, ModelResponse):
            calls = [
                {"id": call.tool_call_id, "name": call.tool_name, "args": call.args} for call in message.tool_calls
            ]
            return {"role": "assistant", "content": message.text, "tool_calls": calls}
        match message.parts[0]:
            case parts.SystemPromptPart(content=content):
                return {"role": "system", "content": content}
            case parts.UserPromptPart(content=content):
                return {"role": "user", "content": _text_of(content)}
            case parts.ToolReturnPart() as part:
                flag = {} if part.outcome == "success" else {"is_error": True}
                text = _NOT_RUN.get(part.outcome, "") + part.model_response_str(wrap_if_error=False)
                return {"role": "tool", "tool_call_id": part.tool_call_id, "content": text, **flag}
        return {"type": "other"}

    def user_message(self, text: str) -> ModelMessage:
        return ModelRequest.user_text_prompt(text)

    def with_lessons(self, message: Any, text: str) -> Any:
        [part] = message.parts
        return replace(message, parts=[replace(part, content=suffixed(part.content, text, str))])

    def with_hint(self, message: Any, id: str, text: str) -> Any:
        [part] = message.parts
        content = f"{part.model_response_str(wrap_if_error=False)}\n\n{text}"
        return replace(message, parts=[replace(part, content=[content, *part.files] if part.files else content)])


def _add_lessons(tracker: RunTracker[ModelMessage], context: ModelRequestContext) -> None:
    with tracker.run.guard("add lessons to a request"):
        parameters = context.model_request_parameters
        given = parameters.instruction_parts or []
        tools = [tool.name for tool in parameters.function_tools]
        request = Request(_split(context.messages), "\n\n".join(part.content for part in given), tools)
        prepared = tracker.prepare(request)
        if prepared is not request:
            context.messages = _joined(prepared.messages)


def _conversation(ctx: RunContext[Any]) -> str | None:
    """A history that was rebuilt from plain text has lost its id, and pydantic-ai then makes up another each turn."""
    with suppress(ValueError):
        is_lost = ctx.messages and not any(message.conversation_id for message in ctx.messages)
        if is_lost and UUID(ctx.conversation_id or "").version == 7:
            return None
    return ctx.conversation_id


def _key(ctx: RunContext[Any]) -> Hashable:
    """Identifies a run by its id and its usage object. Two tenants may share the one, and two agents the other."""
    return ctx.run_id, id(ctx.usage)


def _text_of(content: Any) -> str:
    if isinstance(content, str):
        return content
    texts = (item.content if isinstance(item, parts.TextContent) else item for item in content)
    return "\n".join(text for text in texts if isinstance(text, str))


def _split(messages: list[ModelMessage]) -> list[ModelMessage]:
    """Gives each part its own request, as the messages of other frameworks have."""
    split: list[ModelMessage] = []
    for message in messages:
        if isinstance(message, ModelRequest) and len(message.parts) != 1:
            split += [replace(message, parts=[part]) for part in message.parts]
        else:
            split.append(message)
    return split


def _joined(messages: list[ModelMessage]) -> list[ModelMessage]:
    joined: list[ModelMessage] = []
    for is_request, group in groupby(messages, lambda message: isinstance(message, ModelRequest)):
        alike: list[Any] = list(group)
        if is_request and len(alike) > 1:
            alike = [replace(alike[-1], parts=[part for one in alike for part in one.parts])]
        joined += alike
    return joined
