"""Decides whether an adapter joins the run around it or starts one, and under which scope, id, group and user."""

from collections.abc import Iterator, Mapping
from contextlib import AbstractContextManager, contextmanager
from contextvars import ContextVar
from dataclasses import dataclass
from typing import Any, TypedDict, Unpack

from lessonbook.book import Lessonbook
from lessonbook.defaults import DEFAULT_SCOPE
from lessonbook.errors import UsageError
from lessonbook.recording.serialize import conversation_id, storable_id
from lessonbook.run import Run, active_run, current_run
from lessonbook.settings import checked_scope


class Labels(TypedDict, total=False):
    scope: str
    id: str | int | None
    group: str | int | None
    user: str | int | None
    conversation: str | int | None
    context: Mapping[str, Any] | None


@dataclass
class Label:
    """What `labelled` yields."""

    given: Labels
    id: str = ""
    """The id of the latest run in the block, for `book.feedback`."""


_label: ContextVar[Label | None] = ContextVar("lessonbook_label", default=None)
_recorded_run: ContextVar[Run | None] = ContextVar("lessonbook_covered", default=None)


@contextmanager
def labelled(**labels: Unpack[Labels]) -> Iterator[Label]:
    """Sets the scope, id, group, user, conversation or context of the runs that any adapter starts inside the block.

    Labels reach asyncio tasks, but not threads that you start. Await a coroutine, or read a generator, inside the
    block.

    Args:
        **labels: Any of `scope`, `id`, `group`, `user`, `conversation` and `context`, as `Lessonbook.run` takes them.
            A nested block inherits those that it does not set.

    Yields:
        An object whose `id` is the id of the latest run in the block.

    Raises:
        UsageError: A label is unknown, or the scope is invalid.

    Example:
        with labelled(scope="acme") as label:
            support("Refund order 1432")
        book.feedback(label.id, success=False, scope="acme")
    """
    if unknown := labels.keys() - Labels.__annotations__.keys():
        raise UsageError(
            f"There is no label named {min(unknown)}. Give scope, id, group, user, conversation or context."
        )
    if "scope" in labels:
        checked_scope(labels["scope"])  # A tenant that is None must not fall into the shared scope.
    outer = _label.get()
    label = Label({**outer.given, **labels} if outer else labels)
    conversation_id(label.given.get("conversation"), label.given.get("id"))
    token = _label.set(label)
    try:
        yield label
    finally:
        _label.reset(token)
        if outer and label.id:
            outer.id = label.id


def is_already_recorded() -> bool:
    """Whether another adapter already records what happens here, as a request or a tool call of the current run."""
    run = _recorded_run.get()
    return run is not None and run is active_run.get()


class RunActivation:
    """A context manager that makes a run the current one.

    A generator re-enters it for each item, and gets back the context variables as it left them. `records_calls` tells
    adapters inside it that their requests and tool calls are recorded already.
    """

    def __init__(self, run: Run, *, records_calls: bool) -> None:
        # The label is cleared, so that an agent inside one of the run's tools does not take the same id.
        self._swapped: dict[ContextVar[Any], Any] = {
            active_run: run,
            _recorded_run: run if records_calls else None,
            _label: None,
        }

    def __enter__(self) -> None:
        for variable, value in self._swapped.items():
            self._swapped[variable] = variable.get()
            variable.set(value)

    def __exit__(self, *exception: object) -> None:
        self.__enter__()


@dataclass(frozen=True)
class Binding:
    """An adapter's book, and the scope to use if neither a label nor an enclosing run sets one."""

    book: Lessonbook
    scope: str = DEFAULT_SCOPE

    def __post_init__(self) -> None:
        if not isinstance(self.book, Lessonbook):
            raise UsageError(f"An adapter needs a Lessonbook, and was given a {type(self.book).__name__}.")
        checked_scope(self.scope)

    def guard(self, doing: str) -> AbstractContextManager[None]:
        return self.book.backend.faults.guard(doing)

    def target(self) -> RunTarget:
        label, enclosing = _label.get() or Label({}), active_run.get()
        inherited = enclosing.scope if enclosing and enclosing.scope != DEFAULT_SCOPE else self.scope
        scope = label.given.get("scope", inherited)
        if enclosing and is_already_recorded():  # An agent that is called as a tool has a run of its own.
            return RunTarget(self, scope, label, None, enclosing.group, enclosing.user, is_nested=True)
        run, id = current_run(), label.given.get("id") or label.given.get("conversation")
        fits = run and run.recorder is self.book.recorder and run.scope == scope and (id is None or str(id) == run.id)
        return RunTarget(self, scope, label, run if fits else None)


@dataclass(frozen=True)
class RunTarget:
    """Where the agent's work is recorded: in the existing run `joined`, or else in a new run."""

    binding: Binding
    scope: str
    label: Label
    joined: Run | None
    group: str | None = None
    user: str | None = None
    is_nested: bool = False
    """Whether the agent was called as a tool. It then sees the thread of the agent around it, which is not its own."""

    @property
    def id(self) -> str | None:
        given = self.label.given.get("id")
        return None if given in (None, "") else storable_id(given)

    def run(self, task: Any = None, conversation: str | None = None) -> Run:
        """`conversation` is the framework's own id for it, which counts unless a label names the run."""
        given = self.label.given
        named = conversation_id(given.get("conversation"))
        user = given.get("user", self.user)
        run = self.joined or self.binding.book.run(
            task,
            id=self.id,
            group=given.get("group", self.group),
            user=user,
            conversation=named or (None if self.is_nested or self.id else conversation),
            scope=self.scope,
        )
        if run.user is None and user not in (None, ""):
            run.user = str(user)
        if context := given.get("context"):
            run.context = {**(run.context or {}), **context} if isinstance(context, Mapping) else context
        self.label.id = run.id
        return run
