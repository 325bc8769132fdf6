"""What the `openai` and `anthropic` clients share: both send everything through one `request` method."""

import asyncio
import inspect
import re
import threading
from collections.abc import Awaitable, Callable, Hashable
from contextlib import AbstractContextManager
from functools import partial
from typing import Any, Protocol

from lessonbook.adapters.core import planned_calls
from lessonbook.adapters.core.binding import Binding, RunTarget, is_already_recorded
from lessonbook.adapters.core.messages import Json, MessageFormat, Request, as_json
from lessonbook.adapters.core.streams import follow, then
from lessonbook.adapters.core.tracker import RunTracker
from lessonbook.formats.core.messages import reply_in
from lessonbook.formats.core.usage import usage_in
from lessonbook.llm.client import reflecting
from lessonbook.threads import shielded

_RETRIEVAL = re.compile(r"(/responses)/[^/]+")
_UNFINISHED = ("queued", "in_progress")


class Api(MessageFormat[Json], Protocol):
    """One endpoint of a provider: how to read and rewrite its requests, and how to follow its streams."""

    def request(self, body: Json) -> Request[Json]: ...

    def body(self, body: Json, request: Request[Json]) -> Json:
        """Returns a copy of the body that sends this request."""

    def accumulate(self, reply: Json, event: Json) -> bool:
        """Adds an event of a stream to `reply`, and returns True once the reply is complete."""


def instrumented[Client](client: Client, binding: Binding, apis: dict[str, Api]) -> Client:
    """Returns a patched copy of the client. It calls the class's own methods, so wrapping twice does no harm."""
    kind: Any = type(client)

    def copy(original: Any, **options: Any) -> Any:
        patched = kind.copy(original, **options)

        def exchange(options: Any, stream: bool) -> _Exchange | None:
            path = options.url.partition("?")[0]
            retrieval = _RETRIEVAL.fullmatch(path) if options.method == "get" else None
            api = apis.get(retrieval[1] if retrieval else path) if retrieval or options.method == "post" else None
            if api is None or reflecting.get() or is_already_recorded():
                return None
            return _Exchange(binding.target(), api, is_stream=stream)

        def request(cast_to: Any, options: Any, **more: Any) -> Any:
            send, one = partial(kind.request, patched, cast_to, **more), exchange(options, more.get("stream", False))
            return one.send(send, options) if one else send(options)

        async def arequest(cast_to: Any, options: Any, **more: Any) -> Any:
            send, one = partial(kind.request, patched, cast_to, **more), exchange(options, more.get("stream", False))
            return await (one.asend(send, options) if one else send(options))

        patched.request = arequest if inspect.iscoroutinefunction(kind.request) else request
        patched.copy = patched.with_options = lambda **options: copy(patched, **options)
        return patched

    wrapped: Client = copy(client)
    return wrapped


class _Exchange:
    """One request and its reply, which are stored as one part of their conversation."""

    def __init__(self, target: RunTarget, api: Api, *, is_stream: bool) -> None:
        self._target, self._api, self._is_stream = target, api, is_stream
        self._tracker: RunTracker[Json] | None = None
        self._worker: Hashable = None
        self._own_options: Any = None
        """The request as the caller made it, if ours differs."""
        self._reply: Json = {}
        self._is_closed = False
        self._opening = threading.Lock()
        """Needed because a cancelled request is closed while another thread may still be opening it."""

    def send(self, send: Callable[[Any], Any], options: Any) -> Any:
        try:
            try:
                response = send(self._open(options, planned_calls.worker()))
            except Exception as error:
                if not (self._tracker and self._tracker.was_refused(error)):
                    raise
                response = send(self._own_options)
        except BaseException as error:
            self._close(error)
            raise
        self._returned(response)
        return response

    async def asend(self, send: Callable[[Any], Awaitable[Any]], options: Any) -> Any:
        try:
            try:
                response = await send(await asyncio.to_thread(self._open, options, planned_calls.worker()))
            except Exception as error:
                if not (self._tracker and self._tracker.was_refused(error)):
                    raise
                response = await send(self._own_options)
        except BaseException as error:
            await shielded(self._close, error)
            raise
        await shielded(self._returned, response)
        return response

    def _open(self, options: Any, worker: Hashable) -> Any:
        parse, self._worker = options.post_parser or (lambda parsed: parsed), worker
        own = options.model_copy(update={"post_parser": lambda raw: parse(self._parsed(raw))})
        with self._opening, self._guard("add lessons to a request"):
            if options.method == "post" and not self._is_closed:
                request = self._api.request(options.json_data)
                self._tracker = RunTracker(self._target, self._api)
                if (prepared := self._tracker.prepare(request)) is not request:
                    self._own_options = own
                    return own.model_copy(update={"json_data": self._api.body(options.json_data, prepared)})
        return own

    def _returned(self, response: Any) -> None:
        if self._is_stream:
            return
        with self._guard("record a reply"):
            if not self._reply:  # The caller asked for the raw response.
                if not response.http_response.is_closed:
                    response.parse = then(response.parse, self._close)
                    return
                self._reply = response.http_response.json()  # The caller may never parse it.
        self._close()

    def _close(self, error: BaseException | None = None) -> None:
        with self._opening:
            if self._is_closed:
                return
            self._is_closed, reply = True, self._reply
        with self._guard("record a reply"):
            if (tracker := self._tracker or self._finished_in_background()) is None:
                return
            if error is None and (failure := reply.get("error")):
                error = RuntimeError(failure.get("message"))
            postponed = reply["id"] if reply.get("background") and reply.get("status") in _UNFINISHED else None
            if reply and not postponed and not isinstance(error, Exception):
                tracker.replied(reply_in(reply), usage_in(reply), reply.get("id"))
            tracker.end(error=error, caller_calls=True, postponed=postponed)
            planned_calls.remember(tracker, self._worker)

    def _finished_in_background(self) -> RunTracker[Json] | None:
        """A tracker for a response that the caller has fetched, if its request is stored and it is not yet."""
        if not self._reply.get("background") or self._reply.get("status") in _UNFINISHED:
            return None
        tracker = RunTracker(self._target, self._api)
        return tracker if tracker.take_postponed(self._reply["id"]) else None

    def _parsed(self, parsed: Any) -> Any:
        with self._guard("record a reply"):
            if self._is_stream:
                follow(parsed, self._on_event, self._close)
            elif not self._is_closed:
                self._reply = as_json(parsed)
        return parsed

    def _on_event(self, event: Any) -> bool:
        with self._guard("record a reply"):
            return self._api.accumulate(self._reply, as_json(event))
        return False

    def _guard(self, doing: str) -> AbstractContextManager[None]:
        return self._target.binding.guard(doing)
