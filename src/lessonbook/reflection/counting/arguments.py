"""How the arguments of a call that failed differ from those of the retry that worked."""

import re
from collections import Counter
from collections.abc import Iterator, Sequence
from typing import Any, NamedTuple

from lessonbook.lessons.anonymize import is_personal
from lessonbook.records import MIN_GROUPS, as_text
from lessonbook.reflection.counting.episodes import Episode

MAJORITY = 0.6
SHORT = 40
KINDS = ("scale", "value", "prefix", "suffix", "absent", "type", "word", "shape", "outline", "present", "without")
"""The kinds of form, from the one that tells an agent most to the one that tells it least."""
_SCALES = (100, 1000, 60, 3600, 1024, 0.01, 0.001, 1 / 60)
_TYPES = {bool: "boolean", int: "integer", float: "decimal", str: "string", list: "list", dict: "object"}
_QUOTING = ("value", "prefix", "suffix", "word", "without")
_WORD = re.compile(r"(?<!\S)--?[A-Za-z][\w-]{0,24}|[A-Za-z][A-Za-z0-9_]{1,20}")


class Form(NamedTuple):
    """Something true of one argument, such as its value, its type or its shape."""

    path: str
    kind: str
    detail: str = ""


class ArgumentChange(NamedTuple):
    form: Form
    episodes: list[Episode]
    """Those whose retry took on the form."""
    unchanged: int
    """Failed calls that had the form already."""


def flatten(arguments: Any, path: str = "", depth: int = 3) -> dict[str, Any]:
    """Each argument by its path. The first item stands for a list."""
    flat = {path: arguments} if arguments is not None and (path or not isinstance(arguments, dict)) else {}
    if depth and isinstance(arguments, dict):
        for name, value in list(arguments.items())[:50]:
            flat |= flatten(value, f"{path}.{name}" if path else str(name), depth - 1)
    elif depth and isinstance(arguments, list) and arguments:
        flat |= flatten(arguments[0], f"{path}[]", depth - 1)
    return flat


def words_in(value: Any) -> set[str]:
    return set(_WORD.findall(as_text(value)[:4000]))


def forms(path: str, value: Any) -> set[Form]:
    if value is None:
        return {Form(path, "absent")}
    found = {Form(path, "present"), Form(path, "type", _TYPES.get(type(value), "string"))}
    if isinstance(value, dict | list):
        return found
    text = as_text(value)
    if len(text) <= SHORT and not is_personal(path, text):
        found.add(Form(path, "value", text))
    if isinstance(value, str):
        found |= {Form(path, "word", word) for word in words_in(value) if not is_personal(path, word)}
        if len(value) <= SHORT and not re.search(r"[a-z]{2} \w+ [a-z]{2}", value):  # A sentence has no shape.
            shape = re.sub(r"\d", "9", re.sub(r"[a-z]+", "a", re.sub(r"[A-Z]+", "A", value)))
            found |= {Form(path, "shape", shape), Form(path, "outline", re.sub("9+", "9", shape))}
    return found


def gained(old: Any, new: Any) -> set[Form]:
    """The forms that the new arguments have and the old ones lack."""
    before, later = flatten(old), flatten(new)
    found: set[Form] = set()
    for path in before.keys() | later.keys():
        was, value = before.get(path), later.get(path)
        if was == value and type(was) is type(value):
            continue
        had, has = forms(path, was), forms(path, value)
        found |= (has - had) | {*_scales(path, was, value), *_affixes(path, was, value)}
        if isinstance(value, str):
            found |= {Form(path, "without", form.detail) for form in had - has if form.kind == "word"}
    return found


def _scales(path: str, old: Any, new: Any) -> Iterator[Form]:
    try:
        ratio = float(new) / float(old)
    except (TypeError, ValueError, ArithmeticError):
        return
    yield from (Form(path, "scale", f"{scale:g}") for scale in _SCALES if abs(ratio / scale - 1) < 1e-6)


