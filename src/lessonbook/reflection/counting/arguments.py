"""The values inside a call's arguments, each with the CEL that reaches it."""

import json
from collections import Counter, defaultdict
from collections.abc import Callable, Hashable, Iterable, Iterator
from itertools import islice
from typing import Any, NamedTuple

from lessonbook.records import MIN_GROUPS, Step, as_text
from lessonbook.reflection.counting.samples import CallSample, PastCall, once_per_call

MAX_FIELDS = 30
MAX_ITEMS = 10
MAX_SEARCHED_CALLS = 50
USER = "(the user)"
_RESERVED = frozenset(
    """as break const continue else false for function if import in let loop namespace null package return true var
    void while""".split()  # noqa: SIM905
)


class Slot(NamedTuple):
    """A place in the arguments: `args.order.id`, or `x.id` for each `x` in the list `args.items`."""

    path: tuple[str, ...]
    items_of: tuple[str, ...] | None = None
    """The path of the list, if `path` leads on from each of its items."""

    @property
    def cel(self) -> str:
        return select("args" if self.items_of is None else "x", self.path)

    @property
    def list_cel(self) -> str:
        return select("args", self.items_of or ())

    @property
    def name(self) -> str:
        """What a lesson calls it."""
        return ".".join(self.path or self.items_of or ())

    def anywhere(self, test: str) -> str:
        """The check that a test of this slot holds, for any item if it is in a list."""
        return test if self.items_of is None else f"{self.list_cel}.exists(x, {test})"


def select(base: str, path: Iterable[str]) -> str:
    return base + "".join(f".{name}" if is_plain_name(name) else f"[{literal(name)}]" for name in path)


def is_plain_name(name: str) -> bool:
    return name.isascii() and name.isidentifier() and name not in _RESERVED


def literal(value: Any) -> str:
    return json.dumps(value, ensure_ascii=False)


def is_number(value: Any) -> bool:
    return type(value) in (int, float)


def fields(value: Any, depth: int = 2, path: tuple[str, ...] = ()) -> Iterator[tuple[tuple[str, ...], Any]]:
    """Each field of an object by its path, those of inner objects too. A key with digits is data, and no field."""
    for name, item in list(value.items())[:MAX_FIELDS] if isinstance(value, dict) else ():
        if len(name) <= 40 and sum(map(str.isdigit, name)) < 3:
            yield (*path, name), item
            yield from fields(item, depth - 1, (*path, name)) if depth > 1 else ()


@once_per_call
def slots(call: PastCall) -> Iterator[tuple[Slot, Any]]:
    """Every slot of a call with its value. One in a list comes once for each item."""
    for path, value in fields(call.planned.arguments):
        yield Slot(path), value
        for item in value[:MAX_ITEMS] if isinstance(value, list) else ():
            if isinstance(item, dict):
                yield from ((Slot(inner, path), part) for inner, part in fields(item, 1))
            else:
                yield Slot((), path), item


@once_per_call
def records(call: PastCall) -> Iterator[tuple[Slot, dict[str, Any]]]:
    """The slots that hold the id of a record which the run has looked up, with that record."""
    for slot, value in slots(call):
        if type(value) in (str, int) and len(str(value)) <= 100 and (record := call.planned.own_record(value)):
            yield slot, record


def recurring[Key: Hashable](
    calls: Iterable[PastCall], find: Callable[[PastCall], Iterable[Key]], groups: int = 2
) -> list[Key]:
    """What `find` gives for the calls of at least this many groups, the commonest first.

    A condition that explains much of a failure shows among its first calls, so only those are searched.
    """
    seen_in = defaultdict(set)
    for call in islice(calls, MAX_SEARCHED_CALLS):
        for key in find(call):
            seen_in[key].add(call.group)
    return sorted((key for key, some in seen_in.items() if len(some) >= groups), key=lambda key: -len(seen_in[key]))


def values(calls: Iterable[PastCall], slot: Slot) -> list[Any]:
    return [value for call in calls for other, value in slots(call) if other == slot]


def sources(sample: CallSample, slot: Slot) -> str:
    """Where working calls had the value from, such as "the user". Empty unless it is passed on like an id."""
    found: Counter[str] = Counter()
    told: set[str] = set()
    for call in sample.working[:100]:
        for supplier in map(call.state.supplier, values([call], slot)):
            if isinstance(supplier, Step):
                found[supplier.tool if supplier.error is None else ""] += 1
            else:
                found[USER if supplier else ""] += 1
                told.update([call.group] if supplier else ())
    if found[""] > found.total() / 10 or len(set(map(as_text, values(sample.working[:100], slot)))) < MIN_GROUPS:
        return ""
    usual = [name for name, count in found.most_common(3) if name and count >= found.total() / 5]
    tools = sorted(name for name in usual if name != USER)
    is_told = USER in usual or len(told) >= MIN_GROUPS  # An agent must not be taught to ignore what a user gives.
    english = ["the user"] * is_told + [f"the result of {' or '.join(tools)}"] * bool(tools)
    chinese = ["用户"] * is_told + [f" {' 或 '.join(tools)} 的结果"] * bool(tools)
    return sample.say(" or ".join(english), "或".join(chinese))
