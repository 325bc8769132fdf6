"""What the counts show, as insights with runs to open and as fixes for the engineer."""

from collections.abc import Mapping

from lessonbook.records import MIN_GROUPS, Improvement, Insight
from lessonbook.reflection.counting.conclusions import EVIDENCE, Conclusions, RemedySummary
from lessonbook.reflection.counting.counts import ALL, LOOP, Counts
from lessonbook.reflection.counting.history import Load
from lessonbook.reflection.counting.ranking import costs
from lessonbook.reflection.counting.remedies.base import Fix
from lessonbook.reflection.details import FailureRow, FixDetails, RemedyRow
from lessonbook.stats import Rate, discovery_cutoff, fisher
from lessonbook.store.failures import failure_kind
from lessonbook.text.plurals import counted
from lessonbook.text.shell_errors import FAILED_TEST
from lessonbook.text.signatures import label, split_key

MAX_FAILURES = 15
"""Those that get insights and fixes."""
MAX_FAILURE_ROWS = 100
MAX_WEAK_SPOTS = 5
MAX_LOOPS = 3
FALSE_DISCOVERIES = 0.05
MIN_GAP = 0.15

_OUTAGE = Fix("Make {action} more reliable", "Look at the service behind it, and retry in code.", effort=0.6)
_UNEXPLAINED = Fix(
    "Find out why {action} fails", "Open the cited runs, and make the error say what to do instead.", 0.5
)


