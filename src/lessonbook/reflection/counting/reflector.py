"""Reflection by counting, over a scope of the book or over a subject that the caller brings."""

import threading
from collections.abc import Collection, Sequence
from functools import partial

from lessonbook.lessons.curator import Curator, citation_fields, support_confidence
from lessonbook.records import Experience, LearningPoint, ReflectionResult, ReflectionType
from lessonbook.reflection.counting import conclusions, results
from lessonbook.reflection.counting.conclusions import Conclusion, Conclusions, RemedySummary
from lessonbook.reflection.counting.counts import Counts, RunDigest
from lessonbook.reflection.counting.examples import plain_examples
from lessonbook.reflection.counting.findings import COMPARED, examine, vocabulary_for, worth_examining
from lessonbook.reflection.counting.notes import from_notes
from lessonbook.reflection.counting.remedies import Finding, Remedy
from lessonbook.reflection.counting.stored_counts import update_counts
from lessonbook.reflection.counting.supersession import contradicted, refutation
from lessonbook.reflection.counting.writing import count_support, lesson_id, write
from lessonbook.store import Store, StoredRun

Taught = list[tuple[Finding, Remedy, LearningPoint]]


class CountingReflector:
    def __init__(self, store: Store, curator: Curator) -> None:
        self._store = store
        self._curator = curator

    def on_book(self, scope: str, type: ReflectionType, stop: threading.Event, *, store: bool) -> ReflectionResult:
        counts, new_runs = update_counts(self._store, scope, stop)
        recent, load = self._store.runs.latest(scope, COMPARED), partial(self._store.runs.numbered, scope)
        if store and new_runs:
            self._curator.learn_boilerplate(scope, {stored.run.task for stored in recent})
        known = {point.id: point for point in self._store.lessons.written_by(scope, "counting")}
        keys, (standing, points) = worth_examining(counts), conclusions.standing(self._store, scope, counts, known)
        findings = examine(counts, keys, load, recent, standing)
        taught = _drafts(counts, findings, recent, known)
        if store:
            taught = self._teach(scope, counts, findings, taught, known)
        concluded = standing | _concluded(counts, findings, taught)
        if store:
            conclusions.save(self._store, scope, counts, concluded)
        covered = {key: concluded[key] for key in keys if key in concluded}
        result = results.on_counts(counts, covered, points | _points(taught), recent, load, type)
        new_lessons = len({point.id for _, _, point in taught if point.origin == "counting"} - known.keys())
        return result.model_copy(
            update={"metadata": result.metadata | {"new_runs": new_runs, "new_lessons": new_lessons}}
        )

    def on_notes(self, scope: str, since: int) -> list[LearningPoint]:
        """Stores the advice in the feedback that came after this change."""
        noted = self._store.runs.with_notes_since(scope, since)
        drafts = from_notes(noted, self._store.runs.latest(scope, COMPARED)) if noted else []
        points = [self._curator.offer(scope, draft, support) for draft, support in drafts]
        return list({point.id: point for point in points if point and point.status != "retired"}.values())

    def on_runs(self, runs: Sequence[Experience], type: ReflectionType) -> ReflectionResult:
        stored = [StoredRun(number, 0, run) for number, run in enumerate(runs)]
        counts, recent = Counts.of(map(RunDigest.of, runs)), stored[::-1][:COMPARED]

        def load(numbers: Collection[int]) -> list[StoredRun]:
            return [stored[number] for number in numbers]

        findings = examine(counts, worth_examining(counts), load, recent, {})
        taught = [
            (finding, remedy, draft.model_copy(update=citation_fields(draft, _support(remedy))))
            for finding, remedy, draft in _drafts(counts, findings, recent, {})
            if draft.confidence >= self._curator.threshold
        ]
        return results.on_counts(counts, _concluded(counts, findings, taught), _points(taught), recent, load, type)

    def _teach(
        self, scope: str, counts: Counts, findings: list[Finding], drafts: Taught, known: dict[str, LearningPoint]
    ) -> Taught:
        taught: Taught = []
        for finding, remedy, draft in drafts:
            if draft.id not in known or known[draft.id].status == "pending":
                draft = draft.model_copy(update={"replaces": contradicted(self._store, scope, remedy)})
            if point := self._curator.offer(scope, draft, _support(remedy)):
                taught.append((finding, remedy, point))
        current = {point.id for _, _, point in taught}
        for finding in findings:
            successors = [point for other, _, point in taught if other is finding]
            for old in known.values():
                if old.id not in current and old.targets == [finding.key]:
                    self._displace(scope, old, successors, refutation(counts, old, finding, successors))
        return taught

    def _displace(self, scope: str, old: LearningPoint, successors: list[LearningPoint], reason: str | None) -> None:
        """Clears away a lesson for this failure that the counts no longer give."""
        if old.status == "pending" and successors and not old.approved:
            with self._store.write(scope) as conn:
                if self._store.lessons.find(scope, old.id) == old:
                    self._store.lessons.erase(conn, scope, old.id)  # A draft that was never shown.
        elif reason:
            history = self._store.lessons.history(scope, old.id) if old.approved else []
            if not any(change.point.superseded for change in history):  # Else a person has restored it.
                self._curator.retire(scope, old.id, by="counting", reason=f"superseded{reason}", superseded=True)


def _drafts(
    counts: Counts, findings: list[Finding], recent: list[StoredRun], known: dict[str, LearningPoint]
) -> Taught:
    """A draft for each remedy. A live lesson keeps its wording, on which its trial depends."""
    cases = [(finding, remedy) for finding in findings for remedy in finding.remedies]
    drafts = [_as_it_stands(counts, *case, known.get(lesson_id(*case))) for case in cases]
    if unwritten := {finding.key: finding for (finding, _), draft in zip(cases, drafts, strict=True) if not draft}:
        vocabulary = vocabulary_for(list(unwritten.values()), recent)
        drafts = [draft or write(counts, *case, vocabulary) for case, draft in zip(cases, drafts, strict=True)]
    return [(*case, draft) for case, draft in zip(cases, drafts, strict=True) if draft]


def _as_it_stands(counts: Counts, finding: Finding, remedy: Remedy, old: LearningPoint | None) -> LearningPoint | None:
    """A stored lesson with today's counts, unless it is to be written anew."""
    groups = count_support(counts, finding, remedy)
    if not old or (old.status == "pending" and groups > old.groups) or (not old.worked and plain_examples(remedy)):
        return None
    figures = {"groups": groups, "confidence": support_confidence(groups), "targets": old.targets and [finding.key]}
    # The stored lesson has the rest, and a run that it came from may be forgotten before this is offered.
    bare = {"status": "pending", "approved": False, "examples": [], "evidence": [], "worked": None}
    return old.model_copy(update=figures | bare)


def _support(remedy: Remedy) -> list[StoredRun]:
    return [episode.stored for episode in remedy.episodes]


def _points(taught: Taught) -> dict[str, LearningPoint]:
    return {point.id: point for _, _, point in taught}


def _concluded(counts: Counts, findings: list[Finding], taught: Taught) -> Conclusions:
    lessons = {id(remedy): point.id for _, remedy, point in taught}
    return {
        finding.key: Conclusion.of(
            counts, finding, [RemedySummary.of(one, lessons.get(id(one))) for one in finding.remedies]
        )
        for finding in findings
    }
