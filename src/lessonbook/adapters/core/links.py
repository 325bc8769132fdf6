"""Links a run to the requests before it and after it, which other processes may make."""

import threading
import weakref
from collections.abc import Sequence
from typing import Any

from lessonbook.adapters.core import marks
from lessonbook.adapters.core.binding import RunTarget
from lessonbook.adapters.core.messages import Json, ParsedMessage, Request
from lessonbook.briefing import Additions
from lessonbook.records import Part, digest
from lessonbook.run import Run
from lessonbook.store.conversations import name_mark, thread_id
from lessonbook.text.asked_secrets import without_asked_secret


class Link:
    """One for each run. If the caller's own run spans several requests, their trackers share it, under its `lock`."""

    def __init__(self) -> None:
        self.lock = threading.RLock()
        self.additions: Additions | None = None
        """None until the conversation has been opened."""
        self.waiting: dict[str | None, Json] = {}
        """The calls whose results a later request will bring, by id. A paused one is known only by its id."""
        self._found_by: list[str] = []
        self._unanswered: list[str] = []
        """The marks of the last request, if it got no reply."""

    @staticmethod
    def of(run: Run) -> Link:
        return _links.setdefault(run, Link())

    def find(self, run: Run, target: RunTarget, kept_as: str | None, wanted: dict[str, slice]) -> slice | None:
        """Opens the conversation, if it is not open yet. If one of the marks is known, returns its value in `wanted`.

        `kept_as` is the id under which the provider keeps the history.
        """
        if self.additions:
            return next((wanted[mark] for mark in self._unanswered if mark in wanted), None)
        is_own = not (target.joined or run.is_briefed)
        id = run.conversation or (kept_as if is_own and not target.is_nested else None)
        state = run.recorder.conversations.open(run.scope, id, list(wanted), target.id if is_own else None)
        if id or is_own:
            self.additions = run.continue_conversation(state)
        else:  # The run stands alone, but what earlier runs sent in this history must be sent again.
            thread = state.id if state.mark or state.additions else thread_id(run.id)
            self.additions = Additions(run.recorder.backend, run.scope, thread, state.additions)
            run.part = Part(conversation=thread, key=digest(run.id))
        self._found_by = [state.mark] if state.mark else []
        self.waiting = {id: step.model_dump(exclude={"result", "error"}) for id, step in state.waiting}
        self.waiting |= {id: {} for id in state.paused}
        return wanted[state.mark] if state.mark else None

    def take_waiting(self, history: Sequence[ParsedMessage], new: Sequence[ParsedMessage]) -> dict[str | None, Json]:
        """Hands over the calls that the new messages answer, or all if they ask nothing, with any edits by a person."""
        answered = {id for message in new for id in message.result_ids}
        ids = [id for id in self.waiting if id in answered or not any(one.is_question for one in new)]
        calls: dict[str | None, Json] = {}
        for message in reversed(history if ids else ()):
            if message.is_reply:
                calls = dict(zip(message.conversation.call_ids, message.conversation.steps, strict=True)) | calls
            if calls.keys() >= set(ids):
                break
        return {id: step for id in ids if (step := self.waiting.pop(id) | calls.get(id, {}))}

    def marks_after(
        self,
        request: Request[Any],
        history: Sequence[ParsedMessage],
        reply: Sequence[ParsedMessage] | None,
        call: str | None,
        owner: marks.Owner,
    ) -> list[str]:
        """Returns how the next request finds the conversation. `reply` is None if this one failed."""
        self._unanswered = [marks.of_retry(history, request.previous, owner)] * (reply is None)
        if reply is None:
            return [*self._unanswered, *self._found_by]
        end = len(history) if reply else marks.end_of_reply(history)
        start = marks.start_of_reply(history, end)
        if reply and not call and history[start:] and not history[-1].conversation.steps:
            # The caller has written the reply's start, and will keep the two as one.
            reply = [ParsedMessage({"role": "assistant", "content": history[-1].text + reply[-1].text})]
        return marks.of_reply(
            None if request.is_continued else history[:start], reply or history[start:end], call, owner
        )

    def postpone(self, id: str) -> list[str]:
        """Returns the marks of a request whose reply is made in the background, and fetched later."""
        self._unanswered = [marks.of_postponed(id)]
        return [*self._unanswered, name_mark(id)]


_links: weakref.WeakKeyDictionary[Run, Link] = weakref.WeakKeyDictionary()


def from_newest_question(history: Sequence[ParsedMessage], *, with_unanswered: bool) -> list[ParsedMessage]:
    """What came before it is not known to belong to the conversation, but for questions that had no reply."""
    start = max((at for at, message in enumerate(history) if message.is_question), default=0)
    while with_unanswered and start and history[start - 1].is_question:
        start -= 1
    return [_without_secret(history, at) for at in range(start, len(history))]


def after_last_reply(history: Sequence[ParsedMessage], waiting: set[str | None]) -> list[ParsedMessage]:
    """Returns what follows the last reply. Counting would not do: histories get trimmed and rewritten.

    Some callers put each result right after its call, so those that are waited for count from earlier on too.
    """
    new: list[ParsedMessage] = []
    is_after_reply = True
    for at in reversed(range(len(history))):
        is_after_reply &= not history[at].is_reply
        if is_after_reply or waiting.intersection(history[at].result_ids):
            new.append(_without_secret(history, at))
            waiting = waiting.difference(history[at].result_ids)
        elif not waiting or history[at].is_question:
            break
    return new[::-1]


def _without_secret(history: Sequence[ParsedMessage], at: int) -> ParsedMessage:
    message = history[at]
    text = without_asked_secret(history[at - 1].text, message.text) if message.is_question and at else message.text
    return message if text == message.text else ParsedMessage({"role": "user", "content": text})
