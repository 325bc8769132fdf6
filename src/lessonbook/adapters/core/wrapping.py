"""Wraps a function of any kind, sync or async, plain or generator, in a function of the same kind."""

import functools
import inspect
from collections.abc import AsyncGenerator, AsyncIterator, Awaitable, Callable, Generator, Iterator
from contextlib import AbstractContextManager, contextmanager, nullcontext
from dataclasses import dataclass
from typing import Any, cast

from lessonbook.adapters.core.streams import follow_text, is_stream
from lessonbook.errors import UsageError
from lessonbook.threads import shielded


@dataclass
class Call:
    """The hooks around one call. `before` and `after` may block, so async code calls them in a thread."""

    context: AbstractContextManager[None]
    before: Callable[[], object] | None = None
    after: Callable[[Any, BaseException | None], object] | None = None
    result: Any = None

    @contextmanager
    def failing(self) -> Iterator[None]:
        try:
            yield
        except BaseException as error:
            self.end(error)
            raise

    def start(self) -> None:
        if self.before:
            self.before()

    def end(self, error: BaseException | None = None) -> None:
        if self.after:
            self.after(self.result.value if isinstance(self.result, _Items) else self.result, error)

    def set_result(self, result: Any) -> bool:
        """Keeps what the function returned. Returns False for a stream, whose call ends when the stream does."""

        def done(text: str | None, error: BaseException | None) -> None:
            self.result = text
            self.end(error)

        if is_stream(result):
            follow_text(result, done)
            return False
        # An unread iterator has no content yet, and its repr is no answer.
        is_lazy = isinstance(result, Iterator | AsyncIterator) or type(result).__name__.endswith("StreamManager")
        self.result = None if is_lazy else result
        return True

    async def astart(self) -> None:
        if self.before:
            await shielded(self.before)

    async def aend(self, error: BaseException | None = None) -> None:
        if self.after:
            await shielded(self.end, error)


Begin = Callable[[tuple[Any, ...], dict[str, Any]], Call | None]


def wrap[Function: Callable[..., Any]](function: Function, begin: Begin) -> Function:
    """Wraps the function. `begin` gets each call's arguments, and returns its hooks, or None to leave it alone."""
    if not callable(function):
        raise UsageError(f"Expected a function, and got a {type(function).__name__}. Put this decorator next to `def`.")
    kinds = (
        (inspect.isasyncgenfunction, _async_generator),
        (inspect.isgeneratorfunction, _generator),
        (inspect.iscoroutinefunction, _coroutine),
    )
    make = next((make for test, make in kinds if test(function) or test(type(function).__call__)), _plain)
    wrapper = make(function, lambda args, kwargs: begin(args, kwargs) or Call(nullcontext()))
    return cast(Function, functools.wraps(function)(wrapper))


def _plain(function: Callable[..., Any], begin: Callable[..., Call]) -> Callable[..., Any]:
    def wrapper(*args: Any, **kwargs: Any) -> Any:
        call = begin(args, kwargs)
        with call.failing(), call.context:
            call.start()
            result = function(*args, **kwargs)
        # A lambda or another decorator may hide what kind of function does the work.
        if inspect.iscoroutine(result):
            return _awaited(call, lambda: result)
        if inspect.isgenerator(result):
            return _generator(lambda: result, lambda *_: call)()
        if inspect.isasyncgen(result):
            return _async_generator(lambda: result, lambda *_: call)()
        if call.set_result(result):
            call.end()
        return result

    return wrapper


def _coroutine(function: Callable[..., Any], begin: Callable[..., Call]) -> Callable[..., Any]:
    async def wrapper(*args: Any, **kwargs: Any) -> Any:
        return await _awaited(begin(args, kwargs), lambda: function(*args, **kwargs))

    return wrapper


async def _awaited(call: Call, work: Callable[[], Awaitable[Any]]) -> Any:
    try:
        await call.astart()
        with call.context:
            result = await work()
    except BaseException as error:
        await call.aend(error)
        raise
    if call.set_result(result):
        await call.aend()
    return result


def _generator(function: Callable[..., Any], begin: Callable[..., Call]) -> Callable[..., Any]:
    def wrapper(*args: Any, **kwargs: Any) -> Generator[Any, Any, Any]:
        call = begin(args, kwargs)
        call.result = items = _Items()
        with call.failing():
            call.start()
            inner = function(*args, **kwargs)
            resume, value = inner.send, None
            while True:
                try:
                    with call.context:
                        item = resume(value)
                except StopIteration as stop:
                    returned = stop.value
                    break
                items.add(item)
                try:
                    resume, value = inner.send, (yield item)
                except BaseException as error:  # noqa: BLE001 - It is thrown into the generator, as `yield from` does.
                    resume, value = inner.throw, error
        call.result = items if returned is None else returned
        call.end()
        return returned

    return wrapper


def _async_generator(function: Callable[..., Any], begin: Callable[..., Call]) -> Callable[..., Any]:
    async def wrapper(*args: Any, **kwargs: Any) -> AsyncGenerator[Any, Any]:
        call = begin(args, kwargs)
        call.result = items = _Items()
        try:
            await call.astart()
            inner = function(*args, **kwargs)
            resume, value = inner.asend, None
            while True:
                with call.context:
                    item = await resume(value)
                items.add(item)
                try:
                    resume, value = inner.asend, (yield item)
                except BaseException as error:  # noqa: BLE001 - It is thrown into the generator.
                    resume, value = inner.athrow, error
        except StopAsyncIteration:
            await call.aend()
        except BaseException as error:
            await call.aend(error)
            raise

    return wrapper


class _Items:
    """The output of a generator: its pieces of text joined, or else its last item."""

    def __init__(self) -> None:
        self._texts: list[str] = []
        self._last: Any = None

    def add(self, item: Any) -> None:
        if isinstance(item, str):
            self._texts.append(item)
        self._last = item

    @property
    def value(self) -> Any:
        return "".join(self._texts) or self._last
