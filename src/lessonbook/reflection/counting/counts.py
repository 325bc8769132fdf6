"""Counts over every run, which can be added to and taken from without reading the other runs again."""

from collections import Counter, defaultdict
from collections.abc import Iterable, Mapping
from itertools import islice
from typing import NamedTuple

import orjson

from lessonbook.records import Experience, Step
from lessonbook.stats import Rate
from lessonbook.text.signatures import action, failure_key

ALL = ""
"""The subject of the counts that cover all runs. The others are actions and failure keys."""
CRASH = "(the run)"
RECENT = 16
"""Runs of a group that stand for it."""
WHOLE = 720720
"""The weight that a group's recent runs share. It divides evenly by each number up to RECENT."""
SAMPLE = 40
"""Groups whose latest run is remembered for each subject."""
MOST_SUBJECTS = 2000
MOST_EARLIER = 30
_LARGEST = 2**36
"""Of one run's milliseconds or tokens, so that a damaged figure cannot take a sum past what JSON holds."""


class RunDigest(NamedTuple):
    """All that counting needs of a run. `steps` holds (action, failure key or None)."""

    group: str
    success: bool | None
    judged: bool
    milliseconds: int | None
    tokens: int | None
    crash: str | None
    steps: list[tuple[str, str | None]]

    @classmethod
    def of(cls, run: Experience) -> "RunDigest":
        steps = [(named := action(step), failure_key(step, named)) for step in run.steps]
        crash = failure_key(Step(tool=CRASH, error=run.error)) if run.error else None
        milliseconds = None if run.duration is None else round(run.duration.total_seconds() * 1000)
        milliseconds, tokens = (amount and max(0, min(amount, _LARGEST)) for amount in (milliseconds, run.tokens))
        return cls(run.group_key, run.success, run.judged, milliseconds, tokens, crash, steps)

    def dump(self) -> bytes:
        return orjson.dumps(tuple(self))

    @classmethod
    def load(cls, data: bytes) -> "RunDigest":
        return cls(*orjson.loads(data))


Facts = dict[str, dict[str, int]]


def after(earlier: str) -> str:
    """The name of the count of runs in which this action had worked before the subject's first try."""
    return f">{earlier}"


def facts_of(trace: RunDigest) -> Facts:
    """What one run adds to the counts of each subject. "opening" is a failure before the action first worked."""
    outcome = {None: "unknown", True: "passed", False: "failed"}[trace.success]
    facts: Facts = {}
    worked: dict[str, str] = {}
    earlier: dict[str, dict[str, int]] = {}
    errors = 0
    for named, key in trace.steps:
        if named not in facts:
            earlier[named] = dict.fromkeys([*islice(reversed(worked.values()), MOST_EARLIER)][::-1], 1)
            facts[named] = {"runs": 1, outcome: 1, "calls": 0, **earlier[named]}
        facts[named]["calls"] += 1
        if key is None:
            worked.setdefault(named, after(named))
            continue
        errors += 1
        if key not in facts:
            opening = {} if named in worked else {"opening": 1, **earlier[named]}
            facts[key] = {"runs": 1, outcome: 1, "errors": 0, **opening}
        facts[key]["errors"] += 1
    if trace.crash:
        facts[trace.crash] = {"runs": 1, outcome: 1, "errors": 1}
    clean = not errors and not trace.crash
    facts[ALL] = {
        "runs": 1,
        outcome: 1,
        "judged": int(trace.judged),
        "calls": len(trace.steps),
        "failed calls": errors,
        "troubled": int(not clean),
        "silent": int(clean and trace.success is False),
        "timed": int(trace.milliseconds is not None),
        "milliseconds": trace.milliseconds or 0,
        "metered": int(trace.tokens is not None),
        "tokens": trace.tokens or 0,
    }
    return facts


