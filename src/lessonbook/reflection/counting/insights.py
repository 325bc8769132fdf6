"""What the counts show, as insights with runs to open and as fixes for the engineer."""

from collections.abc import Sequence

from lessonbook.records import MIN_GROUPS, Improvement, Insight
from lessonbook.reflection.counting.conclusions import EVIDENCE, Conclusions, RemedySummary
from lessonbook.reflection.counting.counts import ALL, CRASH, Counts
from lessonbook.reflection.counting.findings import Load, cost
from lessonbook.reflection.counting.remedies import FALSE_DISCOVERIES, first_tries
from lessonbook.reflection.details import FailureRow, FixDetails
from lessonbook.stats import Rate, discovery_cutoff, fisher
from lessonbook.store import StoredRun
from lessonbook.text.plurals import counted
from lessonbook.text.signatures import split_key

MOST_FAILURES = 15
MOST_CONTRASTS = 5
SMALLEST_GAP = 0.15

_FIXES: dict[str, tuple[float, str, str]] = {
    # The effort, what to do, and how.
    "first": (
        0.2,
        "Have {first} happen before {action}",
        "Say so in the description of {tool}, or make that call in code and give the agent its result.",
    ),
    "argument": (
        0.2,
        "State what {action} expects in {paths}",
        "Put the format in the schema of {tool}, or have it accept the form that the agent sends.",
    ),
    "retry": (
        0.2,
        "Retry {action} in code",
        "Wrap {tool} in a retry with back-off, so that the agent never sees this.",
    ),
    "stop": (
        0.3,
        "Stop the agent from repeating failed {action} calls",
        "Refuse an identical call after a failure, with a message that says what to change.",
    ),
    "rule": (
        0.3,
        "Tell the agent this rule of {action} in advance",
        "Add the rule to the description of {tool}, or compute the argument in code.",
    ),
    "passing": (0.6, "Make {action} more reliable", "Look at the service behind {tool}, and retry in code."),
    "unknown": (
        0.5,
        "Find out why {action} fails",
        "Open the cited runs, and make the error say what to do instead.",
    ),
}


def label(named: str) -> str:
    """An action as people write it: "sql:SELECT" is "sql SELECT"."""
    return "the agent" if named == CRASH else named.replace(":", " ", 1)


