"""Tells whether runs come from different people. Three runs, or three tickets, may be one person's."""

import re
from collections import Counter, defaultdict
from collections.abc import Iterable, Iterator
from functools import cached_property

from lessonbook.privacy.sources import RunSources, short_values
from lessonbook.privacy.tokens import Token, terms, tokens
from lessonbook.records import MIN_GROUPS
from lessonbook.records.lessons import is_in_project
from lessonbook.text.words import STOP_WORDS, is_chinese

MAX_GROUPS_OF_ONE_PERSON = 30
"""A full name, an id or an address that more groups have belongs to the place, and not to a person."""
MAX_GROUPS_WITH_ONE_WORD = 12
"""The same for a single word, which may as well be a product's name."""
MIN_VARIETY = 4
"""With this many different values, a field or a place in a sentence holds data."""

IDENTIFYING = re.compile(r"@|\d{5}|[^\W\d][-_]?\d{3}|\d{3}[-_]?[^\W\d]|\w[/\\]\w")
_SHARED_BY_CHANCE = re.compile(r".{0,3}|\d{4}-\d\d-\d\d.*|[\d.,]{0,4}|\d+\.\d\d?|[1-9]\d?0+", re.A)
"""Dates, amounts and short codes."""

_ADDRESS = re.compile(r"\w@\w|^\d{1,5},? [^\W\d]+ [^\W\d]")
_PERSON = re.compile(r"(?:user|customer|member|patient|holder|requester)(?:_?name)?|full_?name", re.I)
_IN_SENTENCE = re.compile(r"[^\s.!?] *$")
_NUMBERED = re.compile(r"(?<![\w.-])\d{1,4} $")
_INTRODUCED = re.compile(r"(?:this is|name is|i am|i'm) $", re.I)
_NOUN_PHRASE = re.compile(r"\b(?:the|an?|my|our|your|its|these|those|to|as|in|at|by|please) (\w+(?: \w+)?)")


