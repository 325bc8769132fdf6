"""Decides whether two lessons say the same thing.

Embeddings rate a lesson and its opposite as nearly equal, so the words decide. A wrong merge loses a lesson, while a
missed one only costs a line of prompt, so doubtful pairs are not duplicates.
"""

import re
import unicodedata
from collections import defaultdict
from collections.abc import Callable
from dataclasses import dataclass
from functools import lru_cache
from itertools import accumulate

from lessonbook.recall import phrasing
from lessonbook.recall.embedding import Vectors
from lessonbook.text.words import stem

_TOKEN = re.compile(
    r"(?<![\w-])--?\w[\w-]*|[A-Za-z0-9_]+(?:(?:[./:@]|(?<=\d)[,-]|-(?=\d))[A-Za-z0-9_]+)*|[^\s\"'`“”‘’()\[\]「」-]"
)
_LITERAL = re.compile(r"^-|[\d_./:@]|[a-z][A-Z]")
_MAX_LEFTOVER = 2
_MAX_LENGTH = 2000


@dataclass(frozen=True)
class Statement:
    """A lesson reduced to its terms and their roles, without its phrasing."""

    sequence: tuple[str, ...]
    """Its terms and the prepositions between them, in order of first use."""
    roles: dict[str, set[str]]
    """The roles of each term: "yes" or "no" (negated), and perhaps "early" or "late" (order) and "if" (condition)."""
    spellings: dict[str, str]
    rigid: frozenset[str]
    """The terms that have no synonym: numbers, identifiers, names, units and words with an opposite."""
    has_pronoun: bool

    def having(self, role: str) -> set[str]:
        return {term for term, roles in self.roles.items() if role in roles}


@lru_cache(maxsize=1024)
def parse(text: str) -> Statement:
    tokens = _TOKEN.findall(phrasing.simplify(unicodedata.normalize("NFKC", text[:_MAX_LENGTH])))
    sequence, spellings, rigid = [], {}, set()
    roles: dict[str, set[str]] = defaultdict(set)
    for position, (token, role) in enumerate(zip(tokens, _roles([token.lower() for token in tokens]), strict=True)):
        word = token.lower()
        previous, following = tokens[position - 1] if position else ".", tokens[position + 1 : position + 2] or ["."]
        named = token != word and previous not in ".!:;"
        a_name = (following == ["tool"] and previous == "the") or (named and len(token) == 1 and token != "I")
        if word in phrasing.PIVOTS and following[0] not in phrasing.BREAKS:
            sequence.append(word)
        elif role and (a_name or stem(word) not in phrasing.FILLERS):
            literal = a_name or _LITERAL.search(token) or not word.isalpha() or not word.isascii()
            term = token if token[0] == "-" else stem(word)
            term = term if literal or token.isupper() else phrasing.SYNONYMS.get(term, term)
            sequence.append(term)
            roles[term] |= role
            spellings[term] = word
            if literal or named or term in phrasing.RIGID:
                rigid.add(term)
    return Statement(
        tuple(dict.fromkeys(sequence)), dict(roles), spellings, frozenset(rigid), "it" in tokens or "them" in tokens
    )


def _roles(words: list[str]) -> list[set[str]]:
    """Returns the roles of each word. A marker such as "not" or "before" has none, and only gives them to others."""
    roles: list[set[str]] = []
    phases: list[str] = []
    clause, negated, conditional, phase = 0, False, False, ""
    for position, word in enumerate(words):
        if word in phrasing.BREAKS:
            clause, negated, conditional, phase = position + 1, False, False, ""
        elif word == "not":
            negated = not negated
        elif word == "if":
            conditional = True
        elif word in phrasing.ORDER:
            behind, phase = phrasing.ORDER[word]
            phases[clause:] = [known or behind for known in phases[clause:]]
            negated = False
        else:
            roles.append({"no" if negated else "yes", *["if"] * conditional})
            phases.append(phase)
            continue
        roles.append(set())
        phases.append("")
    # Words that no marker reached get the remaining phase, as the second half of "Before X, do Y" does.
    rest = {"early", "late"} - {phase for phase, role in zip(phases, roles, strict=True) if role}
    other = rest if len(rest) == 1 else set()
    return [role and role | ({phase} if phase else other) for role, phase in zip(roles, phases, strict=True)]


def is_duplicate(first: str, second: str, embed: Callable[[list[str]], Vectors | None]) -> bool:
    if first.split() == second.split():
        return True
    one, two = parse(first), parse(second)
    shared = one.roles.keys() & two.roles.keys()
    if not shared or max(len(first), len(second)) > _MAX_LENGTH or _contradict(one, two) or _reordered(one, two):
        return False
    only_one, only_two = ([term for term in side.roles if term not in shared] for side in (one, two))
    if not (only_one and only_two) and {*only_one, *only_two} <= phrasing.VAGUE - one.rigid - two.rigid:
        return len(shared) >= 3 * len(only_one + only_two)
    max_leftover = min(_MAX_LEFTOVER, len(shared) // 2)
    # An extra word on one side may be a condition, so the embedder only compares words that replace each other.
    if not len(only_one) == len(only_two) <= max_leftover or (one.rigid | two.rigid) - shared:
        return False
    left, right = [one.spellings[term] for term in only_one], [two.spellings[term] for term in only_two]
    if any(phrasing.are_opposed(a, b) for a in left for b in right):
        return False
    vectors = embed([first, second, *left, *right])
    if vectors is None:
        return False
    pairs = vectors[2 : 2 + len(left)] @ vectors[2 + len(left) :].T
    whole, words = vectors[0] @ vectors[1], min(pairs.max(axis=0).min(), pairs.max(axis=1).min())
    return bool((whole >= 0.85 and words >= 0.72) or (whole >= 0.94 and words >= 0.55))


def _contradict(one: Statement, two: Statement) -> bool:
    shared = one.roles.keys() & two.roles.keys()
    for role in ("no", "early", "late"):
        if bool(one.having(role)) != bool(two.having(role)):
            return True
    if one.having("no") & shared != two.having("no") & shared:
        return True
    if (one.having("if") - two.having("if")) & shared and (two.having("if") - one.having("if")) & shared:
        return True
    return ("from" in one.sequence) != ("from" in two.sequence) and "to" in one.sequence + two.sequence


def _reordered(one: Statement, two: Statement) -> bool:
    moved = [
        (one.having(role) - one.having(opposite)) & (two.having(opposite) - two.having(role))
        for role, opposite in (("early", "late"), ("late", "early"))
    ]
    # With a pronoun, a noun may stand in either half: "load the order before refunding it".
    if all(moved) or (any(moved) and not (one.has_pronoun or two.has_pronoun)):
        return True
    # The early and late halves may be written in either order, so each is compared separately.
    for half in ("early", "late"):
        terms = [term for term in one.sequence if term not in one.having(half) & two.having(half)]
        if _exchanged([two.sequence.index(term) for term in terms if term in two.sequence]):
            return True
    return False


def _exchanged(positions: list[int]) -> bool:
    """Whether two terms changed places around a third, as in "dollars to cents". A moved phrase does not do that."""
    highest = accumulate(positions, max)
    lowest = reversed(list(accumulate(reversed(positions), min)))
    return any(high > position > low for high, position, low in zip(highest, positions, lowest, strict=True))
