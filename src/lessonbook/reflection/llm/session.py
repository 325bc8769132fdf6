"""One reading of a scope: judge, diagnose, edit the lessons, and review."""

import time
from collections.abc import Callable, Sequence
from itertools import islice

import sqlalchemy as sa

from lessonbook.llm import Failure
from lessonbook.llm.client import AT_ONCE
from lessonbook.records import MIN_GROUPS, Outcome, ReflectionType
from lessonbook.reflection.llm import editing
from lessonbook.reflection.llm.backlog import Backlog
from lessonbook.reflection.llm.calls import ModelCalls, is_answer
from lessonbook.reflection.llm.clusters import file_run
from lessonbook.reflection.llm.diagnosis import Claims, Diagnosis
from lessonbook.reflection.llm.editing import Editor
from lessonbook.reflection.llm.grounding import Anonymizer
from lessonbook.reflection.llm.judging import AT_A_TIME, Judgement, Verdicts
from lessonbook.reflection.llm.remarks import CAUSES, Remark
from lessonbook.reflection.llm.review import AgentReview, facts_of_runs
from lessonbook.reflection.llm.selection import ATTEMPTS, Selection
from lessonbook.reflection.llm.state import LlmState
from lessonbook.store import StoredRun

ROUNDS = 8
PROMPTS = 16
"""The most in one round."""
REVIEWED = 200
"""The latest runs, from which a review takes its evidence."""

Report = Callable[[str, Outcome], object]


