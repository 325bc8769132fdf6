"""What a trial has found, as users read it."""

from collections.abc import Iterator, Mapping

from pydantic import Field

from lessonbook.records import Record
from lessonbook.store.trials import USAGE_COLUMNS
from lessonbook.trials.evidence import TrialEvidence, Verdict, outcome_basis
from lessonbook.trials.means import Arms
from lessonbook.trials.tally import Basis

MEASURES: dict[Basis, str] = {
    "success": "success",
    "failures": "runs without a reported failure",
    "passes": "runs with a reported success",
    "target": "runs free of its target error",
    "replay": "success in paired replay",
}
_MIN_SECONDS = 0.01
"""Runs that take less were not timed while the agent worked."""
_UNITS = {"tool_calls": "tool calls", "tokens": "tokens", "cost": "US dollars", "seconds": "seconds"}


class Estimate(Record):
    """How much a lesson raises the share of good runs, from -1 to 1. A group of attempts counts as one run."""

    lift: float = 0.0
    low: float = -1.0
    high: float = 1.0
    shown: int = 0
    withheld: int = 0


class UsageEffect(Record):
    """How much more a run uses with lessons than without. A saving is below zero.

    Attributes:
        unit: What is counted, such as "tool calls".
        change: The difference between the means of a run.
        low: The lower end of its interval.
        high: The upper end.
        without: The mean of a run without.
    """

    unit: str
    change: float
    low: float
    high: float
    without: float

    @property
    def is_clear(self) -> bool:
        """Whether the interval excludes zero."""
        return self.low > 0 or self.high < 0

    def __str__(self) -> str:
        size = max(abs(self.low), abs(self.high))
        digits = next((digits for digits in range(6) if size * 10**digits >= 10), 6) if size else 0
        change, low, high = (f"{amount:+z,.{digits}f}" for amount in (self.change, self.low, self.high))
        return f"{change} {self.unit} a run ({low} to {high}), from {self.without:,.{digits}f}"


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
        failures: While outcomes are missing, the estimate for which a good run is one without a reported failure.
        passes: Likewise, for which it is one with a reported success.
        missing: The number of runs, or groups, that have no outcome.
        target: The estimate for which a good run is free of the errors that the lesson is meant to prevent.
        replay: The estimate from practice, where each task is tried with and without the lesson.
        runs_needed: Roughly how many more runs a verdict takes. None if there is one, or if the lesson is not being
            withheld.
        usage: Its effect on "tool_calls", "tokens", "cost" and "seconds", for those that enough runs have recorded.
        negligible: Whether the lift is known to be under +5 points, with no saving, which retires the lesson.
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
    failures: Estimate | None = None
    passes: Estimate | None = None
    missing: int = 0
    target: Estimate | None = None
    replay: Estimate | None = None
    runs_needed: int | None = None
    usage: dict[str, UsageEffect] = Field(default_factory=dict)
    negligible: bool = False
    rechecking: bool = False

    def __str__(self) -> str:
        counts = f"{self.shown:,} shown, {self.withheld:,} withheld"
        if self.basis == "replay":
            counts = f"{self.shown:,} tasks"
        figures = f"{MEASURES[self.basis]} {_format_points(self.lift, self.low, self.high)}; {counts}"
        if self.verdict == "unknown" and not (self.shown and self.withheld):
            figures = f"nothing to compare yet; {counts}"
        if self.basis == "success" and self.missing:
            figures += f", {self.missing:,} without an outcome"
        figures += _clear_changes(self.usage)
        needs = f"; needs about {self.runs_needed:,} more runs with an outcome" if self.runs_needed else ""
        recheck = "; being checked again after a change" if self.rechecking else ""
        return f"{'does not help' if self.negligible else self.verdict}: {figures}{needs}{recheck}"


