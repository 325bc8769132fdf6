"""Turns an attempt that passed, and the failures before it, into a lesson with a worked example."""

import re
from collections.abc import Sequence

from lessonbook.practice.failures import AttemptFailure, calls, quoted_line
from lessonbook.records import Example, Experience, LearningPoint, Step, as_text, digest
from lessonbook.text.injection import looks_like_injection
from lessonbook.text.signatures import action
from lessonbook.text.words import mostly_chinese

MAX_RESULT_CHARS = 200
MAX_EXAMPLE_CHARS = 1500
_LITERAL = re.compile(r"'[^']*'|\d+")

_ENGLISH = {
    "order": 'For tasks like "{task}", your first call must be {first}. When it is done, call {tool}.',
    "arguments": 'When you call {tool}, avoid this error: "{text}".',
    "rule": 'For tasks like "{task}", mind this: "{text}".',
    "calls": 'For "{task}", the right way was {calls}.',
    "answer": 'For "{task}", a right answer was "{output}".',
}
_CHINESE = {
    "order": "处理“{task}”这类任务时，必须先调用 {first}，完成后再调用 {tool}。",
    "arguments": "调用 {tool} 时，避免这个错误：“{text}”。",
    "rule": "处理“{task}”这类任务时，注意：“{text}”。",
    "calls": "对于“{task}”，正确的做法是 {calls}。",
    "answer": "对于“{task}”，正确的回答是“{output}”。",
}


def procedure(steps: Sequence[Step]) -> str:
    """Returns a signature of the successful calls, without the values that differ from task to task."""
    return " ".join(dict.fromkeys(_outline(step) for step in steps if step.error is None))


def _outline(step: Step) -> str:
    if action(step) != step.tool:  # A shell or SQL, where the text of the command is the procedure.
        values = step.arguments.values() if isinstance(step.arguments, dict) else [step.arguments]
        words = _LITERAL.sub(" ", " ".join(map(as_text, values))[:2000]).lower()
        return f"{step.tool}{sorted(set(re.findall(r'[a-z_]+', words)))}"
    return f"{step.tool}{sorted(step.arguments) if isinstance(step.arguments, dict) else ''}"


def worked_example(run: Experience) -> Example | None:
    """The run without its failed calls. None if it is too long for a prompt, or tries to give orders."""
    steps = [step.model_copy(update={"result": _if_short(step.result)}) for step in run.steps if step.error is None]
    example = Example(task=run.task, steps=steps, output=_if_short(run.output) if steps else run.output)
    text = as_text(example)
    return example if len(text) <= MAX_EXAMPLE_CHARS and not looks_like_injection(text) else None


def draft(passed: Experience, failed: Sequence[Experience]) -> LearningPoint:
    """Drafts the lesson. The same procedure after the same failure gets the same id, so repeating adds nothing."""
    steps = [step for step in passed.steps if step.error is None]
    templates = _CHINESE if mostly_chinese([passed.task]) else _ENGLISH
    failures = {failure.key: (failure, run) for run in failed for failure in [AttemptFailure.of(run)]}
    rules = [rule for failure, run in failures.values() if (rule := _rule(failure, run, passed, templates))]
    shown = templates["calls" if steps else "answer"].format(
        task=quoted_line(passed.task, 100), calls=calls(steps[-3:]), output=quoted_line(as_text(passed.output))
    )
    key = next(iter(failures), "")
    return LearningPoint(
        id=digest(f"practice\n{key}\n{procedure(steps) or key or passed.task}")[:10],
        lesson=" ".join(dict.fromkeys(text for _, text in rules)) or shown,
        category=rules[0][0] if rules else "example",
        origin="practice",
        tools=sorted({step.tool for step in steps}),
        targets=[failure.key for failure, _ in failures.values() if failure.step],
        worked=worked_example(passed),
    )


def _rule(
    failure: AttemptFailure, failed: Experience, passed: Experience, templates: dict[str, str]
) -> tuple[str, str] | None:
    """The category and the text of what one failure teaches."""
    kind, first = "rule", []
    if failure.step:
        named, actions = action(failure.step), [action(step) for step in passed.steps if step.error is None]
        earlier = dict.fromkeys(actions[: actions.index(named)] if named in actions else [])
        first = [name for name in earlier if name not in map(action, failed.steps)]
        kind = "order" if first else "arguments"
    elif (answer := as_text(passed.output)) and re.search(rf"(?<!\w){re.escape(answer[:100])}(?!\w)", failure.text):
        return None  # A checker that reveals the answer teaches nothing about other tasks.
    tool = failure.step.tool if failure.step else ""
    text = templates[kind].format(
        task=quoted_line(passed.task, 100), tool=tool, first=", ".join(first), text=failure.text
    )
    return (kind, text) if first or failure.text else None


def _if_short(value: object) -> object:
    return value if len(as_text(value)) <= MAX_RESULT_CHARS else "…"
