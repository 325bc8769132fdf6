"""The evidence about one failure: the runs that hit it, and calls of the same tools that worked."""

from collections import defaultdict
from collections.abc import Callable, Iterable, Iterator, Sequence
from dataclasses import dataclass, field
from functools import cached_property, wraps
from typing import Any

from lessonbook.checks import PlannedCall, RunState, compile_check, replay
from lessonbook.privacy import Provenance
from lessonbook.privacy.people import MAX_GROUPS_OF_ONE_PERSON
from lessonbook.privacy.tokens import tokens
from lessonbook.records import MIN_GROUPS, Step, as_text
from lessonbook.reflection.counting.counts import RunDigest
from lessonbook.reflection.counting.episodes import Episode
from lessonbook.reflection.counting.history import RunHistory
from lessonbook.store import StoredRun
from lessonbook.text.signatures import CRASH, REPLY, is_shell, split_key
from lessonbook.text.words import mostly_chinese

MAX_FAILING_RUNS = 100
MAX_WORKING_RUNS = 100
MAX_WORKING_CALLS = 300
MAX_FAILED_CALLS_PER_RUN = 4
MAX_WORKING_CALLS_PER_RUN = 8
MAX_NAMED_ACTIONS = 4
MAX_QUOTED_RUNS = MAX_GROUPS_OF_ONE_PERSON + 2


@dataclass(eq=False)
class PastCall:
    """A call that was made, and what the run knew just before it."""

    stored: StoredRun
    group: str
    step: Step
    planned: PlannedCall
    _verdicts: dict[str, bool | None] = field(default_factory=dict)
    found: dict[object, Any] = field(default_factory=dict)
    """What `once_per_call` keeps."""

    @property
    def state(self) -> RunState:
        return self.planned.state

    def verdict(self, check: str) -> bool | None:
        """None if the check hits an error, as when the run has not looked up its record."""
        if check not in self._verdicts:
            found = self.planned.evaluate(compile_check(check))
            self._verdicts[check] = found if isinstance(found, bool) else None
        return self._verdicts[check]

    def fires(self, check: str) -> bool:
        return self.verdict(check) is True


def once_per_call[Item](find: Callable[[PastCall], Iterable[Item]]) -> Callable[[PastCall], list[Item]]:
    """Keeps what a function finds in a call, since every kind of condition asks for it."""

    @wraps(find)
    def kept(call: PastCall) -> list[Item]:
        if find not in call.found:
            call.found[find] = list(find(call))
        items: list[Item] = call.found[find]
        return items

    return kept


def past_calls(stored: StoredRun, group: str, indexes: Iterable[int]) -> Iterator[PastCall]:
    wanted = set(indexes)
    for index, (step, state) in zip(range(max(wanted, default=-1) + 1), replay(stored.run), strict=False):
        if index in wanted:
            yield PastCall(stored, group, step, PlannedCall(step.tool, step.arguments, state.snapshot()))


class CallSample:
    """Calls of some actions that went wrong, and calls that did not. Conditions are proposed from these."""

    actions: list[str]
    failed: list[PastCall]
    working: list[PastCall]
    is_chinese: bool

    def say(self, english: str, chinese: str) -> str:
        """Lessons are written in the language of most of their tasks."""
        return chinese if self.is_chinese else english

    def quoted(self, text: str) -> str:
        return self.say(f'"{text}"', f"“{text}”")

    @property
    def tools(self) -> list[str]:
        return sorted({named.partition(":")[0] for named in self.actions} - {CRASH, REPLY})

    @property
    def name(self) -> str:
        """The actions as a lesson names them."""
        names = list(map(self.name_of, self.actions))
        if len(names) > MAX_NAMED_ACTIONS:
            names[MAX_NAMED_ACTIONS - 1 :] = [self.say("similar", "类似工具")]
        return self.say(" or ", " 或 ").join(filter(None, [self.say(", ", "、").join(names[:-1]), names[-1]]))

    def name_of(self, named: str) -> str:
        tool, _, command = named.partition(":")
        return self.say(f"{command} ({tool} tool)", f"{tool} 工具的 {command}") if command else tool