class Analysis:
    def __init__(self, counts: Counts, conclusions: Conclusions, load: Load, public: Mapping[str, str]) -> None:
        self._kinds: dict[str, list[str]] = {}
        for key, shown in public.items():
            self._kinds.setdefault(shown, []).append(failure_kind(key))
        self.counts = counts
        self.totals = counts.runs[ALL]
        self._conclusions = conclusions
        self._all_remedies = [remedy for conclusion in conclusions.values() for remedy in conclusion.remedies]
        self._contrasts = [remedy for remedy in self._all_remedies if not remedy.keys]
        self._costs = costs(counts)
        loops = [subject for subject in counts.loops() if counts.count_groups(subject) > 1]
        self._loops = sorted(loops, key=lambda subject: -counts.runs[subject]["repeats"])[:MAX_LOOPS]
        keys = sorted(counts.failures(), key=lambda key: (counts.count_groups(key) < 2, -self._costs[key], key))
        # A test that fails is doing its job.
        self.failure_keys = [key for key in keys if split_key(key)[1] != FAILED_TEST]
        self._keys = self.failure_keys[:MAX_FAILURES]
        self._weak = self._weak_actions()
        cited = {
            number
            for subject in (ALL, *self._keys, *self._weak, *self._loops)
            for number in counts.sample(subject)[:EVIDENCE]
        }
        self._ids = {stored.seq: stored.run.id for stored in load(cited)}

    def failures(self, limit: int = MAX_FAILURE_ROWS) -> list[FailureRow]:
        """A row for each of the costliest failures."""
        return [
            FailureRow(
                key=key,
                action=label(split_key(key)[0]),
                error=split_key(key)[1],
                runs=self.counts.runs[key]["runs"],
                groups=self.counts.count_groups(key),
                calls=self.counts.runs[key]["errors"],
                failed_runs=self.counts.runs[key]["failed"],
                cost=round(self._costs[key], 1),
                tokens=self.counts.runs[key]["tokens"] or None,
                dollars=self.counts.runs[key]["microdollars"] / 1e6 or None,
                remedies=[remedy.grounds for remedy in self._remedies(key)],
                evidence=self._evidence(key),
                taught=[
                    RemedyRow(grounds=one.grounds, evidence=one.evidence, lesson=one.lesson)
                    for one in self._remedies(key)
                ],
                kinds=self._kinds[key],
            )
            for key in self.failure_keys[:limit]
        ]

    def insights(self) -> list[Insight]:
        found = [*self._failure_insights(), *self._silent(), *self._weak_spots(), *self._remedy_insights()]
        found += self._loop_insights()
        found += [
            Insight(
                description=one.grounds,
                category="risky call",
                importance=self._contrast_impact(one),
                evidence=one.evidence,
            )
            for one in self._contrasts
        ]
        return sorted(found, key=lambda insight: -insight.importance)

    def improvements(self) -> list[Improvement]:
        found = [self._fix(key) for key in self._keys if self.counts.count_groups(key) >= 2]
        found += map(self._loop_fix, self._loops)
        found += [_improvement(one.fix, self._contrast_impact(one), one.evidence) for one in self._contrasts]
        if self.totals["unknown"] > self.totals["runs"] / 2:
            found.append(
                Improvement(
                    description=f"Report outcomes: {Rate(self.totals['unknown'], self.totals['runs'])} runs have none",
                    impact=0.5 * self.totals["unknown"] / self.totals["runs"],
                    effort=0.3,
                    action_items=["Pass success= to run.finish, or call book.feedback when the outcome is known."],
                )
            )
        if self.totals["silent"] >= MIN_GROUPS:
            found.append(
                Improvement(
                    description=f"Find out why {counted(self.totals['silent'], 'run')} failed without any tool error",
                    impact=self.totals["silent"] / self.totals["runs"],
                    effort=0.6,
                    action_items=["Reflect with an LLM, or read the cited runs beside runs that passed."],
                    metadata=FixDetails(evidence=self._evidence(ALL), needs_model=True).as_dict(),
                )
            )
        return found

    def _remedies(self, key: str) -> list[RemedySummary]:
        return [remedy for remedy in self._all_remedies if key in remedy.keys]

    def _evidence(self, subject: str) -> list[str]:
        """For a failure with a remedy, runs that show the remedy. The latest may have got round it wrongly."""
        latest = [self._ids[number] for number in self.counts.sample(subject)[:EVIDENCE] if number in self._ids]
        remedies = self._remedies(subject) if subject else []
        return next((one.evidence for one in remedies if {*one.keys} == {subject}), latest)

    def _importance(self, key: str) -> float:
        return self._share(self._costs[key])

    def _share(self, calls: float) -> float:
        return min(1.0, calls / max(self.totals["calls"], self.totals["runs"]))

    def _failure_insights(self) -> list[Insight]:
        insights = []
        for row in self.failures(MAX_FAILURES):
            outcomes = self.counts.failure_rate(key := row.key)
            text = f"{_failure(key)} in {Rate(row.runs, self.totals['runs'])} runs"
            text += f" ({counted(self.counts.count_groups(key), 'task')})"
            text += f"; {outcomes.hits:,.0f} of those runs failed." if outcomes.of else "."
            text += row.spent and f" The failed calls took {row.spent}."
            insights.append(
                Insight(
                    description=text, category="failure", importance=self._importance(key), evidence=self._evidence(key)
                )
            )
        return insights

    def _remedy_insights(self) -> list[Insight]:
        return [
            Insight(
                description=f"{_failure(key)}. {remedy.grounds}",
                category="remedy",
                importance=self._importance(key),
                evidence=remedy.evidence,
            )
            for key in self._keys
            for remedy in self._remedies(key)
        ]

    def _silent(self) -> list[Insight]:
        if not self.totals["silent"]:
            return []
        return [
            Insight(
                description=f"{Rate(self.totals['silent'], self.totals['failed'])} failed runs had no tool error.",
                category="silent failure",
                importance=self.totals["silent"] / self.totals["runs"],
                evidence=self._evidence(ALL),
            )
        ]

    def _weak_actions(self) -> list[str]:
        """Actions whose runs fail more often than the others. That marks hard tasks; it does not show a cause."""

        def contrast(named: str, by_group: bool) -> tuple[Rate, Rate]:
            inside = self.counts.failure_rate(named, by_group=by_group)
            return inside, self.counts.failure_rate(ALL, by_group=by_group).minus(inside)

        by_run = {named: contrast(named, False) for named in self.counts.actions()}
        cutoff = discovery_cutoff([fisher(*rates) for rates in by_run.values()], FALSE_DISCOVERIES)
        weak = [
            named
            for named, (inside, outside) in by_run.items()
            if inside.share - outside.share >= MIN_GAP
            and inside.of >= self.totals["runs"] / 50
            and fisher(inside, outside) <= cutoff
            and fisher(*contrast(named, True)) <= 2 * FALSE_DISCOVERIES
        ]
        return sorted(weak, key=lambda named: fisher(*by_run[named]))[:MAX_WEAK_SPOTS]

    def _weak_spots(self) -> list[Insight]:
        insights = []
        for named in self._weak:
            inside = self.counts.failure_rate(named)
            outside = self.counts.failure_rate(ALL).minus(inside)
            insights.append(
                Insight(
                    description=f"Runs that call {label(named)} pass {_passes(inside)} times, against "
                    f"{_passes(outside)} for the rest. That marks hard tasks, and need not be their cause.",
                    category="weak spot",
                    importance=max(0.0, inside.share - outside.share) * inside.of / self.totals["runs"],
                    evidence=self._evidence(named),
                )
            )
        return insights

    def _loop_insights(self) -> list[Insight]:
        insights = []
        for subject in self._loops:
            found, outcomes = self.counts.runs[subject], self.counts.failure_rate(subject)
            text = f"The agent calls {label(subject.removeprefix(LOOP))} in a loop in "
            text += f"{Rate(found['runs'], self.totals['runs'])} runs: {counted(found['repeats'], 'call')} repeated an "
            text += f"earlier one and got the same result, {found['repeats'] / self.totals['calls']:.1%} of all calls"
            text += f"; {outcomes.hits:,.0f} of those runs failed." if outcomes.of else "."
            importance, evidence = self._share(found["repeats"]), self._evidence(subject)
            insights.append(Insight(description=text, category="loop", importance=importance, evidence=evidence))
        return insights

    def _loop_fix(self, subject: str) -> Improvement:
        fix = Fix(
            f"Stop the agent from calling {label(subject.removeprefix(LOOP))} in a loop",
            "End the run, or answer with what to do next, when a call is repeated with the same result.",
            effort=0.3,
        )
        return _improvement(fix, self._share(self.counts.runs[subject]["repeats"]), self._evidence(subject))

    def _contrast_impact(self, remedy: RemedySummary) -> float:
        return min(1.0, remedy.runs / self.totals["runs"])

    def _fix(self, key: str) -> Improvement:
        named, signature = split_key(key)
        is_temporary = any(key in conclusion.temporary for conclusion in self._conclusions.values())
        fix = _OUTAGE if is_temporary else _UNEXPLAINED
        fix = fix._replace(title=fix.title.replace("{action}", label(named)))
        fix = next((remedy.fix for remedy in self._remedies(key)), fix)
        return Improvement(
            description=f'{fix.title}: "{signature or "no message"}"',
            impact=self._importance(key),
            effort=fix.effort,
            action_items=[fix.how],
            metadata=FixDetails(title=fix.title, failure=key, evidence=self._evidence(key)).as_dict(),
        )


def _improvement(fix: Fix, impact: float, evidence: list[str]) -> Improvement:
    details = FixDetails(evidence=evidence).as_dict()
    return Improvement(
        description=fix.title, impact=impact, effort=fix.effort, action_items=[fix.how], metadata=details
    )


def _failure(key: str) -> str:
    named, text = split_key(key)
    return f'{label(named)} fails with "{text}"' if text else f"{label(named)} fails without a message"


def _passes(failures: Rate) -> Rate:
    return Rate(failures.of - failures.hits, failures.of)
