"""The values that a model has written into a check: they must be nobody's own, and must not go stale."""

import json
import re

from lessonbook.errors import UsageError
from lessonbook.records import Experience
from lessonbook.text.sentences import split_sentences

_LITERAL = re.compile(
    r""""(?:[^"\\]|\\.)*"|'(?:[^'\\]|\\.)*'|//.*|(?<![\w.])(?:\d+\.\d*[1-9]\d*|\d{3,})|(?<=\.)[^\W\d]+\d\w*"""
)
"""Text, a comment, a number that could be an id or an amount, or a field whose name could be an id."""
_ESCAPE = re.compile(r"\\+[A-Za-z]?")
_DATE = re.compile(r"""["']((\d{4})-\d\d-\d\d)""")


def literals(check: str) -> str:
    return _ESCAPE.sub(" ", " ".join(_LITERAL.findall(check)))


def tied_to_its_dates(check: str, run: Experience) -> str:
    """Makes a check with a fixed date hold only while the agent's instructions state the date that it came from.

    Replaying old runs cannot show that such a check will be wrong next week. Raises `UsageError` for any other date.
    """
    conditions = []
    for day, year in _DATE.findall(check):
        if day == run.timestamp.date().isoformat():
            raise UsageError(f"It has the day of a run, {day}, where it needs now.")
        around = re.compile(rf"(?:\S+ ){{0,4}}(?<!\S)\S*{year}\S*(?: \S+){{0,2}}")
        phrases = [phrase for sentence in split_sentences(run.instructions) for phrase in around.findall(sentence)]
        if not phrases:
            raise UsageError(f"It has a date that the agent's instructions do not state: {day}.")
        # The model may have spelled their date in another way, or counted from it.
        stating = [phrase for phrase in phrases if day in phrase] or phrases
        conditions += [f"seen({json.dumps(phrase, ensure_ascii=False)})" for phrase in stating]
    return " && ".join([*dict.fromkeys(conditions), f"({check})"]) if conditions else check
