"""Passes the calls and turns in an agent's messages on to its run, once each and in order."""

import weakref
from dataclasses import dataclass, field
from typing import Any

from lessonbook.adapters.core.messages import Json
from lessonbook.formats.core.messages import Conversation, step_outcome
from lessonbook.formats.core.usage import Usage
from lessonbook.recording.serialize import to_step
from lessonbook.records import LearningPoint
from lessonbook.run import Run
from lessonbook.text.signatures import error_of


@dataclass
class _Matching:
    """The caller, or a tool's wrapper, may record a call too. All writers of one run share this, to count it once."""

    since: int = 0
    """How many steps the run had at the last reply."""
    matched: set[int] = field(default_factory=set)
    """The indexes of the run's steps that have been matched to a call in some reply."""


_matchings: weakref.WeakKeyDictionary[Run, _Matching] = weakref.WeakKeyDictionary()


class StepWriter:
    """Messages go into `record`, and `write` passes on what is complete."""

    def __init__(self, run: Run) -> None:
        self.record = Conversation()
        self.record.task = ""
        self.hints: dict[str | None, list[LearningPoint]] = {}
        """The lessons for calls that have failed, by call id."""
        self._run, self._matching = run, _matchings.setdefault(run, _Matching())
        self._outcomes: dict[str | None, tuple[Any, bool | None]] = {}
        self._causes: dict[str | None, str] = {}
        self._steps = self._turns = self._reply_start = 0

    @property
    def waiting(self) -> list[str | None]:
        """The ids of the calls that have no result yet."""
        return [id for id, step in zip(self.record.call_ids, self.record.steps, strict=True) if "error" not in step]

    @property
    def unfinished(self) -> list[str | None]:
        """The ids in `waiting` for which neither `note_result` nor `note_failure` has been called."""
        return [id for id in self.waiting if id not in self._outcomes and id not in self._causes]

    @property
    def open_calls(self) -> dict[str | None, Json]:
        """The calls of the last reply that have no result, by id."""
        calls = list(zip(self.record.call_ids, self.record.steps, strict=True))[self._reply_start :]
        return {id: step for id, step in calls if "error" not in step}

    def add_call(self, id: str | None, step: Json) -> None:
        """Adds a call of an earlier reply, whose result is still to come."""
        self.record.call({"id": id, "name": step["tool"], "arguments": step["arguments"]}).update(_usage(step))

    def add_reply(self, messages: list[Json], usage: Usage) -> None:
        run = self._run
        run.tokens = (run.tokens or 0) + (usage.tokens or 0) or None
        run.cost = (run.cost or 0) + (usage.cost or 0) or None
        run.model = usage.model or run.model
        self._reply_start, self._matching.since = len(self.record.steps), len(run.steps)
        self.record.reply(messages, usage)

    def note_result(self, id: str | None, result: Any, failed: bool | None = None) -> None:
        """Remembers how a call ended. It is used only if no later request carries the call's result."""
        self._outcomes[id] = result, failed

    def note_failure(self, id: str, cause: str | None) -> None:
        """Remembers why a call failed, for frameworks that tell the model less. None clears the cause."""
        if cause is None:
            self._causes.pop(id, None)
        else:
            self._causes[id] = cause

    def finish(self) -> None:
        """Writes the calls that no request has brought the result of, as far as it was noted."""
        for id, step in zip(self.record.call_ids, self.record.steps, strict=True):
            if "error" not in step and (id in self._outcomes or id in self._causes):
                with self._run.guard("record a step"):
                    step |= step_outcome(*self._outcomes.get(id, (None, None)))
        self.write(to_the_end=True)

    def write(self, *, to_the_end: bool = False) -> None:
        while True:
            for turn in self.record.turns[self._turns :]:
                if turn["after"] <= self._steps:
                    self._run.say(turn["role"], turn["text"])
                    self._turns += 1
            if self._steps == len(self.record.steps):
                return
            step = self.record.steps[self._steps]
            if "error" in step:
                self._step(self.record.call_ids[self._steps], step, offer_hint=not to_the_end)
            elif not to_the_end and not any("error" in later for later in self.record.steps[self._steps :]):
                return
            self._steps += 1

    def _step(self, id: str | None, step: Json, *, offer_hint: bool) -> None:
        steps, matching = self._run.steps, self._matching
        self._outcomes.pop(id, None)
        result, error = (None, self._causes.pop(id)) if id in self._causes else (step["result"], step["error"])
        free = [at for at in range(matching.since, len(steps)) if at not in matching.matched]
        similarity = {
            at: 2 * (steps[at].tool == step["tool"]) + (steps[at].arguments == step["arguments"]) for at in free
        }
        at = max((at for at in free if similarity[at]), key=similarity.__getitem__, default=len(steps))
        if at == len(steps):
            steps.append(to_step(step["tool"], step["arguments"], result, error == "" or error))
        steps[at] = steps[at].model_copy(update=_usage(step))
        matching.matched.add(at)
        if offer_hint and error_of(steps[at]) is not None:
            with self._run.guard("recall a hint"):
                self.hints[id] = self._run.briefing.hint(steps[at])


def _usage(step: Json) -> Json:
    return {name: step[name] for name in Usage._fields if name in step}
