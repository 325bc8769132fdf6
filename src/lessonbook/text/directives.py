"""Finds the sentences in which a user says how work is to be done, such as "never commit straight to main"."""

import re
from collections.abc import Iterator
from typing import NamedTuple

from lessonbook.text.sentences import split_sentences
from lessonbook.text.words import all_words, words

MAX_MESSAGE_CHARS = 1000
"""A longer message is a task, or something pasted."""
MAX_SENTENCE_CHARS = 200
_SHARED = 0.6

_OPENING = re.compile(
    r"(?:(?:no|nope|wait|hey|ugh|hmm|oh|ok|okay|again|also|and|but|actually|please|remember(?: to)?|stop(?=\s*[,!:–—-])"
    r"|from now on|in (?:the )?future|next time|as i said|i (?:already )?(?:said|told you)(?: to| that)?)\b"
    r"|不对|不是这样|请|记住|以后|我说过了?)[\s,:;!–—，：-]*",
    re.I,
)
_DIRECTIVE = re.compile(
    r"(?:(?:we|you) )?(?:(?:should|must) )?(?:never|always|don['’]?t|do not|not to|shouldn['’]t|avoid|stop \w+ing)\b"
    r"|(?:we|you) (?:should|must) not\b|we (?:only )?use\b"
    r"|(?:use|run|put|write|keep|prefer|commit|call)\b.*\b(?:instead|rather than|not|never|always)\b"
    r"|.{0,12}(?:不要|不许|禁止|别再|永远|一律|而不是)",
    re.I,
)
_NO_RULE = re.compile(
    r"\?$|？$|\b(?:never ?mind|don['’]?t (?:worry|know|think|care|bother)|yet|for now|this time)\b", re.I
)
_CLAUSE = re.compile(
    r"[,;:，；]| [–—-] |\b(?:but|and (?=use\b|always\b))|(?=\b(?:instead of|rather than)\b|而不是)", re.I
)
_NEGATION = re.compile(
    r"\b(?:never|don['’]?t|not|shouldn['’]t|avoid|stop|instead of|rather than)\b|不要|不许|禁止|别再|而不是", re.I
)
_FORGET = re.compile(r"\b(?:don['’]?t|do not|never) forget\b", re.I)
_FILLER = frozenset(
    words(
        """always use using instead rather again ever directly straight anymore repo repository project code thing one
        other like way make want need keep change touch anything something else file"""
    )
)


class Directive(NamedTuple):
    text: str
    points: frozenset[tuple[bool, str]]
    """Its telling words, each with whether it is wanted or ruled out."""

    def agrees_with(self, other: Directive) -> bool:
        shared = len(self.points & other.points)
        if any((not is_wanted, word) in other.points - self.points for is_wanted, word in self.points - other.points):
            return False
        is_most = shared >= max(2, _SHARED * min(len(self.points), len(other.points)))
        return is_most or self.points == other.points


def directives(message: str) -> Iterator[Directive]:
    for sentence in split_sentences(message) if len(message) <= MAX_MESSAGE_CHARS else ():
        while opening := _OPENING.match(sentence):
            sentence = sentence[opening.end() :]
        if len(sentence) <= MAX_SENTENCE_CHARS and _DIRECTIVE.match(sentence) and not _NO_RULE.search(sentence):
            found = as_directive(re.sub(r"(?i)^not to\b", "do not", sentence))
            if found.points and len(all_words(sentence)) >= 3:
                yield found


def as_directive(sentence: str) -> Directive:
    points: set[tuple[bool, str]] = set()
    for clause in _CLAUSE.split(_FORGET.sub("", sentence)):
        wanted, *ruled_out = _NEGATION.split(clause)
        points |= {(True, word) for word in words(wanted)} | {(False, word) for word in words(" ".join(ruled_out))}
    text = sentence.rstrip(".!。！ ")
    return Directive(text[:1].upper() + text[1:], frozenset(point for point in points if point[1] not in _FILLER))
