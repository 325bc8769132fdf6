"""Records an agent's requests and replies as a turn of a conversation, and puts its lessons into each request."""

import asyncio
import threading
import weakref
from collections.abc import Iterable, Sequence
from dataclasses import dataclass, field
from typing import Any

from lessonbook.adapters.core import marks
from lessonbook.adapters.core.binding import RunActivation, RunTarget
from lessonbook.adapters.core.messages import SYSTEM_ROLES, Json, MessageFormat, ParsedMessage, Request, parse_messages
from lessonbook.adapters.core.placement import REFUSED, Placement
from lessonbook.briefing import Additions
from lessonbook.checks.progress import RunProgress
from lessonbook.formats.core.messages import Conversation, step_outcome
from lessonbook.formats.core.usage import Usage
from lessonbook.recording.serialize import snapshot, to_step
from lessonbook.records import Addition, LearningPoint, Part, Step, Turn, digest
from lessonbook.run import Run
from lessonbook.store.conversations import name_mark, thread_id
from lessonbook.text.asked_secrets import without_asked_secret
from lessonbook.text.signatures import error_of

_USAGE = set(Usage._fields)


@dataclass
class _SharedState:
    """What the trackers of one run share. A run has several if the caller's own run spans several requests."""

    lock: threading.RLock = field(default_factory=threading.RLock)
    additions: Additions | None = None
    waiting: dict[str | None, Json] = field(default_factory=dict)
    """The calls whose results a later request will bring, by id."""
    matched: set[int] = field(default_factory=set)
    """The indexes of the run's steps that have been matched to a call in some reply."""
    since: int = 0
    """How many steps the run had at the last reply."""
    postponed: dict[str, str] = field(default_factory=dict)
    unanswered: str | None = None
    """The mark of the last request, if it got no reply."""


_shared_states: weakref.WeakKeyDictionary[Run, _SharedState] = weakref.WeakKeyDictionary()


