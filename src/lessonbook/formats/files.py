"""Finds log files, reads them and reports those that hold nothing."""

import os
import sys
from collections import defaultdict
from collections.abc import Callable, Iterator, Sequence
from contextlib import nullcontext
from pathlib import Path

from lessonbook.errors import LogError
from lessonbook.formats.atif import belongs_to_trial
from lessonbook.formats.core.archives import is_archive
from lessonbook.formats.core.conversations import Conversations
from lessonbook.formats.core.fields import Fields
from lessonbook.formats.core.joins import Joins
from lessonbook.formats.core.reader import Log, LogItem
from lessonbook.formats.core.streams import Stream
from lessonbook.formats.core.traces import Traces
from lessonbook.formats.openhands import event_number
from lessonbook.formats.recognise import EXPECTED, read_archive, read_streams
from lessonbook.records import Experience, Outcome, Skipped
from lessonbook.unmade_calls import without_unmade_calls

_SUFFIXES = frozenset(
    {"", ".json", ".jsonl", ".ndjson", ".gz", ".csv", ".tsv", ".log", ".txt", ".traj", ".eval", ".parquet", ".zst"}
)
_STDIN = "standard input"
_NO_TRACE = "its spans hold no model or tool call, or no score names an outcome; --outcome-field chooses a score"
_NO_IDS = "its outcomes have no id; import them with their runs, or give --id-field"

ProgressCallback = Callable[[int, int | None], None]


def read_logs(
    paths: Sequence[str | os.PathLike[str]],
    fields: Fields = Fields(),  # noqa: B008  It is frozen.
    progress: ProgressCallback | None = None,
    book: Path | None = None,
) -> Iterator[LogItem]:
    """Reads logs in any supported format. It yields runs and skipped records first, and outcomes by id last.

    Args:
        paths: Files, folders, or "-" for standard input.
        fields: Where to find the id, group, outcome and messages, if the log has unusual names for them.
        progress: Called with the bytes read so far, and the total if it is known.
        book: The path of a SQLite book, whose own files are ignored inside folders.

    Raises:
        LogError: A path does not exist, or holds no run. The latter is raised after all other paths are read.

    Example:
        items = read_logs(["logs/"], Fields(outcome="meta.passed"))
        runs = [item for item in items if isinstance(item, Experience)]
    """
    found_in = {os.fspath(path): _files(os.fspath(path), book) for path in paths}
    everything = dict.fromkeys(file for found in found_in.values() for file in found)
    trials = {file for file in everything if file and file.name == "trajectory.json"}
    files: dict[str, list[Path | None]] = defaultdict(list)
    for file in everything:
        if not (file and trials and belongs_to_trial(file, trials)):
            files[_log_name(file)].append(file)
    listed = {name: [log for log in map(_log_name, found) if log in files] for name, found in found_in.items()}
    folders = {name for name in listed if name != "-" and Path(name).is_dir()}
    named = {log for name in listed.keys() - folders for log in listed[name]}
    job = _Import(fields, progress, [file for found in files.values() for file in found])
    outcomes = []
    for found in job.read(files, named):
        if isinstance(found, Outcome):
            outcomes.append(found)  # They wait for their runs, which may be in a later file.
        else:
            yield without_unmade_calls(found) if isinstance(found, Experience) else found
    yield from outcomes
    yield from (Skipped(file=file, reason=reason) for file, reason in job.empty_files.items() if file not in named)
    failures = [f"{file}: {reason}." for file, reason in job.empty_files.items() if file in named]
    empty = (folder for folder in sorted(folders) if all(log in job.empty_files for log in listed[folder]))
    failures += [f"{folder}: no run found in this folder." for folder in empty]
    if failures:
        raise LogError("\n".join([*failures, EXPECTED]))


def _log_name(file: Path | None) -> str:
    return _STDIN if file is None else str(file if event_number(file) is None else file.parent)


def _files(name: str, book: Path | None) -> list[Path | None]:
    path = Path(name)
    if name == "-":
        return [None]
    try:
        if not name or not path.is_dir():
            os.stat(name)  # noqa: PTH116  A Path takes "" for the current folder.
            return [path]
        inside = (
            file for file in sorted(path.rglob("*")) if file.is_file() and not (book and _belongs_to_book(book, file))
        )
        return [file for file in inside if not any(part.startswith(".") for part in file.relative_to(path).parts)]
    except OSError as error:
        raise LogError(f"{name}: {str(error.strerror).lower()}. Check the path.") from None


