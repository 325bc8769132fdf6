"""Worked examples as text. Some thinking models refuse earlier turns without their reasoning, and we have none."""

from collections.abc import Collection, Sequence

from lessonbook.recall.prompt import escaped, render, worked_examples
from lessonbook.records import Example, LearningPoint, as_text
from lessonbook.text.injection import CLOSE_TAG


def render_with_examples(lessons: Sequence[LearningPoint], tools: Collection[str]) -> str:
    """The block of lessons, with those of their examples that use only these tools."""
    usable = (one for one in worked_examples(lessons) if all(step.tool in tools for step in one.steps))
    lines = [line for example in usable for line in example_lines(example)]
    return "\n".join([render(lessons).strip().removesuffix(CLOSE_TAG).rstrip(), *lines, CLOSE_TAG])


def example_lines(example: Example) -> list[str]:
    calls = [
        f"{number}. {step.tool}({as_text(step.arguments or {})}) -> {step.error or as_text(step.result) or 'OK'}"
        for number, step in enumerate(example.steps, 1)
    ]
    answer = [f"Answer: {as_text(example.output)}"] if as_text(example.output).strip() else []
    return list(map(escaped, [f"Example, with other values than yours: {example.task}", *calls, *answer]))
