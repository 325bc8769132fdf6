"""Finds the fields of a record, however the log names and spells them."""

import json
import math
import re
from collections.abc import Iterator, Mapping
from contextlib import contextmanager
from dataclasses import dataclass
from functools import lru_cache
from hashlib import sha256
from typing import Any
from unicodedata import normalize

import orjson
from pydantic import ValidationError
from pydantic_core import from_json

from lessonbook.errors import LogError, UsageError
from lessonbook.records import usage_error

THREAD_IDS = (
    "run_id",
    "trace_id",
    "conversation_id",
    "session_id",
    "thread_id",
    "trajectory_id",
    "episode_id",
    "chat_id",
)
SESSION_IDS = ("session_id", "conversation_id", "thread_id", "chat_id")
IDS = ("id", *THREAD_IDS, "uuid")
GROUPS = ("group", "task_id", "group_id", "instance_id", "problem_id", "question_id", "example_id", "case_id")
USERS = ("user_id", "customer_id", "end_user_id")
TASKS = ("task", "input", "prompt", "question", "query", "instruction", "user_input", "user_message", "request")
OUTPUTS = ("output", "final_answer", "final_output", "response", "answer", "completion", "reply")
_TOTAL_TOKENS = ("total_tokens", "total", "totalTokens", "totalTokenCount", "total_token_count")
_TOKENS = [
    f"{part}_tokens" for part in ("prompt", "completion", "input", "output", "cache_read_input", "cache_creation_input")
]
_DECIMAL_COMMA = re.compile(r"-?(?:0,\d+|\d+,(?:\d\d?|\d{4,}))")
_GROUPED = re.compile(
    r"(?!-?\d+[,.]\d+$)(?P<whole>-?\d{1,3}(?P<mark>[,.'’ _])\d{3}(?:(?P=mark)\d{3})*)(?P<rest>(?!(?P=mark))[,.]\d+)?"
)
_THOUSANDS = re.compile(r"[,.'’\s](?=\d{3}(?!\d))")


@dataclass(frozen=True)
class Fields:
    """Overrides for a log with unusual field names. Each is a name or a dotted path, such as `meta.ticket`."""

    id: str | None = None
    group: str | None = None
    outcome: str | None = None
    messages: str | None = None


@lru_cache(maxsize=4096)
def normalize_name(name: str) -> str:
    """Returns the name in lower case and without punctuation, so that `Task ID`, `taskId` and `task_id` are equal."""
    return "".join(filter(str.isalnum, normalize("NFKC", name))).lower()


@lru_cache(maxsize=256)
def _normalized_names(names: tuple[str, ...]) -> frozenset[str]:
    return frozenset(map(normalize_name, names))


@lru_cache(maxsize=256)
def _routes(paths: tuple[str, ...]) -> tuple[set[str], list[tuple[str, str, str]]]:
    """Returns the keys that these paths can start with, and each path as (whole, first name, rest)."""
    routes = [(normalize_name(path), normalize_name(path.partition(".")[0]), path.partition(".")[2]) for path in paths]
    return {name for route in routes for name in route[:2]}, routes


class RawRecord:
    """A JSON object from a log. Its fields are found however they are spelled, at the top or in its metadata."""

    def __init__(self, record: Mapping[str, Any]) -> None:
        self.raw = record
        self.keys = {normalize_name(key): value for key, value in record.items()}
        self.values = {key: value for key, value in self.keys.items() if value is not None and value != ""}
        for key in ("metadata", "meta"):
            if isinstance(extra := self.values.get(key), dict):
                self.values = RawRecord(extra).values | self.values

    def has(self, *names: str) -> bool:
        """Whether any of these is a field at the top, even an empty one."""
        return not self.keys.keys().isdisjoint(_normalized_names(names))

    def first(self, *paths: str) -> Any:
        """Returns the first non-empty value at these names or dotted paths, or None."""
        values, (starts, routes) = self.values, _routes(paths)
        if values.keys().isdisjoint(starts):
            return None
        for whole, name, rest in routes:
            if whole in values:
                return values[whole]
            if rest and name in values:
                inner = decode_json(values[name])
                inner = {str(at): item for at, item in enumerate(inner)} if isinstance(inner, list) else inner
                if isinstance(inner, dict) and (value := RawRecord(inner).first(rest)) is not None:
                    return value
        return None

    def name(self, *paths: str) -> str | None:
        """Returns the first of these values as a string, or None if it cannot serve as an id."""
        if (value := self.first(*paths)) is None:
            return None
        if isinstance(value, float) and value.is_integer():
            value = int(value)
        return str(value).strip() or None if isinstance(value, str | int | float) else None


@contextmanager
def as_log_errors() -> Iterator[None]:
    """Turns the errors that a malformed record causes into a `LogError` that names the fault.

    Any field of a log may have the wrong type, and this lets readers assume the right one.
    """
    try:
        yield
    except ValidationError as error:
        raise LogError(str(usage_error(error)).partition("; ")[0]) from error
    except UsageError as error:
        raise LogError(str(error)) from error
    except KeyError as error:
        raise LogError(f"the field {error} is missing") from error
    except (AttributeError, IndexError, OverflowError, RecursionError, TypeError, ValueError) as error:
        raise LogError(f"a field has the wrong type ({str(error)[:80]})") from error


def dig(value: Any, *keys: str) -> Any:
    for key in keys:
        value = value.get(key) if isinstance(value, dict) else None
    return value


def decode_json(value: Any) -> Any:
    """Decodes a string that holds a JSON object or list. Any other value is returned unchanged."""
    if isinstance(value, str) and value[:40].lstrip()[:1] in ("{", "["):
        try:
            return from_json(value, allow_inf_nan=False, cache_strings="keys")
        except ValueError, TypeError:
            return value
    return value


def content_hash(content: object) -> str:
    try:
        data = orjson.dumps(content, option=orjson.OPT_SORT_KEYS)
    except orjson.JSONEncodeError:  # Integers beyond 64 bits.
        data = json.dumps(content, sort_keys=True, default=str).encode()
    return sha256(data).hexdigest()[:16]


def number(value: object) -> float | None:
    if value is None or isinstance(value, bool) or not isinstance(value, str | int | float):
        return None
    try:
        found = float(value)
    except ValueError, OverflowError:
        return None
    return found if math.isfinite(found) else None


def formatted_number(value: object) -> float | None:
    """Parses a number as people and spreadsheets write it, such as 1.234,5. The ambiguous 1,234 gives None."""
    if not isinstance(value, str):
        return number(value)
    text = normalize("NFKC", value).strip()
    if _DECIMAL_COMMA.fullmatch(text):
        return number(text.replace(",", "."))
    if grouped := _GROUPED.fullmatch(text):
        return number(grouped["whole"].replace(grouped["mark"], "") + (grouped["rest"] or "").replace(",", "."))
    return number(text)


def tokens_in(usage: object) -> int:
    """The tokens that a provider's usage object counts, cached ones included."""
    if isinstance(usage, dict):
        total = next(filter(None, map(usage.get, _TOTAL_TOKENS)), None)
        usage = total or sum(number(part) or 0 for part in map(usage.get, _TOKENS) if part)
    count = number(_THOUSANDS.sub("", usage) if isinstance(usage, str) else usage) or 0
    return int(count) if 0 < count < 1e12 else 0
