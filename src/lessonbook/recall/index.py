"""An index of the tasks that one scope's live lessons apply to, and the rule for when a new task matches.

A lesson's context and examples are averaged into one vector and one bag of words. The similarity among those texts sets
its cut-off: many varied examples make a broad lesson with a low cut-off, and similar ones a narrow lesson.
"""

import math
import re
import time
from collections.abc import Collection
from dataclasses import dataclass
from typing import Any

import numpy as np

from lessonbook.recall.embedding import Vectors
from lessonbook.recall.narrowing import required_words
from lessonbook.recall.terms import (
    GIST_LENGTH,
    STOP_WEIGHT,
    Postings,
    Scores,
    bag,
    best,
    gist,
    length,
    split_function_words,
    start_and_end,
    unit_sum,
)
from lessonbook.records import LIVE, LearningPoint, digest
from lessonbook.text.signatures import ANYTHING, current_key, is_target
from lessonbook.text.words import words

MEANING_SHARE = 0.75
_MAX_EXAMPLES = 64
_NAME = re.compile(r"[\w-]+")
_TASK_LENGTH = 3000
_SURE_WORDS, _SURE_BARE_WORDS = 0.7, 0.52
"""This much word overlap with examples, or with a context that has none, is a match whatever the embedder says."""
_MIN_MATCH, _MAX_MATCH = 0.4, 0.95
_NARROW, _CLOSE_GAP, _CLOSE_MISS = 0.33, 0.4, 0.22
_FEW, _MANY = 5, 12
"""Varied examples start to lower the cut-off above the first count, and have their full effect at the second."""
_MONTH_S = 30 * 86400.0
_UNREACHABLE = 0.999
# The attributes of each row. Until the row has a vector, _CUT is unreachable and _SURE_CUT equals _WORD_CUT.
_CUT, _WORD_CUT, _SURE_CUT, _BOOST, _MERIT, _TIME, _TOOLS = range(7)


@dataclass(frozen=True)
class _Scale:
    """Cut-offs for one measure of similarity. Cohesion is the mean similarity of a lesson's texts to each other."""

    narrow_cut: float
    broad_cut: float
    usual_cohesion: float
    narrow_from: float
    broad_below: float

    def cut(self, count: float, sum_length: float) -> float:
        """The cut-off for `count` unit vectors whose sum has this length."""
        cohesion = _cohesion(count, sum_length)
        smoothed = (cohesion * (count - 1) + self.usual_cohesion) / count
        narrow = self.narrow_cut * (1 - 0.1 / count) * ((smoothed + 0.2) / (self.usual_cohesion + 0.2)) ** 0.4
        diversity = _clamp((self.narrow_from - cohesion) / (self.narrow_from - self.broad_below))
        return float(narrow - (narrow - self.broad_cut) * diversity * _clamp((count - _FEW) / (_MANY - _FEW)))


_BY_MEANING = _Scale(narrow_cut=0.411, broad_cut=0.19, usual_cohesion=0.35, narrow_from=0.34, broad_below=0.24)
_BY_WORDS = _Scale(narrow_cut=0.36, broad_cut=0.1, usual_cohesion=0.25, narrow_from=0.14, broad_below=0.1)


def _cohesion(count: float, sum_length: float) -> float:
    return max((sum_length**2 - count) / (count * (count - 1)), 0.0) if count > 1 else 0.0


def _clamp(value: float) -> float:
    return min(max(value, 0.0), 1.0)


def _above(scores: Scores, cuts: Scores) -> Scores:
    return (scores - cuts) / (1 - cuts)


def _relevance(excess: float | Scores, merit: float | Scores, age: float | Scores) -> Any:
    """Computes relevance for arrays of rows, or for one row as plain floats, where NumPy would be slow."""
    match = _MIN_MATCH + (_MAX_MATCH - _MIN_MATCH) * excess
    return (0.5 * match + merit) * (1 - age * (0.2 / _MONTH_S))


