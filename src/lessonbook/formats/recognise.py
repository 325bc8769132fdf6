"""Detects the format of each record in a file, and passes the record to that format's reader."""

from collections.abc import Iterable, Iterator
from contextlib import suppress
from typing import IO, Any

from lessonbook.errors import LogError
from lessonbook.formats.adk import Adk
from lessonbook.formats.atif import Atif
from lessonbook.formats.chats import Chats
from lessonbook.formats.claude_code import ClaudeCode
from lessonbook.formats.codex import Codex
from lessonbook.formats.core.archives import archived_samples
from lessonbook.formats.core.dialects import is_message
from lessonbook.formats.core.documents import CHUNK, Damage, Entry, entries
from lessonbook.formats.core.fields import RawRecord, as_log_errors
from lessonbook.formats.core.reader import Log, LogItem, Reader
from lessonbook.formats.core.streams import Stream
from lessonbook.formats.events import Events
from lessonbook.formats.gemini_cli import GeminiCli
from lessonbook.formats.inspect_ai import Inspect
from lessonbook.formats.langfuse import Langfuse
from lessonbook.formats.langsmith import LangSmith
from lessonbook.formats.native import Native
from lessonbook.formats.openhands import OpenHands, OpenHandsResults
from lessonbook.formats.otlp import Otlp
from lessonbook.formats.outcomes import Outcomes
from lessonbook.formats.pi import Pi
from lessonbook.formats.swe_agent import SweAgent
from lessonbook.formats.tables import header_of, rows
from lessonbook.records import as_text

EXPECTED = (
    "Expected JSON, JSON Lines or CSV with OpenAI or Anthropic messages, OpenTelemetry, Langfuse, LangSmith, ATIF, "
    "Inspect, ADK, a coding agent's transcript, or outcomes by id. If the messages have an unusual name, give "
    "--messages-field."
)
_WITH_MESSAGES = (GeminiCli, Inspect)
"""Formats that would pass for a plain log of messages. They are tried first."""
_FORMATS = (Native, Atif, Otlp, LangSmith, Langfuse, Codex, ClaudeCode, Pi, OpenHands, OpenHandsResults, SweAgent, Adk)
"""Tried in order, the most distinctive first. `Events`, `Chats` and `Outcomes` are tried after them."""
_NOT_TEXT = {
    b"PAR1": "it is a Parquet file; export it as JSON Lines, as with pandas: "
    "read_parquet(path).to_json('runs.jsonl', orient='records', lines=True)",
    b"ARROW1": "it is an Arrow file; export it as JSON Lines",
    b"SQLite format 3": "it is a SQLite database; export its table of runs or messages as JSON Lines or CSV",
    b"PK\x03\x04": "it is a zip archive or a spreadsheet; unpack it, or save it as CSV",
    b"\x28\xb5\x2f\xfd": "it is compressed with Zstandard; unpack it with zstd -d",
}
MAX_BAD_RECORDS = 10_000
"""Reading a file stops after this many bad records in a row."""


def read_streams(streams: Iterable[Stream], log: Log) -> Iterator[LogItem]:
    """Reads one log, which most formats keep in a single file."""
    readers = _Readers(log)
    for stream in streams:
        yield from readers.read_all(_entries(stream, log))
    yield from readers.finish()


def read_archive(file: IO[bytes], log: Log) -> Iterator[LogItem]:
    readers = _Readers(log)
    yield from readers.read_all(archived_samples(file))
    yield from readers.finish()


def _entries(stream: Stream, log: Log) -> Iterator[Entry | Damage]:
    if advice := next((advice for start, advice in _NOT_TEXT.items() if stream.starts_with(start)), None):
        raise LogError(advice)
    text = stream.text()
    head = text.read(CHUNK)
    if "\0" in head[:100]:
        raise LogError("it is not text; unpack or export it first")
    header = header_of(head, log.fields)
    for entry in rows(head, text, *header) if header else entries(head, text):
        if stream.fault and isinstance(entry, Damage):
            entry.reason = f"{entry.reason}; {stream.fault}"
        yield entry
    if stream.fault:
        raise LogError(stream.fault)


