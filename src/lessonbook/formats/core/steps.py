"""Steps that are written as one record, with the result beside the call."""

import re
from collections.abc import Mapping
from typing import Any

from lessonbook.formats.core.dialects import ARGUMENTS, CONTENTS, ERRORS, first
from lessonbook.formats.core.fields import plain
from lessonbook.text.tool_errors import is_no_error

_NAMES = {
    field: [plain(owner + name) for owner in ("tool", "function", "call", "action", "") for name in names]
    for field, names in {
        "arguments": ARGUMENTS,
        "content": CONTENTS,
        "error": ERRORS,
        "is_error": ["is_error"],
        "exit_code": ["exit_code"],
    }.items()
}
"""The names of a step's fields, the surest first: beside `tool_input`, `input` may be the run's task."""
_BESIDE_CONTENT = re.compile(
    r"(?:id|name|tool|function|type|status|success|time|timestamp|edat|date|duration|ms|step|task|answer|meta(?:data)?)$"
)


def as_call(step: Mapping[str, Any]) -> dict[str, Any]:
    """The step with its fields under the names that calls and results have in messages."""
    keys = {plain(name): value for name, value in step.items()}
    found = {field: first(keys, names) for field, names in _NAMES.items()}
    errors = {name: keys[plain(name)] for name in ERRORS if plain(name) in keys}
    if "isError" in step:  # It keeps the meaning that it has in MCP.
        del found["is_error"]
    return {**step, **errors, **{field: value for field, value in found.items() if value is not None}}


def content_fields(step: Mapping[str, Any]) -> set[str]:
    """The fields that may hold the step's arguments, result or error."""
    held = (name for name, value in step.items() if isinstance(value, str | dict | list) and not is_no_error(value))
    return {name for name in map(plain, held) if not _BESIDE_CONTENT.search(name)}
