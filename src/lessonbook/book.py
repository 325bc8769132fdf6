"""`Lessonbook`, the main class of the public API."""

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
from lessonbook.lessons.moderation import Decision
from lessonbook.lessons.rollback import RollbackPlan
from lessonbook.recorder import Recorder
from lessonbook.recording.serialize import conversation_id, snapshot, storable_id, storable_name, with_detected_errors
from lessonbook.records import (
    Backtest,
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
from lessonbook.settings import MethodArguments, Retention, Settings, checked_scope
from lessonbook.threads import asyncify, cancelled
from lessonbook.trials import BookEffect, Effect

if TYPE_CHECKING:
    from pydantic_ai.models import Model

    from lessonbook.practice import PracticeResult

AnySubject = Iterable[Experience] | Experience | PerformanceMetrics | Evaluation | str


class Lessonbook:
    """Stores an agent's runs, learns lessons from them, and measures whether each lesson helps.

    Most methods take `scope`, the name of an agent or tenant. Nothing passes between scopes, and ids are unique within
    one. Each blocking method has an async version with an `a` in front, such as `areflect`. A book may be shared by
    threads and processes, and survives `fork`.

    Methods raise `UsageError` for a bad argument, and `StoreError` if the database or server fails. Those that change a
    lesson take `by`, the author to note in its history, which defaults to the system's user name.

    Args:
        location: A SQLite file, ":memory:", a postgresql:// URL, or the http(s):// URL of a Lessonbook server. A server
            decides how to learn, so its clients may set only `token`, `redact` and `holdout=0`.
        llm: The model that explains failures which raise no tool error: a pydantic-ai model, or a name such as
            "anthropic:claude-haiku-4-5". Without one, reflection only counts.
        embedder: The model that matches lessons to tasks: a name or folder, a function from a list of texts to an
            array, or None to match by words alone.
        background: Whether to reflect automatically, in a thread.
        review: Whether to show only lessons that a person has written or approved.
        holdout: The share of runs from which a lesson is withheld for its trial. None adapts it to the evidence, and 0
            always shows lessons and so proves nothing.
        token: The token for a server. Defaults to the environment variable LESSONBOOK_TOKEN.
        redact: Regular expressions for secrets to remove before storing, in addition to the built-in ones.
        llm_url: The base URL of a server with OpenAI's chat API, which serves the model named by `llm`.
        llm_context: The number of tokens that a prompt to `llm` and its reply must fit in. At least 4,000. By default
            the model's own window if that is known, and otherwise 8,000.
        daily_tokens: The cap on `llm` tokens per UTC day, shared by all scopes and processes. None means 500,000.
        judge: Whether `llm` judges the runs that have no reported outcome.
        reflection_interval: How often to reflect on anything new, however little. Seconds or a `timedelta`.
        min_experiences: The number of new runs and outcomes that triggers a background reflection.
        learning_threshold: The confidence, from 0 to 1, that a learned lesson needs to be stored.
        relevance_threshold: The relevance to a task, from 0 to 1, that a lesson needs to be recalled.
        max_lessons: The maximum number of lessons in a run's prompt.
        prompt_tokens: The token budget for the lessons in a run's prompt.
        learning_rate: How fast a lesson's `effectiveness` follows outcomes, from 0 to 1.

    Raises:
        UsageError: An option is invalid.
        StoreError: The database cannot be opened.
        MissingExtraError: The location or the model needs an optional dependency.

    Example:
        >>> from lessonbook import Lessonbook
        >>> with Lessonbook(":memory:", embedder=None) as book:
        ...     for order in (1432, 2871, 3905):
        ...         with book.run(f"Refund order {order}") as run:
        ...             # Your agent goes here, with run.prompt appended to its instructions.
        ...             _ = run.step("refund", {"order": order}, error="order is not loaded")
        ...             _ = run.step("load_order", {"order": order}, result={"total": 20})
        ...             _ = run.step("refund", {"order": order}, result="refunded")
        ...             run.finish("Refunded.", success=True)
        ...     result = book.reflect()
        ...     print([lesson.status for lesson in book.recall("Refund order 77")])
        ['trial']
    """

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
        llm_context: int | None = defaults.LLM_CONTEXT,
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
        self._stop_events: set[threading.Event] = set()

    def close(self, timeout: float = defaults.CLOSE_TIMEOUT_S) -> None:
        """Stops background work and closes the book. The next reflection resumes any unfinished work.

        Args:
            timeout: Seconds to wait. A background reflection gets half of them to finish, and is then interrupted.
        """
        for stop in list(self._stop_events):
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
        """The errors in this process that were logged rather than raised, counted by the action that failed."""
        return self.backend.faults.counts()

    # Runs

    def run(
        self,
        task: Any,
        *,
        id: str | int | None = None,
        group: str | int | None = None,
        user: str | int | None = None,
        conversation: str | int | None = None,
        tools: Collection[Any] | None = None,
        context: Mapping[str, Any] | None = None,
        scope: str = DEFAULT_SCOPE,
    ) -> Run:
        """Starts a run, for use in a `with` or `async with` block. It is stored when the block ends.

        Args:
            task: What the agent was asked to do. Anything but text is matched to lessons as JSON.
            id: The run's id, for later `feedback`. By default one is generated. If it is taken, the earlier run is kept
                as "id~…".
            group: Ties attempts at one task together. Without it, runs whose user said the same form a group.
            user: The person that the run is for. It never reaches a prompt, and `forget(user=…)` erases their runs.
            conversation: Makes this one turn of the run with that id, from any process. `task` is the user's message.
            tools: The agent's tools, as names, functions or schemas. Lessons about other tools are left out.
            context: Any other data to store with the run.

        Example:
            >>> book = Lessonbook(":memory:", embedder=None)
            >>> with book.run("Refund order 7", id="T-7") as run:
            ...     run.finish("Refunded.", success=True)
            >>> book.experience("T-7").output
            'Refunded.'
        """
        scope = checked_scope(scope)
        conversation = conversation_id(conversation, id)
        return Run(
            self.recorder,
            task,
            scope=scope,
            id=id,
            group=group,
            user=user,
            conversation=conversation,
            tools=tools,
            context=context,
        )

    def feedback(
        self,
        id: str | int,
        *,
        success: bool | None = None,
        score: float | None = None,
        note: str | None = None,
        scope: str = DEFAULT_SCOPE,
    ) -> None:
        """Reports or revises a run's outcome, at any time and from any process.

        If the database or server is unavailable, the outcome waits in the outbox and is delivered later. If the run is
        unknown, this waits five seconds for another process to store it. For ten minutes after an outage it queues the
        outcome instead, which then waits a day for its run.

        Args:
            id: The run's id.
            success: Whether the run did its task.
            score: A rating of the run, such as 1 to 5. Without `success`, it counts as the outcome.
            note: A comment on the run, which reflection learns from.

        Raises:
            UsageError: None of `success`, `score` and `note` is given.
            NotFoundError: The scope has no such run.

        Example:
            >>> book = Lessonbook(":memory:", embedder=None)
            >>> with book.run("Refund order 7", id="T-7") as run:
            ...     run.finish("Refunded.")
            >>> book.feedback("T-7", success=False, note="Ask before you refund.")
            >>> book.experience("T-7").success
            False
        """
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
        """Imports runs from agent logs, detecting the format. Importing again adds only what is new or has grown.

        Each `*_field` is a name or a dotted path, needed only when the log uses an unusual name.

        Args:
            *paths: Files, folders, or "-" for standard input.
            id_field: The field that holds a run's id.
            group_field: The field that ties attempts at one task together.
            outcome_field: The field that says whether a run succeeded.
            messages_field: The field that holds a run's messages.
            progress: Called with the bytes read so far, and the total bytes or None if that is unknown.

        Raises:
            LogError: A path cannot be read, or holds no run. Runs from the other paths are kept.
        """
        from lessonbook.formats import Fields, read_logs

        if not paths or not all(isinstance(path, str | os.PathLike) for path in paths):
            raise UsageError("Give import_logs one or more paths, each as its own argument.")
        fields = Fields(id=id_field, group=group_field, outcome=outcome_field, messages=messages_field)
        return self._flushed_backend().import_runs(
            checked_scope(scope), read_logs(paths, fields, progress, self.backend.path)
        )

    def add_experiences(self, experiences: Iterable[Experience], *, scope: str = DEFAULT_SCOPE) -> ImportResult:
        """Stores runs that happened elsewhere. Like imported runs, they are learned from but enter no trial.

        Example:
            >>> book = Lessonbook(":memory:", embedder=None)
            >>> book.add_experiences([Experience(id="T-7", input="Refund order 7", success=True)]).imported
            1
        """
        runs = (run.model_copy(update={"origin": "imported"}) for run in _as_experiences(experiences))
        return self._flushed_backend().import_runs(checked_scope(scope), runs)

    def experiences(self, *, scope: str = DEFAULT_SCOPE) -> Iterator[Experience]:
        """Yields every run, oldest first."""
        page, cursor = self._flushed_backend().experiences(checked_scope(scope), 0)
        while page:
            yield from page
            page, cursor = self.backend.experiences(scope, cursor)

    async def aexperiences(self, *, scope: str = DEFAULT_SCOPE) -> AsyncIterator[Experience]:
        """Yields every run, oldest first, without blocking the event loop."""
        next_page = asyncify((await asyncify(self._flushed_backend)()).experiences)
        page, cursor = await next_page(checked_scope(scope), 0)
        while page:
            for run in page:
                yield run
            page, cursor = await next_page(scope, cursor)

    def experience(self, id: str | int, *, scope: str = DEFAULT_SCOPE) -> Experience:
        """Returns one run. Raises `NotFoundError` if it does not exist or has been trimmed."""
        return self._flushed_backend().experience(checked_scope(scope), storable_id(id))

    def exposures(self, id: str | int, *, scope: str = DEFAULT_SCOPE) -> list[Exposure]:
        """Returns the lesson versions that were eligible for a run, and whether each was shown.

        Raises:
            NotFoundError: The scope has no such run.
        """
        return self._flushed_backend().exposures(checked_scope(scope), storable_id(id))

    def runs(
        self,
        *,
        limit: int = defaults.RUNS_LISTED,
        offset: int = 0,
        failed: bool = False,
        search: str = "",
        scope: str = DEFAULT_SCOPE,
    ) -> list[RunSummary]:
        """Returns summaries of runs, newest first.

        Args:
            limit: The maximum number to return.
            offset: The number to skip.
            failed: Whether to list only failed runs.
            search: The start of a run's id, or words that its task, turns, errors and notes have all of.
        """
        page = MethodArguments(limit=limit, offset=offset, search=search)
        return self._flushed_backend().runs(
            checked_scope(scope), max(0, page.limit), max(0, page.offset), failed, page.search
        )

    def scopes(self) -> list[str]:
        """Returns the names of the book's scopes, sorted."""
        return self._flushed_backend().scopes()

    def forget(self, id: str | int | None = None, *, user: str | int | None = None, scope: str | None = None) -> int:
        """Erases one run, a person's runs or a whole scope, and what was derived from them.

        A learned lesson that is left with fewer than three supporting groups is erased too, unless a person approved
        it.

        Args:
            id: The run to erase.
            user: The person whose runs to erase, as they were recorded with `user=`.
            scope: Where the runs are. Given alone, the scope to erase.

        Returns:
            The number of runs erased.

        Raises:
            UsageError: No argument is given, or both `id` and `user`.
            NotFoundError: The scope has no such run, or no run of that person.
        """
        if (id is None and user is None and scope is None) or (id is not None and user is not None):
            raise UsageError("Say what to forget: a run's id, user= for a person's runs, or scope= for a whole scope.")
        scope, id = checked_scope(DEFAULT_SCOPE if scope is None else scope), None if id is None else storable_id(id)
        backend = self._flushed_backend()
        self.recorder.conversations.clear()
        if user is not None:
            self.recorder.outbox.discard_user(scope, user := storable_name(str(user), backend.redactor))
            return backend.forget_user(scope, user)
        self.recorder.outbox.discard(scope, id)
        return backend.forget(scope, id)

    def trim(
        self,
        *,
        older_than: timedelta | None = None,
        max_megabytes: float | None = None,
        scope: str = DEFAULT_SCOPE,
    ) -> int:
        """Drops the content of old runs that no lesson cites. Counts, lessons and trials are unaffected.

        Args:
            older_than: Trim the runs that are older than this.
            max_megabytes: Keep the newest runs up to this size, and trim the rest.

        Returns:
            The number of runs trimmed.

        Raises:
            UsageError: Neither limit is given.
        """
        if older_than is None and max_megabytes is None:
            raise UsageError("Say what to keep: older_than, max_megabytes or both.")
        if not isinstance(older_than, timedelta | None):  # A bare number could be meant as seconds or as days.
            raise UsageError("older_than must be a timedelta, such as timedelta(days=30).")
        retention = Retention(older_than=older_than, max_megabytes=max_megabytes)
        return self._flushed_backend().trim(checked_scope(scope), retention)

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
        """Finds patterns in the scope's runs and stores the lessons, or analyses a subject without storing any.

        Args:
            subject: Runs, metrics, an evaluation or free text to analyse instead of the stored runs.
            type: The question that the reflection focuses on.
            dry_run: Store nothing and call no model. With an `llm`, `metadata["llm"]` has the planned prompts.
            timeout: Seconds after which to return what has been found so far.
            keep: Whether a reflection on a subject is added to `reflections()`.

        Returns:
            The findings. If the `llm` fails, the counted findings are still returned, and `metadata["llm"]["errors"]`
                says why.

        Example:
            >>> book = Lessonbook(":memory:", embedder=None)
            >>> result = book.reflect(PerformanceMetrics(success_rate=0.4, total_executions=100))
            >>> bool(result.evaluation.weaknesses)
            True
        """
        kind = ReflectionResult(type=type).type
        with self._stop_event(MethodArguments(timeout=timeout).timeout) as stop:
            return self._flushed_backend().reflect(
                checked_scope(scope), _as_subject(subject), kind, dry_run, keep, stop
            )

    def reflections(
        self, *, limit: int = defaults.REFLECTIONS_LISTED, scope: str = DEFAULT_SCOPE
    ) -> list[ReflectionResult]:
        """Returns the results of the latest `limit` reflections, newest first."""
        return self.backend.reflections(checked_scope(scope), max(0, MethodArguments(limit=limit).limit))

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
        """Learns offline: retries failed tasks with advice, writes lessons, and checks them by replaying tasks.

        Args:
            agent: Called with each `Run`. It does `run.task`, and reports the outcome with `run.finish`.
            tasks: The tasks to practise.
            attempts: The maximum number of attempts at each task.
            budget: The maximum number of agent runs in all, or None for no limit.
            progress: Called with a `lessonbook.practice.Progress` after each run.

        Raises:
            UsageError: The agent is async, which needs `apractice`, or the book is on a server.
        """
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
        """Like `practice`, for an agent that may be async."""
        from lessonbook.practice.driver import apractice

        scope = checked_scope(scope)
        return await apractice(
            self.recorder, agent, tasks, scope=scope, attempts=attempts, budget=budget, progress=progress
        )

    # Lessons

    def recall(
        self, task: Any, *, tools: Collection[Any] | None = None, scope: str = DEFAULT_SCOPE
    ) -> list[LearningPoint]:
        """Returns the lessons that fit a task, best first. Nothing is withheld, and no trial counts the call.

        Args:
            task: The task, as given to `run`.
            tools: The agent's tools. Lessons about other tools are left out.
        """
        return delivery.recall(self.backend, checked_scope(scope), task, tools)

    def add_lesson(
        self, point: LearningPoint | str, *, pinned: bool = True, by: str | None = None, scope: str = DEFAULT_SCOPE
    ) -> LearningPoint:
        """Stores your own lesson and returns it as stored. A duplicate is merged into the existing lesson.

        Args:
            point: The lesson, or just its text.
            pinned: A pinned lesson is never withheld or automatically retired. Any other goes on trial.

        Example:
            >>> book = Lessonbook(":memory:", embedder=None)
            >>> book.add_lesson(LearningPoint(lesson="Ask for the receipt.", context="refund an order")).status
            'pinned'
            >>> [point.lesson for point in book.recall("refund an order")]
            ['Ask for the receipt.']
        """
        if not isinstance(point, LearningPoint):
            point = LearningPoint(lesson=point)
        return self.backend.add_lesson(checked_scope(scope), point, pinned, _author(by))

    def lessons(self, *, scope: str = DEFAULT_SCOPE) -> list[LearningPoint]:
        """Returns the lessons of every status, oldest first."""
        return self.backend.lessons(checked_scope(scope))

    def lesson(self, id: str, *, scope: str = DEFAULT_SCOPE) -> LearningPoint:
        """Returns one lesson. Like every method that takes a lesson's id, raises `NotFoundError` if there is none."""
        return self.backend.lesson(checked_scope(scope), storable_id(id))

    def history(self, id: str, *, scope: str = DEFAULT_SCOPE) -> list[Change]:
        """Returns every version of a lesson, oldest first, with who made it, when and why."""
        return self.backend.history(checked_scope(scope), storable_id(id))

    def approve(
        self, id: str, *, version: int | None = None, by: str | None = None, scope: str = DEFAULT_SCOPE
    ) -> LearningPoint:
        """Approves a lesson and returns it. A pending one goes on trial.

        Args:
            id: The lesson's id.
            version: The version that the reviewer saw. `edit` and the other decisions take it too.

        Raises:
            RefusedError: A person has rejected or retired the lesson, or its words or status have changed since
                `version`. The message says who did what.
        """
        return self._decide(scope, id, "approve", by, version)

    def reject(
        self, id: str, *, version: int | None = None, by: str | None = None, scope: str = DEFAULT_SCOPE
    ) -> LearningPoint:
        """Retires a pending lesson, so that it is not proposed again, and returns it."""
        return self._decide(scope, id, "reject", by, version)

    def pin(
        self, id: str, *, version: int | None = None, by: str | None = None, scope: str = DEFAULT_SCOPE
    ) -> LearningPoint:
        """Pins a lesson, so that it is never withheld or automatically retired, and returns it."""
        return self._decide(scope, id, "pin", by, version)

    def unpin(
        self, id: str, *, version: int | None = None, by: str | None = None, scope: str = DEFAULT_SCOPE
    ) -> LearningPoint:
        """Puts a pinned lesson on trial and returns it. Raises `UsageError` if it is not pinned."""
        return self._decide(scope, id, "unpin", by, version)

    def retire(
        self, id: str, *, version: int | None = None, by: str | None = None, scope: str = DEFAULT_SCOPE
    ) -> LearningPoint:
        """Retires a lesson, so that it is neither shown nor learned again, and returns it."""
        return self._decide(scope, id, "retire", by, version)

    def restore(
        self, id: str, *, version: int | None = None, by: str | None = None, scope: str = DEFAULT_SCOPE
    ) -> LearningPoint:
        """Puts a retired lesson on a fresh trial, and returns it. A rejected one is pending again."""
        return self._decide(scope, id, "restore", by, version)

    def _decide(self, scope: str, id: str, decision: Decision, by: str | None, version: int | None) -> LearningPoint:
        return self.backend.decide(checked_scope(scope), storable_id(id), decision, _author(by), _version(version))

    def edit(
        self,
        id: str,
        lesson: str | None = None,
        *,
        context: str | None = None,
        check: str | None = None,
        version: int | None = None,
        by: str | None = None,
        scope: str = DEFAULT_SCOPE,
    ) -> LearningPoint:
        """Changes a lesson, and returns the new version. A pending one still waits for `approve`.

        Args:
            id: The lesson's id.
            lesson: The new text, which restarts the lesson's trial. None keeps the text.
            context: A new description of the tasks that it is for. None keeps the old one. It takes the place
                of the tasks that the lesson was learned from, and ends `standing`.
            check: A new check, or "" for none. None keeps the old one.

        Raises:
            UsageError: The check is wrong. The message gives the place of the mistake.
        """
        given = {"lesson": lesson, "context": context, "check": check}
        fields = {name: value for name, value in given.items() if value is not None}
        LearningPoint.from_dict({"lesson": "unchanged"} | fields)  # Raises for a value of the wrong type.
        return self.backend.edit(checked_scope(scope), storable_id(id), fields, _author(by), _version(version))

    def backtest(self, lesson: LearningPoint | str, *, scope: str = DEFAULT_SCOPE) -> Backtest:
        """Replays a lesson on all of the scope's runs, and returns what it would have done. Nothing is stored.

        Args:
            lesson: A lesson, stored or not, or the id of a stored one.

        Raises:
            UsageError: Its check is wrong. The message gives the place of the mistake.
            NotFoundError: The scope has no lesson with that id.

        Example:
            >>> from lessonbook import Step
            >>> book = Lessonbook(":memory:", embedder=None)
            >>> calls = [Step(tool="refund", arguments={"amount": 250}, error="refused")]
            >>> _ = book.add_experiences([Experience(input="Refund order 7", steps=calls)])
            >>> rule = LearningPoint(lesson="Refund at most 100.", tools=["refund"], check="args.amount > 100")
            >>> book.backtest(rule).caught
            1
        """
        point = lesson if isinstance(lesson, LearningPoint) else self.lesson(lesson, scope=scope)
        self.recorder.flush()
        return self.backend.backtest(checked_scope(scope), point)

    def plan_roll_back(self, to: datetime, *, scope: str = DEFAULT_SCOPE) -> RollbackPlan:
        """Returns what `roll_back(to)` would change, as `changes`: pairs of a lesson now and after it."""
        return self.backend.plan_roll_back(checked_scope(scope), MethodArguments(to=to).to)

    def roll_back(
        self, to: datetime | RollbackPlan, *, by: str | None = None, scope: str = DEFAULT_SCOPE
    ) -> list[LearningPoint]:
        """Resets every lesson to its wording and status at an earlier time, and retires those added since.

        Each change is stored as a new version, so a rollback can itself be rolled back.

        Args:
            to: The time, or a plan from `plan_roll_back` to carry out exactly.

        Returns:
            The lessons that changed.

        Raises:
            RefusedError: The lessons have changed, so that the plan is out of date.
        """
        moment, digest = (to.to, to.digest) if isinstance(to, RollbackPlan) else (MethodArguments(to=to).to, None)
        return self.backend.roll_back(checked_scope(scope), moment, _author(by), digest)

    # Trials

    def effect(self, id: str, *, scope: str = DEFAULT_SCOPE) -> Effect:
        """Returns what a lesson's trial has shown so far. The result is valid however often you look."""
        return self._flushed_backend().effect(checked_scope(scope), storable_id(id))

    def effects(self, *, scope: str = DEFAULT_SCOPE) -> dict[str, Effect]:
        """Returns the effect of every lesson, by lesson id."""
        return self._flushed_backend().effects(checked_scope(scope))

    def overall_effect(self, *, scope: str = DEFAULT_SCOPE) -> BookEffect:
        """Returns the lift in success from all lessons together, and their cost in prompt tokens."""
        return self._flushed_backend().overall_effect(checked_scope(scope))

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
    abacktest, aplan_roll_back = asyncify(backtest), asyncify(plan_roll_back)
    aeffect, aeffects, aoverall_effect = asyncify(effect), asyncify(effects), asyncify(overall_effect)

    def _flushed_backend(self) -> Backend:
        """Delivers the runs that wait in the outbox, so that reads see them, and returns the back end."""
        self.recorder.flush()
        return self.backend

    @contextmanager
    def _stop_event(self, timeout: float | None) -> Iterator[threading.Event]:
        """Yields an event that is set by the timeout, by closing the book, or by cancelling an async caller."""
        stop = cancelled.get() or threading.Event()
        timer = threading.Timer(min(timeout or 0, threading.TIMEOUT_MAX), stop.set)
        self._stop_events.add(stop)
        if timeout is not None:
            timer.start()
        try:
            yield stop
        finally:
            self._stop_events.discard(stop)
            timer.cancel()
            if timeout is not None:
                timer.join()


def _as_subject(subject: AnySubject | None) -> Subject | None:
    if subject is None or isinstance(subject, PerformanceMetrics | Evaluation | str):
        return subject
    if isinstance(subject, Mapping) or not isinstance(subject, Iterable):
        return as_text(snapshot(subject))
    return list(_as_experiences([subject] if isinstance(subject, Experience) else subject))


def _as_experiences(items: Iterable[object]) -> Iterator[Experience]:
    if isinstance(items, str | Mapping | Experience) or not isinstance(items, Iterable):
        raise UsageError(f"Expected a list of Experience records, and got a {type(items).__name__}.")
    for item in items:
        if not isinstance(item, Experience | Mapping):
            raise UsageError(f"Expected Experience records, and got a {type(item).__name__}.")
        yield with_detected_errors(item if isinstance(item, Experience) else Experience.from_dict(item))


def _version(version: int | None) -> int | None:
    return None if version is None else LearningPoint(lesson="any", version=version).version


def _author(by: str | None) -> str:
    try:
        return by or getpass.getuser()
    except KeyError, OSError:  # Containers often run as a user that has no name.
        return "person"
