"""What a trial has found, as users read it."""

from collections.abc import Sequence

from pydantic import Field

from lessonbook.records import Record
from lessonbook.store.trials import ExposureRow, RunContribution
from lessonbook.trials.evidence import TrialEvidence, Verdict
from lessonbook.trials.tally import Basis, Tally, direction, interval

_MEASURES: dict[Basis, str] = {
    "success": "success",
    "target": "runs free of its target error",
    "replay": "success in paired replay",
}
_VERDICTS: dict[int, Verdict] = {1: "helps", -1: "hurts", 0: "unknown"}


class Estimate(Record):
    """How much a lesson raises the share of good runs, from -1 to 1. A group of attempts counts as one run."""

    lift: float = 0.0
    low: float = -1.0
    high: float = 1.0
    shown: int = 0
    withheld: int = 0


class Effect(Estimate):
    """What the trial of a lesson's current wording has shown so far. `str(effect)` says it in one line.

    `lift`, `low`, `high`, `shown` and `withheld` repeat the estimate of `basis`.

    Attributes:
        lesson: The lesson's id.
        verdict: "helps", "hurts" or "unknown".
        basis: The measure that the verdict rests on or, without a verdict, the first one that has evidence.
        lift: How much the lesson raises the share of good runs, from -1 to 1.
        low: The lower end of the interval for `lift`, which is valid however often you look.
        high: The upper end of that interval.
        shown: The number of counted runs that saw the lesson. A group of attempts counts as one run.
        withheld: The number of counted runs that it was withheld from.
        success: The estimate for which a good run is one that was reported as a success.
        target: The estimate for which a good run is free of the errors that the lesson is meant to prevent.
        replay: The estimate from practice, where each task is tried with and without the lesson.
        runs_needed: Roughly how many more runs a verdict takes. None if there is one, or if the lesson is not being
            withheld.
        negligible: Whether the lift is known to lie between -10 and +5 points, which retires the lesson.
        rechecking: Whether a proven lesson is on a second trial, because its outcomes have changed.

    Example:
        >>> book = Lessonbook(":memory:", embedder=None)
        >>> point = book.add_lesson("Ask for the receipt.", pinned=False)
        >>> effect = book.effect(point.id)
        >>> effect.verdict, effect.low, effect.high
        ('unknown', -1.0, 1.0)
    """

    lesson: str
    verdict: Verdict = "unknown"
    basis: Basis = "success"
    success: Estimate = Field(default_factory=Estimate)
    target: Estimate | None = None
    replay: Estimate | None = None
    runs_needed: int | None = None
    negligible: bool = False
    rechecking: bool = False

    def __str__(self) -> str:
        counts = f"{self.shown:,} shown, {self.withheld:,} withheld"
        if self.basis == "replay":
            counts = f"{self.shown:,} tasks"
        figures = f"{_MEASURES[self.basis]} {_format_points(self.lift, self.low, self.high)}; {counts}"
        if self.verdict == "unknown" and not (self.shown and self.withheld):
            figures = f"nothing to compare yet; {counts}"
        needs = f"; needs about {self.runs_needed:,} more runs with an outcome" if self.runs_needed else ""
        recheck = "; being checked again after a change" if self.rechecking else ""
        return f"{'does next to nothing' if self.negligible else self.verdict}: {figures}{needs}{recheck}"


class BookEffect(Record):
    """What the lessons on trial, proven or since retired added to success, and what all lessons cost."""

    verdict: Verdict = "unknown"
    lift: float = 0.0
    low: float = -1.0
    high: float = 1.0
    runs: int = 0
    """The number of runs behind the lift: those with an outcome, from which a lesson could have been withheld."""
    prompt_tokens: int = 0
    tokens_per_run: float = 0.0
    """The mean over the runs that a lesson fitted."""

    def __str__(self) -> str:
        found = f"success {_format_points(self.lift, self.low, self.high)} over {self.runs:,} runs"
        cost = f"{self.tokens_per_run:.0f} prompt tokens a run"
        return f"{self.verdict}: {found if self.runs else 'no run with an outcome has been in a trial'}; {cost}"


def effect_of(lesson: str, evidence: TrialEvidence, runs_needed: int | None = None, rechecking: bool = False) -> Effect:
    estimates = {basis: _estimate(evidence, basis) for basis, tally in evidence.tallies.items() if tally.runs}
    basis = evidence.basis or next(iter(estimates), "success")
    return Effect(
        **dict(estimates.get(basis, Estimate())),
        lesson=lesson,
        verdict=evidence.verdict,
        basis=basis,
        success=estimates.get("success", Estimate()),
        target=estimates.get("target"),
        replay=estimates.get("replay"),
        runs_needed=runs_needed,
        negligible=evidence.is_negligible,
        rechecking=rechecking,
    )


def run_contribution(entries: Sequence[ExposureRow]) -> RunContribution:
    """Returns a run's contribution to the lift of the whole book.

    It is a doubly robust estimate: what its lessons were expected to add, plus its residual weighted by the inverse
    probability of its draws.
    """
    drawn = [entry for entry in entries if entry.counted and 0 < entry.probability < 1]
    expected = correction = variance = spread = 0.0
    for entry in drawn:
        centered_assignment, odds = entry.shown - entry.probability, entry.probability / (1 - entry.probability)
        residual = bool(entry.success) - entry.expected_success - entry.expected_lift * centered_assignment
        expected += entry.probability * entry.expected_lift
        correction += centered_assignment / (1 - entry.probability) * residual
        variance += odds * residual**2
        spread += odds
    return (
        RunContribution(expected + correction, (correction**2 + 2 * variance) / 3, spread)
        if drawn
        else RunContribution()
    )


def book_effect(sums: tuple[int, float, float, float], eligible_runs: int, tokens: int) -> BookEffect:
    runs, score, variance, spread = sums
    scale = 0.1  # To the size of one lesson's scores, which the boundary is tuned for.
    tally = Tally(score * scale, runs * scale, variance * scale**2, spread * scale**2)
    low, high = interval(tally, "success")
    return BookEffect(
        verdict=_VERDICTS[direction(tally, "success")],
        lift=tally.lift,
        low=low,
        high=high,
        runs=runs,
        prompt_tokens=tokens,
        tokens_per_run=tokens / eligible_runs if eligible_runs else 0.0,
    )


def _estimate(evidence: TrialEvidence, basis: Basis) -> Estimate:
    tally = evidence.tallies[basis]
    low, high = evidence.interval(basis)
    return Estimate(lift=tally.lift, low=low, high=high, shown=tally.shown, withheld=tally.withheld)


def _format_points(lift: float, low: float, high: float) -> str:
    return f"{lift * 100:+.0f} points ({low * 100:+.1f} to {high * 100:+.1f})"
