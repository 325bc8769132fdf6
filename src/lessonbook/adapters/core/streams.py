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

    `end`, which may block, is called when `on_event` returns True, and when the stream ends, fails or is closed.
    """
    stream._iterator = (_aevents if isinstance(stream, AsyncIterator) else _events)(stream._iterator, on_event, end)
    stream.close = then(stream.close, end)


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
    try:
        for event in events:
            if on_event(event):
                end(None)  # The caller may stop reading here, and go on to its next request.
            yield event
    except Exception as error:
        end(error)
        raise
    end(None)


async def _aevents(events: Any, on_event: OnEvent, end: End) -> AsyncIterator[Any]:
    try:
        async for event in events:
            if on_event(event):
                await shielded(end, None)
            yield event
    except (Exception, asyncio.CancelledError) as error:
        await shielded(end, error)
        raise
    finally:
        await events.aclose()
    await shielded(end, None)


def follow_text(stream: Any, done: Done) -> None:
    """Calls `done` once, with the text so far, when the stream ends, fails, is closed or is dropped."""
    text = _TextCollector(done)
    follow(stream, text.on_event, text.end)
    weakref.finalize(stream, text.dropped)


class _TextCollector:
    def __init__(self, done: Done) -> None:
        self._done = done
        self._texts: list[str] = []
        self._ended = threading.Lock()

    def on_event(self, event: Any) -> None:
        if getattr(event, "type", None) == "response.completed":
            self._texts = [event.response.output_text] if event.response.output else self._texts
        else:
            self._texts.append(_text_in(event))

    def end(self, error: BaseException | None = None) -> None:
        if self._ended.acquire(blocking=False):
            self._done("".join(self._texts) or None, error)

    def dropped(self) -> None:
        """Garbage collection may have interrupted a write to the book, so this ends in a thread, except at exit."""
        if not threading.main_thread().is_alive():
            self.end()
        elif not self._ended.locked():
            threading.Thread(target=self.end, name="lessonbook-stream").start()


def _text_in(event: Any) -> str:
    """The piece of the answer in an event of chat completions, Responses or Anthropic's messages."""
    delta = getattr(next(iter(getattr(event, "choices", None) or ()), event), "delta", None)
    if getattr(event, "type", None) != "response.output_text.delta":
        delta = getattr(delta, "content", None) or getattr(delta, "text", None)
    return delta if isinstance(delta, str) else ""
