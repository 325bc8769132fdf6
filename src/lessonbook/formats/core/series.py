"""Joins the states of a run that a log repeats as it grows, so that no call counts twice."""

from typing import Any, NamedTuple

from lessonbook.growth import RunOutline
from lessonbook.records import Experience

_HELD = 32
_MID_CALL = 1000
_RIVALS = 200
"""Runs with the same first message that may be growing at once."""
_START = {"id", "timestamp"}


class _Open(NamedTuple):
    """What is remembered of a run that may still grow."""

    outline: RunOutline
    start: dict[str, Any]


class Series:
    """A log of requests repeats a run's whole history with each new call. This gives them all the first one's id."""

    def __init__(self) -> None:
        self._open: dict[int, list[_Open]] = {}
        self._held: list[Experience] = []
        self._mid_call: dict[str, Experience] = {}

    def add(self, run: Experience, key: str | None) -> list[Experience]:
        """The runs to pass on now. A run may continue an earlier one that has the same `key` and no outcome."""
        growing = run.success is None and run.score is None
        if key is not None and (growing or hash(key) in self._open):
            outline, rivals = RunOutline.of(run), self._open.setdefault(hash(key), [])
            earlier = next((old for old in reversed(rivals) if outline.extends(old.outline)), None)
            if earlier:
                rivals.remove(earlier)
                run = run.model_copy(update=earlier.start)
                self._mid_call.pop(run.id, None)
                self._held = [held for held in self._held if held.id != run.id]
            if growing:
                rivals.append(_Open(outline, {name: getattr(run, name) for name in _START & run.model_fields_set}))
                del rivals[:-_RIVALS]
                if _awaits_result(run) and self._mid_call.setdefault(run.id, run) is run:
                    overflow = len(self._mid_call) > _MID_CALL
                    return [self._mid_call.pop(next(iter(self._mid_call)))] if overflow else []
        # Holding back the latest runs spares the store most of their earlier states.
        self._held.append(run)
        due = len(self._held) > _HELD or (run.success is not None and len(self._held) == 1)
        return [self._held.pop(0)] if due else []

    def finish(self) -> list[Experience]:
        return [*self._held, *self._mid_call.values()]


def _awaits_result(run: Experience) -> bool:
    return any(step.result is None and step.error is None for step in run.steps[-1:])
