"""Follows a stream of the `openai` or `anthropic` SDK to its end. The caller keeps the SDK's own object."""

import asyncio
import inspect
import threading
import weakref
from collections.abc import AsyncIterator, Callable, Iterator
from typing import Any

from lessonbook.threads import shielded

OnEvent = Callable[[Any], bool | None]
End = Callable[[BaseException | None], None]
Done = Callable[[str | None, BaseException | None], None]


def is_stream(value: object) -> bool:
    return isinstance(value, Iterator | AsyncIterator) and hasattr(value, "_iterator") and hasattr(value, "close")


def follow(stream: Any, on_event: OnEvent, end: End) -> None:
    """Patches the stream to call `on_event` with each event.

    `end`, which may block, is called once: when the stream ends, fails, is closed or is dropped. When `on_event`
    returns True the reply is complete, and the caller may stop reading. So the few events left are read ahead.
    """
    once = _Once(end)
    stream._iterator = (_aevents if isinstance(stream, AsyncIterator) else _events)(stream._iterator, on_event, once)
    stream.close = then(stream.close, once)
    weakref.finalize(stream, once.dropped)


class _Once:
    def __init__(self, end: End) -> None:
        self._end, self._ended = end, threading.Lock()

    def __call__(self, error: BaseException | None = None) -> None:
        if self._ended.acquire(blocking=False):
            self._end(error)

    def dropped(self) -> None:
        """Garbage collection may have interrupted a write to the book, so this ends in a thread, except at exit."""
        if not threading.main_thread().is_alive():
            self()
        elif not self._ended.locked():
            threading.Thread(target=self, name="lessonbook-stream").start()


def then(method: Callable[..., Any], end: End) -> Callable[..., Any]:
    """Wraps a sync or async method so that `end` is called after it."""

    def call(*args: Any, **kwargs: Any) -> Any:
        try:
            return method(*args, **kwargs)
        finally:
            end(None)

    async def acall(*args: Any, **kwargs: Any) -> Any:
        try:
            return await method(*args, **kwargs)
        finally:
            await shielded(end, None)

    return acall if inspect.iscoroutinefunction(method) else call


def _events(events: Iterator[Any], on_event: OnEvent, end: End) -> Iterator[Any]:
    held: list[Any] = []
    try:
        for event in events:
            if on_event(event) or held:
                held.append(event)
            else:
                yield event
    except Exception as error:
        end(None if held else error)
        yield from held
        raise
    end(None)
    yield from held


async def _aevents(events: Any, on_event: OnEvent, end: End) -> AsyncIterator[Any]:
    held: list[Any] = []
    failure: Exception | None = None
    try:
        async for event in events:
            if on_event(event) or held:
                held.append(event)
            else:
                yield event
    except asyncio.CancelledError as error:
        await shielded(end, error)
        raise
    except Exception as error:  # noqa: BLE001 - it is raised after the events that came before it.
        failure = error
    finally:
        await events.aclose()
    await shielded(end, None if held else failure)
    for event in held:
        yield event
    if failure:
        raise failure


def follow_text(stream: Any, done: Done) -> None:
    """Calls `done` once, with the text so far, when the stream ends, fails, is closed or is dropped."""
    texts: list[str] = []

    def on_event(event: Any) -> None:
        if getattr(event, "type", None) != "response.completed":
            texts.append(_text_in(event))
        elif event.response.output:
            texts[:] = [event.response.output_text]

    follow(stream, on_event, lambda error: done("".join(texts) or None, error))


def _text_in(event: Any) -> str:
    """The piece of the answer in an event of chat completions, Responses or Anthropic's messages."""
    delta = getattr(next(iter(getattr(event, "choices", None) or ()), event), "delta", None)
    if getattr(event, "type", None) != "response.output_text.delta":
        delta = getattr(delta, "content", None) or getattr(delta, "text", None)
    return delta if isinstance(delta, str) else ""
