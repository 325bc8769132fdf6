"""Texts as weighted words, and an inverted index over them."""

import math
import re
from array import array
from collections.abc import Iterable

import numpy as np
from numpy.typing import NDArray

from lessonbook.text.clipping import clip
from lessonbook.text.words import STOP_WORDS, all_words, stem, words

Bag = dict[str, float]
Scores = NDArray[np.float32]

GIST_LENGTH = 600
# Stop words and words such as "give" show the form of a request, and ids separate otherwise similar lessons.
# They weigh too little to make a match by themselves.
STOP_WEIGHT = 0.3
_ID_WEIGHT = 0.45
_ASKING = frozenset(words("write give tell make get need want help know like let use create go put ask try hi hello"))
_ID = re.compile(r"(?<![\w#@-])(?![A-Za-z]{1,3}\d\b)[A-Za-z_#@-]*+\d[\w#@-]*+(?:[.,:/]\d++)*+", re.ASCII)
_has_digit = re.compile("[0-9]").search
_QUANTITY = re.compile(r"\d{1,3}(?:[.,:/]\d{1,3})?[a-z]{0,2}")


def start_and_end(text: str, length: int) -> str:
    """The start and the end of a long text, which is where a request usually stands."""
    return clip(text, length, tail=length // 3, gap=" ")


def gist(text: str) -> str:
    """What is embedded of a task: a bounded part, without the ids that vary between tasks of one kind."""
    text = start_and_end(text, GIST_LENGTH).encode(errors="replace").decode()
    without_ids = (
        _ID.sub(lambda found: found[0] if _QUANTITY.fullmatch(found[0]) else " ", text) if _has_digit(text) else text
    )
    return " ".join(without_ids.split()) or text.strip()


def bag(text: str) -> Bag:
    weights = dict.fromkeys(_ID.findall(text.lower()) if _has_digit(text) else (), _ID_WEIGHT)
    for word in all_words(_ID.sub(" ", text) if weights else text):
        if word in STOP_WORDS:
            weights[word] = STOP_WEIGHT
        else:
            root = stem(word)
            weights[root] = STOP_WEIGHT if root in _ASKING else 1.0
    return weights


def split_function_words(weights: Bag) -> tuple[Bag, Bag]:
    """Splits a bag into its topic words and its function words, which get full weight."""
    topic = {word: weight for word, weight in weights.items() if weight != STOP_WEIGHT}
    return topic, {word: 1.0 for word in weights if word not in topic}


def length(weights: Bag) -> float:
    return math.hypot(*weights.values()) or 1.0


def unit_sum(bags: Iterable[Bag]) -> Bag:
    """The sum of the bags, each scaled to length one."""
    total: Bag = {}
    for weights in bags:
        size = length(weights)
        for word, weight in weights.items():
            total[word] = total.get(word, 0.0) + weight / size
    return total


class Postings:
    """For each word, the rows that hold it. Rows are only ever added."""

    def __init__(self) -> None:
        self.rows = 0
        self.bytes = 0
        self._lists: dict[str, tuple[array[int], array[float]]] = {}

    def add(self, weights: Bag) -> None:
        size = length(weights)
        for word, weight in weights.items():
            if word not in self._lists:
                self._lists[word] = array("q"), array("f")
                self.bytes += 400
            rows, values = self._lists[word]
            rows.append(self.rows)
            values.append(weight / size)
        self.rows += 1
        self.bytes += 14 * len(weights)

    def products(self, query: Bag) -> tuple[Scores, float]:
        """Each row's product with the query, and the query's length: their ratio is the cosine."""
        totals, squares = np.zeros(self.rows, np.float32), 0.0
        rows, values, weights = array("q"), array("f"), array("f")
        for word, weight in query.items():
            if found := self._lists.get(word):
                # A common word counts for less, but never so little that a crowded topic cannot be found.
                weight *= max(len(found[0]) ** -0.2, 0.6)
                rows += found[0]
                values += found[1]
                weights += array("f", (weight,)) * len(found[0])
            squares += weight * weight
        if rows:
            np.add.at(totals, np.frombuffer(rows, np.int64), np.multiply(values, weights))
        return totals, math.sqrt(squares)


def best(scores: Scores, count: int) -> NDArray[np.intp]:
    """The positions of the highest scores, highest first."""
    if len(scores) <= max(count, 200):
        return (-scores).argsort(kind="stable")[:count]
    top = np.argpartition(-scores, count)[:count]
    return top[(-scores[top]).argsort(kind="stable")]
