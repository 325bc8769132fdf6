"""What every environment has: tools that execute, tasks to learn from and to test on, and a checker."""

import inspect
from collections.abc import Callable, Sequence
from dataclasses import dataclass
from typing import Any, ClassVar, Literal

from pydantic import TypeAdapter

Split = Literal["train", "test"]
ROWS = {"train": range(4), "test": range(4, 8)}
"""Each task of a kind has its own wording and its own row of values."""

Call = tuple[str, dict[str, Any]]


class ToolError(Exception):
    """A tool refused a call."""


@dataclass(frozen=True)
class Kind:
    """Eight tasks that need the same knowledge."""

    name: str
    wordings: Sequence[str]
    """Each is formatted with its row of values."""
    values: Sequence[tuple[Any, ...]]
    solution: Callable[..., list[Call]]
    """From a row of values to calls that pass the task with no error."""


@dataclass(frozen=True)
class Task:
    text: str
    kind: Kind
    solution: list[Call]


class Environment:
    """One instance serves one run. Its tools are the methods named in `tools`, described by their docstrings.

    A tool that carries out a task appends what it did to `effects`, which ends the run. Other tools do not.
    """

    name: ClassVar[str]
    about: ClassVar[str]
    """The agent's system prompt."""
    tools: ClassVar[tuple[str, ...]]
    kinds: ClassVar[tuple[Kind, ...]]

    def __init__(self) -> None:
        self.effects: list[tuple[Any, ...]] = []

    def call(self, tool: str, arguments: dict[str, Any]) -> Any:
        if tool not in self.tools:
            raise ToolError(f"there is no tool {tool}")
        try:
            inspect.signature(getattr(self, tool)).bind(**arguments)
        except TypeError as error:
            raise ToolError(str(error)) from None
        return getattr(self, tool)(**arguments)

    def passed(self, task: Task) -> bool:
        """Whether the run had the effects of the task's solution, and no others."""
        solved = type(self)()
        for tool, arguments in task.solution:
            solved.call(tool, arguments)
        return self.effects == solved.effects

    def schemas(self) -> list[dict[str, Any]]:
        def schema(method: Any) -> dict[str, Any]:
            parameters = TypeAdapter(method).json_schema()
            for field in parameters["properties"].values():
                del field["title"]
            del parameters["additionalProperties"]
            return {"name": method.__name__, "description": inspect.getdoc(method), "parameters": parameters}

        return [{"type": "function", "function": schema(getattr(self, tool))} for tool in self.tools]

    @classmethod
    def tasks(cls, split: Split) -> list[Task]:
        return [
            Task(kind.wordings[row].format(*kind.values[row]), kind, kind.solution(*kind.values[row]))
            for row in ROWS[split]
            for kind in cls.kinds
        ]
