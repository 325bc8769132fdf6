"""Steps between the Agents SDK and its models and tools.

The SDK's own `call_model_input_filter` will not do: with a history that the provider keeps, the SDK must be able to
match every item to what it queued, and raises for an edited one. So models and tools get a hook that stays, and that
does nothing outside a run of ours.
"""

import inspect
from collections.abc import AsyncIterator, Callable, Sequence
from contextlib import aclosing
from contextvars import ContextVar
from functools import wraps
from typing import Any, Protocol

from agents import (
    FunctionTool,
    Model,
    ModelProvider,
    ToolGuardrailFunctionOutput,
    ToolInputGuardrail,
    ToolInputGuardrailData,
)

_PARAMETERS = list(inspect.signature(Model.get_response).parameters)[1:]
type Method = Callable[..., Any]
_hooks: set[Method] = set()


class Interceptor(Protocol):
    async def prepare(self, model: Any, given: dict[str, Any]) -> dict[str, Any] | None: ...
    def was_refused(self, error: Exception) -> bool: ...
    async def check(self, data: ToolInputGuardrailData) -> str: ...


current_interceptor: ContextVar[Interceptor | None] = ContextVar("lessonbook_interceptor", default=None)


class InterceptingProvider(ModelProvider):
    def __init__(self, inner: ModelProvider) -> None:
        self._inner = inner

    def get_model(self, model_name: str | None) -> Model:
        intercept(model := self._inner.get_model(model_name))
        return model

    async def aclose(self) -> None:
        await self._inner.aclose()


def intercept(model: Any) -> None:
    """Hooks a model's class, so that a copy of the model stays its own. A name is left to the provider."""
    for name, hooked in (("get_response", _get_response), ("stream_response", _stream_response)):
        owner = next((kind for kind in type(model).__mro__ if name in vars(kind)), None)
        if owner and isinstance(model, Model) and vars(owner)[name] not in _hooks:
            _hooks.add(hook := hooked(vars(owner)[name]))
            setattr(owner, name, hook)


def guard(tool: FunctionTool) -> None:
    if _GUARDRAIL not in (tool.tool_input_guardrails or ()):
        tool.tool_input_guardrails = [*(tool.tool_input_guardrails or ()), _GUARDRAIL]


def _get_response(original: Method) -> Method:
    @wraps(original)
    async def get_response(model: Model, /, *args: Any, **kwargs: Any) -> Any:
        if ours := await _prepared(model, args, kwargs):
            try:
                return await original(model, *ours[0], **ours[1])
            except Exception as error:
                if not _was_refused(error):
                    raise
        return await original(model, *args, **kwargs)

    return get_response


def _stream_response(original: Method) -> Method:
    @wraps(original)
    async def stream_response(model: Model, /, *args: Any, **kwargs: Any) -> AsyncIterator[Any]:
        ours, has_begun = await _prepared(model, args, kwargs), False
        for own_args, own_kwargs in (*([ours] if ours else ()), (args, kwargs)):
            try:
                async with aclosing(original(model, *own_args, **own_kwargs)) as events:
                    async for event in events:
                        has_begun = True
                        yield event
                return
            except Exception as error:
                if has_begun or ours is None or not _was_refused(error):
                    raise

    return stream_response


async def _prepared(
    model: Model, args: Sequence[Any], kwargs: dict[str, Any]
) -> tuple[list[Any], dict[str, Any]] | None:
    """Keeps each argument by position or by name, as it came, since a subclass may name them differently."""
    given, interceptor = dict(zip(_PARAMETERS, args, strict=False)) | kwargs, current_interceptor.get()
    if interceptor is None or (ours := await interceptor.prepare(model, given)) is None:
        return None
    return [ours[name] for name in _PARAMETERS[: len(args)]], {name: ours[name] for name in kwargs}


def _was_refused(error: Exception) -> bool:
    interceptor = current_interceptor.get()
    return interceptor is not None and interceptor.was_refused(error)


async def _check(data: ToolInputGuardrailData) -> ToolGuardrailFunctionOutput:
    interceptor = current_interceptor.get()
    warning = await interceptor.check(data) if interceptor else ""
    return ToolGuardrailFunctionOutput.reject_content(warning) if warning else ToolGuardrailFunctionOutput.allow()


_GUARDRAIL: ToolInputGuardrail[Any] = ToolInputGuardrail(_check, name="lessonbook")
