"""An index of the situations that one scope's live lessons are for, and the rule for when a task fits one.

A lesson's texts are averaged into one vector and one bag of words. How alike those texts are sets its cut-off: many
unlike examples make a broad lesson, which reaches far, and like ones make a narrow lesson.
"""

import math
import time
from collections.abc import Collection
from dataclasses import dataclass
from typing import Any

import numpy as np

from lessonbook.recall.embedding import Vectors
from lessonbook.recall.terms import (
    GIST_LENGTH,
    STOP_WEIGHT,
    Postings,
    Scores,
    bag,
    best,
    gist,
    length,
    start_and_end,
    topic_and_form,
    unit_sum,
)
from lessonbook.records import LIVE, LearningPoint, digest

MEANING_SHARE = 0.75
_MAX_EXAMPLES = 64
_TASK_LENGTH = 3000
_SURE_WORDS, _SURE_BARE_WORDS = 0.7, 0.52
"""Words that overlap this much with examples, or with a bare context, make a match whatever the embedder says."""
_LEAST_MATCH, _MOST_MATCH = 0.4, 0.95
_NARROW, _CLOSE_GAP, _CLOSE_MISS = 0.33, 0.4, 0.22
_FEW, _MANY = 5, 12
"""Unlike examples begin to show breadth above the first count, and prove it at the second."""
_MONTH = 30 * 86400.0
_OUT_OF_REACH = 0.999
# What is known of each row. Until it has a vector, _CUT is out of reach and _SURE_CUT is _WORD_CUT.
_CUT, _WORD_CUT, _SURE_CUT, _BOOST, _MERIT, _TIME, _TOOLS = range(7)


@dataclass(frozen=True)
class _Scale:
    """Cut-offs for one measure of similarity. Likeness is the mean similarity of a lesson's texts to each other."""

    narrow_cut: float
    broad_cut: float
    usual_likeness: float
    narrow_from: float
    broad_below: float

    def cut(self, count: float, sum_length: float) -> float:
        """The cut-off for `count` unit vectors whose sum has this length."""
        likeness = _likeness(count, sum_length)
        steadied = (likeness * (count - 1) + self.usual_likeness) / count
        narrow = self.narrow_cut * (1 - 0.1 / count) * ((steadied + 0.2) / (self.usual_likeness + 0.2)) ** 0.4
        diversity = _share((self.narrow_from - likeness) / (self.narrow_from - self.broad_below))
        return float(narrow - (narrow - self.broad_cut) * diversity * _share((count - _FEW) / (_MANY - _FEW)))


_BY_MEANING = _Scale(narrow_cut=0.411, broad_cut=0.19, usual_likeness=0.35, narrow_from=0.34, broad_below=0.24)
_BY_WORDS = _Scale(narrow_cut=0.36, broad_cut=0.1, usual_likeness=0.25, narrow_from=0.14, broad_below=0.1)


def _likeness(count: float, sum_length: float) -> float:
    return max((sum_length**2 - count) / (count * (count - 1)), 0.0) if count > 1 else 0.0


def _share(value: float) -> float:
    return min(max(value, 0.0), 1.0)


def _above(scores: Scores, cuts: Scores) -> Scores:
    return (scores - cuts) / (1 - cuts)


def _relevance(excess: float | Scores, merit: float | Scores, age: float | Scores) -> Any:
    """Of many rows at once, or of one, for which NumPy would be slow."""
    match = _LEAST_MATCH + (_MOST_MATCH - _LEAST_MATCH) * excess
    return (0.5 * match + merit) * (1 - age * (0.2 / _MONTH))


def _with_close_calls(excess: Scores, cuts: Scores) -> Scores:
    """When the best narrow lesson only just fits, one that only just misses is about as likely to be the right one."""
    most = excess.item(top := excess.argmax())
    if 0 < most < _CLOSE_GAP and cuts.item(top) > _NARROW:
        close = (excess > max(most - _CLOSE_GAP, -_CLOSE_MISS)).nonzero()[0]
        if len(close := close[cuts[close] > _NARROW]) > 1:
            excess[close] = np.maximum(excess[close], (excess[close] + _CLOSE_MISS) / 100)
    return excess


