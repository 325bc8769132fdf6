"""Counts over every run, which can be added to and taken from without reading the other runs again."""

from collections import Counter, defaultdict
from collections.abc import Iterable, Mapping, Sequence
from typing import NamedTuple

import orjson

from lessonbook.records import Experience, Step, as_text
from lessonbook.records import digest as hash_of
from lessonbook.records.lessons import is_in_project, repository_in
from lessonbook.reflection.counting.context_fields import hashed_context
from lessonbook.stats import Rate
from lessonbook.text.directives import Directive, directives
from lessonbook.text.signatures import CRASH, action, failure_key, is_shell

ALL = ""
"""The subject of the counts that cover all runs. The other subjects are actions, failure keys and loops."""
LOOP = "(a loop) "
"""Put before an action, the subject that counts the runs which called it in a loop."""
REPOSITORY = "(in) "
"""Put before a repository's key, the subject that counts its runs."""
MIN_LOOP_CALLS = 3
RUNS_PER_GROUP = 16
"""How many of a group's latest runs share its weight."""
GROUP_WEIGHT = 720720
"""It divides evenly by each number up to `RUNS_PER_GROUP`, so that weights stay whole numbers."""
SAMPLED_GROUPS = 40
"""For each subject, the latest run of this many groups is remembered."""
MAX_SUBJECTS = 2000
_VERSION = 2
"""It changes with the way that failures are named. Runs that were counted in another way are counted again."""
_AMOUNTS = ("milliseconds", "tokens", "microdollars")
_MAX_AMOUNT = 2**36
"""Of one run's time, tokens or money, so that a damaged figure cannot take a sum past what JSON holds."""


class RunDigest(NamedTuple):
    """All that counting needs of a run."""

    group: str
    success: bool | None
    judged: bool
    milliseconds: int | None
    tokens: int | None
    crash: str | None
    steps: list[tuple[str, str | None]]
    """Each step's action, and its failure key if it failed."""
    loops: Mapping[str, int] = {}
    """For each action that was called in a loop, the number of calls that repeated an earlier one."""
    cost: float | None = None
    started: float = 0.0
    is_practice: bool = False
    context: Mapping[str, str] = {}
    repository: str | None = None
    """Its `repository_key`."""
    spent: Mapping[str, Sequence[int]] = {}
    """For each failure, the tokens and the millionths of a dollar that its calls took."""
    has_directive: bool = False

    @classmethod
    def of(cls, run: Experience) -> RunDigest:
        steps = [(named := action(step), failure_key(step, named)) for step in run.steps]
        crash = failure_key(Step(tool=CRASH, error=run.error)) if run.error else None
        milliseconds = None if run.duration is None else round(run.duration.total_seconds() * 1000)
        milliseconds, tokens = (amount and _bounded(amount) for amount in (milliseconds, run.tokens))
        loops = _loops(run.steps, [named for named, _ in steps])
        return cls(
            *(run.group_key, run.success, run.judged, milliseconds, tokens, crash, steps, loops),
            cost=run.cost,
            started=run.timestamp.timestamp(),
            is_practice=run.origin == "practice",
            context=hashed_context(run),
            repository=repository_key(repository_in(run.context)),
            spent=_spent(run.steps, [key for _, key in steps]),
            has_directive=bool(directives_of(run)),
        )

    @property
    def failures(self) -> set[str]:
        return {key for _, key in (*self.steps, (CRASH, self.crash)) if key}

    def dump(self) -> bytes:
        return orjson.dumps(tuple(self))

    @classmethod
    def load(cls, data: bytes) -> RunDigest:
        return cls(*orjson.loads(data))


def directives_of(run: Experience, *, with_task: bool = True) -> list[Directive]:
    """What a developer said of how to work. A customer's wishes, and another agent's, are no rules."""
    if run.context.get("delegated") or not (is_in_project(run.context) or any(map(is_shell, run.steps))):
        return []
    return [one for message in run.user_messages[not with_task :] for one in directives(message)]


def repository_key(name: str | None) -> str | None:
    """A hash, since counts outlast the content of their runs."""
    return name and hash_of(name)[:12]


def _bounded(amount: float) -> int:
    return round(max(0, min(amount, _MAX_AMOUNT)))


def _spent(steps: Sequence[Step], keys: list[str | None]) -> dict[str, Sequence[int]]:
    spent: dict[str, Sequence[int]] = {}
    for step, key in zip(steps, keys, strict=True):
        if key and (step.tokens or step.cost):
            tokens, money = spent.get(key, (0, 0))
            spent[key] = [_bounded(tokens + (step.tokens or 0)), _bounded(money + 1e6 * (step.cost or 0))]
    return spent


