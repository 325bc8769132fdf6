"""Joins the traces or records of one conversation into one run, in which nothing counts twice."""

from collections import defaultdict
from collections.abc import Iterator, Sequence
from datetime import timedelta
from itertools import takewhile
from typing import Any, NamedTuple

from pydantic import Field

from lessonbook.formats.core.steps import with_only_steps
from lessonbook.growth import RunOutline
from lessonbook.records import Experience, Record, Step, joined
from lessonbook.text.interruptions import is_put_off

MAX_HELD = 50_000
"""The most steps and turns that wait in memory for the rest of their conversations."""
_MAX_CANDIDATES = 200
"""The most conversations that are tracked while they have said just the same."""
_MAX_RUNS_OF_SESSION = 16


class Mark(NamedTuple):
    """Digests of a history of messages. A conversation without an id is found by them."""

    words: str
    """Of what the user said and the last reply, which any later request repeats."""
    calls: str
    """Of the calls and their results. It tells apart two people who said the same."""


class LoggedPart(Record):
    """What one trace or record shows of a conversation.

    Attributes:
        run: It has the id of the trace or record.
        conversation: The conversation's id, if the log has one.
        follows: Whether the log shows that something came before it.
        repeated: If it resumes a turn, how many of its first steps it has from the history. Otherwise None.
        has_history: Whether the run itself may begin with earlier turns.
        is_total: Whether its tokens and cost then include those of the earlier turns.
        is_whole: Whether it looks like a complete run. It then keeps its id, and joins only a history that it shares.
        before: The mark of the history that it began with. In the middle of a turn, also the mark before that.
        after: The mark of the history that it left.
    """

    run: Experience
    conversation: str | None = None
    follows: bool = False
    repeated: int | None = None
    has_history: bool = False
    is_total: bool = False
    is_whole: bool = False
    before: list[Mark] = Field(default_factory=list)
    after: Mark | None = None

    def can_join(self, earlier: Experience) -> bool:
        """A session may also hold several people's runs, separate tasks, and requests such as for a chat's title."""
        run = self.run
        if run.user and earlier.user and run.user != earlier.user:
            return False
        if self.follows or (self.has_history and RunOutline.of(run).extends(RunOutline.of(earlier))):
            return True
        if has_outcome(run) and has_outcome(earlier):
            return False
        is_aside = self.has_history and not run.steps and run.instructions not in ("", earlier.instructions)
        return self.overlaps(earlier) or not (is_aside or (self.is_whole and run.instructions and not has_outcome(run)))

    def overlaps(self, earlier: Experience) -> bool:
        return self.has_history and self.run.task in earlier.user_messages

    def only_adds_to(self, earlier: Experience) -> bool:
        """Whether joining it to the part before would change nothing in that."""
        is_next = self.repeated is None and not self.has_history and self.run.timestamp > earlier.timestamp
        return is_next and _has_ended(earlier) and not has_outcome(self.run) and not self.run.notes


class Conversations:
    """Holds parts until all are read, or memory is short. Then the conversation that has been quiet longest ends."""

    def __init__(self, merged_into: dict[str, str] | None = None) -> None:
        self.count = 0
        self._merged_into = {} if merged_into is None else merged_into
        self._open: dict[object, list[LoggedPart]] = {}
        self._by_mark: dict[str, list[object]] = defaultdict(list)
        self._held = 0

    def add(self, part: LoggedPart) -> Iterator[Experience]:
        self.count += 1
        key = part.conversation or self._continued(part) or self.count
        self._open[key] = parts = self._open.pop(key, [])
        parts.append(part)
        if part.after and not part.conversation:
            (candidates := self._by_mark[part.after.words]).append(key)
            del candidates[:-_MAX_CANDIDATES]
        self._held += _size(part)
        while self._held > MAX_HELD and len(self._open) > 1:
            yield from self._close(next(iter(self._open)))

    def finish(self) -> Iterator[Experience]:
        for key in list(self._open):
            yield from self._close(key)

    def _continued(self, part: LoggedPart) -> object:
        for mark in part.before:
            candidates = self._by_mark.get(mark.words, [])
            keys = [key for key in reversed(candidates) if key in self._open]
            if (at := best_match(part, [self._open[key][-1] for key in keys])) is not None:
                candidates.remove(keys[at])
                return keys[at]
        return None

    def _close(self, key: object) -> Iterator[Experience]:
        parts = self._open.pop(key)
        self._held -= sum(map(_size, parts))
        runs = _apart(in_order(parts))
        main = max(runs, key=len)
        for own in runs:
            keeps_id = own is not main or (len(own) == 1 and own[0].is_whole)
            run = join(own, own[0].run.id if keeps_id else own[0].conversation or own[0].run.id)
            merged = {part.run.id: run.id for part in own if part.run.id != run.id}
            self._merged_into |= merged
            yield run.model_copy(update={"merged_ids": list(merged)}) if merged else run


