"""Finds a secret that has no shape and no name, and shows only by the question that it answers."""

import re

MAX_QUESTION_CHARS = 200
"""Of a message's end, where its question is."""
_SECRET = r"(?:pass(?:word|phrase|code)|pin|cvv|cvc|(?:security|verification|one.time) code)"
_ASKS = re.compile(
    rf"\b(?:what(?:'s| is)|enter|type|provide|send|give|share|confirm|tell me|have|need)\b[^.?!]{{0,30}}"
    rf"\b(?:your|the)(?: \w+){{0,2}} {_SECRET}\b[^.?!]*\W*$"
    r"|(?:输入|提供|告诉)[^。？！]{0,10}(?:密码|口令|验证码)[^。？！]*\W*$",
    re.I,
)


def without_asked_secret(question: str, answer: str) -> str:
    """The answer, unless it is one word in reply to a request for a password."""
    is_one_word = re.fullmatch(r"(?!(?i:yes|okay|sure)\W*$)[!-~]{3,128}", answer.strip())
    return "[redacted:password]" if is_one_word and _ASKS.search(question[-MAX_QUESTION_CHARS:]) else answer
