"""Records an agent's requests and replies as a run, and puts the run's lessons into each request."""

import threading
import weakref
from collections.abc import Iterable, Sequence
from dataclasses import dataclass, field, replace
from typing import Any

from lessonbook.adapters.core.binding import RunActivation, RunTarget
from lessonbook.adapters.core.messages import (
    SYSTEM_ROLES,
    Json,
    Message,
    MessageFormat,
    ParsedMessage,
    Request,
    parse_messages,
)
from lessonbook.formats.core.messages import Conversation, step_outcome
from lessonbook.records import as_text, digest
from lessonbook.run import Run
from lessonbook.text.asked_secrets import without_asked_secret

MAX_GREETING_CHARS = 12


@dataclass
class _SharedState:
    """What all trackers of one run share, so that each request repeats the additions made to the one before."""

    lock: threading.RLock = field(default_factory=threading.RLock)
    anchors: set[tuple[int, str]] = field(default_factory=set)
    hints: dict[tuple[str | None, str], str] = field(default_factory=dict)
    matched: set[int] = field(default_factory=set)
    """The indexes of the run's steps that have been matched to a call in some reply."""
    in_instructions: bool | None = None
    is_asked: bool = False


_shared_states: weakref.WeakKeyDictionary[Run, _SharedState] = weakref.WeakKeyDictionary()


