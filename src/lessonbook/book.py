"""`Lessonbook`, the class that users hold."""

import getpass
import os
import re
import threading
from collections.abc import AsyncIterator, Callable, Collection, Iterable, Iterator, Mapping, Sequence
from contextlib import contextmanager
from datetime import datetime, timedelta
from typing import TYPE_CHECKING, Any, Self

from lessonbook import defaults, delivery
from lessonbook.backends import Backend, open_backend
from lessonbook.defaults import DEFAULT_EMBEDDER, DEFAULT_SCOPE
from lessonbook.errors import UsageError
from lessonbook.recorder import Recorder
from lessonbook.recording.serialize import snapshot, storable_id, with_detected_errors
from lessonbook.records import (
    Change,
    Evaluation,
    Experience,
    Exposure,
    ImportResult,
    LearningPoint,
    Outcome,
    PerformanceMetrics,
    ReflectionResult,
    ReflectionType,
    RunSummary,
    Subject,
    as_text,
)
from lessonbook.run import Run
from lessonbook.settings import Arguments, Retention, Settings, checked_scope
from lessonbook.threads import asyncify, cancelled
from lessonbook.trials import BookEffect, Effect

if TYPE_CHECKING:
    from pydantic_ai.models import Model

    from lessonbook.practice import PracticeResult

AnySubject = Iterable[Experience] | Experience | PerformanceMetrics | Evaluation | str


