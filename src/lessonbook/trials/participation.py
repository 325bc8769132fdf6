"""One run in the trials of its lessons. Nothing here touches the database."""

from collections.abc import Iterable, Mapping
from copy import copy
from typing import NamedTuple

from lessonbook.records import Experience, Exposure, LearningPoint
from lessonbook.store.trials import ExposureRow
from lessonbook.text.signatures import failure_key, is_target
from lessonbook.trials.draws import set_propensities
from lessonbook.trials.observations import Graded
from lessonbook.trials.trial import Trial

_MAX_AMOUNT = 1e9
"""Of what one turn uses, so that a damaged figure cannot overflow the sums."""


class LessonTrial(NamedTuple):
    point: LearningPoint
    trial: Trial
    counted: bool | None
    """Whether the run's unit has an outcome that counts. None if it has no run yet."""


class Participation:
    """Takes what is new about a run, and then `count` brings the trials up to date."""

    def __init__(self, trials: Mapping[str, LessonTrial], earlier: Iterable[ExposureRow], learning_rate: float) -> None:
        self._trials = trials
        self._learning_rate = learning_rate
        self._earlier = {entry.lesson: entry for entry in earlier}
        self._entries = {lesson: copy(entry) for lesson, entry in self._earlier.items()}

    def add_draws(self, scope: str, seq: int, unit: str | None, exposures: Iterable[Exposure]) -> None:
        """A lesson's first draw is the one that counts. Without a `unit`, the run is no part of any trial."""
        for new in exposures:
            if new.lesson in self._entries or new.lesson not in self._trials:
                continue
            point, trial, counted = self._trials[new.lesson]
            entry = ExposureRow(seq, new.lesson, scope, len(self._entries), new.version, new.probability, new.shown)
            entry.moment, entry.blank = new.moment, new.blank
            if new.version >= trial.wording:
                entry.wording, entry.unit, entry.is_first = trial.wording, unit, bool(unit) and counted is None
            trial.add_run(entry, bool(point.targets))
            self._entries[new.lesson] = entry
        set_propensities(list(self._entries.values()))

    def add_turn(self, turn: Experience) -> None:
        """Adds the errors and the usage of the run, or of its latest turn."""
        has_targets = any(item.point.targets for item in self._trials.values())
        failures = list(filter(None, map(failure_key, turn.steps))) if has_targets else []
        # Less than a hundredth of a second is Lessonbook's own noise.
        seconds = None if turn.duration is None else round(turn.duration.total_seconds(), 2)
        used = {"tool_calls": len(turn.steps), "used_tokens": turn.tokens, "cost": turn.cost, "seconds": seconds}
        known = {column: max(0.0, min(amount, _MAX_AMOUNT)) for column, amount in used.items() if amount is not None}
        for entry in self._entries.values():
            entry.errors += sum(is_target(key, self._trials[entry.lesson].point.targets) for key in failures)
            # A hint follows the first error, so it can only prevent the next.
            if entry.avoided and entry.errors > (entry.moment == "hint"):
                entry.avoided = False
            for column, amount in known.items():
                setattr(entry, column, (getattr(entry, column) or 0.0) + amount)

    def set_outcome(self, outcome: Graded) -> None:
        for entry in self._entries.values():
            if (entry.success, entry.grade) != outcome:
                _, trial, counted = self._trials[entry.lesson]
                trial.set_outcome(entry, outcome, bool(counted), self._learning_rate)

    def count(self) -> list[ExposureRow]:
        """Returns the run's entries as they now are."""
        for lesson, entry in self._entries.items():
            if entry != self._earlier.get(lesson):
                self._trials[lesson].trial.recount(self._earlier.get(lesson), entry)
        return list(self._entries.values())
