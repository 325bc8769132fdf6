"""What an agent and the server send each other during a run."""

from typing import Annotated, Any

from pydantic import Field

from lessonbook.lessons.assignment import Query
from lessonbook.records import (
    Example,
    Experience,
    Exposure,
    LearningPoint,
    Moment,
    Outcome,
    Record,
    Step,
    Turn,
    trial_unit,
)
from lessonbook.server.api.body import Body

TokenCount = Annotated[int, Field(ge=0, lt=2**31)]


class RecallRequest(Body):
    task: Any
    tools: list[str] | None = Field(None, description="The agent's tools. Lessons about other tools are left out.")


class Start(RecallRequest):
    id: str | None = Field(None, description="Your own id for the run. By default the server makes one.")
    group: str | None = Field(None, description="Ties attempts at one task together.")
    user: str | None = Field(None, description="The person that the run is for. It never reaches a prompt.")
    context: dict[str, Any] = Field(default_factory=dict)
    always: bool = Field(False, description="Withhold no lesson, which keeps the run out of the trials.")


class Started(Record):
    id: str
    prompt: str = Field(description="The lessons as text to append to the agent's prompt. It may be empty.")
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

    @property
    def unit(self) -> str:
        return trial_unit(self.group, self.id, self.began)


class FailedStep(Body):
    ticket: str
    step: Step


class PlannedStep(Body):
    ticket: str
    tool: str
    arguments: Any = None
    steps: list[Step] = Field(default_factory=list, description="The earlier calls, with any that got a warning.")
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
