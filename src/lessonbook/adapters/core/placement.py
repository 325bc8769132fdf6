"""Puts lessons into requests, and puts back what earlier requests had, byte for byte.

New text goes only at the end of a message that the model has not answered yet. So each request begins with the whole of
the one before, which a provider's cache and its signed thinking depend on.
"""

from collections.abc import Mapping, Sequence
from dataclasses import replace
from typing import NamedTuple

from lessonbook.adapters.core.messages import SYSTEM_ROLES, MessageFormat, ParsedMessage, Request
from lessonbook.briefing import Additions
from lessonbook.recall.examples import render_with_examples
from lessonbook.recall.prompt import render
from lessonbook.records import Addition, LearningPoint, digest
from lessonbook.text.clipping import on_one_line
from lessonbook.text.injection import OPEN_TAG

REFUSED = "refused"
"""The place that marks a conversation in which the provider has refused what was added."""
_LESSONS, _HINT = "lessons", "hint"


class _Slot(NamedTuple):
    """Where text can go: the end of a question, or of a call's result. Without a `key`, a message of its own."""

    message: int
    call: str | None
    key: str


class Placement[Message]:
    """The additions to one request."""

    def __init__(self, request: Request[Message], history: Sequence[ParsedMessage], additions: Additions) -> None:
        self._request, self._history, self._additions = request, history, additions
        self._slots = [
            _Slot(at, call, digest(f"{request.previous or ''} {call or ''} {message.fingerprint}"))
            for at, message in enumerate(history)
            for call in ([None] if message.is_question else message.result_ids)
        ]
        self._opening = _Slot(
            next((at for at, one in enumerate(history) if one.role not in SYSTEM_ROLES), len(history)), None, ""
        )

    def add_lessons(self, lessons: Sequence[LearningPoint]) -> None:
        """Adds those that the conversation does not have yet, to the newest question or result."""
        if not (new := self._missing(_LESSONS, lessons)):
            return
        # The caller may have put them in already.
        texts = [
            text for text in (self._request.instructions, *(one.text for one in self._history)) if OPEN_TAG in text
        ]
        if new := [point for point in new if not any(on_one_line(point.lesson) in text for text in texts)]:
            text = render_with_examples(new, self._request.tools)
            self._add(_LESSONS, len(self._slots) - 1, text, new)

    def add_hints(self, hints: Mapping[str | None, Sequence[LearningPoint]]) -> None:
        """Adds the lessons for failed calls, given by call id, to their results. Each is given once."""
        latest = {slot.call: number for number, slot in enumerate(self._slots) if slot.call} if hints else {}
        for call, lessons in hints.items():
            if call in latest and (new := self._missing(_HINT, lessons)):
                self._add(_HINT, latest[call], render(new).strip(), new)

    def apply(self, message_format: MessageFormat[Message]) -> Request[Message]:
        """Returns a copy of the request with all additions, or the request itself if it has none."""
        placed = [(slot, one.text) for one in self._additions.by_place.values() if (slot := self._slot_of(one))]
        if not placed:
            return self._request
        messages = list(self._request.messages)
        for slot, text in placed:
            if slot.call:
                messages[slot.message] = message_format.with_hint(messages[slot.message], slot.call, text)
            elif slot.key:
                messages[slot.message] = message_format.with_lessons(messages[slot.message], text)
        if own := "\n\n".join(text for slot, text in placed if not slot.key):
            messages.insert(self._opening.message, message_format.user_message(own))
        return replace(self._request, messages=messages)

    def _missing(self, kind: str, lessons: Sequence[LearningPoint]) -> list[LearningPoint]:
        sent = {point.id or point.lesson for addition in self._additions.under(kind) for point in addition.lessons}
        return [point for point in lessons if (point.id or point.lesson) not in sent]

    def _add(self, kind: str, number: int, text: str, lessons: list[LearningPoint]) -> None:
        key = self._slots[number].key if self._slots else ""
        self._additions.add(Addition(place=f"{kind} {number} {key}", text=text, lessons=lessons))

    def _slot_of(self, addition: Addition) -> _Slot | None:
        kind, *where = addition.place.split(" ")
        if kind not in (_LESSONS, _HINT) or not addition.text:
            return None
        number, key = int(where[0]), where[1]
        # Trimming a history moves its messages to the front.
        if slot := next((slot for slot in self._slots[number::-1] if slot.key == key), None) if key else None:
            return slot
        if kind == _HINT or self._request.is_continued:
            return None
        # Its message is gone or was rewritten, but a lesson stays.
        return next((slot for slot in self._slots if key and not slot.call), self._opening)
