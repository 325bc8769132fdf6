"""The one path from a task, or from a failed call, to the lessons for it.

The Python API, the server, the hook, MCP, the command line and the dashboard all call these functions.
"""

from collections.abc import Collection, Iterable, Mapping
from typing import Any, NamedTuple

from lessonbook.backends import Backend
from lessonbook.errors import UsageError
from lessonbook.lessons.assignment import Assignment
from lessonbook.recall.prompt import render
from lessonbook.recording.serialize import snapshot, stored_failure_key
from lessonbook.records import Exposure, LearningPoint, Step, as_text
from lessonbook.text.injection import strip_lessons
from lessonbook.unmade_calls import was_made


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
    backend: Backend, scope: str, task: Any, *, unit: str, tools: Collection[Any] | None = None, always: bool = False
) -> Assignment:
    """Draws the lessons for a run. `unit` is from `trial_unit`. `always` withholds nothing."""
    return backend.assign(scope, task_text(backend, task), unit, None if tools is None else tool_names(tools), always)


def preview(backend: Backend, scope: str, task: Any, tools: Collection[Any] | None = None) -> Preview:
    """Returns what a task would be shown, for a person to look at. No trial counts it."""
    fitting = recall(backend, scope, task, tools)
    return Preview(fitting, assign(backend, scope, task, unit="", tools=tools, always=True))


def hint(
    backend: Backend, scope: str, step: Step, *, unit: str, exposures: Iterable[Exposure] = (), always: bool = False
) -> str:
    """Returns the lessons for a step that failed in a known way, or "", minus those that `exposures` withhold."""
    if step.error is None or not was_made(step) or (key := stored_failure_key(step, backend.redactor)) is None:
        return ""
    withheld = {exposure.lesson for exposure in exposures if not exposure.shown}
    offered = backend.assign_for_failure(scope, key, unit, always).lessons
    return render([point for point in offered if point.id not in withheld])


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
