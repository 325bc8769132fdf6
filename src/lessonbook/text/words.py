"""Text as words that can be matched and counted, in English and Chinese."""

import math
import re
import unicodedata
from collections.abc import Iterable
from functools import lru_cache

STOP_WORDS = frozenset(
    """
    a about after all also am an and any are as at be been before being both but by can could d did do does doing don
    each for from had has have having he her here hers him his how i if in into is it its just ll m may me might mine
    must my no nor not of on onto or our ours please re s shall she should so some such t than that the their theirs
    them then there these they this those to too us ve very was we were what when where whether which while who whom
    whose why will with would you your yours
    """.split()  # noqa: SIM905
)

_HAN = "\u3400-\u4dbf\u4e00-\u9fff"
_UNSPACED = _HAN + "\u3040-\u30ff\u0e00-\u0e7f\uac00-\ud7af"
_PIECE = re.compile(rf"[{_UNSPACED}]+|[^\W_{_UNSPACED}]+")
_IS_UNSPACED = re.compile(f"[{_UNSPACED}]").match
_CAMEL_CASE_BREAK = re.compile(r"(?<=[a-z])(?=[A-Z])|(?<=[A-Z])(?=[A-Z][a-z]{2})")
_PARTICLE = re.compile("[的了吗呢吧啊呀把]|(?<!申)请(?!求)|帮我|一下")
_HAN_CHARACTER = re.compile(f"[{_HAN}]")
_KANA = re.compile("[\u3040-\u30ff]")
_CODE = re.compile(r"`[^`\n]*`")
_ASCII_RUN = re.compile(r"[!-~]+")
_PLAIN_WORD = re.compile(r"[(\"']?[A-Za-z][a-z']*[)\"']?[.,;:!?]?")
_TOKEN = re.compile(r"[A-Z]?[a-z]{1,6}|[A-Z]{1,3}|[0-9]{1,2}|[!-/:-@\[-`{-~]{1,2}|\n|[ \t]{2,8}")


def words(text: str) -> list[str]:
    """The words that carry meaning: stemmed, in lower case, identifiers split, Chinese as pairs of characters."""
    return [stem(word) for word in all_words(text) if word not in STOP_WORDS]


def all_words(text: str) -> list[str]:
    """As `words`, but with the stop words, and not stemmed."""
    found: list[str] = []
    for piece in _PIECE.findall(unicodedata.normalize("NFKC", text)):
        if not piece.isascii() and _IS_UNSPACED(piece):
            run = _PARTICLE.sub("", piece)
            found += [run] if len(run) == 1 else [run[start : start + 2] for start in range(len(run) - 1)]
        elif piece.islower():
            found.append(piece)
        else:
            found += [part.lower() for part in _CAMEL_CASE_BREAK.split(piece)]
    return found


@lru_cache(maxsize=20_000)
def stem(word: str) -> str:
    """Strips the inflection of a lower-case English word, so that "refunds" and "refunding" match."""
    if len(word) < 3 or not (word.isascii() and word.isalpha()):
        return word
    if word.endswith(("ies", "ied")) and len(word) > 4:
        word = word[:-3] + "y"
    elif word.endswith("s") and not word.endswith(("ss", "us", "is")):
        word = word[:-1]
    if len(word) > 7:
        word = word.removesuffix("ment")
    root = word.removesuffix("ing") if word.endswith("ing") else word.removesuffix("ed")
    if root != word and len(root) > 1 and not word.endswith("eed") and not set(root).isdisjoint("aeiouy"):
        word = root
    if len(word) > 3 and word[-1] == word[-2] and word[-1] not in "aeios":
        return word[:-1]
    return word.removesuffix("e")


def is_chinese(text: str) -> bool:
    """Whether the prose is mainly Chinese. Identifiers, paths and code do not count."""
    if text.isascii():
        return False
    prose = _CODE.sub(" ", text)
    characters = len(_HAN_CHARACTER.findall(prose))
    if not characters:
        return False
    english = sum(1 for run in _ASCII_RUN.findall(prose) if _PLAIN_WORD.fullmatch(run))
    return characters > 1.5 * english and characters > 4 * len(_KANA.findall(prose))


def mostly_chinese(tasks: Iterable[str]) -> bool:
    """Whether most of the tasks are in Chinese, going by how each begins."""
    verdicts = [is_chinese(task[:400]) for task in tasks]
    return sum(verdicts) > len(verdicts) / 2


def count_tokens(text: str) -> int:
    """A cheap estimate of what the text costs in a prompt, on the high side."""
    beyond_ascii = len(text.encode(errors="replace")) - len(text.encode("ascii", "ignore"))
    return len(_TOKEN.findall(text)) + math.ceil(beyond_ascii / 2)