def best_match(part: LoggedPart, candidates: Sequence[LoggedPart]) -> int | None:
    """Returns which of the parts that ended with the same words this one continues. The latest comes first."""
    fitting = {at: one.after for at, one in enumerate(candidates) if part.can_join(one.run)}
    if len(set(fitting.values())) == 1:
        return min(fitting)
    return next((at for at, mark in fitting.items() if mark in part.before), None)


def in_order(parts: Sequence[LoggedPart]) -> list[LoggedPart]:
    is_timed = all("timestamp" in part.run.model_fields_set for part in parts)
    return sorted(parts, key=lambda part: part.run.timestamp) if is_timed else list(parts)


def join(parts: Sequence[LoggedPart], id: str) -> Experience:
    """The run of these parts, which are in order."""
    pieces = [parts[0].run]
    for part in parts[1:]:
        run, repeated = part.run, part.repeated
        if part.has_history:
            pieces = [_joined(pieces)]
            if (news := _news(pieces[0], part)) is None:
                continue
            run, repeated = news
        if repeated is None:
            pieces[-1:] = _without_calls_made_later(pieces[-1], run)
        else:
            pieces[-1] = _resumed(pieces[-1], run, repeated)
    whole = _joined(pieces)
    return whole.model_copy(update={"id": id, **(_outcome([part.run for part in parts]) if parts[1:] else {})})


def with_later_turns(stored: Experience, new: Experience) -> Experience | None:
    """Joins a stored conversation and its later turns from another import. None if `new` is no such turns."""
    if new.group != new.id or new.timestamp <= stored.timestamp or "timestamp" not in new.model_fields_set:
        return None
    if holds(stored, new) and new.task != stored.task:
        return stored
    part = LoggedPart(run=new, repeated=None if new.task else 0)
    is_later = new.timestamp > stored.timestamp + (stored.duration or timedelta()) and new.task != stored.task
    return join([LoggedPart(run=stored), part], stored.id) if is_later and part.can_join(stored) else None


def holds(whole: Experience, run: Experience) -> bool:
    """Whether the run's messages and calls are in the conversation already."""
    calls, new = ([(step.tool, step.arguments) for step in one.steps] for one in (whole, run))
    return _has_slice(whole.user_messages, run.user_messages[not run.task :]) and _has_slice(calls, new)


def _has_slice[T](items: list[T], wanted: list[T]) -> bool:
    return any(items[at : at + len(wanted)] == wanted for at in range(len(items) + 1))


def has_outcome(run: Experience) -> bool:
    """An error that ended one turn is not the outcome of a conversation that goes on."""
    return run.score is not None or (run.success is not None and not run.error)


def _size(part: LoggedPart) -> int:
    return 5 + len(part.run.steps) + len(part.run.turns)


def _apart(parts: list[LoggedPart]) -> list[list[LoggedPart]]:
    """Sorts the parts that share an id into runs. Most often they make just one."""
    runs: list[list[LoggedPart]] = []
    latest: dict[int, Experience] = {}
    """For the runs that grew most recently, the last part, with any user and outcome from those before."""
    for part in parts:
        fitting = [at for at in reversed(latest) if part.can_join(latest[at])]
        at = next((at for at in fitting if part.overlaps(latest[at])), fitting[0] if fitting else len(runs))
        runs += [[]] if at == len(runs) else []
        runs[at].append(part)
        earlier = latest.pop(at, None)
        latest[at] = part.run
        if earlier:
            known = _outcome([earlier, part.run]) | {"user": part.run.user or earlier.user, "error": None}
            latest[at] = part.run.model_copy(update=known if has_outcome(earlier) else {"user": known["user"]})
        if len(latest) > _MAX_RUNS_OF_SESSION:
            del latest[next(iter(latest))]
    return runs


def _joined(pieces: Sequence[Experience]) -> Experience:
    return joined(pieces[0], [(piece, 0) for piece in pieces[1:]]) if pieces[1:] else pieces[0]


def _outcome(runs: list[Experience]) -> dict[str, Any]:
    """The latest outcome counts, and a person's before a model's."""
    stated = [run for run in runs if has_outcome(run)]
    last = ([run for run in stated if not run.judged] or stated or runs)[-1]
    notes = list(dict.fromkeys(note for run in runs for note in run.notes))
    return {"success": last.success, "score": last.score, "judged": last.judged, "notes": notes}


