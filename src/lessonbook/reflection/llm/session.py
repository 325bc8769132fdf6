"""One session of the model on a scope: judge runs, read the failures, put the lessons in order, and review."""

import time
from collections.abc import Callable
from itertools import batched, islice

from lessonbook.llm.client import MAX_CONCURRENT_REQUESTS
from lessonbook.records import LIVE, Outcome, ReflectionType
from lessonbook.reflection.llm import editing
from lessonbook.reflection.llm.backlog import Backlog
from lessonbook.reflection.llm.calls import ModelCalls, is_answer
from lessonbook.reflection.llm.checking import Checker
from lessonbook.reflection.llm.editing import MODEL_ORIGINS, Editor
from lessonbook.reflection.llm.grounding import provenance_of
from lessonbook.reflection.llm.judging import RUNS_PER_PROMPT, Judgement, Verdicts
from lessonbook.reflection.llm.reading import Reader
from lessonbook.reflection.llm.review import AgentReview, facts_of_runs
from lessonbook.reflection.llm.second_opinion import give_opinions
from lessonbook.reflection.llm.selection import Selection
from lessonbook.reflection.llm.state import LlmState

MAX_REVIEWED_RUNS = 200
"""A review takes its evidence from this many latest runs."""

Report = Callable[[str, Outcome], object]


class LlmSession:
    def __init__(self, editor: Editor, calls: ModelCalls) -> None:
        self._editor, self._calls = editor, calls
        self._store, self._scope = editor.store, editor.scope
        self._state = LlmState.load(self._store, self._scope)
        self.backlog = Backlog(self._store, self._scope, dry_run=calls.dry_run)
        self._reader = Reader(editor, calls, self.backlog, self._state)
        self._checker = Checker(editor, calls)
        self._cannot_edit = self._cannot_check = False
        self.planned_coverage: float | None = None

    def run(self, type: ReflectionType, report: Report | None) -> None:
        """Runs the session. If `report` is given, runs without an outcome are judged and their verdicts sent to it."""
        calls, state = self._calls, self._state
        calls.client.wait_until(state.provider_ready_at)
        self.backlog.add_new_runs(calls.stop, self._editor.withdraw)
        if report and not calls.is_halted:
            self._judge(report)
        change = self._store.scopes.change(self._scope)
        has_grown = state.has_grown(change)
        if has_grown and not calls.dry_run:
            self._checker.retest()
        self._read_failures()
        if has_grown and not calls.is_halted:
            self._reader.read_recurring_errors()
            state.replayed = change if not calls.failures - {"reply"} else state.replayed
        self._edit()
        self._check()
        has_failed = bool(calls.failures & {"reply", "unavailable", "refused"})
        if calls.budget.is_large and not calls.is_halted:
            state.counted = give_opinions(self._editor, calls, state.counted)
        self._review(type)
        if calls.dry_run:
            return
        if calls.usage.calls or calls.failures:
            is_stalled = has_failed or not calls.answered
            state.back_off(is_stalled and not calls.failures <= {"cap", "stopped"}, calls.client.ready_at)
            state.left_at_cap = calls.client.tokens_left() if "cap" in calls.failures else 0
        if state != LlmState.load(self._store, self._scope):
            state.save(self._store, self._scope)

    def _judge(self, report: Report) -> None:
        floor = self._calls.client.tokens_left() // 2  # The other half is for learning from the verdicts.
        prompts = (Judgement(runs, self._calls.budget) for runs in self.backlog.unjudged(RUNS_PER_PROMPT) if runs)
        while not self._calls.is_halted and (batch := list(islice(prompts, MAX_CONCURRENT_REQUESTS))):
            answers = self._calls.ask([judgement.question for judgement in batch])
            for judgement, answer in zip(batch, answers, strict=True):
                if is_answer(answer):
                    self._report(judgement, answer, report)
                elif answer and answer.kind == "reply":
                    is_proven = len(judgement.runs) > 1 or self._calls.answered
                    self.backlog.count_failure(judgement.runs, self._calls.usage, is_proven=is_proven)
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
            self.backlog.mark_judged(runs)

    def _read_failures(self) -> None:
        """Reads in stages. After each, new lessons are merged and given checks, which may explain unread runs."""
        reader, calls = self._reader, self._calls
        if not self.backlog.count_waiting(unknown=False):
            return
        while not calls.is_halted:
            selection = self._selection()
            self.backlog.explain(selection, calls.stop)
            if not (runs := reader.choose(selection)):
                self.backlog.finish(selection, reader.skipped)
                return
            live = self._live_lessons()
            is_through = reader.read(selection, runs)
            if calls.dry_run:
                self.planned_coverage = selection.coverage(reader.planned | self.backlog.explained)
                return
            self._edit()
            self._check()
            if is_through and not calls.is_halted:
                reader.pool(selection)
            news = [point for id in reader.latest_lessons if (point := self._store.lessons.find(self._scope, id))]
            self._state.note_progress(
                has_new_cause=any(point.status != "retired" for point in news),
                has_gone_live=bool(self._live_lessons() - live),
            )
            if not is_through:
                return

    def _selection(self) -> Selection:
        return self.backlog.selection(self._editor.compare)

    def _live_lessons(self) -> set[str]:
        points = (point for origin in MODEL_ORIGINS for point in self._store.lessons.written_by(self._scope, origin))
        return {point.id for point in points if point.status in LIVE}

    def _edit(self) -> None:
        if not self._state.unedited or self._calls.is_halted or self._cannot_edit:
            return
        pairs = self._editor.pairs(self._state.unedited)
        batches = list(batched(pairs, editing.pairs_per_prompt(self._calls.budget), strict=False))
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

    def _check(self) -> None:
        """A lesson waits until it has been compared with the others, which may reword or retire it."""
        ready = [id for id in self._state.unchecked if id not in self._state.unedited]
        if ready and not (self._calls.is_halted or self._calls.dry_run or self._cannot_check):
            left = self._checker.write_checks(ready)
            self._cannot_check = bool(left)
            self._state.unchecked = [id for id in self._state.unchecked if id not in ready or id in left]
            self._state.save(self._store, self._scope)

    def _review(self, type: ReflectionType) -> None:
        change = self._store.scopes.change(self._scope)
        if self._calls.is_halted or not self._state.is_review_due(type, change):
            return
        if not (runs := self._store.runs.latest(self._scope, MAX_REVIEWED_RUNS)):
            return
        review = AgentReview(facts_of_runs(runs, type), type, self._calls.budget, lessons=False)
        (answer,) = self._calls.ask([review.question])
        if is_answer(answer):
            remarks = list(
                review.remarks(answer, provenance_of(self._editor.samples, runs, review.texts), self._calls.drop)
            )
            with self._store.write(self._scope) as conn:
                self.backlog.store.clear(conn, self._scope, type)
                for remark, cited in remarks:
                    self._editor.remark(type, remark, cited)
        if is_answer(answer) or (answer and answer.kind == "reply"):  # Asking again would only fail again.
            self._state.reviews[type] = change, time.time()
