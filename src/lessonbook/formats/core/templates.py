"""Separates a task from the template that a harness wraps around every task."""

import re
from collections.abc import Iterable

_PLACEHOLDER = re.compile(r"\{[{%#]|\{\w+\}")


def filled_in(text: str, templates: Iterable[object], field: str) -> tuple[str, str]:
    """Returns what stands for `field` in the first template that fits, and the text after it. Else `text` and ""."""
    for template in templates:
        parts = re.split(rf"\{{\{{?\s*{field}\s*\}}\}}?", template, maxsplit=1) if isinstance(template, str) else ()
        if len(parts) < 2:
            continue
        before, after = (
            _PLACEHOLDER.split(parts[0])[-1].rpartition("}")[2].strip(),
            _PLACEHOLDER.split(parts[1])[0].strip(),
        )
        start, end = text.find(before), text.rfind(after) if after else len(text)
        if start >= 0 and (value := text[start + len(before) : max(end, 0)].strip()):
            return value, text[end:].strip()
    return text, ""
