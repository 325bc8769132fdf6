"""Text as the pieces that are quoted or hidden: words, codes and addresses, and in Chinese single characters."""

import re
from collections.abc import Callable, Iterator
from functools import lru_cache
from typing import NamedTuple

from lessonbook.text.clipping import GAP
from lessonbook.text.words import stem

HOME_FOLDER = re.compile(r"(?:^|[/\\])(?:home|Users)[/\\]")
"""It names somebody even if all runs have it, as they do on that person's machine."""

_UNSPACED = "\u3040-\u30ff\u3400-\u9fff\u0e00-\u0e7f"
_LETTERS = rf"(?:[^\W{_UNSPACED}]|[\u0300-\u036f\u0591-\u05c7\u064b-\u065f\u0900-\u0dff])+"  # With their vowel marks.
_TOKEN = re.compile(rf"(?P<unspaced>[{_UNSPACED}]+)|{_LETTERS}(?:[-.@/\\:+']{_LETTERS})*")
_ASCII_TOKEN = re.compile(r"\w+(?:[-.@/\\:+']\w+)*", re.A)
_UNSPACED_CHARACTER = re.compile(f"[{_UNSPACED}]")
_GAPS = re.compile(rf"""(["'`]?)[#$/~-]*{GAP}(?:[\s,#$/-]*{GAP})*\1""")


class Token(NamedTuple):
    text: str
    start: int
    terms: tuple[str, ...]
    """What it is looked up by: a word's stem, or the pairs that a character of unspaced text is part of."""

    @property
    def is_unspaced(self) -> bool:
        return bool(_UNSPACED_CHARACTER.match(self.text))


def is_personal_address(text: str) -> bool:
    return "@" in text or bool(HOME_FOLDER.search(text))


def tokens(text: str) -> Iterator[Token]:
    for found in _TOKEN.finditer(text):
        if found["unspaced"]:
            pairs = [found[0][at : at + 2] for at in range(max(1, len(found[0]) - 1))]
            for at, character in enumerate(found[0]):
                yield Token(character, found.start() + at, tuple(pairs[max(0, at - 1) : at + 1]))
        else:
            yield Token(found[0], found.start(), (stem(found[0].casefold().removesuffix("'s")),))


@lru_cache(256)
def terms(text: str) -> frozenset[str]:
    if text.isascii():  # The same, several times faster.
        return frozenset(stem(word.removesuffix("'s")) for word in set(_ASCII_TOKEN.findall(text.lower())))
    return frozenset(term for token in tokens(text) for term in token.terms)


def rewritten(text: str, replace: Callable[[Token], str]) -> str:
    """The text with each token replaced, and with neighbouring gaps joined."""
    parts, end = [], 0
    for token in tokens(text):
        parts += [text[end : token.start], replace(token)]
        end = token.start + len(token.text)
    return _GAPS.sub(GAP, "".join(parts) + text[end:])


def masked(text: str, is_kept: Callable[[Token], bool]) -> str:
    return rewritten(text, lambda token: token.text if is_kept(token) else GAP)
