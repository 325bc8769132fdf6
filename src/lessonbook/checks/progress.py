"""Follows a run while it happens, so that checks can be evaluated on its next call."""

from collections.abc import Mapping, Sequence
from datetime import datetime
from typing import Any

from lessonbook.checks.evaluator import PlannedCall
from lessonbook.checks.expression import compile_check
from lessonbook.checks.state import RunState
from lessonbook.records import Step, Turn, now
from lessonbook.unmade_calls import was_made


class RunProgress:
    """Not thread-safe."""

    def __init__(self, started: datetime | None = None) -> None:
        self._state, self._started = RunState(started or now()), started
        self._given: Sequence[object] = []
        self.begin_part()

    def begin_part(self) -> None:
        """Says that the next steps and turns are those of a new part of a conversation."""
        self._steps = self._turns = 0

    def catch_up(self, given: Sequence[object], steps: Sequence[Step], turns: Sequence[Turn]) -> None:
        """`given` holds the task, instructions and context, and `steps` and `turns` all of the part so far."""
        for content in given:
            if content not in self._given:
                self._state.add_text(content)
        self._given = given
        for turn in turns[self._turns :]:
            self._turns += 1
            self._state.add_text(turn.role == "user" and turn.text)
        for step in steps[self._steps :]:
            self._steps += 1
            if was_made(step):
                self._state.add_step(step)

    def firing(self, tool: str, arguments: Any, checks: Mapping[str, str]) -> list[str]:
        """Returns the keys of the checks that object to the call."""
        self._state.now = self._started or now()
        call = PlannedCall(tool, arguments, self._state)
        return [key for key, check in checks.items() if call.fires(compile_check(check))]
