"""Decides what a session is told at each event, and notes the draws for its trials.

A lesson stays in the conversation once shown, so the session is the unit of randomisation. A draw is noted only if the
answer reached Claude Code in time, whether it showed the lesson or withheld it.
"""

import threading
from collections.abc import Callable, Iterable
from pathlib import Path

from lessonbook import delivery
from lessonbook.adapters.claude_code import wording
from lessonbook.adapters.claude_code.history import History
from lessonbook.adapters.claude_code.inputs import Event, ToolCall
from lessonbook.adapters.claude_code.instructions import exported_ids
from lessonbook.adapters.claude_code.sessions import Session, Sessions, Told, prompt_key
from lessonbook.adapters.projects import find_project
from lessonbook.backends import Backend
from lessonbook.briefing import Additions, Audience, Briefing
from lessonbook.formats.core.messages import step_outcome
from lessonbook.formats.core.transcripts import user_text
from lessonbook.recording.serialize import to_step
from lessonbook.records import Addition, LearningPoint, Step, digest
from lessonbook.text.words import count_tokens

type Reply = Callable[[str], bool]
"""Sends the hook's output to Claude Code, and returns True if it arrived in time."""


class SessionMemory:
    """What is kept of a session between its events, for speed alone."""

    def __init__(self) -> None:
        self.lock = threading.Lock()
        self.briefing: Briefing | None = None
        self.exported: list[str] | None = None
        """The ids of the lessons in the project's instructions, once they have been looked up."""
        self.histories: dict[str, History] = {}
        """By the id of the sub-agent, or by "" for the main conversation."""

    def drop_histories(self) -> None:
        with self.lock:
            self.histories.clear()


