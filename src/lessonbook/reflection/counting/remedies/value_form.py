"""An argument that is missing, of the wrong type, not among the allowed values, or not in the form of a code."""

import re
from collections import Counter, defaultdict
from collections.abc import Iterable, Iterator
from dataclasses import replace
from itertools import groupby
from os.path import commonprefix
from typing import Any

from lessonbook.privacy import Provenance
from lessonbook.privacy.tokens import is_personal_address
from lessonbook.records import MIN_GROUPS, as_text
from lessonbook.reflection.counting.arguments import Slot, is_plain_name, literal, recurring, slots, sources, values
from lessonbook.reflection.counting.remedies.base import Condition, Swap
from lessonbook.reflection.counting.samples import CallSample, PastCall

MAX_VALUE_CHARS = 40
MAX_LISTED_VALUES = 4
_TYPES = {
    bool: ("bool", "true or false", "布尔值"),
    int: ("int", "a whole number", "整数"),
    str: ("string", "a string", "字符串"),
    list: ("list", "a list", "列表"),
    dict: ("map", "an object", "对象"),
}
_DATES = {
    r"\d{4}-\d\d-\d\d": "YYYY-MM-DD",
    r"\d{4}/\d\d/\d\d": "YYYY/MM/DD",
    r"\d\d\.\d\d\.\d{4}": "DD.MM.YYYY",
    r"\d{4}-\d\d-\d\d \d\d:\d\d": "YYYY-MM-DD HH:MM",
    r"\d{4}-\d\d-\d\dT\d\d:\d\d:\d\d": "YYYY-MM-DDTHH:MM:SS",
    r"\d{4}-\d\d-\d\dT\d\d:\d\d:\d\dZ": "YYYY-MM-DDTHH:MM:SSZ",
    r"[0-2]\d:[0-5]\d": "HH:MM",
}

_Seen = dict[Slot, list[tuple[str, Any]]]
"""For each slot, the values that it had, each with the group of its call."""


def conditions(sample: CallSample) -> Iterator[Condition]:
    failed: _Seen = defaultdict(list)
    working: _Seen = defaultdict(list)
    for calls, seen in ((sample.failed, failed), (sample.working, working)):
        for call in calls:
            for slot, value in slots(call):
                seen[slot].append((call.group, value))
    for slot in dict.fromkeys([*working, *failed]):
        good, bad = ([value for _, value in seen.get(slot, [])] for seen in (working, failed))
        yield from _presence(sample, slot, len(good), len(bad))
        if len({group for group, _ in working.get(slot, [])}) < MIN_GROUPS or not bad:
            continue
        yield from _type(sample, slot, good, bad)
        if all(isinstance(value, str) and 0 < len(value) <= MAX_VALUE_CHARS for value in good):
            yield from _allowed_values(sample, slot, working[slot], bad)
            yield from _pattern(sample, slot, good, bad)


def _condition(
    sample: CallSample, slot: Slot, test: str, advice: tuple[str, str], finding: str, **more: Any
) -> Condition:
    condition = Condition(slot.anywhere(test), sample.say(*advice), f"{slot.name} {finding}", (slot.name,))
    return replace(condition, shown_by=slot.cel, is_about_form=True, **more)


def _presence(sample: CallSample, slot: Slot, in_working: int, in_failed: int) -> Iterator[Condition]:
    name = slot.name
    if slot.items_of is None and len(slot.path) == 1 and is_plain_name(name):
        if in_working >= 0.9 * len(sample.working) > 0 and in_failed < len(sample.failed):
            yield _condition(
                sample, slot, f"!has({slot.cel})", (f"always pass {name}", f"必须传入 {name}"), "is missing"
            )
        elif in_failed > 1 and in_working <= len(sample.working) / 50:
            yield _condition(sample, slot, f"has({slot.cel})", (f"leave out {name}", f"不要传 {name}"), "is passed")


def _type(sample: CallSample, slot: Slot, good: list[Any], bad: list[Any]) -> Iterator[Condition]:
    kinds = set(map(type, good))
    if len(kinds) == 1 and (kind := type(good[0])) in _TYPES and any(type(value) is not kind for value in bad):
        cel, english, chinese = _TYPES[kind]
        advice = f"pass {slot.name} as {english}", f"{slot.name} 要传{chinese}"
        yield _condition(sample, slot, f"type({slot.cel}) != {cel}", advice, f"is not {english}")
    elif kinds and kinds <= {int, float} and any(isinstance(value, str) for value in bad):
        advice = f"pass {slot.name} as a number", f"{slot.name} 要传数字"
        yield _condition(sample, slot, f"type({slot.cel}) == string", advice, "is a string")


def _all_use(sample: CallSample, slot: Slot, allowed: Iterable[str]) -> bool:
    """Whether each value has worked for several people. One that works for a single person is her own."""
    provenance = Provenance(call.stored.run for call in sample.working)
    return all(
        provenance.are_several_people(call.stored.run for call in sample.working if value in values([call], slot))
        for value in allowed
    )


