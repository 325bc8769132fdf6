"""The base classes for the reader of a format."""

from collections.abc import Iterable
from dataclasses import dataclass, field
from pathlib import Path

from lessonbook.formats.core.conversations import Conversations
from lessonbook.formats.core.documents import Damage, Entry
from lessonbook.formats.core.fields import Fields, RawRecord
from lessonbook.formats.core.joins import Joins
from lessonbook.formats.core.scores import Score
from lessonbook.formats.core.spans import Span
from lessonbook.formats.core.traces import Traces
from lessonbook.records import Experience, Outcome, Skipped

LogItem = Experience | Outcome | Skipped


@dataclass(frozen=True)
class Log:
    """The file that is being read. `traces`, `joins` and `conversations` are shared by the files of an import."""

    name: str
    fields: Fields
    traces: Traces
    path: Path | None = None
    joins: Joins = field(default_factory=Joins)
    conversations: Conversations = field(default_factory=Conversations)

    def skip(self, line: int | None, reason: str) -> Skipped:
        return Skipped(file=self.name, line=line, reason=reason)


class Reader:
    """Reads one format. It receives the records of one file that it accepts, in order."""

    def __init__(self, log: Log) -> None:
        self.log = log

    def accepts(self, record: RawRecord) -> bool:
        raise NotImplementedError

    def read(self, record: RawRecord, entry: Entry) -> Iterable[LogItem]:
        """Returns the runs and outcomes that this record completes. Raises LogError if it is malformed."""
        raise NotImplementedError

    def on_damage(self, damage: Damage) -> None:
        """Called when a record cannot be parsed, so that the reader draws no wrong conclusion from the gap."""

    def on_malformed(self, damage: Damage) -> None:
        """Called when a record that this reader accepted turns out to be malformed."""
        self.on_damage(damage)

    def finish(self) -> Iterable[LogItem]:
        return ()


class TraceReader(Reader):
    """Reads a tracing tool's records as spans and scores."""

    def parts(self, record: RawRecord) -> Iterable[Span | Score]:
        raise NotImplementedError

    def read(self, record: RawRecord, entry: Entry) -> Iterable[LogItem]:
        for part in list(self.parts(record)):
            self.log.traces.add(part, self.log.name, entry.line)
        return ()

    def on_damage(self, damage: Damage) -> None:
        self.log.traces.on_damage(self.log.name)