class FailureSample(CallSample):
    """`keys` are the failures, which share an error. `episodes` has one for each run that hit one, newest first."""

    def __init__(self, history: RunHistory, episodes: Sequence[Episode]) -> None:
        self.history = history
        self.episodes = list(episodes)
        self.keys = sorted({episode.key for episode in episodes})
        self.actions = sorted({split_key(key)[0] for key in self.keys})
        self.is_chinese = mostly_chinese(episode.run.request for episode in episodes)

    @classmethod
    def of(cls, history: RunHistory, keys: Sequence[str]) -> FailureSample | None:
        """None if the runs have all been trimmed."""
        keys = sorted(keys, key=lambda key: -max(history.counts.sample(key), default=0))[:MAX_FAILING_RUNS]
        wanted = set(keys)
        numbers = history.numbers(lambda digest: any(key in wanted for _, key in digest.steps), MAX_FAILING_RUNS)
        # A rare key, or one that has not struck lately, must have its own runs too.
        share = max(MIN_GROUPS, MAX_FAILING_RUNS // len(keys))
        runs = history.runs({*numbers, *(number for key in keys for number in history.counts.sample(key)[:share])})
        digests = [(stored, history.digest(stored)) for stored in runs]
        found = (Episode.find(stored, digest, key) for stored, digest in digests for key in keys)
        episodes = [episode for episode in found if episode]
        return cls(history, episodes) if episodes else None

    @cached_property
    def is_shell(self) -> bool:
        return all(is_shell(episode.failed) for episode in self.episodes)

    def covers(self, named: str) -> bool:
        """Whether it is one of the sample's actions. A shell's failure is of all the tool's commands."""
        return named in self.actions or (self.is_shell and named.partition(":")[0] in self.actions)

    def split(self, by: Callable[[Episode], object]) -> list[FailureSample]:
        parts = defaultdict(list)
        for episode in self.episodes:
            parts[by(episode)].append(episode)
        return [FailureSample(self.history, episodes) for episodes in parts.values()]

    @cached_property
    def by_group(self) -> list[Episode]:
        """One episode for each group, newest first: one whose call worked in the end, if the group has one."""
        return one_per_group(sorted(self.episodes, key=lambda episode: episode.fix is None))

    @property
    def min_groups(self) -> int:
        """The groups that a remedy needs to be stored. One task that fails over and over gives a pending lesson."""
        return min(2, len(self.by_group))

    @cached_property
    def has_several_people(self) -> bool:
        """Whether enough different people hit the failure that what their errors share is nobody's own."""
        return self.provenance.are_several_people(episode.run for episode in self.episodes)

    @cached_property
    def provenance(self) -> Provenance:
        return self.history.provenance(episode.stored for episode in self.by_group[:MAX_QUOTED_RUNS])

    def may_name(self, names: str) -> bool:
        """Whether these names of arguments and fields are the developer's. A key can be somebody's name too."""
        return all(map(self.provenance.is_named, tokens(names)))

    @property
    def signature(self) -> str:
        return split_key(self.episodes[0].key)[1]

    @cached_property
    def digests(self) -> dict[int, RunDigest]:
        """Of the sample's own runs and of the latest runs that call one of the actions, oldest first."""
        window = self.history.window.items()
        calling = {number: one for number, one in window if any(self.covers(named) for named, _ in one.steps)}
        return dict(sorted((calling | {one.stored.seq: one.digest for one in self.episodes}).items()))

    @cached_property
    def runs(self) -> list[StoredRun]:
        """The sample's own runs and the latest in which one of the actions worked, newest first."""
        numbers = self.history.numbers(
            lambda digest: any(key is None and self.covers(named) for named, key in digest.steps), MAX_WORKING_RUNS
        )
        own = {episode.stored.seq: episode.stored for episode in self.episodes if episode.action != CRASH}
        every = {stored.seq: stored for stored in self.history.runs(set(numbers) - own.keys())} | own
        return [every[number] for number in sorted(every, reverse=True)]

    @cached_property
    def failed(self) -> list[PastCall]:  # type: ignore[override]
        """The distinct failed calls."""
        calls: list[PastCall] = []
        for episode in self.episodes if self.tools else ():
            first_of_each: dict[str, int] = {}
            for index, (_, key) in enumerate(episode.digest.steps):
                if key == episode.key and len(first_of_each) < MAX_FAILED_CALLS_PER_RUN:
                    first_of_each.setdefault(as_text(episode.run.steps[index].arguments), index)
            calls += past_calls(episode.stored, episode.digest.group, first_of_each.values())
        return calls

    @cached_property
    def working(self) -> list[PastCall]:  # type: ignore[override]
        """Those of the latest runs, and of the failing runs too, so that calls from any period are among them."""
        calls: list[PastCall] = []
        per_run = max(2, min(MAX_WORKING_CALLS_PER_RUN, MAX_WORKING_CALLS // max(1, len(self.runs))))
        for stored in self.runs:
            digest = self.history.digest(stored)
            worked = [at for at, (named, key) in enumerate(digest.steps) if key is None and self.covers(named)]
            worked = [at for at in worked if stored.run.steps[at].error is None]  # Not a search that found nothing.
            calls += past_calls(stored, digest.group, worked[-per_run:])
        return calls

    @cached_property
    def past_the_error(self) -> list[PastCall]:
        """The first retries that met another error in place of this one."""
        calls: list[PastCall] = []
        for episode in self.by_group:
            if (index := episode.cleared) is not None and episode.run.steps[index].error is not None:
                calls += past_calls(episode.stored, episode.digest.group, [index])
        return calls

    def is_precise(self, check: str) -> bool:
        """Whether the check warns of most of the failed calls, and leaves the working ones alone."""
        caught = sum(call.fires(check) for call in self.failed)
        return 2 * caught >= len(self.failed) > 0 and self.false_alarms(check, caught) is not None

    def false_alarms(self, check: str, caught: int) -> list[PastCall] | None:
        """The working calls on which the check fires. None if they are too many beside the calls that it catches."""
        allowed = min(caught // 10, len(self.working) // 50)
        fired = []
        for call in self.working:
            if call.fires(check):
                fired.append(call)
                if len(fired) > allowed:
                    return None
        return fired


def one_per_group(episodes: Iterable[Episode]) -> list[Episode]:
    """The first of these episodes in each group, newest first."""
    first: dict[str, Episode] = {}
    for episode in episodes:
        first.setdefault(episode.digest.group, episode)
    return sorted(first.values(), key=lambda episode: -episode.stored.seq)
