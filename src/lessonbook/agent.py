"""A self-reflective agent: any callable, with a book around it."""

import asyncio
import inspect
from collections.abc import Callable, Iterable, Mapping
from concurrent.futures import ThreadPoolExecutor
from contextvars import copy_context
from numbers import Real
from typing import Any, Protocol, Self, TypeVar, runtime_checkable

from pydantic import Field

from lessonbook import defaults
from lessonbook.book import AnySubject, Lessonbook
from lessonbook.defaults import DEFAULT_SCOPE
from lessonbook.errors import UsageError
from lessonbook.learning import BookOrLocation, LearningModel, ReflectionMetrics, opened
from lessonbook.records import (
    Evaluation,
    Experience,
    Improvement,
    LearningPoint,
    PerformanceMetrics,
    Record,
    ReflectionResult,
    ReflectionType,
)
from lessonbook.run import Run
from lessonbook.threads import asyncify

AnyRecord = TypeVar("AnyRecord", bound=Record)


class AgentInput(Record):
    task: Any
    context: dict[str, Any] = Field(default_factory=dict)


class AgentOutput(Record):
    result: Any = None
    metadata: dict[str, Any] = Field(default_factory=dict)
    """`learnings_applied`, `run_id`, `success` and `score`."""


@runtime_checkable
class ReflectiveAgent(Protocol):
    def execute(self, task: Any) -> AgentOutput: ...
    def reflect(self, subject: AnySubject | None = None) -> ReflectionResult: ...
    def evaluate_performance(self, metrics: PerformanceMetrics) -> Evaluation: ...
    def extract_learnings(self, experiences: Iterable[Experience]) -> list[LearningPoint]: ...
    def generate_improvements(self, evaluation: Evaluation) -> list[Improvement]: ...
    def apply_learnings(self, learnings: Iterable[LearningPoint]) -> list[LearningPoint]: ...


class SelfReflectiveAgent:
    """Runs `agent` inside `book.run`, so that it is given its lessons and learns from each execution.

    `agent` is sync or async. If it has a parameter named `run`, that is given the `Run`. Its first other parameter is
    given the task, with the lessons before it unless the agent takes `run`, `prompt` or `lessons` and places them
    itself. A parameter named `context` is given the context.

    `evaluator(task, output)`, or `evaluator(output)`, returns a bool, a score from 0 to 1, or None for no opinion.
    `book` is a `Lessonbook`, or the location of one to open with `options`.
    """

    def __init__(
        self,
        agent: Callable[..., Any],
        book: BookOrLocation = ":memory:",
        *,
        evaluator: Callable[..., Any] | None = None,
        scope: str = DEFAULT_SCOPE,
        **options: Any,
    ) -> None:
        if not callable(agent):
            raise UsageError(f"The agent must be callable, and a {type(agent).__name__} is not.")
        if evaluator is not None and not callable(evaluator):
            raise UsageError(f"The evaluator must be callable, and a {type(evaluator).__name__} is not.")
        self._agent, self._evaluator = agent, evaluator
        self._parameters = _parameters(agent)
        self._owns_book = not isinstance(book, Lessonbook)
        self.book = opened(book, options)
        self.scope = scope
        self.learning_model = LearningModel(self.book, scope=scope)
        self.metrics = ReflectionMetrics(self.book, scope=scope)

    def execute(
        self, task: Any, context: Mapping[str, Any] | None = None, *, id: str | None = None, group: str | None = None
    ) -> AgentOutput:
        """Recalls lessons, runs the task and records it. The agent's exception is recorded, and raised again."""
        with self._run(task, context, id, group) as run:
            result = _settled(self._call(run))
            run.finish(result)
            with run.guard("evaluate a run"):
                run.finish(result, **_outcome(_settled(self._evaluate(run, result))))
        return _output(run, result)

    async def aexecute(
        self, task: Any, context: Mapping[str, Any] | None = None, *, id: str | None = None, group: str | None = None
    ) -> AgentOutput:
        async with self._run(task, context, id, group) as run:
            result = await _off_the_loop(self._call, run)
            run.finish(result)
            with run.guard("evaluate a run"):
                run.finish(result, **_outcome(await _off_the_loop(self._evaluate, run, result)))
        return _output(run, result)

    def reflect(
        self,
        subject: AnySubject | None = None,
        *,
        type: ReflectionType | str = ReflectionType.SELF_EVALUATION,
        timeout: float | None = None,
    ) -> ReflectionResult:
        return self.book.reflect(subject, type=type, timeout=timeout, scope=self.scope)

    def evaluate_performance(self, metrics: PerformanceMetrics, *, timeout: float | None = None) -> Evaluation:
        subject = _record(PerformanceMetrics, metrics)
        return self._consider(subject, ReflectionType.PERFORMANCE_REVIEW, timeout).evaluation

    def extract_learnings(
        self, experiences: Iterable[Experience], *, timeout: float | None = None
    ) -> list[LearningPoint]:
        """Lessons that are not stored yet. There are none from fewer than `min_experiences` runs."""
        runs = list(experiences)
        if len(runs) < self.book.settings.min_experiences:
            return []
        return self._consider(runs, ReflectionType.LEARNING_EXTRACTION, timeout).learning_points

    def generate_improvements(self, evaluation: Evaluation, *, timeout: float | None = None) -> list[Improvement]:
        """Ranked by impact over effort."""
        return self._consider(_record(Evaluation, evaluation), ReflectionType.STRATEGY_ANALYSIS, timeout).improvements

    def apply_learnings(self, learnings: Iterable[LearningPoint]) -> list[LearningPoint]:
        """Stores the lessons whose confidence reaches `learning_threshold`, and returns them."""
        points = [_record(LearningPoint, point) for point in learnings]
        threshold = self.book.settings.learning_threshold
        return self.learning_model.update_with_learnings(point for point in points if point.confidence >= threshold)

    def history(self, limit: int = defaults.REFLECTIONS_LISTED) -> list[ReflectionResult]:
        """The latest reflections, newest first."""
        return self.book.reflections(limit=limit, scope=self.scope)

    def shutdown(self, timeout: float = defaults.CLOSE_TIMEOUT_S) -> None:
        """Closes the book, if this agent opened it."""
        if self._owns_book:
            self.book.close(timeout)

    areflect, aevaluate_performance = asyncify(reflect), asyncify(evaluate_performance)
    aextract_learnings, agenerate_improvements = asyncify(extract_learnings), asyncify(generate_improvements)
    aapply_learnings, ahistory, ashutdown = asyncify(apply_learnings), asyncify(history), asyncify(shutdown)

    def __enter__(self) -> Self:
        return self

    def __exit__(self, *exception: object) -> None:
        self.shutdown()

    async def __aenter__(self) -> Self:
        return self

    async def __aexit__(self, *exception: object) -> None:
        await self.ashutdown()

    def _consider(self, subject: AnySubject, type: ReflectionType, timeout: float | None) -> ReflectionResult:
        return self.book.reflect(subject, type=type, timeout=timeout, keep=False, scope=self.scope)

    def _run(self, task: Any, context: Mapping[str, Any] | None, id: str | None, group: str | None) -> Run:
        if isinstance(task, AgentInput):
            task, context = task.task, task.context | dict(context or {})
        return self.book.run(task, id=id, group=group, context=context, scope=self.scope)

    def _call(self, run: Run) -> Any:
        offered = {"run": run, "prompt": run.prompt, "lessons": run.lessons, "context": dict(run.context or {})}
        names = list(self._parameters)
        named = {name: offered[name] for name in names[1:] if name in offered}
        if names[:1] == ["run"]:
            task = [run.task for name in _required(self._agent)[1:2] if name not in offered]
            return self._agent(run, *task, **named)
        places_lessons = named.keys() - {"context"} or not isinstance(run.task, str) or not run.prompt
        return self._agent(run.task if places_lessons else f"{run.prompt.strip()}\n\n{run.task}", **named)

    def _evaluate(self, run: Run, result: Any) -> Any:
        if self._evaluator is None:
            return None
        takes_task = len(_required(self._evaluator)) > 1
        return self._evaluator(run.task, result) if takes_task else self._evaluator(result)


