"""Follows an agent's requests and replies into a run, and puts the run's lessons into each request."""

import threading
import weakref
from collections.abc import Iterable, Sequence
from dataclasses import dataclass, field, replace
from typing import Any, Generic

from lessonbook.adapters.core.binding import Frame, Place
from lessonbook.adapters.core.messages import SYSTEM_ROLES, Json, Message, MessageFormat, ParsedMessage, Request, read
from lessonbook.formats.core.messages import Conversation, settled
from lessonbook.records import as_text, digest
from lessonbook.run import Run

LONGEST_GREETING = 12


@dataclass
class _Memory:
    """What the recordings of one run share, so that each request repeats the one before it."""

    lock: threading.RLock = field(default_factory=threading.RLock)
    anchors: set[tuple[int, str]] = field(default_factory=set)
    hints: dict[tuple[str | None, str], str] = field(default_factory=dict)
    matched: set[int] = field(default_factory=set)
    """The places of the steps that a call in some reply accounts for."""
    in_instructions: bool | None = None
    is_asked: bool = False


_memories: weakref.WeakKeyDictionary[Run, _Memory] = weakref.WeakKeyDictionary()


class RunTracker(Generic[Message]):
    """One question to an agent, and all that it does about it. No method raises."""

    def __init__(self, place: Place, form: MessageFormat[Message], task: Any = None, id: str | None = None) -> None:
        self.place = place
        self.run = place.run(task, id)
        self.question: str | None = None
        self.talk = Conversation()
        self.talk.task = ""
        self._form = form
        self._memory = _memories.setdefault(self.run, _Memory())
        self._outcomes: dict[str | None, tuple[Any, bool | None]] = {}
        self._causes: dict[str | None, str] = {}
        self._shown: dict[tuple[str, ...], list[Message]] = {}
        """The messages of the worked examples, for each set of tools."""
        self._steps = self._turns = 0
        self._since = len(self.run.steps)
        self._has_reply = self.is_over = False

    @property
    def waiting(self) -> list[str | None]:
        """The ids of the calls that have no result yet."""
        return [id for id, step in zip(self.talk.call_ids, self.talk.steps, strict=True) if "error" not in step]

    @property
    def unsettled(self) -> list[str | None]:
        """Those of them whose end has not been noted either."""
        return [id for id in self.waiting if id not in self._outcomes and id not in self._causes]

    def frame(self) -> Frame:
        return Frame(self.run, covers=True)

    def prepare(self, request: Request[Message], readings: list[ParsedMessage] | None = None) -> Request[Message]:
        """Records what is new in a request, and returns a copy with the lessons. This may block."""
        with self.run.guard("add lessons to a request"), self._memory.lock:
            readings = readings or read(self._form, request)
            system = [request.instructions, *(one.text for one in readings if one.role in SYSTEM_ROLES)]
            self.run.instructions = self.run.instructions or "\n\n".join(filter(None, system))
            for reading in self._begin(request, readings) if self.question is None else self._news(readings):
                self.talk.add(reading.plain)
            self._has_reply = False
            self._write()
            return self._briefed(request, readings)
        return request

    def replied(self, messages: Iterable[Json], tokens: int = 0) -> None:
        with self.run.guard("record a reply"), self._memory.lock:
            self.spend(tokens)
            self._has_reply, self._since = True, len(self.run.steps)
            for message in messages:
                self.talk.add(message)

    def spend(self, tokens: int) -> None:
        self.run.tokens = (self.run.tokens or 0) + tokens or None

    def ran(self, id: str | None, result: Any, failed: bool | None = None) -> None:
        """Notes how a call ended, in case no later request tells it. Only then is the result looked at."""
        self._outcomes[id] = result, failed

    def failed(self, id: str, cause: str | None) -> None:
        """Notes why a call failed, where the model is told less. None takes that back."""
        if cause is None:
            self._causes.pop(id, None)
        else:
            self._causes[id] = cause

    def end(self, output: Any = None, error: BaseException | None = None, *, keep_waiting: bool = False) -> None:
        """Stores the run, unless it was only joined. A call that never ran is no step. This may block."""
        with self.run.guard("record a run"), self._memory.lock:
            if self.is_over:
                return
            self.is_over = True
            for id, step in zip(self.talk.call_ids, self.talk.steps, strict=True):
                if "error" not in step and (keep_waiting or id in self._outcomes or id in self._causes):
                    with self.run.guard("record a step"):
                        step |= settled(*self._outcomes.get(id, (None, None)))
            self._write(to_the_end=True)
            self.run.finish(self.talk.output if output is None else output)
        if not self.place.joined:
            self.run.end(error)

    def _begin(self, request: Request[Message], readings: list[ParsedMessage]) -> list[ParsedMessage]:
        """Takes the newest question as the task. What came before it belongs to earlier runs."""
        questions = [at for at, reading in enumerate(readings) if reading.is_question]
        self.question = readings[questions[-1]].text if questions else ""
        if not self.place.joined:
            self.run.task = self.question or self.run.task
            self.run.tools = None if request.has_more_tools else request.tools
            if self.run.group is None and any(one.is_reply for one in readings[: max(questions, default=0)]):
                # The turns of one conversation are not independent evidence.
                self.run.group = self._conversation(*readings[questions[0] : questions[0] + 2])
        elif self._memory.is_asked and self.question:
            self.run.say("user", self.question)
        self._memory.is_asked = True
        rest = readings[questions[-1] + 1 :] if questions else readings
        self._since = 0 if rest else self._since
        return rest

    def _conversation(self, question: ParsedMessage, reply: ParsedMessage | None = None) -> str:
        """The group of the first turn, unless that only greets, as any number of conversations do."""
        if reply and reply.text and len(question.text) <= LONGEST_GREETING:
            return f"conversation-{digest(as_text([question.text, reply.text]))}"
        return self.run.recorder.group_after(question.text)

    def _news(self, readings: list[ParsedMessage]) -> list[ParsedMessage]:
        """What follows the last reply. Counting messages would not do, as histories get trimmed and rewritten."""
        news: list[ParsedMessage] = []
        waiting, is_after_reply = set(self.waiting), True
        for reading in reversed(readings if self._has_reply else []):
            is_after_reply &= not reading.is_reply
            if is_after_reply or waiting & reading.talk.unasked.keys():
                news.append(reading)
                waiting -= reading.talk.unasked.keys()
            elif not waiting or reading.is_question:
                break
        return news[::-1]

    def _write(self, *, to_the_end: bool = False) -> None:
        """Passes steps and turns on to the run, in order."""
        while True:
            for turn in self.talk.turns[self._turns :]:
                if turn["after"] <= self._steps:
                    self.run.say(turn["role"], turn["text"])
                    self._turns += 1
            if self._steps == len(self.talk.steps):
                return
            step = self.talk.steps[self._steps]
            if "error" in step:
                self._step(self.talk.call_ids[self._steps], step, offer_hint=not to_the_end)
            elif not to_the_end and not any("error" in later for later in self.talk.steps[self._steps :]):
                return
            self._steps += 1

    def _step(self, id: str | None, step: Json, *, offer_hint: bool) -> None:
        steps, memory = self.run.steps, self._memory
        self._outcomes.pop(id, None)
        result, error = (None, self._causes.pop(id)) if id in self._causes else (step["result"], step["error"])
        # The caller, or a tool's wrapper, may have recorded this call already.
        free = [at for at in range(self._since, len(steps)) if at not in memory.matched]
        likeness = {
            at: 2 * (steps[at].tool == step["tool"]) + (steps[at].arguments == step["arguments"]) for at in free
        }
        at = max((at for at in free if likeness[at]), key=likeness.__getitem__, default=len(steps))
        if at < len(steps):
            hint = self.run.hint(steps[at])
        else:
            hint = self.run.step(step["tool"], step["arguments"], result, error == "" or error)
        memory.matched.add(at)
        if offer_hint and hint and hint.strip() not in memory.hints.values():
            memory.hints.setdefault(_hint_key(id, step), hint.strip())

    def _briefed(self, request: Request[Message], readings: list[ParsedMessage]) -> Request[Message]:
        messages, memory = list(request.messages), self._memory
        hinted = {id for id, _ in memory.hints if id}
        for at, reading in enumerate(readings if hinted else []):
            for id, outcome in reading.talk.unasked.items() if hinted.intersection(reading.ids) else ():
                if id and (hint := memory.hints.get(_hint_key(id, outcome))):
                    messages[at] = self._form.with_hint(messages[at], id, hint)
        text = self.run.prompt.strip()
        if text and any(text in said for said in (request.instructions, *(one.text for one in readings))):
            text = ""  # The caller has placed the lessons.
        if memory.in_instructions is None:
            # Input would pile up in a history that the provider keeps. Instructions are not kept.
            memory.in_instructions = request.is_continued or not any(one.is_question for one in readings)
        if memory.in_instructions:
            instructions = "\n\n".join(filter(None, (request.instructions, text)))
            return replace(request, messages=messages, instructions=instructions)
        if not request.is_continued and (anchor := self._anchor(readings)) is not None:
            task = self._form.with_lessons(messages[anchor], text) if text else messages[anchor]
            if (tools := tuple(request.tools)) not in self._shown:
                self._shown[tools] = self._examples(tools)
            messages[anchor : anchor + 1] = [*self._shown[tools], task]
        return replace(request, messages=messages)

    def _anchor(self, readings: list[ParsedMessage]) -> int | None:
        """The question that carries the lessons: the same one as before, while the history still has it."""
        questions = [(at, reading.text) for at, reading in enumerate(readings) if reading.is_question]
        known = [question for question in questions if question in self._memory.anchors]
        moved = [question for question in questions if question[1] == self.question]
        for question in known[:1] or moved[-1:] or questions[-1:]:
            self._memory.anchors.add(question)
            return question[0]
        return None

    def _examples(self, tools: Sequence[str]) -> list[Message]:
        messages: list[Message] = []
        for number, example in enumerate(self.run.examples):
            if all(step.tool in tools and isinstance(step.arguments or {}, dict) for step in example.steps):
                # The mark keeps the model from taking the example for something that this user asked.
                messages.append(self._form.said("user", f"(Example) {example.task}"))
                for count, step in enumerate(example.steps):
                    shown = {"arguments": step.arguments or {}, "result": step.error or as_text(step.result) or "OK"}
                    # Nine letters and digits are an id that every provider accepts.
                    messages += self._form.called(f"lbook{number:02}{count:02}", step.model_copy(update=shown))
                messages.append(self._form.said("assistant", as_text(example.output).strip() or "Done."))
        return messages


def _hint_key(id: str | None, outcome: Json) -> tuple[str | None, str]:
    """Some servers give every call the same id."""
    return id, as_text(outcome["result"]) if outcome["error"] is None else outcome["error"]
