"""Shortens text and JSON to a given length, and keeps what is most likely to matter."""

import re
from collections.abc import Collection, Iterator, Sequence
from contextlib import suppress
from itertools import groupby
from typing import Any

import orjson

from lessonbook.records import as_text
from lessonbook.text.clipping import GAP, clip, on_one_line

_MAX_DOCUMENT_CHARS = 200_000
_MAX_ITEMS = 200
_MAX_DEPTH = 6
_MAX_KEY_CHARS = 400
_MIN_PART_CHARS = 40
_MIN_ITEM_CHARS = 60
_MARKUP = re.compile(r"\*\*|(?<=\d\d:\d\d):00\b")


def prompt_line(text: str, length: int) -> str:
    """Shortens the text to one line with its start and end. On one line it cannot pose as part of the prompt."""
    text = clip(text, 4 * length + 100, tail=2 * length, gap=f" {GAP} ")  # So that a huge text is not split whole.
    return clip(_MARKUP.sub("", on_one_line(text)), length, tail=length // 3 if length >= 150 else 0)


def share_out(sizes: Sequence[int], weights: Sequence[float], room: float) -> list[int]:
    """Divides `room` among items by weight. What a short item does not need goes to the others."""
    shares, weight = [0] * len(sizes), float(sum(weights))
    for index in sorted(range(len(sizes)), key=lambda index: sizes[index] / weights[index]):
        shares[index] = max(0, min(sizes[index], round(room * weights[index] / weight)))
        room, weight = room - shares[index], weight - weights[index]
    return shares


def decoded(value: Any) -> Any:
    """Decodes a string of JSON, which tools often return. Any other value is returned unchanged."""
    if isinstance(value, str) and value[:1] in ("{", "[") and len(value) < _MAX_DOCUMENT_CHARS:
        with suppress(orjson.JSONDecodeError):
            return orjson.loads(value)
    return value


def leaves(value: Any, depth: int = _MAX_DEPTH) -> Iterator[str]:
    """The values inside JSON that are long enough to be recognised elsewhere."""
    if isinstance(value, dict | list):
        for item in list(value.values() if isinstance(value, dict) else value)[: _MAX_ITEMS if depth else 0]:
            yield from leaves(item, depth - 1)
    elif 4 <= len(text := as_text(value)) <= 60:
        yield text


def excerpt(value: Any, length: int, wanted: Collection[str] = (), depth: int = _MAX_DEPTH) -> str:
    """Renders a value as short JSON without quotes. Of a long list, items with `wanted` values are kept first."""
    if not depth or not isinstance(value, dict | list):
        return prompt_line(as_text(value), length)
    if length < _MIN_PART_CHARS and len(as_text(value)) > 2 * length:
        return f"[{len(value)} items]" if isinstance(value, list) else GAP
    if isinstance(value, list):
        return _list(value, length, wanted, depth)
    items = list(value.items())[:_MAX_ITEMS]
    # A key that its value repeats, as in a table of records by id, says nothing.
    names = [
        "" if isinstance(item, dict) and name in item.values() else f"{prompt_line(str(name), _MAX_KEY_CHARS)}:"
        for name, item in items
    ]
    wholes = [excerpt(item, length, wanted, depth - 1) for _, item in items]
    room = length - sum(len(name) + 1 for name in names) - 2
    if room < 4 * len(items) or sum(map(len, wholes)) <= room:
        return prompt_line(f"{{{' '.join(name + whole for name, whole in zip(names, wholes, strict=True))}}}", length)
    weights = [3 if any(word in whole for word in wanted) else 1 for whole in wholes]
    shares = share_out([len(whole) for whole in wholes], weights, room)
    parts = [
        name + (whole if len(whole) <= max(share, 20) else excerpt(item, share, wanted, depth - 1))
        for name, whole, share, (_, item) in zip(names, wholes, shares, items, strict=True)
    ]
    return f"{{{' '.join(part for part, _ in groupby(parts))}}}"


def _list(items: list[Any], length: int, wanted: Collection[str], depth: int) -> str:
    head = items[:_MAX_ITEMS]
    header = ""
    if len(head) > 1 and all(isinstance(item, dict) and item.keys() == head[0].keys() for item in head):
        header = f"({prompt_line(','.join(map(str, head[0])), max(length, _MAX_KEY_CHARS))}): "
        head = [list(item.values()) for item in head]
    rows = [excerpt(item, length, wanted, depth - 1) for item in head]
    if length < _MIN_ITEM_CHARS and sum(map(len, rows)) > length:
        return f"[{len(items)} items]"
    kept: list[int] = []
    room = length - len(header)
    for index in sorted(range(len(rows)), key=lambda index: -sum(word in rows[index] for word in wanted)):
        room -= len(rows[index]) + 1
        if room < 0 and kept:
            break
        kept.append(index)
    more = f" +{len(items) - len(kept)} more" if len(kept) < len(items) else ""
    return f"[{header}{','.join(rows[index] for index in sorted(kept))}{more}]"
