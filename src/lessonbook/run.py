"""One run of an agent, from its briefing to the book. Nothing here raises into the host agent."""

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
from lessonbook.records import Example, Experience, LearningPoint, Outcome, Step, Turn, as_text, new_id, now
from lessonbook.threads import shielded

active: ContextVar["Run | None"] = ContextVar("lessonbook_run", default=None)


def current_run() -> "Run | None":
    """The run whose `with` block this thread or task is in."""
    run = active.get()
    return run if run and run.experience is None else None


class Run:
    """Made by `Lessonbook.run`. It is stored when its `with` block ends, or when `end` is called."""

    def __init__(
        self,
        recorder: Recorder,
        task: Any,
        *,
        scope: str,
        id: str | int | None = None,
        group: str | int | None = None,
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
        self.tools = tools
        self.context = context
        self.instructions = ""
        """The agent's system prompt, which helps an LLM to find the cause of a failure."""
        self.steps: list[Step] = []
        self.experience: Experience | None = None
        """The record, once the run has ended."""
        self.abandon: Callable[[], None] | None = None
        """Set on a run that no `with` block will end. It stores the run as far as it got."""
        self._tokens: int | None = None
        self._origin = origin
        self._lock = threading.Lock()
        self._turns: list[Turn] = []
        self._ending: dict[str, Any] = {}
        self._notes: list[str] = []
        self._began, self._clock = now(), time.perf_counter()
        self._assignment = assignment
        self._has_fixed_lessons = assignment is not None
        recorder.track(scope, self.id, self)

    @property
    def lessons(self) -> list[LearningPoint]:
        return self._assign().lessons

    @property
    def prompt(self) -> str:
        """The lessons as text to append to a prompt, or "". It is the same throughout the run."""
        return self._assign().prompt

    @property
    def examples(self) -> list[Example]:
        return self._assign().examples

    @property
    def tokens(self) -> int | None:
        """The tokens that the run used. Set it to a number, or to a provider's usage object or dict."""
        return self._tokens

    @tokens.setter
    def tokens(self, used: object) -> None:
        with self.guard("record the tokens used"):
            self._tokens = None if used is None else _token_count(used)

    def step(self, tool: str, arguments: Any = None, result: Any = None, error: object = None) -> str:
        """Records a tool call. If it failed in a known way, returns the lesson for that as text; else ""."""
        with self.guard("record a step"):
            step = to_step(tool, arguments, result, error)
            self.steps.append(step)
            return self.hint(step)
        return ""

    def hint(self, step: Step) -> str:
        """The lesson for a step that failed in a known way, as text; else ""."""
        if step.error is not None and not self._has_fixed_lessons:
            with self.guard("recall a hint"):
                exposures = self._assign().exposures
                return delivery.hint(self.recorder.backend, self.scope, step, unit=self._unit, exposures=exposures)
        return ""

    def say(self, role: Literal["user", "assistant"], text: str) -> None:
        """Records a turn of the conversation that follows the task."""
        with self.guard("record a turn"):
            self._turns.append(Turn(role=role, text=as_text(snapshot(text)), after=len(self.steps)))

    def finish(self, output: Any = None, *, success: bool | None = None, score: float | None = None) -> None:
        """Gives the run's answer and, if it is known by now, its outcome."""
        with self.guard("record an outcome"):
            if output is not None:  # An adapter may have recorded the answer already.
                self._ending["output"] = snapshot(output)
            outcome = Outcome(id=self.id, success=snapshot(success), score=snapshot(score))
            if not self.report(outcome) and (success is not None or score is not None):
                self.recorder.feedback(self.scope, outcome)

    def report(self, outcome: Outcome) -> bool:
        """Takes an outcome, unless the run has been stored by now."""
        with self._lock:
            if self.experience is None:
                self._ending |= outcome.model_dump(include={"success", "score"}, exclude_none=True)
                self._notes += [outcome.note] if outcome.note else []
            return self.experience is None

    def end(self, error: BaseException | None = None) -> None:
        """Stores the run, once. An exception makes it a failure, unless it only cancels or interrupts the run."""
        with self._lock, self.guard("record a run"):
            if self.experience is None:
                self.experience = self._as_experience(error)
                assignment = self._assignment or Assignment()
                self.recorder.store(self.scope, self.experience, assignment.exposures, assignment.prompt_tokens)

    def __enter__(self) -> Self:
        self._assign()
        self._outer = active.set(self)
        return self

    def __exit__(self, kind: object, error: BaseException | None, traceback: TracebackType | None) -> None:
        self._leave()
        self.end(error)

    async def __aenter__(self) -> Self:
        await asyncio.to_thread(self._assign)
        return self.__enter__()

    async def __aexit__(self, kind: object, error: BaseException | None, traceback: TracebackType | None) -> None:
        self._leave()
        await shielded(self.end, error)

    def _as_experience(self, error: BaseException | None) -> Experience:
        if error is not None:
            self._ending["error"] = describe(error)
            self._ending |= {"success": False} if isinstance(error, Exception) else {}
        return Experience(
            id=self.id,
            input=snapshot(self.task),
            group=self.group,
            context=_as_mapping(snapshot(self.context)),
            instructions=as_text(self.instructions),
            steps=self.steps,
            turns=self._turns,
            notes=self._notes,
            tokens=self.tokens,
            timestamp=self._began,
            duration=timedelta(seconds=time.perf_counter() - self._clock),
            origin=self._origin,
            **self._ending,
        )

    def _leave(self) -> None:
        with suppress(ValueError):  # A generator may be closed from another context.
            active.reset(self._outer)

    def _assign(self) -> Assignment:
        if self._assignment is None:
            assignment = None
            with self.guard("recall lessons"):
                backend = self.recorder.backend
                assignment = delivery.assign(backend, self.scope, self.task, unit=self._unit, tools=self.tools)
            self._assignment = self._assignment or assignment or Assignment()  # Another thread may have been first.
            self._clock = time.perf_counter()
        return self._assignment

    @property
    def _unit(self) -> str:
        """What a trial randomises: attempts at one task all get the same lessons."""
        return self.group or self.id

    def guard(self, doing: str) -> AbstractContextManager[None]:
        return self.recorder.backend.faults.guard(doing)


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
