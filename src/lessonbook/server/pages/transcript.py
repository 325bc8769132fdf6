"""A run as a person reads it: messages, warnings and steps in order, with what Lessonbook said and what mended what."""

from collections import defaultdict
from collections.abc import Sequence
from typing import NamedTuple

from lessonbook.checks.backtest import replay_lesson
from lessonbook.records import Experience, Exposure, LearningPoint, Step, Turn, Warned, as_text
from lessonbook.reflection.counting.counts import RunDigest
from lessonbook.reflection.counting.recovery import recoveries
from lessonbook.store import StoredRun
from lessonbook.text.signatures import error_of, is_target

type Drawn = tuple[Exposure, LearningPoint]


class Event(NamedTuple):
    position: int
    """A step's number, from 1. For another event, the number of steps before it."""
    what: Step | Turn | Warned
    lessons: Sequence[Drawn] = ()
    """Those whose warning or hint came here, or was withheld here."""


class Transcript:
    def __init__(self, stored: StoredRun, drawn: Sequence[Drawn]) -> None:
        run, digest = stored.run, RunDigest.of(stored.run)
        self._run, self._drawn = run, drawn
        self.keys = {position: key for position, (_, key) in enumerate(digest.steps, 1) if key}
        """The failure key of each step that has one, by its number."""
        self.failed = [position for position, step in enumerate(run.steps, 1) if error_of(step) is not None]
        self.recoveries = recoveries(stored, digest)
        at_step = self._lessons_at_steps()
        events = [Event(position, step, at_step[position]) for position, step in enumerate(run.steps, 1)]
        events += [Event(turn.after, turn) for turn in self._turns()]
        events += [Event(call.after, call, self._warning_of(call)) for call in run.warned or ()]
        self.events = sorted(events, key=lambda event: event.position)
        self.places = {one.position: at for at, one in enumerate(self.events) if isinstance(one.what, Step)}
        """Where each step is among the events."""

    def _turns(self) -> list[Turn]:
        """A conversation begins with its task and ends with its answer."""
        run = self._run
        if not run.turns:
            return []
        answer, said = as_text(run.output), [turn.text for turn in run.turns if turn.role == "assistant"]
        last = [Turn(role="assistant", text=answer, after=len(run.steps))] if answer not in ("", *said[-1:]) else []
        return [Turn(role="user", text=run.task), *run.turns, *last]

    def _warning_of(self, call: Warned) -> list[Drawn]:
        """The record does not name the lessons, so their checks are replayed on the call."""
        steps = [*self._run.steps[: call.after], Step(tool=call.tool, arguments=call.arguments)]
        as_if_made = self._run.model_copy(update={"steps": steps})
        return [
            (seen, point) for seen, point in self._drawn if seen.shown and len(steps) in _fires_at(point, as_if_made)
        ]

    def _lessons_at_steps(self) -> defaultdict[int, list[Drawn]]:
        """A withheld warning stops no call and leaves no record, so its check is replayed."""
        found: defaultdict[int, list[Drawn]] = defaultdict(list)
        for seen, point in self._drawn:
            positions = []
            if seen.moment == "hint":
                positions = [position for position, key in self.keys.items() if is_target(key, point.targets)]
            elif seen.moment == "check" and not seen.shown:
                positions = _fires_at(point, self._run)
            for position in positions[:1]:
                found[position].append((seen, point))
        return found


def _fires_at(point: LearningPoint, run: Experience) -> list[int]:
    """The numbers of the steps that the lesson's check objects to."""
    return [call.position + 1 for call in replay_lesson(point, run) if call.verdict is True] if point.check else []