class Advisor:
    """Answers one event. The session is saved only after the answer has gone, since that may have to wait."""

    def __init__(
        self, backend: Backend, sessions: Sessions, session: Session, memory: SessionMemory, event: Event, reply: Reply
    ) -> None:
        self._backend = backend
        self._sessions = sessions
        self._session = session
        self._memory = memory
        self._event = event
        self._reply = reply
        self._told = session.told
        """What holds even if the answer comes too late."""
        self._if_in_time: dict[str, object] = {}
        """Changes to `_told`, beside the briefing's additions."""
        self._new_prompt = ""
        self._briefing = memory.briefing or self._new_briefing(self._told)
        memory.briefing = None  # It is kept again only if the session has all that it holds.

    def at_start(self) -> None:
        """Gives the standing lessons again if the conversation has lost them. Otherwise they come with a prompt."""
        if self._event.source in ("compact", "clear"):
            self._memory.exported = None
            self._start_from(Told())
            self._add_context(wording.notes(self._lessons_for(""), wording.FOR_TASK))
        else:
            delivery.recall(self._backend, self._session.scope, "Load the lessons and the embedder.")
            self._reply("")

    def for_prompt(self) -> None:
        if task := delivery.task_text(self._backend, user_text(self._event.prompt)):
            self._new_prompt = task
            self._start_from(self._told.in_next_turn())
        self._add_context(wording.notes(self._lessons_for(task), wording.FOR_TASK))

    def for_sub_agent(self) -> None:
        """A sub-agent sees nothing of the conversation, so it gets the standing lessons for itself."""
        own = self._new_briefing(Told())
        own.hear("")
        self._add_context(wording.notes(own.lessons, wording.FOR_TASK))

    def before_call(self) -> None:
        """Turns a call back if a check fires. The same call goes through if it is sent again in this turn."""
        tool, warning = self._event.tool_name, ""
        if self._briefing.checks_for(tool):
            history, arguments = self._history(), self._event.tool_input
            warning = self._briefing.warning(
                tool, self._digest(self._event), lambda tool, _, checks: history.firing(tool, arguments, checks)
            )
        self._send(wording.denial(warning), warning)

    def after_failure(self) -> None:
        event = self._event
        steps = [] if event.is_interrupt else [to_step(event.tool_name, event.tool_input, None, event.error)]
        if hints := self._hints(steps):
            self._if_in_time["hinted"] = [*self._told.hinted, event.tool_use_id or self._digest(event)]
        self._add_context(wording.notes(hints, wording.FOR_FAILURE))

    def after_batch(self) -> None:
        """Gives hints for the failures that had no event of their own, and the lessons that a prompt has missed.

        Those failures are calls that Claude Code rejected before they ran, and errors in the output of a call.
        """
        calls = self._event.tool_calls
        if hinted := self._told.hinted:
            calls = [call for call in calls if (call.tool_use_id or self._digest(call)) not in hinted]
        is_late = self._told.awaits_lessons and not self._event.agent_id
        missed = self._lessons_for(self._history().last_prompt) if is_late else []
        hints = self._hints(to_step(one.tool_name, one.tool_input, **step_outcome(one.tool_response)) for one in calls)
        others = [point for point in missed if all(point.id != hint.id for hint in hints)]
        texts = [wording.notes(hints, wording.FOR_FAILURE), wording.notes(others, wording.FOR_TASK)]
        self._add_context("\n".join(filter(None, texts)))

    def _start_from(self, told: Told) -> None:
        self._told, self._briefing = told, self._new_briefing(told)

    def _new_briefing(self, told: Told) -> Briefing:
        session, memory = self._session, self._memory
        if memory.exported is None:
            memory.exported = exported_ids(self._backend, session.scope, find_project(session.project))
        audience = Audience(session.scope, unit=session.id, context=session.context, known=memory.exported)
        return Briefing(self._backend, audience, Additions(self._backend, session.scope, known=told.additions))

    def _lessons_for(self, task: str) -> list[LearningPoint]:
        """Returns those that the conversation does not have yet. Standing lessons have a budget of their own."""
        had = len(self._briefing.lessons)
        if not self._told.in_next_turn().additions:
            self._briefing.hear("")
        if task:
            self._briefing.hear(task)
        self._if_in_time["awaits_lessons"] = False
        return self._briefing.lessons[had:]

    def _hints(self, steps: Iterable[Step]) -> list[LearningPoint]:
        return list({point.id: point for step in steps for point in self._briefing.hint(step)}.values())

    def _history(self) -> History:
        agent, histories = self._event.agent_id, self._memory.histories
        if agent not in histories:
            path = Path(self._session.transcript)
            own = path.parent / path.stem / "subagents" / f"agent-{agent}.jsonl" if agent else path
            histories[agent] = History(own, is_sub_agent=bool(agent))
        return histories[agent]

    def _digest(self, call: ToolCall) -> str:
        """Claude describes a command anew each time that it sends it, so the description is left out."""
        given = call.tool_input
        arguments = given | {"description": ""} if isinstance(given, dict) and "command" in given else given
        items = sorted(arguments.items()) if isinstance(arguments, dict) else arguments
        return digest(delivery.task_text(self._backend, [self._event.agent_id, call.tool_name, items]))

    def _add_context(self, text: str) -> None:
        self._send(wording.added_context(self._event.hook_event_name, text), text)

    def _send(self, output: str, text: str) -> None:
        told, draws, tokens = self._told, [], 0
        if self._reply(output):
            # A sub-agent's calls are no steps of the run, so its trials could not see whether an error came again.
            is_counted, had = not self._event.agent_id, {addition.place for addition in told.additions}
            new = [one for place, one in self._briefing.additions.by_place.items() if place not in had]
            draws, tokens = [draw for one in new for draw in one.exposures if is_counted], count_tokens(text)
            kept = [Addition(place=one.place, exposures=one.exposures if is_counted else []) for one in new]
            told = told.model_copy(update={"additions": [*told.additions, *kept], **self._if_in_time})
            self._memory.briefing = self._briefing if is_counted or not new else None
        if text or self._new_prompt or told != self._session.told:
            guard = self._backend.faults.guard("note which lessons were shown")
            with guard, self._sessions.editing(self._session) as session:
                if self._new_prompt:
                    session.begin_turn(prompt_key(self._new_prompt))
                session.told = told
                session.add_draws(draws, tokens if text else 0)
