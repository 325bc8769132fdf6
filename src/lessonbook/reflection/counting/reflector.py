"""Reflection by counting, over a scope of the book or over runs that the caller brings."""

import threading
from collections.abc import Sequence
from functools import partial

from lessonbook.lessons.curator import Curator
from lessonbook.recall.retriever import Retriever
from lessonbook.records import Experience, LearningPoint, ReflectionResult, ReflectionType
from lessonbook.reflection.counting import conclusions, corrections, results
from lessonbook.reflection.counting.counts import Counts, RunDigest
from lessonbook.reflection.counting.history import RunHistory
from lessonbook.reflection.counting.notes import from_notes
from lessonbook.reflection.counting.public_keys import public_keys
from lessonbook.reflection.counting.stored_counts import latest_digests, update_counts
from lessonbook.reflection.counting.teaching import Teacher
from lessonbook.reflection.details import ReflectionDetails
from lessonbook.store import Store, StoredRun

RECENT_RUNS = 100
"""The latest runs, which show boilerplate and common words."""


class CountingReflector:
    def __init__(self, store: Store, retriever: Retriever, curator: Curator) -> None:
        self._store = store
        self._retriever = retriever
        self._curator = curator

    def on_book(self, scope: str, type: ReflectionType, stop: threading.Event, *, store: bool) -> ReflectionResult:
        forget_marker = self._store.scopes.forget_marker(scope)
        counts, new_runs = update_counts(self._store, scope, stop)
        recent = self._store.runs.latest(scope, RECENT_RUNS)
        if store and new_runs:
            self._curator.learn_boilerplate(scope, {stored.run.request for stored in recent})
        history = RunHistory(
            counts, partial(self._store.runs.numbered, scope), partial(latest_digests, self._store, scope)
        )
        known = {point.id: point for point in self._store.lessons.written_by(scope, "counting")}
        earlier, points = conclusions.load(self._store, scope, known)
        reach = partial(self._retriever.count_fitting, scope)
        public = public_keys(history)
        teacher = Teacher(history, public, reach, self._curator, known, (self._store, scope) if store else None)
        concluded = teacher.conclude(earlier, stop)
        if store:
            conclusions.save(self._store, scope, concluded, forget_marker)
        result = results.on_counts(history, public, concluded, points | teacher.taught, recent, type)
        new_lessons = len({id for id, point in teacher.taught.items() if point.origin == "counting"} - known.keys())
        if store and not stop.is_set():
            corrected = self._on_corrections(scope, history, has_news=bool(new_runs))
            result = result.model_copy(update={"learning_points": result.learning_points + corrected})
        details = ReflectionDetails(new_runs=new_runs, new_lessons=new_lessons)
        return result.model_copy(update={"metadata": result.metadata | details.as_dict()})

    def _on_corrections(self, scope: str, history: RunHistory, *, has_news: bool) -> list[LearningPoint]:
        known = self._store.lessons.written_by(scope, "feedback")
        drafts = corrections.from_corrections(history, known) if has_news else ()
        offered = [self._curator.offer(scope, draft, support) for draft, support in drafts]
        points = {point.id: point for point in (*known, *offered) if point and point.category == corrections.CATEGORY}
        return [point for point in points.values() if point.status != "retired"]

    def on_notes(self, scope: str, since: int) -> list[LearningPoint]:
        """Stores drafts from the notes that came after this change."""
        noted = self._store.runs.with_notes_since(scope, since)
        drafts = from_notes(noted, self._store.runs.latest(scope, RECENT_RUNS)) if noted else []
        points = [self._curator.offer(scope, draft, support) for draft, support in drafts]
        return list({point.id: point for point in points if point and point.status != "retired"}.values())

    def on_runs(self, runs: Sequence[Experience], type: ReflectionType, stop: threading.Event) -> ReflectionResult:
        stored = [StoredRun(number, 0, run) for number, run in enumerate(runs)]
        digests = list(map(RunDigest.of, runs))
        history = RunHistory(
            Counts.of(digests),
            lambda numbers: [stored[number] for number in numbers],
            lambda limit: {number: digests[number] for number in range(len(digests))[::-1][:limit]},
        )
        public = public_keys(history)
        teacher = Teacher(history, public, partial(self._retriever.count_fitting, None), self._curator, {}, None)
        concluded = teacher.conclude({}, stop)
        return results.on_counts(history, public, concluded, teacher.taught, stored[::-1][:RECENT_RUNS], type)
