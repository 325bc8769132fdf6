"""Finds a secret that has no shape and no name, and shows only by the question that it answers."""

import re
from typing import Any

from lessonbook.records import Experience, as_text

_REDACTED = "[redacted:password]"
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
    return _REDACTED if _is_one_word(answer) and _ASKS.search(question[-MAX_QUESTION_CHARS:]) else answer


def without_secret(answer: Any) -> Any:
    """The same, for an answer that is known to follow such a request."""
    return _REDACTED if isinstance(answer, str) and _is_one_word(answer) else answer


def asks_for_secret(turn: Experience, *, otherwise: bool) -> bool:
    """Whether the agent's last words in a turn ask for a password. `otherwise` is for a turn without any."""
    said = as_text(turn.output) or next((one.text for one in reversed(turn.turns) if one.role == "assistant"), "")
    return bool(_ASKS.search(said[-MAX_QUESTION_CHARS:])) if said else otherwise


def _is_one_word(answer: str) -> bool:
    return bool(re.fullmatch(r"(?!(?i:yes|okay|sure)\W*$)[!-~]{3,128}", answer.strip()))