class LlmSession:
    def __init__(self, editor: Editor, calls: ModelCalls) -> None:
        self._editor, self._calls = editor, calls
        self._store, self._scope = editor.store, editor.scope
        self._context = calls.client.context_tokens
        self._progress = LlmState.load(self._store, self._scope)
        self.backlog = Backlog(self._store, self._scope, dry_run=calls.dry_run)
        self._readings = self.backlog.readings
        self._stuck: set[str] = set()
        """The kinds on which the model has failed in this sitting."""
        self._diagnosed = self._cannot_edit = False
        self._charged: dict[Diagnosis, str] = {}
        """The follow-ups that are still to be done, each with the allowance that paid for it."""
        self.planned_coverage: float | None = None

    def run(self, type: ReflectionType, report: Report | None) -> None:
        """With `report`, runs that have no outcome are judged."""
        self.backlog.file(self._calls.stop, self._editor.withdraw)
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
            self._progress.back_off(is_stalled and not self._calls.failures <= {"cap", "stopped"})
            self._progress.left_at_cap = self._calls.client.tokens_left() if "cap" in self._calls.failures else 0
        if self._progress != LlmState.load(self._store, self._scope):
            self._progress.save(self._store, self._scope)

    def _judge(self, report: Report) -> None:
        floor = self._calls.client.tokens_left() // 2  # The other half is for learning from the verdicts.
        prompts = (Judgement(runs, self._context) for runs in self.backlog.unjudged(AT_A_TIME) if runs)
        while not self._calls.is_halted and (batch := list(islice(prompts, AT_ONCE))):
            answers = self._calls.ask([judgement.question for judgement in batch])
            for judgement, answer in zip(batch, answers, strict=True):
                if is_answer(answer):
                    self._report(judgement, answer, report)
                elif answer and answer.kind == "reply":
                    self._blame(judgement.runs, is_proven=len(judgement.runs) > 1 or self._calls.answered)
            is_spent = self._calls.client.tokens_left() < floor
            if not self._calls.dry_run and (is_spent or not any(map(is_answer, answers))):
                break
        self.backlog.file(self._calls.stop, self._editor.withdraw)

    def _report(self, judgement: Judgement, answer: Verdicts, report: Report) -> None:
        verdicts, shown = judgement.verdicts(answer), {stored.seq: stored.change for stored in judgement.runs}
        with self._store.write(self._scope):
            # By now a run may be gone, or have given up its id to a later one. One that has changed is judged again.
            runs = [s for s in self._store.runs.numbered(self._scope, shown) if s.change == shown[s.seq]]
            for seq, _, run in runs:
                if seq in verdicts:
                    report(self._scope, Outcome(id=run.id, success=verdicts[seq], judged=True))
            self._readings.mark(self._scope, [stored.seq for stored in runs], waiting=False)

    def _read_failures(self) -> None:
        is_fruitful = True
        for _ in range(ROUNDS):
            if self._calls.is_halted:
                return
            selection = self.backlog.selection(self._editor.retriever.similarities, self._stuck)
            first = [self._diagnosis(selection, runs) for runs in islice(selection.first_readings(), PROMPTS)]
            batch = first or (self._follow_ups(selection) if is_fruitful else [])
            if not batch:
                break
            self.planned_coverage = selection.coverage(stored for diagnosis in batch for stored in diagnosis.runs)
            if self._progress.failures and not self._diagnosed and not self._calls.dry_run:
                batch = [batch[self._progress.failures % len(batch)]]  # One prompt tells whether the model is back.
            self._diagnose(selection, batch)
            is_fruitful = bool(first or self._charged or self._progress.unedited)
            self._refund()
            if self._calls.dry_run or not self._diagnosed:
                return
            self._edit()
        else:
            if first:
                return
        if not self._calls.dry_run and not self._calls.is_halted:
            cases = (case for kind in selection.waiting.keys() - self._stuck for case in selection.waiting[kind])
            self._readings.mark(self._scope, [case.seq for case in cases if case.waiting], waiting=False)

    def _diagnosis(self, selection: Selection, runs: list[StoredRun]) -> Diagnosis:
        return Diagnosis(runs, selection.partners(runs), self._context)

    def _follow_ups(self, selection: Selection) -> list[Diagnosis]:
        allowance = self._progress.allowance()
        if not selection.waiting or not any(allowance.values()):
            return []
        explained, unconfirmed = set(), set()
        for _, lesson, numbers in self._editor.causes():
            explained |= numbers
            unconfirmed |= numbers if lesson and lesson.status == "pending" and lesson.groups < MIN_GROUPS else set()
        for cases in selection.read_before():
            purpose = "notes" if cases[0].notes else "failures"
            has_room = allowance[purpose] and len(self._charged) < PROMPTS
            if has_room and (runs := selection.follow_up(cases, explained, unconfirmed)):
                diagnosis = self._diagnosis(selection, runs)
                left = allowance[purpose] - diagnosis.question.tokens
                allowance[purpose] = max(0, left)
                if left >= 0:
                    self._charged[diagnosis] = purpose
        return list(self._charged)

    def _refund(self) -> None:
        """An outage must not use up the allowance, or the runs that waited for its end would never be read."""
        while self._charged:
            diagnosis, purpose = self._charged.popitem()
            self._progress.tokens_left[purpose] += diagnosis.question.tokens

    def _diagnose(self, selection: Selection, batch: list[Diagnosis]) -> None:
        failed = self._ask_and_keep(selection, batch)
        for diagnosis, why in failed:
            if why.kind == "reply":
                self._charged.pop(diagnosis, None)
        # One run may be to blame, so the runs are tried one by one. An outage gets the benefit of the doubt once.
        suspects = [
            d for d, why in failed if why.kind == "reply" or (why.kind == "unavailable" and self._progress.failures)
        ]
        suspects = [diagnosis for diagnosis in suspects if len(diagnosis.runs) > 1][: PROMPTS if self._diagnosed else 1]
        if suspects and "cap" not in self._calls.failures:
            runs = [stored for diagnosis in suspects for stored in self._not_forgotten(diagnosis.runs)]
            alone = [Diagnosis([stored], {}, self._context) for stored in runs]
            failed = [pair for pair in failed if pair[0] not in suspects] + self._ask_and_keep(selection, alone)
        for diagnosis, why in failed:
            self._stuck |= {file_run(stored).kind for stored in diagnosis.runs}
            if len(diagnosis.runs) == 1 and (why.kind == "reply" or (why.kind == "unavailable" and self._diagnosed)):
                self._blame(diagnosis.runs, is_proven=self._diagnosed)

    def _blame(self, runs: list[StoredRun], *, is_proven: bool) -> None:
        """Counts a failure against runs, unless it may be the model's alone. After three, a run is set aside."""
        ids = {stored.seq: stored.run.id for stored in runs}
        for case in self._readings.numbered(ids):
            if is_proven or case.attempts:
                attempts = case.attempts + 1
                self._readings.mark(self._scope, [case.seq], attempts=attempts, waiting=attempts < ATTEMPTS)
                if attempts == ATTEMPTS:
                    self._calls.usage.complain(
                        f"The model keeps failing on the run {ids[case.seq]!r}; it is set aside."
                    )

    def _ask_and_keep(self, selection: Selection, batch: list[Diagnosis]) -> list[tuple[Diagnosis, Failure]]:
        answers = list(zip(batch, self._calls.ask([diagnosis.question for diagnosis in batch]), strict=True))
        if kept := [(diagnosis, answer) for diagnosis, answer in answers if is_answer(answer)]:
            self._diagnosed = True
            anonymize = Anonymizer(selection.sample(), (text for diagnosis in batch for text in diagnosis.texts))
            lessons = [point.lesson for point in self._store.lessons.all(self._scope) if point.status != "pending"]
            for diagnosis, answer in kept:
                self._keep(diagnosis, answer, anonymize, lessons)
        return [(diagnosis, answer) for diagnosis, answer in answers if isinstance(answer, Failure)]

    def _keep(self, diagnosis: Diagnosis, claims: Claims, anonymize: Anonymizer, lessons: list[str]) -> None:
        if self._not_forgotten(diagnosis.runs) != diagnosis.runs:
            return  # The answer may hold something of that run. The others still wait, and are read without it.
        self._charged.pop(diagnosis, None)
        for finding in diagnosis.findings(claims, anonymize, lessons):
            point, is_news = self._editor.offer(finding.draft, finding.support) if finding.draft else (None, False)
            remark = finding.remark.model_copy(update={"lesson": point.id if point else ""})
            with self._store.write(self._scope) as conn:
                self._remark(conn, CAUSES, remark, finding.support)
                if point and is_news and point.id not in self._progress.unedited:
                    self._progress.unedited.append(point.id)
                    self._progress.save(self._store, self._scope)
        self._readings.mark_read(self._scope, [stored.seq for stored in diagnosis.runs])

    def _not_forgotten(self, runs: list[StoredRun]) -> list[StoredRun]:
        existing = self._store.runs.existing([stored.seq for stored in runs])
        return [stored for stored in runs if stored.seq in existing]

    def _edit(self) -> None:
        if not self._progress.unedited or self._calls.is_halted or self._cannot_edit:
            return
        pairs = self._editor.pairs(self._progress.unedited)
        batches = [pairs[i : i + editing.PAIRS_AT_A_TIME] for i in range(0, len(pairs), editing.PAIRS_AT_A_TIME)]
        left = []
        for batch, answer in zip(batches, self._calls.ask(list(map(editing.question, batches))), strict=True):
            if is_answer(answer):
                self._editor.apply(batch, answer)
            else:
                left += [new.id for new, _ in batch]
                self._cannot_edit = True
        if not self._calls.dry_run:
            self._progress.unedited = list(dict.fromkeys(left))
            self._progress.save(self._store, self._scope)

    def _review(self, type: ReflectionType) -> None:
        change = self._store.scopes.change(self._scope)
        if self._calls.is_halted or not self._progress.is_review_due(type, change):
            return
        if not (runs := self._store.runs.latest(self._scope, REVIEWED)):
            return
        review = AgentReview(facts_of_runs(runs, type), type, self._context, lessons=False)
        (answer,) = self._calls.ask([review.question])
        if is_answer(answer):
            remarks = list(review.remarks(answer, Anonymizer(runs, review.texts)))
            with self._store.write(self._scope) as conn:
                self._readings.clear(conn, self._scope, type)
                for remark, cited in remarks:
                    self._remark(conn, type, remark, cited)
        if is_answer(answer) or (answer and answer.kind == "reply"):  # Asking again would only fail again.
            self._progress.reviews[type] = change, time.time()

    def _remark(self, conn: sa.Connection, topic: str, remark: Remark, cited: Sequence[StoredRun]) -> None:
        row = {"id": remark.id, "topic": topic, "lesson": remark.lesson, "remark": remark.model_dump_json()}
        self._readings.remark(conn, self._scope, [stored.seq for stored in cited], **row)
