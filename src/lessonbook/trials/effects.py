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
    """The verdict on a lesson's present wording. The figures at the top are those of `basis`."""

    lesson: str
    verdict: Verdict = "unknown"
    basis: Basis = "success"
    """What the verdict rests on or, without a verdict, the first basis that has evidence."""
    success: Estimate = Field(default_factory=Estimate)
    target: Estimate | None = None
    """On runs that are free of the lesson's target errors, so above zero is good here too."""
    replay: Estimate | None = None
    runs_needed: int | None = None
    """Roughly how many more runs a verdict takes. None if there is one, or if the lesson is not being withheld."""
    negligible: bool = False
    """Whether the lesson is shown to do next to nothing."""
    rechecking: bool = False
    """Whether its runs have started to go differently, so that it is being tried afresh."""

    def __str__(self) -> str:
        counts = f"{self.shown:,} shown, {self.withheld:,} withheld"
        if self.basis == "replay":
            counts = f"{self.shown:,} tasks"
        figures = f"{_MEASURES[self.basis]} {_points(self.lift, self.low, self.high)}; {counts}"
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
    """The runs behind the lift: they have an outcome, and a lesson could have been withheld from them."""
    prompt_tokens: int = 0
    tokens_per_run: float = 0.0
    """The mean over the runs that a lesson fitted."""

    def __str__(self) -> str:
        found = f"success {_points(self.lift, self.low, self.high)} over {self.runs:,} runs"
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
        negligible=evidence.does_nothing,
        rechecking=rechecking,
    )


def part_of(entries: Sequence[ExposureRow]) -> RunContribution:
    """A run scores what its lessons were expected to add, corrected by its surprise over the chance of its draws."""
    drawn = [entry for entry in entries if entry.counted and 0 < entry.probability < 1]
    expected = correction = variance = spread = 0.0
    for entry in drawn:
        luck, odds = entry.shown - entry.probability, entry.probability / (1 - entry.probability)
        surprise = bool(entry.success) - entry.expected_success - entry.expected_lift * luck
        expected += entry.probability * entry.expected_lift
        correction += luck / (1 - entry.probability) * surprise
        variance += odds * surprise**2
        spread += odds
    return (
        RunContribution(expected + correction, (correction**2 + 2 * variance) / 3, spread)
        if drawn
        else RunContribution()
    )


def book_effect(sums: tuple[int, float, float, float], fitted: int, tokens: int) -> BookEffect:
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
        tokens_per_run=tokens / fitted if fitted else 0.0,
    )


def _estimate(evidence: TrialEvidence, basis: Basis) -> Estimate:
    tally = evidence.tallies[basis]
    low, high = evidence.interval(basis)
    return Estimate(lift=tally.lift, low=low, high=high, shown=tally.shown, withheld=tally.withheld)


def _points(lift: float, low: float, high: float) -> str:
    return f"{lift * 100:+.0f} points ({low * 100:+.1f} to {high * 100:+.1f})"
