"""What the transcripts of coding agents share: a session in which each prompt starts a run."""

import re
from collections.abc import Iterable, Iterator
from dataclasses import dataclass, field
from datetime import datetime
from typing import Any

from lessonbook.formats.core.documents import Damage
from lessonbook.formats.core.fields import digest
from lessonbook.formats.core.messages import Conversation, text_of
from lessonbook.formats.core.reader import Found, Log, Reader
from lessonbook.formats.core.times import moment, timing

_INJECTED = re.compile(
    r"\s*(?:<(?:system-reminder|local-command|task-notification|bash-|ide_|user-prompt-submit-hook|environment_context"
    r"|user_instructions|turn_aborted|user_shell_command|subagent_notification|skill>|permissions|image\b|/image>)"
    r"|# AGENTS\.md instructions|Caveat: The messages below|\[Request interrupted)"
)


@dataclass
class Exchange:
    """A prompt and all that the agent did about it."""

    id: str
    session: str | None
    line: int | None
    talk: Conversation = field(default_factory=Conversation)
    times: list[datetime | None] = field(default_factory=list)
    lost: int | None = None


def typed(content: Any) -> str:
    """What the person wrote in a user's message, without what the program added."""
    texts = map(text_of, content if isinstance(content, list) else [content])
    return "\n".join(text for text in texts if text.strip() and not _INJECTED.match(text))


class Transcript(Reader):
    def __init__(self, log: Log) -> None:
        super().__init__(log)
        self._open: dict[object, Exchange] = {}
        self._closed: list[Exchange] = []
        self._last: Exchange | None = None
        self._damage: int | None = None

    def exchange(self, thread: object, prompt: str, mark: Any, time: Any, **start: Any) -> Exchange:
        """The exchange that a line belongs to. Its id rests on its first line, so it stays as the file grows."""
        if self._damage and self._last:  # At the very end, a torn line is only one that is still being written.
            self._last.lost, self._damage = self._damage, None
        current, when = self._open.get(thread), moment(time)
        # A command such as /clear gets no answer, and is no part of the next task.
        if current is None or (prompt and (current.talk.answered or (current.talk.task or "").startswith("/"))):
            self._closed += filter(None, [current])
            current = self._open[thread] = Exchange(digest([mark, when and when.timestamp(), prompt]), **start)
            current.lost, self._damage = None if prompt else self._damage, None
        current.talk.say("user", prompt)
        current.times.append(when)
        self._last = current
        return current

    def steer(self, thread: object, text: str) -> None:
        """Adds the person's words to the run under way, without starting another."""
        if (current := self._open.get(thread)) and current.talk.task:
            current.talk.say("user", text)

    def lose(self, damage: Damage) -> None:
        self._damage = damage.line

    def reject(self, damage: Damage) -> None:
        """These formats change with each release, so an odd line that is whole does not spoil its run."""

    def closed(self) -> Iterator[Found]:
        while self._closed:
            exchange = self._closed.pop(0)
            talk = exchange.talk
            if exchange.lost:
                reason = f"the run that starts here is left out, because line {exchange.lost} is damaged"
                yield self.log.skip(exchange.line, reason)
            elif talk.steps or (talk.task and talk.answered):
                yield talk.run(id=exchange.id, group=exchange.session, **timing(exchange.times))

    def finish(self) -> Iterable[Found]:
        self._closed += self._open.values()
        return self.closed()