class Analysis:
    def __init__(self, counts: Counts, conclusions: Conclusions, load: Load) -> None:
        self.counts = counts
        self.totals = counts.runs[ALL]
        self._conclusions = conclusions
        self._keys = sorted(counts.failures(), key=lambda key: (counts.count_groups(key) < 2, -cost(counts, key), key))
        self._keys = self._keys[:MOST_FAILURES]
        self._weak = self._contrasts()
        cited = {number for subject in (ALL, *self._keys, *self._weak) for number in counts.sample(subject)[:EVIDENCE]}
        self._ids = {stored.seq: stored.run.id for stored in load(cited)}

    def failures(self) -> list[FailureRow]:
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
                cost=round(cost(self.counts, key), 1),
                remedies=[self.grounds(key, remedy) for remedy in self._remedies(key)],
                evidence=self._evidence(key),
            )
            for key in self._keys
        ]

    def insights(self) -> list[Insight]:
        found = [*self._failure_insights(), *self._silent(), *self._weak_spots(), *self._remedy_insights()]
        return sorted(found, key=lambda insight: -insight.importance)

    def improvements(self) -> list[Improvement]:
        found = [self._fix(key) for key in self._keys if self.counts.count_groups(key) >= 2]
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

    def grounds(self, key: str, remedy: RemedySummary) -> str:
        """The counts that a remedy rests on."""
        conclusion = self._conclusions[key]
        shown = f"{remedy.groups} of {counted(conclusion.groups, 'task')} examined"
        if remedy.kind == "first":
            without, with_it = first_tries(self.counts, key, conclusion.action, remedy.first, by_group=False)
            first = label(remedy.first)
            if with_it.share > without.share / 2:  # Then it is calling it on the same thing that matters.
                return f"Calling {first} on the same thing got past it in {shown}."
            text = f"It happens in {without} runs without an earlier {first}"
            text += f", and in {with_it} with one" if with_it.of else ""
            return text + (f"; calling {first} got past it in {shown}." if remedy.seen_to_mend else ".")
        if remedy.kind == "argument" and not remedy.seen_to_mend:
            return f"The calls that work differ in {_paths(remedy)} from those that failed in {shown}."
        if remedy.kind == "argument":
            return f"Changing {_paths(remedy)} mended it in {shown}."
        if remedy.kind == "retry":
            return f"The same call worked when repeated in {shown}."
        if remedy.kind == "stop":
            return f"The same call was repeated in vain in {shown}."
        return f"The tool states this rule in {counted(self.counts.count_groups(key), 'task')}."

    def _remedies(self, key: str) -> list[RemedySummary]:
        return self._conclusions[key].advice if key in self._conclusions else []

    def _evidence(self, subject: str) -> list[str]:
        return [self._ids[number] for number in self.counts.sample(subject)[:EVIDENCE] if number in self._ids]

    def _importance(self, key: str) -> float:
        return min(1.0, cost(self.counts, key) / max(self.totals["calls"], self.totals["runs"]))

    def _failure_insights(self) -> list[Insight]:
        insights = []
        for key in self._keys:
            hits, outcomes = self.counts.runs[key], self.counts.failure_rate(key)
            text = f"{_failure(key)} in {Rate(hits['runs'], self.totals['runs'])} runs"
            text += f" ({counted(self.counts.count_groups(key), 'task')})"
            text += f"; {outcomes.hits:,.0f} of those runs failed." if outcomes.of else "."
            insights.append(
                Insight(
                    description=text, category="failure", importance=self._importance(key), evidence=self._evidence(key)
                )
            )
        return insights

    def _remedy_insights(self) -> list[Insight]:
        return [
            Insight(
                description=f"{_failure(key)}. {self.grounds(key, remedy)}",
                category="remedy",
                importance=self._importance(key),
                evidence=remedy.evidence,
            )
            for key in self._keys
            for remedy in self._remedies(key)
            if remedy.kind != "rule"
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

    def _contrasts(self) -> list[str]:
        """Actions whose runs fail more often than the others. That marks hard tasks; it does not show a cause."""

        def contrast(named: str, by_group: bool) -> tuple[Rate, Rate]:
            inside = self.counts.failure_rate(named, by_group=by_group)
            return inside, self.counts.failure_rate(ALL, by_group=by_group).minus(inside)

        by_run = {named: contrast(named, False) for named in self.counts.actions()}
        cutoff = discovery_cutoff([fisher(*rates) for rates in by_run.values()], FALSE_DISCOVERIES)
        weak = [
            named
            for named, (inside, outside) in by_run.items()
            if inside.share - outside.share >= SMALLEST_GAP
            and inside.of >= self.totals["runs"] / 50
            and fisher(inside, outside) <= cutoff
            and fisher(*contrast(named, True)) <= 2 * FALSE_DISCOVERIES
        ]
        return sorted(weak, key=lambda named: fisher(*by_run[named]))[:MOST_CONTRASTS]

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

    def _fix(self, key: str) -> Improvement:
        conclusion, named = self._conclusions.get(key), split_key(key)[0]
        remedy = next(iter(self._remedies(key)), None)
        kind = remedy.kind if remedy else "passing" if conclusion and conclusion.is_transient else "unknown"
        effort, what, how = _FIXES[kind]
        names = {
            "action": label(named),
            "tool": f"the {named.partition(':')[0]} tool" if named != CRASH else "the task",
            "first": label(remedy.first) if remedy else "",
            "paths": _paths(remedy) if remedy else "",
        }
        return Improvement(
            description=f'{what.format_map(names)}: "{split_key(key)[1] or "no message"}"',
            impact=self._importance(key),
            effort=effort,
            action_items=[how.format_map(names)],
            metadata=FixDetails(title=what.format_map(names), failure=key, evidence=self._evidence(key)).as_dict(),
        )


def trend(recent: Sequence[StoredRun]) -> list[Insight]:
    """A change in the success rate between the older and the newer half of the latest live runs."""
    runs = [stored.run for stored in recent if stored.run.origin == "live" and stored.run.success is not None]
    halves = runs[: len(runs) // 2], runs[len(runs) // 2 :]
    newer, older = (Rate(sum(run.success is False for run in half), len(half)) for half in halves)
    if min(fisher(newer, older), fisher(older, newer)) > 0.01:
        return []
    falls = newer.share > older.share
    return [
        Insight(
            description=f"Success is {'falling' if falls else 'rising'}: the latest runs pass {_passes(newer)} times, "
            f"and those before them {_passes(older)}.",
            category="decline" if falls else "progress",
            importance=abs(newer.share - older.share),
            evidence=[run.id for run in halves[0] if run.success is not falls][:EVIDENCE],
        )
    ]


def _failure(key: str) -> str:
    named, text = split_key(key)
    return f'{label(named)} fails with "{text}"' if text else f"{label(named)} fails without a message"


def _paths(remedy: RemedySummary) -> str:
    return " and ".join(path or "the input" for path in remedy.paths)


def _passes(failures: Rate) -> Rate:
    return Rate(failures.of - failures.hits, failures.of)