def _with_near_misses(excess: Scores, cuts: Scores) -> Scores:
    """Admits near misses. If the best narrow lesson barely matches, one that barely misses is about as likely."""
    highest = excess.item(top := excess.argmax())
    if 0 < highest < _CLOSE_GAP and cuts.item(top) > _NARROW:
        close = (excess > max(highest - _CLOSE_GAP, -_CLOSE_MISS)).nonzero()[0]
        if len(close := close[cuts[close] > _NARROW]) > 1:
            excess[close] = np.maximum(excess[close], (excess[close] + _CLOSE_MISS) / 100)
    return excess


def _normalized(text: str) -> str:
    return " ".join(text.casefold().split())


def _examples(point: LearningPoint) -> list[str]:
    return [] if point.context_only else point.examples[-_MAX_EXAMPLES:]


def _texts(point: LearningPoint) -> dict[str, str]:
    """The texts that say when a lesson applies, by their gists."""
    texts = [text for text in (point.context, *_examples(point)) if text.strip()] or [point.lesson]
    return {gist(text): start_and_end(text, GIST_LENGTH) for text in texts}


def _needs_vector(point: LearningPoint) -> bool:
    """The task decides nothing for a hint, nor for a counted lesson that is standing and has no worked example."""
    return not point.hint_only and not (point.standing and point.origin == "counting" and point.worked is None)


def _matched_on(point: LearningPoint) -> object:
    return point.context, _texts(point), _needs_vector(point)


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
    """Reduces a lesson's vectors to one array: the number of non-zero vectors, followed by their sum."""
    return np.concatenate([[vectors.any(axis=1).sum()], vectors.sum(axis=0)], dtype=np.float32)


def is_for(point: LearningPoint, tools: Collection[str] | None) -> bool:
    """Whether a run with these tools can use the lesson. None stands for any tools."""
    return tools is None or not point.tools or any(tool in tools for tool in point.tools)


