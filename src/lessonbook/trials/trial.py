"""The state of one lesson's trial, and how a run enters and leaves it."""

from typing import Self

from pydantic import BaseModel, ConfigDict, Field

from lessonbook.records import LearningPoint
from lessonbook.store.trials import ExposureRow, TrialRow
from lessonbook.trials.allocation import show_probability
from lessonbook.trials.evidence import Cusum, TrialEvidence
from lessonbook.trials.tally import Basis, Tally, interval, observe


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

    def add_run(self, entry: ExposureRow, avoided: bool | None) -> None:
        """Adds a run, as yet without its outcome. `avoided` says whether it was free of the target errors.

        Its expected outcomes are fixed now, so that the order in which outcomes arrive cannot bias the lift.
        """
        tallies = (self.recheck or self.evidence).tallies
        success = tallies["success"]
        entry.round, entry.avoided = self.round, avoided
        entry.expected_success, entry.expected_avoided = success.rate, tallies["target"].rate
        entry.expected_lift = success.lift * success.weight / (success.weight + 1)
        self.runs += 1
        self.applied += entry.shown
        self._count(entry, "target", 1)

    def add_errors(self, entry: ExposureRow, errors: int) -> None:
        """Adds target errors to a run. A hint follows the first of them, so it can only prevent the next."""
        entry.errors += errors
        if entry.avoided and entry.errors > (entry.moment == "hint"):
            self._count(entry, "target", -1)
            entry.avoided = False
            self._count(entry, "target", 1)

    def set_outcome(self, entry: ExposureRow, success: bool | None, unit_counted: bool, learning_rate: float) -> None:
        """Sets a run's outcome, in place of any it had. `unit_counted` says that a run of its unit counts already."""
        self._count(entry, "success", -1)
        if entry.shown:
            self.succeeded += bool(success) - bool(entry.success)
            self._update_effectiveness(entry, success, learning_rate)
        entry.counted = success is not None and entry.unit is not None and (entry.counted or not unit_counted)
        entry.success = success
        self._count(entry, "success", 1)

    def remove_run(self, entry: ExposureRow, learning_rate: float) -> None:
        watches = dict(self.watches)  # Forgetting a run is no sign of a change.
        self.set_outcome(entry, None, True, learning_rate)
        self._count(entry, "target", -1)
        self.applied -= entry.shown
        self.watches = watches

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
        live: Basis = "success" if basis == "replay" else basis
        return interval(recheck.tallies[live], live)[1] < self.evidence.tallies[basis].lift

    def _count(self, entry: ExposureRow, basis: Basis, sign: int) -> None:
        """Adds the run to the tallies of a basis, or with `sign=-1` takes it out."""
        good, expected = (entry.avoided, entry.expected_avoided)
        if basis == "success":
            good, expected = (entry.success if entry.counted else None, entry.expected_success)
        if good is None or entry.wording != self.wording or entry.round < self.first_round:
            return
        if self.evidence.verdict == "helps" and not self.recheck:
            self._update_cusum(self.evidence.tallies[basis], f"{basis} {entry.shown}", entry.shown, good, sign)
        one = observe(entry.shown, entry.probability, good, expected)
        for evidence in (self.evidence, self.recheck if entry.round == self.round else None):
            if evidence:
                evidence.tallies[basis] = evidence.tallies[basis].plus(one, sign)

    def _update_cusum(self, tally: Tally, name: str, shown: bool, good: bool, sign: int) -> None:
        """Feeds an arm's CUSUM. A lift shrinks only by fewer good runs with the lesson, or fewer bad without it."""
        events, runs = (tally.good_shown, tally.shown)
        if not shown:
            events, runs = (tally.withheld - tally.good_withheld, tally.withheld)
        self.watches[name] = self.watches.get(name, Cusum()).update(good == shown, (events + 1) / (runs + 2), sign)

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