def _plain(text: str) -> str:
    return " ".join(text.casefold().split())


def _texts(point: LearningPoint) -> dict[str, str]:
    """The texts that say when a lesson applies, by their gists."""
    texts = [text for text in (point.context, *point.examples[-_MAX_EXAMPLES:]) if text.strip()] or [point.lesson]
    return {gist(text): start_and_end(text, GIST_LENGTH) for text in texts}


@dataclass(frozen=True)
class Unembedded:
    """A row that still lacks its vector."""

    row: int
    id: str
    gists: list[str]
    """Sorted, so that the same texts always have the same digest."""

    @property
    def digest(self) -> str:
        return digest("\n".join(self.gists))


def summary(vectors: Vectors) -> Vectors:
    """What is kept of a lesson's vectors: how many there are, then their sum."""
    return np.concatenate([[vectors.any(axis=1).sum()], vectors.sum(axis=0)], dtype=np.float32)


class LessonIndex:
    """Not thread-safe. A lesson whose texts change gets a new row, and its old row is left empty."""

    def __init__(self) -> None:
        self.unembedded: dict[str, Unembedded] = {}
        self._points: list[LearningPoint | None] = []
        self._rows: dict[str, int] = {}
        self._words = Postings()
        self._facts = np.zeros((7, 16), dtype=np.float32)
        self._born = time.time()
        self._vectors: Vectors = np.zeros((16, 0), dtype=np.float32)
        self._by_context: dict[str, list[int]] = {}
        self._by_example: dict[int, list[int]] = {}
        self._by_target: dict[str, dict[str, LearningPoint]] = {}
        self._tool_sets: dict[frozenset[str], int] = {frozenset(): 0}
        self._point_bytes = 0

    def __len__(self) -> int:
        return len(self._rows)

    @property
    def bytes(self) -> int:
        return self._point_bytes + self._words.bytes + self._facts.nbytes + self._vectors.nbytes

    @property
    def wasteful(self) -> bool:
        return len(self._points) > 2 * len(self._rows) + 100

    def put(self, point: LearningPoint) -> None:
        row = self._rows.get(point.id)
        old = None if row is None else self._points[row]
        if old and row is not None:
            for key in old.targets:
                self._by_target[key].pop(old.id, None)
            if point.status not in LIVE or (old.context, _texts(old)) != (point.context, _texts(point)):
                self._points[row], self._facts[_MERIT, row] = None, -np.inf
                self.unembedded.pop(old.id, None)
                del self._rows[old.id]
                row = None
        if point.status not in LIVE:
            return
        row = self._add_row(point) if row is None else row
        self._points[row] = point
        tools = self._tool_sets.setdefault(frozenset(point.tools), len(self._tool_sets))
        merit = 0.3 * point.applicability + 0.2 * point.confidence
        self._facts[_MERIT:, row] = merit, min(point.timestamp.timestamp(), time.time()) - self._born, tools
        for key in point.targets:
            self._by_target.setdefault(key, {})[point.id] = point

    def set_vector(self, lesson: Unembedded, summary: Vectors) -> None:
        if self.unembedded.get(lesson.id) is not lesson:
            return
        del self.unembedded[lesson.id]
        total = summary[1:]
        if not self._vectors.size:
            self._vectors = np.zeros((len(self._vectors), len(total)), dtype=np.float32)
        if (size := math.sqrt(total @ total)) > 1e-4:
            self._vectors[lesson.row] = total * (MEANING_SHARE / size)
            is_bare, point = self._facts[_BOOST, lesson.row] > 0, self._points[lesson.row]
            self._facts[_CUT, lesson.row] = _BY_MEANING.cut(float(summary[0]), size)
            if not is_bare or (point and point.context.strip()):  # An order reads unlike a task, so its words decide.
                self._facts[_SURE_CUT, lesson.row] = _SURE_BARE_WORDS if is_bare else _SURE_WORDS

    def for_failure(self, key: str) -> list[LearningPoint]:
        return sorted(self._by_target.get(key, {}).values(), key=lambda point: -point.confidence)

    def search(
        self, task: str, vector: Vectors | None, tools: Collection[str] | None, limit: int, threshold: float
    ) -> list[LearningPoint]:
        excess = self._excess(task, vector)
        if own := self._by_example.get(hash(gist(task).casefold())) if self._by_example else None:
            excess[own] = np.maximum(excess[own], 0.5)
        if equal := self._by_context.get(_plain(task[: 10 * _TASK_LENGTH])):
            excess[equal] = (1 - _LEAST_MATCH) / (_MOST_MATCH - _LEAST_MATCH)
        rows = (excess > 0).nonzero()[0]
        if tools is not None and len(self._tool_sets) > 1:
            usable = np.array([not needed or not needed.isdisjoint(tools) for needed in self._tool_sets])
            rows = rows[usable[self._facts[_TOOLS, rows].astype(np.intp)]]
        now, merits, times = time.time() - self._born, self._facts[_MERIT], self._facts[_TIME]
        if len(rows) > limit:
            rows = rows[best(_relevance(excess[rows], merits[rows], np.minimum(now - times[rows], _MONTH)), limit)]
        scored = [
            (_relevance(excess.item(row), merits.item(row), min(now - times.item(row), _MONTH)), self._points[row])
            for row in rows.tolist()
        ]
        return [
            point.model_copy(update={"relevance": round(value, 6)})
            for value, point in sorted(scored, key=lambda pair: -pair[0])
            if value >= threshold and point
        ]

    def _excess(self, task: str, vector: Vectors | None) -> Scores:
        """How far each row lies above its cut-off, where 1 is as far as can be."""
        facts = self._facts[:, : len(self._points)]
        topic, form = topic_and_form(bag(start_and_end(task, _TASK_LENGTH)))
        (by_topic, topic_length), (by_form, form_length) = self._words.products(topic), self._words.products(form)
        cosine = 1 / (math.hypot(topic_length, STOP_WEIGHT * form_length) or 1)
        by_words = (by_topic + STOP_WEIGHT * by_form) * np.maximum(facts[_BOOST], cosine)
        if vector is None or not self._vectors.size or not np.count_nonzero(vector):
            return _above(by_words, facts[_WORD_CUT])
        # The embedding sees mostly the topic, so beside it the form of the request counts in full.
        words_share = (1 - MEANING_SHARE) / (math.hypot(topic_length, form_length) or 1)
        both = words_share * (by_topic + by_form)
        by_sure_words = _above(by_words, facts[_SURE_CUT])
        both += self._vectors[: len(self._points)] @ vector  # Last, since it empties the processor's cache.
        by_both = _with_close_calls(_above(both, facts[_CUT]), facts[_CUT])
        return np.maximum(by_sure_words, by_both)

    def _add_row(self, point: LearningPoint) -> int:
        row = self._rows[point.id] = len(self._points)
        self._points.append(point)
        if row == len(self._vectors):
            self._facts = np.pad(self._facts, ((0, 0), (0, row // 2)))
            self._vectors = np.pad(self._vectors, ((0, row // 2), (0, 0)))
        texts = _texts(point)
        bags = [bag(text) for text in texts.values()]
        words = unit_sum(bags)
        self._words.add(words)
        self._facts[_CUT, row] = _OUT_OF_REACH
        self._facts[_WORD_CUT, row] = self._facts[_SURE_CUT, row] = _BY_WORDS.cut(len(bags), length(words))
        # A task that holds all the words of a bare context fits it, however much else the task says.
        self._facts[_BOOST, row] = 0 if point.examples else 0.55 / max(length(bags[0]), 1)
        if point.context.strip():
            self._by_context.setdefault(_plain(point.context), []).append(row)
        for text in texts if len(texts) > 2 else ():
            self._by_example.setdefault(hash(text.casefold()), []).append(row)
        # Beside enough examples, a label only pulls the vector toward everything on its topic. Its words still count.
        labelled = bool(point.context.strip()) and len(texts) > _FEW
        self.unembedded[point.id] = Unembedded(row, point.id, sorted(list(texts)[labelled:], key=digest))
        self._point_bytes += 2500 + sum(300 + 2 * len(text) for text in (point.lesson, *point.examples))
        return row
