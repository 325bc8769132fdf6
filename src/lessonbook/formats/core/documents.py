"""Streams the records of JSON Lines, or of JSON documents of any size, and reports the parts that do not parse."""

import json
import re
from collections.abc import Iterator
from dataclasses import dataclass
from typing import Any, TextIO

from pydantic_core import from_json

from lessonbook.errors import LogError
from lessonbook.formats.core.dialects import is_message

MAX_RECORD = 64_000_000
"""Characters in one line, or in one item of a document's list."""
MAX_VALUES = 4_000_000
"""Commas and opening brackets in one record. A value takes some fifty bytes of memory, however short it is."""
MAX_DEPTH = 200
LISTS = frozenset(
    [
        "runs",
        "simulations",
        "conversations",
        "trajectories",
        "episodes",
        "experiences",
        "sessions",
        "threads",
        "traces",
        "results",
        "records",
        "rows",
        "samples",
        "examples",
        "logs",
        "items",
        "data",
        "resourceSpans",
        "batches",
    ]
)
"""Keys under which a wrapper object keeps its records."""

CHUNK = 1 << 20
_SPACE = re.compile(r"[\s\ufeff]*")
_DECODER = json.JSONDecoder(parse_constant=lambda _: None, strict=False)


@dataclass(slots=True)
class Entry:
    """A record, and the other fields of the object that wraps it."""

    value: Any
    line: int | None
    header: dict[str, Any]


@dataclass(slots=True)
class Damage:
    """A record that could not be parsed. `text` is its line, or None when the rest of a document is lost."""

    reason: str
    line: int
    text: str | None = None

    @property
    def was_record(self) -> bool:
        """False for a stray line, such as a banner that the program printed."""
        return self.text is None or self.text.startswith('{"') or self.text.count('":') > 1


def entries(head: str, rest: TextIO) -> Iterator[Entry | Damage]:
    """Yields the records of a text, given its start, `head`, and the stream that holds the rest."""
    source = _Source(head, rest)
    while source.peek() and _opens_document(source.upcoming()):
        first = source.line
        try:
            yield from _document(source, {})
        except (ValueError, RecursionError, LogError) as error:
            ahead = source.text.count("\n", source.at, error.pos) if isinstance(error, json.JSONDecodeError) else 0
            line = source.line + ahead
            if source.line > first or not source.ends_line():
                yield Damage(f"{_cause(error)}; the rest of the file cannot be read", line)
                return
            yield Damage(_cause(error), first)  # It was one long line, and others may follow.
    while source.peek():
        line, text = source.line, None
        try:
            value = loads(text := source.rest_of_line())
        except (ValueError, RecursionError, LogError) as error:
            yield Damage(_cause(error), line, text)
            if text is None and not source.ends_line():
                return
        else:
            yield from _unwrap(value, line, {})


def _cause(error: Exception) -> str:
    if isinstance(error, LogError):
        return str(error)
    if isinstance(error, RecursionError) or "recursion" in str(error):
        return f"nested more than {MAX_DEPTH} levels deep"
    if isinstance(error, UnicodeError):
        return "bytes that cannot be decoded; save the file as UTF-8"
    detail = error.msg if isinstance(error, json.JSONDecodeError) else "a number is out of range"
    return f"not valid JSON: {detail.removesuffix(' at').removesuffix(' starting').lower()}"


def check_values(text: str, characters: str = ",[{") -> None:
    if len(text) > MAX_VALUES and sum(map(text.count, characters)) > MAX_VALUES:
        raise LogError(f"a record holds more than {MAX_VALUES:,} values")


def loads(text: str) -> Any:
    check_values(text)
    data = text if text.isascii() else text.encode()  # Raises if the file held bytes that could not be decoded.
    try:
        return from_json(data, allow_inf_nan=False, cache_strings="keys")
    except ValueError:
        # Python writes NaN, and JavaScript can split an emoji's surrogate pair. No database stores either.
        value = _DECODER.decode(text.rstrip().removesuffix(","))
        return from_json(json.dumps(value, ensure_ascii=False).encode(errors="replace"), allow_inf_nan=False)


def _opens_document(text: str) -> bool:
    """Whether a value starts here that is spread over lines, or that is too long to parse at once."""
    first, newline, rest = text.partition("\n")
    if not first.startswith(("[", "{")):
        return False
    if not newline or first.strip() in ("[", "{"):
        return True
    second = rest.lstrip("\n").partition("\n")[0]
    return not _is_whole(first) and not (second.startswith(first[0]) and second.rstrip().endswith(("}", "]")))


def _is_whole(text: str) -> bool:
    try:
        _DECODER.decode(text.rstrip().removesuffix(","))
    except ValueError, RecursionError:
        return False
    return True


