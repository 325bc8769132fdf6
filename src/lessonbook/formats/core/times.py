"""Parses the timestamps and durations in logs."""

import re
from collections.abc import Iterable
from datetime import UTC, datetime, timedelta, timezone, tzinfo
from typing import Any
from unicodedata import normalize

from lessonbook.formats.core.fields import formatted_number, number

_YEAR_2100 = 4_102_444_800
"""Later times are stand-ins for "never", and would give a run centuries of duration."""
_YEAR = re.compile(r"(?<!\d)(?:19|20)\d\d(?!\d)")
_BESIDE_OFFSET = re.compile(r"(?:GMT|UTC) ?(?=[-+]\d)|(?<=[-+]\d{4}) (?:\(.*\)|[A-Z]{3,5})$")
"""JavaScript and Go name the zone beside its offset. dateutil would take GMT+1 for an hour behind UTC."""
_DEFAULTS = (datetime(2000, 1, 1), datetime(2000, 3, 2))  # noqa: DTZ001
"""A text that gives different dates with these has no day or no month."""


def parse_time(value: object) -> datetime | None:
    """Parses text or a Unix time in any unit, or returns None if it is ambiguous. The default zone is UTC."""
    if value is None:
        return None
    if (count := number(value)) is not None:
        while count > 1e11:
            count /= 1000
        return datetime.fromtimestamp(count, UTC) if 1e8 < count < _YEAR_2100 else None
    if not isinstance(value, str) or len(value) > 100:
        return None
    try:
        found: datetime | None = datetime.fromisoformat(value.strip())
    except ValueError:
        found = _parse_other_date(value)
    return found.replace(tzinfo=found.tzinfo or UTC) if found and 1970 < found.year < 2100 else None


def _parse_other_date(text: str) -> datetime | None:
    """Parses a date that is not ISO 8601, if the order of day and month is unambiguous."""
    from dateutil.parser import parse

    text = re.sub("[年月]", "-", normalize("NFKC", text).strip()).replace("日", " ")
    if not _YEAR.search(text := _BESIDE_OFFSET.sub(" ", text)):
        return None
    orders = (False,) if _YEAR.match(text) else (False, True)
    try:
        candidates = {parse(text, dayfirst=order, default=day, tzinfos=_zone) for order in orders for day in _DEFAULTS}
    except ValueError, ArithmeticError:
        return None
    return candidates.pop() if len(candidates) == 1 else None


def _zone(name: str | None, offset: int | None) -> tzinfo | None:
    """A name such as CST stands for several zones. Left to itself, dateutil would drop it or take this machine's."""
    if name and offset is None:
        raise ValueError(name)
    return None if offset is None else timezone(timedelta(seconds=offset))


def timing(times: Iterable[datetime | None]) -> dict[str, Any]:
    """The `timestamp` and `duration` of a run in which things happened at these times, as far as they are known."""
    known = sorted(filter(None, times))
    return {"timestamp": known[0], "duration": known[-1] - known[0] or None} if known else {}


def parse_duration(value: object, unit: float = 1) -> timedelta | None:
    count = formatted_number(value)
    return timedelta(seconds=count * unit) if count is not None and 0 <= count < 1e10 else None
