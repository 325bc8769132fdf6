"""The retries that worked all changed an argument in the same way: by a factor, a word, or text at one end."""

import re
from collections import Counter
from collections.abc import Iterator
from typing import Any, NamedTuple

from lessonbook.privacy.tokens import HOME_FOLDER, terms, tokens
from lessonbook.records import MIN_GROUPS, Experience, Step, as_text
from lessonbook.reflection.counting.arguments import fields, literal, select
from lessonbook.reflection.counting.episodes import Episode
from lessonbook.reflection.counting.remedies.base import MAJORITY, Fix, Remedy, Swap
from lessonbook.reflection.counting.samples import FailureSample, one_per_group
from lessonbook.stats import Rate, fisher
from lessonbook.text.plurals import counted
from lessonbook.text.signatures import label
from lessonbook.text.values import decoded

MAX_VALUE_CHARS = 40
_FACTORS = (100, 1000, 60, 3600, 1024, 0.01, 0.001, 1 / 60)
_WORD = re.compile(r"(?<!\S)--?[A-Za-z][\w-]{0,24}|[A-Za-z][A-Za-z0-9_]{1,20}")
_PHRASES = {
    # From the change that tells an agent most to the one that tells it least.
    "multiply": ("pass {name} multiplied by {text}", "把 {name} 乘以 {text} 再传入"),
    "divide": ("pass {name} divided by {text}", "把 {name} 除以 {text} 再传入"),
    "value": ("set {name} to {text}", "把 {name} 设为 {text}"),
    "prefix": ("put {text} at the start of {name}", "在 {name} 的开头加上 {text}"),
    "suffix": ("put {text} at the end of {name}", "在 {name} 的末尾加上 {text}"),
    "word": ("use {text} in {name}", "在 {name} 中使用 {text}"),
    "without": ("leave {text} out of {name}", "不要在 {name} 中使用 {text}"),
}
_EXACT = ("multiply", "divide", "prefix", "suffix")
"""Changes that are no coincidence. The others may be one."""


class ArgumentChange(NamedTuple):
    path: tuple[str, ...]
    kind: str
    text: str
    value: Any = None

    def is_in(self, step: Step) -> bool:
        """Whether a call is as it would be after the change. A factor cannot be seen in one call."""
        value = _arguments(step).get(self.path)
        if self.kind in ("prefix", "suffix"):
            return (str.startswith if self.kind == "prefix" else str.endswith)(as_text(value), self.text)
        if self.kind in ("word", "without"):
            return (self.text in _words(value)) == (self.kind == "word")
        return self.kind == "value" and as_text(value) == self.text


def remedies(sample: FailureSample) -> Iterator[Remedy]:
    retries = one_per_group(e for e in sample.episodes if e.is_mended and not e.worked_unchanged)
    made = [(episode, changes(episode)) for episode in retries]
    recurring = [change for change, count in Counter(one for _, some in made for one in some).items() if count > 1]
    outdated = {change for change in recurring if _is_outdated(sample, change)}
    yield from (Remedy(_identity(sample, change), "arguments", "", [], is_outdated=True) for change in outdated)
    made = [(episode, some) for episode, some in made if not some & outdated]
    retries, votes = [episode for episode, _ in made], Counter(change for _, some in made for change in some)
    usual = [
        change
        for change, count in votes.items()
        if count >= max(sample.min_groups, MAJORITY * len(made))
        and _may_be_quoted(sample, change, [episode for episode, some in made if change in some])
    ]
    usual.sort(key=lambda one: (-round(4 * votes[one] / len(made)), list(_PHRASES).index(one.kind), one[:3]))
    for change in usual[:1]:
        yield _remedy(sample, change, [episode for episode, some in made if change in some], retries)


def changes(episode: Episode) -> set[ArgumentChange]:
    """How the retry differs from the failed call."""
    before, after = _arguments(episode.failed), _arguments(episode.fix or episode.failed)
    found: set[ArgumentChange] = set()
    for path, new in after.items():
        if (old := before.get(path)) != new and not isinstance(new, dict | list):
            found.update(ArgumentChange(path, *change) for change in _differences(old, new))
    return found


def _may_be_quoted(sample: FailureSample, change: ArgumentChange, mended: list[Episode]) -> bool:
    """A text must be the fix for different people, and not what their user asked for."""
    provenance = sample.provenance
    if change.kind in ("multiply", "divide"):
        return sample.may_name(" ".join(change.path))

    def is_given(run: Experience) -> bool:
        typed = terms(provenance.sources(run).typed)
        return any(typed.issuperset(token.terms) and not provenance.is_named(token) for token in tokens(change.text))

    is_address = "@" in change.text.strip("@") or HOME_FOLDER.search(change.text)
    return not is_address and provenance.are_several_people(one.run for one in mended if not is_given(one.run))


