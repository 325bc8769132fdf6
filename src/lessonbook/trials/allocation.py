"""How often to show a lesson. These choices set what a trial costs; the test is valid whatever they are."""

from math import ceil, floor, log10, sqrt
from statistics import NormalDist

from lessonbook.trials.evidence import NEGLIGIBLE_LIFT, VETO_Z_SCORE, TrialEvidence
from lessonbook.trials.means import saves
from lessonbook.trials.tally import Tally, boundary

INITIAL_PROBABILITY = 0.8
"""The probability of showing a lesson while nothing has been measured."""
MIN_ARM_SHARE = 0.02
"""Until a lesson is retired, it is shown, and withheld, at least this often."""
_LATE_SHOWN_SHARE, _LATE_WITHHELD_SHARE = 0.15, 0.1
"""The same for a trial that drags on. With less, a middling effect would wait thousands of runs for its verdict."""
_LATE_FROM_RUNS, _RUNS_PER_SHARE = 50, 500
"""From the first, the minimum share of each arm rises by one over the second with each run."""
_FAST_ARM_SHARE = 0.25
"""The minimum share of each arm while a verdict is near, or in doubt."""
_TARGET_ARM_SHARE = 0.3
"""The minimum share of each arm until the target tally's `spread` reaches `_TARGET_WARMUP_SPREAD`."""
_TARGET_WARMUP_SPREAD = 15.0
_MAX_RUNS_UNMEASURED = 200
_PRIOR_LIFT, _PRIOR_SD = 0.04, 0.25
_GREEDINESS = 1.5
"""Scales the posterior z-score. At 1 this would be Thompson sampling; more favours the better arm sooner."""
_HARM_Z_SCORE = 2.0
"""A lesson that saves calls or money is mostly shown, until outcomes lean against it by this many standard errors."""
_NORMAL = NormalDist()


def show_probability(evidence: TrialEvidence, runs: int) -> float:
    """Returns the probability of showing a lesson that has been eligible for this many runs."""
    if evidence.verdict == "helps":
        return 1 - (_FAST_ARM_SHARE if evidence.outcome_z_score < -VETO_Z_SCORE else MIN_ARM_SHARE)
    tallies = [evidence.tallies[basis] for basis in evidence.measured]
    if not tallies:
        # Outcomes may be on their way. If none comes, withholding only measures what runs use.
        return INITIAL_PROBABILITY if runs < _MAX_RUNS_UNMEASURED else 1 - MIN_ARM_SHARE
    measured = list(map(_estimate_lift, tallies))
    z_score = sum(_posterior_z(lift, precision) for lift, precision in measured) / sqrt(len(measured))
    probability = _NORMAL.cdf(_GREEDINESS * z_score)
    if probability < INITIAL_PROBABILITY and evidence.outcome_z_score > -_HARM_Z_SCORE and saves(evidence.usage):
        probability = INITIAL_PROBABILITY
    # A large effect is near its verdict, so both arms get enough runs to reach it.
    clear_lift = max(abs(lift) - 2 / sqrt(precision) if precision else 0.0 for lift, precision in measured)
    min_share = max(MIN_ARM_SHARE, min(_FAST_ARM_SHARE, 1.5 * clear_lift))
    target = evidence.tallies["target"]
    if target.runs and target.spread < _TARGET_WARMUP_SPREAD:
        min_share = _TARGET_ARM_SHARE  # Effects on a target error tend to be large.
    late = (max(tally.runs for tally in tallies) - _LATE_FROM_RUNS) / _RUNS_PER_SHARE
    shown, withheld = (max(min_share, min(late, most)) for most in (_LATE_SHOWN_SHARE, _LATE_WITHHELD_SHARE))
    return max(shown, min(1 - withheld, probability))


def runs_needed(evidence: TrialEvidence, probability: float) -> int | None:
    """Estimates how many more runs a verdict takes at this probability, if the lift is what it seems."""
    if not 0 < probability < 1:
        return None
    needs = []
    for basis in evidence.measured or [evidence.outcome_basis]:
        tally = evidence.tallies[basis]
        # A few runs say little about the lift, so it starts from a middling one.
        lift = max(NEGLIGIBLE_LIFT, (abs(tally.score) + 0.2 * 2) / (tally.weight + 2))
        noise = (tally.variance + 0.25) / (tally.weight + 1)
        weight = tally.weight + 1
        for _ in range(10):
            weight = boundary(noise * weight, basis) / lift
        needs.append((weight - tally.weight) / (probability * (1 - probability)))
    runs = max(10, ceil(min(needs)))
    return round(runs, 1 - floor(log10(runs)))


def _posterior_z(lift: float, precision: float) -> float:
    """Returns the posterior lift in standard deviations, from a vague prior that slightly favours the lesson."""
    prior = 1 / _PRIOR_SD**2
    return (lift * precision + _PRIOR_LIFT * prior) / sqrt(precision + prior)


def _estimate_lift(tally: Tally) -> tuple[float, float]:
    """Returns an estimate of the lift, and its precision.

    The plain difference of rates learns from every run, even at lopsided odds, but drift can fool it. So it gives
    way to the randomised estimate as that gathers weight.
    """
    if not (tally.shown and tally.withheld):
        return 0.0, 0.0
    plain = tally.good_shown / tally.shown - tally.good_withheld / tally.withheld
    trust = tally.weight / (tally.weight + 30)
    weight = (1 - trust) * tally.shown * tally.withheld / tally.runs + trust * tally.weight
    return (1 - trust) * plain + trust * tally.lift, weight / (tally.rate * (1 - tally.rate))