def _loops(steps: Sequence[Step], actions: list[str]) -> dict[str, int]:
    """A loop is the same call with the same outcome again and again, with no new kind of call in between."""
    if len(actions) - len(set(actions)) < MIN_LOOP_CALLS - 1:
        return {}
    loops: dict[str, int] = {}
    times: dict[tuple[str, str], tuple[Step, int]] = {}
    for named, step in zip(actions, steps, strict=True):
        earlier, count = times.get(call := (named, as_text(step.arguments)), (None, 0))
        if earlier is None or (earlier.result, earlier.error) != (step.result, step.error):
            # The latest other call may be the second half of a loop of two.
            times, count = dict(list(times.items())[-1:]), 0
        times[call] = step, count + 1
        if count + 1 >= MIN_LOOP_CALLS:
            loops[named] = loops.get(named, 0) + (count if count + 1 == MIN_LOOP_CALLS else 1)
    return loops


Facts = dict[str, dict[str, int]]
"""Named counts, by subject."""


def facts_of(digest: RunDigest) -> Facts:
    """What one run adds to the counts of each subject."""
    outcome = {None: "unknown", True: "passed", False: "failed"}[digest.success]
    facts: Facts = {}
    errors = 0
    for named, key in digest.steps:
        facts.setdefault(named, {"runs": 1, outcome: 1, "calls": 0})["calls"] += 1
        if key is not None:
            facts.setdefault(key, {"runs": 1, outcome: 1, "errors": 0})["errors"] += 1
            errors += 1
    for key, (tokens, money) in digest.spent.items():
        facts[key] |= {"tokens": tokens, "microdollars": money}
    if digest.repository:
        facts[REPOSITORY + digest.repository] = {"runs": 1}
    if digest.crash:
        facts[digest.crash] = {"runs": 1, outcome: 1, "errors": 1}
    for named, repeats in digest.loops.items():
        facts[LOOP + named] = {"runs": 1, outcome: 1, "repeats": repeats}
    clean = not errors and not digest.crash
    facts[ALL] = {
        "runs": 1,
        outcome: 1,
        "judged": int(digest.judged),
        "calls": len(digest.steps),
        "failed calls": errors,
        "troubled": int(not clean),
        "silent": int(clean and digest.success is False),
        "timed": int(digest.milliseconds is not None),
        "milliseconds": digest.milliseconds or 0,
        "metered": int(digest.tokens is not None),
        "tokens": digest.tokens or 0,
        "priced": int(digest.cost is not None),
        "microdollars": _bounded(1e6 * (digest.cost or 0)),
    }
    return facts


