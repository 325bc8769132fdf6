"""The state of one lesson's trial, and how a run enters and leaves it."""

from typing import Self

from pydantic import BaseModel, ConfigDict, Field

from lessonbook.records import LearningPoint, Status
from lessonbook.store.trials import ExposureRow, TrialRow
from lessonbook.trials.allocation import show_probability
from lessonbook.trials.evidence import Cusum, TrialEvidence
from lessonbook.trials.observations import Graded, observations_of
from lessonbook.trials.tally import Basis, Tally

WARMUP_RUNS = 2
"""Runs that a new lesson is shown to before its trial begins, so that whoever tries it out sees it."""


class Trial(BaseModel):
    """Stored as JSON in the `trials` table, so the names of its fields are part of the book's format."""

    model_config = ConfigDict(defer_build=True)

    wording: int
    """The version of the lesson at which its current text, and so this trial, began."""
    effectiveness: float
    ticks: int = 0
    """The number of updates to the moving average `effectiveness`."""
    applied: int = 0
    succeeded: int = 0
    runs: int = 0
    evidence: TrialEvidence = Field(default_factory=TrialEvidence)
    recheck: TrialEvidence | None = None
    """A second trial, begun when a proven lesson's outcomes changed. Once conclusive, it replaces `evidence`."""
    round: int = 0
    """Rises with each recheck. A run counts for the trials that had begun when it was stored."""
    first_round: int = 0
    """The round in which `evidence` began."""
    watches: dict[str, Cusum] = Field(default_factory=dict)
    """The change detectors of a proven lesson, one for each basis and arm."""

    @classmethod
    def load(cls, row: TrialRow, point: LearningPoint) -> Self:
        """Returns the stored trial. A new wording gets a new one, which keeps only the counts of applications."""
        old = cls.model_validate_json(row.state) if row.state else None
        if old and old.wording == row.wording:
            return old
        counts = {"applied": old.applied, "succeeded": old.succeeded} if old else {}
        return cls(wording=row.wording, effectiveness=point.confidence, **counts)

    @property
    def probability(self) -> float:
        return show_probability(self.recheck or self.evidence, self.runs)

    @property
    def chance(self) -> float:
        """The probability for its next draw."""
        return self.probability if self.runs >= WARMUP_RUNS or self.evidence.verdict != "unknown" else 1.0

    @property
    def status(self) -> Status:
        """The status that the evidence calls for."""
        if self.evidence.verdict == "hurts" or self.evidence.is_negligible:
            return "retired"
        return "proven" if self.evidence.verdict == "helps" else "trial"

    def add_run(self, entry: ExposureRow, has_targets: bool) -> None:
        """Fixes what is expected of a new run, so that the order in which outcomes arrive cannot bias the lift."""
        evidence = self.recheck or self.evidence
        tallies = evidence.tallies
        entry.round, entry.avoided = self.round, True if entry.is_first and has_targets else None
        # While only one kind of outcome has arrived, their rate is no guess at the next.
        entry.expected_success = tallies["success"].rate if evidence.outcome_basis == "success" else 0.5
        entry.expected_avoided = tallies["target"].rate
        entry.expected_unfailed, entry.expected_passed = tallies["failures"].rate, tallies["passes"].rate
        self.runs += 1
        self.applied += entry.shown

    def set_outcome(self, entry: ExposureRow, outcome: Graded, unit_counted: bool, learning_rate: float) -> None:
        """Sets a run's outcome, in place of any it had. `unit_counted` says that a run of its unit counts already."""
        success = outcome.success
        if entry.shown and success != entry.success:
            self.succeeded += bool(success) - bool(entry.success)
            self._update_effectiveness(entry, success, learning_rate)
        entry.counted = success is not None and entry.unit is not None and (entry.counted or not unit_counted)
        entry.success, entry.grade = outcome

    def recount(self, old: ExposureRow | None, new: ExposureRow | None) -> None:
        """Puts a new state of a run into the sums, in place of its old one. None stands for no such run."""
        before, after = self._observations(old), self._observations(new)
        if new and self.evidence.verdict == "helps" and not self.recheck:  # Forgetting a run is no sign of a change.
            self._watch(new.shown, before, after)
        for entry, observations, sign in ((old, before, -1), (new, after, 1)):
            if entry and observations:
                self.evidence.count(entry, observations, sign)
                if self.recheck and entry.round == self.round:
                    self.recheck.count(entry, observations, sign)

    def remove_run(self, entry: ExposureRow, learning_rate: float) -> None:
        self.recount(entry, None)
        self.set_outcome(entry, Graded(), True, learning_rate)
        self.applied -= entry.shown

    def nudge(self, success: bool, learning_rate: float) -> None:
        self.effectiveness += learning_rate * (success - self.effectiveness)
        self.ticks += 1
        self.applied += 1
        self.succeeded += success

    def update_verdict(self) -> None:
        """Brings the verdict up to date, and begins or ends a recheck."""
        self.evidence.update_verdict()
        if self.recheck:
            self.recheck.update_verdict()
            if self._is_replaced_by(self.recheck):
                self.evidence, self.recheck, self.first_round = self.recheck, None, self.round
        elif self.evidence.verdict != "helps":
            self.watches = {}
        elif any(cusum.alarmed for cusum in self.watches.values()):
            self.recheck, self.watches = TrialEvidence(), {}
            self.round += 1

    def _is_replaced_by(self, recheck: TrialEvidence) -> bool:
        """Returns whether the recheck has a verdict, or rules out the earlier lift, and so replaces the evidence."""
        basis = self.evidence.basis
        if basis is None or recheck.verdict != "unknown" or recheck.is_negligible:
            return True
        live = recheck.outcome_basis if basis == "replay" else basis
        return recheck.interval(live)[1] < self.evidence.tallies[basis].lift

    def _observations(self, entry: ExposureRow | None) -> dict[Basis, Tally]:
        is_of_this_trial = entry and entry.wording == self.wording and entry.round >= self.first_round
        return observations_of(entry) if entry and is_of_this_trial else {}

    def _watch(self, shown: bool, before: dict[Basis, Tally], after: dict[Basis, Tally]) -> None:
        """Feeds an arm's CUSUMs. A lift shrinks only by fewer good runs with the lesson, or fewer bad without it."""
        for basis in self.evidence.measured:
            old, new = before.get(basis), after.get(basis)
            if old and new and old.good == new.good:
                continue
            tally, name = self.evidence.tallies[basis], f"{basis} {shown}"
            runs = tally.shown if shown else tally.withheld
            events = max(0, min(runs, tally.good_shown if shown else runs - tally.good_withheld))
            for one, sign in ((old, -1), (new, 1)):
                if one and one.runs:
                    event, rate = one.good if shown else 1 - one.good, (events + 1) / (runs + 2)
                    self.watches[name] = self.watches.get(name, Cusum()).update(event, rate, sign)

    def _update_effectiveness(self, entry: ExposureRow, success: bool | None, learning_rate: float) -> None:
        """Corrects the moving average as if the run had had this outcome when it first got one."""
        if entry.wording != self.wording:
            return
        if entry.tick is None or entry.average is None:
            if success is None:
                return
            self.ticks += 1
            entry.tick, entry.average = self.ticks, self.effectiveness
        old, new = (entry.average if outcome is None else outcome for outcome in (entry.success, success))
        moved = self.effectiveness + learning_rate * (1 - learning_rate) ** (self.ticks - entry.tick) * (new - old)
        self.effectiveness = max(0.0, min(1.0, moved))
