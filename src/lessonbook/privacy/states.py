"""Tells a state, such as "shipped", from a field that holds people's data, such as a first name."""

import re
from collections.abc import Sized

MAX_STATES = 6
STATE = re.compile(r"[^\W\d_][^\W\d]{0,24}(?:[ -][^\W\d]{1,20}){0,2}")


def is_one_of_few(different: Sized, seen: int) -> bool:
    """Whether a field that was `seen` so often has only a few `different` values, which recur."""
    return len(different) <= min(MAX_STATES, max(2, seen // 2))
