"""The records of runs: their steps, turns and outcomes, and what an import did."""

from datetime import datetime, timedelta
from typing import Annotated, Any, Literal

from pydantic import Field

from lessonbook.records.base import Moment, Record, as_text, digest, new_id, now

Cost = Annotated[float, Field(ge=0, allow_inf_nan=False)]

_SEQUEL_PREFIX = "sequel-of-"
"""Marks a `group` that holds an earlier run's `group_key`. See `Experience.sequel_group`."""


class Step(Record):
    """One tool call.

    Attributes:
        tool: The tool's name.
        arguments: The call's arguments.
        result: What the tool returned.
        error: None if the call worked. Otherwise the error message, which may be "".
        model: The model that made the call, if that is known.
        tokens: The tokens of the model's request and reply. If one reply made several calls, the first has them all.
        cost: What that request cost in US dollars, if the provider said.
    """

    tool: str
    arguments: Any = None
    result: Any = None
    error: str | None = None
    model: str | None = None
    tokens: int | None = None
    cost: Cost | None = None


class Turn(Record):
    """A message sent after the task was given. `after` is the number of steps that came before it."""

    role: Literal["user", "assistant"]
    text: str
    after: int = 0


class Warned(Record):
    """A call that a check stopped. `after` is the number of steps that came before it."""

    tool: str
    arguments: Any = None
    after: int = 0


class Experience(Record):
    """The record of one run of an agent.

    Attributes:
        id: Unique within a scope. By default one is generated.
        description: Used as the task if there is no `input`.
        input: The task.
        output: The agent's answer.
        success: Whether the run did its task, or None until that is reported.
        duration: How long the run took.
        error: The error that ended the run, if any.
        context: Any other data about the run.
        timestamp: When the run started, in UTC.
        steps: The tool calls, in order.
        turns: The messages that followed the task.
        warned: The calls that were warned of, and so were not made.
        instructions: The agent's system prompt.
        group: Ties attempts at one task together. Without it, runs whose user said the same form a group.
        user: The person that the run is for. It never reaches a prompt, and `forget(user=…)` erases their runs.
        score: A rating of the run, such as 1 to 5. Without `success`, it counts as the outcome.
        notes: Comments from feedback.
        judged: Whether `success` is a model's opinion rather than a reported outcome.
        tokens: The tokens that the run used, those of its steps included.
        cost: Likewise, what it cost in US dollars.
        model: The model that gave the last reply.
        origin: Whether the run was recorded live, imported, or made in practice.
        merged_ids: The ids of the traces or records that an import joined into it. Feedback may name any of them.

    Example:
        >>> step = Step(tool="refund", arguments={"order": 7}, error="order is not loaded")
        >>> Experience(input="Refund order 7", steps=[step], success=False).task
        'Refund order 7'
    """

    id: str = Field(default_factory=new_id)
    description: str = ""
    input: Any = None
    output: Any = None
    success: bool | None = None
    duration: timedelta | None = None
    error: str | None = None
    context: dict[str, Any] = Field(default_factory=dict)
    timestamp: Moment = Field(default_factory=now)
    steps: list[Step] = Field(default_factory=list)
    turns: list[Turn] = Field(default_factory=list)
    warned: list[Warned] | None = None
    instructions: str = ""
    group: str | None = None
    user: str | None = None
    score: float | None = None
    notes: list[str] = Field(default_factory=list)
    judged: bool = False
    tokens: int | None = None
    cost: Cost | None = None
    model: str | None = None
    origin: Literal["live", "imported", "practice"] = "live"
    merged_ids: list[str] | None = None

    @property
    def task(self) -> str:
        """The input as text, or else the description."""
        return as_text(self.input) or self.description

    @property
    def user_messages(self) -> list[str]:
        """The task, and all that the user said after it."""
        return [self.task, *(turn.text for turn in self.turns if turn.role == "user")]

    @property
    def request(self) -> str:
        """What the user wanted. In a chat this is what they said before the first call, and not only their greeting."""
        return "\n".join([self.task, *(turn.text for turn in self.turns if turn.role == "user" and not turn.after)])

    @property
    def group_key(self) -> str:
        """A hash that is equal for the runs of one group."""
        if self.group and self.group.startswith(_SEQUEL_PREFIX):
            return self.group.removeprefix(_SEQUEL_PREFIX)
        if self.group:
            return digest(f"group {self.group}")
        return digest(" ".join(" ".join(self.user_messages).casefold().split()) or self.id)

    @property
    def sequel_group(self) -> str:
        """The `group` that puts a later run in one group with this one, even if this has none."""
        return self.group or _SEQUEL_PREFIX + self.group_key


def trial_unit(group: str | None, id: str, started: datetime | None) -> str:
    """What a trial draws for. Attempts in one group get the same lessons. Runs that only share an id do not.

    A conversation, whose turns start at different times, passes None for `started`.
    """
    return group or (f"{id} {started.timestamp()}" if started else f"conversation {id}")


class Outcome(Record):
    """What is reported about a run after it ended."""

    id: str
    success: bool | None = None
    score: float | None = None
    note: str | None = None
    judged: bool = False


class Skipped(Record):
    """A part of a log that could not be imported."""

    file: str
    line: int | None = None
    reason: str

    def __str__(self) -> str:
        return f"{self.file}{'' if self.line is None else f':{self.line}'}: {self.reason}"


class RunSummary(Record):
    """One row in a list of runs. `steps` and `errors` are counts, and `task` is cut to 200 characters."""

    id: str
    task: str
    success: bool | None
    judged: bool
    steps: int
    errors: int
    timestamp: Moment


class ImportResult(Record):
    """What an import did.

    Attributes:
        imported: The number of new runs.
        updated: The number of stored runs that have since grown or gained an outcome.
        unchanged: The number of runs and outcomes that were stored already.
        skipped: The parts that could not be imported, each with its `file`, `line` and `reason`.
    """

    imported: int = 0
    updated: int = 0
    unchanged: int = 0
    skipped: list[Skipped] = Field(default_factory=list)
