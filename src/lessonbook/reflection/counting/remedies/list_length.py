"""An empty list, two lists of unequal length, or two arguments that must differ and do not."""

from collections.abc import Iterator
from itertools import combinations

from lessonbook.reflection.counting.arguments import Slot, fields, records, recurring, select, slots
from lessonbook.reflection.counting.remedies.base import Condition
from lessonbook.reflection.counting.samples import CallSample, PastCall


def conditions(sample: CallSample) -> Iterator[Condition]:
    for one, other in recurring(sample.failed, _unequal):
        yield Condition(
            f"size({one.cel}) != size({other.cel})",
            sample.say(
                f"give {one.name} and {other.name} the same number of items",
                f"{one.name} 和 {other.name} 的长度必须相同",
            ),
            finding=f"{one.name} and {other.name} differ in length",
            names=(one.name, other.name, "same length number match"),
            needs_pointer=True,
        )
    for slot, owner, path in recurring(sample.failed, _unequal_to_record):
        name = ".".join(path)
        yield Condition(
            f"size({slot.cel}) != size({select(f'record({owner.cel})', path)})",
            sample.say(
                f"give {slot.name} as many items as {name} has in the record of that {owner.name}",
                f"{slot.name} 的长度必须与该 {owner.name} 的记录中的 {name} 相同",
            ),
            finding=f"{slot.name} differs in length from {name} in the record of {owner.name}",
            names=(slot.name, name),
            needs_pointer=True,
        )
    for slot in recurring(sample.failed, _empty):
        yield Condition(
            f"size({slot.cel}) == 0",
            sample.say(f"put at least one item in {slot.name}", f"{slot.name} 不能为空"),
            finding=f"{slot.name} is empty",
            names=(slot.name, "empty"),
        )
    for one, other, is_list in recurring(sample.failed, _alike):
        yield Condition(
            f"{one.cel}.exists(x, x in {other.cel})" if is_list else f"{one.cel} == {other.cel}",
            sample.say(
                f"never put the same value in {one.name} and {other.name}", f"{one.name} 和 {other.name} 不能相同"
            ),
            finding=f"{one.name} and {other.name} have the same value",
            names=(one.name, other.name, "same different"),
            needs_pointer=True,
        )


def _top_level(call: PastCall) -> list[tuple[Slot, object]]:
    """In the order of their names, since agents give arguments in any order."""
    return sorted((pair for pair in slots(call) if pair[0].items_of is None), key=lambda pair: pair[0].path)


def _lists(call: PastCall) -> list[tuple[Slot, list[object]]]:
    return [(slot, value) for slot, value in _top_level(call) if isinstance(value, list)]


def _empty(call: PastCall) -> Iterator[Slot]:
    return (slot for slot, items in _lists(call) if not items)


def _unequal(call: PastCall) -> Iterator[tuple[Slot, Slot]]:
    return ((one, other) for (one, left), (other, right) in combinations(_lists(call), 2) if len(left) != len(right))


def _unequal_to_record(call: PastCall) -> Iterator[tuple[Slot, Slot, tuple[str, ...]]]:
    for slot, items in _lists(call):
        for owner, record in records(call):
            for path, value in fields(record, 1) if owner.items_of is None else ():
                if isinstance(value, list) and len(value) != len(items):
                    yield slot, owner, path


def _alike(call: PastCall) -> Iterator[tuple[Slot, Slot, bool]]:
    own = [(slot, value) for slot, value in _top_level(call) if value]
    for (one, left), (other, right) in combinations(own, 2):
        if isinstance(left, list) and isinstance(right, list):
            yield from [(one, other, True)] if any(item in right for item in left) else ()
        elif isinstance(left, str) and left == right:
            yield one, other, False
