"""A field of a record that the run has looked up, such as the state of an order."""

import re
from collections import defaultdict
from collections.abc import Iterator
from typing import Any, NamedTuple

from lessonbook.privacy.states import STATE, is_one_of_few
from lessonbook.records import MIN_GROUPS, as_text
from lessonbook.reflection.counting.arguments import Slot, fields, literal, records, recurring, select
from lessonbook.reflection.counting.remedies.base import Condition
from lessonbook.reflection.counting.samples import CallSample, PastCall, once_per_call

MAX_ALLOWED_VALUES = 3


class _Field(NamedTuple):
    source: Slot | str
    """The argument that holds the record's id, or the tool whose latest result it is."""
    path: tuple[str, ...]

    @property
    def cel(self) -> str:
        base = f"result({literal(self.source)})" if isinstance(self.source, str) else f"record({self.source.cel})"
        return select(base, self.path)

    def check(self, test: str) -> str:
        return f"{self.cel} {test}" if isinstance(self.source, str) else self.source.anywhere(f"{self.cel} {test}")

    def names(self) -> tuple[str, str]:
        name = ".".join(self.path)
        if isinstance(self.source, str):
            return f"{name} in the latest result of {self.source}", f"{self.source} 最新结果中的 {name}"
        thing = re.sub(r"(?i)(?<=\w)[_ ]?(?:ids?|number)$", "", self.source.name)
        if thing == self.source.name:
            return f"{name} in the record of {thing}", f"{thing} 的记录中的 {name}"
        return f"the {thing}'s {name}", f"该 {thing} 的 {name}"


def conditions(sample: CallSample) -> Iterator[Condition]:
    failing = recurring(sample.failed, _states)
    if not failing:
        return
    working: dict[_Field, dict[Any, set[str]]] = defaultdict(lambda: defaultdict(set))
    for call in sample.working:
        for field, value in _states(call):
            working[field][value].add(call.group)
    for field in recurring(sample.failed, lambda call: dict(_states(call))):
        allowed = working.get(field, {})
        if 0 < len(allowed) <= MAX_ALLOWED_VALUES and all(len(groups) >= MIN_GROUPS for groups in allowed.values()):
            refused = {value for call in sample.failed for other, value in _states(call) if other == field}
            # With one bad value beside several good ones, naming the bad one claims less.
            if len(allowed) == 1 or len(refused) > 1:
                yield _only(sample, field, sorted(allowed, key=as_text))
    for field, value in failing:
        if field in working and is_one_of_few({value, *working[field]}, len(sample.working)):
            yield _never(sample, field, value)


@once_per_call
def _states(call: PastCall) -> Iterator[tuple[_Field, Any]]:
    """The fields whose value could be one of a few: a flag, or a word such as "open"."""
    looked_up = list(records(call))
    sources: list[tuple[Slot | str, Any]] = [*looked_up]
    if not looked_up:
        sources += [(tool, call.state.result(tool)) for tool in call.state.worked_tools()[-5:]]
    for source, record in sources:
        for path, value in fields(record):
            is_word = isinstance(value, str) and STATE.fullmatch(value)
            if is_word or value is None or isinstance(value, bool):
                yield _Field(source, path), value


def _only(sample: CallSample, field: _Field, allowed: list[Any]) -> Condition:
    english, chinese = field.names()
    listed = sample.say(" or ", " 或 ").join(map(_spelled, allowed))
    test = f"!= {literal(allowed[0])}" if len(allowed) == 1 else f"in {literal(allowed)} == false"
    return Condition(
        field.check(test),
        advice="",
        sentence=sample.say(
            f"Call {sample.name} only while {english} is {listed}",
            f"只有当{chinese} 为 {listed} 时才调用 {sample.name}",
        ),
        finding=f"{english} is not {listed}",
        names=(*field.path, *map(as_text, allowed)),
        category="precondition",
        shown_by=field.cel,
        quotes_values=True,
    )


def _never(sample: CallSample, field: _Field, value: Any) -> Condition:
    (english, chinese), spelled = field.names(), _spelled(value)
    return Condition(
        field.check(f"== {literal(value)}"),
        advice="",
        sentence=sample.say(
            f"Do not call {sample.name} when {english} is {spelled}",
            f"当{chinese} 为 {spelled} 时，不要调用 {sample.name}",
        ),
        finding=f"{english} is {spelled}",
        names=(*field.path, as_text(value)),
        category="precondition",
        shown_by=field.cel,
        quotes_values=True,
    )


def _spelled(value: Any) -> str:
    return value if isinstance(value, str) else literal(value)
