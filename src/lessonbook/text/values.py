"""Reads the values in a call's arguments and results, which often come as text."""

import ast
from collections.abc import Iterator
from typing import Any

import orjson

from lessonbook.records import as_text

MAX_DEPTH = 8
_MAX_PYTHON_CHARS = 65_536
"""Python's own parser is slow, so a longer `repr` stays text."""


def parsed(text: str) -> Any:
    """The value that was written as JSON, or as Python prints a dict or a list. None if it is neither."""
    try:
        if text.startswith(("{'", "[{'", "['")):
            return orjson.loads(as_text(ast.literal_eval(text))) if len(text) <= _MAX_PYTHON_CHARS else None
        return orjson.loads(text)
    except ValueError, SyntaxError, TypeError, MemoryError, RecursionError:
        return None


def decoded(value: Any) -> Any:
    """The object or list that a text spells, or else the value itself."""
    if isinstance(value, str) and value.lstrip()[:1] in ("{", "[") and (inner := parsed(value.strip())) is not None:
        return inner
    return value


def decoded_result(result: Any) -> Any:
    """Like `decoded`, and it also unwraps the one text block in which MCP returns a result."""
    match value := decoded(result):
        case {"content": [{"type": "text", "text": str(text)}]} | [{"type": "text", "text": str(text)}]:
            return decoded(text)
    return value


def leaves(value: Any, *, with_keys: bool = False, depth: int = MAX_DEPTH) -> Iterator[Any]:
    """The strings, numbers and booleans inside a JSON value."""
    if not isinstance(value, dict | list):
        yield value
    elif depth:
        yield from value if with_keys and isinstance(value, dict) else ()
        for item in value.values() if isinstance(value, dict) else value:
            yield from leaves(item, with_keys=with_keys, depth=depth - 1)


def scalar_text(value: Any) -> str:
    if isinstance(value, str):
        return value
    return str(int(value)) if isinstance(value, float) and value.is_integer() else as_text(value)


def significant_digits(number: str) -> str:
    """The digits that 12.50 and 1250 have in common."""
    return number.replace(".", "").strip("0")