class _Readers:
    def __init__(self, log: Log) -> None:
        self._log = log
        self._events, self._chats = Events(log), Chats(log)
        self._first = [reader(log) for reader in _WITH_MESSAGES]
        self._all = [*self._first, *(reader(log) for reader in _FORMATS), self._events, self._chats, Outcomes(log)]
        self.used: dict[Reader, None] = {}
        self.line = self.bad_in_a_row = 0

    def read_all(self, entries: Iterable[Entry | Damage]) -> Iterator[LogItem]:
        try:
            for entry in entries:
                yield from self.on_damage(entry) if isinstance(entry, Damage) else self.read(entry)
                if self.bad_in_a_row >= MAX_BAD_RECORDS:
                    raise LogError(f"{MAX_BAD_RECORDS:,} bad records in a row; the rest was not read")
        except (LogError, UnicodeError) as error:
            self.on_damage(Damage("", self.line + 1))
            yield self._log.skip(None, str(error))

    def finish(self) -> Iterator[LogItem]:
        for reader in self.used:
            yield from reader.finish()

    def read(self, entry: Entry) -> list[LogItem]:
        self.line, self.bad_in_a_row = entry.line or self.line, self.bad_in_a_row + 1
        found = self._read(entry.value, entry)
        return self._inside(entry) if found is None else found

    def on_damage(self, damage: Damage) -> list[LogItem]:
        self.bad_in_a_row += 1
        if damage.was_record:
            for reader in self._all:
                reader.on_damage(damage)
        return [self._log.skip(damage.line, damage.reason)]

    def _read(self, value: Any, entry: Entry) -> list[LogItem] | None:
        """Passes the value to the reader of its format. Returns None if no reader accepts it."""
        if isinstance(value, list) and any(map(is_message, value[:1])):
            value = {self._log.fields.messages or "messages": value}
        if not isinstance(value, dict):
            return None
        reader: Reader | None = None
        try:
            with as_log_errors():
                record = RawRecord(value)
                if messages := self._events.interleaved_messages(record):
                    return self._each(messages, entry)
                if (reader := self._reader_of(record)) is None:
                    return None
                self.used[reader], self.bad_in_a_row = None, 0
                return list(reader.read(record, entry))
        except LogError as error:
            if reader:
                reader.on_malformed(Damage(str(error), self.line, as_text(value)))
            return [self._log.skip(entry.line, str(error))]

    def _reader_of(self, record: RawRecord) -> Reader | None:
        if self._chats.has_messages(record):
            return next((reader for reader in self._first if reader.accepts(record)), self._chats)
        return next((reader for reader in self._all if reader.accepts(record)), None)

    def _each(self, values: list[Any], entry: Entry) -> list[LogItem]:
        read = ((value, self._read(value, entry)) for value in values)
        return [part for value, found in read for part in (self._unknown(value, entry) if found is None else found)]

    def _inside(self, entry: Entry) -> list[LogItem]:
        """The runs in a wrapper with an unusual name, or in an object that has their ids as its keys."""
        value, inner = entry.value, []
        by_id = isinstance(value, dict) and all(isinstance(item, dict) for item in value.values())
        for key, item in value.items() if isinstance(value, dict) else [("", value)]:
            if isinstance(item, list) and not any(map(is_message, item[:1])):
                inner += [part for part in item if isinstance(part, dict | list)]
            elif by_id:
                inner.append({"id": key} | item)
        return self._each(inner, entry) if any(map(self._holds_run, inner[:20])) else self._unknown(value, entry)

    def _holds_run(self, value: Any) -> bool:
        """Whether the value is a whole run. A single message or outcome may be part of a run in an unknown format."""
        whole = (reader for reader in self._all if not isinstance(reader, Events | Outcomes | OpenHands | Pi))
        with suppress(LogError), as_log_errors():
            record = RawRecord(value)
            return any(reader.accepts(record) for reader in whole)
        return False

    def _unknown(self, value: Any, entry: Entry) -> list[LogItem]:
        keys = ", ".join(key[:30] for key in list(value)[:8]) if isinstance(value, dict) else ""
        reason = f"no readable messages in a record with the fields {keys}" if keys else "not a record of a run"
        return [self._log.skip(entry.line, reason)]
