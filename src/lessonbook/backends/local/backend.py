"""The back end for a SQLite file or a PostgreSQL database. It wires the parts of a book together."""

import threading
from collections.abc import Collection, Iterable, Sequence
from datetime import datetime
from functools import cached_property, partial
from typing import TYPE_CHECKING

from lessonbook.backends.local.conversations import Conversations
from lessonbook.checks import compile_check
from lessonbook.checks.backtest import backtest
from lessonbook.errors import LessonbookError, UsageError
from lessonbook.faults import FaultLog
from lessonbook.lessons import moderation, rollback
from lessonbook.lessons.assignment import Assigner, Assignment, Query, for_agents
from lessonbook.lessons.curator import Curator
from lessonbook.lessons.moderation import Decision
from lessonbook.lessons.rollback import RollbackPlan
from lessonbook.recall.embedding import load_embedder
from lessonbook.recall.prompt import render
from lessonbook.recall.retriever import Retriever
from lessonbook.recording.ingest import Ingester
from lessonbook.recording.serialize import redacted, serialize_run, storable_name
from lessonbook.records import (
    Addition,
    Backtest,
    Change,
    ConversationState,
    Experience,
    Exposure,
    ImportResult,
    LearningPoint,
    Outcome,
    PlannedCallInTurn,
    ReflectionResult,
    ReflectionType,
    RunSummary,
    Skipped,
    Subject,
)
from lessonbook.records.scores import with_outcomes
from lessonbook.settings import Retention, Settings
from lessonbook.store import SerializedRun, Store
from lessonbook.store.reflections import ReflectionSummary
from lessonbook.store.sqlite import WRITE_TIMEOUT_S
from lessonbook.text.redaction import Redactor
from lessonbook.text.words import count_tokens
from lessonbook.trials import BookEffect, Effect, Trials

if TYPE_CHECKING:
    from lessonbook.backends.local.background import BackgroundReflector
    from lessonbook.llm import Client
    from lessonbook.reflection.runner import ReflectionRunner


