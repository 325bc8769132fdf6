"""The one path from a task, or from a failed call, to the lessons for it.

The Python API, the server, the hook, MCP, the command line and the dashboard all call these functions.
"""

from collections.abc import Collection, Iterable, Mapping
from typing import Any, NamedTuple

from lessonbook.backends import Backend
from lessonbook.errors import UsageError
from lessonbook.lessons.assignment import Assignment, Query
from lessonbook.recording.serialize import redacted, snapshot, stored_failure_key
from lessonbook.records import Exposure, LearningPoint, Step, as_text
from lessonbook.text.injection import strip_lessons
from lessonbook.text.signatures import error_of
from lessonbook.unmade_calls import was_made

_MAX_VALUE_CHARS = 300


class Preview(NamedTuple):
    fitting: list[LearningPoint]
    """The lessons that fit the task, best first."""
    assignment: Assignment
    """What a run would be shown if nothing were withheld. The token budget may leave out some that fit."""


def task_text(backend: Backend, task: Any) -> str:
    """Converts a task of any type to the text that lessons are matched on, without secrets or our own lessons."""
    return backend.redactor.text(strip_lessons(as_text(snapshot(task))))


def recall(backend: Backend, scope: str, task: Any, tools: Collection[Any] | None = None) -> list[LearningPoint]:
    """Returns the lessons that fit a task, outside any trial. It waits for the embedder to load."""
    return backend.recall(scope, task_text(backend, task), None if tools is None else tool_names(tools))


def assign(
    backend: Backend,
    scope: str,
    task: Any,
    *,
    unit: str,
    tools: Collection[Any] | None = None,
    always: bool = False,
    known: Collection[str] = (),
    context: Mapping[str, Any] | None = None,
) -> Assignment:
    """Draws the lessons for a run, but for the `known` ones. `unit` is from `trial_unit`. `always` withholds none."""
    query = Query(
        unit=unit,
        task=task_text(backend, task),
        tools=None if tools is None else tool_names(tools),
        always=always,
        known=list(known),
        context=_short_values(backend, context),
    )
    return backend.assign(scope, query)


def preview(backend: Backend, scope: str, task: Any, tools: Collection[Any] | None = None) -> Preview:
    """Returns what a task would be shown, for a person to look at. No trial counts it."""
    fitting = recall(backend, scope, task, tools)
    return Preview(fitting, assign(backend, scope, task, unit="", tools=tools, always=True))


def for_failure(
    backend: Backend,
    scope: str,
    step: Step,
    *,
    unit: str,
    exposures: Iterable[Exposure] = (),
    always: bool = False,
    context: Mapping[str, Any] | None = None,
) -> Assignment:
    """Draws the lessons for a step that failed in a known way, but for those that the run's `exposures` withhold."""
    if error_of(step) is None or not was_made(step) or (key := stored_failure_key(step, backend.redactor)) is None:
        return Assignment()
    withheld = [exposure.lesson for exposure in exposures if not exposure.shown]
    query = Query(unit=unit, failure=key, always=always, known=withheld, context=_short_values(backend, context))
    return backend.assign(scope, query)


def _short_values(backend: Backend, context: Mapping[str, Any] | None) -> dict[str, str]:
    """The fields of a run's context that a lesson can be limited to, as they are stored."""
    given = context.items() if isinstance(context, Mapping) else ()
    short = {str(name): value for name, value in given if isinstance(value, str) and len(value) <= _MAX_VALUE_CHARS}
    return redacted(short, backend.redactor) if short else {}


def tool_names(tools: Collection[Any]) -> list[str]:
    """Returns the names of tools given as names, functions, objects with a name, or providers' schemas."""
    names = []
    for tool in [tools] if isinstance(tools, str) else tools:
        if isinstance(tool, Mapping):
            tool = tool.get("function", tool).get("name") or tool.get("type")
        name = tool if isinstance(tool, str) else getattr(tool, "name", None) or getattr(tool, "__name__", None)
        if not isinstance(name, str):
            raise UsageError(f"A tool must be a name or have one, and a {type(tool).__name__} has none.")
        names.append(name)
    return names
