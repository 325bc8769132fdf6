"""What the `openai` and `anthropic` clients share: both send everything through one `request` method."""

import asyncio
import inspect
import threading
from collections.abc import Hashable
from contextlib import AbstractContextManager
from functools import cache
from itertools import takewhile
from typing import Any, Protocol, TypeVar

from lessonbook.adapters.core.binding import Binding, RunTarget, is_already_recorded
from lessonbook.adapters.core.loops import Loop, open_loops
from lessonbook.adapters.core.messages import Json, MessageFormat, ParsedMessage, Request, as_json, parse_messages
from lessonbook.adapters.core.streams import follow, then
from lessonbook.adapters.core.tracker import RunTracker
from lessonbook.formats.core.fields import tokens_in
from lessonbook.formats.core.messages import Conversation, reply_in
from lessonbook.llm.client import reflecting
from lessonbook.records import as_text, digest
from lessonbook.threads import shielded

Client = TypeVar("Client")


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
            api = apis.get(options.url.partition("?")[0]) if options.method == "post" else None
            if api is None or reflecting.get() or is_already_recorded():
                return None
            return _Exchange(binding.target(), api, is_stream=stream)

        def request(cast_to: Any, options: Any, **more: Any) -> Any:
            if (one := exchange(options, more.get("stream", False))) is None:
                return kind.request(patched, cast_to, options, **more)
            try:
                options = one.open(options, threading.get_ident())
                response = kind.request(patched, cast_to, options, **more)
            except BaseException as error:
                one.close(error)
                raise
            one.returned(response)
            return response

        async def arequest(cast_to: Any, options: Any, **more: Any) -> Any:
            if (one := exchange(options, more.get("stream", False))) is None:
                return await kind.request(patched, cast_to, options, **more)
            try:
                options = await asyncio.to_thread(one.open, options, id(asyncio.current_task()))
                response = await kind.request(patched, cast_to, options, **more)
            except BaseException as error:
                await shielded(one.close, error)
                raise
            await shielded(one.returned, response)
            return response

        patched.request = arequest if inspect.iscoroutinefunction(kind.request) else request
        patched.copy = patched.with_options = lambda **options: copy(patched, **options)
        return patched

    wrapped: Client = copy(client)
    return wrapped