class Counts:
    """`runs` counts every run. `groups` gives each group a weight of one, which is what statistical tests need."""

    def __init__(self, data: bytes | None = None) -> None:
        saved = orjson.loads(data) if data else {}
        self.cursor: int = saved["cursor"] if saved.get("version") == _VERSION else 0
        """The scope's last change that has been counted."""
        self.runs = _counters(saved.get("runs", {}))
        self.groups = _counters(saved.get("groups", {}))
        self.latest: dict[str, dict[str, int]] = saved.get("latest", {})
        """For each subject, the number of the latest run in each of its latest groups. For an action, failed runs."""

    @classmethod
    def of(cls, digests: Iterable[RunDigest]) -> Counts:
        counts = cls()
        counts.update({}, dict(enumerate(digests)), {})
        return counts

    def update(
        self, old: Mapping[int, RunDigest], new: Mapping[int, RunDigest], recent: Mapping[int, RunDigest]
    ) -> set[int]:
        """Takes the `old` runs out and puts the `new` ones in, each by run number.

        `recent` holds the runs that share the weights of the groups concerned. Returns those that share them now.
        """
        facts = {number: facts_of(digest) for number, digest in {**recent, **old}.items()}
        for number, digest in old.items():
            self._add(self.runs, facts[number], -1)
            for subject in facts[number]:
                if self.latest.get(subject, {}).get(digest.group) == number:
                    del self.latest[subject][digest.group]
        for numbers in _by_group(recent):
            self._add_group([facts[number] for number in numbers], -1)
        for number, digest in new.items():
            facts[number] = facts_of(digest)
            self._add(self.runs, facts[number], 1)
            self._remember(number, digest, facts[number])
        weighted = _by_group({**{number: recent[number] for number in recent.keys() - old.keys()}, **new})
        for numbers in weighted:
            self._add_group([facts[number] for number in numbers], 1)
        self._evict()
        return {number for numbers in weighted for number in numbers}

    def renamed(self, names: Mapping[str, str]) -> Counts:
        """A copy in which the subjects that get one name are one."""
        other = Counts()
        for subject in self.runs:
            name = names.get(subject, subject)
            other.runs[name].update(self.runs[subject])
            other.groups[name].update(self.groups[subject])
            other.latest.setdefault(name, {}).update(self.latest.get(subject, {}))
        for name, merged in Counter(names.values()).items():
            if merged > 1:  # A run or a group that hit several of them has been counted for each.
                other.runs[name]["runs"] = min(other.runs[name]["runs"], self.runs[ALL]["runs"])
                other.groups[name]["groups"] = 0
        return other

    def failures(self) -> list[str]:
        return [subject for subject, counts in self.runs.items() if counts["errors"]]

    def loops(self) -> list[str]:
        return [subject for subject, counts in self.runs.items() if counts["repeats"]]

    def count_repositories(self) -> int:
        return sum(subject.startswith(REPOSITORY) and counts["runs"] > 0 for subject, counts in self.runs.items())

    def actions(self) -> list[str]:
        """Without the odd calls of a shell or SQL tool whose command was not recognised."""
        named = [subject for subject, counts in self.runs.items() if subject and counts["calls"]]
        general = {subject.partition(":")[0] for subject in named if ":" in subject}
        return [subject for subject in named if subject not in general]

    def count_groups(self, subject: str) -> int:
        return max(self.groups[subject]["groups"], len(self.latest.get(subject, ())))

    def failure_rate(self, subject: str, *, by_group: bool = False) -> Rate:
        """Failed runs among those with an outcome."""
        counts, unit = (self.groups[subject], GROUP_WEIGHT) if by_group else (self.runs[subject], 1)
        return Rate(counts["failed"] / unit, (counts["failed"] + counts["passed"]) / unit)

    def sample(self, subject: str) -> list[int]:
        """Run numbers, newest first."""
        return sorted(self.latest.get(subject, {}).values(), reverse=True)

    def dump(self) -> bytes:
        tables = {"runs": self.runs, "groups": self.groups, "latest": self.latest}
        return orjson.dumps({"version": _VERSION, "cursor": self.cursor, **tables})

    def _add_group(self, members: list[Facts], sign: int) -> None:
        for facts in members:
            self._add(self.groups, facts, sign * GROUP_WEIGHT // len(members))
        for subject in set[str]().union(*members):
            self.groups[subject]["groups"] += sign
            for name in _AMOUNTS:  # Unused, and soon too large when weighted.
                self.groups[subject].pop(name, None)

    @staticmethod
    def _add(table: defaultdict[str, Counter[str]], facts: Facts, weight: int) -> None:
        for subject, counts in facts.items():
            total = table[subject]
            for name, count in counts.items():
                total[name] += count * weight

    def _remember(self, number: int, digest: RunDigest, facts: Facts) -> None:
        for subject, counts in facts.items():
            if "calls" not in counts or (counts["silent"] if subject == ALL else digest.success is False):
                latest = self.latest.setdefault(subject, {})
                latest[digest.group] = max(number, latest.get(digest.group, number))

    def _evict(self) -> None:
        """Past the limit, half of the room goes to the commonest subjects and half to the latest of the others.

        A new failure starts as the rarest of all, and must have time to be counted.
        """
        present = [subject for subject, counts in self.runs.items() if counts["runs"] > 0]
        if len(present) > MAX_SUBJECTS:
            present.sort(key=lambda subject: -self.runs[subject]["runs"])
            common, rest = present[: MAX_SUBJECTS // 2], present[MAX_SUBJECTS // 2 :]
            rest.sort(key=lambda subject: -max(self.latest.get(subject, {}).values(), default=0))
            present = common + rest[: MAX_SUBJECTS // 2]
        self.runs = defaultdict(Counter, {subject: +self.runs[subject] for subject in present})
        self.groups = defaultdict(Counter, {subject: +self.groups[subject] for subject in present})
        self.latest = {
            subject: dict(sorted(latest.items(), key=lambda item: item[1])[-SAMPLED_GROUPS:])
            for subject in present
            if (latest := self.latest.get(subject))
        }


def _counters(saved: Facts) -> defaultdict[str, Counter[str]]:
    return defaultdict(Counter, {subject: Counter(counts) for subject, counts in saved.items()})


def _by_group(digests: Mapping[int, RunDigest]) -> list[list[int]]:
    groups = defaultdict(list)
    for number in sorted(digests):
        groups[digests[number].group].append(number)
    return [numbers[-RUNS_PER_GROUP:] for numbers in groups.values()]
