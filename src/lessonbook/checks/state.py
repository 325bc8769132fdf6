"""What a run knows before a call: the values that it has been given, the records it has looked up, its calls.

A question searches the texts that have arrived since it was last asked. Only a long run gets an index of its words.
"""

import re
from bisect import bisect_left
from collections import defaultdict
from collections.abc import Iterator, Sequence
from copy import copy
from datetime import datetime
from functools import cached_property
from typing import Any, Self

from lessonbook.checks.descriptions import Descriptions, Reference
from lessonbook.records import Experience, Step, as_text
from lessonbook.text.actions import is_idle
from lessonbook.text.signatures import action
from lessonbook.text.values import decoded, decoded_result, leaves, scalar_text

_MAX_SCANNED = 100
"""Past this many texts, a search goes through the index."""
_WORD = re.compile(r"[a-z0-9]+")


class _Source:
    """Something that the run was told: a message, or the outcome of a step."""

    def __init__(self, content: Any, step: Step | None = None) -> None:
        self._content, self.step = content, step

    @cached_property
    def value(self) -> Any:
        return decoded_result(self._content)

    @cached_property
    def text(self) -> str:
        is_plain = isinstance(self._content, str) and "\\" not in self._content
        return (self._content if is_plain else as_text(self.value)).replace("\\n", "\n").casefold()

    @cached_property
    def arguments(self) -> list[str]:
        return list(map(scalar_text, leaves(decoded(self.step.arguments)))) if self.step else []


class _WordIndex:
    """For each word, the positions of the sources that have it. A state shares it with its snapshots."""

    def __init__(self) -> None:
        self._positions: defaultdict[str, list[int]] = defaultdict(list)
        self._size = 0

    def candidates(self, sources: list[_Source], start: int, text: str) -> Sequence[int]:
        """The positions, from `start` on, of the sources that may have the text or have been asked about it."""
        if len(sources) - start <= _MAX_SCANNED or not (words := _WORD.findall(text)):
            return range(start, len(sources))
        for at in range(self._size, len(sources)):
            asked = " ".join(sources[at].arguments).casefold()
            for word in set(_WORD.findall(f"{sources[at].text} {asked}")):
                self._positions[word].append(at)
        self._size = max(self._size, len(sources))
        rarest = min((self._positions.get(word, []) for word in words), key=len)
        return rarest[bisect_left(rarest, start) : bisect_left(rarest, len(sources))]