def _record(kind: type[AnyRecord], value: object) -> AnyRecord:
    """The book would take anything else for free text, and answer with an empty result."""
    if isinstance(value, Mapping):
        return kind.from_dict(value)
    if not isinstance(value, kind):
        raise UsageError(f"Give a {kind.__name__} or a dict of its fields, not a {type(value).__name__}.")
    return value


def _parameters(function: Callable[..., Any]) -> Mapping[str, inspect.Parameter]:
    try:
        return inspect.signature(function).parameters
    except ValueError:  # Some built-in functions have no signature.
        return {}


def _required(function: Callable[..., Any]) -> list[str]:
    """The parameters that must be given, and can be by position. One with a default is the function's own affair."""
    return [
        name
        for name, one in _parameters(function).items()
        if one.default is one.empty and one.kind in (one.POSITIONAL_ONLY, one.POSITIONAL_OR_KEYWORD)
    ]


def _settled(value: Any) -> Any:
    """The value, awaited if need be. That takes a thread of its own, as this one may be running a loop."""
    if not inspect.isawaitable(value):
        return value

    async def wait() -> Any:
        return await value

    with ThreadPoolExecutor(1) as pool:
        return pool.submit(copy_context().run, asyncio.run, wait()).result()


async def _off_the_loop(function: Callable[..., Any], *arguments: Any) -> Any:
    value = await asyncio.to_thread(function, *arguments)
    return await value if inspect.isawaitable(value) else value


def _outcome(verdict: Any) -> dict[str, Any]:
    if isinstance(verdict, Real) and not isinstance(verdict, bool):
        return {"success": float(verdict) >= 0.5, "score": float(verdict)}
    return {"success": verdict}


def _output(run: Run, result: Any) -> AgentOutput:
    outcome = run.experience.model_dump(include={"success", "score"}) if run.experience else {}
    return AgentOutput(result=result, metadata={"learnings_applied": len(run.lessons), "run_id": run.id, **outcome})
