"""One session of the model on a scope: judge runs, diagnose failures, edit the lessons, and review."""

import time
from collections.abc import Callable, Sequence
from itertools import islice

import sqlalchemy as sa

from lessonbook.llm import Failure
from lessonbook.llm.client import MAX_CONCURRENT_REQUESTS
from lessonbook.privacy import Provenance
from lessonbook.records import MIN_GROUPS, Outcome, ReflectionType
from lessonbook.reflection.llm import editing
from lessonbook.reflection.llm.backlog import Backlog
from lessonbook.reflection.llm.calls import ModelCalls, is_answer
from lessonbook.reflection.llm.clusters import backlog_entry
from lessonbook.reflection.llm.diagnosis import Claims, Diagnosis
from lessonbook.reflection.llm.editing import Editor
from lessonbook.reflection.llm.grounding import provenance_of
from lessonbook.reflection.llm.judging import RUNS_PER_PROMPT, Judgement, Verdicts
from lessonbook.reflection.llm.remarks import CAUSES, Remark
from lessonbook.reflection.llm.review import AgentReview, facts_of_runs
from lessonbook.reflection.llm.selection import MAX_ATTEMPTS, Selection
from lessonbook.reflection.llm.state import LlmState
from lessonbook.store import StoredRun

MAX_ROUNDS = 8
MAX_PROMPTS = 16
"""The most diagnosis prompts in one round."""
MAX_REVIEWED_RUNS = 200
"""A review takes its evidence from this many latest runs."""

Report = Callable[[str, Outcome], object]


