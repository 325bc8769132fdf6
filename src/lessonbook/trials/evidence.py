"""The evidence on one wording of a lesson, and the verdict that follows from it."""

from math import log
from typing import Literal, NamedTuple

from pydantic import BaseModel, ConfigDict, Field

from lessonbook.store.trials import USAGE_COLUMNS, ExposureRow
from lessonbook.trials.means import Arms, saves
from lessonbook.trials.tally import ALPHA, Basis, Tally, boundary, direction, interval, rules_out

Verdict = Literal["helps", "hurts", "unknown"]

NEGLIGIBLE_LIFT = 0.05
"""A lesson that cannot add this much is not worth its place in a prompt."""
VETO_Z_SCORE = 1.0
"""No verdict is given on another basis while success leans the other way by this many standard errors."""
_REVOKE_Z_SCORE = 2.5
"""Takes the place of `VETO_Z_SCORE` for a verdict that has been given already."""
_AGREEMENT_Z_SCORE = 2.0
"""A verdict on success needs failures per run to agree by this much, since the reported runs may be a skewed few."""
_HYSTERESIS = 0.6
"""A significant score keeps its verdict down to this share of the boundary, so that statuses do not flicker."""
_MIN_NEGLIGIBLE_WEIGHT = 30.0
"""Until then, a lesson that does great harm is left to reach the verdict that says so."""
_MIN_REPORTS = 10
"""Fewer outcomes may be all of one kind by chance."""
_CUSUM_THRESHOLD = 7.0


def outcome_basis(units: float, reported: float, good: float) -> Basis:
    """Returns "success", unless many outcomes are missing and all but a few of the others are of one kind."""
    if reported < _MIN_REPORTS or reported >= 0.9 * units or 0.02 < good / reported < 0.98:
        return "success"
    return "failures" if good < reported / 2 else "passes"


