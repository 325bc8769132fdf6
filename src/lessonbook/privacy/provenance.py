"""Which words of some runs are constants, and which may be somebody's own."""

import builtins
import errno
import os
import re
from collections import defaultdict
from collections.abc import Iterable
from functools import cache, cached_property
from http import HTTPStatus
from typing import Literal

from lessonbook.privacy.people import IDENTIFYING, People
from lessonbook.privacy.sources import RunSources, with_parts
from lessonbook.privacy.states import STATE, is_one_of_few
from lessonbook.privacy.tokens import HOME_FOLDER, Token, is_personal_address, masked, terms, tokens
from lessonbook.records import MIN_GROUPS, Experience
from lessonbook.text.words import STOP_WORDS

Source = Literal["named", "errors", "chosen", "values", "prefixes", "everything"]
"""A part of `RunSources`."""

MAX_COMMAND_CHARS = 80
_UNQUOTABLE = re.compile(r"[`\n]|\[redacted:|\w@[\w-]+\.[a-z]|://(?!localhost\b|127\.0\.0\.1\b)")
_NOT_A_PLAIN_WORD = re.compile(r"[\d@/\\_.]")


class Provenance:
    """A constant is a tool's name, or is alike for three different people in their instructions, the names of their
    fields, their errors, or the arguments that the agent chose itself. What a user typed or a record held is none.

    `sample` is the runs that a text is about, and some others.
    """

    def __init__(self, sample: Iterable[Experience], cache: dict[int, RunSources] | None = None) -> None:
        """Samples that overlap may share a `cache`, so that each run is read once."""
        self._sources = {} if cache is None else cache
        self._sample = list(dict.fromkeys(map(self.sources, sample)))
        self._people = People(self._sample)
        self._alike: dict[tuple[str, Source], bool] = {}

    def count_people(self, runs: Iterable[Experience]) -> int:
        """Up to three."""
        return self._people.count(map(self.sources, runs))

    def are_several_people(self, runs: Iterable[Experience]) -> bool:
        return self.count_people(runs) >= MIN_GROUPS

    def sources(self, run: Experience) -> RunSources:
        if id(run) not in self._sources:
            self._sources[id(run)] = RunSources(run)  # It keeps the run, and so its id.
        return self._sources[id(run)]

    def is_named(self, token: Token) -> bool:
        """Whether the word is the language's, the system's or the developer's."""
        return any(term in self._fixed or self._is_alike(term, "named") for term in token.terms)

    def is_constant(self, token: Token) -> bool:
        if is_personal_address(token.text):
            return self.is_named(token)
        is_the_tools = (self._is_alike(term, source) for term in token.terms for source in ("errors", "chosen"))
        return self.is_named(token) or any(is_the_tools)

    def is_common_command(self, text: str, runs: Iterable[Experience]) -> bool:
        """Whether a part of a shell command, which these runs have alike, is nobody's own."""
        if len(text) > MAX_COMMAND_CHARS or _UNQUOTABLE.search(text) or HOME_FOLDER.search(text):
            return False
        sources, words = list(map(self.sources, runs)), terms(text) - self._fixed
        return all(
            self._people.count(one for one in sources if not one.is_own(term)) >= MIN_GROUPS for term in words or [""]
        )

    def is_common_prefix(self, letters: str) -> bool:
        return self._is_alike(letters.casefold(), "prefixes")

    def constant_part(self, text: str) -> str:
        """Text from a run, such as an error, with a gap for each word that is no constant."""
        return masked(text, self.is_constant)

    def is_private(self, token: Token) -> bool:
        """Whether a word of prose about the runs is surely a value from one of them, and no constant."""
        having = [one for one in self._sample if not one.everything.isdisjoint(token.terms)]
        if self.is_constant(token) or self._is_state(token) or not (having or "@" in token.text):
            return False
        if _NOT_A_PLAIN_WORD.search(token.text):
            return bool(IDENTIFYING.search(token.text)) or not self._is_shared(token)
        # A word of a value may be an ordinary word too, as "street" is.
        is_value = any(not one.values.isdisjoint(token.terms) for one in having)
        is_name = token.text.istitle() and any(not one.capitalised.isdisjoint(token.terms) for one in having)
        return (is_value or is_name) and not self._is_ordinary(token)

    def is_doubtful(self, token: Token) -> bool:
        """Whether a word of prose is in the runs of only one or two people, and so may have been taken from them."""
        is_present = any(not one.foreign.isdisjoint(token.terms) for one in self._sample)
        return is_present and not self._is_shared(token) and not self.is_constant(token)

    def without_values(self, prose: str) -> str:
        """Prose about the runs, with a gap for each value from them. A made-up value would make a rule wrong."""
        return masked(prose, lambda token: not self.is_private(token))

    def without_names(self, prose: str) -> str:
        """Like `without_values`, for a draft that only reviewers see. Plain words stay, as more runs may clear them."""
        return masked(
            prose, lambda token: (token.text.isalpha() and token.text.islower()) or not self.is_private(token)
        )

    def without_doubts(self, prose: str) -> str:
        return masked(prose, lambda token: not self.is_private(token) and not self.is_doubtful(token))

    def has_doubts(self, prose: str) -> bool:
        return any(self.is_private(token) or self.is_doubtful(token) for token in tokens(prose))

    def _is_state(self, token: Token) -> bool:
        """A rule may name it. An example may not, since there it would be somebody's, as a diagnosis is."""
        return any(term in self._states and self._is_alike(term, "values") for term in token.terms)

    def _is_shared(self, token: Token) -> bool:
        return any(self._is_alike(term, "everything") for term in token.terms)

    def _is_ordinary(self, token: Token) -> bool:
        """Whether three people have it in runs in which it is no value, and written as no name is."""
        having = (
            one
            for one in self._sample
            if one.values.isdisjoint(token.terms)
            and not one.everything.isdisjoint(token.terms)
            and not re.search(rf"\w,? {re.escape(token.text.title())}\b", one.typed * token.text.isascii())
        )
        return self._people.count(having) >= MIN_GROUPS

    def _is_alike(self, term: str, source: Source) -> bool:
        if (term, source) not in self._alike:
            having = (one for one in self._sample if term in getattr(one, source) and self._counts(one, term, source))
            self._alike[term, source] = self._people.count(having) >= MIN_GROUPS
        return self._alike[term, source]

    def _counts(self, one: RunSources, term: str, source: Source) -> bool:
        """A developer's runs count as several people's, but not for a word that the developer brought to them."""
        if not self._people.is_developers(one):
            return True
        if source == "everything":
            return term not in one.personal and not (IDENTIFYING.search(term) and one.is_own(term))
        if not one.is_own(term) or (source == "named" and term in one.declared):
            return True
        # An error has plain words of its own, which the developer may have used too.
        is_name = term in one.personal or IDENTIFYING.search(term) or term in one.given_names
        return source == "errors" and not is_name and term not in one.sent_in_vain

    @cached_property
    def _states(self) -> frozenset[str]:
        """The words of the records' fields that take one of a few values, as "shipped" is."""
        held: defaultdict[str, list[str]] = defaultdict(list)
        for one in self._sample:
            for name, value in {field for field in one.records if isinstance(field[1], str)}:
                held[name].append(value)
        few = (set(values) for values in held.values() if is_one_of_few(set(values), len(values)))
        return terms("\n".join(value for values in few for value in values if STATE.fullmatch(value)))

    @cached_property
    def _fixed(self) -> frozenset[str]:
        return _system_terms() | with_parts({step.tool for one in self._sample for step in one.run.steps})


@cache
def _system_terms() -> frozenset[str]:
    """The words of the errors that Python, the operating system and HTTP define, and the language's function words."""
    exceptions = {name for name in dir(builtins) if name.endswith(("Error", "Exception"))}
    statuses = [f"{status.value} {status.phrase}" for status in HTTPStatus if status >= HTTPStatus.BAD_REQUEST]
    return with_parts(exceptions) | terms("\n".join([*STOP_WORDS, *statuses, *map(os.strerror, errno.errorcode)]))
