"""Escapes text from users and tools, so that it cannot control a terminal."""

import json
import re

from lessonbook.text.clipping import clip, on_one_line

# Control characters other than the tab and the line feed, and those that reorder a line.
_CONTROL_CHARACTER = re.compile(r"[\x00-\x08\x0b-\x1f\x7f-\x9f\u2028-\u202e\u2066-\u2069\ud800-\udfff]")


def escape_controls(text: str) -> str:
    """Returns the text with each terminal control character escaped as in JSON."""
    return _CONTROL_CHARACTER.sub(lambda found: f"\\u{ord(found[0]):04x}", text.replace("\r\n", "\n"))


def one_line(text: str, max_length: int | None = None) -> str:
    line = on_one_line(text)
    return escape_controls(line if max_length is None else clip(line, max_length, whole_words=True))


def json_text(value: object) -> str:
    from pydantic_core import to_jsonable_python

    return escape_controls(json.dumps(to_jsonable_python(value, inf_nan_mode="null"), indent=2, ensure_ascii=False))
