"""The adapter for LangChain agents, alone or as nodes of a LangGraph graph. It is a middleware."""

import asyncio
from collections.abc import Awaitable, Callable, Iterator
from contextlib import contextmanager
from contextvars import ContextVar
from typing import Any
from uuid import UUID

from lessonbook.adapters.core.binding import Binding
from lessonbook.adapters.core.messages import Json, Request, suffixed, text_block
from lessonbook.adapters.core.tracker import RunTracker
from lessonbook.book import Lessonbook
from lessonbook.defaults import DEFAULT_SCOPE
from lessonbook.delivery import tool_names
from lessonbook.errors import MissingExtraError
from lessonbook.formats.core.usage import usage_in
from lessonbook.recording.serialize import conversation_id, describe
from lessonbook.records import new_id
from lessonbook.threads import shielded

try:
    from langchain.agents.middleware import AgentMiddleware, ModelRequest, ModelResponse, ToolCallRequest
    from langchain_core.callbacks import BaseCallbackHandler
    from langchain_core.messages import AIMessage, HumanMessage, ToolMessage
    from langchain_core.tracers.context import register_configure_hook
    from langgraph.config import get_config
    from langgraph.errors import GraphBubbleUp
except ImportError as error:
    raise MissingExtraError("The adapter for LangChain", "langchain") from error

_ROLES = {"human": "user", "ai": "assistant", "AIMessageChunk": "assistant", "tool": "tool", "system": "system"}


class Lessons(AgentMiddleware[Any, Any, Any]):
    """A middleware that gives a LangChain agent its lessons and records its runs.

    Args:
        book: The book to read lessons from and record runs in.
        scope: The agent or tenant. `labelled` or an enclosing run may override it.

    Raises:
        UsageError: The book or the scope is invalid.

    Example:
        agent = create_agent(model, tools, middleware=[Lessons(Lessonbook("support.db"))])
    """

    def __init__(self, book: Lessonbook, *, scope: str = DEFAULT_SCOPE) -> None:
        self._binding = Binding(book, scope)
        self._name = f"Lessons-{new_id()[:6]}"

    @property
    def name(self) -> str:
        """A unique name, since LangChain refuses two middlewares with the same one."""
        return self._name

    def wrap_model_call(self, request: ModelRequest[Any], handler: Callable[..., Any]) -> Any:
        if (tracker := self._tracker()) is None:
            return handler(request)
        with tracker.activate():
            try:
                response = handler(_with_lessons(tracker, request))
            except Exception as error:
                if not tracker.was_refused(error):
                    raise
                response = handler(_with_lessons(tracker, request))
        return _record_reply(tracker, response)

    async def awrap_model_call(self, request: ModelRequest[Any], handler: Callable[..., Awaitable[Any]]) -> Any:
        if (tracker := self._tracker()) is None:
            return await handler(request)
        with tracker.activate():
            try:
                response = await handler(await asyncio.to_thread(_with_lessons, tracker, request))
            except Exception as error:
                if not tracker.was_refused(error):
                    raise
                response = await handler(await asyncio.to_thread(_with_lessons, tracker, request))
        return _record_reply(tracker, response)

    def wrap_tool_call(self, request: ToolCallRequest, handler: Callable[..., Any]) -> Any:
        if (tracker := self._tracker()) is None:
            return handler(request)
        if not tracker.has_begun:
            _resume(tracker, request)
        warning = _may_check(tracker, request) and tracker.check(request.tool_call["name"], request.tool_call["args"])
        with _calling(tracker, request):
            return _record_result(tracker, request, _as_result(request, warning) if warning else handler(request))

    async def awrap_tool_call(self, request: ToolCallRequest, handler: Callable[..., Awaitable[Any]]) -> Any:
        if (tracker := self._tracker()) is None:
            return await handler(request)
        if not tracker.has_begun:
            await asyncio.to_thread(_resume, tracker, request)
        call = request.tool_call
        warning = _may_check(tracker, request) and await tracker.acheck(call["name"], call["args"])
        with _calling(tracker, request):
            return _record_result(tracker, request, _as_result(request, warning) if warning else await handler(request))

    def _tracker(self) -> RunTracker[Any] | None:
        """Returns the tracker of the running graph, or None if another `Lessons` owns it."""
        with self._binding.guard("find the run of an agent"):
            config: Any = get_config()
            graph = _graph_callbacks.graphs[config["callbacks"].parent_run_id]
            if graph not in _graph_callbacks.trackers:
                thread = conversation_id(config.get("configurable", {}).get("thread_id"))
                tracker = RunTracker(self._binding.target(), _LangChainFormat(), None, thread, is_named=bool(thread))
                _graph_callbacks.trackers.setdefault(graph, (self, tracker))
            owner, tracker = _graph_callbacks.trackers[graph]
            return tracker if owner is self else None
        return None