class LocalBackend:
    """Implements `Backend`. The server and practice, which need a database, also use its parts."""

    token_id = ""

    def __init__(self, location: str, settings: Settings) -> None:
        embedder = load_embedder(settings.embedder)
        self.settings = settings
        self.redactor = Redactor(settings.redact)
        self.faults = FaultLog(self.redactor)
        self.store = Store(location)
        self.name, self.path = self.store.name, self.store.path
        try:
            self.client = _llm_client(settings, self.store)
        except LessonbookError:
            self.store.close()
            raise
        self.retriever = Retriever(self.store, embedder)
        self.trials = Trials(self.store, settings.holdout, settings.learning_rate)
        self.curator = Curator(
            self.store, self.retriever, review=settings.review, threshold=settings.learning_threshold
        )
        self._assigner = Assigner(self.retriever, self.trials, settings)
        self._conversations = Conversations(self.store)
        self.ingester = Ingester(self.store, self.trials, self.redactor)
        self._background: BackgroundReflector | None = None
        if settings.background:
            from lessonbook.backends.local import background

            self._background = background.BackgroundReflector(self.reflector, self.scopes, self.faults.note, settings)

    @cached_property
    def reflector(self) -> ReflectionRunner:
        from lessonbook.reflection.runner import ReflectionRunner

        return ReflectionRunner(
            self.store, self.retriever, self.curator, self.client, self.ingester.apply_outcome, self.settings
        )

    def close(self, timeout: float) -> bool:
        ended = self._background.close(timeout) if self._background else True
        self.store.close()
        return ended

    # Runs

    def assign(self, scope: str, query: Query) -> Assignment:
        return self._assigner.assign(scope, query)

    def open_conversation(
        self, scope: str, id: str | None, marks: Sequence[str], new_id: str | None = None
    ) -> ConversationState:
        return self._conversations.open(scope, id, marks, new_id)

    def add_to_conversation(self, scope: str, id: str, addition: Addition) -> list[Addition]:
        return self._conversations.add(scope, id, addition)

    def firing_checks(self, scope: str, call: PlannedCallInTurn) -> list[str]:
        return self._conversations.firing(scope, call)

    def record(
        self, scope: str, serialized: SerializedRun, exposures: list[Exposure], tokens: int, timeout: float
    ) -> None:
        self.ingester.record(scope, serialized, exposures, tokens, timeout)
        is_mid_turn = serialized.part and (serialized.part.waiting or serialized.run.duration is None)
        self.notify_changes(scope, 0 if is_mid_turn else 1)

    def feedback(self, scope: str, outcome: Outcome, timeout: float = WRITE_TIMEOUT_S) -> None:
        with self.store.write(scope, timeout):
            changed = self.ingester.apply_outcome(scope, outcome)
        self.notify_changes(scope, changed)

    def import_runs(self, scope: str, items: Iterable[Experience | Outcome | Skipped]) -> ImportResult:
        result = self.ingester.import_runs(scope, items)
        self.notify_changes(scope, result.imported + result.updated)
        return result

    def experiences(self, scope: str, after: int) -> tuple[list[Experience], int]:
        page = self.store.runs.after(scope, after)
        return [stored.run for stored in page], page[-1].seq if page else after

    def experience(self, scope: str, id: str) -> Experience:
        return self.store.runs.get(scope, id).run

    def step_count(self, scope: str, id: str) -> int:
        return len(self.experience(scope, id).steps)

    def exposures(self, scope: str, id: str) -> list[Exposure]:
        return self.trials.exposures(scope, self.store.runs.get(scope, id).seq)

    def runs(self, scope: str, limit: int, offset: int, failed: bool, search: str) -> list[RunSummary]:
        if not search.strip():
            return self.store.runs.summaries(scope, limit=limit, offset=offset, failed=failed)
        return self.store.runs.summaries_of(
            self.store.search.find(scope, search, failed=failed, limit=limit, offset=offset)[0]
        )

    def count_runs(self, scope: str, failed: bool, search: str) -> int:
        if not search.strip():
            return self.store.runs.count(scope, failed=failed)
        return self.store.search.find(scope, search, failed=failed, limit=0, offset=0)[1]

    def scopes(self) -> list[str]:
        return self.store.scopes.names()

    def forget(self, scope: str, id: str | None) -> int:
        from lessonbook.backends.local.forgetting import forget_run, forget_scope

        return forget_scope(self.store, scope) if id is None else forget_run(self.store, self.trials, scope, id)

    def forget_user(self, scope: str, user: str) -> int:
        from lessonbook.backends.local.forgetting import forget_user

        return forget_user(self.store, self.trials, scope, storable_name(user, self.redactor))

    def trim(self, scope: str, retention: Retention) -> int:
        from lessonbook.backends.local.trimming import trim

        return trim(self.store, scope, retention)

    # Reflection

    def reflect(
        self,
        scope: str,
        subject: Subject | None,
        type: ReflectionType,
        dry_run: bool,
        keep: bool,
        stop: threading.Event,
    ) -> ReflectionResult:
        if subject is None:
            result = self.reflector.on_book(scope, type, stop, dry_run=dry_run)
            assert result is not None
            return result.model_copy(update={"learning_points": self.trials.annotate(scope, result.learning_points)})
        if isinstance(subject, list):
            subject = with_outcomes([serialize_run(run, self.redactor).run for run in subject])
        elif isinstance(subject, str):
            subject = str(redacted(subject, self.redactor))
        else:
            subject = subject.model_validate(redacted(subject, self.redactor))
        return self.reflector.on_subject(scope, subject, type, stop, dry_run=dry_run, keep=keep)

    def reflections(self, scope: str, limit: int) -> list[ReflectionResult]:
        return self.store.reflections.latest(scope, limit)

    def keep_reflection(self, scope: str, result: ReflectionResult) -> None:
        clean = ReflectionResult.model_validate(redacted(result, self.redactor))
        with self.store.write(scope) as conn:
            self.store.reflections.add(conn, scope, clean)

    def reflection_summaries(self, scope: str) -> list[ReflectionSummary]:
        return self.store.reflections.summaries(scope)

    # Lessons

    def recall(self, scope: str, task: str, tools: Collection[str] | None) -> list[LearningPoint]:
        query = Query(unit="", task=task, tools=None if tools is None else list(tools))
        fitting = self._assigner.fitting(scope, query, wait=True)
        return list(map(for_agents, self.trials.annotate(scope, fitting)))

    def add_lesson(self, scope: str, point: LearningPoint, pinned: bool, by: str) -> LearningPoint:
        """Stores a lesson. One that was learned from runs, and is not pinned, still needs `MIN_GROUPS` groups."""
        own = pinned or point.origin == "person"
        fields = redacted(point, self.redactor) | {"status": "pinned" if pinned else "pending", "approved": own}
        draft = LearningPoint.model_validate(fields | {"check": self._valid_check(point.check)})
        if pinned:
            self._require_room(draft)
        support = [run for id in draft.evidence if (run := self.store.runs.find(scope, id))]
        stored = self.curator.offer(scope, draft, support, trusted=own, by=by)
        return self.trials.annotate(scope, [stored])[0] if stored else draft

    def lessons(self, scope: str) -> list[LearningPoint]:
        return self._with_effective_status(scope, self.store.lessons.all(scope))

    def lesson(self, scope: str, id: str) -> LearningPoint:
        return self._with_effective_status(scope, [self.store.lessons.get(scope, id)])[0]

    def history(self, scope: str, id: str) -> list[Change]:
        return self.store.lessons.history(scope, self.store.lessons.get(scope, id).id)

    def decide(self, scope: str, id: str, decision: Decision, by: str, version: int | None) -> LearningPoint:
        if decision == "pin":
            self._require_room(self.store.lessons.get(scope, id))
        return moderation.decide(self.store, self.curator, scope, id, decision, by, version)

    def edit(self, scope: str, id: str, fields: dict[str, str], by: str, version: int | None) -> LearningPoint:
        clean = self._valid_edit(self.store.lessons.get(scope, id), fields)
        return moderation.edit(self.store, self.curator, scope, id, clean, by, version)

    def draft(self, scope: str, id: str, fields: dict[str, str]) -> LearningPoint:
        """Returns the lesson as `edit` would leave it, and stores nothing."""
        point = self.lesson(scope, id)
        return point.model_copy(update=moderation.edits(point, self._valid_edit(point, fields)))

    def _valid_edit(self, point: LearningPoint, fields: dict[str, str]) -> dict[str, str]:
        clean: dict[str, str] = redacted(fields, self.redactor)
        clean |= {"check": self._valid_check(fields["check"])} if "check" in clean else {}
        edited = LearningPoint.from_dict(dict(point) | clean)
        if "lesson" in clean and point.status == "pinned":
            self._require_room(edited)
        return clean

    def backtest(self, scope: str, point: LearningPoint) -> Backtest:
        clean = LearningPoint.model_validate(redacted(point, self.redactor))
        clean = clean.model_copy(update={"check": self._valid_check(point.check)})
        runs = (stored.run for stored in self.store.runs.changed_since(scope, 0))
        return backtest(clean, runs, partial(self.retriever.count_fitting, scope, clean))

    def _require_room(self, point: LearningPoint) -> None:
        """A pinned lesson is promised to be shown, and one that is longer than the budget never would be."""
        if (tokens := count_tokens(render([point]))) > (budget := self.settings.prompt_tokens):
            raise UsageError(
                f"The lesson takes {tokens:,} tokens in a prompt and the budget is {budget:,}, so it would never be "
                "shown. Shorten it, or raise prompt_tokens."
            )

    def _valid_check(self, check: str) -> str:
        """Raises `UsageError` for a bad check. A blank one is none."""
        if "[redacted" in redacted(check, self.redactor):
            raise UsageError("The check holds what looks like a secret, and a book stores none.")
        return compile_check(check).source if check.strip() else ""

    def plan_roll_back(self, scope: str, to: datetime) -> RollbackPlan:
        return rollback.plan(self.store, scope, to)

    def roll_back(self, scope: str, to: datetime, by: str, digest: str | None) -> list[LearningPoint]:
        return rollback.roll_back(self.store, scope, to, by, digest)

    # Trials

    def effect(self, scope: str, id: str) -> Effect:
        return self.trials.effect(scope, id)

    def effects(self, scope: str) -> dict[str, Effect]:
        return self.trials.effects(scope)

    def overall_effect(self, scope: str) -> BookEffect:
        return self.trials.overall(scope)

    def nudge(self, scope: str, id: str, success: bool) -> None:
        self.trials.nudge(scope, id, success)

    def applications(self, scope: str) -> tuple[int, int]:
        applied, successful = self.trials.applications(scope)
        more, more_successful = self._applications_outside_runs(scope)
        return applied + more, successful + more_successful

    def note_application(self, scope: str, success: bool) -> None:
        with self.store.write(scope) as conn:
            applied, successful = self._applications_outside_runs(scope)
            self.store.scopes.save_state(conn, scope, "applications", b"%d %d" % (applied + 1, successful + success))

    def _with_effective_status(self, scope: str, points: list[LearningPoint]) -> list[LearningPoint]:
        return [moderation.as_reviewed(point, self.settings.review) for point in self.trials.annotate(scope, points)]

    def _applications_outside_runs(self, scope: str) -> tuple[int, int]:
        applied, successful = (self.store.scopes.state(scope, "applications") or b"0 0").split()
        return int(applied), int(successful)

    def notify_changes(self, scope: str, changes: int) -> None:
        """Tells the background thread of new runs or outcomes, so that it can reflect when enough have arrived."""
        if self._background and changes:
            self._background.notify_changes(scope, changes)


def _llm_client(settings: Settings, store: Store) -> Client | None:
    if settings.llm is None:
        return None
    from lessonbook.llm import DEFAULT_DAILY_TOKENS, Client

    cap = DEFAULT_DAILY_TOKENS if settings.daily_tokens is None else settings.daily_tokens
    return Client(settings.llm, store, daily_tokens=cap, base_url=settings.llm_url, context_tokens=settings.llm_context)
