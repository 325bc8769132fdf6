"""How often to show a lesson. These choices set what a trial costs; the test is valid whatever they are."""

from math import ceil, floor, log10, sqrt
from statistics import NormalDist

from lessonbook.trials.evidence import GUARD, LIVE_BASES, NEGLIGIBLE, TrialEvidence
from lessonbook.trials.tally import Tally, boundary

UNTRIED = 0.8
LEAST = 0.03
"""Until a lesson is retired, it is shown, and withheld, at least this often."""
_BRISK = 0.25
_BRISK_ON_TARGET = 0.3
_TARGET_WEIGHT = 15.0
_PATIENCE = 200
_PRIOR_LIFT, _PRIOR_SPREAD = 0.04, 0.25
_BOLDNESS = 2.0
_NORMAL = NormalDist()


def chance(evidence: TrialEvidence, runs: int) -> float:
    """The probability of showing a lesson that has been eligible for this many runs."""
    success, target = evidence.tallies["success"], evidence.tallies["target"]
    if evidence.verdict == "helps":
        return 1 - (_BRISK if success.z_score < -GUARD else LEAST)
    measured = [_guess(tally) for tally in (success, target) if tally.runs]
    if not measured:
        # Outcomes may be on their way. If none comes, withholding teaches nothing.
        return UNTRIED if runs < _PATIENCE else 1 - LEAST
    belief = sum(_belief(lift, precision) for lift, precision in measured) / sqrt(len(measured))
    # A large effect is near its verdict, so both sides get enough runs to reach it.
    clear = max(abs(lift) - 2 / sqrt(precision) if precision else 0.0 for lift, precision in measured)
    least = max(LEAST, min(_BRISK, 1.5 * clear))
    if target.runs and target.spread < _TARGET_WEIGHT:
        least = _BRISK_ON_TARGET  # Effects on a target error tend to be large.
    return max(least, min(1 - least, _NORMAL.cdf(_BOLDNESS * belief)))


def runs_needed(evidence: TrialEvidence, probability: float) -> int | None:
    """Roughly how many more runs a verdict takes at this probability, if the lift is what it seems."""
    if not 0 < probability < 1:
        return None
    needs = []
    for basis in [basis for basis in LIVE_BASES if evidence.tallies[basis].runs] or LIVE_BASES[:1]:
        tally = evidence.tallies[basis]
        # A few runs say little about the lift, so it starts from a middling one.
        lift = max(NEGLIGIBLE, (abs(tally.score) + 0.2 * 2) / (tally.weight + 2))
        noise = (tally.variance + 0.25) / (tally.weight + 1)
        weight = tally.weight + 1
        for _ in range(10):
            weight = boundary(noise * weight, basis) / lift
        needs.append((weight - tally.weight) / (probability * (1 - probability)))
    runs = max(10, ceil(min(needs)))
    return round(runs, 1 - floor(log10(runs)))


def _belief(lift: float, precision: float) -> float:
    """The posterior lift in standard deviations, from a vague prior that slightly favours the lesson."""
    prior = 1 / _PRIOR_SPREAD**2
    return (lift * precision + _PRIOR_LIFT * prior) / sqrt(precision + prior)


def _guess(tally: Tally) -> tuple[float, float]:
    """The lift and its precision.

    The plain difference of rates learns from every run, even at lopsided odds, but drift can fool it. So it gives
    way to the randomised estimate as that gathers weight.
    """
    if not (tally.shown and tally.withheld):
        return 0.0, 0.0
    plain = tally.good_shown / tally.shown - tally.good_withheld / tally.withheld
    trust = tally.weight / (tally.weight + 30)
    weight = (1 - trust) * tally.shown * tally.withheld / tally.runs + trust * tally.weight
    return (1 - trust) * plain + trust * tally.lift, weight / (tally.rate * (1 - tally.rate))
