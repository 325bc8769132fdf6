"""Decides whether an adapter joins the run around it or starts one, and under which scope, id and group."""

from collections.abc import Iterator
from contextlib import AbstractContextManager, contextmanager
from contextvars import ContextVar
from dataclasses import dataclass
from typing import Any, TypedDict, Unpack

from lessonbook.book import Lessonbook
from lessonbook.defaults import DEFAULT_SCOPE
from lessonbook.errors import UsageError
from lessonbook.run import Run, active, current_run
from lessonbook.settings import checked_scope


class Labels(TypedDict, total=False):
    scope: str
    id: str | int | None
    group: str | int | None


@dataclass
class Label:
    given: Labels
    id: str = ""
    """The id of the latest run in the block, for `book.feedback`."""


_label: ContextVar[Label | None] = ContextVar("lessonbook_label", default=None)
_covered: ContextVar[Run | None] = ContextVar("lessonbook_covered", default=None)


@contextmanager
def labelled(**labels: Unpack[Labels]) -> Iterator[Label]:
    """Sets the `scope`, `id` or `group` of the runs that adapters start in this block, and tells their id."""
    if unknown := labels.keys() - Labels.__annotations__.keys():
        raise UsageError(f"There is no label named {min(unknown)}. Give scope, id or group.")
    if "scope" in labels:
        checked_scope(labels["scope"])  # A tenant that is None must not fall into the shared scope.
    outer = _label.get()
    token = _label.set(label := Label({**outer.given, **labels} if outer else labels))
    try:
        yield label
    finally:
        _label.reset(token)
        if outer and label.id:
            outer.id = label.id


def is_covered() -> bool:
    """Whether another adapter already records what happens here, as a request or a tool call of the current run."""
    run = _covered.get()
    return run is not None and run is active.get()


class Frame:
    """Makes a run the current one. A generator enters it again for each item, and finds it as it left it."""

    def __init__(self, run: Run, *, covers: bool) -> None:
        # The run has used up the label: an agent inside one of its tools must not take the same id.
        self._other: dict[ContextVar[Any], Any] = {active: run, _covered: run if covers else None, _label: None}

    def __enter__(self) -> None:
        for variable, value in self._other.items():
            self._other[variable] = variable.get()
            variable.set(value)

    def __exit__(self, *exception: object) -> None:
        self.__enter__()


@dataclass(frozen=True)
class Binding:
    """An adapter's book, and its scope where nothing closer to the run names one."""

    book: Lessonbook
    scope: str = DEFAULT_SCOPE

    def __post_init__(self) -> None:
        if not isinstance(self.book, Lessonbook):
            raise UsageError(f"An adapter needs a Lessonbook, and was given a {type(self.book).__name__}.")
        checked_scope(self.scope)

    def guard(self, doing: str) -> AbstractContextManager[None]:
        return self.book.backend.faults.guard(doing)

    def place(self) -> "Place":
        label, around = _label.get() or Label({}), active.get()
        inherited = around.scope if around and around.scope != DEFAULT_SCOPE else self.scope
        scope = label.given.get("scope", inherited)
        if around and is_covered():  # An agent that is called as a tool has a run of its own.
            return Place(self, scope, label, None, around.group)
        run, id = current_run(), label.given.get("id")
        fits = run and run.recorder is self.book.recorder and run.scope == scope and (id is None or str(id) == run.id)
        return Place(self, scope, label, run if fits else None)


@dataclass(frozen=True)
class Place:
    """Where the agent's work is recorded: in the `joined` run, or else in a new one."""

    binding: Binding
    scope: str
    label: Label
    joined: Run | None
    group: str | None = None

    def run(self, task: Any = None, id: str | None = None) -> Run:
        given = self.label.given
        id = id if given.get("id") is None else str(given["id"])
        run = self.joined or self.binding.book.run(task, id=id, group=given.get("group", self.group), scope=self.scope)
        self.label.id = run.id
        return run