class _Exchange:
    """One request and its reply. A reply that calls tools leaves its loop open, and any other ends the run.

    Its public methods may block.
    """

    def __init__(self, target: RunTarget, api: Api, *, is_stream: bool) -> None:
        self._target, self._api, self._is_stream = target, api, is_stream
        self._loop: Loop | None = None
        self._retry_keys: frozenset[Hashable] = frozenset()
        """The keys by which a retry of this request finds its loop."""
        self._reply: Json = {}
        self._tokens = 0
        self._is_closed = False
        self._opening = threading.Lock()
        """Needed because a cancelled request is closed while another thread may still be opening it."""

    def open(self, options: Any, worker: Hashable) -> Any:
        with self._opening, self._guard("add lessons to a request"):
            request = self._api.request(options.json_data)
            loop = self._enter(history := parse_messages(self._api, request), options.json_data, worker)
            return self._patched_options(options, loop.tracker.prepare(request, history))
        return options

    def returned(self, response: Any) -> None:
        if self._is_stream:
            return
        with self._guard("record a reply"):
            if not self._reply:  # The caller asked for the raw response.
                if not response.http_response.is_closed:
                    response.parse = then(response.parse, self.close)
                    return
                self._reply = response.http_response.json()  # The caller may never parse it.
        self.close()

    def close(self, error: BaseException | None = None) -> None:
        with self._opening:
            if self._loop is None or self._is_closed:
                return
            self._is_closed, tracker = True, self._loop.tracker
        with self._guard("record a reply"):
            self._count_tokens()
            if isinstance(error, Exception) and self._retry_keys and not tracker.is_over:
                self._loop.error = error
                open_loops.hold(self._loop, self._retry_keys)
                return
            tracker.replied(reply_in(self._reply))
            if error is None and not tracker.is_over and _asks_caller(self._reply):
                self._loop.reply_id = self._reply.get("id")
                open_loops.hold(self._loop, map(self._key, tracker.waiting))
                return
            if error is None and (failure := self._reply.get("error")):
                error = RuntimeError(failure.get("message"))
        open_loops.drop(self._loop)
        tracker.end(error=error, keep_waiting=True)
        if (ended := tracker.run.experience) and self._reply.get("object") == "response":
            with self._guard("record a reply"):
                group = tracker.run.recorder.continuation_group(ended.input, ended.group)
                open_loops.note_ending(self._reply["id"], group)

    def _enter(self, history: list[ParsedMessage], body: Json, worker: Hashable) -> Loop:
        loop = self._claim(history, previous := body.get("previous_response_id"), worker)
        loop = loop or Loop(RunTracker(self._target, self._api))
        self._loop, loop.worker, self._target.label.id = loop, worker, loop.tracker.run.id
        if (run := loop.tracker.run).group is None and not self._target.joined and loop.tracker.question is None:
            kept = body.get("conversation") or None
            kept = kept.get("id") if isinstance(kept, dict) else kept
            run.group = kept or open_loops.continuation_group(previous or "")
        self._retry_keys, loop.error = loop.keys or self._retry_keys, None
        open_loops.hold(loop)
        return loop

    def _patched_options(self, options: Any, request: Request[Json]) -> Any:
        body, parse = self._api.body(options.json_data, request), options.post_parser or (lambda parsed: parsed)
        return options.model_copy(update={"json_data": body, "post_parser": lambda raw: parse(self._parsed(raw))})

    def _claim(self, history: list[ParsedMessage], previous: object, worker: Hashable) -> Loop | None:
        """Finds the loop whose tool calls this request answers.

        Call ids may repeat between conversations, so the question, the steps and the labels are compared too.
        """
        new_messages = takewhile(lambda message: not message.is_reply, reversed(history))
        if not (keys := [self._key(id) for message in new_messages for id in message.conversation.orphan_results]):
            opening = [message.text for message in history], previous, self._target.label.given
            self._retry_keys = frozenset([self._key(f"opening {digest(as_text(opening))}")])
            # Only a failed request leaves such a key.
            return open_loops.claim(self._retry_keys, lambda loops: loops[0])
        questions = {message.text for message in history if message.is_question}
        history_steps = cache(lambda: Conversation(message.plain for message in history).steps)

        def is_asked(loop: Loop) -> bool:
            return not questions or loop.tracker.question in questions

        def is_same(loop: Loop) -> bool:
            pairs = zip(reversed(loop.tracker.conversation.steps), reversed(history_steps()), strict=False)
            return bool(history_steps()) and all(known.items() <= step.items() for known, step in pairs)

        def is_possible(loop: Loop) -> bool:
            return loop.reply_id == previous if isinstance(previous, str) else is_asked(loop) or is_same(loop)

        def fit(loop: Loop) -> tuple[bool, ...]:
            is_labelled = loop.tracker.target.label.given == self._target.label.given
            return is_labelled, is_asked(loop), is_same(loop), loop.worker == worker

        def choose(loops: list[Loop]) -> Loop | None:
            possible = list(filter(is_possible, loops))
            return possible[0] if len(possible) == 1 else max(possible, key=fit, default=None)

        return open_loops.claim(keys, choose)

    def _key(self, call: str | None) -> Hashable:
        return self._target.binding.book, self._target.scope, self._target.joined, call

    def _parsed(self, parsed: Any) -> Any:
        with self._guard("record a reply"):
            if self._is_stream:
                follow(parsed, self._on_event, self.close)
            elif not self._is_closed:
                self._reply = as_json(parsed)
        return parsed

    def _on_event(self, event: Any) -> bool:
        with self._guard("record a reply"):
            is_whole = self._api.accumulate(self._reply, as_json(event))
            self._count_tokens()
            return is_whole and not self._is_closed
        return False

    def _count_tokens(self) -> None:
        if self._loop and (tokens := tokens_in(self._reply.get("usage"))) > self._tokens:
            self._loop.tracker.spend(tokens - self._tokens)
            self._tokens = tokens

    def _guard(self, doing: str) -> AbstractContextManager[None]:
        return self._target.binding.guard(doing)


def _asks_caller(reply: Json) -> bool:
    """Whether the reply calls a tool of the caller's, as opposed to one that the provider runs."""
    calls = ("function_call", "custom_tool_call", "computer_call", "shell_call", "local_shell_call", "apply_patch_call")
    return any(
        message.get("tool_calls") or message.get("type") in calls or message.get("stop_reason") == "tool_use"
        for message in reply_in(reply)
    )