def _begins_with(whole: Experience, start: Experience) -> bool:
    return RunOutline.of(whole).continues(RunOutline.of(start))


def _news(known: Experience, part: LoggedPart) -> tuple[Experience, int | None] | None:
    """Cuts off the turns that a record repeats. Returns the rest, with what `LoggedPart.repeated` would be for it."""
    run, said, new = part.run, known.user_messages, part.run.user_messages
    count = next((n for n in range(min(len(said), len(new)), 0, -1) if said[-n] == new[0] and said[-n:] == new[:n]), 0)
    if len(new) == 1 and count and _has_ended(known) and not _begins_with(run, _from_message(known, len(said) - 1)):
        return None if _begins_with(known, run) else (run, None)  # People do say "yes" twice.
    if count:
        rest = _from_message(run, count - 1)
        repeated: int | None = next((turn.after for turn in rest.turns if turn.role == "user"), len(rest.steps))
    elif _begins_with(known, run):
        return None  # An earlier state that came late.
    else:  # The user may have edited a message, which leaves the history before it.
        remaining = iter(said)
        count = sum(1 for _ in takewhile(lambda message: message in remaining, new[:-1]))
        if not count:
            return run, None if run.task else 0
        rest, repeated = _from_message(run, count), None
    if part.is_total:
        more = {name: (getattr(run, name) or 0) - (getattr(known, name) or 0) for name in ("tokens", "cost")}
        rest = rest.model_copy(update={name: amount if amount > 0 else None for name, amount in more.items()})
    return rest, repeated


def _from_message(run: Experience, number: int) -> Experience:
    """The run from this message of the user on. The task is number 0."""
    if not number:
        return run
    at = [at for at, turn in enumerate(run.turns) if turn.role == "user"][number - 1]
    start = run.turns[at]
    turns = [turn.model_copy(update={"after": turn.after - start.after}) for turn in run.turns[at + 1 :]]
    return run.model_copy(update={"input": start.text, "steps": run.steps[start.after :], "turns": turns})


def _resumed(earlier: Experience, run: Experience, repeated: int) -> Experience:
    """Continues the last turn. A call that waited there gets its result, and keeps its place and usage."""
    steps, start = list(earlier.steps), _last_message(earlier)
    free, is_new = list(range(earlier.turns[start].after if start >= 0 else 0, len(steps))), []
    for at, step in enumerate(run.steps):
        same = (old for old in free if _is_same_call(steps[old], step) and (at < repeated or _waits(steps[old])))
        is_new.append((old := next(same, None)) is None)
        if old is not None:
            free.remove(old)
            if _waits(steps[old]):
                steps[old] = steps[old].model_copy(update={"result": step.result, "error": step.error})
    known = {turn.text for turn in earlier.turns[start + 1 :]}
    end = next((at for at, turn in enumerate(run.turns) if turn.role == "user"), len(run.turns))
    turns = [turn for at, turn in enumerate(run.turns) if at >= end or turn.text not in known]
    rest = with_only_steps(run.model_copy(update={"input": None, "turns": turns}), is_new)
    first = earlier.model_copy(update={"steps": steps, "input": earlier.input or run.input, "output": None})
    return _joined([first, rest]).model_copy(update={"output": earlier.output if run.output is None else run.output})


def _without_calls_made_later(earlier: Experience, run: Experience) -> list[Experience]:
    """A call that waited for the user's next message counts where it was made."""
    if _has_ended(earlier):
        return [earlier, run]
    kept = [not (_waits(old) and any(_is_same_call(old, step) for step in run.steps)) for old in earlier.steps]
    return [with_only_steps(earlier, kept), run]


def _last_message(run: Experience) -> int:
    """The index of the user's last turn, or -1 if they only gave the task."""
    return next((at for at in reversed(range(len(run.turns))) if run.turns[at].role == "user"), -1)


def _has_ended(run: Experience) -> bool:
    if run.turns:
        return (run.turns[-1].role, run.turns[-1].after) == ("assistant", len(run.steps))
    return run.output is not None


def _waits(step: Step) -> bool:
    reply = step.result if step.error is None else step.error
    return reply is None or (isinstance(reply, str) and is_put_off(reply, is_error=step.error is not None))


def _is_same_call(one: Step, other: Step) -> bool:
    """Calls whose arguments were not recorded cannot be told to be the same, unless a history repeats one."""
    has_content = one.arguments is not None or other.result is not None or other.error is not None
    return has_content and (one.tool, one.arguments) == (other.tool, other.arguments)
