"""The records of a conversation: a run that grows over turns, requests and processes."""

from collections.abc import Sequence
from datetime import timedelta
from typing import Annotated

from pydantic import Field

from lessonbook.records.base import Record, as_text, new_id
from lessonbook.records.lessons import LearningPoint
from lessonbook.records.runs import Experience, Step, Turn
from lessonbook.records.trials import Exposure

Key = Annotated[str, Field(pattern=r"^[ -~]{1,100}$")]
Marks = Annotated[list[Key], Field(max_length=100)]
"""Digests that a reply is known by, the most telling first. A later request that has one continues that reply."""


class Addition(Record):
    """Something that Lessonbook put into a conversation, or decided to keep from it. It never changes.

    Attributes:
        place: Where it belongs. A place has one addition: the first that was stored.
        text: What was sent, byte for byte.
        lessons: The lessons in the text, as they were then.
        exposures: The draws behind it, those of withheld lessons included.
    """

    place: Key
    text: str = ""
    lessons: list[LearningPoint] = Field(default_factory=list)
    exposures: list[Exposure] = Field(default_factory=list)


class ConversationState(Record):
    """What a turn must know of the turns before it. Its size does not depend on their number.

    Attributes:
        id: The conversation's id, which is also that of its run.
        additions: In the order that they were made.
        is_stored: Whether it has a run yet.
        mark: The mark that it was found by, if any.
        waiting: The calls of the reply that it was found by, which still wait for their results, by call id.
        paused: The ids of that reply's calls that were put off, as for a person's approval.
        asks_secret: Whether the agent's last words ask for a password.
    """

    id: str
    additions: list[Addition] = Field(default_factory=list)
    is_stored: bool = False
    mark: str | None = None
    waiting: list[tuple[str | None, Step]] = Field(default_factory=list)
    paused: list[str | None] = Field(default_factory=list)
    asks_secret: bool = False


class Part(Record):
    """Says that a recorded run belongs to a conversation. If it has the conversation's id, it is appended to its run.

    Attributes:
        conversation: The conversation's id.
        key: Tells a part that is sent twice.
        marks: Those of its last reply.
        waiting: The call ids of its last steps, which have no result yet. The next part has those steps again.
        paused: The ids of calls that were put off, and so are no steps of it.
        success: The outcome that was reported, if the turn then ended in an error.
    """

    conversation: str
    key: Key = Field(default_factory=new_id)
    marks: Marks = Field(default_factory=list)
    waiting: list[str | None] = Field(default_factory=list)
    paused: list[str | None] = Field(default_factory=list)
    success: bool | None = None


class PlannedCallInTurn(Record):
    """A call that is about to be made, with all that has happened in its turn. The book has the earlier turns."""

    conversation: str
    turn: str = Field(description="The same for all calls of one turn.")
    lessons: list[str] = Field(description="The ids of the lessons whose checks to evaluate.")
    tool: str
    arguments: object = None
    given: list[object] = Field(default_factory=list, description="The turn's message, instructions and context.")
    steps: list[Step] = Field(default_factory=list)
    turns: list[Turn] = Field(default_factory=list)


def joined(first: Experience, later: Sequence[tuple[Experience, int]]) -> Experience:
    """Makes one run of a conversation's parts. Each later one comes with the number of steps that it has again."""
    steps, turns, context = list(first.steps), list(first.turns), dict(first.context)
    instructions = dict.fromkeys(first.instructions.split("\n\n"))
    warned = list(first.warned or ())
    parts = [first, *(part for part, _ in later)]
    for earlier, (part, repeated) in zip(parts, later, strict=False):
        del steps[max(len(steps) - repeated, 0) :]
        turns += _turns_between(earlier, part, len(steps))
        turns += [turn.model_copy(update={"after": turn.after + len(steps)}) for turn in part.turns]
        warned += [call.model_copy(update={"after": call.after + len(steps)}) for call in part.warned or ()]
        steps += part.steps
        context |= part.context
        instructions |= dict.fromkeys(part.instructions.split("\n\n"))
    answered = next((part for part in reversed(parts) if part.output is not None), first)
    return first.model_copy(
        update={
            "steps": steps,
            "turns": turns,
            "warned": warned or None,
            "context": context,
            "instructions": "\n\n".join(filter(None, instructions)),
            "output": answered.output,
            "error": parts[-1].error,  # The conversation went on after any earlier one.
            "success": parts[-1].success,
            "group": next(filter(None, (part.group for part in parts)), None),
            "user": next(filter(None, (part.user for part in parts)), None),
            "model": next(filter(None, (part.model for part in reversed(parts))), None),
            "tokens": _total([part.tokens for part in parts]),
            "cost": _total([part.cost for part in parts]),
            "duration": _total([part.duration for part in parts]),
        }
    )


def _turns_between(earlier: Experience, part: Experience, after: int) -> list[Turn]:
    """The answer of one part, unless that has it as a turn already, and the message that began the next."""
    is_said = bool(earlier.turns) and earlier.turns[-1].role == "assistant"
    answer = "" if is_said else as_text(earlier.output)
    said = [Turn(role="assistant", text=answer, after=after)] if answer else []
    return [*said, Turn(role="user", text=part.task, after=after)] if part.task else said


def _total[Amount: (int, float, timedelta)](amounts: Sequence[Amount | None]) -> Amount | None:
    known = [amount for amount in amounts if amount is not None]
    return sum(known[1:], known[0]) if known else None
