"""Steps that are written as one record, with the result beside the call, and leaving steps out of a run."""

import re
from collections.abc import Mapping
from itertools import accumulate, compress
from typing import Any

from lessonbook.formats.core.dialects import ARGUMENTS, CONTENTS, ERRORS, first
from lessonbook.formats.core.fields import normalize_name
from lessonbook.records import Experience
from lessonbook.text.tool_errors import is_no_error

_NAMES = {
    field: [normalize_name(owner + name) for owner in ("tool", "function", "call", "action", "") for name in names]
    for field, names in {
        "arguments": ARGUMENTS,
        "content": CONTENTS,
        "error": ERRORS,
        "is_error": ["is_error"],
        "exit_code": ["exit_code"],
    }.items()
}
"""The candidate names of each field, most specific first: next to `tool_input`, `input` may be the run's task."""
_NOT_CONTENT = re.compile(
    r"(?:id|name|tool|function|type|status|success|time|timestamp|edat|date|duration|ms|step|task|answer|meta(?:data)?)$"
)


def as_call(step: Mapping[str, Any]) -> dict[str, Any]:
    """The step with its fields under the names that calls and results have in messages."""
    keys = {normalize_name(name): value for name, value in step.items()}
    found = {field: first(keys, names) for field, names in _NAMES.items()}
    errors = {name: keys[normalize_name(name)] for name in ERRORS if normalize_name(name) in keys}
    if "isError" in step:  # It keeps the meaning that it has in MCP.
        del found["is_error"]
    return {**step, **errors, **{field: value for field, value in found.items() if value is not None}}


def with_only_steps(run: Experience, kept: list[bool]) -> Experience:
    before = [0, *accumulate(kept)]
    turns = [turn.model_copy(update={"after": before[min(turn.after, len(kept))]}) for turn in run.turns]
    return run.model_copy(update={"steps": list(compress(run.steps, kept)), "turns": turns})


def content_fields(step: Mapping[str, Any]) -> set[str]:
    """The fields that may hold the step's arguments, result or error."""
    held = (name for name, value in step.items() if isinstance(value, str | dict | list) and not is_no_error(value))
    return {name for name in map(normalize_name, held) if not _NOT_CONTENT.search(name)}