class Counts:
    """`runs` counts runs. `groups` gives each group a weight of one, and is what tests use."""

    def __init__(self, data: bytes | None = None) -> None:
        saved = orjson.loads(data) if data else {}
        self.cursor: int = saved.get("cursor", 0)
        self.runs = _counters(saved.get("runs", {}))
        self.groups = _counters(saved.get("groups", {}))
        self.latest: dict[str, dict[str, int]] = saved.get("latest", {})
        """For each subject, the number of the latest run in each of its latest groups. Failed runs, for an action."""

    @classmethod
    def of(cls, traces: Iterable[RunDigest]) -> "Counts":
        counts = cls()
        counts.update({}, dict(enumerate(traces)), {})
        return counts

    def update(
        self, old: Mapping[int, RunDigest], new: Mapping[int, RunDigest], recent: Mapping[int, RunDigest]
    ) -> set[int]:
        """Takes the `old` traces out and puts the `new` ones in, each by run number.

        `recent` holds the traces that have so far stood for the groups concerned. Returns the runs that do now.
        """
        facts = {number: facts_of(trace) for number, trace in {**recent, **old}.items()}
        for number, trace in old.items():
            self._add(self.runs, facts[number], -1)
            for subject in facts[number]:
                if self.latest.get(subject, {}).get(trace.group) == number:
                    del self.latest[subject][trace.group]
        for numbers in _by_group(recent):
            self._add_group([facts[number] for number in numbers], -1)
        for number, trace in new.items():
            facts[number] = facts_of(trace)
            self._add(self.runs, facts[number], 1)
            self._remember(number, trace, facts[number])
        standing = _by_group({**{number: recent[number] for number in recent.keys() - old.keys()}, **new})
        for numbers in standing:
            self._add_group([facts[number] for number in numbers], 1)
        self._tidy()
        return {number for numbers in standing for number in numbers}

    def failures(self) -> list[str]:
        return [subject for subject, counts in self.runs.items() if counts["errors"]]

    def actions(self) -> list[str]:
        """Without the odd calls of a shell or SQL tool whose command was not recognised."""
        named = [subject for subject, counts in self.runs.items() if subject and counts["calls"]]
        general = {subject.partition(":")[0] for subject in named if ":" in subject}
        return [subject for subject in named if subject not in general]

    def count_groups(self, subject: str) -> int:
        return max(self.groups[subject]["groups"], len(self.latest.get(subject, ())))

    def weight(self, subject: str, name: str) -> float:
        return self.groups[subject][name] / WHOLE

    def failure_rate(self, subject: str, *, by_group: bool = False) -> Rate:
        """Failed runs among those with an outcome."""
        counts, unit = (self.groups[subject], WHOLE) if by_group else (self.runs[subject], 1)
        return Rate(counts["failed"] / unit, (counts["failed"] + counts["passed"]) / unit)

    def sample(self, subject: str) -> list[int]:
        """Run numbers, newest first."""
        return sorted(self.latest.get(subject, {}).values(), reverse=True)

    def dump(self) -> bytes:
        return orjson.dumps({"cursor": self.cursor, "runs": self.runs, "groups": self.groups, "latest": self.latest})

    def _add_group(self, members: list[Facts], sign: int) -> None:
        for facts in members:
            self._add(self.groups, facts, sign * WHOLE // len(members))
        del self.groups[ALL]["milliseconds"], self.groups[ALL]["tokens"]  # Unused, and soon too large when weighted.
        for subject in set[str]().union(*members):
            self.groups[subject]["groups"] += sign

    @staticmethod
    def _add(table: defaultdict[str, Counter[str]], facts: Facts, weight: int) -> None:
        for subject, counts in facts.items():
            total = table[subject]
            for name, count in counts.items():
                total[name] += count * weight

    def _remember(self, number: int, trace: RunDigest, facts: Facts) -> None:
        for subject, counts in facts.items():
            if "errors" in counts or (counts["silent"] if subject == ALL else trace.success is False):
                latest = self.latest.setdefault(subject, {})
                latest[trace.group] = max(number, latest.get(trace.group, number))

    def _tidy(self) -> None:
        """Drops what has come to nothing and, past the limit, the oldest of the rarest subjects."""
        present = [subject for subject, counts in self.runs.items() if counts["runs"] > 0]
        if len(present) > MOST_SUBJECTS:
            present = sorted(present, key=lambda subject: self.runs[subject]["runs"])[-MOST_SUBJECTS:]
        self.runs = defaultdict(Counter, {subject: +self.runs[subject] for subject in present})
        self.groups = defaultdict(Counter, {subject: +self.groups[subject] for subject in present})
        self.latest = {
            subject: dict(sorted(latest.items(), key=lambda item: item[1])[-SAMPLE:])
            for subject in present
            if (latest := self.latest.get(subject))
        }


def _counters(saved: Facts) -> defaultdict[str, Counter[str]]:
    return defaultdict(Counter, {subject: Counter(counts) for subject, counts in saved.items()})


def _by_group(traces: Mapping[int, RunDigest]) -> list[list[int]]:
    groups = defaultdict(list)
    for number in sorted(traces):
        groups[traces[number].group].append(number)
    return [numbers[-RECENT:] for numbers in groups.values()]
