"""The adapter for the OpenAI Agents SDK. It wraps the runner, since no hook of that SDK is notified of a crash."""

import asyncio
import inspect
from collections.abc import AsyncIterator, Iterator
from contextlib import aclosing, contextmanager
from dataclasses import replace
from typing import Any, cast

from lessonbook.adapters.core.binding import Binding
from lessonbook.adapters.core.messages import Json, Request, as_json
from lessonbook.adapters.core.tracker import RunTracker
from lessonbook.book import Lessonbook
from lessonbook.defaults import DEFAULT_SCOPE
from lessonbook.delivery import tool_names
from lessonbook.errors import MissingExtraError, UsageError
from lessonbook.formats.core.usage import Usage, model_name
from lessonbook.recording.serialize import conversation_id, describe
from lessonbook.threads import shielded

try:
    from agents import (
        FunctionTool,
        ItemHelpers,
        ModelBehaviorError,
        RunConfig,
        RunHooks,
        Runner,
        RunResultStreaming,
        RunState,
        ToolInputGuardrailData,
        UserError,
    )
    from agents.run_config import ToolErrorFormatterArgs

    from lessonbook.adapters.openai import Responses
    from lessonbook.adapters.openai_agents.interception import (
        InterceptingProvider,
        current_interceptor,
        guard,
        intercept,
    )
except ImportError as error:
    raise MissingExtraError("The adapter for the OpenAI Agents SDK", "openai-agents") from error


def with_lessons(runner: type[Runner], book: Lessonbook, *, scope: str = DEFAULT_SCOPE) -> type[Runner]:
    """Returns a replacement for `Runner` that gives each agent its lessons and records its runs.

    Your own hooks and `RunConfig` still apply, and handoffs stay in one run.

    Args:
        runner: The SDK's `Runner` class, or a subclass.
        book: The book to read lessons from and record runs in.
        scope: The agent or tenant. `labelled` or an enclosing run may override it.

    Raises:
        UsageError: The runner, the book or the scope is invalid.

    Example:
        runner = with_lessons(Runner, Lessonbook("support.db"))
        result = await runner.run(agent, "Refund order 1432")
    """
    inner = runner.inner if isinstance(runner, _Runner) else runner
    if not (isinstance(inner, type) and issubclass(inner, Runner)):
        raise UsageError(f"Expected the Runner class of the Agents SDK, and got a {type(runner).__name__}.")
    return cast(type[Runner], _Runner(inner, Binding(book, scope)))


class _Runner:
    def __init__(self, inner: type[Runner], binding: Binding) -> None:
        self.inner, self._binding = inner, binding

    async def run(self, starting_agent: Any, input: Any, **options: Any) -> Any:
        hooks = _RecordingHooks(self._binding, starting_agent, input, options)
        try:
            with hooks.activate():
                result = await self.inner.run(starting_agent, input, **hooks.options)
        except BaseException as error:
            await shielded(hooks.end, None, error)
            raise
        await shielded(hooks.end, result, None)
        return result

    def run_sync(self, starting_agent: Any, input: Any, **options: Any) -> Any:
        hooks = _RecordingHooks(self._binding, starting_agent, input, options)
        try:
            with hooks.activate():
                result = self.inner.run_sync(starting_agent, input, **hooks.options)
        except BaseException as error:
            hooks.end(None, error)
            raise
        hooks.end(result, None)
        return result

    def run_streamed(self, starting_agent: Any, input: Any, *more: Any, **options: Any) -> Any:
        hooks = _RecordingHooks(self._binding, starting_agent, input, options)
        with hooks.activate():
            result = self.inner.run_streamed(starting_agent, input, *more, **hooks.options)
        with hooks.tracker.run.guard("follow a stream"):
            _follow(result, hooks)
        return result


