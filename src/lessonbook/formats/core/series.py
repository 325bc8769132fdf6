"""Merges the snapshots of a run that a log repeats as the run grows, so that no call counts twice."""

from typing import Any, NamedTuple

from lessonbook.formats.core.usage import Usage
from lessonbook.growth import RunOutline
from lessonbook.records import Experience, as_text

_MAX_BUFFERED = 32
_MAX_MID_CALL = 1000
_MAX_CANDIDATES = 200
"""The most runs with the same first message that are tracked at once."""
_START = {"id", "timestamp"}


class _GrowingRun(NamedTuple):
    """What is remembered of a run that may still grow."""

    outline: RunOutline
    start: dict[str, Any]
    user: str | None
    results: int
    """A hash of the results of its first `answered` calls."""
    answered: int
    usage: Usage
    step_usage: dict[int, Usage]


class SnapshotSeries:
    """A log of requests repeats a run's whole history in each request. This gives every snapshot the first id."""

    def __init__(self) -> None:
        self._open: dict[int, list[_GrowingRun]] = {}
        self._buffer: list[Experience] = []
        self._mid_call: dict[str, Experience] = {}

    def add(self, run: Experience, key: str | None, *, is_total: bool = True) -> list[Experience]:
        """Returns the runs that are ready. A run may continue an earlier one with the same `key` and no outcome.

        Unless `is_total`, its usage is only that of its last request.
        """
        growing = run.success is None and run.score is None
        if key is not None and (growing or hash(key) in self._open):
            outline, candidates = RunOutline.of(run), self._open.setdefault(hash(key), [])
            if earlier := _continued(run, outline, candidates):
                candidates.remove(earlier)
                run = run.model_copy(update=earlier.start | ({} if is_total else _usage_so_far(earlier, run)))
                self._mid_call.pop(run.id, None)
                self._buffer = [buffered for buffered in self._buffer if buffered.id != run.id]
            if growing:
                candidates.append(_remembered(run, outline))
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


def _remembered(run: Experience, outline: RunOutline) -> _GrowingRun:
    start = {name: getattr(run, name) for name in _START & run.model_fields_set}
    answered = next(
        (at for at, step in enumerate(run.steps) if step.result is None and step.error is None), len(run.steps)
    )
    step_usage = {
        at: Usage(step.model, step.tokens, step.cost) for at, step in enumerate(run.steps) if step.model or step.tokens
    }
    usage = Usage(run.model, run.tokens, run.cost)
    return _GrowingRun(outline, start, run.user, _results(run, answered), answered, usage, step_usage)


def _results(run: Experience, count: int) -> int:
    return hash(tuple((as_text(step.result), step.error) for step in run.steps[:count]))


def _continued(run: Experience, outline: RunOutline, candidates: list[_GrowingRun]) -> _GrowingRun | None:
    """Of the people who said the same, this is the one whose calls gave the same, and who had come furthest."""
    fitting: list[_GrowingRun] = [
        old
        for old in reversed(candidates)
        if outline.extends(old.outline) and (old.user == run.user or None in (old.user, run.user))
    ]
    if len(fitting) < 2:
        return next(iter(fitting), None)
    results = {count: _results(run, count) for count in {old.answered for old in fitting}}
    ranks = [(old.results == results[old.answered], sum(map(len, old.outline))) for old in fitting]
    return fitting[ranks.index(max(ranks))]


def _usage_so_far(earlier: _GrowingRun, run: Experience) -> dict[str, Any]:
    steps = list(run.steps)
    for at, usage in earlier.step_usage.items():
        steps[at] = steps[at].model_copy(update=usage._asdict())
    return {
        "steps": steps,
        "tokens": (earlier.usage.tokens or 0) + (run.tokens or 0) or None,
        "cost": (earlier.usage.cost or 0) + (run.cost or 0) or None,
    }


def _awaits_result(run: Experience) -> bool:
    return any(step.result is None and step.error is None for step in run.steps[-1:])
