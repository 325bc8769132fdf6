"""`SelfReflectiveAgent`, which wraps any callable so that it learns from its own runs."""

import asyncio
import inspect
from annotationlib import Format
from collections.abc import Callable, Iterable, Mapping
from concurrent.futures import ThreadPoolExecutor
from contextvars import copy_context
from numbers import Real
from typing import Any, Protocol, Self, runtime_checkable

from pydantic import Field

from lessonbook import defaults
from lessonbook.book import AnySubject, Lessonbook
from lessonbook.defaults import DEFAULT_SCOPE
from lessonbook.errors import UsageError
from lessonbook.learning import BookOrLocation, LearningModel, ReflectionMetrics, as_book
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
from lessonbook.records.scores import deciding_score
from lessonbook.run import Run
from lessonbook.threads import asyncify


class AgentInput(Record):
    """A task and its context, for `SelfReflectiveAgent.execute`.

    Attributes:
        task: What the agent is asked to do.
        context: Data that is stored with the run, and passed to a callable that has a `context` parameter.
    """

    task: Any
    context: dict[str, Any] = Field(default_factory=dict)


class AgentOutput(Record):
    """What `SelfReflectiveAgent.execute` returns.

    Attributes:
        result: The callable's return value.
        metadata: `learnings_applied` (the number of lessons shown), `run_id` (for feedback), `success` and `score`.
    """

    result: Any = None
    metadata: dict[str, Any] = Field(default_factory=dict)


@runtime_checkable
class ReflectiveAgent(Protocol):
    """The interface of an agent that reflects on its runs. `SelfReflectiveAgent` implements and documents it."""

    def execute(self, task: Any) -> AgentOutput: ...
    def reflect(self, subject: AnySubject | None = None) -> ReflectionResult: ...
    def evaluate_performance(self, metrics: PerformanceMetrics) -> Evaluation: ...
    def extract_learnings(self, experiences: Iterable[Experience]) -> list[LearningPoint]: ...
    def generate_improvements(self, evaluation: Evaluation) -> list[Improvement]: ...
    def apply_learnings(self, learnings: Iterable[LearningPoint]) -> list[LearningPoint]: ...


