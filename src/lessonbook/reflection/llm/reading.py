"""Has the model read failed runs until nothing new comes, and stores what it finds in them."""

from collections import defaultdict
from collections.abc import Iterator, Sequence
from dataclasses import replace
from itertools import batched, islice

from lessonbook.llm import Failure
from lessonbook.records import MIN_GROUPS, LearningPoint
from lessonbook.reflection.llm.backlog import Backlog
from lessonbook.reflection.llm.budget import MAX_RUNS_SHOWN
from lessonbook.reflection.llm.calls import ModelCalls, is_answer
from lessonbook.reflection.llm.clusters import backlog_entry, informative_notes
from lessonbook.reflection.llm.diagnosis import Background, Claims, Diagnosis, diagnoses, support_draft
from lessonbook.reflection.llm.editing import Editor
from lessonbook.reflection.llm.grounding import provenance_of
from lessonbook.reflection.llm.pooling import Pooling
from lessonbook.reflection.llm.remarks import CAUSES, Remark
from lessonbook.reflection.llm.second_opinion import is_contrast
from lessonbook.reflection.llm.selection import MAX_COMPARED, Selection
from lessonbook.reflection.llm.state import LlmState
from lessonbook.store import StoredRun
from lessonbook.text.injection import looks_like_injection
from lessonbook.text.signatures import failure_keys, is_target

FIRST_RUNS = 100
"""So many of a scope's failed runs are read, whatever they show."""
ROUND = MAX_RUNS_SHOWN
"""Runs are read this many at a time. After so many in a row without a new cause, reading stops for the day."""
MAX_SINGLES = 5
"""The runs that are retried one by one while it is unclear whether the model works at all."""
MAX_POOLING_PROMPTS = 4
MAX_ERRORS = 8
"""The recurring errors of runs without an outcome that are read at a time."""
_LATEST_RUNS = 200