def _belongs_to_book(book: Path, file: Path) -> bool:
    names = [book.name + ending for ending in ("", "-wal", "-shm", "-journal", "-outbox")]
    return any(part.name in names and part.parent.samefile(book.parent) for part in (file, file.parent))


class _Import:
    def __init__(self, fields: Fields, progress: ProgressCallback | None, files: list[Path | None]) -> None:
        self.empty_files: dict[str, str] = {}
        """The files that yielded nothing, each with the reason."""
        self._fields, self._progress, self._traces = fields, progress, Traces(fields)
        self._joins, self._is_several = Joins(), len(files) > 1
        self._conversations = Conversations(self._joins.merged_into)
        sizes = [file.stat().st_size for file in files if file and file.is_file()]
        self._done, self._total = 0, sum(sizes) if len(sizes) == len(files) else None

    def read(self, files: dict[str, list[Path | None]], named: set[str]) -> Iterator[LogItem]:
        for name, parts in files.items():
            file = parts[0] and Path(name)
            if file and name not in named and file.suffix.lower() not in _SUFFIXES and not file.suffix[1:].isdigit():
                self._advance(file.stat().st_size)
                self.empty_files[name] = "not a log, going by its extension"
            else:
                yield from self._file(
                    Log(name, self._fields, self._traces, file, self._joins, self._conversations), parts
                )
        yield from self._conversations.finish()
        for found in self._traces.finish():
            if isinstance(found, Skipped) and self.empty_files.get(found.file, "").endswith(f"({_NO_TRACE})"):
                self.empty_files[found.file] = f"no run found ({found.reason})"
            yield found
        self._joins.merged_into |= self._traces.merged_into
        self._joins.unread += self._traces.unread
        yield from self._joins.outcomes()
        for name in self._traces.productive:
            self.empty_files.pop(name, None)

    def _file(self, log: Log, parts: list[Path | None]) -> Iterator[LogItem]:
        """Reads one file. Bad lines are reported only once it proves to be a log; otherwise one error is enough."""
        bad: list[Skipped] = []
        productive, rows, held = False, len(self._joins.rows), self._conversations.count
        for found in self._contents(log, parts):
            if isinstance(found, Skipped) and not productive:
                bad.append(found)
            else:
                yield from (*bad, found)
                bad, productive = [], True
        traced = log.name in self._traces.files
        productive = productive or self._conversations.count > held
        has_rows = len(self._joins.rows) > rows
        # Outcomes without an id are of use only beside runs, which may be in another file.
        productive = productive or any(row.outcome.id or self._is_several for row in self._joins.rows[rows:])
        del self._joins.rows[len(self._joins.rows) if productive else rows :]
        yield from bad if traced or productive else ()
        if not productive:
            first = (
                bad[0] if bad else log.skip(None, _NO_IDS if has_rows else "it is empty, or no task in it was answered")
            )
            cause = _NO_TRACE if traced else f"line {first.line}: {first.reason}" if first.line else first.reason
            self.empty_files[log.name] = f"no run found ({cause})"

    def _contents(self, log: Log, parts: list[Path | None]) -> Iterator[LogItem]:
        try:
            if log.path and is_archive(log.path):
                with log.path.open("rb") as file:
                    yield from read_archive(file, log)
                self._advance(log.path.stat().st_size)
            else:
                yield from read_streams(self._streams(parts), log)
        except OSError as error:
            yield log.skip(None, f"it cannot be read: {error.strerror or error}")

    def _streams(self, parts: list[Path | None]) -> Iterator[Stream]:
        for path in sorted(parts, key=lambda path: (path and event_number(path)) or 0):
            with path.open("rb") if path else nullcontext(sys.stdin.buffer) as file:
                yield Stream(file, self._advance)

    def _advance(self, size: int) -> None:
        self._done += size
        if self._progress:
            self._progress(self._done, self._total and max(self._total, self._done))
