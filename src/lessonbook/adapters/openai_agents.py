"""The adapter for the OpenAI Agents SDK. It wraps the runner, since no hook of that SDK is notified of a crash."""

import asyncio
import inspect
from collections.abc import AsyncIterator
from contextlib import aclosing
from dataclasses import replace
from typing import Any, cast

from lessonbook.adapters.core.binding import Binding
from lessonbook.adapters.core.messages import Json, Request, as_json
from lessonbook.adapters.core.tracker import RunTracker
from lessonbook.book import Lessonbook
from lessonbook.defaults import DEFAULT_SCOPE
from lessonbook.delivery import tool_names
from lessonbook.errors import MissingExtraError, UsageError
from lessonbook.recording.serialize import describe
from lessonbook.threads import shielded

try:
    from agents import ModelBehaviorError, RunConfig, RunHooks, Runner, RunResultStreaming, UserError
    from agents.run_config import CallModelData, ModelInputData, ToolErrorFormatterArgs

    from lessonbook.adapters.openai import Responses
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
            with hooks.tracker.activate():
                result = await self.inner.run(starting_agent, input, **hooks.options)
        except BaseException as error:
            await shielded(hooks.end, None, error)
            raise
        await shielded(hooks.end, result, None)
        return result

    def run_sync(self, starting_agent: Any, input: Any, **options: Any) -> Any:
        hooks = _RecordingHooks(self._binding, starting_agent, input, options)
        try:
            with hooks.tracker.activate():
                result = self.inner.run_sync(starting_agent, input, **hooks.options)
        except BaseException as error:
            hooks.end(None, error)
            raise
        hooks.end(result, None)
        return result

    def run_streamed(self, starting_agent: Any, input: Any, *more: Any, **options: Any) -> Any:
        hooks = _RecordingHooks(self._binding, starting_agent, input, options)
        with hooks.tracker.activate():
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
        self._agent = agent
        self._is_continued = any(
            map(options.get, ("previous_response_id", "auto_previous_response_id", "conversation_id"))
        )
        for name in vars(RunHooks.__origin__).keys() - vars(_RecordingHooks).keys():  # type: ignore[attr-defined]
            if name.startswith("on_"):
                setattr(self, name, getattr(self._user_hooks, name))
        self.tracker: RunTracker[Json] = RunTracker(
            binding.target(), Responses(), input if type(input) is str else None
        )
        ours = replace(self._config, call_model_input_filter=self._filter, tool_error_formatter=self._format)
        self.options: dict[str, Any] = options | {"hooks": self, "run_config": ours}

    async def on_agent_start(self, context: Any, agent: Any) -> None:
        self._agent = agent
        await self._user_hooks.on_agent_start(context, agent)

    async def on_llm_end(self, context: Any, agent: Any, response: Any) -> None:
        with self.tracker.run.guard("record a reply"):
            self.tracker.replied(as_json(response.output), response.usage.total_tokens)
        await self._user_hooks.on_llm_end(context, agent, response)

    async def on_tool_end(self, context: Any, agent: Any, tool: Any, result: Any) -> None:
        self._agent = agent  # A run that is resumed starts with a tool.
        self.tracker.note_result(getattr(context, "tool_call_id", None), result)
        await self._user_hooks.on_tool_end(context, agent, tool, result)

    def end(self, result: Any, error: BaseException | None) -> None:
        with self.tracker.run.guard("record a step"):
            if isinstance(error, UserError | ModelBehaviorError) and len(ids := self.tracker.unfinished) == 1:
                self.tracker.note_result(ids[0], describe(error.__cause__ or error), failed=True)
        self.tracker.end(result.final_output if result else None, error)

    async def _filter(self, data: CallModelData[Any]) -> ModelInputData:
        theirs = self._config.call_model_input_filter
        given: ModelInputData = await _awaited(theirs(data)) if theirs else data.model_data
        if data.agent is self._agent:  # An agent that is called as a tool inherits this filter.
            with self.tracker.run.guard("add lessons to a request"):
                agent = data.agent
                messages = cast(list[Json], given.input)
                tools = tool_names(agent.tools)
                is_partial = bool(agent.handoffs or agent.mcp_servers)
                request = Request(messages, given.instructions or "", tools, self._is_continued, is_partial)
                prepared = await asyncio.to_thread(self.tracker.prepare, request)
                return ModelInputData(cast(Any, prepared.messages), prepared.instructions or given.instructions)
        return given

    async def _format(self, failure: ToolErrorFormatterArgs[Any]) -> Any:
        """Records why a tool failed. The model only learns that it failed, and no other hook gets the cause."""
        with self.tracker.run.guard("record a step"):
            if failure.call_id in self.tracker.waiting:
                cause = describe(failure.error) if failure.error else failure.default_message
                self.tracker.note_failure(failure.call_id, cause)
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