class RunTracker[Message]:
    """Tracks one call of an agent, or one request of a plain client. No method raises, and most may block.

    `conversation` is the framework's own id for the conversation, if it has one. `names` are other ids by which
    feedback should find the run. `is_named` says that the caller knows the id, and so may report on it at any time.
    """

    def __init__(
        self,
        target: RunTarget,
        message_format: MessageFormat[Message],
        task: Any = None,
        conversation: str | None = None,
        names: Iterable[str] = (),
        *,
        is_named: bool = False,
    ) -> None:
        self.target = target
        self.run = target.run(task, conversation)
        self.record = Conversation()
        self.record.task = ""
        self.has_begun = self.is_over = False
        self._format = message_format
        self._shared = _shared_states.setdefault(self.run, _SharedState())
        self._is_named = is_named
        self._names = [*names, *filter(None, [target.id])]
        self._request: Request[Message] = Request([])
        self._history: list[ParsedMessage] = []
        self._reply: list[ParsedMessage] | None = None
        self._reply_steps = 0
        """The index in `record.steps` of the last reply's first call."""
        self._found_by: list[str] = []
        self._outcomes: dict[str | None, tuple[Any, bool | None]] = {}
        self._causes: dict[str | None, str] = {}
        self._hints: dict[str | None, list[LearningPoint]] = {}
        self._progress: RunProgress | None = None
        self._steps = self._turns = 0
        self._is_changed = self._is_falling_back = self._is_refused = self.has_reply = False

    @property
    def waiting(self) -> list[str | None]:
        """The ids of the calls that have no result yet."""
        return [id for id, step in zip(self.record.call_ids, self.record.steps, strict=True) if "error" not in step]

    @property
    def unfinished(self) -> list[str | None]:
        """The ids in `waiting` for which neither `note_result` nor `note_failure` has been called."""
        return [id for id in self.waiting if id not in self._outcomes and id not in self._causes]

    @property
    def _owner(self) -> marks.Owner:
        return marks.Owner(self.run.user, self.target.id)

    def activate(self) -> RunActivation:
        return RunActivation(self.run, records_calls=True)

    def prepare(self, request: Request[Message]) -> Request[Message]:
        """Records what is new in a request. Returns a copy with the lessons, or the request itself if it gets none."""
        self.follow(request)
        with self.run.guard("add lessons to a request"), self._shared.lock:
            additions = self._shared.additions
            self._note_refusal()
            if (
                self._request is request
                and additions
                and not self._is_falling_back
                and REFUSED not in additions.by_place
            ):
                placement = Placement(request, self._history, additions)
                with self.run.guard("add lessons to a request"):  # What was sent before must be sent in any case.
                    placement.add_lessons(self.run.lessons)
                    placement.add_hints(self._hints)
                self._hints = {}
                prepared = placement.apply(self._format)
                self._is_changed = prepared is not request
                return prepared
        return request

    def follow(self, request: Request[Message]) -> None:
        """Records what is new in a request, or in the history that a paused agent resumes with."""
        with self.run.guard("record a request"), self._shared.lock:
            history = parse_messages(self._format, request)
            system = (request.instructions, *(one.text for one in history if one.role in SYSTEM_ROLES))
            new = [text for text in dict.fromkeys(system) if text not in self.run.instructions]
            self.run.instructions = "\n\n".join(filter(None, [self.run.instructions, *new]))
            for message in self._new_messages(history) if self.has_begun else self._begin(request, history):
                self.record.add(message.plain)
            self._request, self._history, self._progress = request, history, None
            self._reply = [] if history and history[-1].is_reply and self.waiting else None
            self._write()

    def was_refused(self, error: Exception) -> bool:
        """Whether the provider has called a request bad that we changed. If so, the next `prepare` changes nothing."""
        is_bad = any(getattr(one, "status_code", None) in (400, 422) for one in (error, error.__cause__))
        self._is_falling_back = is_bad and self._is_changed
        if self._is_falling_back:
            self.run.recorder.backend.faults.note("send lessons; the request is sent again without them", error)
        self._is_changed = False
        return self._is_falling_back

    def replied(self, messages: Iterable[Json], usage: Usage, id: str | None = None) -> None:
        with self.run.guard("record a reply"), self._shared.lock:
            run, messages = self.run, list(messages)
            run.tokens, run.cost = (
                (run.tokens or 0) + (usage.tokens or 0) or None,
                (run.cost or 0) + (usage.cost or 0) or None,
            )
            run.model = usage.model or run.model
            self._reply, self._reply_steps = list(map(ParsedMessage, messages)), len(self.record.steps)
            self._shared.since, self._progress = len(run.steps), None
            self._names += filter(None, [id])
            self.has_reply, self._is_refused = True, self._is_refused or self._is_falling_back
            self.record.reply(messages, usage)

    def postpone(self, id: str) -> None:
        """Says that the reply with this id is made in the background. `take_postponed` goes on from here."""
        self._names.append(id)
        self._found_by = [self._shared.postponed.setdefault(id, marks.of_postponed(id))]

    def take_postponed(self, id: str) -> bool:
        """Continues the conversation that waits for this reply. Returns False if there is none."""
        with self.run.guard("record a reply"), self._shared.lock:
            self._request = Request([], previous=id, has_more_tools=True)
            if self._shared.additions:
                return bool(self._shared.postponed.pop(id, None))
            return self._open(self._request, {marks.of_postponed(id): 0}) is not None
        return False

    def check(self, tool: str, arguments: Any) -> str:
        """Like `Run.check`, but on the history that the model saw, which spares a request to the book."""
        if self._request.is_continued:
            return self.run.check(tool, arguments)
        with self.run.guard("check a call"):
            return self.run.briefing.warning(tool, arguments, self._firing)
        return ""

    async def acheck(self, tool: str, arguments: Any) -> str:
        has_none = self.run.is_briefed and self.run.briefing.is_unchecked(tool)
        return "" if has_none else await asyncio.to_thread(self.check, tool, arguments)

    def note_result(self, id: str | None, result: Any, failed: bool | None = None) -> None:
        """Remembers how a call ended. It is used only if no later request carries the call's result."""
        self._outcomes[id] = result, failed

    def note_failure(self, id: str, cause: str | None) -> None:
        """Remembers why a call failed, for frameworks that tell the model less. None clears the cause."""
        if cause is None:
            self._causes.pop(id, None)
        else:
            self._causes[id] = cause

    def end(self, output: Any = None, error: BaseException | None = None, *, caller_calls: bool = False) -> None:
        """Stores the turn, unless its run was joined.

        With `caller_calls`, the calls without a result are about to be made. Otherwise they are paused, and no steps.
        """
        with self.run.guard("record a run"), self._shared.lock:
            if self.is_over:
                return
            self.is_over, last = True, self.waiting[-1:]
            for id, step in zip(self.record.call_ids, self.record.steps, strict=True):
                if "error" not in step and (id in self._outcomes or id in self._causes):
                    with self.run.guard("record a step"):
                        step |= step_outcome(*self._outcomes.get(id, (None, None)))
            self._write(to_the_end=True)
            self.run.finish(self.record.output if output is None else output)
            self._leave_open(last[0] if last else None, caller_calls=caller_calls)
            self._note_refusal()
        if not self.target.joined:
            self.run.end(error)

    def _begin(self, request: Request[Message], history: list[ParsedMessage]) -> list[ParsedMessage]:
        """Finds the conversation, and returns the messages that it does not have yet."""
        run, shared, self.has_begun = self.run, self._shared, True
        wanted, is_first = marks.of_request(history, request.previous, self._owner), shared.additions is None
        end = self._open(request, wanted) if is_first else wanted.get(shared.unanswered or "", len(history))
        if end is None:  # What came before the newest question is not known to belong to this conversation.
            start = max((at for at, message in enumerate(history) if message.is_question), default=0)
            new = [_without_secret(history, at) for at in range(start, len(history))]
            shared.since = 0 if new[1:] else len(run.steps)
        else:
            new = _said_and_answered(history[:end], set(shared.waiting))
            self._take_waiting(history, new)
        new = [message for message in new if message.role not in SYSTEM_ROLES]
        question = new.pop(0).text if is_first and new and new[0].is_question else None
        if not self.target.joined:  # A run of the caller's has that question as its task already.
            run.task = question or (run.task if end is None else None)
            if self.target.label.given.get("conversation") or request.conversation or self._is_named:
                run.begin()
        return new

    def _open(self, request: Request[Message], wanted: dict[str, int]) -> int | None:
        """Opens the conversation. If the book knows one of the marks, returns its value in `wanted`."""
        run, shared, opener = self.run, self._shared, self.run.recorder.conversations
        is_own = not (self.target.joined or run.is_briefed)
        if not self.target.joined:
            run.tools = None if request.has_more_tools else request.tools
        id = run.conversation or (request.conversation if is_own and not self.target.is_nested else None)
        state = opener.open(run.scope, id, list(wanted), self.target.id if is_own else None)
        if id or is_own:
            shared.additions = run.continue_conversation(state)
            self.target.label.id = run.id
        else:  # The run stands alone, but what earlier runs sent in this history must be sent again.
            thread = state.id if state.mark or state.additions else thread_id(run.id)
            shared.additions = Additions(run.recorder.backend, run.scope, thread, state.additions)
            run.part = Part(conversation=thread, key=digest(run.id))
        for name in self._names:
            run.recorder.track(run.scope, name, run)
        self._found_by = [state.mark] if state.mark else []
        shared.waiting = {id: step.model_dump(include={"tool", "arguments", *_USAGE}) for id, step in state.waiting}
        shared.waiting |= {id: {} for id in state.paused}
        return wanted[state.mark] if state.mark else None

    def _take_waiting(self, known: Sequence[ParsedMessage], new: Sequence[ParsedMessage]) -> None:
        """Takes over the calls that an earlier request left open. A person may have edited them in the history."""
        waiting, answered = self._shared.waiting, {id for message in new for id in message.result_ids}
        ids = [id for id in waiting if id in answered or not new]
        calls: dict[str | None, Json] = {}
        for message in reversed(known if ids else ()):
            if message.is_question or calls.keys() >= set(ids):
                break
            if message.is_reply:
                calls = dict(zip(message.conversation.call_ids, message.conversation.steps, strict=True)) | calls
        for id in ids:
            if step := waiting.pop(id) | calls.get(id, {}):
                call = self.record.call({"id": id, "name": step["tool"], "arguments": step["arguments"]})
                call |= {name: step[name] for name in _USAGE & step.keys()}

    def _new_messages(self, history: list[ParsedMessage]) -> list[ParsedMessage]:
        """Without a reply since the last request, that is being sent again."""
        return [] if self._reply is None else _said_and_answered(history, set(self.waiting))

    def _write(self, *, to_the_end: bool = False) -> None:
        """Passes steps and turns on to the run, in order."""
        while True:
            for turn in self.record.turns[self._turns :]:
                if turn["after"] <= self._steps:
                    self.run.say(turn["role"], turn["text"])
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
        steps, shared = self.run.steps, self._shared
        self._outcomes.pop(id, None)
        result, error = (None, self._causes.pop(id)) if id in self._causes else (step["result"], step["error"])
        # The caller, or a tool's wrapper, may have recorded this call already.
        free = [at for at in range(shared.since, len(steps)) if at not in shared.matched]
        similarity = {
            at: 2 * (steps[at].tool == step["tool"]) + (steps[at].arguments == step["arguments"]) for at in free
        }
        at = max((at for at in free if similarity[at]), key=similarity.__getitem__, default=len(steps))
        if at == len(steps):
            steps.append(to_step(step["tool"], step["arguments"], result, error == "" or error))
        steps[at] = steps[at].model_copy(update={name: step[name] for name in _USAGE & step.keys()})
        shared.matched.add(at)
        if offer_hint and error_of(steps[at]) is not None:
            with self.run.guard("recall a hint"):
                self._hints[id] = self.run.briefing.hint(steps[at])

    def _leave_open(self, last_call: str | None, *, caller_calls: bool) -> None:
        """Says how the next request finds the conversation, and which calls it will bring the results of."""
        run, request, shared = self.run, self._request, self._shared
        calls = list(zip(self.record.call_ids, self.record.steps, strict=True))[self._reply_steps :]
        open_calls = {id: step for id, step in calls if "error" not in step}
        shared.waiting |= open_calls
        if self._reply is None:
            shared.unanswered = marks.of_retry(self._history, request.previous, self._owner)
            found = [shared.unanswered, *self._found_by]
        else:
            shared.unanswered = None
            start = len(self._history) if self._reply else marks.start_of_reply(self._history, len(self._history))
            history, reply = self._history[:start], self._reply or self._history[start:]
            found = marks.of_reply(None if request.is_continued else history, reply, last_call, self._owner)
        if run.part:
            is_stored = caller_calls and not self.target.joined
            run.steps += [Step(**step) for step in open_calls.values()] if is_stored else []
            names = [name_mark(name) for name in self._names[:2] + self._names[2:][-1:] if name != run.id]
            fields = {"waiting" if is_stored else "paused": list(open_calls)}
            run.part = Part(conversation=run.part.conversation, key=run.part.key, marks=[*names, *found], **fields)

    def _note_refusal(self) -> None:
        """Once the provider has taken the caller's own request in place of ours, later ones must match that one."""
        if self._is_refused and self._shared.additions:
            self._shared.additions.add(Addition(place=REFUSED))

    def _firing(self, tool: str, arguments: Any, checks: dict[str, str]) -> list[str]:
        if self._progress is None:
            seen = Conversation(message.plain for message in self._history)
            steps = [Step(**step) for step in seen.steps if "error" in step]
            given = [seen.task, self.run.instructions, snapshot(self.run.context)]
            self._progress = RunProgress()
            self._progress.catch_up(given, steps, [Turn(**turn) for turn in seen.turns])
        return self._progress.firing(tool, snapshot(arguments), checks)


def _said_and_answered(history: Sequence[ParsedMessage], waiting: set[str | None]) -> list[ParsedMessage]:
    """Returns what follows the last reply. Counting would not do: histories get trimmed and rewritten.

    Some callers put each result right after its call, so those that are waited for count from earlier on too.
    """
    new: list[ParsedMessage] = []
    is_after_reply = True
    for at in reversed(range(len(history))):
        is_after_reply &= not history[at].is_reply
        if is_after_reply or waiting.intersection(history[at].result_ids):
            new.append(_without_secret(history, at))
            waiting = waiting.difference(history[at].result_ids)
        elif not waiting or history[at].is_question:
            break
    return new[::-1]


def _without_secret(history: Sequence[ParsedMessage], at: int) -> ParsedMessage:
    message = history[at]
    if (
        message.is_question
        and at
        and (text := without_asked_secret(history[at - 1].text, message.text)) != message.text
    ):
        return ParsedMessage({"role": "user", "content": text})
    return message
