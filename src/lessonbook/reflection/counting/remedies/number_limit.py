"""A number on the wrong side of a limit: one that the error states, a record's number, or a total over records."""

import operator
import re
from collections import defaultdict
from collections.abc import Iterator
from typing import Any, NamedTuple

from lessonbook.records import MIN_GROUPS
from lessonbook.reflection.counting.arguments import Slot, fields, is_number, records, recurring, select, slots
from lessonbook.reflection.counting.remedies.base import Condition
from lessonbook.reflection.counting.samples import CallSample, PastCall

_NUMBER = re.compile(r"(?<![\w.-])\d+(?:\.\d+)?(?![\w-])")
_RELATIONS = {
    # The comparison that goes wrong, and what must hold in its place.
    "!=": (operator.ne, "equal to", "等于", "differs from"),
    ">": (operator.gt, "at most", "不超过", "is above"),
    "<": (operator.lt, "at least", "不少于", "is below"),
}


class _Amount(NamedTuple):
    """A number that a check can work out."""

    cel: str
    english: str
    chinese: str
    names: tuple[str, ...] = ()
    slot: Slot = Slot(())
    """If it is a number of each item of a list, a slot of that list."""


def conditions(sample: CallSample) -> Iterator[Condition]:
    usual = set(recurring(sample.failed, _comparisons, MIN_GROUPS))
    for given, relation, limit in recurring(sample.failed, _comparisons):
        if relation == "!=" and not {(given, "<", limit), (given, ">", limit)} <= usual:
            continue  # It claims that too much and too little both fail, and each needs its own evidence.
        _, english, chinese, wrong = _RELATIONS[relation]
        slot = given.slot if given.slot.items_of is not None else limit.slot
        yield Condition(
            slot.anywhere(f"{given.cel} {relation} {limit.cel}"),
            sample.say(
                f"{given.english} must be {english} {limit.english}", f"{given.chinese} 必须{chinese} {limit.chinese}"
            ),
            finding=f"{given.english} {wrong} {limit.english}",
            names=(*given.names, *limit.names),
            shown_by=limit.cel,
            quotes_values=not limit.names,
            needs_pointer=not limit.cel.startswith("record(") or given.cel.startswith(("sum(", "size(")),
            is_exact=relation == "!=",
            is_about_form=not limit.names,
        )


def largest_that_works(sample: CallSample) -> Iterator[Condition]:
    """A limit that no error states, but that the calls of several groups go right up to."""
    using: dict[Slot, dict[float, set[str]]] = defaultdict(lambda: defaultdict(set))
    for call in sample.working:
        for slot, value in slots(call):
            if is_number(value):
                using[slot][value].add(call.group)
    for slot, groups in using.items():
        if len(groups) > 1 and len(groups[limit := max(groups)]) >= 2 * MIN_GROUPS:
            yield Condition(
                slot.anywhere(f"{slot.cel} > {limit}"),
                sample.say(f"keep {slot.name} at or below {limit}", f"{slot.name} 不要超过 {limit}"),
                finding=f"{slot.name} is above {limit}",
                names=(slot.name,),
                quotes_values=True,
                is_about_form=True,
            )


def _comparisons(call: PastCall) -> Iterator[tuple[_Amount, str, _Amount]]:
    given = list(_given(call))
    if not given:
        return
    held = list(_held(call))
    stated = [(_Amount(text, text, text), float(text)) for text in _NUMBER.findall((call.step.error or "")[:500])[:5]]
    for amount, value in given:
        for limit, bound in (*held, *_totals(call, held), *stated):
            lists = {amount.slot.items_of, limit.slot.items_of} - {None}
            for relation, (is_wrong, *_) in _RELATIONS.items() if len(lists) < 2 else ():
                if is_wrong(value, bound) and (limit.names or relation != "!="):
                    yield amount, relation, limit


def _given(call: PastCall) -> Iterator[tuple[_Amount, float]]:
    """The call's numbers, their sums over each list, and the lengths of its lists."""
    sums: dict[Slot, float] = defaultdict(float)
    for slot, value in slots(call):
        if is_number(value) and slot.items_of is None:
            yield _Amount(slot.cel, slot.name, slot.name, (slot.name,)), value
        elif is_number(value):
            within = ".".join(slot.items_of or ())
            yield (
                _Amount(
                    slot.cel, f"each {slot.name} in {within}", f"{within} 中每项的 {slot.name}", (slot.name,), slot
                ),
                value,
            )
            sums[slot] += value
        elif isinstance(value, list) and slot.items_of is None:
            yield (
                _Amount(f"size({slot.cel})", f"the number of {slot.name}", f"{slot.name} 的数量", (slot.name,)),
                len(value),
            )
    for slot, total in sums.items():
        within = ".".join(slot.items_of or ())
        cel = f"sum({slot.list_cel}.map(y, {select('y', slot.path)}))"
        yield (
            _Amount(cel, f"the sum of {slot.name} in {within}", f"{within} 中 {slot.name} 的总和", (slot.name, within)),
            total,
        )


def _held(call: PastCall) -> Iterator[tuple[_Amount, float]]:
    """The numbers in the records that the call names. An argument may choose among a record's, as in prices[size]."""
    choosers = {value: slot for slot, value in slots(call) if isinstance(value, str) and slot.items_of is None}
    for owner, record in records(call):
        for path, value in fields(record):
            if is_number(value):
                chooser = choosers.get(path[-1]) if len(path) > 1 else None
                cel, name = select(f"record({owner.cel})", path), ".".join(path)
                if chooser:
                    cel = f"{select(f'record({owner.cel})', path[:-1])}[{chooser.cel}]"
                    name = f"{'.'.join(path[:-1])}[{chooser.name}]"
                yield (
                    _Amount(
                        cel, f"the {name} of that {owner.name}", f"该 {owner.name} 的 {name}", (name, owner.name), owner
                    ),
                    value,
                )


def _totals(call: PastCall, held: list[tuple[_Amount, float]]) -> Iterator[tuple[_Amount, float]]:
    """A record's number summed over a list, and that or a single one times a count: a price times a quantity."""
    totals: dict[_Amount, float] = defaultdict(float)
    for amount, value in held:
        name = amount.names[0]
        if amount.slot.items_of is None:
            totals[amount] = value
        else:
            within = ".".join(amount.slot.items_of)
            cel = f"sum({amount.slot.list_cel}.map(x, {amount.cel}))"
            totals[_Amount(cel, f"the sum of {name} over {within}", f"{within} 的 {name} 之和", (name,))] += value
    counts = [(amount, value) for amount, value in _given(call) if _is_count(amount, value)]
    for total, value in totals.items():
        if total.cel.startswith("sum("):
            yield total, value
        factor = total.cel if total.cel.startswith("sum(") else f"double({total.cel})"
        for count, times in counts:
            words = f"{total.english} times {count.english}", f"{total.chinese} 乘以 {count.chinese}"
            yield _Amount(f"{factor} * double({count.cel})", *words, total.names), value * times


def _is_count(amount: _Amount, value: Any) -> bool:
    return amount.slot.items_of is None and type(value) is int and 0 < value < 100
