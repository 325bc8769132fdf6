"""Gives each lesson of an index its vector: from the store if it is there, and else from the embedder."""

import math
import time
from collections.abc import Callable, Iterable, Iterator
from contextlib import suppress
from functools import lru_cache

import numpy as np

from lessonbook.errors import StoreError
from lessonbook.recall.cache import CachedIndex
from lessonbook.recall.embedding import Embedder, Vectors
from lessonbook.recall.index import LessonIndex, Unembedded, summary
from lessonbook.records import digest
from lessonbook.store import Store

EMBED_TIMEOUT_S = 1.0
"""How long an agent's search spends on lessons that lack a vector. The rest are matched by words meanwhile."""
_BATCH_TEXTS = 128
_CACHED_TEXTS = 8192

Embedded = list[tuple[Unembedded, Vectors]]


class LessonEmbedder:
    def __init__(self, store: Store, embedder: Embedder) -> None:
        self._store = store
        self._embedder = embedder
        # The vectors of recent texts: a task is tried again or becomes an example, and lessons share examples.
        self._slot: Callable[[str], list[Vectors]] = lru_cache(_CACHED_TEXTS)(lambda key: [])

    def of_texts(self, texts: Iterable[str]) -> dict[str, Vectors]:
        """The vector of each text. Empty if the embedder does not work."""
        slots = {text: self._slot(digest(text)) for text in texts}
        if missing := [text for text, slot in slots.items() if not slot]:
            if (vectors := self._embedder.embed(missing)) is None:
                return {}
            for text, vector in zip(missing, vectors, strict=True):
                slots[text].append(vector.copy())  # A view would keep the whole batch.
        return {text: slot[0] for text, slot in slots.items()}

    def complete(self, scope: str, cached: CachedIndex[LessonIndex], *, wait: bool) -> None:
        """Adds the vectors that the index lacks. Without `wait`, it stops after `EMBED_TIMEOUT_S`."""
        if not (fingerprint := self._embedder.fingerprint(wait=wait)):
            return
        deadline = math.inf if wait else time.monotonic() + EMBED_TIMEOUT_S
        # Searches that arrive together wait for one of them, rather than each embed the same lessons.
        if not cached.embedding.acquire(timeout=-1 if wait else EMBED_TIMEOUT_S):
            return
        try:
            made = self._fill(scope, cached, fingerprint, deadline)
        finally:
            cached.embedding.release()
        rows = ((lesson.id, lesson.digest, vector.tobytes()) for lesson, vector in made)
        with suppress(StoreError):  # The vectors are only a cache, and a busy or read-only book must not stop recall.
            self._store.vectors.save(scope, fingerprint, rows)

    def _fill(self, scope: str, cached: CachedIndex[LessonIndex], fingerprint: str, deadline: float) -> Embedded:
        """Gives lessons their vectors until the deadline, and returns those that the store does not have."""
        with cached.lock:
            lessons = list(cached.index.unembedded.values())
        stored = self._stored(scope, fingerprint, lessons)
        _set_vectors(cached, [(lesson, stored[lesson.id]) for lesson in lessons if lesson.id in stored])
        made: Embedded = []
        for embedded in map(self._embed, _batches(lesson for lesson in lessons if lesson.id not in stored)):
            _set_vectors(cached, embedded)
            made += embedded
            if not embedded or time.monotonic() > deadline:
                break
        return made

    def _stored(self, scope: str, fingerprint: str, lessons: list[Unembedded]) -> dict[str, Vectors]:
        ids = [lesson.id for lesson in lessons] if len(lessons) <= 500 else None
        rows = self._store.vectors.load(scope, fingerprint, ids)
        usable = [lesson for lesson in lessons if lesson.id in rows and rows[lesson.id][0] == lesson.digest]
        stored = {lesson.id: np.frombuffer(rows[lesson.id][1], dtype=np.float32) for lesson in usable}
        # Two close relatives of a model can share a fingerprint, so one lesson is embedded again as a check.
        embedded = (lesson for lesson in usable if stored[lesson.id][0])
        for sample, new in self._embed(sorted(embedded, key=lambda lesson: len(lesson.gists))[:1]):
            old = stored[sample.id]
            if np.linalg.norm(old - new) > 0.2 * np.linalg.norm(old[1:]):
                return {}
        return stored

    def _embed(self, lessons: list[Unembedded]) -> Embedded:
        if not (vectors := self.of_texts(text for lesson in lessons for text in lesson.gists)):
            return []
        return [(lesson, summary(np.array([vectors[text] for text in lesson.gists]))) for lesson in lessons]


def _set_vectors(cached: CachedIndex[LessonIndex], embedded: Embedded) -> None:
    with cached.lock:
        for lesson, vector in embedded:
            cached.index.set_vector(lesson, vector)


def _batches(lessons: Iterable[Unembedded]) -> Iterator[list[Unembedded]]:
    """Each batch holds few enough texts that a search can stop near its deadline."""
    batch: list[Unembedded] = []
    for lesson in lessons:
        batch.append(lesson)
        if sum(len(one.gists) for one in batch) >= _BATCH_TEXTS:
            yield batch
            batch = []
    if batch:
        yield batch
