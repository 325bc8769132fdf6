"""The base reader for transcripts of coding agents, in which each prompt of a session starts a run."""

import re
from collections.abc import Iterable, Iterator
from dataclasses import dataclass, field
from datetime import datetime
from typing import Any

from lessonbook.formats.core.documents import Damage
from lessonbook.formats.core.fields import content_hash
from lessonbook.formats.core.messages import Conversation, text_of
from lessonbook.formats.core.reader import Log, LogItem, Reader
from lessonbook.formats.core.times import parse_time, timing

_INJECTED = re.compile(
    r"\s*(?:<(?:system-reminder|local-command|task-notification|bash-|ide_|user-prompt-submit-hook|environment_context"
    r"|user_instructions|turn_aborted|user_shell_command|subagent_notification|skill>|permissions|image\b|/image>)"
    r"|# AGENTS\.md instructions|Caveat: The messages below|\[Request interrupted)"
)


@dataclass
class PendingRun:
    """A prompt and all that the agent did about it."""

    id: str
    session: str | None
    line: int | None
    conversation: Conversation = field(default_factory=Conversation)
    times: list[datetime | None] = field(default_factory=list)
    lost: int | None = None
    """The number of a damaged line that may have belonged to it."""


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
        self._damage: int | None = None

    def pending_run(self, thread: object, prompt: str, line_id: Any, time: Any, **start: Any) -> PendingRun:
        """Returns the run that a line belongs to. Its id depends only on its first line, so the file may grow."""
        # A damaged last line is still being written, so it counts only once another line follows.
        if self._damage and self._last:
            self._last.lost, self._damage = self._damage, None
        current, when = self._open.get(thread), parse_time(time)
        # A command such as /clear gets no answer, and is no part of the next task.
        if current is None or (
            prompt and (current.conversation.answered or (current.conversation.task or "").startswith("/"))
        ):
            self._closed += filter(None, [current])
            current = self._open[thread] = PendingRun(
                content_hash([line_id, when and when.timestamp(), prompt]), **start
            )
            current.lost, self._damage = None if prompt else self._damage, None
        current.conversation.say("user", prompt)
        current.times.append(when)
        self._last = current
        return current

    def add_user_turn(self, thread: object, text: str) -> None:
        """Adds the person's words to the run under way, without starting another."""
        if (current := self._open.get(thread)) and current.conversation.task:
            current.conversation.say("user", text)

    def on_damage(self, damage: Damage) -> None:
        self._damage = damage.line

    def on_malformed(self, damage: Damage) -> None:
        """Ignores the record. These formats change with each release, so valid JSON never spoils its run."""

    def closed(self) -> Iterator[LogItem]:
        while self._closed:
            pending = self._closed.pop(0)
            conversation = pending.conversation
            if pending.lost:
                reason = f"the run that starts here is left out, because line {pending.lost} is damaged"
                yield self.log.skip(pending.line, reason)
            elif conversation.steps or (conversation.task and conversation.answered):
                yield conversation.run(id=pending.id, group=pending.session, **timing(pending.times))

    def finish(self) -> Iterable[LogItem]:
        self._closed += self._open.values()
        return self.closed()
