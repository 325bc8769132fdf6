"""Finds what a tool's result says about the thing with some id, and what it only says about something else."""

import re
from collections.abc import Iterator
from functools import lru_cache
from typing import Any, NamedTuple

from lessonbook.records import Step
from lessonbook.text.actions import is_read_only
from lessonbook.text.values import MAX_DEPTH, decoded, leaves, scalar_text
from lessonbook.text.words import all_words

MAX_QUALIFIERS = 8
_ID_FIELD = re.compile(r"(?i:(?:^|[_ -])(?:id|number|no|code|key|ref|sku|uuid))$|(?<=[a-z])(?:Id|ID|Number)$")


class Reference(NamedTuple):
    """An id, and what the call that passes it says about the thing that it means."""

    id: str
    field: str = ""
    """The argument that holds it. Ticket 7 is not user 7."""
    qualifiers: tuple[tuple[str, str], ...] = ()
    """Fields that go with it, such as the date of a room. A lookup for another date says nothing of its price."""


class Descriptions(NamedTuple):
    """What results say about one thing, the most trusted first. Later fields replace earlier ones."""

    own: dict[str, Any] | None = None
    """From objects that are the thing itself."""
    related: dict[str, Any] | None = None
    """From lookups that may be about something of the thing's, such as the payment of an order."""
    nested: dict[str, Any] | None = None
    """From parts of other records, such as a line of an order."""
    mention: dict[str, Any] | None = None
    """The latest other object that has the id in some field."""

    def record(self, *, or_mention: bool) -> dict[str, Any] | None:
        if self.own and self.related:
            return self.related | self.own
        return self.own or self.related or self.nested or (self.mention if or_mention else None)

    def plus(self, step: Step, result: Any, wanted: Reference) -> Descriptions:
        """Adds what a working call says. `result` is its result, decoded."""
        asked, known = decoded(step.arguments), self._asdict()
        if isinstance(asked, dict) and any(asked.get(name, value) != value for name, value in wanted.qualifiers):
            return self
        found = list(_describing(result, wanted.id, MAX_DEPTH, in_record=False))
        is_lookup = is_read_only(step.tool) or not self.record(or_mention=False)
        is_answer = isinstance(result, dict) and list(map(scalar_text, leaves(asked))) == [wanted.id]
        if is_lookup and is_answer and all(role != "own" for role, _, _ in found):
            found.append(("related", next(iter(asked), "") if isinstance(asked, dict) else "", result))
        for role, field, fields in found:
            if role != "mention" and _is_another_kind(wanted, field, step.tool):
                continue
            is_indirect = role == "own" and is_read_only(step.tool) and not _nouns(field) <= _nouns(step.tool)
            trust = "related" if is_indirect else role
            known[trust] = fields if role == "mention" else (known[trust] or {}) | fields
        return Descriptions(**known)


def references(arguments: Any) -> dict[str, Reference]:
    """By id, for each value of the arguments, and for the id of each item of their lists."""
    found: dict[str, Reference] = {}
    for name, value in arguments.items() if isinstance(arguments, dict) else ():
        if type(value) in (str, int):
            found.setdefault(str(value), Reference(str(value), name))
        for item in value if isinstance(value, list) else ():
            if isinstance(item, dict) and (own := _id_field(item)):
                id = scalar_text(item[own])
                others = [(key, text) for key, text in item.items() if key != own and isinstance(text, str)]
                earlier = found[id].qualifiers if id in found else ()
                found[id] = Reference(id, own, tuple(dict.fromkeys((*earlier, *others)))[:MAX_QUALIFIERS])
    return found


def _is_another_kind(wanted: Reference, field: str, tool: str) -> bool:
    """Things of different kinds share short numbers, and seldom any other id."""
    kind = _nouns(wanted.field)
    is_ambiguous = wanted.id.isdigit() and len(wanted.id) < 6
    return is_ambiguous and bool(kind) and kind.isdisjoint(_nouns(field) or _nouns(tool))


@lru_cache(4096)
def _nouns(name: str) -> frozenset[str]:
    return frozenset(all_words(_ID_FIELD.sub("", name)))


def _id_field(value: dict[str, Any]) -> str | None:
    return "id" if "id" in value else next(filter(_ID_FIELD.search, value), None)


def _describing(value: Any, id: str, depth: int, *, in_record: bool) -> Iterator[tuple[str, str, dict[str, Any]]]:
    """The objects inside a value that have the id, each after its role in `Descriptions` and the field of its id."""
    if isinstance(value, dict):
        fields = [name for name, item in value.items() if type(item) in (str, int) and str(item) == id]
        own = _id_field(value)
        if own and own in fields:
            yield "nested" if in_record and own != "id" else "own", own, value
        elif isinstance(value.get(id), dict):
            yield "own", "", value[id]
        elif fields:
            yield "mention", "", value
        in_record = in_record or own is not None
    for item in (value.values() if isinstance(value, dict) else value) if isinstance(value, dict | list) else ():
        if depth and isinstance(item, dict | list):
            yield from _describing(item, id, depth - 1, in_record=in_record)
