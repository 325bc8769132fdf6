"""Logs with a record for each run, or for each request to the model: messages, or plain columns."""

from collections import Counter
from collections.abc import Iterable
from typing import Any

from lessonbook.errors import LogError
from lessonbook.formats.core.dialects import is_message
from lessonbook.formats.core.documents import Entry
from lessonbook.formats.core.fields import (
    GROUPS,
    IDS,
    OUTPUTS,
    SESSIONS,
    TASKS,
    Named,
    dig,
    digest,
    parsed,
    plain,
    tokens_in,
)
from lessonbook.formats.core.messages import Conversation, reply_in, text_of
from lessonbook.formats.core.reader import Found, Log, Reader
from lessonbook.formats.core.scores import LABELS, NOTES, SCORES, VERDICTS, OutcomeLabels, outcome_of, passes, succeeded
from lessonbook.formats.core.series import Series
from lessonbook.formats.core.times import moment, seconds, timing
from lessonbook.records import Experience
from lessonbook.text.tool_errors import is_no_error

MESSAGES = (
    *("messages", "traj", "trajectory", "conversation", "conversations", "history", "chat_history", "transcript"),
    *("chat", "dialogue", "turns", "items", "contents", "input", "prompt", "data", "steps", "output"),
    *("request.messages", "request.input", "request.body.messages", "body.messages", "input.messages"),
    "request.contents",
)
_STARTS = ("start_time", "started_at", "timestamp", "created_at", "created", "time", "date")
_ENDS = ("end_time", "ended_at", "finished_at")
_SECONDS, _MILLISECONDS = ("duration", "duration_s", "duration_seconds", "elapsed"), ("duration_ms", "latency_ms")
_TIMES = (*_STARTS, *_ENDS, *_SECONDS, *_MILLISECONDS)
_USAGE = ("usage", "total_tokens", "tokens", "usage_metadata", "response.usage", "response.usage_metadata")
_SYSTEMS = (
    *("system", "system_prompt", "instructions", "system_instruction.parts", "system_instruction"),
    *("request.system", "request.instructions", "request.system_instruction.parts"),
)
_STEPS = ("steps", "tool_calls", "calls", "actions")
_REPLIES = ("response", "output", "completion", "choices")
_HARMLESS = frozenset(map(plain, (*_STEPS, *_REPLIES, "tools")))