class _GraphCallbacks(BaseCallbackHandler):
    """Ends a run when its graph ends. Middleware is not notified of a crash, a pause or a closed stream."""

    run_inline = True
    ignore_llm = ignore_chat_model = ignore_agent = ignore_retriever = ignore_retry = ignore_custom_event = True

    def __init__(self) -> None:
        self.graphs: dict[UUID | None, UUID] = {}
        """For each chain that is running in a graph, that graph."""
        self.trackers: dict[UUID, tuple[Lessons, RunTracker[Any]]] = {}

    def on_chain_start(self, *_: Any, run_id: UUID, parent_run_id: UUID | None = None, **about: Any) -> None:
        is_node = any(tag.startswith("graph:step:") for tag in about.get("tags") or ())
        if graph := parent_run_id if is_node else self.graphs.get(parent_run_id):
            self.graphs[run_id] = graph

    @property
    def on_chain_end(self) -> Callable[..., Any]:
        """One handler serves sync and async graphs, and LangChain awaits it only if it is a coroutine function."""
        try:
            asyncio.get_running_loop()
        except RuntimeError:
            return self._end
        return self._aend

    on_chain_error = on_chain_end

    def _end(self, outcome: Any, *, run_id: UUID, **_: Any) -> None:
        self.graphs.pop(run_id, None)
        if found := self.trackers.pop(run_id, None):
            is_crash = isinstance(outcome, BaseException) and not isinstance(outcome, GraphBubbleUp)
            found[1].end(error=outcome if is_crash else None)

    async def _aend(self, outcome: Any, *, run_id: UUID, **_: Any) -> None:
        if run_id in self.trackers:
            await shielded(lambda: self._end(outcome, run_id=run_id))
        self.graphs.pop(run_id, None)


_graph_callbacks = _GraphCallbacks()
watching: ContextVar[BaseCallbackHandler | None] = ContextVar("lessonbook_watcher", default=_graph_callbacks)
register_configure_hook(watching, inheritable=True)


class _LangChainFormat:
    def plain(self, message: Any) -> Json:
        role = _ROLES.get(message.type) or getattr(message, "role", "assistant")
        plain = {"role": role, "content": str(message.text)}
        if isinstance(message, ToolMessage):
            return plain | {"tool_call_id": message.tool_call_id, "status": message.status}
        return plain | {"tool_calls": getattr(message, "tool_calls", [])}

    def user_message(self, text: str) -> Any:
        return HumanMessage(text)

    def with_lessons(self, message: Any, text: str) -> Any:
        return message.model_copy(update={"content": suffixed(message.content, text, text_block)})

    def with_hint(self, message: Any, id: str, text: str) -> Any:
        return message.model_copy(update={"content": suffixed(message.content, text, text_block)})


def _with_lessons(tracker: RunTracker[Any], request: ModelRequest[Any]) -> ModelRequest[Any]:
    with tracker.run.guard("add lessons to a request"):
        own = Request(request.messages, str(request.system_prompt or ""), tool_names(request.tools))
        return request.override(messages=tracker.prepare(own).messages)
    return request


def _record_reply(tracker: RunTracker[Any], response: ModelResponse[Any]) -> ModelResponse[Any]:
    with tracker.run.guard("record a reply"):
        for reply in (message for message in response.result if isinstance(message, AIMessage)):
            invalid = [call for call in reply.invalid_tool_calls if call["name"]]
            plain = _LangChainFormat().plain(reply) | {"tool_calls": [*reply.tool_calls, *invalid]}
            facts = reply.response_metadata
            tracker.replied(
                [plain], usage_in({"usage": reply.usage_metadata}, facts, {"usage": facts.get("token_usage")})
            )
            for call in invalid:
                tracker.steps.note_result(call["id"], call["error"] or "The arguments are not valid JSON.", failed=True)
        if response.structured_response is not None:
            tracker.steps.record.output, tracker.is_answered = response.structured_response, True
    return response


def _resume(tracker: RunTracker[Any], request: ToolCallRequest) -> None:
    """Starts tracking from a tool call. A paused graph resumes with one, and may never call its model again."""
    with tracker.run.guard("record a step"):
        tracker.follow(Request(request.state["messages"], has_more_tools=True))


def _may_check(tracker: RunTracker[Any], request: ToolCallRequest) -> bool:
    """Not a call that a person has just approved, nor one whose result would go straight to the user."""
    return tracker.has_reply and not (request.tool and request.tool.return_direct)


def _as_result(request: ToolCallRequest, warning: str) -> ToolMessage:
    return ToolMessage(warning, tool_call_id=request.tool_call["id"], name=request.tool_call["name"])


@contextmanager
def _calling(tracker: RunTracker[Any], request: ToolCallRequest) -> Iterator[None]:
    try:
        with tracker.activate():
            yield
    except Exception as error:
        if not isinstance(error, GraphBubbleUp):  # That is how a graph pauses.
            tracker.steps.note_result(request.tool_call["id"], describe(error), failed=True)
        raise


def _record_result(tracker: RunTracker[Any], request: ToolCallRequest, result: Any) -> Any:
    with tracker.run.guard("record a step"):
        text = str(result.text) if isinstance(result, ToolMessage) else None
        tracker.steps.note_result(request.tool_call["id"], text, getattr(result, "status", None) == "error" or None)
    return result
