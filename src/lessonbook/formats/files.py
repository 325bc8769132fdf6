"""Finds log files, reads them and reports those that hold nothing."""

import os
import sys
from collections.abc import Callable, Iterator, Sequence
from contextlib import nullcontext
from pathlib import Path

from lessonbook.errors import LogError
from lessonbook.formats.core.fields import Fields
from lessonbook.formats.core.reader import Found, Log
from lessonbook.formats.core.streams import Stream
from lessonbook.formats.core.traces import Traces
from lessonbook.formats.recognise import EXPECTED, read_stream
from lessonbook.records import Outcome, Skipped

_SUFFIXES = frozenset({"", ".json", ".jsonl", ".ndjson", ".gz", ".csv", ".tsv", ".log", ".txt", ".traj"})
_STDIN = "standard input"
_NO_TRACE = "its spans hold no model or tool call, or no score names an outcome; --outcome-field chooses a score"

Progress = Callable[[int, int | None], None]


def read_logs(
    paths: Sequence[str | os.PathLike[str]],
    fields: Fields = Fields(),  # noqa: B008  It is frozen.
    progress: Progress | None = None,
    book: Path | None = None,
) -> Iterator[Found]:
    """The runs in files, folders or "-" for standard input, what was skipped, and last the outcomes by id.

    `progress` is given the bytes done and the bytes in total. A path that yields nothing raises LogError, but
    only after all the others have been read. A folder's files that belong to `book` are passed over.
    """
    listed = {os.fspath(path): _files(os.fspath(path), book) for path in paths}
    files = {str(file) if file else _STDIN: file for found in listed.values() for file in found}
    folders = {name for name in listed if name != "-" and Path(name).is_dir()}
    named = {str(file) if file else _STDIN for name in listed.keys() - folders for file in listed[name]}
    job = _Import(fields, progress, list(files.values()))
    outcomes = []
    for found in job.read(files, named):
        if isinstance(found, Outcome):
            outcomes.append(found)  # They wait for their runs, which may be in a later file.
        else:
            yield found
    yield from outcomes
    yield from (Skipped(file=file, reason=reason) for file, reason in job.barren.items() if file not in named)
    failures = [f"{file}: {reason}." for file, reason in job.barren.items() if file in named]
    empty = (folder for folder in sorted(folders) if all(str(file) in job.barren for file in listed[folder]))
    failures += [f"{folder}: no run found in this folder." for folder in empty]
    if failures:
        raise LogError("\n".join([*failures, EXPECTED]))


def _files(name: str, book: Path | None) -> list[Path | None]:
    path = Path(name)
    if name == "-":
        return [None]
    try:
        if not name or not path.is_dir():
            os.stat(name)  # noqa: PTH116  A Path takes "" for the current folder.
            return [path]
        inside = (file for file in sorted(path.rglob("*")) if file.is_file() and not (book and _is_of(book, file)))
        return [file for file in inside if not any(part.startswith(".") for part in file.relative_to(path).parts)]
    except OSError as error:
        raise LogError(f"{name}: {str(error.strerror).lower()}. Check the path.") from None


def _is_of(book: Path, file: Path) -> bool:
    names = [book.name + ending for ending in ("", "-wal", "-shm", "-journal", "-outbox")]
    return any(part.name in names and part.parent.samefile(book.parent) for part in (file, file.parent))


class _Import:
    def __init__(self, fields: Fields, progress: Progress | None, files: list[Path | None]) -> None:
        self.barren: dict[str, str] = {}
        """The files that gave nothing, and why."""
        self._fields, self._progress, self._traces = fields, progress, Traces(fields.outcome)
        sizes = [file.stat().st_size for file in files if file and file.is_file()]
        self._done, self._total = 0, sum(sizes) if len(sizes) == len(files) else None

    def read(self, files: dict[str, Path | None], named: set[str]) -> Iterator[Found]:
        for name, file in files.items():
            if file and name not in named and file.suffix.lower() not in _SUFFIXES and not file.suffix[1:].isdigit():
                self._advance(file.stat().st_size)
                self.barren[name] = "not a log, by its name"
            else:
                yield from self._file(Log(name, self._fields, self._traces, file))
        for found in self._traces.finish():
            if isinstance(found, Skipped) and self.barren.get(found.file, "").endswith(f"({_NO_TRACE})"):
                self.barren[found.file] = f"no run found ({found.reason})"
            yield found
        for name in self._traces.fruitful:
            self.barren.pop(name, None)

    def _file(self, log: Log) -> Iterator[Found]:
        """Bad lines are held back until the file proves to be a log, since otherwise one error says it all."""
        bad: list[Skipped] = []
        fruitful = False
        for found in self._contents(log):
            if isinstance(found, Skipped) and not fruitful:
                bad.append(found)
            else:
                yield from (*bad, found)
                bad, fruitful = [], True
        traced = log.name in self._traces.files
        yield from bad if traced else ()
        if not fruitful:
            first = bad[0] if bad else log.skip(None, "it is empty, or no task in it was answered")
            cause = _NO_TRACE if traced else f"line {first.line}: {first.reason}" if first.line else first.reason
            self.barren[log.name] = f"no run found ({cause})"

    def _contents(self, log: Log) -> Iterator[Found]:
        try:
            with log.path.open("rb") if log.path else nullcontext(sys.stdin.buffer) as file:
                yield from read_stream(Stream(file, self._advance), log)
        except OSError as error:
            yield log.skip(None, f"it cannot be read: {error.strerror or error}")

    def _advance(self, size: int) -> None:
        self._done += size
        if self._progress:
            self._progress(self._done, self._total and max(self._total, self._done))
