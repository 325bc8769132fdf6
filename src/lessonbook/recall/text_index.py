"""An index of the text of all of one scope's lessons, whatever their status, for finding duplicates."""

from typing import NamedTuple

import numpy as np

from lessonbook.recall.duplicates import parse
from lessonbook.recall.terms import Bag, Postings, best
from lessonbook.records import LearningPoint
from lessonbook.text.words import words


class LessonText(NamedTuple):
    id: str
    lesson: str
    context: str
    retired: bool


def _bag(point: LearningPoint) -> Bag:
    """The terms of the lesson. Its roles and its context weigh little: they order lessons that have the same terms."""
    roles = parse(point.lesson).roles
    return (
        {f"{role} {term}": 0.1 for term in roles for role in roles[term] - {"yes"}}
        | {f"context {term}": 0.1 for term in words(point.context)}
        | (dict.fromkeys(roles, 1.0) or {point.lesson: 1.0})
    )


class LessonTextIndex:
    """Not thread-safe. A lesson whose text changes gets a new row, and its old row is left empty."""

    def __init__(self) -> None:
        self._entries: list[LessonText] = []
        self._rows: dict[str, int] = {}
        self._words = Postings()
        self._empty: list[int] = []
        self._retired: set[int] = set()

    @property
    def bytes(self) -> int:
        return self._words.bytes + 800 * len(self._entries)

    @property
    def needs_rebuild(self) -> bool:
        return len(self._empty) > len(self._rows) + 100

    def put(self, point: LearningPoint) -> None:
        entry = LessonText(point.id, point.lesson, point.context, point.status == "retired")
        row = self._rows.get(point.id)
        if row is None or (self._entries[row].lesson, self._entries[row].context) != (point.lesson, point.context):
            self._empty += [] if row is None else [row]
            row = self._rows[point.id] = len(self._entries)
            self._entries.append(entry)
            self._words.add(_bag(point))
        self._entries[row] = entry
        (self._retired.add if entry.retired else self._retired.discard)(row)

    def closest(self, point: LearningPoint, count: int, *, retired: bool) -> list[LessonText]:
        """The other lessons that share most words with this one."""
        scores, _ = self._words.products(_bag(point))
        scores[self._empty if retired else [*self._empty, *self._retired]] = -np.inf
        if point.id in self._rows:
            scores[self._rows[point.id]] = -np.inf
        return [self._entries[row] for row in best(scores, count).tolist() if scores[row] >= 0]
