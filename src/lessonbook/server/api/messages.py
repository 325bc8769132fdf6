"""What an agent and the server send each other during a run."""

from typing import Annotated, Any

from pydantic import Field

from lessonbook.lessons.assignment import Query
from lessonbook.records import (
    Addition,
    Example,
    Experience,
    Exposure,
    LearningPoint,
    Marks,
    Moment,
    Outcome,
    Part,
    PlannedCallInTurn,
    Record,
    Step,
    Turn,
    digest,
    trial_unit,
)
from lessonbook.records.runs import Cost
from lessonbook.server.api.body import Body

TokenCount = Annotated[int, Field(ge=0, lt=2**31)]


class RecallRequest(Body):
    task: Any
    tools: list[str] | None = Field(None, description="The agent's tools. Lessons about other tools are left out.")


class Start(RecallRequest):
    id: str | None = Field(None, description="Your own id for the run. By default the server makes one.")
    group: str | None = Field(None, description="Ties attempts at one task together.")
    user: str | None = Field(None, description="The person that the run is for. It never reaches a prompt.")
    conversation: str | None = Field(None, description="Makes this one turn of the run with that id.")
    context: dict[str, Any] = Field(default_factory=dict)
    always: bool = Field(False, description="Withhold no lesson, which keeps the run out of the trials.")


class Started(Record):
    id: str
    prompt: str = Field(description="The lessons as text to append to the agent's prompt. It may be empty.")
    new_prompt: str = Field(description="The end of `prompt` that earlier turns of the conversation did not have.")
    examples: list[Example]
    lessons: list[LearningPoint]
    ticket: str = Field(description="To send back with the finish, to any server of this book.")


class Ticket(Record):
    scope: str
    id: str
    group: str | None
    user: str | None = None
    task: Any
    context: dict[str, Any]
    began: Moment
    always: bool
    exposures: list[Exposure]
    prompt_tokens: TokenCount
    is_turn: bool = False
    tools: list[str] | None = None

    @property
    def unit(self) -> str:
        return trial_unit(self.group, self.id, None if self.is_turn else self.began)

    @property
    def key(self) -> str:
        return digest(f"{self.id} {self.began.timestamp()}")

    @property
    def conversation(self) -> str:
        """What its additions are stored under. Those of a single run are kept only until its finish."""
        return self.id if self.is_turn else f"ticket {self.key}"


class FailedStep(Body):
    ticket: str
    step: Step


class PlannedStep(Body):
    ticket: str
    tool: str
    arguments: Any = None
    steps: list[Step] = Field(default_factory=list, description="The earlier calls of this run or turn.")
    turns: list[Turn] = Field(default_factory=list)
    instructions: str = Field("", description="The agent's system prompt.")


class CallWarning(Record):
    warning: str = Field(description="Text to give the agent in place of the call's result. It may be empty.")


class Hint(Record):
    prompt: str


class Finish(Body):
    ticket: str
    steps: list[Step] = Field(default_factory=list, description="The tool calls, in order.")
    output: Any = None
    success: bool | None = None
    score: float | None = None
    error: str | None = Field(None, description="What ended the run early. It makes the run a failure by default.")
    turns: list[Turn] = Field(default_factory=list)
    instructions: str = Field("", description="The agent's system prompt.")
    tokens: int | None = None
    cost: Cost | None = Field(None, description="In US dollars.")
    model: str | None = None


class Feedback(Outcome, Body):
    """`judged` marks a model's opinion, which never overrules a reported outcome."""


class Receipt(Record):
    id: str


class AssignmentRequest(Query, Body):
    pass


class WholeRun(Body):
    run: Experience
    exposures: list[Exposure] = Field(default_factory=list)
    prompt_tokens: TokenCount = 0
    part: Part | None = None


class Opening(Body):
    id: str | None = None
    new_id: str | None = None
    marks: Marks = Field(default_factory=list)


class NewAddition(Body):
    id: str
    addition: Addition


class CallInTurn(PlannedCallInTurn, Body):
    pass