class LlmSession:
    def __init__(self, editor: Editor, calls: ModelCalls) -> None:
        self._editor, self._calls = editor, calls
        self._store, self._scope = editor.store, editor.scope
        self._context = calls.client.context_tokens
        self._state = LlmState.load(self._store, self._scope)
        self.backlog = Backlog(self._store, self._scope, dry_run=calls.dry_run)
        self._backlog_store = self.backlog.store
        self._failed_clusters: set[str] = set()
        """The clusters on which the model has failed in this session."""
        self._diagnosed = self._cannot_edit = False
        self._charged: dict[Diagnosis, str] = {}
        """The follow-ups that are paid for and not yet answered, each with the key of the allowance that paid."""
        self.planned_coverage: float | None = None

    def run(self, type: ReflectionType, report: Report | None) -> None:
        """Runs the session. If `report` is given, runs without an outcome are judged and their verdicts sent to it."""
        self.backlog.add_new_runs(self._calls.stop, self._editor.withdraw)
        if report and not self._calls.is_halted:
            self._judge(report)
        self._read_failures()
        self._edit()
        has_failed = bool(self._calls.failures & {"reply", "unavailable"})
        self._review(type)
        if self._calls.dry_run:
            return
        if self._calls.usage.calls or self._calls.failures:
            is_stalled = has_failed or not self._calls.answered
            self._state.back_off(is_stalled and not self._calls.failures <= {"cap", "stopped"})
            self._state.left_at_cap = self._calls.client.tokens_left() if "cap" in self._calls.failures else 0
        if self._state != LlmState.load(self._store, self._scope):
            self._state.save(self._store, self._scope)

    def _judge(self, report: Report) -> None:
        floor = self._calls.client.tokens_left() // 2  # The other half is for learning from the verdicts.
        prompts = (Judgement(runs, self._context) for runs in self.backlog.unjudged(RUNS_PER_PROMPT) if runs)
        while not self._calls.is_halted and (batch := list(islice(prompts, MAX_CONCURRENT_REQUESTS))):
            answers = self._calls.ask([judgement.question for judgement in batch])
            for judgement, answer in zip(batch, answers, strict=True):
                if is_answer(answer):
                    self._report(judgement, answer, report)
                elif answer and answer.kind == "reply":
                    self._count_failure(judgement.runs, is_proven=len(judgement.runs) > 1 or self._calls.answered)
            is_spent = self._calls.client.tokens_left() < floor
            if not self._calls.dry_run and (is_spent or not any(map(is_answer, answers))):
                break
        self.backlog.add_new_runs(self._calls.stop, self._editor.withdraw)

    def _report(self, judgement: Judgement, answer: Verdicts, report: Report) -> None:
        verdicts, shown = judgement.verdicts(answer), {stored.seq: stored.change for stored in judgement.runs}
        with self._store.write(self._scope):
            # By now a run may be gone, or a later run may have its id. One that has changed is judged again.
            runs = [s for s in self._store.runs.numbered(self._scope, shown) if s.change == shown[s.seq]]
            for seq, _, run in runs:
                if seq in verdicts:
                    report(self._scope, Outcome(id=run.id, success=verdicts[seq], judged=True))
            self._backlog_store.mark(self._scope, [stored.seq for stored in runs], waiting=False)

    def _read_failures(self) -> None:
        made_progress = True
        for _ in range(MAX_ROUNDS):
            if self._calls.is_halted:
                return
            selection = self.backlog.selection(self._editor.retriever.similarities, self._failed_clusters)
            first = [self._diagnosis(selection, runs) for runs in islice(selection.first_batches(), MAX_PROMPTS)]
            batch = first or (self._follow_ups(selection) if made_progress else [])
            if not batch:
                break
            self.planned_coverage = selection.coverage(stored for diagnosis in batch for stored in diagnosis.runs)
            if self._state.failures and not self._diagnosed and not self._calls.dry_run:
                batch = [batch[self._state.failures % len(batch)]]  # One prompt shows if the model is back.
            self._diagnose(selection, batch)
            made_progress = bool(first or self._charged or self._state.unedited)
            self._refund()
            if self._calls.dry_run or not self._diagnosed:
                return
            self._edit()
        else:
            if first:
                return
        if not self._calls.dry_run and not self._calls.is_halted:
            entries = (
                entry
                for cluster in selection.waiting.keys() - self._failed_clusters
                for entry in selection.waiting[cluster]
            )
            self._backlog_store.mark(self._scope, [entry.seq for entry in entries if entry.waiting], waiting=False)

    def _diagnosis(self, selection: Selection, runs: list[StoredRun]) -> Diagnosis:
        return Diagnosis(runs, selection.partners(runs), self._context)

    def _follow_ups(self, selection: Selection) -> list[Diagnosis]:
        allowance = self._state.allowance()
        if not selection.waiting or not any(allowance.values()):
            return []
        explained, unconfirmed = set(), set()
        for _, lesson, numbers in self._editor.causes():
            explained |= numbers
            unconfirmed |= numbers if lesson and lesson.status == "pending" and lesson.groups < MIN_GROUPS else set()
        for entries in selection.read_before():
            purpose = "notes" if entries[0].notes else "failures"
            has_room = allowance[purpose] and len(self._charged) < MAX_PROMPTS
            if has_room and (runs := selection.follow_up(entries, explained, unconfirmed)):
                diagnosis = self._diagnosis(selection, runs)
                left = allowance[purpose] - diagnosis.question.tokens
                allowance[purpose] = max(0, left)
                if left >= 0:
                    self._charged[diagnosis] = purpose
        return list(self._charged)

    def _refund(self) -> None:
        """Refunds unanswered follow-ups. If an outage used up the allowance, the waiting runs would never be read."""
        while self._charged:
            diagnosis, purpose = self._charged.popitem()
            self._state.tokens_left[purpose] += diagnosis.question.tokens

    def _diagnose(self, selection: Selection, batch: list[Diagnosis]) -> None:
        failed = self._ask_and_keep(selection, batch)
        for diagnosis, why in failed:
            if why.kind == "reply":
                self._charged.pop(diagnosis, None)
        # One run may have caused the failure, so the runs are retried one by one, though not after a first outage.
        suspects = [
            d for d, why in failed if why.kind == "reply" or (why.kind == "unavailable" and self._state.failures)
        ]
        suspects = [diagnosis for diagnosis in suspects if len(diagnosis.runs) > 1][
            : MAX_PROMPTS if self._diagnosed else 1
        ]
        if suspects and "cap" not in self._calls.failures:
            runs = [stored for diagnosis in suspects for stored in self._not_forgotten(diagnosis.runs)]
            alone = [Diagnosis([stored], {}, self._context) for stored in runs]
            failed = [pair for pair in failed if pair[0] not in suspects] + self._ask_and_keep(selection, alone)
        for diagnosis, why in failed:
            self._failed_clusters |= {backlog_entry(stored).kind for stored in diagnosis.runs}
            if len(diagnosis.runs) == 1 and (why.kind == "reply" or (why.kind == "unavailable" and self._diagnosed)):
                self._count_failure(diagnosis.runs, is_proven=self._diagnosed)

    def _count_failure(self, runs: list[StoredRun], *, is_proven: bool) -> None:
        """Counts a failed call against runs, unless the model alone may be at fault. See `MAX_ATTEMPTS`."""
        ids = {stored.seq: stored.run.id for stored in runs}
        for entry in self._backlog_store.numbered(ids):
            if is_proven or entry.attempts:
                attempts = entry.attempts + 1
                self._backlog_store.mark(self._scope, [entry.seq], attempts=attempts, waiting=attempts < MAX_ATTEMPTS)
                if attempts == MAX_ATTEMPTS:
                    self._calls.usage.add_error(
                        f"The model keeps failing on the run {ids[entry.seq]!r}; it is set aside."
                    )

    def _ask_and_keep(self, selection: Selection, batch: list[Diagnosis]) -> list[tuple[Diagnosis, Failure]]:
        answers = list(zip(batch, self._calls.ask([diagnosis.question for diagnosis in batch]), strict=True))
        if kept := [(diagnosis, answer) for diagnosis, answer in answers if is_answer(answer)]:
            self._diagnosed = True
            provenance = provenance_of(selection.sample(), (text for diagnosis in batch for text in diagnosis.texts))
            lessons = [point.lesson for point in self._store.lessons.all(self._scope) if point.status != "pending"]
            for diagnosis, answer in kept:
                self._keep(diagnosis, answer, provenance, lessons)
        return [(diagnosis, answer) for diagnosis, answer in answers if isinstance(answer, Failure)]

    def _keep(self, diagnosis: Diagnosis, claims: Claims, provenance: Provenance, lessons: list[str]) -> None:
        if self._not_forgotten(diagnosis.runs) != diagnosis.runs:
            # A run was forgotten, and the answer may quote it. The others still wait, and are read again without it.
            return
        self._charged.pop(diagnosis, None)
        for finding in diagnosis.findings(claims, provenance, lessons):
            point, is_new = self._editor.offer(finding.draft, finding.support) if finding.draft else (None, False)
            remark = finding.remark.model_copy(update={"lesson": point.id if point else ""})
            with self._store.write(self._scope) as conn:
                self._remark(conn, CAUSES, remark, finding.support)
                if point and is_new and point.id not in self._state.unedited:
                    self._state.unedited.append(point.id)
                    self._state.save(self._store, self._scope)
        self._backlog_store.mark_read(self._scope, [stored.seq for stored in diagnosis.runs])

    def _not_forgotten(self, runs: list[StoredRun]) -> list[StoredRun]:
        existing = self._store.runs.existing([stored.seq for stored in runs])
        return [stored for stored in runs if stored.seq in existing]

    def _edit(self) -> None:
        if not self._state.unedited or self._calls.is_halted or self._cannot_edit:
            return
        pairs = self._editor.pairs(self._state.unedited)
        batches = [pairs[i : i + editing.PAIRS_PER_PROMPT] for i in range(0, len(pairs), editing.PAIRS_PER_PROMPT)]
        left = []
        for batch, answer in zip(batches, self._calls.ask(list(map(editing.question, batches))), strict=True):
            if is_answer(answer):
                self._editor.apply(batch, answer)
            else:
                left += [new.id for new, _ in batch]
                self._cannot_edit = True
        if not self._calls.dry_run:
            self._state.unedited = list(dict.fromkeys(left))
            self._state.save(self._store, self._scope)

    def _review(self, type: ReflectionType) -> None:
        change = self._store.scopes.change(self._scope)
        if self._calls.is_halted or not self._state.is_review_due(type, change):
            return
        if not (runs := self._store.runs.latest(self._scope, MAX_REVIEWED_RUNS)):
            return
        review = AgentReview(facts_of_runs(runs, type), type, self._context, lessons=False)
        (answer,) = self._calls.ask([review.question])
        if is_answer(answer):
            remarks = list(review.remarks(answer, provenance_of(runs, review.texts)))
            with self._store.write(self._scope) as conn:
                self._backlog_store.clear(conn, self._scope, type)
                for remark, cited in remarks:
                    self._remark(conn, type, remark, cited)
        if is_answer(answer) or (answer and answer.kind == "reply"):  # Asking again would only fail again.
            self._state.reviews[type] = change, time.time()

    def _remark(self, conn: sa.Connection, topic: str, remark: Remark, cited: Sequence[StoredRun]) -> None:
        row = {"id": remark.id, "topic": topic, "lesson": remark.lesson, "remark": remark.model_dump_json()}
        self._backlog_store.remark(conn, self._scope, [stored.seq for stored in cited], **row)