def _wraps(header: dict[str, Any], key: str, first: Any) -> bool:
    """Whether the list under this key holds runs, rather than being a part of one run."""
    of_run = header.keys() & {"messages", "steps", "observations", "run_type", "role", "traj"}
    return key in LISTS and not of_run and isinstance(first, dict | list) and not is_message(first)


def _unwrap(value: Any, line: int, header: dict[str, Any]) -> Iterator[Entry]:
    items = None
    if isinstance(value, list) and not (value and is_message(value[0])):
        items = value
    elif isinstance(value, dict) and not LISTS.isdisjoint(value):
        for key, item in value.items():
            if isinstance(item, list) and item and _wraps(value, key, item[0]):
                header, items = value, item
                break
    for item in [value] if items is None else items:
        yield Entry(item, line, header)


def _document(source: _Source, header: dict[str, Any]) -> Iterator[Entry]:
    """Walks the outer list or object by hand, so that only one record is in memory at a time."""
    line = source.line
    if source.peek() == "[":
        items = source.items()
        for at, first in items:
            if is_message(first):
                yield Entry([first, *(item for _, item in items)], line, header)
            else:
                yield Entry(first, at, header)
                yield from (Entry(item, at, header) for at, item in items)
        return
    wrapped = False
    for _ in source.members("}"):
        key = str(source.value())
        source.expect(":")
        if key not in LISTS or source.peek() != "[":
            header[key] = source.value()
            continue
        kept: list[Any] = []
        for at, item in source.items():
            if not kept and _wraps(header, key, item):
                wrapped = True
                yield Entry(item, at, header)
            else:
                kept.append(item)
        header[key] = kept
    if not wrapped:
        yield Entry(header, line, {})


class _Source:
    """A window on a text, from which the standard decoder takes one value at a time."""

    def __init__(self, head: str, rest: TextIO) -> None:
        self.text, self.at, self.line, self._rest = head, 0, 1, rest

    def peek(self) -> str:
        while True:
            self._move(_SPACE.match(self.text, self.at).end())  # type: ignore[union-attr]
            if self.at < len(self.text) or not self._grow():
                return self.text[self.at : self.at + 1]

    def upcoming(self) -> str:
        """Returns the next two lines, or enough of them to tell JSON Lines from a multi-line document."""
        if len(self.text) - self.at < CHUNK // 2:
            self._grow()
        end = self.text.find("\n", self.text.find("\n", self.at) + 2)
        return self.text[self.at : end if end > self.at else None]

    def expect(self, characters: str) -> str:
        character = self.peek()
        if not character or character not in characters:
            raise json.JSONDecodeError(f"expecting {characters[0]!r}" if character else "cut off", self.text, self.at)
        self.at += 1
        return character

    def members(self, closer: str) -> Iterator[None]:
        self.at += 1
        while self.peek() != closer:
            yield
            if self.expect("," + closer) == closer:
                return
        self.at += 1

    def items(self) -> Iterator[tuple[int, Any]]:
        return ((self.line, self.value()) for _ in self.members("]"))

    def value(self) -> Any:
        self.peek()
        while True:
            try:
                end = _DECODER.raw_decode(self.text, self.at)[1]
            except json.JSONDecodeError as error:
                cut = error.msg.startswith("Unterminated") or error.pos > len(self.text) - 16
                if not (cut and self._grow()):
                    raise
                check_values(self.text)
            else:
                if end < len(self.text) - 16 or not self._grow():  # A number may go on beyond the window.
                    value = loads(self.text[self.at : end])
                    self._move(end)
                    return value

    def rest_of_line(self) -> str:
        while (end := self.text.find("\n", self.at)) < 0 and self._grow():
            pass
        start, self.at = self.at, len(self.text) if end < 0 else end
        return self.text[start : self.at]

    def ends_line(self) -> bool:
        """Skips the rest of a bad line, and returns True if a record starts on the next one."""
        for _ in range(4 * MAX_RECORD // CHUNK):
            if (end := self.text.find("\n", self.at)) >= 0:
                self.at = end
                if end + 1 == len(self.text):
                    self._grow()
                return self.text.startswith(("\n{", "\n["), self.at)
            self.at = len(self.text)
            if not self._grow():
                break
        return False

    def _move(self, end: int) -> None:
        self.line += self.text.count("\n", self.at, end)
        self.at = end

    def _grow(self) -> bool:
        held = len(self.text) - self.at
        if held > MAX_RECORD:
            raise LogError(f"a record is longer than {MAX_RECORD:,} characters")
        more = self._rest.read(min(max(CHUNK, held), MAX_RECORD + 1 - held))
        if more:
            self.text, self.at = self.text[self.at :] + more, 0
        return bool(more)