class SelfReflectiveAgent:
    """Wraps a callable, so that it is given its lessons and learns from each execution.

    Each blocking method has an async version with an `a` in front. Where a method takes `timeout`, it returns what it
    has found after that many seconds.

    Args:
        agent: A sync or async callable. Parameters named `run`, `prompt`, `lessons` and `context` are given those
            attributes of the `Run` (`run` is the run itself, and may come first). Its first other parameter is given
            the task. The lessons are put before a text task, unless the callable takes `run`, `prompt` or `lessons`.
        book: A `Lessonbook`, or the location of one to open with `options`.
        evaluator: Called as `evaluator(task, output)` or `evaluator(output)`. It returns a bool, a score such as 0 to 1
            or 1 to 5 (above the middle is a success), or None for no opinion. Its exceptions are logged, not raised.
        scope: The agent or tenant whose runs and lessons to use.
        **options: Options of `Lessonbook`, if `book` is a location.

    Attributes:
        book: The `Lessonbook`.
        learning_model: A `LearningModel` of the same book and scope.
        metrics: The `ReflectionMetrics` of the same book and scope.

    Raises:
        UsageError: `agent` or `evaluator` is not callable, or an option is unknown or given with an open book.

    Example:
        >>> from lessonbook import SelfReflectiveAgent
        >>> def analyse(task, context):
        ...     return sum(context["data"])
        >>> with SelfReflectiveAgent(analyse, evaluator=lambda output: output > 0, embedder=None) as agent:
        ...     output = agent.execute("Add up the sales", {"data": [120, 80]})
        >>> output.result, output.metadata["success"]
        (200, True)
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
        self.book = as_book(book, options)
        self.scope = scope
        self.learning_model = LearningModel(self.book, scope=scope)
        self.metrics = ReflectionMetrics(self.book, scope=scope)

    def execute(
        self,
        task: Any,
        context: Mapping[str, Any] | None = None,
        *,
        id: str | None = None,
        group: str | None = None,
        user: str | None = None,
    ) -> AgentOutput:
        """Recalls lessons, calls the agent, evaluates its output and records the run.

        An exception from the agent is recorded as a failure, and raised again.

        Args:
            task: The task, or an `AgentInput`.
            context: Data to store with the run, and to pass to the agent's `context` parameter.
            id: The run's id. By default one is generated.
            group: Ties attempts at one task together.
            user: The person that the run is for. It never reaches a prompt.

        Example:
            >>> with SelfReflectiveAgent(lambda task: task.upper(), embedder=None) as agent:
            ...     agent.execute("hello").result
            'HELLO'
        """
        with self._start_run(task, context, id, group, user) as run:
            result = _resolve(self._call_agent(run))
            run.finish(result)
            with run.guard("evaluate a run"):
                run.finish(result, **_outcome_fields(_resolve(self._evaluate(run, result))))
        return _agent_output(self.book, run, result)

    async def aexecute(
        self,
        task: Any,
        context: Mapping[str, Any] | None = None,
        *,
        id: str | None = None,
        group: str | None = None,
        user: str | None = None,
    ) -> AgentOutput:
        """Like `execute`, without blocking the event loop. A sync agent runs in a thread."""
        async with self._start_run(task, context, id, group, user) as run:
            result = await _call_in_thread(self._call_agent, run)
            run.finish(result)
            with run.guard("evaluate a run"):
                run.finish(result, **_outcome_fields(await _call_in_thread(self._evaluate, run, result)))
        return await asyncio.to_thread(_agent_output, self.book, run, result)

    def reflect(
        self,
        subject: AnySubject | None = None,
        *,
        type: ReflectionType | str = ReflectionType.SELF_EVALUATION,
        timeout: float | None = None,
    ) -> ReflectionResult:
        """Reflects on the stored runs, or on `subject`. See `Lessonbook.reflect`."""
        return self.book.reflect(subject, type=type, timeout=timeout, scope=self.scope)

    def evaluate_performance(self, metrics: PerformanceMetrics, *, timeout: float | None = None) -> Evaluation:
        """Returns the strengths, weaknesses, opportunities and threats that the metrics show, with a score.

        Raises:
            UsageError: `metrics` is neither a `PerformanceMetrics` nor a dict of its fields.
        """
        subject = _as_record(PerformanceMetrics, metrics)
        return self._reflect_without_history(subject, ReflectionType.PERFORMANCE_REVIEW, timeout).evaluation

    def extract_learnings(
        self, experiences: Iterable[Experience], *, timeout: float | None = None
    ) -> list[LearningPoint]:
        """Returns the lessons in these runs, without storing them. Fewer than `min_experiences` runs give none."""
        runs = list(experiences)
        if len(runs) < self.book.settings.min_experiences:
            return []
        return self._reflect_without_history(runs, ReflectionType.LEARNING_EXTRACTION, timeout).learning_points

    def generate_improvements(self, evaluation: Evaluation, *, timeout: float | None = None) -> list[Improvement]:
        """Returns fixes for an evaluation, ranked by impact divided by effort.

        Raises:
            UsageError: `evaluation` is neither an `Evaluation` nor a dict of its fields.
        """
        return self._reflect_without_history(
            _as_record(Evaluation, evaluation), ReflectionType.STRATEGY_ANALYSIS, timeout
        ).improvements

    def apply_learnings(self, learnings: Iterable[LearningPoint]) -> list[LearningPoint]:
        """Stores the lessons whose confidence reaches `learning_threshold`, and returns them."""
        points = [_as_record(LearningPoint, point) for point in learnings]
        threshold = self.book.settings.learning_threshold
        return self.learning_model.update_with_learnings(point for point in points if point.confidence >= threshold)

    def history(self, limit: int = defaults.REFLECTIONS_LISTED) -> list[ReflectionResult]:
        """Returns the latest `limit` reflections, newest first."""
        return self.book.reflections(limit=limit, scope=self.scope)

    def shutdown(self, timeout: float = defaults.CLOSE_TIMEOUT_S) -> None:
        """Closes the book, if this agent opened it. See `Lessonbook.close`."""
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

    def _reflect_without_history(
        self, subject: AnySubject, type: ReflectionType, timeout: float | None
    ) -> ReflectionResult:
        return self.book.reflect(subject, type=type, timeout=timeout, keep=False, scope=self.scope)

    def _start_run(
        self, task: Any, context: Mapping[str, Any] | None, id: str | None, group: str | None, user: str | None
    ) -> Run:
        if isinstance(task, AgentInput):
            task, context = task.task, task.context | dict(context or {})
        return self.book.run(task, id=id, group=group, user=user, context=context, scope=self.scope)

    def _call_agent(self, run: Run) -> Any:
        offered = {"run": run, "prompt": run.prompt, "lessons": run.lessons, "context": dict(run.context or {})}
        names = list(self._parameters)
        named = {name: offered[name] for name in names[1:] if name in offered}
        if names[:1] == ["run"]:
            task = [run.task for name in _required_parameters(self._agent)[1:2] if name not in offered]
            return self._agent(run, *task, **named)
        places_lessons = named.keys() - {"context"} or not isinstance(run.task, str) or not run.prompt
        return self._agent(run.task if places_lessons else f"{run.prompt.strip()}\n\n{run.task}", **named)

    def _evaluate(self, run: Run, result: Any) -> Any:
        if self._evaluator is None:
            return None
        takes_task = len(_required_parameters(self._evaluator)) > 1
        return self._evaluator(run.task, result) if takes_task else self._evaluator(result)


def _as_record[AnyRecord: Record](kind: type[AnyRecord], value: object) -> AnyRecord:
    """Converts a dict, and rejects other types, which `reflect` would treat as free text with an empty result."""
    if isinstance(value, Mapping):
        return kind.from_dict(value)
    if not isinstance(value, kind):
        raise UsageError(f"Give a {kind.__name__} or a dict of its fields, not a {type(value).__name__}.")
    return value


def _parameters(function: Callable[..., Any]) -> Mapping[str, inspect.Parameter]:
    try:
        return inspect.signature(function, annotation_format=Format.FORWARDREF).parameters
    except ValueError:  # Some built-in functions have no signature.
        return {}


def _required_parameters(function: Callable[..., Any]) -> list[str]:
    """Returns the names of the positional parameters that have no default."""
    return [
        name
        for name, one in _parameters(function).items()
        if one.default is one.empty and one.kind in (one.POSITIONAL_ONLY, one.POSITIONAL_OR_KEYWORD)
    ]


def _resolve(value: Any) -> Any:
    """Awaits the value if it is awaitable. That needs another thread, as this one may be running an event loop."""
    if not inspect.isawaitable(value):
        return value

    async def wait() -> Any:
        return await value

    with ThreadPoolExecutor(1) as pool:
        return pool.submit(copy_context().run, asyncio.run, wait()).result()


async def _call_in_thread(function: Callable[..., Any], *arguments: Any) -> Any:
    value = await asyncio.to_thread(function, *arguments)
    return await value if inspect.isawaitable(value) else value


def _outcome_fields(verdict: Any) -> dict[str, Any]:
    if isinstance(verdict, Real) and not isinstance(verdict, bool):
        return {"score": float(verdict)}
    return {"success": verdict}


def _agent_output(book: Lessonbook, run: Run, result: Any) -> AgentOutput:
    outcome = run.experience.model_dump(include={"success", "score"}) if run.experience else {}
    if run.experience and deciding_score(run.experience) is not None:
        with run.guard("read an outcome"):  # Only the book knows the scale.
            outcome["success"] = book.experience(run.id, scope=run.scope).success
    return AgentOutput(result=result, metadata={"learnings_applied": len(run.lessons), "run_id": run.id, **outcome})