class BookEffect(Record):
    """What the unpinned lessons added, measured against the runs that saw none of them, and what all lessons cost."""

    verdict: Verdict = "unknown"
    basis: Basis = "success"
    lift: float = 0.0
    low: float = -1.0
    high: float = 1.0
    runs: int = 0
    """The number of runs behind the lift: those with an outcome, from which a lesson could have been withheld."""
    withheld: int = 0
    """How many of them saw no unpinned lesson."""
    usage: dict[str, UsageEffect] = Field(default_factory=dict)
    prompt_tokens: int = 0
    tokens_per_run: float = 0.0
    """The mean over the runs that a lesson fitted."""

    def __str__(self) -> str:
        found = f"{MEASURES[self.basis]} {_format_points(self.lift, self.low, self.high)} over {self.runs:,} runs"
        if (self.low, self.high) == (-1, 1):
            found = f"too little to compare yet in {self.runs:,} runs"
        found += f", {self.withheld:,} of them without lessons"
        found = found if self.runs else "no run with an outcome has been in a trial"
        return f"{self.verdict}: {found}{_clear_changes(self.usage)}; {self.tokens_per_run:.0f} prompt tokens a run"


def effect_of(lesson: str, evidence: TrialEvidence, runs_needed: int | None = None, rechecking: bool = False) -> Effect:
    estimates = {basis: _estimate(evidence, basis) for basis in _telling_bases(evidence)}
    basis = evidence.basis or next((basis for basis in (*evidence.measured, *estimates)), "success")
    return Effect(
        **dict(estimates.get(basis, Estimate())),
        lesson=lesson,
        verdict=evidence.verdict,
        basis=basis,
        success=estimates.get("success", Estimate()),
        failures=estimates.get("failures"),
        passes=estimates.get("passes"),
        missing=evidence.missing,
        target=estimates.get("target"),
        replay=estimates.get("replay"),
        runs_needed=runs_needed,
        usage=_usage_effects(evidence.usage),
        negligible=evidence.is_negligible,
        rechecking=rechecking,
    )


def book_effect(sums: Mapping[str, Arms], eligible_runs: int, tokens: int) -> BookEffect:
    """`sums` has, for each measure, the runs that saw a drawn lesson and those that saw none."""
    reported = sums["success"]
    basis = outcome_basis(sums["failures"].runs, reported.runs, reported.shown.mean * reported.runs)
    arms = sums[basis]
    lift, low, high = arms.difference(is_share=True, over_all_runs=True) or (0.0, -1.0, 1.0)
    return BookEffect(
        verdict="helps" if low > 0 else "hurts" if high < 0 else "unknown",
        basis=basis,
        lift=lift,
        low=max(low, -1.0),
        high=min(high, 1.0),
        runs=arms.runs,
        withheld=arms.withheld.n,
        usage=_usage_effects(sums, over_all_runs=True),
        prompt_tokens=tokens,
        tokens_per_run=tokens / eligible_runs if eligible_runs else 0.0,
    )


def _telling_bases(evidence: TrialEvidence) -> Iterator[Basis]:
    """Failures and passes per run only repeat success when no outcome is missing."""
    for basis, tally in evidence.tallies.items():
        is_telling = evidence.missing and tally.varies if basis in ("failures", "passes") else tally.runs
        if is_telling or basis == evidence.basis or basis in evidence.measured:
            yield basis


def _estimate(evidence: TrialEvidence, basis: Basis) -> Estimate:
    tally = evidence.tallies[basis]
    low, high = evidence.interval(basis)
    return Estimate(lift=tally.lift, low=low, high=high, shown=tally.shown, withheld=tally.withheld)


def _usage_effects(sums: Mapping[str, Arms], over_all_runs: bool = False) -> dict[str, UsageEffect]:
    effects = {
        measure: UsageEffect(unit=_UNITS[measure], **found._asdict(), without=arms.withheld.mean)
        for measure in USAGE_COLUMNS
        if (arms := sums.get(measure)) and arms.is_used and (found := arms.difference(over_all_runs=over_all_runs))
    }
    if "seconds" in effects and effects["seconds"].without + max(0, effects["seconds"].change) < _MIN_SECONDS:
        del effects["seconds"]
    return effects


def _clear_changes(usage: Mapping[str, UsageEffect]) -> str:
    return "".join(f"; {effect}" for effect in usage.values() if effect.is_clear)


def _format_points(lift: float, low: float, high: float) -> str:
    return f"{lift * 100:+z.0f} points ({low * 100:+.1f} to {high * 100:+.1f})"
