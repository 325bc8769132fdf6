"""Tells which lessons the counts have overtaken."""

import re

from lessonbook.records import LIVE, MIN_GROUPS, LearningPoint, Step, as_text
from lessonbook.reflection.counting.arguments import Form, flatten
from lessonbook.reflection.counting.counts import Counts
from lessonbook.reflection.counting.remedies import Finding, Remedy
from lessonbook.store import Store

_NAMES = re.compile(r"[A-Za-z0-9_]+(?:\.\d+)*")
_ASIDES = re.compile(r'"[^"]*"|“[^”]*”|(?i:\b(?:not|never|avoid|leave)\b|n\'t|不要|避免).*')
"""What a lesson quotes or warns of, as opposed to what it advises."""


def contradicted(store: Store, scope: str, remedy: Remedy) -> list[str]:
    """The lessons that advise the very value that the remedy moves away from."""
    ids: list[str] = []
    for form in (form for form in remedy.forms if form.kind in ("value", "word")):
        always_failed = set.intersection(*(_names(episode.failed, form) for episode in remedy.episodes))
        if len(failing := always_failed - _names(remedy.working, form)) == 1:
            about = {remedy.episodes[0].failed.tool, form.path}
            ids += [point.id for point in store.lessons.all(scope) if _advises(point, failing, about, form)]
    return ids


def _names(step: Step | None, form: Form) -> set[str]:
    return set(_NAMES.findall(as_text(flatten(step and step.arguments).get(form.path))))


def _advises(point: LearningPoint, value: set[str], about: set[str], instead: Form) -> bool:
    advice = set(_NAMES.findall(_ASIDES.sub("", point.lesson)))
    is_about = set(point.tools) <= about and bool(about & advice)
    return point.status != "retired" and is_about and value <= advice and instead.detail not in advice


def refutation(counts: Counts, old: LearningPoint, finding: Finding, successors: list[LearningPoint]) -> str | None:
    """Why a lesson for this failure, which the counts no longer give, should go; None if it may stay."""
    if old.category == "arguments" and any(form.detail in old.lesson for form in finding.outdated):
        return ": what it advises now fails"
    if old.status == "proven":
        return None
    if counts.count_groups(finding.key) >= 2 * old.groups + MIN_GROUPS:
        return ": later runs do not bear it out"
    if old.category not in ("rule", "repetition"):
        return None
    if finding.also_works:
        return ": the same calls now work"
    return next((f" by {successor.id}" for successor in successors if successor.status in LIVE), None)