class _RecordingHooks(RunHooks[Any]):
    """The hooks that record one run. Each also calls the caller's own hook."""

    def __init__(self, binding: Binding, agent: Any, input: Any, options: dict[str, Any]) -> None:
        config = options.get("run_config") or RunConfig()
        self._config = RunConfig(**config) if isinstance(config, dict) else config
        self._user_hooks = options.get("hooks") or RunHooks()
        for name in vars(RunHooks.__origin__).keys() - vars(_RecordingHooks).keys():  # type: ignore[attr-defined]
            if name.startswith("on_"):
                setattr(self, name, getattr(self._user_hooks, name))
        self._model: str | None = None
        self._paused = input if isinstance(input, RunState) else None
        self._agent, self._input = agent, input
        self._sent: list[Json] = []
        self._expected: tuple[str | None, list[Any]] | None = None
        """How the next request of this run begins and ends. Guardrails and agents called as tools send others."""
        kept = options.get("conversation_id") or getattr(self._paused, "_conversation_id", None)
        named = conversation_id(kept or getattr(options.get("session"), "session_id", None) or self._config.group_id)
        task = input if type(input) is str else None
        self.tracker: RunTracker[Json] = RunTracker(binding.target(), Responses(), task, named, is_named=bool(named))
        provider = InterceptingProvider(self._config.model_provider)
        ours = replace(self._config, model_provider=provider, tool_error_formatter=self._format)
        self.options: dict[str, Any] = options | {"hooks": self, "run_config": ours}

    @contextmanager
    def activate(self) -> Iterator[None]:
        token = current_interceptor.set(self)
        try:
            with self.tracker.activate():
                yield
        finally:
            current_interceptor.reset(token)

    async def on_llm_start(self, context: Any, agent: Any, system_prompt: str | None, input_items: list[Any]) -> None:
        with self.tracker.run.guard("add lessons to a request"):
            intercept(self._config.model or agent.model)
            self._agent, self._expected = agent, (system_prompt, input_items[-1:])
            await self._resume()
        await self._user_hooks.on_llm_start(context, agent, system_prompt, input_items)

    async def on_llm_end(self, context: Any, agent: Any, response: Any) -> None:
        with self.tracker.run.guard("record a reply"):
            usage = Usage(self._model, response.usage.total_tokens)
            self.tracker.replied(as_json(response.output), usage, response.response_id)
            self._expected = None
        await self._user_hooks.on_llm_end(context, agent, response)

    async def on_tool_start(self, context: Any, agent: Any, tool: Any) -> None:
        await self._resume()
        await self._user_hooks.on_tool_start(context, agent, tool)

    async def on_tool_end(self, context: Any, agent: Any, tool: Any, result: Any) -> None:
        self.tracker.steps.note_result(getattr(context, "tool_call_id", None), result)
        await self._user_hooks.on_tool_end(context, agent, tool, result)

    async def prepare(self, model: Any, given: dict[str, Any]) -> dict[str, Any] | None:
        """Returns the arguments of a request with the lessons, or None if the request is not this run's."""
        with self.tracker.run.guard("add lessons to a request"):
            is_inner = given["input"] is self._sent  # A model may pass the request on to its base class, or to another.
            if not is_inner and self._expected == (given["system_instructions"], given["input"][-1:]):
                agent, self._model = self._agent, model_name(getattr(model, "model", None))
                request = Request(
                    given["input"],
                    given["system_instructions"] or "",
                    tool_names(given["tools"]),
                    has_more_tools=bool(agent.handoffs),
                    previous=given.get("previous_response_id"),
                    conversation=given.get("conversation_id"),
                )
                prepared = await asyncio.to_thread(self.tracker.prepare, request)
                for tool in given["tools"]:
                    if isinstance(tool, FunctionTool) and not self.tracker.run.briefing.is_unchecked(tool.name):
                        guard(tool)
                self._sent = list(prepared.messages)
                return given | {"input": self._sent}
        return None

    def was_refused(self, error: Exception) -> bool:
        return self.tracker.was_refused(error)

    async def check(self, data: ToolInputGuardrailData) -> str:
        """Not a call that a person has just approved, nor one whose result may go straight to the user."""
        call = data.context
        is_own = self.tracker.has_reply and call.tool_call_id in self.tracker.steps.waiting
        if not is_own or data.agent.tool_use_behavior != "run_llm_again":
            return ""
        return await self.tracker.acheck(call.tool_name, call.tool_arguments)

    async def _resume(self) -> None:
        """A paused run resumes with a call, or with only its results if the provider keeps the history."""
        if state := self._paused:
            self._paused = None
            with self.tracker.run.guard("record a step"):
                items = [item.to_input_item() for item in state._generated_items if item.type != "tool_approval_item"]
                history = as_json([*ItemHelpers.input_to_new_input_list(state._original_input), *items])
                await asyncio.to_thread(self.tracker.follow, Request(history, has_more_tools=True))

    def end(self, result: Any, error: BaseException | None) -> None:
        with self.tracker.run.guard("record a step"):
            if not self.tracker.has_begun and isinstance(self._input, list):  # A guardrail has stopped it.
                self.tracker.follow(Request(as_json(self._input), has_more_tools=True))
            if isinstance(error, UserError | ModelBehaviorError) and len(ids := self.tracker.steps.unfinished) == 1:
                self.tracker.steps.note_result(ids[0], describe(error.__cause__ or error), failed=True)
        self.tracker.end(result.final_output if result else None, error)

    async def _format(self, failure: ToolErrorFormatterArgs[Any]) -> Any:
        """Records why a tool failed. The model only learns that it failed, and no other hook gets the cause."""
        with self.tracker.run.guard("record a step"):
            if failure.call_id in self.tracker.steps.waiting:
                cause = describe(failure.error) if failure.error else failure.default_message
                self.tracker.steps.note_failure(failure.call_id, cause)
        theirs = self._config.tool_error_formatter
        return await _awaited(theirs(failure)) if theirs else None


def _follow(result: RunResultStreaming, hooks: _RecordingHooks) -> None:
    """Ends the run when its events end or, if nobody is reading them, when its task does."""
    events, task = result.stream_events, cast(asyncio.Task[Any], result.run_loop_task)
    is_read = False

    def unattended(task: asyncio.Task[Any]) -> None:
        if not is_read:
            error = asyncio.CancelledError() if task.cancelled() else task.exception()
            task.get_loop().run_in_executor(None, hooks.end, result, error)

    async def followed() -> AsyncIterator[Any]:
        nonlocal is_read
        is_read = True
        try:
            async with aclosing(cast(Any, events())) as stream:
                async for event in stream:
                    yield event
        except (Exception, asyncio.CancelledError) as error:
            await shielded(hooks.end, None, error)
            raise
        except GeneratorExit:
            is_read = False
            if task.done():
                unattended(task)
            raise
        await shielded(hooks.end, result, None)

    task.add_done_callback(unattended)
    result.stream_events = followed  # type: ignore[method-assign]


async def _awaited(value: Any) -> Any:
    return await value if inspect.isawaitable(value) else value
