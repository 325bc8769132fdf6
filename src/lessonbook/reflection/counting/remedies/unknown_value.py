"""An id that nothing supplied, or that belongs to another record than the one the call is about."""

from collections.abc import Iterator
from typing import Any

from lessonbook.reflection.counting.arguments import Slot, records, recurring, slots, sources
from lessonbook.reflection.counting.remedies.base import Condition
from lessonbook.reflection.counting.samples import CallSample, PastCall
from lessonbook.text.values import leaves


def conditions(sample: CallSample) -> Iterator[Condition]:
    for slot in recurring(sample.failed, _unsupplied):
        if not (source := sources(sample, slot)):
            continue
        yield Condition(
            slot.anywhere(f"!seen({slot.cel})"),
            sample.say(
                f"take {slot.name} from {source}, and never make one up", f"{slot.name} 必须来自{source}，不要编造"
            ),
            finding=f"{slot.name} is in no earlier message or result",
            names=(slot.name,),
            shown_by=slot.cel,
        )
    for slot, owner in recurring(sample.failed, _foreign):
        yield Condition(
            slot.anywhere(f"!holds(record({owner.cel}), {slot.cel})"),
            sample.say(
                f"take {slot.name} from the record of that {owner.name}", f"{slot.name} 必须取自该 {owner.name} 的记录"
            ),
            finding=f"{slot.name} is not in the record of {owner.name}",
            names=(slot.name,),
            shown_by=slot.cel,
            needs_pointer=True,
        )


def _is_like_an_id(value: Any) -> bool:
    """Amounts are worked out and sentences are composed, so that nothing has to supply them."""
    return len(value) <= 100 and value.count(" ") < 3 if isinstance(value, str) else type(value) is int and value > 99


def _unsupplied(call: PastCall) -> Iterator[Slot]:
    return (slot for slot, value in slots(call) if _is_like_an_id(value) and not call.state.seen(value))


def _foreign(call: PastCall) -> Iterator[tuple[Slot, Slot]]:
    for owner, record in records(call):
        if owner.items_of is None:
            held = list(leaves(record, with_keys=True))
            yield from (
                (slot, owner)
                for slot, value in slots(call)
                if slot != owner and _is_like_an_id(value) and value not in held and call.state.seen(value)
            )
