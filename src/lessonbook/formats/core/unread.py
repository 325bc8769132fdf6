"""Notices fields that look like outcomes in runs that got none, so that the import can name them."""

import re
from collections import Counter
from collections.abc import Iterator, Mapping
from typing import Any

from lessonbook.formats.core.fields import normalize_name
from lessonbook.text.plurals import counted

_OUTCOME = re.compile(
    r"(?:is|was|has)?(?:grade|rating|stars|csat|thumbs\w*|accuracy|outcome|verdict)"
    r"|\w*(?:success|succeeded|passed|resolved|correct|correctness|score|reward)s?"
)
_NOT_ABOUT_THE_RUN = frozenset({"messages", "request", "response", "config", "input", "output"})
_MAX_NAMED = 3


class UnreadOutcomes:
    def __init__(self) -> None:
        self._runs: Counter[str] = Counter()

    def note(self, record: Mapping[str, Any]) -> None:
        """Looks through the record of a run that has no outcome."""
        self._runs.update(_paths(record, depth=3))

    def note_name(self, name: str) -> None:
        self._runs[name] += 1

    def warnings(self) -> Iterator[str]:
        if found := self._runs.most_common(_MAX_NAMED):
            names = ", ".join(repr(name[:60]) for name, _ in found)
            yield (
                f"no outcome was read for {counted(found[0][1], 'run')} with {names}; "
                "if that says how a run went, give it as --outcome-field"
            )


def _paths(record: Mapping[str, Any], depth: int, is_inside: bool = False) -> Iterator[str]:
    for key, value in record.items():
        name = normalize_name(key[:60])
        is_outcome = is_inside or bool(_OUTCOME.fullmatch(name))
        if isinstance(value, dict):
            if depth > 1 and name not in _NOT_ABOUT_THE_RUN:
                yield from (f"{key}.{path}" for path in _paths(value, depth - 1, is_outcome))
        elif is_outcome and (isinstance(value, int | float) or (isinstance(value, str) and _is_verdict(value))):
            yield key


def _is_verdict(text: str) -> bool:
    return 0 < len(text) < 20 and text.lower() not in ("none", "null", "n/a", "unknown", "pending", "-")
