"""Runs a sync or an async agent for `PracticeSession`, which decides what to run."""

import asyncio
import inspect
from collections.abc import Callable, Iterable, Mapping
from contextlib import suppress
from typing import Any

from pydantic import PositiveInt

from lessonbook import delivery
from lessonbook.backends import Backend, require_local
from lessonbook.errors import UsageError
from lessonbook.lessons.assignment import Assignment
from lessonbook.practice import PracticeResult, Progress
from lessonbook.practice.advice import Adviser
from lessonbook.practice.exercises import Exercise
from lessonbook.practice.session import PracticeSession
from lessonbook.recorder import Recorder
from lessonbook.recording.serialize import snapshot
from lessonbook.records import Record, as_text
from lessonbook.run import Run

Agent = Callable[[Run], object]


class _Options(Record):
    agent: Callable[..., object]
    attempts: PositiveInt
    budget: PositiveInt | None
    progress: Callable[[Progress], object] | None


def practice(recorder: Recorder, agent: Agent, tasks: Iterable[Any], *, scope: str, **options: Any) -> PracticeResult:
    driver = _Driver(recorder, tasks, scope, _Options(agent=agent, **options))
    while isinstance(run := driver.advance(), Run):
        answer = None
        with suppress(Exception), run:  # The run records the exception as its failure.
            answer = agent(run)
        if inspect.iscoroutine(answer):
            answer.close()
            raise UsageError("The agent is async. Use `await book.apractice(...)`.")
    return run


async def apractice(
    recorder: Recorder, agent: Agent, tasks: Iterable[Any], *, scope: str, **options: Any
) -> PracticeResult:
    driver = _Driver(recorder, tasks, scope, _Options(agent=agent, **options))
    try:
        while isinstance(run := await asyncio.to_thread(driver.advance), Run):
            with suppress(Exception):
                async with run:
                    answer = await asyncio.to_thread(agent, run)  # A sync agent must not block the loop.
                    if inspect.isawaitable(answer):
                        await answer
    finally:
        driver.adviser.stop.set()  # After a cancellation, its thread may still be waiting for the LLM.
    return run


class _Driver:
    def __init__(self, recorder: Recorder, tasks: Iterable[Any], scope: str, options: _Options) -> None:
        backend = require_local(recorder.backend, "Practice")
        self.adviser = Adviser(backend.client)
        self._session = PracticeSession(
            scope,
            backend.store,
            backend.retriever,
            backend.curator,
            backend.trials,
            self.adviser,
            preview=lambda task: delivery.preview(backend, scope, task),
            attempts=options.attempts,
            budget=options.budget,
            progress=options.progress,
        )
        self._recorder, self._scope, self._store = recorder, scope, backend.store
        self._steps = self._session.practise(_exercises(backend, tasks))
        self._run: Run | None = None

    def advance(self) -> Run | PracticeResult:
        """Sends the finished run to the session, and returns the next run or the final result."""
        try:
            if self._run is None:
                task, lessons = next(self._steps)
            else:
                self._recorder.flush()
                self._session.tools.update(delivery.tool_names(self._run.tools or ()))
                task, lessons = self._steps.send(self._store.runs.get(self._scope, self._run.id))
        except StopIteration as end:
            result: PracticeResult = end.value
            return result
        self._run = Run(
            self._recorder, task, scope=self._scope, origin="practice", assignment=Assignment(lessons=lessons)
        )
        return self._run


def _exercises(backend: Backend, tasks: Iterable[Any]) -> list[Exercise]:
    """Returns an exercise for each distinct task, since a repeat would count twice in a replay."""
    if isinstance(tasks, str | bytes | Mapping) or not isinstance(tasks, Iterable):
        raise UsageError(f"tasks must be a list of tasks, not a {type(tasks).__name__}.")
    distinct = {as_text(snapshot(task)): task for task in tasks}
    if not distinct or not all(text.strip() for text in distinct):
        raise UsageError("Practice needs at least one task, and no task may be empty.")
    return [Exercise(task, delivery.task_text(backend, text)) for text, task in distinct.items()]
