"""`learns` makes each call of a function a run, and `recorded` makes each call of a tool a step."""

import inspect
from annotationlib import Format
from collections.abc import Callable
from typing import Any

from lessonbook.adapters.core.binding import Binding, RunActivation, is_already_recorded, labelled
from lessonbook.adapters.core.wrapping import Call, wrap
from lessonbook.book import Lessonbook
from lessonbook.defaults import DEFAULT_SCOPE
from lessonbook.errors import UsageError
from lessonbook.llm.client import reflecting
from lessonbook.recording.serialize import snapshot
from lessonbook.run import current_run

_FRAMEWORKS = ("pydantic_ai.", "agents.", "langgraph.", "langchain.", "mcp.")


def learns[Function: Callable[..., Any]](
    book: Lessonbook,
    *,
    task: str | Callable[..., Any] | None = None,
    scope: str | Callable[..., str] = DEFAULT_SCOPE,
    id: Callable[..., str | int | None] | None = None,
    group: Callable[..., str | int | None] | None = None,
    user: Callable[..., str | int | None] | None = None,
    conversation: Callable[..., str | int | None] | None = None,
) -> Callable[[Function], Function]:
    """Returns a decorator that records each call of a function as a run.

    The function gets its lessons from `current_prompt()`, or from an adapter that it uses. It may be sync or async, a
    generator or a method. Its return value is the run's output, and an exception fails the run and is re-raised.

    Args:
        book: The book to read lessons from and record runs in.
        task: The name of the parameter that holds the task, or a function of the call's arguments. By default,
            the first argument is the task.
        scope: The agent or tenant, or a function of the call's arguments.
        id: A function of the call's arguments that returns the run's id.
        group: A function of the call's arguments that returns a name shared by attempts at one task.
        user: A function of the call's arguments that returns the person that the run is for.
        conversation: A function of the call's arguments that returns the conversation of which the call is one turn.

    Raises:
        UsageError: `task` names no parameter, another option is no function, or the book or scope is bad.

    Example:
        @learns(book, scope=lambda question, tenant: tenant)
        def support(question: str, tenant: str) -> str:
            return ask_model(SYSTEM + current_prompt(), question)
    """
    binding = Binding(book, DEFAULT_SCOPE if callable(scope) else scope)
    varying = {"id": id, "group": group, "user": user, "conversation": conversation}
    if not all(value is None or callable(value) for value in varying.values()):
        raise UsageError("id, group, user and conversation vary, so each must be a function of the call's arguments.")
    choosers = {name: value for name, value in {"scope": scope, **varying}.items() if callable(value)}

    def decorate(function: Function) -> Function:
        def begin(args: tuple[Any, ...], kwargs: dict[str, Any]) -> Call | None:
            if reflecting.get() or (arguments := _arguments(signature, args, kwargs, defaults=True)) is None:
                return None
            given = task(*args, **kwargs) if callable(task) else arguments.get(task or next(iter(arguments), ""))
            labels: Any = {name: choose(*args, **kwargs) for name, choose in choosers.items()}
            with labelled(**labels):
                target = binding.target()
                run = target.run(snapshot(given))

            def after(result: Any, error: BaseException | None) -> None:
                run.finish(result)
                if not target.joined:
                    run.end(error)

            return Call(RunActivation(run, records_calls=False), run.begin, after)

        wrapper = wrap(function, begin)
        signature = inspect.signature(function, annotation_format=Format.FORWARDREF)
        if isinstance(task, str) and task not in signature.parameters:
            raise UsageError(f"task={task!r} names no parameter. The function has: {', '.join(signature.parameters)}.")
        return wrapper

    return decorate


def recorded[Function: Callable[..., Any]](tool: Function) -> Function:
    """Decorates a tool so that each call, with its result or error, is a step of the current run.

    Outside a run, the tool is simply called. Its exceptions always reach the caller.

    Args:
        tool: A sync or async function, generator or method. Its signature and docstring are kept.

    Raises:
        UsageError: `tool` is not callable.

    Example:
        @recorded
        def refund(order: int) -> str:
            return payments.refund(order)
    """

    def begin(args: tuple[Any, ...], kwargs: dict[str, Any]) -> Call | None:
        if (run := current_run()) is None or is_already_recorded():
            return None
        arguments = _arguments(signature, args, kwargs, defaults=False)
        given = snapshot(({"args": args} if args else {}) | kwargs if arguments is None else arguments)

        def after(result: Any, error: BaseException | None) -> None:
            run.step(name, given, result, None if isinstance(error, GeneratorExit) else error)

        return Call(RunActivation(run, records_calls=True), after=after)

    wrapper = wrap(tool, begin)
    signature = inspect.signature(tool, annotation_format=Format.FORWARDREF)
    name = getattr(getattr(tool, "func", tool), "__name__", type(tool).__name__)
    return wrapper


def current_prompt() -> str:
    """Returns the current run's lessons as text to append to a prompt, or "" without a run or a lesson.

    Example:
        @learns(book)
        def support(question: str) -> str:
            return ask_model("You handle refunds." + current_prompt(), question)
    """
    return run.prompt if (run := current_run()) else ""


def _arguments(
    signature: inspect.Signature, args: tuple[Any, ...], kwargs: dict[str, Any], *, defaults: bool
) -> dict[str, Any] | None:
    """The arguments by name, without `self` or a framework's context. None if they do not fit the signature."""
    try:
        bound = signature.bind(*args, **kwargs)
    except TypeError:
        return None
    if defaults:
        bound.apply_defaults()
    named: dict[str, Any] = {}
    for name, value in bound.arguments.items():
        if signature.parameters[name].kind is inspect.Parameter.VAR_KEYWORD:
            named |= value
        elif name not in ("self", "cls") and not type(value).__module__.startswith(_FRAMEWORKS):
            named[name] = value
    return named
