"""Follows a stream of the `openai` or `anthropic` SDK to its end. The caller keeps the SDK's own object."""

import asyncio
import inspect
import threading
import weakref
from collections.abc import AsyncIterator, Callable, Iterator
from typing import Any

from lessonbook.threads import shielded

Take = Callable[[Any], bool | None]
End = Callable[[BaseException | None], None]
Done = Callable[[str | None, BaseException | None], None]


def is_stream(value: object) -> bool:
    return isinstance(value, Iterator | AsyncIterator) and hasattr(value, "_iterator") and hasattr(value, "close")


def follow(stream: Any, take: Take, end: End) -> None:
    """Gives `take` each event. `end`, which may block, is called when `take` says so, and on any end of the stream."""
    stream._iterator = (_aevents if isinstance(stream, AsyncIterator) else _events)(stream._iterator, take, end)
    stream.close = then(stream.close, end)


def then(method: Callable[..., Any], end: End) -> Callable[..., Any]:
    """The method, sync or async, followed by `end`."""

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


def _events(events: Iterator[Any], take: Take, end: End) -> Iterator[Any]:
    try:
        for event in events:
            if take(event):
                end(None)  # The caller may stop reading here, and go on to its next request.
            yield event
    except Exception as error:
        end(error)
        raise
    end(None)


async def _aevents(events: Any, take: Take, end: End) -> AsyncIterator[Any]:
    try:
        async for event in events:
            if take(event):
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
    text = _Text(done)
    follow(stream, text.take, text.end)
    weakref.finalize(stream, text.dropped)


class _Text:
    def __init__(self, done: Done) -> None:
        self._done = done
        self._texts: list[str] = []
        self._ended = threading.Lock()

    def take(self, event: Any) -> None:
        if getattr(event, "type", None) == "response.completed":
            self._texts = [event.response.output_text] if event.response.output else self._texts
        else:
            self._texts.append(_text_in(event))

    def end(self, error: BaseException | None = None) -> None:
        if self._ended.acquire(blocking=False):
            self._done("".join(self._texts) or None, error)

    def dropped(self) -> None:
        """The collector may have interrupted a write to the book, so a thread does the work, except at exit."""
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
