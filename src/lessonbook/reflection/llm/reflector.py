"""The entry point for reflection with a model."""

import threading
import time
from dataclasses import asdict
from functools import partial

from lessonbook.lessons.borrowing import Samples
from lessonbook.lessons.curator import Curator, citation_fields
from lessonbook.llm import Client
from lessonbook.recall.retriever import Retriever
from lessonbook.records import Evaluation, Experience, PerformanceMetrics, ReflectionResult, ReflectionType
from lessonbook.reflection.details import LlmDetails
from lessonbook.reflection.llm.calls import ModelCalls, is_answer
from lessonbook.reflection.llm.clusters import backlog_entry
from lessonbook.reflection.llm.diagnosis import Background, Diagnosis, diagnoses
from lessonbook.reflection.llm.editing import Editor
from lessonbook.reflection.llm.grounding import provenance_of
from lessonbook.reflection.llm.reading import FIRST_RUNS
from lessonbook.reflection.llm.remarks import LlmFindings, cite, stored_findings, to_findings
from lessonbook.reflection.llm.review import AgentReview, Fact, facts_of, facts_of_runs
from lessonbook.reflection.llm.selection import Selection
from lessonbook.reflection.llm.session import MAX_REVIEWED_RUNS, LlmSession, Report
from lessonbook.reflection.llm.state import LlmState
from lessonbook.store import Store, StoredRun
from lessonbook.store.backlog import BacklogStore
from lessonbook.text.injection import looks_like_injection

_MIN_CALL_TOKENS = 1000


class LlmReflector:
    """Never raises for a model's failure. That is reported in `LlmDetails.errors`, and the work stays pending."""

    def __init__(self, store: Store, retriever: Retriever, curator: Curator, client: Client, report: Report) -> None:
        self._store = store
        self._retriever = retriever
        self._curator = curator
        self._client = client
        self._report = report
        self._backlog_store = BacklogStore(store)

    def has_work(self, scope: str, *, judge: bool, begun: bool = False) -> bool:
        """Whether a session would have work to do. It has none while backing off, or at the daily cap.

        With `begun`, runs that have not been added to the backlog yet do not count.
        """
        state = LlmState.load(self._store, scope)
        if time.time() < state.retry_at or self._client.tokens_left() <= max(state.left_at_cap, _MIN_CALL_TOKENS):
            return False
        return self.is_unfinished(scope, judge=judge) or (not begun and self._backlog_store.is_behind(scope))

    def is_unfinished(self, scope: str, *, judge: bool) -> bool:
        state = LlmState.load(self._store, scope)
        return bool(state.unedited or state.unchecked or self._backlog_store.count_waiting(scope, unknown=judge))

    def read_book(
        self, scope: str, type: ReflectionType, *, judge: bool, dry_run: bool, stop: threading.Event
    ) -> LlmFindings:
        """Processes the backlog, and returns all findings so far. The caller holds the scope's lease."""
        samples, compare = Samples(), partial(self._retriever.similarities, cache={})
        editor = Editor(self._store, self._retriever, self._curator.sharing(samples), scope, samples, compare)
        calls = ModelCalls(self._client, dry_run=dry_run, stop=stop)
        session = LlmSession(editor, calls)
        session.run(type, self._report if judge else None)
        coverage = session.planned_coverage or self._backlog_store.coverage(scope)
        details = _details(calls, session.backlog.count_waiting(unknown=judge), coverage)
        return stored_findings(self._store, scope, details)

    def read_subject(
        self,
        scope: str,
        subject: list[Experience] | PerformanceMetrics | Evaluation | str,
        type: ReflectionType,
        counted: ReflectionResult,
        *,
        dry_run: bool,
        stop: threading.Event,
    ) -> LlmFindings:
        """Reflects on a subject that has been redacted already, and stores nothing."""
        calls = ModelCalls(self._client, dry_run=dry_run, stop=stop)
        runs = [StoredRun(seq, seq, run) for seq, run in enumerate(subject)] if isinstance(subject, list) else []
        entries = map(backlog_entry, runs)
        selection = Selection(entries, lambda numbers: [runs[seq] for seq in numbers], self._retriever.similarities)
        chosen = sorted(selection.most_varied(selection.unread, FIRST_RUNS), key=lambda s: backlog_entry(s).kind)
        batch = list(diagnoses(chosen, selection.partners(chosen), calls.budget, Background()))
        latest = runs[::-1][:MAX_REVIEWED_RUNS]
        facts = facts_of_runs(latest, type) if isinstance(subject, list) else facts_of(subject, calls.budget)
        counts = [
            insight.description for insight in counted.insights[:8] if not looks_like_injection(insight.description)
        ]
        reviews = [AgentReview([*facts, *map(Fact, counts)], type, calls.budget, lessons=True)] if facts else []
        asked: list[Diagnosis | AgentReview] = [*batch, *reviews]
        answers = calls.ask([one.question for one in asked])

        provenance = provenance_of(Samples(), [*selection.sample(), *latest], (t for one in asked for t in one.texts))
        known = [point.lesson for point in self._store.lessons.all(scope)]
        read = [(diagnosis, answer) for diagnosis, answer in zip(batch, answers, strict=False) if is_answer(answer)]
        findings = [
            finding
            for diagnosis, answer in read
            for finding in diagnosis.findings(answer, provenance, known, calls.drop)
        ]
        remarks = [cite(finding.remark, finding.support) for finding in findings]
        lessons = [
            draft.model_copy(update=citation_fields(draft, found.support))
            for found in findings
            if (draft := found.draft)
        ]
        if reviews and is_answer(answers[-1]):
            remarks += [
                cite(remark, shown) for remark, shown in reviews[0].remarks(answers[-1], provenance, calls.drop)
            ]
            lessons += reviews[0].lessons(answers[-1], provenance)
        seen = [stored for diagnosis in (batch if dry_run else [pair[0] for pair in read]) for stored in diagnosis.runs]
        details = _details(calls, 0, selection.coverage(stored.seq for stored in seen))
        return to_findings(remarks, list({point.lesson: point for point in lessons}.values()), details)


def _details(calls: ModelCalls, pending: int, coverage: float | None) -> LlmDetails:
    details = LlmDetails(
        model=calls.client.name, pending=pending, coverage=coverage, dropped=calls.dropped, **asdict(calls.usage)
    )
    return details.model_copy(update={"prompts": calls.prompts}) if calls.dry_run else details