class Chats(Reader):
    def __init__(self, log: Log) -> None:
        super().__init__(log)
        self._series = Series()
        self._occurrences: Counter[str] = Counter()
        self._sessions: dict[str, str] = {}
        self._highest = 0.0
        self._labels = OutcomeLabels()
        self._unread: set[str] = set()
        self._unseen = {name for name in (log.fields.group, log.fields.outcome) if name}
        self._unclear_time: str | None = None

    def accepts(self, record: Named) -> bool:
        return self._messages(record) is not None or (not self.log.fields.messages and self._is_plain(record))

    def is_sure(self, record: Named) -> bool:
        """Whether the record is a message log whatever other fields it has."""
        found = record.first(self.log.fields.messages or "messages")
        return isinstance(found, list) and any(map(is_message, found[:1]))

    def read(self, record: Named, entry: Entry) -> Iterable[Found]:
        messages = self._messages(record)
        talk = Conversation(messages) if messages else _columns(record)
        replied = bool(messages) and _add_reply(talk, record, messages or [])
        if not talk.instructions:
            talk.say("system", text_of(record.first(*_SYSTEMS) or (_policy(entry.header) if entry.header else None)))
        return self.keep(talk, record, request=replied)

    def keep(self, talk: Conversation, record: Named, *, request: bool = False) -> Iterable[Found]:
        """Makes a run of a conversation and the record that describes it."""
        if talk.task is None and isinstance(task := parsed(record.first(*TASKS)), str):
            talk.task = task
        if talk.task is None and not talk.steps:
            raise LogError("the messages hold neither a user's task nor a tool call")
        self._unread |= talk.unread
        details = self._details(record)
        if not request and not self.log.fields.outcome:  # The status of a request is not that of its run.
            if details["success"] is None and details["score"] is None and succeeded(record):
                details["success"] = True
            self._labels.note(record, has_outcome=(details["success"], details["score"]) != (None, None))
        own = self._own_id(record)
        run = talk.run(id=own or self._derived_id(talk, record, details), **details)
        if not run.group and not self.log.fields.group and (session := record.name(*SESSIONS)):
            run = self._in_session(run, session)
        self._highest = max(self._highest, run.score or 0)
        # Each request has an id of its own, though all belong to one run.
        key = own if own and not request else run.task
        return self._judged(self._series.add(run, None if not own and details["group"] and _trial(record) else key))

    def finish(self) -> Iterable[Found]:
        yield from self._judged(self._series.finish())
        for name in sorted(self._unseen):
            yield self.log.skip(None, f"no run has the field {name!r}; check its name")
        yield from (self.log.skip(None, reason) for reason in self._labels.complaints())
        if self._unread:
            names = ", ".join(name[:30] for name in sorted(self._unread)[:8])
            yield self.log.skip(
                None, f"the fields {names} of steps were not read; name them arguments, result and error"
            )
        if self._unclear_time:
            fix = "write dates as 2025-01-31 and durations as 1234.5"
            yield self.log.skip(None, f"times such as {self._unclear_time!r} are unclear and were left out; {fix}")

    def _in_session(self, run: Experience, session: str) -> Experience:
        """A session's id that is also the run's own ties runs together only once a second task has it."""
        group = session if session != run.id else self._sessions.setdefault(session, run.sequel_group)
        return run if group == run.sequel_group else run.model_copy(update={"group": group})

    def _judged(self, runs: list[Experience]) -> list[Experience]:
        """Scores become verdicts only now, when the runs that follow have shown their scale."""
        verdicts = ((run, passes(run.score, self._highest) if run.success is None else None) for run in runs)
        return [run if said is None else run.model_copy(update={"success": said}) for run, said in verdicts]

    def _messages(self, record: Named) -> list[Any] | None:
        for name in (self.log.fields.messages,) if self.log.fields.messages else MESSAGES:
            found = record.first(name)
            if isinstance(found := parsed(found), list) and any(map(is_message, found[:3])):
                return found
        return None

    def _is_plain(self, record: Named) -> bool:
        """A task with what came of it. Any other list of objects may hold calls that would be lost."""
        told = record.has(*OUTPUTS, *_STEPS, *VERDICTS, *SCORES, *LABELS[:2], self.log.fields.outcome or "error")
        unread = (value for key, value in record.keys.items() if key not in _HARMLESS)
        lists = any(isinstance(value, list) and value and isinstance(value[0], dict | list) for value in unread)
        return told and not lists and not record.first(*MESSAGES[:6]) and isinstance(record.first(*TASKS), str)

    def _details(self, record: Named) -> dict[str, Any]:
        fields = self.log.fields
        if self._unseen:
            self._unseen = {name for name in self._unseen if record.first(name) is None}
        success, score = outcome_of(record, fields.outcome)
        error, note = _error(record), record.first(*NOTES)
        return self._times(record) | {
            "group": record.name(fields.group) if fields.group else record.name(*GROUPS),
            "success": False if error and success is None and score is None else success,
            "score": score,
            "error": error,
            "notes": [note.strip()] if isinstance(note, str) else None,
            "tokens": tokens_in(record.first(*_USAGE)) or None,
        }

    def _times(self, record: Named) -> dict[str, Any]:
        if record.first(*_TIMES) is None:
            return {}
        start, length = record.first(*_STARTS), record.first(*_SECONDS)
        length, unit = (length, 1.0) if length else (record.first(*_MILLISECONDS), 0.001)
        began, duration = moment(start), seconds(length, unit)
        if unclear := (start if began is None else None) or (length if duration is None else None):
            self._unclear_time = self._unclear_time or str(unclear)[:40]
        return timing([began, moment(record.first(*_ENDS))]) | ({"duration": duration} if duration else {})

    def _own_id(self, record: Named) -> str | None:
        if not (field := self.log.fields.id):
            return record.name(*IDS)
        if not (own := record.name(field)):
            raise LogError(f"the id field {field!r} is missing")
        return own

    def _derived_id(self, talk: Conversation, record: Named, details: dict[str, Any]) -> str:
        if details["group"] and (trial := _trial(record)):
            return f"{details['group']}-{trial}"
        start = details.get("timestamp")
        content = digest([talk.task, talk.steps, talk.turns, str(start and start.timestamp()), details["group"]])
        self._occurrences[content] += 1
        return content if self._occurrences[content] == 1 else f"{content}-{self._occurrences[content]}"


def _policy(header: dict[str, Any]) -> Any:
    """The instructions that a file gives once for all its runs."""
    return dig(header, "info", "environment_info", "policy") or Named(header).first("policy") or header.get("system")


def _error(record: Named) -> str | None:
    error = record.first("error", "exception", "error_message")
    error = error.get("message") if isinstance(error, dict) else error
    return error if isinstance(error, str) and not is_no_error(error) else None


def _trial(record: Named) -> str | None:
    return record.name("trial", "attempt", "epoch")


def _add_reply(talk: Conversation, record: Named, messages: list[Any]) -> bool:
    """Adds the model's response, where the log keeps it apart, and says whether this is a log of requests."""
    reply = record.first(*_REPLIES)
    if reply is None or parsed(reply) == messages:
        return False
    structured = reply_in(reply)
    replies = structured or ([{"role": "assistant", "content": reply}] if isinstance(reply, str) else [])
    if replies == messages[-1:] or (not structured and reply == talk.output):
        return False
    for message in replies[len(messages) :] if replies[: len(messages)] == messages else replies:
        talk.add(message)
    return bool(structured)


def _columns(record: Named) -> Conversation:
    talk = Conversation()
    talk.say("user", record.first(*TASKS).strip())
    steps = parsed(record.first(*_STEPS))
    if isinstance(steps, str) and not steps.strip().isdigit():
        raise LogError("the steps are not valid JSON; expected a list of objects with tool, arguments and result")
    for step in steps if isinstance(steps, list) else ():
        talk.step(step)
    output = record.first(*OUTPUTS)
    for message in reply_in(output) or [{"role": "assistant", "content": output}]:
        talk.add(message)
    talk.output = talk.output and talk.output.strip()
    return talk
