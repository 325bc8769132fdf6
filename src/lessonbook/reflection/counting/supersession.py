"""Tells which lessons later runs have overtaken."""

import re

from lessonbook.checks.backtest import backtest
from lessonbook.records import LIVE, MIN_GROUPS, LearningPoint
from lessonbook.reflection.counting.examination import Examination
from lessonbook.reflection.counting.remedies.base import Swap
from lessonbook.reflection.counting.writing import lesson_id
from lessonbook.store import Store
from lessonbook.text.signatures import current_key

MAX_BOTHERED = 0.05
"""The share of working calls that a live check may come to warn of. A new one must do much better."""

_NAMES = re.compile(r"[A-Za-z0-9_]+(?:\.\d+)*")
_ASIDES = re.compile(r'"[^"]*"|“[^”]*”|(?i:\b(?:not|never|avoid|leave)\b|n\'t|不要|避免).*')
"""What a lesson quotes or warns of, as opposed to what it advises."""


def contradicted(store: Store, scope: str, tools: list[str], swap: Swap) -> list[str]:
    """The lessons, by whomever, that advise the very value that a remedy moves away from."""
    about = {*tools, swap.argument}
    return [point.id for point in store.lessons.all(scope) if _advises(point, swap, about)]


def _advises(point: LearningPoint, swap: Swap, about: set[str]) -> bool:
    advice = set(_NAMES.findall(_ASIDES.sub("", point.lesson)))
    is_about = set(point.tools) <= about and bool(about & advice)
    return point.status != "retired" and is_about and swap.old in advice and swap.new not in advice


def refutation(old: LearningPoint, examination: Examination, successors: list[LearningPoint]) -> str | None:
    """Why a lesson for this failure, which the runs no longer give, should go. None if it may stay."""
    sample = examination.sample
    for remedy in examination.outdated:
        if old.id == lesson_id(remedy.identity):
            return remedy.grounds or "what it advises now fails"
    if examination.is_temporary and old.category in ("rule", "retry", "repetition") and not successors:
        return "the tool works again"
    if old.status == "proven":
        return None
    found = backtest(old, (stored.run for stored in sample.runs if old.check))
    if found.bothered >= max(MIN_GROUPS, MAX_BOTHERED * found.working_calls):
        return "its check now warns of calls that work"
    for successor in successors:
        covers = set(map(current_key, old.targets)) <= set(successor.targets) and all(
            map(successor.holds_in, old.repositories)
        )
        if successor.status in LIVE and covers and not old.approved:
            return f"{successor.id} explains its failure better"
    groups = max(map(sample.history.counts.count_groups, sample.keys))
    explained = old.backtest.needed if old.backtest else 0
    return "later runs do not bear it out" if groups >= 2 * max(old.groups, explained) + MIN_GROUPS else None
