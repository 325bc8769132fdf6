"""What a run knows before a call: the values that it has been given, the records it has looked up, its calls.

A question searches the texts that have arrived since it was last asked. Only a long run gets an index of its words.
"""

import re
from bisect import bisect_left
from collections import defaultdict
from collections.abc import Iterator, Sequence
from contextlib import suppress
from copy import copy
from datetime import datetime
from functools import cached_property
from typing import Any, NamedTuple, Self

import orjson

from lessonbook.records import Experience, Step, as_text
from lessonbook.text.signatures import action

MAX_DEPTH = 8
"""How deep inside a result a record is looked for."""
MAX_QUALIFIERS = 8
_MAX_SCANNED = 100
"""Past this many texts, a search goes through the index."""
_WORD = re.compile(r"[a-z0-9]+")
_is_id_field = re.compile(r"(?i:(?:^|[_ -])(?:id|number|no|code|key|ref|sku|uuid))$|[a-z](?:Id|ID|Number)$").search

Qualifiers = tuple[tuple[str, str], ...]
"""Fields that go with an id, such as the date of a room. A lookup for another date says nothing of its price."""


class _Source:
    """Something that the run was told: a message, or the outcome of a step."""

    def __init__(self, content: Any, step: Step | None = None) -> None:
        self._content, self.step = content, step

    @cached_property
    def value(self) -> Any:
        return decoded(self._content)

    @cached_property
    def text(self) -> str:
        is_plain = isinstance(self._content, str) and "\\" not in self._content
        return (self._content if is_plain else as_text(self.value)).replace("\\n", "\n").casefold()

    @cached_property
    def arguments(self) -> list[Any]:
        return list(leaves(decoded(self.step.arguments))) if self.step else []

    def may_describe(self, qualifiers: Qualifiers) -> bool:
        if self.step is None or self.step.error is not None:
            return False
        asked = decoded(self.step.arguments) if qualifiers else None
        return not isinstance(asked, dict) or all(asked.get(name, value) == value for name, value in qualifiers)


class _Descriptions(NamedTuple):
    """What the first `searched` sources say about one id. Later fields replace earlier ones."""

    searched: int = 0
    own: dict[str, Any] | None = None
    """From objects that are the thing itself."""
    nested: dict[str, Any] | None = None
    """From parts of other records, such as a line of an order."""
    mention: dict[str, Any] | None = None
    """The latest other object that has the id in some field."""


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
            asked = " ".join(map(scalar_text, sources[at].arguments)).casefold()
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
            self._failed_in_a_row = []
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
        """Whether the user, the instructions or a tool gave this value, in any letter case."""
        return self._source_of(value) is not None

    def supplier(self, value: Any) -> Step | str | None:
        """The step that first gave this value, "user" if a message or the instructions did, or None."""
        text = scalar_text(value).strip().casefold()
        source = next((source for source in self._sources if text and _supplies(source, text)), None)
        return None if source is None else source.step or "user"

    def record(self, id: Any, qualifiers: Qualifiers = (), *, or_mention: bool = True) -> dict[str, Any] | None:
        """What earlier results say about the thing with this id. The latest value of each field wins.

        If no object has it as its own id, `or_mention` gives the latest one that has it in any field.
        """
        name = scalar_text(id)
        known = self._records.get((name, qualifiers), _Descriptions())
        if name and known.searched < len(self._sources):
            folded = name.casefold()
            for at in self._index.candidates(self._sources, known.searched, folded):
                source = self._sources[at]
                if source.may_describe(qualifiers) and (folded in source.text or id in source.arguments):
                    known = _with_descriptions(known, source, name)
            known = self._records[name, qualifiers] = known._replace(searched=len(self._sources))
        return known.own or known.nested or (known.mention if or_mention else None)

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
            and (value is None or text in map(scalar_text, source.arguments))
            for source in sources
        )
        self._calls[key] = -1 if found else len(self._sources)
        return found

    def has_failed(self, tool: str, arguments: Any) -> bool:
        """Whether this very call has failed, and no call has worked since."""
        return any(step.tool == tool and decoded(step.arguments) == arguments for step in self._failed_in_a_row[::-1])

    def worked_tools(self) -> list[str]:
        return list(self._worked)

    def _forget_answers(self) -> None:
        self._values: dict[str, _Source | int] = {}
        """For each value, where it was found, or how many sources have been searched in vain."""
        self._records: dict[tuple[str, Qualifiers], _Descriptions] = {}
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


def decoded(value: Any) -> Any:
    """Arguments and results often come as JSON text."""
    if isinstance(value, str) and value.lstrip()[:1] in ("{", "["):
        with suppress(orjson.JSONDecodeError):
            return orjson.loads(value)
    return value


def leaves(value: Any, *, with_keys: bool = False, depth: int = MAX_DEPTH) -> Iterator[Any]:
    """The strings, numbers and booleans inside a JSON value."""
    if not isinstance(value, dict | list):
        yield value
    elif depth:
        yield from value if with_keys and isinstance(value, dict) else ()
        for item in value.values() if isinstance(value, dict) else value:
            yield from leaves(item, with_keys=with_keys, depth=depth - 1)


def qualifiers_by_id(arguments: Any) -> dict[str, Qualifiers]:
    """For each id in an item of a list of the arguments, the item's other text fields."""
    found: dict[str, Qualifiers] = {}
    for value in arguments.values() if isinstance(arguments, dict) else ():
        for item in value if isinstance(value, list) else ():
            if isinstance(item, dict) and (own := _id_field(item)):
                others = ((name, text) for name, text in item.items() if name != own and isinstance(text, str))
                id = scalar_text(item[own])
                found[id] = tuple(dict.fromkeys((*found.get(id, ()), *others)))[:MAX_QUALIFIERS]
    return found


def scalar_text(value: Any) -> str:
    if isinstance(value, str):
        return value
    return str(int(value)) if isinstance(value, float) and value.is_integer() else as_text(value)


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
    return has_failed and any(text == scalar_text(value).strip().casefold() for value in source.arguments)


def _with_descriptions(known: _Descriptions, source: _Source, id: str) -> _Descriptions:
    found = list(_describing(source.value, id, MAX_DEPTH, in_record=False))
    is_lookup = list(map(scalar_text, source.arguments)) == [id] and isinstance(source.value, dict)
    if is_lookup and all(role != "own" for role, _ in found):
        found.append(("own", source.value))
    for role, fields in found:
        if role == "own":
            known = known._replace(own=(known.own or {}) | fields)
        elif role == "nested":
            known = known._replace(nested=(known.nested or {}) | fields)
        else:
            known = known._replace(mention=fields)
    return known


def _id_field(value: dict[str, Any]) -> str | None:
    return "id" if "id" in value else next(filter(_is_id_field, value), None)


def _describing(value: Any, id: str, depth: int, *, in_record: bool) -> Iterator[tuple[str, dict[str, Any]]]:
    """The objects inside a value that have the id, each with the field of `_Descriptions` that it belongs to."""
    if isinstance(value, dict):
        own = _id_field(value)
        fields = [name for name, item in value.items() if type(item) in (str, int) and str(item) == id]
        if own in fields:
            yield "nested" if in_record and own != "id" else "own", value
        elif isinstance(value.get(id), dict):
            yield "own", value[id]
        elif fields:
            yield "mention", value
        in_record = in_record or own is not None
    for item in (value.values() if isinstance(value, dict) else value) if isinstance(value, dict | list) else ():
        if depth and isinstance(item, dict | list):
            yield from _describing(item, id, depth - 1, in_record=in_record)