class Reader:
    def __init__(self, editor: Editor, calls: ModelCalls, backlog: Backlog, state: LlmState) -> None:
        self._editor, self._calls, self._backlog, self._state = editor, calls, backlog, state
        self._store, self._scope = editor.store, editor.scope
        self.skipped: set[int] = set()
        """The runs on which the model has failed in this session."""
        self.has_diagnosed = False
        self.planned: set[int] = set()
        """The runs that a dry run would have shown."""
        self.latest_lessons: list[str] = []
        """The ids of the lessons that the latest round added."""
        self._asked_about: defaultdict[str, set[int]] = defaultdict(set)
        """For each lesson that this session added, the runs that the model has seen together with it."""

    def choose(self, selection: Selection) -> list[StoredRun]:
        """Returns the runs to read before the lessons are next put in order, or none if it is time to stop."""
        state, without = self._state.for_today(), self.skipped | self._backlog.explained
        unread = [entry for entry in selection.unread if entry.seq not in without]
        failed = [entry for entry in unread if entry.failed]
        noted = [entry for entry in unread if entry.notes and entry.waiting and state.tokens_left["notes"] > 0]
        owed = FIRST_RUNS - sum(entry.failed for entry in selection.read)
        if runs := (owed > 0 and selection.most_varied(failed, owed)) or selection.most_varied(noted, ROUND):
            return runs
        if state.tokens_left["failures"] <= 0:
            return []
        if state.quiet_runs >= ROUND:
            failed = selection.novel([entry for entry in failed if entry.waiting])
        return selection.most_varied(failed, ROUND)

    def read(self, selection: Selection, runs: list[StoredRun]) -> bool:
        """Returns whether the model got through them. Each round is told what the earlier ones found."""
        is_owed = sum(entry.failed for entry in selection.read) < FIRST_RUNS and runs[0].run.success is False
        for some in batched(runs, ROUND, strict=False):
            if self._calls.is_halted:
                return False
            alike = sorted(some, key=lambda stored: (stored.run.instructions, backlog_entry(stored).kind))
            batch = list(diagnoses(alike, selection.partners(alike), self._calls.budget, self._background()))
            self.latest_lessons, answered = [], []
            if self._state.failures and not self.has_diagnosed and not self._calls.dry_run:
                # One prompt shows if the model is back.
                answered = self._diagnose(selection, [batch.pop(self._state.failures % len(batch))])
            if self.has_diagnosed or not self._state.failures or self._calls.dry_run:
                answered += self._diagnose(selection, batch)
            if self._calls.dry_run:
                self.planned.update(stored.seq for stored in some)
            elif not answered:
                return False
            for diagnosis in answered:
                self._state.quiet_runs += sum(stored.run.success is False for stored in diagnosis.runs)
                purpose = "notes" if informative_notes(diagnosis.runs[0].run) else "failures"
                self._state.tokens_left[purpose] -= 0 if is_owed else diagnosis.question.tokens
        return True

    def read_recurring_errors(self) -> None:
        """Shows the errors that runs without an outcome keep hitting, and that no lesson is about."""
        latest = self._store.runs.latest(self._scope, _LATEST_RUNS)
        having: defaultdict[str, dict[str, StoredRun]] = defaultdict(dict)
        for stored in latest:
            for key in sorted(failure_keys(stored.run.steps)) if stored.run.success is None else ():
                having[key].setdefault(stored.run.group_key, stored)
        points = self._store.lessons.all(self._scope)
        targets = {target for point in points if point.status != "pending" for target in point.targets}
        keys = [key for key, runs in having.items() if len(runs) >= MIN_GROUPS and not self._state.has_read(key)]
        keys = [key for key in keys if not is_target(key, targets) and not looks_like_injection(key)]
        keys = sorted(keys, key=lambda key: -len(having[key]))[:MAX_ERRORS]
        batch = [
            Diagnosis(list(having[key].values())[:5], {}, self._calls.budget, replace(self._background(), error=key))
            for key in keys
        ]
        for key, diagnosis, answer in zip(keys, batch, self._calls.ask([one.question for one in batch]), strict=True):
            if is_answer(answer):
                self._keep([(diagnosis, answer)], latest)
            if is_answer(answer) or (answer and answer.kind == "reply"):
                self._state.mark_read(key)

    def pool(self, selection: Selection) -> None:
        """Asks whether the failed runs that are most like those behind a new, pending lesson show its cause too."""
        wanted = list(islice(self._wanted(selection), MAX_RUNS_SHOWN))
        budget = self._calls.budget
        batch: list[Pooling] = []
        while wanted and len(batch) < (1 if budget.is_large else MAX_POOLING_PROMPTS):
            points: list[LearningPoint] = []
            runs: dict[int, StoredRun] = {}
            controls: dict[int, StoredRun] = {}
            while wanted and len(points) < budget.runs:
                point, some, control = wanted[0]
                more = {stored.seq for stored in (*some, *control)} - runs.keys() - controls.keys()
                if points and len(runs) + len(controls) + len(more) > budget.runs:
                    break
                points.append(wanted.pop(0)[0])
                runs |= {stored.seq: stored for stored in some}
                controls |= {stored.seq: stored for stored in control}
            batch.append(Pooling(points, list(runs.values()), list(controls.values()), budget))
        self._asked_about.clear()
        causes = {cause.lesson.id: cause.remark for cause in self._editor.causes() if cause.lesson}
        for pooling, answer in zip(batch, self._calls.ask([one.question for one in batch]), strict=True):
            if not is_answer(answer):
                continue
            if len(selection.read) >= FIRST_RUNS:
                self._state.tokens_left["failures"] -= pooling.question.tokens
            for point, support in pooling.support(answer, self._given_lessons(), self._calls.drop):
                current = self._store.lessons.find(self._scope, point.id)
                if current and current.lesson == point.lesson and self._editor.offer(support_draft(point), support)[0]:
                    self._editor.remark(CAUSES, causes.get(point.id) or Remark(text=point.lesson), support)

    def _wanted(self, selection: Selection) -> Iterator[tuple[LearningPoint, list[StoredRun], list[StoredRun]]]:
        """Yields each lesson that lacks support, with the runs that may give it, and a passing run like them."""
        points = [point for id in self._asked_about if (point := self._store.lessons.find(self._scope, id))]
        for point in sorted(points, key=lambda point: -point.groups):
            if point.status != "pending" or point.groups >= MIN_GROUPS or not (seeds := self._editor.support(point)):
                continue
            groups, asked = {stored.run.group_key for stored in seeds}, self._asked_about[point.id]
            entries = [one for one in selection.entries if one.group_key not in groups and one.seq not in asked]
            runs = selection.runs([one for one in entries if one.failed and one.seq not in self.skipped][:MAX_COMPARED])
            runs = [s for s in runs if not point.tools or any(step.tool in point.tools for step in s.run.steps)]
            passes = [stored for stored in selection.latest_passes if stored.run.steps or not seeds[0].run.steps]
            if len({stored.run.group_key for stored in runs}) + point.groups >= MIN_GROUPS:
                yield point, selection.nearest(seeds, runs, MIN_GROUPS), selection.nearest(seeds, passes, 1)

    def _background(self) -> Background:
        known = [cause.lesson for cause in self._editor.causes() if cause.lesson and cause.lesson.status != "retired"]
        counted = self._store.lessons.written_by(self._scope, "counting")
        known.sort(key=lambda point: (-point.groups, point.lesson))
        return Background(known, list(filter(is_contrast, counted)))

    def _diagnose(self, selection: Selection, batch: list[Diagnosis]) -> list[Diagnosis]:
        """Returns the prompts that were answered."""
        answered, failed = self._ask(selection, batch)
        # One run may have caused the failure, so the runs are retried one by one, though not after a first outage.
        suspects = [
            diagnosis
            for diagnosis, why in failed
            if len(diagnosis.runs) > 1 and (why.kind == "reply" or (why.kind == "unavailable" and self._state.failures))
        ]
        runs = self._not_forgotten([stored for diagnosis in suspects for stored in diagnosis.runs])
        for some in (runs[:MAX_SINGLES], runs[MAX_SINGLES:]):
            if some and not self._calls.is_out_of_reach:
                alone = [Diagnosis([stored], {}, self._calls.budget, Background()) for stored in some]
                more, still_failed = self._ask(selection, alone)
                answered, failed = answered + more, failed + still_failed
            if not self.has_diagnosed:
                break
        read = {stored.seq for diagnosis in answered for stored in diagnosis.runs}
        for diagnosis, why in failed:
            self.skipped |= {stored.seq for stored in diagnosis.runs} - read
            if len(diagnosis.runs) == 1 and why.kind in ("reply", "unavailable"):
                self._backlog.count_failure(diagnosis.runs, self._calls.usage, is_proven=self.has_diagnosed)
        return answered

    def _ask(
        self, selection: Selection, batch: list[Diagnosis]
    ) -> tuple[list[Diagnosis], list[tuple[Diagnosis, Failure]]]:
        answers = list(zip(batch, self._calls.ask([diagnosis.question for diagnosis in batch]), strict=True))
        if answered := [(diagnosis, answer) for diagnosis, answer in answers if is_answer(answer)]:
            self.has_diagnosed = True
            for diagnosis in self._keep(answered, selection.sample()):
                self._backlog.store.mark_read(self._scope, [stored.seq for stored in diagnosis.runs])
        failed = [(diagnosis, answer) for diagnosis, answer in answers if isinstance(answer, Failure)]
        return [diagnosis for diagnosis, _ in answered], failed

    def _keep(self, answered: list[tuple[Diagnosis, Claims]], sample: Sequence[StoredRun]) -> list[Diagnosis]:
        """Stores the findings, and returns the prompts whose answers were used."""
        provenance = provenance_of(self._editor.samples, sample, (text for one, _ in answered for text in one.texts))
        lessons, kept = self._given_lessons(), []
        for diagnosis, claims in answered:
            if self._not_forgotten(diagnosis.runs) != diagnosis.runs:
                continue  # The answer may quote the forgotten run. The others still wait, and are read without it.
            kept.append(diagnosis)
            numbers = {stored.seq for stored in diagnosis.runs}
            for id in self._asked_about.keys() & {point.id for point in diagnosis.known}:
                self._asked_about[id] |= numbers
            for finding in diagnosis.findings(claims, provenance, lessons, self._calls.drop):
                point, is_new = self._editor.offer(finding.draft, finding.support) if finding.draft else (None, False)
                remark = finding.remark.model_copy(update={"lesson": point.id if point else ""})
                with self._store.write(self._scope):
                    self._editor.remark(CAUSES, remark, finding.support)
                    if point and is_new:
                        self._state.add_lesson(point.id)
                        self._state.save(self._store, self._scope)
                if point and point.version == 1 and is_new:
                    self.latest_lessons.append(point.id)
                if point and (point.id in self.latest_lessons or point.id in self._asked_about):
                    self._asked_about[point.id] |= numbers
        return kept

    def _given_lessons(self) -> list[str]:
        return [point.lesson for point in self._store.lessons.all(self._scope) if point.status != "pending"]

    def _not_forgotten(self, runs: list[StoredRun]) -> list[StoredRun]:
        existing = self._store.runs.existing([stored.seq for stored in runs])
        return [stored for stored in runs if stored.seq in existing]
