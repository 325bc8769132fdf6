"""What is known of one wording of a lesson, and the verdict that follows from it."""

from math import log
from typing import Literal, NamedTuple

from pydantic import BaseModel, ConfigDict, Field

from lessonbook.trials.tally import RISK, Basis, Tally, boundary, direction, interval, rules_out

Verdict = Literal["helps", "hurts", "unknown"]
LIVE_BASES: tuple[Basis, ...] = ("success", "target")

NEGLIGIBLE = 0.05
"""A lesson that cannot add this much is not worth its place in a prompt."""
GUARD = 1.0
"""No verdict is given on another basis while success leans the other way by this many standard errors."""
_GUARD_ONCE_GIVEN = 2.5
_HOLD = 0.6
"""A score that has crossed the boundary keeps its verdict down to this share of it, so that statuses do not flicker."""
_ALARM = 7.0


class TrialEvidence(BaseModel):
    model_config = ConfigDict(defer_build=True)

    tallies: dict[Basis, Tally] = Field(default_factory=lambda: dict.fromkeys(RISK, Tally()))
    proofs: dict[Basis, float] = Field(default_factory=dict)
    """The end of the interval that was nearest to zero when it first excluded zero."""
    verdict: Verdict = "unknown"
    basis: Basis | None = None

    def weigh(self) -> None:
        """Brings the verdict up to date with the tallies."""
        for basis in self.tallies:
            self._prove(basis)
        self.verdict, self.basis = self._decide()

    def interval(self, basis: Basis) -> tuple[float, float]:
        """The intervals of all moments hold together, so the one that gave the proof narrows today's."""
        tally = self.tallies[basis]
        low, high = interval(tally, basis)
        proof = self.proofs.get(basis, 0.0)
        if proof > 0 >= low:
            low = min(proof, tally.lift)
        if proof < 0 <= high:
            high = max(proof, tally.lift)
        return low, high

    @property
    def does_nothing(self) -> bool:
        measured = [basis for basis in LIVE_BASES if self.tallies[basis].randomised]
        return self.verdict == "unknown" and bool(measured) and all(map(self._negligible, measured))

    def _prove(self, basis: Basis) -> None:
        tally = self.tallies[basis]
        if proof := self.proofs.get(basis):
            if proof * tally.score > 0 and abs(tally.score) > _HOLD * boundary(max(tally.variance, 0.0), basis):
                return
            del self.proofs[basis]
        if sign := direction(tally, basis):
            self.proofs[basis] = interval(tally, basis)[sign < 0]

    def _decide(self) -> tuple[Verdict, Basis | None]:
        for basis in RISK:
            proof = self.proofs.get(basis)
            if not proof or (basis == "replay" and self._negligible("success")):
                continue
            support = self.tallies["success"].z_score * (1 if proof > 0 else -1)
            if support > -(_GUARD_ONCE_GIVEN if basis == self.basis else GUARD):
                return "helps" if proof > 0 else "hurts", basis
        return "unknown", None

    def _negligible(self, basis: Basis) -> bool:
        # The margin is wider below zero, where a mistake only gives the wrong reason for retiring.
        tally, least, most = self.tallies[basis], -2 * NEGLIGIBLE, NEGLIGIBLE
        within = least < tally.lift < most and rules_out(tally, most, basis) and rules_out(tally, least, basis)
        return within and tally.z_score < GUARD


class Cusum(NamedTuple):
    """A CUSUM (Page, 1954) that notices when a rate has fallen by a quarter, however long it had held."""

    surprise: float = 0.0
    rate: float = 0.5

    def see(self, event: bool, rate: float, sign: int = 1) -> "Cusum":
        # The rate is held while surprise builds up, or it would follow the change that it should show.
        rate = self.rate if self.surprise else rate
        step = log(0.75) if event else log((1 - 0.75 * rate) / (1 - rate))
        return Cusum(max(0.0, self.surprise + sign * step), rate)

    @property
    def alarmed(self) -> bool:
        return self.surprise > _ALARM
