"""Logs with a record for each run, or for each request to the model: messages, or plain columns."""

from collections import Counter, deque
from collections.abc import Iterable
from typing import Any

from lessonbook.errors import LogError
from lessonbook.formats import mini_swe_agent
from lessonbook.formats.core.bodies import REPLIES, STEPS, conversation_in
from lessonbook.formats.core.conversations import LoggedPart, has_outcome
from lessonbook.formats.core.dialects import is_message
from lessonbook.formats.core.documents import Entry
from lessonbook.formats.core.fields import (
    GROUPS,
    IDS,
    OUTPUTS,
    SESSION_IDS,
    TASKS,
    USERS,
    RawRecord,
    content_hash,
    decode_json,
    normalize_name,
    tokens_in,
)
from lessonbook.formats.core.messages import Conversation
from lessonbook.formats.core.reader import Log, LogItem, Reader
from lessonbook.formats.core.scores import (
    LABELS,
    NOTES,
    SCORES,
    VERDICTS,
    OutcomeLabels,
    outcome_of,
    succeeded,
)
from lessonbook.formats.core.series import SnapshotSeries
from lessonbook.formats.core.shell import repository_of_task
from lessonbook.formats.core.times import parse_duration, parse_time, timing
from lessonbook.formats.core.unread import UnreadOutcomes
from lessonbook.formats.core.usage import Usage, dollars, model_name
from lessonbook.records import Experience
from lessonbook.records.scores import SeenScores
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
_REPOSITORIES = ("repository", "repo", "instance.repo")
_CONVERSATION_IDS = tuple(name for name in SESSION_IDS if name != "session_id")
_MAX_BUFFERED = 32
_KNOWN_LISTS = frozenset(map(normalize_name, (*STEPS, *REPLIES, "tools")))