class RunTracker[Message]:
    """Tracks one question to an agent, and all that the agent does about it. No method raises."""

    def __init__(
        self, target: RunTarget, message_format: MessageFormat[Message], task: Any = None, id: str | None = None
    ) -> None:
        self.target = target
        self.run = target.run(task, id)
        self.question: str | None = None
        self.conversation = Conversation()
        self.conversation.task = ""
        self._format = message_format
        self._shared = _shared_states.setdefault(self.run, _SharedState())
        self._outcomes: dict[str | None, tuple[Any, bool | None]] = {}
        self._causes: dict[str | None, str] = {}
        self._example_messages: dict[tuple[str, ...], list[Message]] = {}
        """The messages of the worked examples, for each set of tools."""
        self._steps = self._turns = 0
        self._since = len(self.run.steps)
        self._has_reply = self.is_over = False

    @property
    def waiting(self) -> list[str | None]:
        """The ids of the calls that have no result yet."""
        return [
            id
            for id, step in zip(self.conversation.call_ids, self.conversation.steps, strict=True)
            if "error" not in step
        ]

    @property
    def unfinished(self) -> list[str | None]:
        """The ids in `waiting` for which neither `note_result` nor `note_failure` has been called."""
        return [id for id in self.waiting if id not in self._outcomes and id not in self._causes]

    def activate(self) -> RunActivation:
        return RunActivation(self.run, records_calls=True)

    def prepare(self, request: Request[Message], history: list[ParsedMessage] | None = None) -> Request[Message]:
        """Records what is new in a request, and returns a copy with the lessons. This may block."""
        with self.run.guard("add lessons to a request"), self._shared.lock:
            history = history or parse_messages(self._format, request)
            system = [request.instructions, *(one.text for one in history if one.role in SYSTEM_ROLES)]
            self.run.instructions = self.run.instructions or "\n\n".join(filter(None, system))
            for message in self._begin(request, history) if self.question is None else self._new_messages(history):
                self.conversation.add(message.plain)
            self._has_reply = False
            self._write()
            return self._with_lessons(request, history)
        return request

    def replied(self, messages: Iterable[Json], tokens: int = 0) -> None:
        with self.run.guard("record a reply"), self._shared.lock:
            self.spend(tokens)
            self._has_reply, self._since = True, len(self.run.steps)
            for message in messages:
                self.conversation.add(message)

    def spend(self, tokens: int) -> None:
        self.run.tokens = (self.run.tokens or 0) + tokens or None

    def note_result(self, id: str | None, result: Any, failed: bool | None = None) -> None:
        """Remembers how a call ended. It is used only if no later request carries the call's result."""
        self._outcomes[id] = result, failed

    def note_failure(self, id: str, cause: str | None) -> None:
        """Remembers why a call failed, for frameworks that tell the model less. None clears the cause."""
        if cause is None:
            self._causes.pop(id, None)
        else:
            self._causes[id] = cause

    def end(self, output: Any = None, error: BaseException | None = None, *, keep_waiting: bool = False) -> None:
        """Stores the run, unless it was joined. This may block.

        A call that never ran is not recorded as a step, unless `keep_waiting` is set.
        """
        with self.run.guard("record a run"), self._shared.lock:
            if self.is_over:
                return
            self.is_over = True
            for id, step in zip(self.conversation.call_ids, self.conversation.steps, strict=True):
                if "error" not in step and (keep_waiting or id in self._outcomes or id in self._causes):
                    with self.run.guard("record a step"):
                        step |= step_outcome(*self._outcomes.get(id, (None, None)))
            self._write(to_the_end=True)
            self.run.finish(self.conversation.output if output is None else output)
        if not self.target.joined:
            self.run.end(error)

    def _begin(self, request: Request[Message], history: list[ParsedMessage]) -> list[ParsedMessage]:
        """Takes the newest question as the task. What came before it belongs to earlier runs."""
        questions = [at for at, message in enumerate(history) if message.is_question]
        self.question = history[questions[-1]].text if questions else ""
        asked = history[questions[-1] - 1].text if questions and questions[-1] else ""
        said = without_asked_secret(asked, self.question)
        if not self.target.joined:
            self.run.task = said or self.run.task
            self.run.tools = None if request.has_more_tools else request.tools
            if self.run.group is None and any(one.is_reply for one in history[: max(questions, default=0)]):
                # The turns of one conversation are not independent evidence.
                self.run.group = self._conversation_group(*history[questions[0] : questions[0] + 2])
        elif self._shared.is_asked and self.question:
            self.run.say("user", said)
        self._shared.is_asked = True
        rest = history[questions[-1] + 1 :] if questions else history
        self._since = 0 if rest else self._since
        return rest

    def _conversation_group(self, question: ParsedMessage, reply: ParsedMessage | None = None) -> str:
        """Returns the group of the conversation's first turn.

        If that turn is only a greeting, which many conversations share, its reply is part of the group's name too.
        """
        if reply and reply.text and len(question.text) <= MAX_GREETING_CHARS:
            return f"conversation-{digest(as_text([question.text, reply.text]))}"
        return self.run.recorder.continuation_group(question.text)

    def _new_messages(self, history: list[ParsedMessage]) -> list[ParsedMessage]:
        """Returns the messages after the last reply. Counting would not do: histories get trimmed and rewritten."""
        new_messages: list[ParsedMessage] = []
        waiting, is_after_reply = set(self.waiting), True
        for message in reversed(history if self._has_reply else []):
            is_after_reply &= not message.is_reply
            if is_after_reply or waiting & message.conversation.orphan_results.keys():
                new_messages.append(message)
                waiting -= message.conversation.orphan_results.keys()
            elif not waiting or message.is_question:
                break
        return new_messages[::-1]

    def _write(self, *, to_the_end: bool = False) -> None:
        """Passes steps and turns on to the run, in order."""
        while True:
            for turn in self.conversation.turns[self._turns :]:
                if turn["after"] <= self._steps:
                    self.run.say(turn["role"], turn["text"])
                    self._turns += 1
            if self._steps == len(self.conversation.steps):
                return
            step = self.conversation.steps[self._steps]
            if "error" in step:
                self._step(self.conversation.call_ids[self._steps], step, offer_hint=not to_the_end)
            elif not to_the_end and not any("error" in later for later in self.conversation.steps[self._steps :]):
                return
            self._steps += 1

    def _step(self, id: str | None, step: Json, *, offer_hint: bool) -> None:
        steps, shared = self.run.steps, self._shared
        self._outcomes.pop(id, None)
        result, error = (None, self._causes.pop(id)) if id in self._causes else (step["result"], step["error"])
        # The caller, or a tool's wrapper, may have recorded this call already.
        free = [at for at in range(self._since, len(steps)) if at not in shared.matched]
        similarity = {
            at: 2 * (steps[at].tool == step["tool"]) + (steps[at].arguments == step["arguments"]) for at in free
        }
        at = max((at for at in free if similarity[at]), key=similarity.__getitem__, default=len(steps))
        if at < len(steps):
            hint = self.run.hint(steps[at])
        else:
            hint = self.run.step(step["tool"], step["arguments"], result, error == "" or error)
        shared.matched.add(at)
        if offer_hint and hint and hint.strip() not in shared.hints.values():
            shared.hints.setdefault(_hint_key(id, step), hint.strip())

    def _with_lessons(self, request: Request[Message], history: list[ParsedMessage]) -> Request[Message]:
        messages, shared = list(request.messages), self._shared
        hinted = {id for id, _ in shared.hints if id}
        for at, message in enumerate(history if hinted else []):
            for id, outcome in message.conversation.orphan_results.items() if hinted.intersection(message.ids) else ():
                if id and (hint := shared.hints.get(_hint_key(id, outcome))):
                    messages[at] = self._format.with_hint(messages[at], id, hint)
        text = self.run.prompt.strip()
        if text and any(text in part for part in (request.instructions, *(one.text for one in history))):
            text = ""  # The caller has put the lessons in already.
        if shared.in_instructions is None:
            # Messages would pile up in a history that the provider keeps, whereas instructions are not kept.
            shared.in_instructions = request.is_continued or not any(one.is_question for one in history)
        if shared.in_instructions:
            instructions = "\n\n".join(filter(None, (request.instructions, text)))
            return replace(request, messages=messages, instructions=instructions)
        if not request.is_continued and (anchor := self._anchor(history)) is not None:
            task = self._format.with_lessons(messages[anchor], text) if text else messages[anchor]
            if (tools := tuple(request.tools)) not in self._example_messages:
                self._example_messages[tools] = self._examples(tools)
            messages[anchor : anchor + 1] = [*self._example_messages[tools], task]
        return replace(request, messages=messages)

    def _anchor(self, history: list[ParsedMessage]) -> int | None:
        """Returns the index of the question that carries the lessons: the same as before, if it is still there."""
        questions = [(at, message.text) for at, message in enumerate(history) if message.is_question]
        known = [question for question in questions if question in self._shared.anchors]
        moved = [question for question in questions if question[1] == self.question]
        for question in known[:1] or moved[-1:] or questions[-1:]:
            self._shared.anchors.add(question)
            return question[0]
        return None

    def _examples(self, tools: Sequence[str]) -> list[Message]:
        messages: list[Message] = []
        for number, example in enumerate(self.run.examples):
            if all(step.tool in tools and isinstance(step.arguments or {}, dict) for step in example.steps):
                # The prefix keeps the model from taking the example for something that this user asked.
                messages.append(self._format.text_message("user", f"(Example) {example.task}"))
                for count, step in enumerate(example.steps):
                    shown = {"arguments": step.arguments or {}, "result": step.error or as_text(step.result) or "OK"}
                    # Nine letters and digits are an id that every provider accepts.
                    messages += self._format.call_messages(f"lbook{number:02}{count:02}", step.model_copy(update=shown))
                messages.append(self._format.text_message("assistant", as_text(example.output).strip() or "Done."))
        return messages


def _hint_key(id: str | None, outcome: Json) -> tuple[str | None, str]:
    """Includes the result in the key, since some servers give every call the same id."""
    return id, as_text(outcome["result"]) if outcome["error"] is None else outcome["error"]
