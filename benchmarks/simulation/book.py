"""The trial code of a book, without its database and its matching. tests/trials/ checks that the two agree."""

from collections import defaultdict
from collections.abc import Collection, Sequence
from copy import copy

from lessonbook import defaults
from lessonbook.records import Experience, Exposure, LearningPoint
from lessonbook.store.trials import ExposureRow
from lessonbook.trials.draws import EARLY_RUNS, is_shown, odds_for
from lessonbook.trials.effects import BookEffect, book_effect
from lessonbook.trials.means import Arms
from lessonbook.trials.observations import Graded, run_contribution
from lessonbook.trials.participation import LessonTrial, Participation
from lessonbook.trials.trial import Trial

_PLAIN_RUN = Experience()


class SimulatedBook:
    def __init__(self, scope: str, lessons: Collection[str], targets: Sequence[str] = ()) -> None:
        self.scope = scope
        point = LearningPoint(lesson="A lesson.", targets=list(targets))
        self.trials = {id: Trial(wording=1, effectiveness=point.confidence) for id in lessons}
        self.judged: set[str] = set()
        """The lessons that have ever had a verdict."""
        self.retired: set[str] = set()
        """Likewise, that have ever been retired."""
        self._loaded = {id: LessonTrial(point, trial, None) for id, trial in self.trials.items()}
        self._runs: list[list[ExposureRow]] = []

    def draw(self, unit: str, lessons: Collection[str], moment: str = "prompt") -> list[Exposure]:
        exposures = []
        for id in lessons:
            if (trial := self.trials[id]).status != "retired":
                odds = odds_for(trial.chance, None, is_early=len(self._runs) <= EARLY_RUNS)
                shown = is_shown(self.scope, unit, id, 1, odds)
                exposures.append(Exposure(lesson=id, version=1, shown=shown, moment=moment, **odds._asdict()))
        return exposures

    def record(self, exposures: list[Exposure], success: bool | None, run: Experience = _PLAIN_RUN) -> int | None:
        """Returns the run's number, if it had a lesson."""
        if not exposures:
            return None
        loaded = {one.lesson: self._loaded[one.lesson] for one in exposures}
        participation = Participation(loaded, [], defaults.LEARNING_RATE)
        participation.add_draws(self.scope, len(self._runs), "unit", exposures)
        participation.add_turn(run)
        self._runs.append(self._count(participation, success))
        return len(self._runs) - 1

    def feedback(self, number: int | None, success: bool) -> None:
        if number is not None:
            participation = Participation(self._loaded, map(copy, self._runs[number]), defaults.LEARNING_RATE)
            self._runs[number] = self._count(participation, success)

    def overall(self) -> BookEffect:
        """For runs that all have an outcome."""
        sums = defaultdict(Arms)
        for one in map(run_contribution, self._runs):
            if one.none_chance:
                weight = (1 - one.none_chance) / one.none_chance if one.saw_none else 1
                for measure, value in (("success", one.grade), ("tool_calls", one.tool_calls)):
                    sums[measure] = sums[measure].add(not one.saw_none, value, weight, 1)
        return book_effect(sums, len(self._runs), 0)

    def _count(self, participation: Participation, success: bool | None) -> list[ExposureRow]:
        participation.set_outcome(Graded() if success is None else Graded(success, float(success)))
        for entry in (entries := participation.count()):
            trial = self.trials[entry.lesson]
            trial.update_verdict()
            if trial.evidence.verdict != "unknown":
                self.judged.add(entry.lesson)
            if trial.status == "retired":
                self.retired.add(entry.lesson)
        return entries