class Chats(Reader):
    def __init__(self, log: Log) -> None:
        super().__init__(log)
        self._series = SnapshotSeries()
        self._parts: deque[LoggedPart] = deque()
        """Those that wait for later records to show the scale of the scores."""
        self._occurrences: Counter[str] = Counter()
        self._sessions: dict[str, str] = {}
        self._scores = SeenScores()
        self._labels = OutcomeLabels()
        self.unread_outcomes = UnreadOutcomes()
        self._unread_fields: set[str] = set()
        self._missing_fields = {name for name in (log.fields.group, log.fields.outcome) if name}
        self._unclear_time: str | None = None

    def accepts(self, record: RawRecord) -> bool:
        return self._messages(record) is not None or (not self.log.fields.messages and self._is_plain(record))

    def has_messages(self, record: RawRecord) -> bool:
        """Whether the record is a message log whatever other fields it has."""
        found = record.first(self.log.fields.messages or "messages")
        return isinstance(found, list) and any(map(is_message, found[:1]))

    def read(self, record: RawRecord, entry: Entry) -> Iterable[LogItem]:
        messages = self._messages(record)
        if messages and mini_swe_agent.is_trajectory(record, messages):
            return self.add_run(mini_swe_agent.read_trajectory(record, messages), record, named_by_task=True)
        conversation, is_request = conversation_in(record, messages, entry.header)
        return self.add_run(conversation, record, request=is_request)

    def add_run(
        self,
        conversation: Conversation,
        record: RawRecord,
        *,
        request: bool = False,
        named_by_task: bool = False,
        judged: bool = False,
    ) -> Iterable[LogItem]:
        """Converts a conversation, and the record that describes it, into a run.

        `request` marks one request to the model. `named_by_task` marks a harness that makes one attempt at each task.
        """
        if conversation.task is None and isinstance(task := decode_json(record.first(*TASKS)), str):
            conversation.task = task
        if conversation.task is None and not conversation.steps:
            raise LogError("the messages hold neither a user's task nor a tool call")
        self._unread_fields |= conversation.unread_fields
        details = self._details(record, request=request)
        details["judged"] = judged or None
        own, task_id = self._own_id(record), record.name(*GROUPS)
        if (
            not own
            and named_by_task
            and details["group"]
            and not self.log.joins.is_taken(details["group"], self.log.name)
        ):
            own = details["group"]
        conversation.model = conversation.model or model_name(record.first("model", "model_name"))
        conversation.locate(repository=record.first(*_REPOSITORIES), cwd=record.first("cwd"))
        conversation.locate(repository=repository_of_task(task_id or own))
        run = conversation.run(id=own or self._derived_id(conversation, record, details), **details)
        session = record.name(*_CONVERSATION_IDS, "session_id")
        if not run.group and not self.log.fields.group and session:
            run = self._in_session(run, session)
        self.log.joins.add_run(run.id, record, self.log.name)
        self._scores.add(run.score)
        if session and not task_id and (not self.log.fields.id or own == session):
            self._parts.append(self._part(run, record, session, request=request))
            return self._pass_on(keep=_MAX_BUFFERED)
        # Each request has an id of its own, though all belong to one run.
        key = own if own and not request else run.task
        is_numbered_trial = not own and details["group"] and _trial(record)
        return self._with_success(self._series.add(run, None if is_numbered_trial else key, is_total=not request))

    def finish(self) -> Iterable[LogItem]:
        yield from self._with_success(self._series.finish())
        yield from self._pass_on(keep=0)
        for name in sorted(self._missing_fields):
            yield self.log.skip(None, f"no run has the field {name!r}; check its name")
        unclear = [self.log.skip(None, reason) for reason in self._labels.warnings()]
        yield from unclear
        if not unclear:
            self.log.joins.unread += (self.log.skip(None, reason) for reason in self.unread_outcomes.warnings())
        if self._unread_fields:
            names = ", ".join(name[:30] for name in sorted(self._unread_fields)[:8])
            yield self.log.skip(
                None, f"the fields {names} of steps were not read; name them arguments, result and error"
            )
        if self._unclear_time:
            fix = "write dates as 2025-01-31 and durations as 1234.5"
            yield self.log.skip(None, f"times such as {self._unclear_time!r} are unclear and were left out; {fix}")

    def _part(self, run: Experience, record: RawRecord, session: str, *, request: bool) -> LoggedPart:
        is_timed_turn = "timestamp" in run.model_fields_set and len(run.user_messages) == 1 and not has_outcome(run)
        if is_timed_turn and not self.log.fields.group:
            run = run.model_copy(update={"group": session})  # By this, a later import knows a further turn.
        # A session may be a day of separate tasks, each of which starts from the instructions alone.
        is_task = bool(run.instructions) and not record.name(*_CONVERSATION_IDS)
        is_whole = not request and (has_outcome(run) or is_task)
        return LoggedPart(run=run, conversation=session, has_history=True, is_total=not request, is_whole=is_whole)

    def _pass_on(self, keep: int) -> list[Experience]:
        ended: list[Experience] = []
        while len(self._parts) > keep:
            part = self._parts.popleft()
            ended += self.log.conversations.add(part.model_copy(update={"run": self._with_success([part.run])[0]}))
        return ended

    def _in_session(self, run: Experience, session: str) -> Experience:
        """Groups the run by its session. If that id is also the run's own, only later runs of the session join it."""
        group = session if session != run.id else self._sessions.setdefault(session, run.sequel_group)
        return run if group == run.sequel_group else run.model_copy(update={"group": group})

    def _with_success(self, runs: list[Experience]) -> list[Experience]:
        """Derives success from scores. This is done last, when later runs have shown the scale of the scores."""
        return list(map(self._scores.scale.decide, runs))

    def _messages(self, record: RawRecord) -> list[Any] | None:
        for name in (self.log.fields.messages,) if self.log.fields.messages else MESSAGES:
            found = record.first(name)
            if isinstance(found := decode_json(found), list) and any(map(is_message, found[:3])):
                return found
        return None

    def _is_plain(self, record: RawRecord) -> bool:
        """Whether the record is a task and its result in plain columns.

        It must have no other list of objects, since that may hold calls which would be lost.
        """
        has_result = record.has(*OUTPUTS, *STEPS, *VERDICTS, *SCORES, *LABELS[:2], self.log.fields.outcome or "error")
        unread = (value for key, value in record.keys.items() if key not in _KNOWN_LISTS)
        lists = any(isinstance(value, list) and value and isinstance(value[0], dict | list) for value in unread)
        return has_result and not lists and not record.first(*MESSAGES[:6]) and isinstance(record.first(*TASKS), str)

    def _details(self, record: RawRecord, *, request: bool) -> dict[str, Any]:
        fields = self.log.fields
        if self._missing_fields:
            self._missing_fields = {name for name in self._missing_fields if record.first(name) is None}
        success, score = outcome_of(record, fields.outcome)
        error, note = _error(record), record.first(*NOTES)
        success = False if error and success is None and score is None else success
        if not request and not fields.outcome:  # The status of a request is not that of its run.
            success = True if success is None and score is None and succeeded(record) else success
            is_decided = (success, score) != (None, None)
            self._labels.note(record, has_outcome=is_decided)
            if not is_decided:
                self.unread_outcomes.note(record.raw)
        return self._times(record) | {
            "group": record.name(fields.group) if fields.group else record.name(*GROUPS),
            "user": _user(record),
            "success": success,
            "score": score,
            "error": error,
            "notes": [note.strip()] if isinstance(note, str) else None,
            "tokens": tokens_in(record.first(*_USAGE)) or None,
            "cost": None if request else dollars(record.first("cost", "total_cost", "cost_usd")),
        }

    def _times(self, record: RawRecord) -> dict[str, Any]:
        if record.first(*_TIMES) is None:
            return {}
        start, length = record.first(*_STARTS), record.first(*_SECONDS)
        length, unit = (length, 1.0) if length else (record.first(*_MILLISECONDS), 0.001)
        began, duration = parse_time(start), parse_duration(length, unit)
        if unclear := (start if began is None else None) or (length if duration is None else None):
            self._unclear_time = self._unclear_time or str(unclear)[:40]
        return timing([began, parse_time(record.first(*_ENDS))]) | ({"duration": duration} if duration else {})

    def _own_id(self, record: RawRecord) -> str | None:
        if not (field := self.log.fields.id):
            return record.name(*IDS)
        if not (own := record.name(field)):
            raise LogError(f"the id field {field!r} is missing")
        return own

    def _derived_id(self, conversation: Conversation, record: RawRecord, details: dict[str, Any]) -> str:
        if details["group"] and (trial := _trial(record)):
            return f"{details['group']}-{trial}"
        start = details.get("timestamp")
        content = content_hash(
            [
                conversation.task,
                [{name: step[name] for name in step.keys() - Usage._fields} for step in conversation.steps],
                conversation.turns,
                str(start and start.timestamp()),
                details["group"],
            ]
        )
        self._occurrences[content] += 1
        return content if self._occurrences[content] == 1 else f"{content}-{self._occurrences[content]}"


def _user(record: RawRecord) -> str | None:
    """Beside a task or messages, `user` names the person. Alone, it may be what they said."""
    is_name = record.first(*TASKS, *MESSAGES) is not None
    return record.name(*USERS) or (record.name("user") if is_name else None)


def _error(record: RawRecord) -> str | None:
    error = record.first("error", "exception", "error_message")
    error = error.get("message") if isinstance(error, dict) else error
    return error if isinstance(error, str) and not is_no_error(error) else None


def _trial(record: RawRecord) -> str | None:
    return record.name("trial", "attempt", "epoch")
