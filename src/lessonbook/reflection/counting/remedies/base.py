"""What a kind of remedy gives: a condition for the miner to test, or a remedy that runs have shown."""

from dataclasses import dataclass, field
from typing import Literal, NamedTuple

from lessonbook.records import Backtest
from lessonbook.reflection.counting.episodes import Episode

MAJORITY = 0.6


class Fix(NamedTuple):
    """What the engineer can do so that the lesson is not needed."""

    title: str
    how: str
    effort: float = 0.2


class Swap(NamedTuple):
    """A value of an argument that fails, and the one that works in its place."""

    argument: str
    old: str
    new: str


@dataclass(frozen=True)
class Condition:
    """Something that may be true of the calls that go wrong."""

    check: str
    advice: str
    """What to do so that the check does not fire, as the end of a sentence that begins "When you call X,"."""
    finding: str
    """The condition in plain English, for the engineer."""
    names: tuple[str, ...]
    """The arguments and fields that it is about. An error that has their words points to it."""
    category: str = "arguments"
    shown_by: str = ""
    """CEL for the value that it objects to. An error that repeats that value points to it."""
    quotes_values: bool = False
    """Whether its words hold a value from the runs, which must then be common to different people."""
    needs_pointer: bool = False
    """Whether it is one of so many like it that it is believed only if the error points to it."""
    is_exact: bool = False
    """Whether it demands one value. A failed call that had that value refutes it."""
    is_about_form: bool = False
    """Whether it looks only at the call itself, so that a rule in the error says the same in the tool's words."""
    sentence: str = ""
    """A whole sentence to use in place of `advice`."""
    constants: tuple[str, ...] = ()
    """What it tells of the form. A rule in the error that lacks these does not say the same."""
    swap: Swap | None = None


@dataclass
class Remedy:
    identity: str
    """The same for the same advice in every reflection. The lesson's id is made from it."""
    category: str
    sentence: str
    """The advice, without the error and without a full stop."""
    episodes: list[Episode]
    """Those that support it, one for each group. A candidate without any has failed, but still counts as a test."""
    grounds: str = ""
    fix: Fix = field(default_factory=lambda: Fix("", ""))
    check: str = ""
    p_value: float = 1.0
    is_flawless: bool = False
    """Whether no run contradicts it, which is enough when there are only a few."""
    is_sure: bool = True
    """Whether the call always fails when the advice is not followed."""
    quotes_error: bool = False
    """Whether the sentence has the error in it already."""
    prevents: bool = True
    """Whether following it avoids the failure. Advice on what to do after a failure ends when the failure does."""
    needs_approval: bool = False
    yields_to_rule: bool = False
    """Whether a rule that the error states about the same arguments is the better advice."""
    constants: tuple[str, ...] = ()
    """It yields only to a rule that has these."""
    first: str = ""
    """The action that must come before, which a worked example has to show."""
    swap: Swap | None = None
    """Lessons that advise its old value are replaced."""
    is_outdated: bool = False
    """Whether it once mended the failure, and has failed since. Its lesson is retired, for the reason in `grounds`."""
    delivery: Literal["standing", "hint"] | None = None
    """In every run's prompt, or only after the failure. By default the backtest chooses."""
    repositories: list[str] = field(default_factory=list)
    """Where it holds, unless that is anywhere."""
    backtest: Backtest | None = None
    """Given if it has been replayed already."""
    rank: tuple[float, ...] = ()
    """Of several remedies of one kind, the highest is taught."""
