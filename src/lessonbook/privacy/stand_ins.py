"""Rewrites a worked example so that it holds constants and made-up values only."""

import calendar
import re
from itertools import count
from string import ascii_lowercase
from typing import Any

from lessonbook.privacy.provenance import Provenance
from lessonbook.privacy.sources import RunSources
from lessonbook.privacy.tokens import Token, rewritten, terms
from lessonbook.records import Example, Experience, Step, as_text
from lessonbook.text.clipping import GAP
from lessonbook.text.values import leaves, scalar_text, significant_digits

MAX_VALUE_WORDS = 4
"""An argument of more words is prose, which is not carried from the task into the call."""

_PIECE = re.compile(r"\d+(?:\.\d+)?|[^\W\d_]+")
_CAPITALISED = re.compile(r"(?<=[\w,:] )[A-Z][a-z]+\b")
_MEASURE = re.compile(r"(\d+)[A-Za-z]{1,4}")
_DATE = re.compile(r"\d{4}[-/.]\d\d?[-/.]\d\d?|\d\d?[-/.]\d\d?[-/.]\d{4}")
_MONTHS = {name: number for names in (calendar.month_name, calendar.month_abbr) for number, name in enumerate(names)}


def with_stand_ins(example: Example, provenance: Provenance, lesson: str) -> Example:
    """A value that the calls use gets a stand-in, the same wherever it stands. Other words of the user become gaps.

    What the lesson quotes stays as it is.
    """
    stand_ins = _StandIns(example, provenance, lesson)
    stand_ins.value([step.arguments for step in example.steps])  # So that a date's month is known before the task.
    steps = [
        Step(tool=step.tool, arguments=stand_ins.value(step.arguments), result=_if_whole(stand_ins.value(step.result)))
        for step in example.steps
    ]
    return Example(task=stand_ins.text(example.task), steps=steps, output=_if_whole(stand_ins.value(example.output)))


def _if_whole(value: Any) -> Any:
    """A reply with gaps is left out, since a model would take to writing them."""
    return None if isinstance(value, str) and GAP in value else value


class _StandIns:
    def __init__(self, example: Example, provenance: Provenance, lesson: str) -> None:
        self._provenance, self._quoted = provenance, terms(lesson)
        values = [scalar_text(value) for step in example.steps for value in leaves(step.arguments)]
        self._used = terms("\n".join(value for value in values if len(value.split()) <= MAX_VALUE_WORDS))
        self._taken = set(RunSources(Experience(input=example.task, steps=example.steps)).everything)
        # A name may be spelled like a constant, as Bill and May are.
        self._names = set(_CAPITALISED.findall(example.task)) - set(_CAPITALISED.findall(lesson))
        # "720p" only names the constant hd_720, and with a stand-in the example would no longer show that.
        self._in_constants = {part for term in self._used & self._quoted for part in re.findall(r"(?<=\D)\d+", term)}
        self._chosen: dict[str, str] = {}
        self._days: dict[int, int] = {}

    def value(self, value: Any) -> Any:
        if isinstance(value, dict):
            return {self.text(str(name)): self.value(item) for name, item in value.items()}
        if isinstance(value, list):
            return [self.value(item) for item in value]
        if isinstance(value, bool) or value is None:
            return value
        if isinstance(value, int | float):
            return type(value)(self.text(f"{value:f}".rstrip("0").rstrip(".") if type(value) is float else str(value)))
        return self.text(as_text(value))

    def text(self, text: str) -> str:
        return rewritten(text, self._token)

    def _token(self, token: Token) -> str:
        text = token.text
        if month := self._days.get(_MONTHS.get(text, 0)):
            return (calendar.month_name if text in calendar.month_name else calendar.month_abbr)[month]
        if text.isdecimal() and len(text) < 3 and int(text) in self._days:
            return self._date_part(text)
        if (measure := _MEASURE.fullmatch(text)) and measure[1] in self._in_constants:
            return text
        is_constant = not self._quoted.isdisjoint(token.terms) or self._provenance.is_constant(token)
        if is_constant and text not in self._names and significant_digits(text) not in self._chosen:
            return text
        if _DATE.fullmatch(text):
            return re.sub(r"\d+", lambda part: self._date_part(part[0]), text)
        if self._used.isdisjoint(token.terms) and not any(map(str.isdecimal, text)):
            return GAP
        return "某" if token.is_unspaced else _PIECE.sub(self._piece, text)

    def _piece(self, found: re.Match[str]) -> str:
        piece = found[0]
        if piece[0].isdecimal():  # 12.50 and 1250 get the same digits, so that an amount in cents still adds up.
            digits = iter(self._choose(significant_digits(piece), "123456789"))
            start, end = len(piece) - len(piece.lstrip("0.")), len(piece.rstrip("0."))
            return "".join(next(digits) if start <= at < end and c != "." else c for at, c in enumerate(piece))
        is_prefix = found.start() == 0 and len(piece) <= 4 and re.match(r"[-_]?\d", found.string[found.end() :])
        if (is_prefix and self._provenance.is_common_prefix(piece)) or self._provenance.is_named(
            Token(piece, 0, tuple(terms(piece)))
        ):
            return piece
        letters = self._choose(piece.lower()[: len(piece)], ascii_lowercase)
        return "".join(new.upper() if old.isupper() else new for old, new in zip(piece, letters, strict=False))

    def _choose(self, original: str, alphabet: str) -> str:
        if original not in self._chosen:
            for start in count(len(self._chosen)):
                new = "".join(alphabet[(start + at) % len(alphabet)] for at in range(len(original)))
                is_exhausted = start > len(self._chosen) + len(alphabet)
                if not original or (new != original and (new not in self._taken or is_exhausted)):
                    self._chosen[original] = new
                    self._taken.add(new)
                    break
        return self._chosen[original]

    def _date_part(self, part: str) -> str:
        if (number := int(part)) > 31:
            return "2001"
        choices = range(1, 13) if number <= 12 else range(13, 29)
        new = next((n for n in choices if n != number and n not in self._days.values()), choices[0])
        return str(self._days.setdefault(number, new)).zfill(len(part))
