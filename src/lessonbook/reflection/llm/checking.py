"""Gets checks for the model's lessons, and lets the stored runs decide which are kept and which lessons go live."""

from collections.abc import Iterator, Sequence
from functools import cached_property

from lessonbook.checks import compile_check
from lessonbook.checks.backtest import backtest
from lessonbook.errors import UsageError
from lessonbook.lessons.borrowing import borrowed_words
from lessonbook.lessons.curator import MAX_CITED_RUNS
from lessonbook.lessons.scrubbing import SAMPLED_RUNS
from lessonbook.privacy import Provenance
from lessonbook.records import MIN_GROUPS, Backtest, LearningPoint
from lessonbook.reflection.llm import grounding
from lessonbook.reflection.llm.calls import ModelCalls, is_answer
from lessonbook.reflection.llm.check_literals import literals, tied_to_its_dates
from lessonbook.reflection.llm.check_record import CheckRecord, replay_checks
from lessonbook.reflection.llm.check_writing import MAX_RUNS_CITED, CheckTask, Proposal, check_writings
from lessonbook.reflection.llm.diagnosis import MAX_LESSON_CHARS, support_draft
from lessonbook.reflection.llm.editing import BY, MODEL_ORIGINS, Editor, is_negation, may_reword
from lessonbook.reflection.llm.second_opinion import is_contrast
from lessonbook.store import StoredRun
from lessonbook.text.guards import lifts_guard
from lessonbook.text.injection import looks_like_injection
from lessonbook.text.words import words

MAX_REPLAYED_CHANGES = 4000
"""A check is replayed on the runs among the scope's latest runs and outcomes, up to this many."""
MAX_LESSONS = 24
"""The lessons that are given checks at a time: those with the most support."""
MIN_RESTATED_SHARE = 0.8
_MIN_RULE_WORDS = 3


