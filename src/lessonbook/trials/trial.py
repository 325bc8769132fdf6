"""The state of one lesson's trial, and how a run enters and leaves it."""

from typing import Self

from pydantic import BaseModel, ConfigDict, Field

from lessonbook.records import LearningPoint
from lessonbook.store.trials import ExposureRow, TrialRow
from lessonbook.trials.allocation import chance
from lessonbook.trials.evidence import Cusum, TrialEvidence
from lessonbook.trials.tally import Basis, Tally, interval, observe


class Trial(BaseModel):
    model_config = ConfigDict(defer_build=True)

    wording: int
    effectiveness: float
    ticks: int = 0
    applied: int = 0
    succeeded: int = 0
    runs: int = 0
    evidence: TrialEvidence = Field(default_factory=TrialEvidence)
    recheck: TrialEvidence | None = None
    """A second trial, begun when a proven lesson's runs started to go differently. It replaces the first."""
    round: int = 0
    """Rises with each recheck. A run counts for the trials that had begun when it was stored."""
    first_round: int = 0
    watches: dict[str, Cusum] = Field(default_factory=dict)

    @classmethod
    def load(cls, standing: TrialRow, point: LearningPoint) -> Self:
        """A new wording starts afresh, but for the count of its applications."""
        old = cls.model_validate_json(standing.state) if standing.state else None
        if old and old.wording == standing.wording:
            return old
        counts = {"applied": old.applied, "succeeded": old.succeeded} if old else {}
        return cls(wording=standing.wording, effectiveness=point.confidence, **counts)

    @property
    def chance(self) -> float:
        return chance(self.recheck or self.evidence, self.runs)

    def admit(self, entry: ExposureRow, avoided: bool | None) -> None:
        """Takes in a run, as yet without its outcome.

        What is expected of it is fixed now, so that the order in which outcomes arrive cannot bias the lift.
        """
        tallies = (self.recheck or self.evidence).tallies
        success = tallies["success"]
        entry.round, entry.avoided = self.round, avoided
        entry.expected_success, entry.expected_avoided = success.rate, tallies["target"].rate
        entry.expected_lift = success.lift * success.weight / (success.weight + 1)
        self.runs += 1
        self.applied += entry.shown
        self._count(entry, "target", 1)

    def report(self, entry: ExposureRow, success: bool | None, taken: bool, rate: float) -> None:
        """Sets a run's outcome, in place of any it had. `taken` says that some run of its unit counts already."""
        self._count(entry, "success", -1)
        if entry.shown:
            self.succeeded += bool(success) - bool(entry.success)
            self._average(entry, success, rate)
        entry.counted = success is not None and entry.unit is not None and (entry.counted or not taken)
        entry.success = success
        self._count(entry, "success", 1)

    def dismiss(self, entry: ExposureRow, rate: float) -> None:
        watches = dict(self.watches)  # Forgetting a run is no sign of a change.
        self.report(entry, None, True, rate)
        self._count(entry, "target", -1)
        self.applied -= entry.shown
        self.watches = watches

    def nudge(self, success: bool, rate: float) -> None:
        self.effectiveness += rate * (success - self.effectiveness)
        self.ticks += 1
        self.applied += 1
        self.succeeded += success

    def weigh(self) -> None:
        """Brings the verdict up to date, and begins or ends a recheck."""
        self.evidence.weigh()
        if self.recheck:
            self.recheck.weigh()
            if self._overtaken_by(self.recheck):
                self.evidence, self.recheck, self.first_round = self.recheck, None, self.round
        elif self.evidence.verdict != "helps":
            self.watches = {}
        elif any(watch.alarmed for watch in self.watches.values()):
            self.recheck, self.watches = TrialEvidence(), {}
            self.round += 1

    def _overtaken_by(self, recheck: TrialEvidence) -> bool:
        basis = self.evidence.basis
        if basis is None or recheck.verdict != "unknown" or recheck.does_nothing:
            return True
        live: Basis = "success" if basis == "replay" else basis
        return interval(recheck.tallies[live], live)[1] < self.evidence.tallies[basis].lift

    def _count(self, entry: ExposureRow, basis: Basis, sign: int) -> None:
        good, expected = (entry.avoided, entry.expected_avoided)
        if basis == "success":
            good, expected = (entry.success if entry.counted else None, entry.expected_success)
        if good is None or entry.wording != self.wording or entry.round < self.first_round:
            return
        if self.evidence.verdict == "helps" and not self.recheck:
            self._watch(self.evidence.tallies[basis], f"{basis} {entry.shown}", entry.shown, good, sign)
        one = observe(entry.shown, entry.probability, good, expected)
        for evidence in (self.evidence, self.recheck if entry.round == self.round else None):
            if evidence:
                evidence.tallies[basis] = evidence.tallies[basis].plus(one, sign)

    def _watch(self, tally: Tally, name: str, shown: bool, good: bool, sign: int) -> None:
        """A lift can only shrink by fewer good runs with the lesson, or fewer bad runs without it."""
        events, runs = (tally.good_shown, tally.shown)
        if not shown:
            events, runs = (tally.withheld - tally.good_withheld, tally.withheld)
        self.watches[name] = self.watches.get(name, Cusum()).see(good == shown, (events + 1) / (runs + 2), sign)

    def _average(self, entry: ExposureRow, success: bool | None, rate: float) -> None:
        """Moves the average as if the run had had this outcome when it first got one."""
        if entry.wording != self.wording:
            return
        if entry.tick is None or entry.average is None:
            if success is None:
                return
            self.ticks += 1
            entry.tick, entry.average = self.ticks, self.effectiveness
        old, new = (entry.average if outcome is None else outcome for outcome in (entry.success, success))
        moved = self.effectiveness + rate * (1 - rate) ** (self.ticks - entry.tick) * (new - old)
        self.effectiveness = max(0.0, min(1.0, moved))