class People:
    """Two runs are one person's if they share a `user`. Without one, if they share a group or an account.

    If they name no account either, a rare value that both have is enough. A developer's runs count by group: what
    their tasks have alike is the project's, unless the developer gave it.
    """

    def __init__(self, sample: list[RunSources]) -> None:
        self._sample = sample
        self._marks: dict[RunSources, frozenset[str]] = {}

    def count(self, runs: Iterable[RunSources]) -> int:
        """Up to `MIN_GROUPS`, the number of runs of which no two can be one person's. It errs on the low side."""
        different: list[RunSources] = []
        for one in runs:
            if not any(self._may_be_one(one, other) for other in different):
                different.append(one)
                if len(different) == MIN_GROUPS:
                    break
        return len(different)

    def is_developers(self, one: RunSources) -> bool:
        """Whether the run is work on a project: it names one, or it uses a shell where the runs name no second user."""
        return is_in_project(one.run.context) or (self._has_one_user and bool(one.scripts))

    @cached_property
    def _has_one_user(self) -> bool:
        return len({one.run.user for one in self._sample}) == 1

    def _may_be_one(self, one: RunSources, other: RunSources) -> bool:
        if self.is_developers(one) and self.is_developers(other) and not (one.accounts and other.accounts):
            return one.run.group_key == other.run.group_key and one.run.user == other.run.user
        if one.run.user and other.run.user:
            return one.run.user == other.run.user
        if one.run.group_key == other.run.group_key:
            return True
        if fields := one.accounts.keys() & other.accounts.keys():
            return any(one.accounts[name] & other.accounts[name] for name in fields)
        return any(not self._is_everybodys(mark) for mark in self._marks_of(one) & self._marks_of(other))

    def _is_everybodys(self, mark: str) -> bool:
        is_telling = " " in mark or IDENTIFYING.search(mark)
        return self._groups_having[mark] > (MAX_GROUPS_OF_ONE_PERSON if is_telling else MAX_GROUPS_WITH_ONE_WORD)

    @cached_property
    def _groups_having(self) -> Counter[str]:
        marks: defaultdict[str, set[str]] = defaultdict(set)
        for one in self._sample:
            marks[one.run.group_key] |= self._marks_of(one)
        return Counter(mark for some in marks.values() for mark in some)

    def _marks_of(self, one: RunSources) -> frozenset[str]:
        if one not in self._marks:
            marks = (*self._passed_on(one), *self._typed(one), *_held(one), *self._in_its_context(one))
            self._marks[one] = frozenset(
                mark for mark in marks if not _SHARED_BY_CHANCE.fullmatch(mark) or not mark.isascii() or mark.isalpha()
            )
        return self._marks[one]

    def _passed_on(self, one: RunSources) -> Iterator[str]:
        """The ids, names and addresses that the agent had from the user or a record."""
        typed = one.typed.casefold()
        for name, value in one.arguments:
            for text in short_values([(name, value)]):
                is_data = IDENTIFYING.search(text) or len(self._values_by_field[name]) >= MIN_VARIETY
                if _ADDRESS.search(text) or (is_data and len(text) > 3 and (text in typed or text in one.held)):
                    yield text
        yield from (name for name in map(str.casefold, one.odd_names) if name in typed or name in one.held)

    def _in_its_context(self, one: RunSources) -> Iterator[str]:
        """A setting that all runs share, such as "production", is nobody's."""
        for field in one.context:
            varies = len(self._values_by_field[field[0]]) > 1
            for text in short_values([field]):
                if len(text) > 3 and (varies or IDENTIFYING.search(text) or _PERSON.fullmatch(field[0])):
                    yield text

    def _typed(self, one: RunSources) -> Iterator[str]:
        """The words of the user that may be a name, an address or an id."""
        first = ""
        for before, token in _in_context(one.typed):
            term, previous = token.terms[-1], one.typed[max(0, token.start - 40) : token.start]
            is_declared = not one.declared.isdisjoint(token.terms) and not _INTRODUCED.search(previous)
            if token.text.casefold().partition("'")[0] in STOP_WORDS or is_declared:
                first = ""
            elif IDENTIFYING.search(token.text):
                yield term
            elif first:  # "Road" and a surname are shared more widely than what comes before them.
                yield f"{first} {term}"
                first = term * (token.text.istitle() or _is_repeated_name(token, one))
            elif _NUMBERED.search(previous) and not token.is_unspaced:
                first = term
            elif _IN_SENTENCE.search(previous) or token.is_unspaced:
                varies = len(self._words_after[before]) >= MIN_VARIETY
                is_name = _is_repeated_name(token, one) and term not in self._nouns
                if token.text.istitle() or is_name or _INTRODUCED.search(previous) or (varies and term in one.errors):
                    yield term
                    first = term
                elif varies and term not in self._nouns:  # Many ask the same, so it counts only with the next word.
                    first = term

    @cached_property
    def _nouns(self) -> set[str]:
        """What somebody wrote where no name would stand, as in "the magazine"."""
        return {term for one in self._sample for phrase in _NOUN_PHRASE.findall(one.typed) for term in terms(phrase)}

    @cached_property
    def _values_by_field(self) -> defaultdict[str, set[str]]:
        found: defaultdict[str, set[str]] = defaultdict(set)
        for one in self._sample:
            for field in (*one.arguments, *one.context):
                found[field[0]].update(short_values([field]))
        return found

    @cached_property
    def _words_after(self) -> defaultdict[tuple[str, ...], set[str]]:
        found: defaultdict[tuple[str, ...], set[str]] = defaultdict(set)
        for one in self._sample:
            for before, token in _in_context(one.typed):
                found[before].update(token.terms[-1:] if before else ())
        return found


def _held(one: RunSources) -> Iterator[str]:
    """The values of its records that are an address or a person's name, or look like a name and are in an error."""
    errors = one.error_text.casefold()
    for name, value in one.records:
        for text in short_values([(name, value)]):
            is_name = isinstance(value, str) and not (value.isascii() and (value.islower() or value.isupper()))
            if _ADDRESS.search(text) or _PERSON.fullmatch(name) or (is_name and text in errors and text[:1].isalpha()):
                yield text


def _is_repeated_name(token: Token, one: RunSources) -> bool:
    """Whether a tool's error repeats the word. In a Chinese error any word may be, so there it shows nothing."""
    return not one.errors.isdisjoint(token.terms) and not (token.is_unspaced and is_chinese(one.error_text))


def _in_context(text: str) -> Iterator[tuple[tuple[str, ...], Token]]:
    """Each token after the two before it, in which all numbers are alike. The first two have nothing before them."""
    before: tuple[str, ...] = ()
    for token in tokens(text):
        yield before if len(before) == 2 else (), token
        before = (*before[-1:], "0" if any(map(str.isdigit, token.text)) else token.text.casefold())
