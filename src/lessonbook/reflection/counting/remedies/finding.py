"""A recurring failure, and a remedy for it."""

import re
from collections.abc import Iterable, Sequence
from dataclasses import dataclass, field
from typing import Literal

from lessonbook.records import Experience, Step
from lessonbook.reflection.counting.arguments import Form
from lessonbook.reflection.counting.episodes import Episode
from lessonbook.store import StoredRun
from lessonbook.text.signatures import action, split_key

TRANSIENT = re.compile(
    r"time[d ]*out|temporar|unavailable|try again|rate.?limit|too many requests|overload|busy|connect|network|"
    r"\bdown\b|offline|outage|maintenance|internal|gateway|reachable|cannot reach|\b(?:5\d\d|429)\b|crash|unstable|"
    r"(?:no|not|un)\W?(?:respon[ds]|ready|healthy|working|answering)|"
    r"超时|稍后|暂时|繁忙|不可用|连接|限流|维护|响应|宕机|故障",
    re.I,
)
_CHECK = re.compile(r"\bassert|\bFAILED\b|… failed, |\btests? failed|测试失败|^AssertionError")

Kind = Literal["first", "argument", "retry", "stop", "rule"]


@dataclass
class Remedy:
    kind: Kind
    episodes: list[Episode]
    """Those that support it. A candidate that has none has failed, but still counts as a test."""
    first: str = ""
    forms: list[Form] = field(default_factory=list)
    working: Step | None = None
    """A call that has the forms."""
    p_value: float = 1.0
    flawless: bool = False
    """No run contradicts it, which is enough with only a handful of them."""
    seen_to_mend: bool = True
    prevents: bool = False
    affinity: int = 0
    """Signs that the first call has to do with the failure: the error names it, or it is about the same thing."""
    mends: int = 0
    """Of two calls that both prevent the failure, the one that more runs got past it with is the remedy."""


@dataclass
class Finding:
    """A recurring failure, its latest episodes (one for each group, newest first), and what to do about it."""

    key: str
    episodes: list[Episode]
    remedies: list[Remedy] = field(default_factory=list)
    tests: list[tuple[bool, float]] = field(default_factory=list)
    """For each candidate remedy: whether it was seen to mend the failure, and its p-value."""
    outdated: set[Form] = field(default_factory=set)
    """Forms that once mended it, and have since failed."""
    also_works: bool = False
    """Whether the very calls that failed work at other times."""

    @property
    def action(self) -> str:
        return self.episodes[0].action

    @property
    def signature(self) -> str:
        return split_key(self.key)[1]

    @property
    def fewest(self) -> int:
        """The episodes that a remedy needs. A task that fails over and over gets a lesson for a person to approve."""
        return min(2, len(self.episodes))

    @property
    def is_transient(self) -> bool:
        """Whether it looks like an outage rather than a mistake."""
        return bool(TRANSIENT.search(self.signature))

    @property
    def is_a_check(self) -> bool:
        """A test that fails is doing its job."""
        return bool(_CHECK.search(self.signature))

    def calls_in(self, runs: Iterable[Experience]) -> list[Step]:
        tool = self.episodes[0].failed.tool
        return [step for run in runs for step in run.steps if step.tool == tool and action(step) == self.action]

    def sample(self, recent: Sequence[StoredRun], since: int = 0) -> list[Experience]:
        """Its own runs and the recent ones, from a run number on."""
        runs = {stored.seq: stored.run for stored in (*recent, *(episode.stored for episode in self.episodes))}
        return [run for seq, run in runs.items() if seq >= since]