def _allowed_values(sample: CallSample, slot: Slot, good: list[tuple[str, str]], bad: list[Any]) -> Iterator[Condition]:
    """The values that the error lists, or else the few that every working call has one of."""
    used = Counter(value for _, value in set(good))
    errors = [call.step.error or "" for call in sample.failed]
    listed = next(filter(None, (_list_with(error, set(used)) for error in errors[:1])), [])
    if listed and all(value in error for error in errors for value in listed):
        allowed = listed
    elif len(used) <= MAX_LISTED_VALUES and min(used.values()) >= 2 * MIN_GROUPS and _all_use(sample, slot, used):
        allowed = sorted(used)
    else:
        return
    if not any(map(is_personal_address, allowed)):
        spelled = [literal(value) if " " in value else value for value in allowed]
        advice = f"set {slot.name} to {' or '.join(spelled)}", f"把 {slot.name} 设为 {' 或 '.join(spelled)}"
        test = f"!({slot.cel} in {literal(allowed)})"
        refused = set(map(as_text, bad))
        swap = Swap(slot.name, *refused, *allowed) if len(refused) == len(allowed) == 1 else None
        more = {"quotes_values": True, "swap": swap, "constants": tuple(allowed)}
        yield _condition(sample, slot, test, advice, f"is not {' or '.join(spelled)}", **more)


def _list_with(error: str, used: set[str]) -> list[str]:
    """The items of a list in the error, such as "a, b or c", if it has every value that worked."""
    for found in re.finditer(
        r"""[\w./-]+(?:['"`]?(?:\s*[,|、，]\s*(?:or |and )?|\s+or\s+)['"`]?[\w./-]+)+""", error[:1000]
    ):
        items = [item.rstrip(".") for item in re.findall(r"[\w./-]+", found[0]) if item not in ("or", "and")]
        if used <= set(items):
            return [item for item in items if item != "got"]
    return []


def _pattern(sample: CallSample, slot: Slot, good: list[str], bad: list[Any]) -> Iterator[Condition]:
    """Only codes and dates have a form. Names and addresses vary freely, and a wrong one is the user's to correct."""
    if len(set(good)) >= MIN_GROUPS and (form := _form_of(set(good))):
        pattern, english, chinese = form
        if any(isinstance(value, str) and not re.fullmatch(pattern, value, re.A) for value in bad):
            advice = f"write {slot.name} {english}", f"{slot.name} 要写成{chinese}"
            if source := sources(sample, slot):  # An id must not be reshaped to fit.
                advice = (
                    f"pass {slot.name} {english}, taken from {source} and never made up",
                    f"{slot.name} 必须是{chinese}，且来自{source}，不要编造",
                )
            test = f"!{slot.cel}.matches({literal(f'^{pattern}$')})"
            constants = (_DATES[pattern],) if pattern in _DATES else ()
            yield _condition(sample, slot, test, advice, f"is not written {english}", constants=constants)


def _form_of(codes: set[str]) -> tuple[str, str, str] | None:
    """A pattern that all the codes match, and its description in English and in Chinese."""
    for pattern, name in _DATES.items():
        if all(re.fullmatch(pattern, code, re.A) for code in codes):
            return pattern, f"as {name}", f" {name} 的格式"
    prefix = re.sub(r"\d.*", "", commonprefix(list(codes)))  # noqa: RUF071 - These are no paths.
    rests = {code.removeprefix(prefix) for code in codes}
    lengths = set(map(len, rests))
    # A few values may have the same length by chance.
    length = lengths.pop() if len(lengths) == 1 and len(codes) >= 2 * MIN_GROUPS else 0
    if all(rest.isascii() and rest.isdigit() for rest in rests) and re.fullmatch(r"\W?[A-Za-z_]{0,12}\W?", prefix):
        form = f"{prefix}<{length} digits>" if length else f"{prefix}<digits>"
        return f"{re.escape(prefix)}\\d{f'{{{length}}}' if length else '+'}", f"as {form}", f" {form} 的格式"
    skeletons = {re.sub(r"\d", "0", re.sub("[A-Z]", "A", code)) for code in codes}
    if len(skeletons) == 1 and length and re.fullmatch(r"[A0]+(?:[-/. ][A0]+)+", skeleton := skeletons.pop()):
        runs = [(mark, len(list(same))) for mark, same in groupby(skeleton)]
        pattern = "".join({"0": f"\\d{{{n}}}", "A": f"[A-Z]{{{n}}}"}.get(mark, re.escape(mark * n)) for mark, n in runs)
        form = "".join({"0": f"<{n} digits>", "A": f"<{n} capitals>"}.get(mark, mark * n) for mark, n in runs)
        return pattern, f"as {form}", f" {form} 的格式"
    size = len(prefix) + length
    for characters, english, chinese in (
        ("A-Z", "capital letters", "大写字母"),
        ("A-Z0-9", "capital letters or digits", "大写字母或数字"),
    ):
        if all(re.fullmatch(f"[{characters}]+", code) for code in codes):
            if length:
                return f"[{characters}]{{{size}}}", f"as a code of {size} {english}", f" {size} 位{chinese}"
            return "[^a-z]*", "in capitals", "大写"
    return None


def refused_values(sample: CallSample) -> Iterator[Condition]:
    """One value that is refused, such as a mode that a tool does not have."""
    for slot, value in recurring(sample.failed, _choices, MIN_GROUPS):
        if len(set(map(as_text, values(sample.working, slot)))) > 2 * MAX_LISTED_VALUES:
            continue  # An argument with ever new words, such as a first name, holds people's data.
        text = literal(value) if not isinstance(value, str) or not value else value
        advice = f"do not set {slot.name} to {text}", f"不要把 {slot.name} 设为 {text}"
        more = {"names": (slot.name, as_text(value)), "quotes_values": True, "needs_pointer": True}
        yield _condition(sample, slot, f"{slot.cel} == {literal(value)}", advice, f"is {text}", **more)


def _choices(call: PastCall) -> Iterator[tuple[Slot, Any]]:
    for slot, value in slots(call):
        is_word = isinstance(value, str) and re.fullmatch(r"[^\W\d]{0,30}", value)
        if is_word or isinstance(value, bool) or value is None:
            yield slot, value
