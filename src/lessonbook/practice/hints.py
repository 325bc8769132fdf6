"""Writes the hints that a retry gets about a failure. If a hint did not work, the next is worded differently.

Hints do not show the failed call where there is anything else to say: a model tends to repeat what it is shown.
"""

import re
from collections import Counter
from collections.abc import Collection, Sequence

from lessonbook.practice.failures import AttemptFailure, calls, quoted_line
from lessonbook.records import Experience, as_text

MAX_HINTS = 4
_CALL_FIRST = "Your first call must be {other}, not {tool}. When it is done, call {tool}."
_ON_AN_ERROR = (
    'Note: "{text}". Avoid this error.',
    'Problem: "{text}". Which other tool solves this problem? Call it first, before you do the task.',
    'Before you call {tool}, make sure to avoid this error: "{text}"',
)
_ON_A_NOTE = (
    '"{text}". Use this, and keep it simple.',
    'Your answer must use this fact: "{text}".',
    'Problem: "{text}". What must change to solve this problem? Do that.',
)
_WITHOUT_FEEDBACK = (
    "An earlier attempt was wrong. Read the task again, and do it another way. It was: {attempt}",
    "Earlier attempts were wrong. Check units, formats and conditions. The last was: {attempt}",
    "Earlier attempts were wrong. Look up what you have assumed before you act. The last was: {attempt}",
)


def hints(failed: Sequence[Experience], tools: Collection[str]) -> list[str]:
    """A hint for each kind of failure so far. One whose failure has not come back stays as it is."""
    latest: dict[str, str] = {}
    counts: Counter[str] = Counter()
    for run in failed:
        failure = AttemptFailure.of(run)
        latest[failure.key] = _hint(failure, run, counts[failure.key], tools)
        counts[failure.key] += 1
    return list(latest.values())[-MAX_HINTS:]


def _hint(failure: AttemptFailure, run: Experience, tried: int, tools: Collection[str]) -> str:
    """Returns the hint for a failure that `tried` hints have not fixed. `tools` are the agent's known tools."""
    tool = failure.step.tool if failure.step else ""
    other = _named_tool(failure, tools)
    templates: tuple[str, ...] = _ON_AN_ERROR if tool else _ON_A_NOTE
    if not failure.text:
        templates = _WITHOUT_FEEDBACK
    elif other:
        templates = (_CALL_FIRST, *templates[1:])
    attempt = calls(run.steps[-3:]) or quoted_line(as_text(run.output))
    return templates[tried % len(templates)].format(text=failure.text, tool=tool, other=other, attempt=attempt)


def _named_tool(failure: AttemptFailure, tools: Collection[str]) -> str | None:
    """Another of the agent's tools that the error names, in whatever words."""
    if failure.step is None:
        return None
    call = calls([failure.step])
    names = re.findall(r"\w+(?:[.-]\w+)*", failure.text, re.ASCII)
    return next((name for name in names if name in tools and name not in call), None)