class LessonIndex:
    """Not thread-safe. A lesson whose texts change gets a new row, and its old row is left empty."""

    def __init__(self) -> None:
        self.unembedded: dict[str, Unembedded] = {}
        self._points: list[LearningPoint | None] = []
        self._rows: dict[str, int] = {}
        self._words = Postings()
        self._attributes = np.zeros((7, 16), dtype=np.float32)
        self._created_at = time.time()
        self._vectors: Vectors = np.zeros((16, 0), dtype=np.float32)
        self._by_context: dict[str, list[int]] = {}
        self._by_example: dict[int, list[int]] = {}
        self._by_target: dict[str, dict[str, LearningPoint]] = {}
        self._patterns: tuple[str, ...] = ()
        self._standing: dict[str, LearningPoint] = {}
        self._limited: dict[str, LearningPoint] = {}
        self._required: dict[str, set[str]] = {}
        self.checked: dict[str, LearningPoint] = {}
        """The live lessons that have a check, by id."""
        self._tool_sets: dict[frozenset[str], int] = {frozenset(): 0}
        self._point_bytes = 0

    def __len__(self) -> int:
        return len(self._rows)

    @property
    def bytes(self) -> int:
        return self._point_bytes + self._words.bytes + self._attributes.nbytes + self._vectors.nbytes

    @property
    def needs_rebuild(self) -> bool:
        return len(self._points) > 2 * len(self._rows) + 100

    def put(self, point: LearningPoint) -> None:
        is_limited = point.repositories or point.hint_only
        for table, belongs in (
            (self._standing, point.standing),
            (self.checked, point.check),
            (self._limited, is_limited),
        ):
            table.pop(point.id, None)
            table.update({point.id: point} if belongs and point.status in LIVE else {})
        self._required.pop(point.id, None)
        if point.status in LIVE and (required := required_words(point)):
            self._required[point.id] = set(required)
        row = self._rows.get(point.id)
        old = None if row is None else self._points[row]
        if old and row is not None:
            for key in map(current_key, old.targets):
                self._by_target[key].pop(old.id, None)
            if point.status not in LIVE or _matched_on(old) != _matched_on(point):
                self._points[row], self._attributes[_MERIT, row] = None, -np.inf
                self.unembedded.pop(old.id, None)
                del self._rows[old.id]
                row = None
        if point.status not in LIVE:
            return
        row = self._add_row(point) if row is None else row
        self._points[row] = point
        tools = self._tool_sets.setdefault(frozenset(point.tools), len(self._tool_sets))
        merit = 0.3 * point.applicability + 0.2 * point.confidence
        self._attributes[_MERIT:, row] = merit, min(point.timestamp.timestamp(), time.time()) - self._created_at, tools
        for key in map(current_key, point.targets):
            self._by_target.setdefault(key, {})[point.id] = point
            if ANYTHING in key and key not in self._patterns:
                self._patterns += (key,)

    def set_vector(self, lesson: Unembedded, summary: Vectors) -> None:
        if self.unembedded.get(lesson.id) is not lesson:
            return
        del self.unembedded[lesson.id]
        total = summary[1:]
        if not self._vectors.size:
            self._vectors = np.zeros((len(self._vectors), len(total)), dtype=np.float32)
        if (size := math.sqrt(total @ total)) > 1e-4:
            self._vectors[lesson.row] = total * (MEANING_SHARE / size)
            is_bare, point = self._attributes[_BOOST, lesson.row] > 0, self._points[lesson.row]
            self._attributes[_CUT, lesson.row] = _BY_MEANING.cut(float(summary[0]), size)
            # A lesson's own text is unlike any task, so without a context or examples its words decide.
            if not is_bare or (point and point.context.strip()):
                self._attributes[_SURE_CUT, lesson.row] = _SURE_BARE_WORDS if is_bare else _SURE_WORDS

    def for_failure(self, key: str) -> list[LearningPoint]:
        targets = [key, *(pattern for pattern in self._patterns if is_target(key, [pattern]))]
        found = {id: point for target in targets for id, point in self._by_target.get(target, {}).items()}
        return sorted(found.values(), key=lambda point: -point.confidence)

    def search(
        self,
        task: str,
        vector: Vectors | None,
        tools: Collection[str] | None,
        limit: int,
        threshold: float,
        repository: str | None = None,
    ) -> list[LearningPoint]:
        excess = self._excess(task, vector)
        if own := self._by_example.get(hash(gist(task).casefold())) if self._by_example else None:
            excess[own] = np.maximum(excess[own], 0.5)
        if equal := self._by_context.get(_normalized(task[: 10 * _TASK_LENGTH])):
            excess[equal] = (1 - _MIN_MATCH) / (_MAX_MATCH - _MIN_MATCH)
        repository = repository or self._named_in(task)
        for id, point in self._limited.items():
            if point.hint_only or not point.holds_in(repository):
                excess[self._rows[id]] = 0
        said = set(words(start_and_end(task, _TASK_LENGTH))) if self._required else set()
        for id, required in self._required.items():
            if required.isdisjoint(said):
                excess[self._rows[id]] = 0
        rows = (excess > 0).nonzero()[0]
        if tools is not None and len(self._tool_sets) > 1:
            usable = np.array([not needed or not needed.isdisjoint(tools) for needed in self._tool_sets])
            rows = rows[usable[self._attributes[_TOOLS, rows].astype(np.intp)]]
        now, merits, times = time.time() - self._created_at, self._attributes[_MERIT], self._attributes[_TIME]
        if len(rows) > limit:
            rows = rows[best(_relevance(excess[rows], merits[rows], np.minimum(now - times[rows], _MONTH_S)), limit)]
        scored = [
            (_relevance(excess.item(row), merits.item(row), min(now - times.item(row), _MONTH_S)), self._points[row])
            for row in rows.tolist()
        ]
        found = [
            point.model_copy(update={"relevance": round(value, 6)})
            for value, point in sorted(scored, key=lambda pair: -pair[0])
            if value >= threshold and point
        ]
        if not self._standing:
            return found
        return (found + self.standing(tools, repository, {point.id for point in found}))[:limit]

    def standing(
        self, tools: Collection[str] | None, repository: str | None, without: Collection[str] = ()
    ) -> list[LearningPoint]:
        """The lessons for every run, best supported first. Their examples are of other kinds of task, and stay out."""
        points = [point for point in self._standing.values() if point.id not in without and is_for(point, tools)]
        points = [point for point in points if point.holds_in(repository)]
        points.sort(key=lambda point: (point.status != "pinned", -point.groups))
        return [point.model_copy(update={"relevance": 0.0, "worked": None}) for point in points]

    def _named_in(self, task: str) -> str | None:
        """The repository of a limited lesson that the task names first, as it may name acme/shop by "shop"."""
        known = {
            name.rpartition("/")[2].casefold(): name for one in self._limited.values() for name in one.repositories
        }
        said = _NAME.findall(task[:_TASK_LENGTH].casefold()) if known else ()
        return next((known[word] for word in said if word in known), None)

    def _excess(self, task: str, vector: Vectors | None) -> Scores:
        """Returns how far each row scores above its cut-off, scaled so that the maximum is 1."""
        attributes = self._attributes[:, : len(self._points)]
        topic, function_words = split_function_words(bag(start_and_end(task, _TASK_LENGTH)))
        by_topic, topic_length = self._words.products(topic)
        by_function_words, function_length = self._words.products(function_words)
        cosine = 1 / (math.hypot(topic_length, STOP_WEIGHT * function_length) or 1)
        by_words = (by_topic + STOP_WEIGHT * by_function_words) * np.maximum(attributes[_BOOST], cosine)
        if vector is None or not self._vectors.size or not np.count_nonzero(vector):
            return _above(by_words, attributes[_WORD_CUT])
        # The embedding captures mostly the topic, so next to it the function words get their full weight.
        words_share = (1 - MEANING_SHARE) / (math.hypot(topic_length, function_length) or 1)
        both = words_share * (by_topic + by_function_words)
        by_sure_words = _above(by_words, attributes[_SURE_CUT])
        both += self._vectors[: len(self._points)] @ vector  # Done last, since it evicts the CPU cache.
        by_both = _with_near_misses(_above(both, attributes[_CUT]), attributes[_CUT])
        return np.maximum(by_sure_words, by_both)

    def _add_row(self, point: LearningPoint) -> int:
        row = self._rows[point.id] = len(self._points)
        self._points.append(point)
        if row == len(self._vectors):
            self._attributes = np.pad(self._attributes, ((0, 0), (0, row // 2)))
            self._vectors = np.pad(self._vectors, ((0, row // 2), (0, 0)))
        texts = _texts(point)
        bags = [bag(text) for text in texts.values()]
        weights = unit_sum(bags)
        self._words.add(weights)
        self._attributes[_CUT, row] = _UNREACHABLE
        self._attributes[_WORD_CUT, row] = self._attributes[_SURE_CUT, row] = _BY_WORDS.cut(len(bags), length(weights))
        # A lesson with a context and no examples matches a task that has all its words, whatever else the task says.
        self._attributes[_BOOST, row] = 0 if _examples(point) else 0.55 / max(length(bags[0]), 1)
        if point.context.strip():
            self._by_context.setdefault(_normalized(point.context), []).append(row)
        for text in texts if len(texts) > 2 else ():
            self._by_example.setdefault(hash(text.casefold()), []).append(row)
        # With enough examples, the context only pulls the vector toward its whole topic. Its words still count.
        skip_context = bool(point.context.strip()) and len(texts) > _FEW
        if _needs_vector(point):
            self.unembedded[point.id] = Unembedded(row, point.id, sorted(list(texts)[skip_context:], key=digest))
        self._point_bytes += 2500 + sum(300 + 2 * len(text) for text in (point.lesson, *point.examples))
        return row
