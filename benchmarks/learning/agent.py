"""The one agent that every method drives: a loop of native tool calls on the `openai` client."""

from collections.abc import Sequence
from dataclasses import dataclass, field
from typing import Any

from openai import OpenAI

from benchmarks.learning.environments.base import Environment, Task, ToolError
from lessonbook import Run, Step
from lessonbook.records import as_text
from lessonbook.text.values import decoded

MAX_CALLS = 5
Message = dict[str, Any]


@dataclass
class Attempt:
    task: Task
    steps: list[Step] = field(default_factory=list)
    warnings: int = 0
    """Calls that a check stopped. They are not among the steps."""
    passed: bool = False

    @property
    def failed_calls(self) -> int:
        return sum(step.error is not None for step in self.steps)

    @property
    def is_first_try(self) -> bool:
        """A warning is a second try too, although no tool was called."""
        return self.passed and not self.failed_calls and not self.warnings


def attempt(
    client: OpenAI,
    environment: type[Environment],
    task: Task,
    *,
    earlier: Sequence[Message] = (),
    advice: str = "",
    run: Run | None = None,
) -> Attempt:
    """The model sees each error and may go on, until a call has an effect or it has made `MAX_CALLS`."""
    world, tried = environment(), Attempt(task)
    question = {"role": "user", "content": f"{advice}\n\n{task.text}".strip()}
    messages: list[Any] = [{"role": "system", "content": f"{environment.about} /no_think"}, *earlier, question]
    for _ in range(MAX_CALLS):
        reply = client.chat.completions.create(
            model="model",
            messages=messages,
            tools=world.schemas(),
            tool_choice="required",
            parallel_tool_calls=False,
            max_tokens=120,
        )
        if not (calls := reply.choices[0].message.tool_calls):
            break
        tool, arguments = calls[0].function.name, calls[0].function.arguments
        if not isinstance(decoded(arguments), dict):
            break  # The reply was cut off, and the server would refuse it as history.
        if outcome := run.check(tool, arguments) if run else "":
            tried.warnings += 1
        else:
            tried.steps.append(step := _execute(world, tool, arguments))
            outcome = _outcome(step)
            if run:
                run.step(step.tool, step.arguments, step.result, step.error)
        messages += _call_messages(calls[0].id, tool, arguments, outcome)
        if world.effects:
            break
    tried.passed = world.passed(task)
    return tried


def as_turns(task: str, steps: Sequence[Step]) -> list[Message]:
    """A past run as messages, laid out as the adapter lays out a worked example."""
    turns = [{"role": "user", "content": task}]
    for number, step in enumerate(steps):
        turns += _call_messages(f"past{number:05}", step.tool, as_text(step.arguments), _outcome(step))
    return [*turns, {"role": "assistant", "content": "Done."}]


def _execute(world: Environment, tool: str, arguments: str) -> Step:
    parsed = decoded(arguments)
    try:
        return Step(tool=tool, arguments=parsed, result=world.call(tool, parsed))
    except ToolError as error:
        return Step(tool=tool, arguments=parsed, error=str(error))


def _outcome(step: Step) -> str:
    return as_text(step.result) if step.error is None else f"Error: {step.error}"


def _call_messages(id: str, tool: str, arguments: str, outcome: str) -> list[Message]:
    call = {"id": id, "type": "function", "function": {"name": tool, "arguments": arguments}}
    return [
        {"role": "assistant", "content": None, "tool_calls": [call]},
        {"role": "tool", "tool_call_id": id, "content": outcome},
    ]