class Checker:
    def __init__(self, editor: Editor, calls: ModelCalls) -> None:
        self._editor, self._calls = editor, calls
        self._store, self._scope = editor.store, editor.scope
        self._reasons: dict[str, str] = {}
        """For each lesson, why its latest check is not used."""

    def write_checks(self, ids: Sequence[str]) -> list[str]:
        """Asks for the checks of these lessons, and once for a revision. Returns the ids that got no answer."""
        tasks = self._tasks(ids)
        proposed, unanswered = self._ask(tasks)
        attempts = list(self._test(proposed, self._provenance(tasks)))
        for task, _, record in attempts:
            flagged = self._store.runs.numbered(self._scope, record.passed[-5 * MAX_RUNS_CITED :])
            task.wrongly_flagged = list({stored.run.group_key: stored for stored in flagged}.values())
        provenance, doubted = self._provenance(tasks), [task for task in tasks if task.verdict]
        revised, unrevised = ([], [task.point.id for task in doubted]) if self._calls.is_halted else self._ask(doubted)
        attempts += self._test(revised, provenance)
        for task in tasks:
            cited = [stored.seq for stored in task.cited]
            usable = [(one, record) for other, one, record in attempts if other is task and not record.objection(cited)]
            chosen, best = max(usable[::-1], key=lambda pair: pair[1].merit, default=(None, None))
            if not best and task.point.id in unrevised:
                unanswered.append(task.point.id)
                continue
            if task.tried and not best:
                self._calls.drop(f"The check for the lesson {task.point.id}", self._reasons[task.point.id])
            own = [one for other, one in proposed + revised if other is task]
            if not best and any(one is own[-1] and r.is_counterevidence for t, one, r in attempts if t is task):
                self._hold_back(task.point)
            own = [one for one in own if not chosen or one.check == chosen.check]
            wording = next((one.wording for one in own[::-1] if one.wording), "")
            wording = self._accepted(wording, task, provenance, has_check=bool(best))
            is_policy = any(_restates(wording, proposal.rule, task) for proposal in own)
            self._store_check(task, best, wording, is_policy=is_policy)
        return unanswered

    def retest(self) -> None:
        """Replays the model's stored checks. Later runs may bear one out, or refute it."""
        points = [point for origin in MODEL_ORIGINS for point in self._store.lessons.written_by(self._scope, origin)]
        points = [point for point in points if point.check and point.status != "retired" and not point.approved]
        for record in replay_checks(points, self._history()):
            with self._store.write(self._scope):
                if self._store.lessons.find(self._scope, record.point.id) != record.point:
                    continue
                if record.is_too_broad:
                    self._refute(record)
                    continue
            self._confirm(record)

    def _tasks(self, ids: Sequence[str]) -> list[CheckTask]:
        points = [point for id in ids if (point := self._store.lessons.find(self._scope, id)) and may_reword(point)]
        tasks = []
        for point in sorted(points, key=lambda point: -point.groups)[:MAX_LESSONS]:
            cited = [stored for stored in self._editor.support(point) if stored.run.success is False]
            if cited := [stored for stored in cited if stored.run.steps and not stored.run.judged]:
                tasks.append(CheckTask(point, cited, []))
        provenance = self._provenance(tasks)
        for task in tasks:
            task.avoid = self._borrowed(provenance, task.point.lesson, task) if task.point.status == "pending" else []
        return tasks

    def _ask(self, tasks: list[CheckTask]) -> tuple[list[tuple[CheckTask, Proposal]], list[str]]:
        proposed: list[tuple[CheckTask, Proposal]] = []
        unanswered = []
        batch = check_writings(tasks, self._latest, self._calls.budget) if tasks else []
        for writing, answer in zip(batch, self._calls.ask([one.question for one in batch]), strict=True):
            if is_answer(answer):
                proposed += writing.proposals(answer)
            elif answer.kind != "reply":  # Otherwise asking again would only fail again.
                unanswered += [task.point.id for task in writing.tasks]
        return proposed, unanswered

    def _test(
        self, proposed: list[tuple[CheckTask, Proposal]], provenance: Provenance
    ) -> Iterator[tuple[CheckTask, Proposal, CheckRecord]]:
        """Yields the record of each valid check, and writes into its task what a revision should mend."""
        valid = []
        for task, proposal in proposed:
            if proposal.check.strip():
                known = {step.tool for stored in (*task.cited, *self._latest) for step in stored.run.steps}
                fields = {"check": proposal.check, "tools": sorted(known.intersection(proposal.tools)), "targets": []}
                task.tried = task.point.model_copy(update=fields)
                try:
                    valid.append((task, proposal, self._vetted(task.tried, task, provenance)))
                except UsageError as error:
                    task.verdict, self._reasons[task.point.id] = (
                        str(error).partition("\n")[0],
                        "it is not a valid check",
                    )
        records = replay_checks([point for _, _, point in valid], self._history())
        for (task, proposal, _), record in zip(valid, records, strict=True):
            objection = self._reasons[task.point.id] = record.objection([stored.seq for stored in task.cited])
            task.verdict = _verdict(record, task.cited, objection) if objection or record.passed else ""
            task.cited.sort(key=lambda stored: stored.seq in record.failed)
            yield task, proposal, record

    def _vetted(self, point: LearningPoint, task: CheckTask, provenance: Provenance) -> LearningPoint:
        """Returns the lesson with its check as it would be stored, or raises `UsageError`."""
        compile_check(point.check)
        if not point.tools:
            raise UsageError("It names no tool that the agent has called.")
        check = tied_to_its_dates(point.check, task.cited[0].run)
        if borrowed := self._borrowed(provenance, literals(check), task):
            raise UsageError(f"It has a value from somebody's run: {borrowed[0]}.")
        return point.model_copy(update={"check": compile_check(check).source})

    def _accepted(self, wording: str, task: CheckTask, provenance: Provenance, *, has_check: bool) -> str:
        """The model's new wording if it is safe, or else the old one.

        Without a check, a lesson that took several words from a run must be put in the words of the agent's
        instructions, so that a customer's claim is not merely disguised.
        """
        old = task.point.lesson
        wording = grounding.tidy(wording, MAX_LESSON_CHARS, task.cited[0].run.instructions)
        if not wording or not (has_check or task.avoid) or self._borrowed(provenance, wording, task):
            return old
        is_restated = _is_in_their_words(wording, task, old if has_check or len(task.avoid) == 1 else "")
        is_harmless = not looks_like_injection(wording) and not lifts_guard(wording) and not is_negation(wording, old)
        return wording if is_restated and is_harmless and self._editor.are_alike(wording, old) else old

    def _borrowed(self, provenance: Provenance, prose: str, task: CheckTask) -> list[str]:
        cited, others = map(self._editor.samples.runs, (task.shown, self._latest))
        return list(borrowed_words(provenance, prose, cited, others))

    def _store_check(self, task: CheckTask, record: CheckRecord | None, wording: str, *, is_policy: bool) -> None:
        fields: dict[str, object] = {"lesson": wording}
        if record:
            fields |= {"check": record.point.check, "tools": record.point.tools, "backtest": self._backtest(record)}
        elif wording == task.point.lesson:
            return
        numbers = [stored.seq for stored in task.shown]
        with self._store.write(self._scope):
            point = self._store.lessons.find(self._scope, task.point.id)
            is_forgotten = self._store.runs.existing(numbers) != set(numbers)
            if is_forgotten or not point or point.lesson != task.point.lesson or not may_reword(point):
                return
            reason = "its check was backtested" if record else "reworded without one person's words"
            point = self._editor.curator.change(self._scope, point.id, by=BY, reason=reason, **fields)
        self._editor.curator.offer(self._scope, support_draft(point), by=BY)  # Its new wording may let it go live.
        if record:
            record.point = point
            self._confirm(record, is_policy=is_policy)

    def _confirm(self, record: CheckRecord, *, is_policy: bool = False) -> None:
        """A rule of the agent's own instructions needs less evidence: one breach, and a check that is clean."""
        curator, is_upheld = self._editor.curator, is_policy and record.is_clean
        if not (record.is_convincing or is_upheld):
            return
        latest = {group: seq for seq, group in sorted(record.failed.items())}
        flagged = list(self._store.runs.numbered(self._scope, sorted(latest.values())[-MAX_CITED_RUNS:]))
        draft = support_draft(record.point).model_copy(update={"replaces": self._contrasts_within(record)})
        if self._editor.offer(draft, flagged)[0]:
            curator.promote(self._scope, record.point.id, flagged, people=1 if is_upheld else 2, by=BY)

    def _contrasts_within(self, record: CheckRecord) -> list[str]:
        """The ids of counting's contrasts whose runs the check flags too. It says better what they hint at."""
        contrasts = filter(is_contrast, self._store.lessons.written_by(self._scope, "counting"))
        return [
            point.id
            for point in contrasts
            if set(point.tools) <= set(record.point.tools)
            and all(stored.seq in record.failed for stored in self._editor.support(point))
        ]

    def _hold_back(self, point: LearningPoint) -> None:
        with self._store.write(self._scope):
            current = self._store.lessons.find(self._scope, point.id)
            if current and current.lesson == point.lesson and may_reword(current):
                reason = "most runs that break it passed"
                self._editor.curator.change(self._scope, point.id, by=BY, reason=reason, status="pending", held=True)

    def _refute(self, record: CheckRecord) -> None:
        point = record.point
        fields: dict[str, object] = {"check": "", "backtest": None}
        groups = sum(remark.groups for remark, own in self._editor.causes() if own and own.id == point.id)
        rests_on_check = point.status == "trial" and groups < MIN_GROUPS
        if rests_on_check or (record.is_counterevidence and point.status in ("pending", "trial")):
            fields |= {"status": "pending", "held": True}
        self._editor.curator.change(self._scope, point.id, by=BY, reason="later runs refute its check", **fields)
        self._calls.drop(f"The check of the lesson {point.id}", "later runs that it flags passed")

    def _backtest(self, record: CheckRecord) -> Backtest:
        """Without the ids of runs, which a lesson's history must not keep."""
        found = backtest(record.point, (stored.run for stored in self._history()))
        return found.model_copy(update={"caught_in": [], "bothered_in": []})

    def _history(self) -> Iterator[StoredRun]:
        since = max(0, self._store.scopes.change(self._scope) - MAX_REPLAYED_CHANGES)
        return self._store.runs.changed_since(self._scope, since)

    def _provenance(self, tasks: list[CheckTask]) -> Provenance:
        samples = self._editor.samples
        return samples.provenance(samples.runs([*self._latest, *(stored for task in tasks for stored in task.shown)]))

    @cached_property
    def _latest(self) -> list[StoredRun]:
        return self._store.runs.latest(self._scope, SAMPLED_RUNS)


