"""Keeps users' text from acting on a terminal."""

import json
import re

from lessonbook.text.clipping import clip, on_one_line

# Control characters other than the tab and the line feed, and those that reorder a line.
_ACTIVE = re.compile(r"[\x00-\x08\x0b-\x1f\x7f-\x9f\u2028-\u202e\u2066-\u2069\ud800-\udfff]")


def inert(text: str) -> str:
    """The text with each character that a terminal would obey spelled out, as JSON spells it."""
    return _ACTIVE.sub(lambda found: f"\\u{ord(found[0]):04x}", text.replace("\r\n", "\n"))


def one_line(text: str, most: int | None = None) -> str:
    line = on_one_line(text)
    return inert(line if most is None else clip(line, most, whole_words=True))


def json_text(value: object) -> str:
    from pydantic_core import to_jsonable_python

    return inert(json.dumps(to_jsonable_python(value, inf_nan_mode="null"), indent=2, ensure_ascii=False))
