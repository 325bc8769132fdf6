"""The base reader for transcripts of coding agents, in which each prompt of a session starts a run."""

import re
from collections.abc import Iterable, Iterator
from dataclasses import dataclass, field
from datetime import datetime
from typing import Any

from lessonbook.formats.core.documents import Damage
from lessonbook.formats.core.fields import RawRecord, content_hash
from lessonbook.formats.core.messages import Conversation, text_of
from lessonbook.formats.core.reader import Log, LogItem, Reader
from lessonbook.formats.core.times import parse_time, timing
from lessonbook.formats.core.usage import Usage

_INJECTED = re.compile(
    r"\s*(?:<(?:system-reminder|local-command|task-notification|bash-|ide_|user-prompt-submit-hook|environment_context"
    r"|user_instructions|turn_aborted|user_shell_command|subagent_notification|skill>|permissions|image\b|/image>"
    r"|session_context|teammate-message|cross-session-message|agent-message)"
    r"|Another Claude session sent a message|# AGENTS\.md instructions|Caveat: The messages below"
    r"|\[Request interrupted)"
)
_USER_LINE = re.compile(r'"(?:type|role|source)":\s*"user"')


@dataclass
class PendingRun:
    """A prompt and all that the agent did about it."""

    id: str
    session: str | None
    conversation: Conversation = field(default_factory=Conversation)
    times: list[datetime | None] = field(default_factory=list)
    reply: tuple[object, int, Usage] = (None, 0, Usage())
    """The model's last reply: its id, the index of its first step, and what has been counted for it."""

    def charge(self, reply: object, usage: Usage, since: int) -> None:
        """Counts a reply that may take several lines, each of which states the usage so far."""
        if reply is not None and reply == self.reply[0]:
            _, since, counted = self.reply
            usage = Usage(usage.model or counted.model, usage.tokens or counted.tokens, usage.cost or counted.cost)
            self.conversation.tokens -= counted.tokens or 0
            self.conversation.cost -= counted.cost or 0
        self.conversation.charge(usage, since)
        self.reply = reply, since, usage

    @property
    def has_ended(self) -> bool:
        """Whether the last thing in it is an answer to the person."""
        conversation = self.conversation
        return any(
            (turn["role"], turn["after"]) == ("assistant", len(conversation.steps)) for turn in conversation.turns[-1:]
        )


def user_text(content: Any) -> str:
    """What the person wrote in a user's message, without what the program added."""
    texts = map(text_of, content if isinstance(content, list) else [content])
    return "\n".join(text for text in texts if text.strip() and not _INJECTED.match(text))


class TranscriptReader(Reader):
    def __init__(self, log: Log) -> None:
        super().__init__(log)
        self._open: dict[object, PendingRun] = {}
        self._closed: list[PendingRun] = []
        self._last: PendingRun | None = None
        self._time: datetime | None = None
        """That of the latest line that had one."""
        self._is_after_gap = False

    def pending_run(self, thread: object, prompt: str, line_id: Any, time: Any, **start: Any) -> PendingRun:
        """Returns the run that a line belongs to. Its id depends only on its first line, so the file may grow."""
        # A damaged last line is still being written, so it counts only once another line follows.
        if self._is_after_gap:
            for pending in self._open.values():
                pending.conversation.note_gap()
            self._is_after_gap = False
        current, when = self._open.get(thread), parse_time(time)
        # A command such as /clear gets no answer, and is no part of the next task.
        if current is None or (
            prompt and (current.conversation.answered or (current.conversation.task or "").startswith("/"))
        ):
            self._closed += filter(None, [current])
            current = self._open[thread] = PendingRun(
                content_hash([line_id, when and when.timestamp(), prompt]), **start
            )
        current.conversation.say("user", prompt)
        self._time = when or self._time
        current.times.append(self._time)
        self._last = current
        return current

    def add_user_turn(self, thread: object, text: str) -> None:
        """Adds the person's words to the run under way, without starting another."""
        if (current := self._open.get(thread)) and current.conversation.task:
            current.conversation.say("user", text)

    def on_damage(self, damage: Damage) -> None:
        """The rest of the run is kept. If the line was a prompt, the work that follows is not the last task's."""
        self._is_after_gap = True
        if self._last and self._last.has_ended and _USER_LINE.search(damage.text or ""):
            self._closed.append(self._last)
            self._open = {thread: pending for thread, pending in self._open.items() if pending is not self._last}
            self._last = None

    def on_malformed(self, damage: Damage) -> None:
        """Ignores the record. These formats change with each release, so valid JSON never spoils its run."""

    def closed(self) -> Iterator[LogItem]:
        while self._closed:
            pending = self._closed.pop(0)
            conversation = pending.conversation
            if conversation.steps or (conversation.task and conversation.answered):
                run = conversation.run(id=pending.id, group=pending.session, **timing(pending.times))
                if run.steps or run.task:
                    self.log.joins.add_run(run.id, RawRecord({"session_id": pending.session}), self.log.name)
                    yield run

    def finish(self) -> Iterable[LogItem]:
        self._closed += self._open.values()
        self._open.clear()
        return self.closed()
