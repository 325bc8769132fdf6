"""Records an agent's requests and replies as a turn of a conversation, and puts its lessons into each request."""

import asyncio
from collections.abc import Iterable
from typing import Any

from lessonbook.adapters.core import marks
from lessonbook.adapters.core.binding import RunActivation, RunTarget
from lessonbook.adapters.core.links import Link, after_last_reply, from_newest_question
from lessonbook.adapters.core.messages import SYSTEM_ROLES, Json, MessageFormat, ParsedMessage, Request, parse_messages
from lessonbook.adapters.core.placement import REFUSED, Placement
from lessonbook.adapters.core.steps import StepWriter
from lessonbook.checks.progress import RunProgress
from lessonbook.formats.core.messages import Conversation
from lessonbook.formats.core.usage import Usage
from lessonbook.recording.serialize import snapshot
from lessonbook.records import Addition, Part, Step, Turn, digest
from lessonbook.store.conversations import name_mark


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
        self.steps = StepWriter(self.run)
        self.has_begun = self.has_reply = False
        self.is_answered = False
        """Set it if the calls of the last reply only carry the agent's answer, and so will never be made."""
        self._format, self._link = message_format, Link.of(self.run)
        self._is_named = is_named or bool(target.label.given.get("conversation"))
        self._names = [*names, *filter(None, [target.id])]
        self._request: Request[Message] = Request([])
        self._history: list[ParsedMessage] = []
        self._reply: list[ParsedMessage] | None = None
        """The reply to the last request, or None if it has none. Empty if the history ends with it."""
        self._reply_id: str | None = None
        self._instructions = ""
        self._progress: RunProgress | None = None
        self._is_changed = self._is_falling_back = self._is_over = False

    def activate(self) -> RunActivation:
        return RunActivation(self.run, records_calls=True)

    def prepare(self, request: Request[Message]) -> Request[Message]:
        """Records what is new in a request. Returns a copy with the lessons, or the request itself if it gets none."""
        self.follow(request, is_resuming=False)
        with self.run.guard("add lessons to a request"), self._link.lock:
            self._note_refusal()
            additions = None if self._is_falling_back or self._request is not request else self._link.additions
            if additions and REFUSED not in additions.by_place:
                placement = Placement(request, self._history, additions)
                with self.run.guard("add lessons to a request"):  # What was sent before must be sent in any case.
                    placement.add_lessons(self.run.lessons)
                    placement.add_hints(self.steps.hints)
                self.steps.hints.clear()
                prepared = placement.apply(self._format)
                self._is_changed = prepared is not request
                return prepared
        return request

    def follow(self, request: Request[Message], *, is_resuming: bool = True) -> None:
        """Records what is new in a request, or in the history that a paused agent resumes with."""
        with self.run.guard("record a request"), self._link.lock:
            history = parse_messages(self._format, request)
            system = (request.instructions, *(one.text for one in history if one.role in SYSTEM_ROLES))
            self._instructions = digest("".join(system))
            unseen = [text for text in dict.fromkeys(system) if text not in self.run.instructions]
            self.run.instructions = "\n\n".join(filter(None, [self.run.instructions, *unseen]))
            if not self.has_begun:
                new = self._begin(request, history)
            else:  # Without a reply since the last request, that is being sent again.
                new = [] if self._reply is None else after_last_reply(history, set(self.steps.waiting))
            for message in new:
                self.steps.record.add(message.plain)
            self._request, self._history, self._progress = request, history, None
            self._reply = [] if is_resuming and self.steps.open_calls else None
            if not is_resuming:  # Otherwise some calls of the last reply are still to be made.
                self.steps.write()

    def was_refused(self, error: Exception) -> bool:
        """Whether the provider has called a request bad that we changed. If so, the next `prepare` changes nothing."""
        is_bad = any(getattr(one, "status_code", None) in (400, 422) for one in (error, error.__cause__))
        self._is_falling_back, self._is_changed = is_bad and self._is_changed, False
        if self._is_falling_back:
            self.has_reply = False
            self.run.recorder.backend.faults.note("send lessons; the request is sent again without them", error)
        return self._is_falling_back

    def replied(self, messages: Iterable[Json], usage: Usage, id: str | None = None) -> None:
        with self.run.guard("record a reply"), self._link.lock:
            self._reply, self._reply_id = list(map(ParsedMessage, messages)), id
            self.has_reply, self._progress = True, None
            self.steps.add_reply([message.plain for message in self._reply], usage)

    def take_postponed(self, id: str) -> bool:
        """Continues the conversation that waits for this reply from the background. Returns False if none does."""
        with self.run.guard("record a reply"), self._link.lock:
            self._request = Request([], previous=id)
            return self._link.find(self.run, self.target, None, {marks.of_postponed(id): slice(0)}) is not None
        return False

    def check(self, tool: str, arguments: Any) -> str:
        """Like `Run.check`, but on the history that the model saw, which mostly spares a request to the book."""
        if self._request.is_continued:
            return self.run.check(tool, arguments)
        with self.run.guard("check a call"):
            return self.run.briefing.warning(tool, arguments, self._firing)
        return ""

    async def acheck(self, tool: str, arguments: Any) -> str:
        has_none = self.run.is_briefed and self.run.briefing.is_unchecked(tool)
        return "" if has_none else await asyncio.to_thread(self.check, tool, arguments)

    def end(
        self,
        output: Any = None,
        error: BaseException | None = None,
        *,
        caller_calls: bool = False,
        postponed: str | None = None,
    ) -> None:
        """Stores the turn, unless its run was joined.

        With `caller_calls`, the calls without a result are about to be made. Otherwise they are paused, and no steps.
        `postponed` is the id of a reply that is still being made in the background.
        """
        with self.run.guard("record a run"), self._link.lock:
            if self._is_over:
                return
            self._is_over, unanswered = True, self.steps.open_calls
            last_call = next(reversed(unanswered), None)
            self.steps.finish()
            self.run.finish(self.steps.record.output if output is None else output)
            if postponed:
                found = self._link.postpone(postponed)
            else:
                found = self._link.marks_after(self._request, self._history, self._reply, last_call, self._owner)
            crashed = [id for id, step in unanswered.items() if error and step.get("error") is not None]
            self._leave_open(found, crashed, is_calling=caller_calls and not self.target.joined)
            self._note_refusal()
        if not self.target.joined:
            self.run.end(error)

    @property
    def _owner(self) -> marks.Owner:
        return marks.Owner(self.run.user, self.target.id, self._instructions)

    def _begin(self, request: Request[Message], history: list[ParsedMessage]) -> list[ParsedMessage]:
        """Finds the conversation, and returns the messages that it does not have yet."""
        run, link, self.has_begun = self.run, self._link, True
        is_first = link.additions is None
        if not self.target.joined:
            run.tools = None if request.has_more_tools else request.tools
        unread = link.find(
            run, self.target, request.conversation, marks.of_request(history, request.previous, self._owner)
        )
        self.target.label.id = run.id
        for name in self._names:
            run.recorder.track(run.scope, name, run)
        if is_first and unread is None:
            new = from_newest_question(history, with_unanswered=not self.target.joined)
        else:
            new = after_last_reply(history[unread or slice(None)], set(link.waiting))
            for id, step in link.take_waiting(history, new).items():
                self.steps.add_call(id, step)
        new = [message for message in new if message.role not in SYSTEM_ROLES]
        question = new.pop(0).text if is_first and new and new[0].is_question else None
        if not self.target.joined:  # A run of the caller's has that question as its task already.
            run.task = question or (run.task if unread is None else None)
            if self._is_named or request.conversation:
                run.begin()
        return new

    def _leave_open(self, found: list[str], crashed: list[str | None], *, is_calling: bool) -> None:
        """Says how the next request finds the conversation, and which calls it will bring the results of.

        A graph that is resumed after a crash makes the calls again that `crashed`.
        """
        run, calls = self.run, {} if self.is_answered else self.steps.open_calls
        self._link.waiting |= calls
        if run.part:
            run.steps += [Step(**step) for step in calls.values()] if is_calling else []
            names = [name_mark(name) for name in (*self._names, self._reply_id) if name and name != run.id]
            ids = {"waiting" if is_calling else "paused": [*calls, *crashed]}
            run.part = Part(conversation=run.part.conversation, key=run.part.key, marks=[*names, *found], **ids)

    def _note_refusal(self) -> None:
        """Once the provider has taken the caller's own request in place of ours, later ones must match that one."""
        if self._is_falling_back and self.has_reply and self._link.additions:
            self._link.additions.add(Addition(place=REFUSED))

    def _firing(self, tool: str, arguments: Any, checks: dict[str, str]) -> list[str]:
        if self._progress is None:
            seen = Conversation(message.plain for message in self._history)
            steps = [Step(**step) for step in seen.steps if "error" in step]
            given = [seen.task, self.run.instructions, snapshot(self.run.context)]
            self._progress = RunProgress()
            self._progress.catch_up(given, steps, [Turn(**turn) for turn in seen.turns])
        fired = self._progress.firing(tool, snapshot(arguments), checks)
        # The caller may have dropped from its history the very call that a check misses.
        is_in_doubt = fired and self.run.has_stored_turns
        return self.run.firing(tool, arguments, {id: checks[id] for id in fired}) if is_in_doubt else fired
