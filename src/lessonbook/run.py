"""`Run`: one run of an agent, from recalling its lessons to storing it. Nothing here raises into the host agent."""

import asyncio
import threading
import time
from collections.abc import Callable, Collection, Mapping
from contextlib import AbstractContextManager, suppress
from contextvars import ContextVar
from datetime import timedelta
from types import TracebackType
from typing import Any, Literal, Self

from lessonbook import delivery
from lessonbook.errors import UsageError
from lessonbook.lessons.assignment import Assignment
from lessonbook.recorder import Recorder
from lessonbook.recording.serialize import describe, snapshot, to_step
from lessonbook.records import Example, Experience, LearningPoint, Outcome, Step, Turn, as_text, new_id, now, trial_unit
from lessonbook.threads import shielded
from lessonbook.unmade_calls import without_unmade_calls
from lessonbook.warning import CallChecker

active_run: ContextVar[Run | None] = ContextVar("lessonbook_run", default=None)


def current_run() -> Run | None:
    """Returns the run whose `with` block this thread or async task is in, or None."""
    run = active_run.get()
    return run if run and run.experience is None else None


class Run:
    """One run of an agent: it supplies the lessons and records what the agent does. Create it with `Lessonbook.run`.

    The run is stored when its `with` or `async with` block ends, or when `end` is called. An exception in the block
    marks it as failed, and propagates. Recording and recall never raise: their errors are logged to the "lessonbook"
    logger and counted in `Lessonbook.faults`.

    Attributes:
        id: The id to pass to `Lessonbook.feedback`.
        task: The task, as it was given.
        instructions: Set it to the agent's system prompt, which helps an LLM to find the cause of a failure.
        steps: The tool calls recorded so far.
        experience: The record of the run once it has ended, and None until then.

    Example:
        >>> from lessonbook import Lessonbook
        >>> book = Lessonbook(":memory:", embedder=None)
        >>> with book.run("Refund order 7") as run:
        ...     run.instructions = "You are a support agent."
        ...     system_prompt = run.instructions + run.prompt
        ...     hint = run.step("refund", {"order": 7}, result="refunded")
        ...     run.finish("Refunded.", success=True)
        >>> run.experience.success, len(run.experience.steps)
        (True, 1)
    """

    def __init__(
        self,
        recorder: Recorder,
        task: Any,
        *,
        scope: str,
        id: str | int | None = None,
        group: str | int | None = None,
        user: str | int | None = None,
        tools: Collection[str] | None = None,
        context: Mapping[str, Any] | None = None,
        origin: Literal["live", "practice"] = "live",
        assignment: Assignment | None = None,
    ) -> None:
        self.recorder = recorder
        self.task = task
        self.scope = scope
        self.id = new_id() if id is None or id == "" else str(id)
        self.group = None if group is None else str(group)
        self.user = None if user is None or user == "" else str(user)
        self.tools = tools
        self.context = context
        self.instructions = ""
        self.steps: list[Step] = []
        self.experience: Experience | None = None
        self.abandon: Callable[[], None] | None = None
        """Set by an adapter on a run that has no `with` block. Closing the book calls it to store the partial run."""
        self._tokens: int | None = None
        self._origin = origin
        self._lock = threading.Lock()
        self._turns: list[Turn] = []
        self._final_fields: dict[str, Any] = {}
        self._notes: list[str] = []
        self._started_at, self._start_counter = now(), time.perf_counter()
        self._assignment = assignment
        self._has_fixed_lessons = assignment is not None
        self._checker: CallChecker | None = None
        recorder.track(scope, self.id, self)

    @property
    def lessons(self) -> list[LearningPoint]:
        """The lessons that this run is shown. Those that a trial withholds are left out."""
        return self._assign().lessons

    @property
    def prompt(self) -> str:
        """The lessons as text to append to a prompt, or "". It is the same throughout the run."""
        return self._assign().prompt

    @property
    def examples(self) -> list[Example]:
        """The worked examples of the lessons that this run is shown."""
        return self._assign().examples

    @property
    def tokens(self) -> int | None:
        """The tokens that the run used. Set it to a number, or to a provider's usage object or dict."""
        return self._tokens

    @tokens.setter
    def tokens(self, used: object) -> None:
        with self.guard("record the tokens used"):
            self._tokens = None if used is None else _token_count(used)

    def check(self, tool: str, arguments: Any = None) -> str:
        """Checks a tool call before it is made, against the checks of all live lessons.

        A given call is warned of once in a run, so an agent that sends it again gets through. Nothing is requested
        from the book, and nothing is raised.

        Args:
            tool: The tool's name.
            arguments: The call's arguments, as a dict or as JSON text.

        Returns:
            The lessons whose checks fire, as text to give the agent in place of the result. Otherwise "". A step whose
            result is this text is not stored, since its call was not made.

        Example:
            >>> from lessonbook import LearningPoint
            >>> book = Lessonbook(":memory:", embedder=None)
            >>> rule = LearningPoint(lesson="Refund at most 100.", tools=["refund"], check="args.amount > 100")
            >>> _ = book.add_lesson(rule)
            >>> with book.run("Refund order 7") as run:
            ...     "Refund at most 100." in run.check("refund", {"amount": 250}), run.check("refund", {"amount": 250})
            (True, '')
        """
        try:
            checker = self._checker or self._start_checking()
            return checker.warning(
                tool, arguments, [self.task, self.instructions, self.context], self.steps, self._turns
            )
        except Exception as error:  # noqa: BLE001 - the agent must go on.
            self.recorder.backend.faults.note("check a call", error)
            return ""

    def step(self, tool: str, arguments: Any = None, result: Any = None, error: object = None) -> str:
        """Records a tool call.

        Args:
            tool: The tool's name.
            arguments: The call's arguments. Values are copied as JSON, and other objects as their `str`.
            result: What the tool returned. An exception, or a result that marks itself as an error, is a failure.
            error: A message or an exception if the call failed, or True if `result` is the error message.

        Returns:
            If the call failed in a known way, the lesson for that failure, to append to the tool's reply. Otherwise "".

        Example:
            >>> with Lessonbook(":memory:", embedder=None) as book, book.run("Refund order 7") as run:
            ...     hint = run.step("refund", {"order": 7}, error=KeyError(7))
            >>> run.steps[0].error
            'KeyError: 7'
        """
        with self.guard("record a step"):
            step = to_step(tool, arguments, result, error)
            self.steps.append(step)
            return self.hint(step)
        return ""

    def hint(self, step: Step) -> str:
        """Returns the lesson for a step that failed in a known way, or "". It does not record the step."""
        if step.error is not None and not self._has_fixed_lessons:
            with self.guard("recall a hint"):
                exposures = self._assign().exposures
                return delivery.for_failure(
                    self.recorder.backend, self.scope, step, unit=self._unit, exposures=exposures, context=self.context
                ).prompt
        return ""

    def say(self, role: Literal["user", "assistant"], text: str) -> None:
        """Records a message that the user or the assistant sent after the task was given."""
        with self.guard("record a turn"):
            self._turns.append(Turn(role=role, text=as_text(snapshot(text)), after=len(self.steps)))

    def finish(self, output: Any = None, *, success: bool | None = None, score: float | None = None) -> None:
        """Records the run's answer and, if it is known by now, its outcome.

        Args:
            output: The agent's answer.
            success: Whether the run did its task. It stays unknown until this or `Lessonbook.feedback` reports it.
            score: A rating of the run, on any scale.
        """
        with self.guard("record an outcome"):
            if output is not None:  # An adapter may have recorded the answer already.
                self._final_fields["output"] = snapshot(output)
            outcome = Outcome(id=self.id, success=snapshot(success), score=snapshot(score))
            if not self.report(outcome) and (success is not None or score is not None):
                self.recorder.feedback(self.scope, outcome)

    def report(self, outcome: Outcome) -> bool:
        """Applies an outcome to a run that is still open. Returns False, and does nothing, if it has ended."""
        with self._lock:
            if self.experience is None:
                self._final_fields |= outcome.model_dump(include={"success", "score"}, exclude_none=True)
                self._notes += [outcome.note] if outcome.note else []
            return self.experience is None

    def end(self, error: BaseException | None = None) -> None:
        """Stores the run. A `with` block calls this for you, and further calls do nothing.

        Args:
            error: The exception that ended the run. It marks the run as failed, unless it is a cancellation or an
                interrupt.
        """
        with self._lock, self.guard("record a run"):
            if self.experience is None:
                self.experience = without_unmade_calls(self._as_experience(error))
                assignment = self._assignment or Assignment()
                fired = self._checker.exposures if self._checker else {}
                exposures = list(({one.lesson: one for one in assignment.exposures} | fired).values())
                self.recorder.store(self.scope, self.experience, exposures, assignment.prompt_tokens)

    def __enter__(self) -> Self:
        self._assign()
        self._context_token = active_run.set(self)
        return self

    def __exit__(self, kind: object, error: BaseException | None, traceback: TracebackType | None) -> None:
        self._deactivate()
        self.end(error)

    async def __aenter__(self) -> Self:
        await asyncio.to_thread(self._assign)
        return self.__enter__()

    async def __aexit__(self, kind: object, error: BaseException | None, traceback: TracebackType | None) -> None:
        self._deactivate()
        await shielded(self.end, error)

    def _as_experience(self, error: BaseException | None) -> Experience:
        if error is not None:
            self._final_fields["error"] = describe(error)
            self._final_fields |= {"success": False} if isinstance(error, Exception) else {}
        return Experience(
            id=self.id,
            input=snapshot(self.task),
            group=self.group,
            user=self.user,
            context=_as_mapping(snapshot(self.context)),
            instructions=as_text(self.instructions),
            steps=self.steps,
            turns=self._turns,
            notes=self._notes,
            tokens=self.tokens,
            timestamp=self._started_at,
            duration=timedelta(seconds=time.perf_counter() - self._start_counter),
            origin=self._origin,
            **self._final_fields,
        )

    def _deactivate(self) -> None:
        with suppress(ValueError):  # A generator may be closed from another context.
            active_run.reset(self._context_token)

    def _assign(self) -> Assignment:
        if self._assignment is None:
            assignment = None
            with self.guard("recall lessons"):
                backend = self.recorder.backend
                assignment = delivery.assign(
                    backend, self.scope, self.task, unit=self._unit, tools=self.tools, context=self.context
                )
            self._assignment = self._assignment or assignment or Assignment()  # Another thread may have been first.
            self._start_counter = time.perf_counter()
        return self._assignment

    def _start_checking(self) -> CallChecker:
        checks = self._assign().checks
        with self._lock:
            self._checker = self._checker or CallChecker(checks, self._started_at)
            return self._checker

    @property
    def _unit(self) -> str:
        return trial_unit(self.group, self.id, self._started_at)

    def guard(self, action: str) -> AbstractContextManager[None]:
        """Returns a context manager that logs and counts exceptions under `action`, instead of raising them."""
        return self.recorder.backend.faults.guard(action)


def _token_count(used: object) -> int:
    if type(used) is int and 0 <= used < 2**40:
        return used
    from lessonbook.formats.core.fields import tokens_in

    count = tokens_in(snapshot(vars(used) if hasattr(used, "__dict__") else used))
    if not count and used:
        raise UsageError(f"run.tokens takes a number or a provider's usage, and this {type(used).__name__} is neither.")
    return count


def _as_mapping(context: Any) -> dict[str, Any]:
    return context if isinstance(context, dict) else {} if context is None else {"value": context}