class Lessonbook:
    """The runs of an agent, and the lessons learned from them. docs/library.md describes each option."""

    def __init__(
        self,
        location: str | os.PathLike[str],
        *,
        llm: "str | Model | None" = None,
        embedder: str | Callable[[list[str]], Any] | None = DEFAULT_EMBEDDER,
        background: bool = True,
        review: bool = False,
        holdout: float | None = None,
        token: str | None = None,
        redact: Sequence[str | re.Pattern[str]] = (),
        llm_url: str | None = None,
        llm_context: int = defaults.LLM_CONTEXT,
        daily_tokens: int | None = None,
        judge: bool = False,
        reflection_interval: timedelta | float = defaults.REFLECTION_INTERVAL,
        min_experiences: int = defaults.MIN_EXPERIENCES,
        learning_threshold: float = defaults.LEARNING_THRESHOLD,
        relevance_threshold: float = defaults.RELEVANCE_THRESHOLD,
        max_lessons: int = defaults.MAX_LESSONS,
        prompt_tokens: int = defaults.PROMPT_TOKENS,
        learning_rate: float = defaults.LEARNING_RATE,
    ) -> None:
        options = {name: value for name, value in locals().items() if name in Settings.model_fields}
        if not isinstance(location, str | os.PathLike):
            raise UsageError(f"The location must be a file name or a URL, not {type(location).__name__}.")
        self.settings = Settings(**options)
        self.backend: Backend = open_backend(os.fspath(location), self.settings, token)
        self.recorder = Recorder(self.backend)
        self._stops: set[threading.Event] = set()

    def close(self, timeout: float = defaults.CLOSE_TIMEOUT_S) -> None:
        """Ends background work within the timeout. What it had not finished is taken up by the next reflection."""
        for stop in list(self._stops):
            stop.set()
        self.recorder.close(timeout)

    def __enter__(self) -> Self:
        return self

    def __exit__(self, *exception: object) -> None:
        self.close()

    async def __aenter__(self) -> Self:
        return self

    async def __aexit__(self, *exception: object) -> None:
        await self.aclose()

    @property
    def faults(self) -> dict[str, int]:
        """How often recording, recall or background reflection failed in this process, by what failed."""
        return self.backend.faults.counts()

    # Runs

    def run(
        self,
        task: Any,
        *,
        id: str | int | None = None,
        group: str | int | None = None,
        tools: Collection[Any] | None = None,
        context: Mapping[str, Any] | None = None,
        scope: str = DEFAULT_SCOPE,
    ) -> Run:
        """A run to use in a `with` or `async with` block. `group` ties attempts at one task together."""
        return Run(self.recorder, task, scope=checked_scope(scope), id=id, group=group, tools=tools, context=context)

    def feedback(
        self,
        id: str | int,
        *,
        success: bool | None = None,
        score: float | None = None,
        note: str | None = None,
        scope: str = DEFAULT_SCOPE,
    ) -> None:
        """A late or revised outcome. A note is something to learn from."""
        outcome = Outcome(id=str(id), success=snapshot(success), score=snapshot(score), note=note)
        if success is None and score is None and note is None:
            raise UsageError("Feedback needs at least one of success, score and note.")
        self.recorder.feedback(checked_scope(scope), outcome)

    def import_logs(
        self,
        *paths: str | os.PathLike[str],
        scope: str = DEFAULT_SCOPE,
        id_field: str | None = None,
        group_field: str | None = None,
        outcome_field: str | None = None,
        messages_field: str | None = None,
        progress: Callable[[int, int | None], None] | None = None,
    ) -> ImportResult:
        """Imports what is new in files, folders or "-" for standard input. `progress` gets bytes done and in all."""
        from lessonbook.formats import Fields, read_logs

        if not paths or not all(isinstance(path, str | os.PathLike) for path in paths):
            raise UsageError("Give import_logs one or more paths, each as its own argument.")
        fields = Fields(id=id_field, group=group_field, outcome=outcome_field, messages=messages_field)
        return self._current().import_runs(checked_scope(scope), read_logs(paths, fields, progress, self.backend.path))

    def add_experiences(self, experiences: Iterable[Experience], *, scope: str = DEFAULT_SCOPE) -> ImportResult:
        """Stores runs that happened elsewhere, as an import does."""
        runs = (run.model_copy(update={"origin": "imported"}) for run in _runs(experiences))
        return self._current().import_runs(checked_scope(scope), runs)

    def experiences(self, *, scope: str = DEFAULT_SCOPE) -> Iterator[Experience]:
        """Every run, oldest first."""
        page, cursor = self._current().experiences(checked_scope(scope), 0)
        while page:
            yield from page
            page, cursor = self.backend.experiences(scope, cursor)

    async def aexperiences(self, *, scope: str = DEFAULT_SCOPE) -> AsyncIterator[Experience]:
        next_page = asyncify((await asyncify(self._current)()).experiences)
        page, cursor = await next_page(checked_scope(scope), 0)
        while page:
            for run in page:
                yield run
            page, cursor = await next_page(scope, cursor)

    def experience(self, id: str | int, *, scope: str = DEFAULT_SCOPE) -> Experience:
        return self._current().experience(checked_scope(scope), storable_id(id))

    def exposures(self, id: str | int, *, scope: str = DEFAULT_SCOPE) -> list[Exposure]:
        """The lesson versions that fitted a run, and whether it saw each."""
        return self._current().exposures(checked_scope(scope), storable_id(id))

    def runs(
        self,
        *,
        limit: int = defaults.RUNS_LISTED,
        offset: int = 0,
        failed: bool = False,
        search: str = "",
        scope: str = DEFAULT_SCOPE,
    ) -> list[RunSummary]:
        """The newest runs in brief. `search` looks at ids and at the beginning of tasks."""
        page = Arguments(limit=limit, offset=offset, search=search)
        return self._current().runs(checked_scope(scope), max(0, page.limit), max(0, page.offset), failed, page.search)

    def scopes(self) -> list[str]:
        return self._current().scopes()

    def forget(self, id: str | int | None = None, *, scope: str | None = None) -> int:
        """Erases a scope, or with `id` one run and what was derived from it. Returns the number of runs erased."""
        if id is None and scope is None:
            raise UsageError("Say what to forget: a run's id, or scope= to erase a whole scope.")
        scope, id = checked_scope(DEFAULT_SCOPE if scope is None else scope), None if id is None else storable_id(id)
        backend = self._current()
        self.recorder.outbox.discard(scope, id)
        return backend.forget(scope, id)

    def trim(
        self,
        *,
        older_than: timedelta | None = None,
        max_megabytes: float | None = None,
        scope: str = DEFAULT_SCOPE,
    ) -> int:
        """Drops the content of old runs that no lesson cites, and returns their number. All counts stay."""
        if older_than is None and max_megabytes is None:
            raise UsageError("Say what to keep: older_than, max_megabytes or both.")
        if not isinstance(older_than, timedelta | None):  # A bare number could be meant as seconds or as days.
            raise UsageError("older_than must be a timedelta, such as timedelta(days=30).")
        retention = Retention(older_than=older_than, max_megabytes=max_megabytes)
        return self._current().trim(checked_scope(scope), retention)

    # Reflection

    def reflect(
        self,
        subject: AnySubject | None = None,
        *,
        type: ReflectionType | str = ReflectionType.SELF_EVALUATION,
        dry_run: bool = False,
        timeout: float | None = None,
        keep: bool = True,
        scope: str = DEFAULT_SCOPE,
    ) -> ReflectionResult:
        """With no subject, reflects on the scope's runs and stores the lessons. With one, stores no lesson.

        A dry run stores nothing, and calls no model. After `timeout` seconds, what was found so far is returned.
        `keep=False` leaves a reflection on a subject out of the history.
        """
        kind = ReflectionResult(type=type).type
        with self._stop(Arguments(timeout=timeout).timeout) as stop:
            return self._current().reflect(checked_scope(scope), _subject(subject), kind, dry_run, keep, stop)

    def reflections(
        self, *, limit: int = defaults.REFLECTIONS_LISTED, scope: str = DEFAULT_SCOPE
    ) -> list[ReflectionResult]:
        """The latest results, newest first."""
        return self.backend.reflections(checked_scope(scope), max(0, Arguments(limit=limit).limit))

    def practice(
        self,
        agent: Callable[[Run], object],
        tasks: Iterable[Any],
        *,
        attempts: int = defaults.PRACTICE_ATTEMPTS,
        budget: int | None = None,
        progress: Callable[..., object] | None = None,
        scope: str = DEFAULT_SCOPE,
    ) -> "PracticeResult":
        """Learns offline. `agent(run)` does `run.task` and calls `run.finish`."""
        from lessonbook.practice.driver import practice

        return practice(
            self.recorder, agent, tasks, scope=checked_scope(scope), attempts=attempts, budget=budget, progress=progress
        )

    async def apractice(
        self,
        agent: Callable[[Run], object],
        tasks: Iterable[Any],
        *,
        attempts: int = defaults.PRACTICE_ATTEMPTS,
        budget: int | None = None,
        progress: Callable[..., object] | None = None,
        scope: str = DEFAULT_SCOPE,
    ) -> "PracticeResult":
        from lessonbook.practice.driver import apractice

        scope = checked_scope(scope)
        return await apractice(
            self.recorder, agent, tasks, scope=scope, attempts=attempts, budget=budget, progress=progress
        )

    # Lessons

    def recall(
        self, task: Any, *, tools: Collection[Any] | None = None, scope: str = DEFAULT_SCOPE
    ) -> list[LearningPoint]:
        """The lessons that fit a task, best first, outside any trial."""
        return delivery.recall(self.backend, checked_scope(scope), task, tools)

    def add_lesson(
        self, point: LearningPoint | str, *, pinned: bool = True, by: str | None = None, scope: str = DEFAULT_SCOPE
    ) -> LearningPoint:
        """Stores a person's lesson. A pinned one is never withheld or retired; any other goes on trial."""
        if not isinstance(point, LearningPoint):
            point = LearningPoint(lesson=point)
        return self.backend.add_lesson(checked_scope(scope), point, pinned, _who(by))

    def lessons(self, *, scope: str = DEFAULT_SCOPE) -> list[LearningPoint]:
        """All of them, oldest first."""
        return self.backend.lessons(checked_scope(scope))

    def lesson(self, id: str, *, scope: str = DEFAULT_SCOPE) -> LearningPoint:
        return self.backend.lesson(checked_scope(scope), storable_id(id))

    def history(self, id: str, *, scope: str = DEFAULT_SCOPE) -> list[Change]:
        """Every version of a lesson, oldest first."""
        return self.backend.history(checked_scope(scope), storable_id(id))

    def approve(self, id: str, *, by: str | None = None, scope: str = DEFAULT_SCOPE) -> LearningPoint:
        """Puts a pending lesson on trial."""
        return self.backend.decide(checked_scope(scope), storable_id(id), "approve", _who(by))

    def reject(self, id: str, *, by: str | None = None, scope: str = DEFAULT_SCOPE) -> LearningPoint:
        """Retires a pending lesson, so that it is not proposed again."""
        return self.backend.decide(checked_scope(scope), storable_id(id), "reject", _who(by))

    def pin(self, id: str, *, by: str | None = None, scope: str = DEFAULT_SCOPE) -> LearningPoint:
        return self.backend.decide(checked_scope(scope), storable_id(id), "pin", _who(by))

    def unpin(self, id: str, *, by: str | None = None, scope: str = DEFAULT_SCOPE) -> LearningPoint:
        return self.backend.decide(checked_scope(scope), storable_id(id), "unpin", _who(by))

    def retire(self, id: str, *, by: str | None = None, scope: str = DEFAULT_SCOPE) -> LearningPoint:
        return self.backend.decide(checked_scope(scope), storable_id(id), "retire", _who(by))

    def restore(self, id: str, *, by: str | None = None, scope: str = DEFAULT_SCOPE) -> LearningPoint:
        """Puts a retired lesson on a fresh trial."""
        return self.backend.decide(checked_scope(scope), storable_id(id), "restore", _who(by))

    def edit(
        self,
        id: str,
        lesson: str | None = None,
        *,
        context: str | None = None,
        by: str | None = None,
        scope: str = DEFAULT_SCOPE,
    ) -> LearningPoint:
        """Changes a lesson's text or context. New text starts its trial afresh."""
        fields = {name: value for name, value in (("lesson", lesson), ("context", context)) if value is not None}
        return self.backend.edit(checked_scope(scope), storable_id(id), fields, _who(by))

    def roll_back(self, to: datetime, *, by: str | None = None, scope: str = DEFAULT_SCOPE) -> list[LearningPoint]:
        """Returns the lessons to their wording and status at that time, and gives those that changed."""
        return self.backend.roll_back(checked_scope(scope), Arguments(to=to).to, _who(by))

    # Trials

    def effect(self, id: str, *, scope: str = DEFAULT_SCOPE) -> Effect:
        """What the lesson's trial has shown so far. It may be read at any time, and as often as you like."""
        return self._current().effect(checked_scope(scope), storable_id(id))

    def effects(self, *, scope: str = DEFAULT_SCOPE) -> dict[str, Effect]:
        return self._current().effects(checked_scope(scope))

    def overall_effect(self, *, scope: str = DEFAULT_SCOPE) -> BookEffect:
        """The lift of all lessons together, and what they cost in prompt tokens."""
        return self._current().overall_effect(checked_scope(scope))

    aclose, afeedback, aforget, atrim = asyncify(close), asyncify(feedback), asyncify(forget), asyncify(trim)
    aimport_logs, aadd_experiences = asyncify(import_logs), asyncify(add_experiences)
    aexperience, aexposures, aruns, ascopes = (
        asyncify(experience),
        asyncify(exposures),
        asyncify(runs),
        asyncify(scopes),
    )
    areflect, areflections, arecall, aadd_lesson = (
        asyncify(reflect),
        asyncify(reflections),
        asyncify(recall),
        asyncify(add_lesson),
    )
    alessons, alesson, ahistory = asyncify(lessons), asyncify(lesson), asyncify(history)
    aapprove, areject, apin, aunpin = asyncify(approve), asyncify(reject), asyncify(pin), asyncify(unpin)
    aretire, arestore, aedit, aroll_back = asyncify(retire), asyncify(restore), asyncify(edit), asyncify(roll_back)
    aeffect, aeffects, aoverall_effect = asyncify(effect), asyncify(effects), asyncify(overall_effect)

    def _current(self) -> Backend:
        """The engine, once it has the runs that were waiting in the outbox."""
        self.recorder.flush()
        return self.backend

    @contextmanager
    def _stop(self, timeout: float | None) -> Iterator[threading.Event]:
        """An event that is set by the timeout, by closing the book, or by cancelling an async caller."""
        stop = cancelled.get() or threading.Event()
        timer = threading.Timer(min(timeout or 0, threading.TIMEOUT_MAX), stop.set)
        self._stops.add(stop)
        if timeout is not None:
            timer.start()
        try:
            yield stop
        finally:
            self._stops.discard(stop)
            timer.cancel()
            if timeout is not None:
                timer.join()


def _subject(subject: AnySubject | None) -> Subject | None:
    if subject is None or isinstance(subject, PerformanceMetrics | Evaluation | str):
        return subject
    if isinstance(subject, Mapping) or not isinstance(subject, Iterable):
        return as_text(snapshot(subject))
    return list(_runs([subject] if isinstance(subject, Experience) else subject))


def _runs(items: Iterable[object]) -> Iterator[Experience]:
    if isinstance(items, str | Mapping | Experience) or not isinstance(items, Iterable):
        raise UsageError(f"Expected a list of Experience records, and got a {type(items).__name__}.")
    for item in items:
        if not isinstance(item, Experience | Mapping):
            raise UsageError(f"Expected Experience records, and got a {type(item).__name__}.")
        yield with_detected_errors(item if isinstance(item, Experience) else Experience.from_dict(item))


def _who(by: str | None) -> str:
    try:
        return by or getpass.getuser()
    except (KeyError, OSError):  # Containers often run as a user that has no name.
        return "person"
