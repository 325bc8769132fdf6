"""Drafts from what a developer corrects in several sessions. Each is in the user's words, and waits for approval."""

from collections.abc import Iterator, Sequence
from typing import NamedTuple

from lessonbook.lessons.curator import support_confidence
from lessonbook.privacy.tokens import is_personal_address
from lessonbook.records import MIN_GROUPS, LearningPoint, digest
from lessonbook.records.lessons import repository_in
from lessonbook.reflection.counting.counts import directives_of
from lessonbook.reflection.counting.history import RunHistory
from lessonbook.reflection.counting.shell.wording import limits
from lessonbook.store import StoredRun
from lessonbook.text.directives import Directive, as_directive
from lessonbook.text.words import is_chinese

CATEGORY = "correction"
MAX_RUNS = 300


class Correction(NamedTuple):
    directive: Directive
    stored: StoredRun


def from_corrections(
    history: RunHistory, known: Sequence[LearningPoint]
) -> Iterator[tuple[LearningPoint, list[StoredRun]]]:
    """A draft for each rule, with the runs that gave it. One that a `known` lesson has already keeps that one's id."""
    stored = [(as_directive(point.lesson), point) for point in known if point.category == CATEGORY]
    for alike in _alike(_corrections(history)):
        support = [one.stored for one in alike]
        if (groups := len({one.run.group_key for one in support})) < MIN_GROUPS:
            continue
        typical = max((one.directive for one in alike), key=lambda one: _typicality(one, alike))
        old = next((point for said, point in stored if any(said.agrees_with(one.directive) for one in alike)), None)
        places = {repository_in(one.run.context) for one in support} if history.counts.count_repositories() > 1 else ()
        draft = LearningPoint(
            id=old.id if old else digest(f"{CATEGORY}\n{typical.text}")[:10],
            lesson=old.lesson if old else typical.text + ("。" if is_chinese(typical.text) else "."),
            category=CATEGORY,
            origin="feedback",
            confidence=support_confidence(groups),
            held=True,
            standing=True,
            repositories=limits(places) if len(places) == 1 else [],
        )
        yield draft, support


def _corrections(history: RunHistory) -> list[Correction]:
    """Oldest first. A session's opening message corrects nothing, and may come from a template."""
    opening = {one.group: number for number, one in history.window.items()}
    found = []
    for stored in history.runs(history.numbers(lambda one: one.has_directive, MAX_RUNS))[::-1]:
        said = directives_of(stored.run, with_task=opening[history.digest(stored).group] != stored.seq)
        found += [
            Correction(one, stored)
            for one in said
            if not is_personal_address(one.text) and "[redacted:" not in one.text
        ]
    return found


def _alike(corrections: list[Correction]) -> list[list[Correction]]:
    clusters: list[list[Correction]] = []
    for one in corrections:
        agreeing = (some for some in clusters if 2 * _agreeing(one.directive, some) >= len(some))
        if (cluster := next(agreeing, None)) is None:
            clusters.append(cluster := [])
        cluster.append(one)
    return clusters


def _agreeing(directive: Directive, corrections: list[Correction]) -> int:
    return sum(directive.agrees_with(one.directive) for one in corrections)


def _typicality(directive: Directive, corrections: list[Correction]) -> float:
    """The mean overlap with the others, so that what only one session added is left out."""
    points = directive.points
    return sum(len(points & one.directive.points) / len(points | one.directive.points) for one in corrections)