def _affixes(path: str, old: Any, new: Any) -> Iterator[Form]:
    if isinstance(old, str) and isinstance(new, str) and old and 0 < len(new) - len(old) <= SHORT:
        for kind, added in (("prefix", new.removesuffix(old)), ("suffix", new.removeprefix(old))):
            if added != new and added.strip() and not is_personal("", added):
                yield Form(path, kind, added.strip())


def recovered(episodes: Sequence[Episode]) -> list[Episode]:
    """A retry that is accepted can still be wrong, so only runs that did not fail are believed."""
    return [episode for episode in episodes if episode.fix and episode.run.success is not False]


def adopted(episode: Episode) -> set[Form]:
    """What the retry took on."""
    found = gained(episode.failed.arguments, episode.fix and episode.fix.arguments)
    return {form for form in found if not is_from(episode.run.task, form)}


def is_from(task: str, form: Form) -> bool:
    """A word of the task itself is what the call is about, and no convention of the tool."""
    return form.kind in ("word", "without") and form.detail.casefold() in task.casefold()


def given_up(episodes: Sequence[Episode]) -> dict[Form, list[Episode]]:
    """For each form, the episodes in which a call failed with it and then worked without it."""
    found: dict[Form, list[Episode]] = {}
    for episode in recovered(episodes):
        for form in gained(episode.fix and episode.fix.arguments, episode.failed.arguments):
            if form.kind in ("value", "word"):
                found.setdefault(form, []).append(episode)
    return found


def is_outdated(episode: Episode, taken: set[Form], dropped: dict[Form, list[Episode]]) -> bool:
    """Whether what fixed this episode has since been the cause of failure in enough other groups."""
    return any(
        len({later.trace.group for later in dropped.get(form, []) if later.stored.seq > episode.stored.seq})
        >= MIN_GROUPS
        for form in taken
    )


def outdated(episodes: Sequence[Episode], dropped: dict[Form, list[Episode]]) -> set[Form]:
    """The forms that mended these episodes, and have since failed."""
    fixes = recovered(episodes) if dropped else []
    return {form for episode in fixes for form in adopted(episode) if is_outdated(episode, {form}, dropped)}


def changes(
    episodes: Sequence[Episode], dropped: dict[Form, list[Episode]], fewest: int
) -> tuple[list[ArgumentChange], int]:
    """The best change to each argument that most retries made, and the number of retries that still count."""
    fixes = [(episode, adopted(episode)) for episode in recovered(episodes)]
    fixes = [(episode, taken) for episode, taken in fixes if not is_outdated(episode, taken, dropped)]
    votes = Counter(form for _, taken in fixes for form in taken)
    best: dict[str, Form] = {}
    for form in sorted(votes, key=lambda form: (-round(4 * votes[form] / len(fixes)), KINDS.index(form.kind), form)):
        if votes[form] >= max(MIN_GROUPS if form.kind in _QUOTING else fewest, MAJORITY * len(fixes)):
            best.setdefault(form.path, form)
    outermost = [form for path, form in best.items() if not any(_is_inside(path, other) for other in best)]
    failed = [flatten(episode.failed.arguments) for episode, _ in fixes]
    return [
        ArgumentChange(
            form,
            [episode for episode, taken in fixes if form in taken],
            sum(has_form(flat, form) for flat in failed),
        )
        for form in outermost[:3]
    ], len(fixes)


def has_form(flat: dict[str, Any], form: Form) -> bool:
    if form.kind in ("prefix", "suffix"):
        return (str.startswith if form.kind == "prefix" else str.endswith)(as_text(flat.get(form.path)), form.detail)
    own = forms(form.path, flat.get(form.path))
    return form._replace(kind="word") not in own if form.kind == "without" else form in own


def _is_inside(path: str, other: str) -> bool:
    return path.startswith((f"{other}.", f"{other}["))