def _differences(old: Any, new: Any) -> Iterator[tuple[Any, ...]]:
    try:
        ratio = float(new) / float(old)
    except TypeError, ValueError, ArithmeticError:
        ratio = 0.0
    for factor in _FACTORS:
        if abs(ratio / factor - 1) < 1e-6:
            yield ("multiply", f"{factor:g}") if factor > 1 else ("divide", str(round(1 / factor)))
    if 0 < len(as_text(new)) <= MAX_VALUE_CHARS:
        yield "value", as_text(new), new
    if isinstance(old, str) and isinstance(new, str):
        for kind, added in (("prefix", new.removesuffix(old)), ("suffix", new.removeprefix(old))):
            if added != new and 0 < len(added.strip()) <= MAX_VALUE_CHARS:
                yield kind, added.strip()
        yield from (("word", word) for word in _words(new) - _words(old))
        yield from (("without", word) for word in _words(old) - _words(new))


def _remedy(sample: FailureSample, change: ArgumentChange, mended: list[Episode], retries: list[Episode]) -> Remedy:
    had_it = sum(change.is_in(episode.failed) for episode in retries)
    p_value = fisher(Rate(len(mended), len(retries)), Rate(had_it, len(retries)))
    is_flawless, holds = len(mended) == len(retries) and not had_it, had_it <= len(retries) / 5
    since = min(episode.stored.seq for episode in mended)
    if change.kind not in ("multiply", "divide"):
        # Since the change was first needed, the calls that lack it must nearly all have failed.
        lacking = [c for c in (*sample.failed, *sample.working) if c.stored.seq >= since and not change.is_in(c.step)]
        without = Rate(sum(call.step.error is not None for call in lacking), len(lacking))
        holds &= without.share >= 0.9
    name = ".".join(change.path) or sample.say("the input", "输入")
    advice = sample.say(*_PHRASES[change.kind]).format(name=name, text=change.text)
    check = _check(change, sample)
    return Remedy(
        identity=_identity(sample, change),
        category="arguments",
        sentence=sample.say(f"When you call {sample.name}, {advice}", f"调用 {sample.name} 时，{advice}"),
        episodes=mended if holds else [],
        grounds=f"Changing {name} mended it in {len(mended)} of {counted(len(sample.by_group), 'task')} examined.",
        fix=Fix(
            f"State what {' and '.join(map(label, sample.actions))} expects in {name}",
            f"Put the format in the schema of the {sample.tools[0]} tool, or have it accept what the agent sends.",
        ),
        check=check if check and sample.is_precise(check) else "",
        p_value=p_value,
        is_flawless=is_flawless,
        swap=_swap(change, mended),
        yields_to_rule=change.kind not in _EXACT,
    )


def _identity(sample: FailureSample, change: ArgumentChange) -> str:
    return f"argument\n{' '.join(sample.actions)}\n{change[:3]}"


def _swap(change: ArgumentChange, mended: list[Episode]) -> Swap | None:
    if change.kind not in ("value", "word"):
        return None
    failed = set.intersection(*(_words(_arguments(episode.failed).get(change.path)) for episode in mended))
    dropped = failed - _words(_arguments(mended[0].fix or mended[0].failed).get(change.path))
    return Swap(".".join(change.path), dropped.pop(), change.text) if len(dropped) == 1 else None


def _is_outdated(sample: FailureSample, change: ArgumentChange) -> bool:
    """Whether calls with the new value have since failed, with any error, in enough groups, and none has worked."""
    if change.kind not in ("value", "word"):
        return False
    last_worked = max((call.stored.seq for call in sample.working if change.is_in(call.step)), default=0)
    later = [number for number in sample.digests if last_worked and number > last_worked]
    failing = {
        stored.run.group_key
        for stored in sample.history.runs(later[-100:])
        if any(step.error is not None and step.tool in sample.tools and change.is_in(step) for step in stored.run.steps)
    }
    return len(failing) >= MIN_GROUPS


def _check(change: ArgumentChange, sample: FailureSample) -> str:
    value = select("args", change.path)
    test = {
        "value": f"{value} != {literal(change.value)}",
        "prefix": f"!{value}.startsWith({literal(change.text)})",
        "suffix": f"!{value}.endsWith({literal(change.text)})",
        "word": f"!{value}.contains({literal(change.text)})",
        "without": f"{value}.contains({literal(change.text)})",
    }.get(change.kind, "")
    if change.kind == "value" and value.endswith(f".{change.path[-1]}" if change.path else "]"):
        test = f"(!has({value}) || {test})"
    return f"action == {literal(sample.actions[0])} && {test}" if test and ":" in sample.actions[0] else test


def _arguments(step: Step) -> dict[tuple[str, ...], Any]:
    arguments = decoded(step.arguments)
    return dict(fields(arguments, 3)) if isinstance(arguments, dict) else {(): arguments}


def _words(value: Any) -> set[str]:
    return set(_WORD.findall(as_text(value)[:4000]))
