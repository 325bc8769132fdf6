"""Splits English and Chinese text into sentences."""

import re

_BREAK = r"(?<=[.!?])(?<![A-Z]{3}!)(?<!\b[a-z]\.[a-z]\.)\s+|(?<=[。！？])|\n+"
"""Neither "npm ERR! code 1" nor "e.g. this" is two sentences."""
AFTER_COLON = r"(?<=:)\s+|(?<=：)"
AFTER_SEMICOLON = r"(?<=;)\s+|(?<=；)"
AFTER_JSON_STRING = r'(?<=",)'


def split_sentences(text: str, also: str = "") -> list[str]:
    """The sentences and lines of a text. `also` is a pattern for further breaks, such as `AFTER_COLON`."""
    return [sentence for part in re.split(f"{_BREAK}|{also}" if also else _BREAK, text) if (sentence := part.strip())]


def first_sentence(text: str) -> str:
    """The text up to its first full stop or semicolon."""
    return next(iter(split_sentences(text, AFTER_SEMICOLON)), "").rstrip(".;。； ")
