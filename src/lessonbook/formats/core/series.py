"""Merges the snapshots of a run that a log repeats as the run grows, so that no call counts twice."""

from typing import Any, NamedTuple

from lessonbook.growth import RunOutline
from lessonbook.records import Experience

_MAX_BUFFERED = 32
_MAX_MID_CALL = 1000
_MAX_CANDIDATES = 200
"""The most runs with the same first message that are tracked at once."""
_START = {"id", "timestamp"}


class _GrowingRun(NamedTuple):
    """What is remembered of a run that may still grow."""

    outline: RunOutline
    start: dict[str, Any]


class SnapshotSeries:
    """A log of requests repeats a run's whole history in each request. This gives every snapshot the first id."""

    def __init__(self) -> None:
        self._open: dict[int, list[_GrowingRun]] = {}
        self._buffer: list[Experience] = []
        self._mid_call: dict[str, Experience] = {}

    def add(self, run: Experience, key: str | None) -> list[Experience]:
        """Returns the runs that are ready. A run may continue an earlier one with the same `key` and no outcome."""
        growing = run.success is None and run.score is None
        if key is not None and (growing or hash(key) in self._open):
            outline, candidates = RunOutline.of(run), self._open.setdefault(hash(key), [])
            earlier = next((old for old in reversed(candidates) if outline.extends(old.outline)), None)
            if earlier:
                candidates.remove(earlier)
                run = run.model_copy(update=earlier.start)
                self._mid_call.pop(run.id, None)
                self._buffer = [buffered for buffered in self._buffer if buffered.id != run.id]
            if growing:
                candidates.append(
                    _GrowingRun(outline, {name: getattr(run, name) for name in _START & run.model_fields_set})
                )
                del candidates[:-_MAX_CANDIDATES]
                if _awaits_result(run) and self._mid_call.setdefault(run.id, run) is run:
                    overflow = len(self._mid_call) > _MAX_MID_CALL
                    return [self._mid_call.pop(next(iter(self._mid_call)))] if overflow else []
        # Buffering the latest runs saves the store from writing most of their earlier snapshots.
        self._buffer.append(run)
        due = len(self._buffer) > _MAX_BUFFERED or (run.success is not None and len(self._buffer) == 1)
        return [self._buffer.pop(0)] if due else []

    def finish(self) -> list[Experience]:
        return [*self._buffer, *self._mid_call.values()]


def _awaits_result(run: Experience) -> bool:
    return any(step.result is None and step.error is None for step in run.steps[-1:])