def _is_in_their_words(wording: str, task: CheckTask, more: str = "") -> bool:
    """Whether nearly all its words are from the agent's instructions, its tools' names, or `more`."""
    tools = {step.tool for stored in task.cited for step in stored.run.steps}
    own, stated = set(words(wording)), set(words(" ".join([task.cited[0].run.instructions, *tools, more])))
    return len(own & stated) >= MIN_RESTATED_SHARE * len(own)


def _restates(wording: str, rule: str, task: CheckTask) -> bool:
    """Whether the lesson says what this sentence of the agent's instructions says, and little else."""
    stated = set(words(rule))
    is_theirs = len(stated) >= _MIN_RULE_WORDS and grounding.is_quoted(rule, [task.cited[0].run.instructions])
    is_alike = 2 * len(stated & set(words(wording))) >= len(stated) and not is_negation(wording, rule)
    return is_theirs and is_alike and _is_in_their_words(wording, task)


def _verdict(record: CheckRecord, cited: list[StoredRun], objection: str) -> str:
    missed = [stored for stored in cited if stored.seq not in record.failed]
    said = f"It flags {len(record.failed)} failed runs and {len(record.passed)} that passed"
    said += f", and misses {len(missed)} of the {len(cited)} runs that broke the lesson" * bool(missed)
    if error := backtest(record.point, (stored.run for stored in missed)).first_error:
        said += f", where it hit an error: {error}"
    return f"{said}." + f" It cannot be used, since {objection}." * bool(objection)