class TrialEvidence(BaseModel):
    model_config = ConfigDict(defer_build=True)

    tallies: dict[Basis, Tally] = Field(default_factory=lambda: dict.fromkeys(ALPHA, Tally()))
    usage: dict[str, Arms] = Field(default_factory=dict)
    proofs: dict[Basis, float] = Field(default_factory=dict)
    """For each significant basis, the end of its interval nearest to zero when it first excluded zero."""
    verdict: Verdict = "unknown"
    basis: Basis | None = None
    is_negligible: bool = False
    """Whether the lesson is known to add too little, whatever the missing outcomes are."""

    def count(self, entry: ExposureRow, observations: dict[Basis, Tally], sign: int) -> None:
        """Adds a run to the sums, or with `sign=-1` takes it out."""
        for basis, one in observations.items():
            self.tallies[basis] = self.tallies[basis].plus(one, sign)
        if entry.is_first and 0 < entry.propensity < 1:
            # These weights make the two arms stand for the same tasks, however the probability has moved.
            weight = abs(entry.shown - entry.propensity)
            for measure, column in USAGE_COLUMNS.items():
                if (amount := getattr(entry, column)) is not None:
                    self.usage[measure] = self.usage.get(measure, Arms()).add(entry.shown, amount, weight, sign)

    def update_verdict(self) -> None:
        """Brings the verdict up to date with the tallies."""
        for basis in self.tallies:
            self._update_proof(basis)
        self.verdict, self.basis = self._decide()
        self.is_negligible = self.verdict == "unknown" and self._adds_too_little()

    @property
    def outcome_basis(self) -> Basis:
        success = self.tallies["success"]
        return outcome_basis(self.tallies["failures"].runs, success.runs, success.good)

    @property
    def measured(self) -> list[Basis]:
        """The bases on which live runs have told something: one for outcomes, and the target."""
        outcomes = [self.outcome_basis] if self.tallies["success"].runs else []
        return [*outcomes, "target"] if self.tallies["target"].runs else outcomes

    @property
    def outcome_z_score(self) -> float:
        return self.tallies[self.outcome_basis].z_score

    @property
    def missing(self) -> int:
        """The number of units without an outcome."""
        return max(0, self.tallies["failures"].runs - self.tallies["success"].runs)

    def interval(self, basis: Basis) -> tuple[float, float]:
        """Returns the interval for the lift.

        A confidence sequence holds at all times at once, so the bound that gave the verdict can narrow the current one.
        """
        if basis == "success" and self.outcome_basis != "success" and self.basis != "success":
            return -1.0, 1.0
        tally = self.tallies[basis]
        low, high = interval(tally, basis)
        proof = self.proofs.get(basis, 0.0)
        if proof > 0 >= low:
            low = min(proof, tally.lift)
        if proof < 0 <= high:
            high = max(proof, tally.lift)
        return low, high

    def _update_proof(self, basis: Basis) -> None:
        tally = self.tallies[basis]
        if proof := self.proofs.get(basis):
            threshold = _HYSTERESIS * boundary(max(tally.variance, 0.0), basis)
            if tally.varies and proof * tally.score > 0 and abs(tally.score) > threshold:
                return
            del self.proofs[basis]
        if sign := direction(tally, basis):
            self.proofs[basis] = interval(tally, basis)[sign < 0]

    def _decide(self) -> tuple[Verdict, Basis | None]:
        for basis in ALPHA:
            if (proof := self.proofs.get(basis)) and self._is_borne_out(basis, 1 if proof > 0 else -1):
                return "helps" if proof > 0 else "hurts", basis
        return "unknown", None

    def _is_borne_out(self, basis: Basis, sign: int) -> bool:
        """Returns whether the reported outcomes allow the verdict that a significant basis points to."""
        stands = basis == self.basis
        if basis == "success":
            needed = _AGREEMENT_Z_SCORE * (_HYSTERESIS if stands else 1)
            return not self.missing or sign * self.tallies["failures"].z_score > needed
        if basis == "passes" and self.outcome_basis != "passes":
            return False
        if basis == "replay" and self._is_negligible_on("success"):
            return False
        # A lesson that only makes people report more gives more failures per run, and more passes too.
        other = {"failures": self.tallies["passes"], "passes": self.tallies["failures"]}.get(basis)
        support = sign * (self.outcome_z_score if other is None else other.z_score)
        return support > -(_REVOKE_Z_SCORE if stands else VETO_Z_SCORE)

    def _adds_too_little(self) -> bool:
        bases: tuple[Basis, ...] = ("success", "target")
        measured = [basis for basis in bases if self.tallies[basis].randomised]
        if not measured or not all(map(self._is_negligible_on, measured)):
            return False
        return self.outcome_z_score < -_REVOKE_Z_SCORE or not saves(self.usage)

    def _is_negligible_on(self, basis: Basis) -> bool:
        tally = self.tallies[basis]
        if tally.weight < _MIN_NEGLIGIBLE_WEIGHT:
            return False
        limit = NEGLIGIBLE_LIFT - (self._hidden_lift() if basis == "success" else 0.0)
        strictness, leaning = (_HYSTERESIS, _REVOKE_Z_SCORE) if self.is_negligible else (1.0, VETO_Z_SCORE)
        return tally.lift < limit and rules_out(tally, limit, basis, strictness) and tally.z_score < leaning

    def _hidden_lift(self) -> float:
        """Returns what the lift would gain if each missing outcome turned out in the lesson's favour."""
        reported, every = self.tallies["success"], self.tallies["failures"]
        shown = max(0, every.shown - reported.shown) / max(1, every.shown)
        withheld = max(0, every.withheld - reported.withheld) / max(1, every.withheld)
        bad_shown = 1 - reported.good_shown / max(1, reported.shown)
        return shown * bad_shown + withheld * (reported.good_withheld + 1) / (reported.withheld + 1)


class Cusum(NamedTuple):
    """A CUSUM (Page, 1954) that notices when a rate has fallen by a quarter, however long it had held."""

    surprise: float = 0.0
    """The cumulative log-likelihood ratio."""
    rate: float = 0.5

    def update(self, event: float, rate: float, sign: int = 1) -> Cusum:
        """Adds one observation, or with `sign=-1` takes it out. `rate` is the baseline rate of the event."""
        # The baseline is frozen while the sum is above zero, or it would follow the change that it should detect.
        rate = self.rate if self.surprise else rate
        step = event * log(0.75) + (1 - event) * log((1 - 0.75 * rate) / (1 - rate))
        return Cusum(max(0.0, self.surprise + sign * step), rate)

    @property
    def alarmed(self) -> bool:
        return self.surprise > _CUSUM_THRESHOLD
