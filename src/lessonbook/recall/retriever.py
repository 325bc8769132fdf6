"""Finds lessons: for a task, for a failure, and like another lesson."""

from collections.abc import Collection

import numpy as np

from lessonbook import defaults
from lessonbook.recall import boilerplate
from lessonbook.recall.boilerplate import strip_known
from lessonbook.recall.cache import CachedIndex, IndexCache
from lessonbook.recall.duplicates import is_duplicate
from lessonbook.recall.embedding import Embedder, Vectors
from lessonbook.recall.index import MEANING_SHARE, LessonIndex, is_for, summary
from lessonbook.recall.lesson_vectors import LessonEmbedder
from lessonbook.recall.terms import GIST_LENGTH, Postings, Scores, bag, best, gist, start_and_end
from lessonbook.recall.text_index import LessonTextIndex
from lessonbook.records import LearningPoint, now
from lessonbook.store import Store

_MEGABYTE = 2**20
_DUPLICATE_CANDIDATES = 12
_NEAREST_CANDIDATES = 100


class Retriever:
    """Thread-safe. Only `find_duplicate`, `nearest` and `similarities` may be called inside a write to the store."""

    def __init__(self, store: Store, embedder: Embedder | None) -> None:
        self._store = store
        self._embedder = embedder
        self._indexes = IndexCache(store, LessonIndex, 250 * _MEGABYTE, in_writes=False)
        self._text_indexes = IndexCache(store, LessonTextIndex, 50 * _MEGABYTE, in_writes=True)
        self._lesson_embedder = LessonEmbedder(store, embedder) if embedder else None

    def search(
        self,
        scope: str,
        task: str,
        *,
        tools: Collection[str] | None = None,
        repository: str | None = None,
        limit: int = defaults.MAX_LESSONS,
        threshold: float = defaults.RELEVANCE_THRESHOLD,
        wait: bool = False,
    ) -> list[LearningPoint]:
        """Returns the live lessons that fit the task, best first. With `wait`, it waits for the embedder."""
        if limit < 1 or not (cached_index := self._with_vectors(scope, wait=wait)).index:
            return []
        if not task.strip():
            with cached_index.lock:
                return cached_index.index.standing(tools, repository)[:limit]
        task = strip_known(self._store, scope, task)
        vector = (
            next(iter(self._lesson_embedder.of_texts([gist(task)]).values()), None) if self._lesson_embedder else None
        )
        with cached_index.lock:
            return cached_index.index.search(task, vector, tools, limit, threshold, repository)

    def with_checks(
        self, scope: str, tools: Collection[str] | None, repository: str | None = None
    ) -> list[LearningPoint]:
        """The live lessons that have a check, as of the last search. It reads nothing from the store."""
        if (cached_index := self._indexes.cached(scope)) is None:
            cached_index = self._indexes.fresh(scope)
        with cached_index.lock:
            return [
                point
                for point in cached_index.index.checked.values()
                if is_for(point, tools) and point.holds_in(repository)
            ]

    def count_fitting(self, scope: str | None, point: LearningPoint, runs: list[list[str]]) -> int:
        """In how many runs a lesson, stored or not, would fit a message. `scope` names their boilerplate."""
        return sum(self.fits(scope, point, runs))

    def fits(self, scope: str | None, point: LearningPoint, runs: list[list[str]]) -> list[bool]:
        """For each run, whether the lesson would fit one of its messages."""
        known = boilerplate.known(self._store, scope) if scope else set()
        runs = [[boilerplate.without(known, task) for task in messages] for messages in runs]
        tasks = [task for messages in runs for task in messages]
        examples = [boilerplate.without(known, example) for example in point.examples]
        index, vectors = LessonIndex(), {}
        anywhere = point.model_copy(update={"repositories": []})  # The tasks are those of its own repositories.
        index.put(anywhere.model_copy(update={"status": "trial", "examples": examples, "timestamp": now()}))
        if self._embedder and self._lesson_embedder and self._embedder.fingerprint(wait=True):
            for lesson in list(index.unembedded.values()):
                if vectors := self._lesson_embedder.of_texts([*lesson.gists, *map(gist, tasks)]):
                    index.set_vector(lesson, summary(np.array([vectors[text] for text in lesson.gists])))
        threshold = defaults.RELEVANCE_THRESHOLD
        return [any(index.search(one, vectors.get(gist(one)), None, 1, threshold) for one in some) for some in runs]

    def prepare(self, scope: str) -> None:
        """Embeds the lessons that lack a vector, so that no search has to."""
        self._with_vectors(scope, wait=True)

    def for_failure(self, scope: str, key: str, repository: str | None = None) -> list[LearningPoint]:
        """The live lessons that are meant to prevent this failure, but for those of other repositories."""
        cached_index = self._indexes.fresh(scope)
        with cached_index.lock:
            found = cached_index.index.for_failure(key)
        return [point for point in found if repository is None or point.holds_in(repository)]

    def find_duplicate(self, scope: str, point: LearningPoint) -> LearningPoint | None:
        """Another stored lesson, of any status, that says the same for the same context."""
        cached_index = self._text_indexes.fresh(scope)
        with cached_index.lock:
            candidates = cached_index.index.closest(point, _DUPLICATE_CANDIDATES, retired=True)
        for other in sorted(candidates, key=lambda other: other.retired):
            anywhere = not point.context.strip() or not other.context.strip()
            if is_duplicate(point.lesson, other.lesson, self._embed) and (
                anywhere or is_duplicate(point.context, other.context, self._embed)
            ):
                return self._store.lessons.find(scope, other.id)
        return None

    def nearest(self, scope: str, point: LearningPoint, n: int) -> list[LearningPoint]:
        """The other lessons, not retired, whose text is most like this one's."""
        cached_index = self._text_indexes.fresh(scope)
        with cached_index.lock:
            candidates = cached_index.index.closest(point, max(n, _NEAREST_CANDIDATES), retired=False)
        scores = self.similarities([point.lesson], [other.lesson for other in candidates])[0]
        found = (self._store.lessons.find(scope, candidates[position].id) for position in best(scores, n).tolist())
        return [other for other in found if other]

    def similarities(
        self, queries: list[str], candidates: list[str], cache: dict[str, Vectors] | None = None
    ) -> Scores:
        """A row for each query and a column for each candidate, from 0 (unrelated) to 1 (the same).

        Calls that share a `cache` embed each text once.
        """
        scores = np.zeros((len(queries), len(candidates)), np.float32)
        if not scores.size:
            return scores
        words = Postings()
        for text in candidates:
            words.add(bag(start_and_end(text, GIST_LENGTH)))
        for row, text in enumerate(queries):
            products, size = words.products(bag(start_and_end(text, GIST_LENGTH)))
            scores[row] = products / (size or 1)
        gists = [gist(text) for text in (*queries, *candidates)]
        known = {} if cache is None else cache
        missing = [text for text in dict.fromkeys(gists) if text not in known]
        if missing and (vectors := self._embed(missing, wait=True)) is not None:
            known.update(zip(missing, vectors, strict=True))
        if all(text in known for text in gists):
            left, right = np.split(np.array([known[text] for text in gists]), [len(queries)])
            both = MEANING_SHARE * (left @ right.T) + (1 - MEANING_SHARE) * scores
            scores = np.where(np.outer(left.any(axis=1), right.any(axis=1)), both, scores)
        return scores.clip(0, 1)

    def _embed(self, texts: list[str], wait: bool = False) -> Vectors | None:
        return self._embedder.embed(texts, wait=wait) if self._embedder else None

    def _with_vectors(self, scope: str, *, wait: bool) -> CachedIndex[LessonIndex]:
        cached_index = self._indexes.fresh(scope)
        if self._lesson_embedder and cached_index.index.unembedded:
            self._lesson_embedder.complete(scope, cached_index, wait=wait)
            self._indexes.keep(scope, cached_index)
        return cached_index
