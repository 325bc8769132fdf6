"""What a check would have flagged in the stored runs, and whether that bears its lesson out."""

from collections.abc import Collection, Iterable, Sequence
from dataclasses import dataclass, field

from lessonbook.checks.backtest import replay_lesson
from lessonbook.records import MIN_GROUPS, Experience, LearningPoint
from lessonbook.stats import Rate, fisher
from lessonbook.store import StoredRun
from lessonbook.text.signatures import failure_key, is_target, last_unrecovered_failure

MIN_PRECISION = 0.9
"""Of the runs that a check flags, the share that must have failed."""
MAX_BOTHERED_SHARE = 0.2
"""Of the passing runs that call its tools, the share that it may flag."""
MIN_CITED_SHARE = 1 / 3
"""Of the runs that its lesson was written from, the share that it must flag."""
RISK = 0.1


@dataclass
class CheckRecord:
    """Runs are given by their numbers. A passing run is flagged only by a warning of a call that worked."""

    point: LearningPoint
    failed: dict[int, str] = field(default_factory=dict)
    """The failed runs that it flags, each with its group."""
    passed: list[int] = field(default_factory=list)
    """The passing runs that it flags."""
    spared: int = 0
    """The passing runs that call its tools, and that it leaves alone."""
    is_selective: bool = False
    """Whether it lets any call through that worked."""
    others: Rate = field(default_factory=lambda: Rate(0, 0))
    """The failed runs among those that it does not flag."""

    def add(self, stored: StoredRun) -> None:
        run = stored.run
        if run.success is None or run.judged:
            return
        calls = list(replay_lesson(self.point, run))
        self.is_selective |= any(call.verdict is False and not call.failed for call in calls)
        if run.success and any(call.verdict is True and not call.failed for call in calls):
            self.passed.append(stored.seq)
        elif not run.success and any(call.verdict is True for call in calls):
            self.failed[stored.seq] = run.group_key
        else:
            self.spared += bool(calls) and run.success
            self.others = self.others.plus(Rate(not run.success, 1))

    def objection(self, cited: Collection[int] = ()) -> str:
        """Why the check must not be used, or "". `cited` are the runs that its lesson was written from."""
        flagged = len(self.failed) + len(self.passed)
        if not self.failed or len(self.failed.keys() & cited) < MIN_CITED_SHARE * len(cited):
            return "it does not flag the runs that its lesson was written from"
        if self.is_too_broad:
            return f"{len(self.passed):,} of the {flagged:,} runs that it flags passed"
        return "" if self.is_selective else "it flags every call"

    @property
    def is_too_broad(self) -> bool:
        wrong = len(self.passed)
        is_imprecise = len(self.failed) < MIN_PRECISION * (len(self.failed) + wrong)
        return is_imprecise or wrong > MAX_BOTHERED_SHARE * (wrong + self.spared)

    @property
    def is_counterevidence(self) -> bool:
        """Whether most runs that break its lesson passed. Then the lesson is in doubt too, and not only the check."""
        return bool(self.failed) and len(self.passed) > max(len(self.failed), MIN_GROUPS - 1)

    @property
    def is_convincing(self) -> bool:
        """Whether it picks out failed runs, of more than one task, better than chance would."""
        is_enough = len(self.failed) >= MIN_GROUPS and len(set(self.failed.values())) > 1
        flagged = Rate(len(self.failed), len(self.failed) + len(self.passed))
        return is_enough and not self.objection() and fisher(flagged, self.others) <= RISK

    @property
    def is_clean(self) -> bool:
        """Whether it had several chances to flag a passing run, and took none."""
        return not self.objection() and not self.passed and self.spared >= MIN_GROUPS

    @property
    def merit(self) -> int:
        return len(self.failed) - 5 * len(self.passed)


def replay_checks(points: Sequence[LearningPoint], runs: Iterable[StoredRun]) -> list[CheckRecord]:
    """Goes through the runs once, so they need not fit in memory."""
    records = list(map(CheckRecord, points))
    for stored in runs if records else ():
        for record in records:
            record.add(stored)
    return records


def explains(point: LearningPoint, run: Experience) -> bool:
    """Whether the lesson's check accounts for a failed run. An error that the agent got past accounts for nothing."""
    warned = [call for call in replay_lesson(point, run) if call.verdict is True]
    if not warned or (not point.targets and any(not call.failed for call in warned)):
        return bool(warned)
    step = last_unrecovered_failure(run)
    key = step and step.tool in point.tools and failure_key(step)
    return bool(key and (not point.targets or is_target(key, point.targets)) and any(c.is_target for c in warned))
