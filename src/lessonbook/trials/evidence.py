"""The evidence on one wording of a lesson, and the verdict that follows from it."""

from math import log
from typing import Literal, NamedTuple

from pydantic import BaseModel, ConfigDict, Field

from lessonbook.trials.tally import ALPHA, Basis, Tally, boundary, direction, interval, rules_out

Verdict = Literal["helps", "hurts", "unknown"]
LIVE_BASES: tuple[Basis, ...] = ("success", "target")
"""The bases that are measured on live runs, as opposed to replay."""

NEGLIGIBLE_LIFT = 0.05
"""A lesson that cannot add this much is not worth its place in a prompt."""
VETO_Z_SCORE = 1.0
"""No verdict is given on another basis while success leans the other way by this many standard errors."""
_REVOKE_Z_SCORE = 2.5
"""Takes the place of `VETO_Z_SCORE` for a verdict that has been given already."""
_HYSTERESIS = 0.6
"""A significant score keeps its verdict down to this share of the boundary, so that statuses do not flicker."""
_CUSUM_THRESHOLD = 7.0


class TrialEvidence(BaseModel):
    model_config = ConfigDict(defer_build=True)

    tallies: dict[Basis, Tally] = Field(default_factory=lambda: dict.fromkeys(ALPHA, Tally()))
    proofs: dict[Basis, float] = Field(default_factory=dict)
    """For each significant basis, the end of its interval nearest to zero when it first excluded zero."""
    verdict: Verdict = "unknown"
    basis: Basis | None = None

    def update_verdict(self) -> None:
        """Brings the verdict up to date with the tallies."""
        for basis in self.tallies:
            self._update_proof(basis)
        self.verdict, self.basis = self._decide()

    def interval(self, basis: Basis) -> tuple[float, float]:
        """Returns the interval for the lift.

        A confidence sequence holds at all times at once, so the bound that gave the verdict can narrow the current one.
        """
        tally = self.tallies[basis]
        low, high = interval(tally, basis)
        proof = self.proofs.get(basis, 0.0)
        if proof > 0 >= low:
            low = min(proof, tally.lift)
        if proof < 0 <= high:
            high = max(proof, tally.lift)
        return low, high

    @property
    def is_negligible(self) -> bool:
        measured = [basis for basis in LIVE_BASES if self.tallies[basis].randomised]
        return self.verdict == "unknown" and bool(measured) and all(map(self._is_negligible_on, measured))

    def _update_proof(self, basis: Basis) -> None:
        tally = self.tallies[basis]
        if proof := self.proofs.get(basis):
            if proof * tally.score > 0 and abs(tally.score) > _HYSTERESIS * boundary(max(tally.variance, 0.0), basis):
                return
            del self.proofs[basis]
        if sign := direction(tally, basis):
            self.proofs[basis] = interval(tally, basis)[sign < 0]

    def _decide(self) -> tuple[Verdict, Basis | None]:
        for basis in ALPHA:
            proof = self.proofs.get(basis)
            if not proof or (basis == "replay" and self._is_negligible_on("success")):
                continue
            support = self.tallies["success"].z_score * (1 if proof > 0 else -1)
            if support > -(_REVOKE_Z_SCORE if basis == self.basis else VETO_Z_SCORE):
                return "helps" if proof > 0 else "hurts", basis
        return "unknown", None

    def _is_negligible_on(self, basis: Basis) -> bool:
        # The margin is wider below zero, where a mistake only gives the wrong reason for retiring.
        tally, lower, upper = self.tallies[basis], -2 * NEGLIGIBLE_LIFT, NEGLIGIBLE_LIFT
        within = lower < tally.lift < upper and rules_out(tally, upper, basis) and rules_out(tally, lower, basis)
        return within and tally.z_score < VETO_Z_SCORE


class Cusum(NamedTuple):
    """A CUSUM (Page, 1954) that notices when a rate has fallen by a quarter, however long it had held."""

    surprise: float = 0.0
    """The cumulative log-likelihood ratio."""
    rate: float = 0.5

    def update(self, event: bool, rate: float, sign: int = 1) -> Cusum:
        """Adds one observation, or with `sign=-1` takes it out. `rate` is the baseline rate of the event."""
        # The baseline is frozen while the sum is above zero, or it would follow the change that it should detect.
        rate = self.rate if self.surprise else rate
        step = log(0.75) if event else log((1 - 0.75 * rate) / (1 - rate))
        return Cusum(max(0.0, self.surprise + sign * step), rate)

    @property
    def alarmed(self) -> bool:
        return self.surprise > _CUSUM_THRESHOLD