class RunState:
    def __init__(self, now: datetime) -> None:
        self.now = now
        self._sources: list[_Source] = []
        self._worked: dict[str, _Source] = {}
        """The latest working call of each tool."""
        self._failed_in_a_row: list[Step] = []
        self._index = _WordIndex()
        self._forget_answers()

    def add_text(self, content: Any) -> None:
        """Adds the task, the instructions, the context or a message of the user."""
        if content:
            self._sources.append(_Source(content))

    def add_step(self, step: Step) -> None:
        self._sources.append(source := _Source(step.result if step.error is None else step.error, step))
        if step.error is None:
            self._worked[step.tool] = source
            self._failed_in_a_row = self._failed_in_a_row if is_idle(step.tool) else []
        else:
            self._failed_in_a_row.append(step)

    def snapshot(self) -> Self:
        """A copy that later additions do not reach."""
        other = copy(self)
        other._sources, other._failed_in_a_row = list(self._sources), list(self._failed_in_a_row)
        other._worked = dict(self._worked)
        other._forget_answers()
        return other

    def seen(self, value: Any) -> bool:
        """Whether the user, the instructions or a tool gave this value, or each of a list, in any letter case."""
        return all(self._source_of(one) is not None for one in (value if isinstance(value, list) else [value]))

    def supplier(self, value: Any) -> Step | str | None:
        """The step that first gave this value, "user" if a message or the instructions did, or None."""
        text = scalar_text(value).strip().casefold()
        source = next((source for source in self._sources if text and _supplies(source, text)), None)
        return None if source is None else source.step or "user"

    def record(self, wanted: Reference, *, or_mention: bool = True) -> dict[str, Any] | None:
        """What earlier results say about a thing. The latest value of each field wins.

        If no object has the id as its own, `or_mention` gives the latest one that has it in any field.
        """
        searched, known = self._records.get(wanted, (0, Descriptions()))
        if wanted.id and searched < len(self._sources):
            folded = wanted.id.casefold()
            for source in map(self._sources.__getitem__, self._index.candidates(self._sources, searched, folded)):
                step = source.step
                if step and step.error is None and (folded in source.text or wanted.id in source.arguments):
                    known = known.plus(step, source.value, wanted)
            self._records[wanted] = len(self._sources), known
        return known.record(or_mention=or_mention)

    def result(self, tool: str) -> Any:
        """The result of the tool's latest working call."""
        return self._worked[tool].value if tool in self._worked else None

    def called(self, name: str, value: Any = None) -> bool:
        """Whether a tool, or an action such as "sql:SHOW", has worked; with a value, on a call that was passed it."""
        tool = name if name in self._worked else name.partition(":")[0]
        text = "" if value is None else scalar_text(value)
        key = name, None if value is None else text
        if tool not in self._worked or (searched := self._calls.get(key, 0)) < 0:
            return tool in self._worked
        sources = map(self._sources.__getitem__, self._index.candidates(self._sources, searched, text.casefold()))
        found = any(
            (step := source.step) is not None
            and (step.tool, step.error) == (tool, None)
            and (name == tool or action(step) == name)
            and (value is None or text in source.arguments)
            for source in sources
        )
        self._calls[key] = -1 if found else len(self._sources)
        return found

    def has_failed(self, tool: str, arguments: Any) -> bool:
        """Whether this very call has failed, and no call has worked since. One that only thinks does not count."""
        return any(step.tool == tool and decoded(step.arguments) == arguments for step in self._failed_in_a_row[::-1])

    def worked_tools(self) -> list[str]:
        return list(self._worked)

    def _forget_answers(self) -> None:
        self._values: dict[str, _Source | int] = {}
        """For each value, where it was found, or how many sources have been searched in vain."""
        self._records: dict[Reference, tuple[int, Descriptions]] = {}
        """How many sources have been searched, and what they say."""
        self._calls: dict[tuple[str, str | None], int] = {}
        """How many sources have been searched in vain, or -1 once one was found."""

    def _source_of(self, value: Any) -> _Source | None:
        text = scalar_text(value).strip().casefold()
        known = self._values.get(text, 0)
        if isinstance(known, _Source):
            return known
        for at in reversed(self._index.candidates(self._sources, known, text)) if text else ():
            source = self._sources[at]
            if _supplies(source, text):
                self._values[text] = source
                return source
        self._values[text] = len(self._sources)
        return None


def replay(run: Experience) -> Iterator[tuple[Step, RunState]]:
    """Each step of a stored run, with the state before it. The state is one object that grows."""
    state = RunState(run.timestamp)
    for content in (run.instructions, run.context, run.task):
        state.add_text(content)
    said = [turn for turn in reversed(run.turns) if turn.role == "user"]
    for index, step in enumerate(run.steps):
        while said and said[-1].after <= index:
            state.add_text(said.pop().text)
        yield step, state
        state.add_step(step)


def _supplies(source: _Source, text: str) -> bool:
    return text in source.text and _has_whole(source.text, text) and not _is_echo(source, text)


def _has_whole(text: str, part: str) -> bool:
    """Whether the part stands in the text on its own, and not inside a longer number or Latin word."""

    def joins(pair: str) -> bool:
        return len(pair) == 2 and pair.isascii() and pair.isalnum()

    at = text.find(part)
    while at >= 0 and (
        joins(text[at - 1 : at + 1] if at else "") or joins(text[at + len(part) - 1 : at + len(part) + 1])
    ):
        at = text.find(part, at + 1)
    return at >= 0


def _is_echo(source: _Source, text: str) -> bool:
    """An error such as "X not found" repeats what the agent sent, and so does not supply it."""
    has_failed = source.step is not None and source.step.error is not None
    return has_failed and any(text == value.strip().casefold() for value in source.arguments)
