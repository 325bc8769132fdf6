"""Evaluates checks on one tool call. Live runs, backtests and the miner all use this."""

import math
import time
from collections.abc import Callable
from datetime import UTC, datetime
from functools import cached_property, partial
from typing import Any

from lessonbook.checks.descriptions import Reference, references
from lessonbook.checks.expression import Check, regex
from lessonbook.checks.state import RunState
from lessonbook.records import Step, as_text
from lessonbook.text.commands import commands, script_of
from lessonbook.text.signatures import action
from lessonbook.text.values import decoded, leaves, scalar_text

TIMEOUT_S = 0.05
"""The processor time after which a check gives up, and does not fire."""
MAX_VALUE_CHARS = 200_000
"""Larger arguments or records are an error to a check: copying them would take longer than it may."""
_SMALL_VALUE_CHARS = 1000


class PlannedCall:
    """A tool call, and the run as it stood before the call."""

    def __init__(self, tool: str, arguments: Any, state: RunState) -> None:
        self.tool, self.arguments, self.state = tool, decoded(arguments), state
        self._functions = _Functions(tool, self.arguments, state)
        self._context: Any = None
        self._defined: frozenset[str] = frozenset()

    def fires(self, check: Check) -> bool:
        """Whether the check is true. One that hits a missing field or any other error does not fire."""
        return self._execute(check) is True

    def evaluate(self, check: Check) -> bool | Exception:
        """The check's value, or the error that it hit."""
        value = self._execute(check)
        is_answer = isinstance(value, bool | Exception)
        return value if is_answer else TypeError(f"it gave a {type(value).__name__}, not true or false")

    def texts(self, expression: Check) -> list[str]:
        """The items of a list that the expression gives, as text. Nothing, if it hits an error."""
        value = self._execute(expression)
        return list(map(scalar_text, value)) if isinstance(value, list) else []

    def own_record(self, id: Any) -> dict[str, Any] | None:
        """What `record(id)` gives, unless that only mentions the id."""
        return self.state.record(self._functions.reference(id), or_mention=False)

    def _execute(self, check: Check) -> Any:
        self._functions.deadline = self._functions.error = None
        try:
            if not self._defined >= check.variables or self._context is None:
                self._define(check.variables)
            value = check.program.execute(self._context)
        except Exception as error:  # noqa: BLE001 - CEL's errors arrive as several built-in exceptions.
            value = error
        except BaseException as error:
            if type(error).__name__ != "PanicException":  # How an error in the library's Rust code arrives.
                raise
            value = RuntimeError(str(error))
        if self._functions.deadline is not None and self._functions.is_late():
            return TimeoutError(f"it took more than {TIMEOUT_S} s")
        return self._functions.error or value

    def _define(self, names: frozenset[str]) -> None:
        if self._context is None:
            import cel

            self._context = cel.Context(functions=self._functions.by_name())
        for name in names - self._defined:
            if name == "args":
                arguments = self._functions.bounded({} if self.arguments in (None, "") else self.arguments)
                if self._functions.error:
                    raise self._functions.error
                self._context.add_variable(name, arguments)
            elif name == "action":
                self._context.add_variable(name, action(Step(tool=self.tool, arguments=self.arguments)))
            elif name == "commands":
                self._context.add_variable(name, _commands(self.tool, self.arguments))
            elif name in ("tool", "now"):
                self._context.add_variable(name, self.tool if name == "tool" else self.state.now)
        self._defined |= names


class _Functions:
    """What a check may call. It must not refer to the CEL context: Python cannot collect a cycle through that."""

    def __init__(self, tool: str, arguments: Any, state: RunState) -> None:
        self._tool, self._arguments, self._state = tool, arguments, state
        self.deadline: float | None = None
        self.error: Exception | None = None

    def by_name(self) -> dict[str, Any]:
        """These raise nothing, since the library would log the error, and with it a value from the run."""
        state, guarded = self._state, self._guarded
        return {
            "record": self.record,
            "result": self.result,
            "seen": state.seen,
            "called": self.called,
            "failed": self.failed,
            "holds": partial(guarded, _holds),
            "sum": partial(guarded, _sum),
            "date": partial(guarded, _date),
            "_matches": partial(guarded, _matches),
            "_is_late": self.is_late,
        }

    @cached_property
    def _references(self) -> dict[str, Reference]:
        return references(self._arguments)

    def reference(self, id: Any) -> Reference:
        return self._references.get(text := scalar_text(id)) or Reference(text)

    def called(self, name: Any, value: Any = None) -> bool:
        return self._state.called(str(name), value)

    def record(self, id: Any, field: str | None = None) -> Any:
        return self._part(self._state.record(self.reference(id)), field)

    def result(self, tool: Any, field: str | None = None) -> Any:
        return self._part(self._state.result(str(tool)), field)

    def failed(self) -> bool:
        return self._state.has_failed(self._tool, self._arguments)

    def is_late(self) -> bool:
        """The clock starts at a check's first loop or large value.

        It counts this thread's time, so a busy machine changes nothing.
        """
        now = time.thread_time()
        if self.deadline is None:
            self.deadline = now + TIMEOUT_S
        return now > self.deadline

    def bounded(self, value: Any) -> Any:
        size = len(as_text(value))
        if size > MAX_VALUE_CHARS or (size > _SMALL_VALUE_CHARS and self.is_late()):
            self.error = TimeoutError(f"a value is longer than {MAX_VALUE_CHARS:,} characters")
            return None
        return value

    def _part(self, value: Any, field: str | None) -> Any:
        if field is not None and isinstance(value, dict):
            value = {field: value[field]} if field in value else {}
        return self.bounded(value)

    def _guarded(self, function: Callable[..., Any], *arguments: Any) -> Any:
        try:
            return function(*arguments)
        except Exception as error:  # noqa: BLE001 - a check may pass it any value.
            self.error = error
            return None


def _commands(tool: str, arguments: Any) -> list[dict[str, Any]]:
    return [
        one._asdict() | {"arguments": list(one.arguments), "settings": list(one.settings), "text": one.text}
        for one in commands(script_of(tool, arguments) or "")
    ]


def _holds(container: Any, value: Any) -> bool:
    if container is None:
        raise ValueError("nothing is known of the container")
    return value in leaves(container, with_keys=True)


def _sum(numbers: list[float]) -> float:
    return round(math.fsum(numbers), 9)  # So that 0.1 and 0.2 add up to 0.3.


def _date(text: str) -> datetime:
    moment = datetime.fromisoformat(text)
    return moment if moment.tzinfo else moment.replace(tzinfo=UTC)


def _matches(text: str, pattern: str) -> bool:
    return regex(pattern).search(text.encode()) is not None
