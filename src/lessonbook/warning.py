"""Warns a run before a tool call that a lesson's check objects to."""

import threading
from collections.abc import Sequence
from datetime import datetime
from typing import Any

import orjson

from lessonbook.checks import Check, PlannedCall, RunState, compile_check
from lessonbook.lessons.assignment import AssignedCheck
from lessonbook.recall.prompt import render_warning
from lessonbook.recording.serialize import snapshot
from lessonbook.records import Exposure, Step, Turn
from lessonbook.text.injection import is_warning
from lessonbook.text.values import decoded
from lessonbook.unmade_calls import was_made


class CallChecker:
    """Follows one run, and evaluates its checks in this process. Thread-safe."""

    def __init__(self, checks: Sequence[AssignedCheck], now: datetime) -> None:
        self.exposures: dict[str, Exposure] = {}
        """By lesson id, the draws of the checks that have fired, whether or not the run was warned."""
        self._checks = checks
        self._by_tool: dict[str, list[tuple[Check, AssignedCheck]]] = {}
        self._state = RunState(now)
        self._warned: set[tuple[str, bytes]] = set()
        self._given: list[object] = []
        self._steps = self._turns = 0
        self._lock = threading.Lock()

    def applies_to(self, tool: str) -> bool:
        if tool not in self._by_tool:
            own = [one for one in self._checks if tool in one.tools or not one.tools]
            self._by_tool[tool] = [(compile_check(one.check), one) for one in own]
        return bool(self._by_tool[tool])

    def warning(
        self, tool: str, arguments: Any, given: list[object], steps: Sequence[Step], turns: Sequence[Turn]
    ) -> str:
        """The lessons whose checks fire, as text, the first time that this call is checked. Else "".

        `given` holds the run's task, instructions and context, and `steps` and `turns` all that has happened so far.
        """
        if not self.applies_to(tool):
            return ""
        with self._lock:
            self._catch_up(given, steps, turns)
            call = PlannedCall(tool, snapshot(arguments), self._state)
            fired = [assigned for check, assigned in self._by_tool[tool] if call.fires(check)]
            if not fired or (key := _key(tool, call.arguments)) in self._warned:
                return ""
            self._warned.add(key)
            self.exposures |= {one.exposure.lesson: one.exposure for one in fired}
        return render_warning([one.lesson for one in fired if one.exposure.shown])

    def _catch_up(self, given: list[object], steps: Sequence[Step], turns: Sequence[Turn]) -> None:
        if given != self._given:
            self._given = given
            for content in given:
                self._state.add_text(snapshot(content))
        for turn in turns[self._turns :]:
            self._turns += 1
            self._state.add_text(turn.role == "user" and turn.text)
        for step in steps[self._steps :]:
            self._steps += 1
            if is_warning(step):
                self._warned.add(_key(step.tool, decoded(step.arguments)))
            elif was_made(step):
                self._state.add_step(step)


def _key(tool: str, arguments: Any) -> tuple[str, bytes]:
    return tool, orjson.dumps(arguments, option=orjson.OPT_SORT_KEYS)
