"""What the readers of all formats have in common."""

from collections.abc import Iterable
from dataclasses import dataclass
from pathlib import Path

from lessonbook.formats.core.documents import Damage, Entry
from lessonbook.formats.core.fields import Fields, Named
from lessonbook.formats.core.scores import Score
from lessonbook.formats.core.spans import Span
from lessonbook.formats.core.traces import Traces
from lessonbook.records import Experience, Outcome, Skipped

Found = Experience | Outcome | Skipped


@dataclass(frozen=True)
class Log:
    """The file that is being read. `traces` is shared, since one trace may lie in several files."""

    name: str
    fields: Fields
    traces: Traces
    path: Path | None = None

    def skip(self, line: int | None, reason: str) -> Skipped:
        return Skipped(file=self.name, line=line, reason=reason)


class Reader:
    """Is given the records of its format in one file, in order."""

    def __init__(self, log: Log) -> None:
        self.log = log

    def accepts(self, record: Named) -> bool:
        raise NotImplementedError

    def read(self, record: Named, entry: Entry) -> Iterable[Found]:
        """What this record completes. Raises LogError if it is malformed."""
        raise NotImplementedError

    def lose(self, damage: Damage) -> None:
        """Notes that a record is unreadable, so that no run is given with a part missing."""

    def reject(self, damage: Damage) -> None:
        """Notes that a record of this format was malformed."""
        self.lose(damage)

    def finish(self) -> Iterable[Found]:
        return ()


class TraceReader(Reader):
    """Reads a tracing tool's records as spans and scores."""

    def parts(self, record: Named) -> Iterable[Span | Score]:
        raise NotImplementedError

    def read(self, record: Named, entry: Entry) -> Iterable[Found]:
        for part in list(self.parts(record)):
            self.log.traces.add(part, self.log.name, entry.line)
        return ()

    def lose(self, damage: Damage) -> None:
        self.log.traces.lose(damage, self.log.name)
