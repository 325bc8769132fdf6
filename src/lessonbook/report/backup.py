"""Dumps a whole book as JSON Lines and restores it, for backups and moves."""

import gzip
import os
from collections import Counter
from collections.abc import Iterator, Mapping
from contextlib import ExitStack
from functools import partial
from pathlib import Path
from typing import IO

import sqlalchemy as sa

from lessonbook.backends import require_local
from lessonbook.book import Lessonbook
from lessonbook.errors import LogError, UsageError
from lessonbook.files import explained, is_there, replacing
from lessonbook.formats.core.streams import Stream
from lessonbook.reflection.counting.counts import Counts
from lessonbook.settings import checked_scope
from lessonbook.store import Store
from lessonbook.store.dump import OPENING, dump, restore

MAX_LINE_CHARS = 1_000_000_000
"""The largest value that SQLite or PostgreSQL can hold."""
_COUNTS_STATE = "census"
"""The name under which `reflection.counting.stored_counts` stores a scope's counts."""

File = str | os.PathLike[str] | IO[bytes]


def export_jsonl(book: Lessonbook, to: File, *, scope: str | None = None) -> dict[str, int]:
    """Dumps a book as JSON Lines, which `load_jsonl` restores.

    Args:
        book: A book opened from a file or a PostgreSQL URL.
        to: A path or a binary file. A path that ends in .gz is compressed.
        scope: The one scope to dump. By default, all are dumped.

    Returns:
        The number of rows written from each table.

    Raises:
        UsageError: The book is opened through a server, or the path cannot be written or holds another kind of file.
        NotFoundError: The book has no such scope.

    Example:
        export_jsonl(book, "support.jsonl.gz")
    """
    store = _store(book)
    counts: Counter[str] = Counter()
    with ExitStack() as stack:
        file: IO[bytes] | gzip.GzipFile
        if isinstance(to, str | os.PathLike):
            path = Path(to).expanduser()
            with explained("write", path):
                if is_there(path) and path.stat().st_size and not is_dump(path):
                    raise UsageError(f"{path} exists and is not a dump of a book. Choose another name, or remove it.")
            file = stack.enter_context(replacing(path, 0o600))
            if path.suffix.lower() == ".gz":
                file = stack.enter_context(gzip.GzipFile("", "wb", 6, file, mtime=0))
        else:
            file = to
        lines = dump(store, scope, counts)
        stack.callback(lines.close)
        for line in lines:
            file.write(line)
    return dict(counts)


def load_jsonl(book: Lessonbook, source: File, *, rename: str | None = None) -> dict[str, int]:
    """Restores a dump that `export_jsonl` wrote: all of it, or nothing.

    Args:
        book: A book opened from a file or a PostgreSQL URL. The dump's scopes must be empty in it.
        source: A path or a binary file, with or without gzip.
        rename: A new name for the scope, if the dump has only one.

    Returns:
        The number of rows restored to each table.

    Raises:
        LogError: The source is no dump, is damaged, or has a newer format.
        UsageError: The file cannot be read, a scope holds data, `rename` is given for several scopes, or the
            book is opened through a server.

    Example:
        with Lessonbook("copy.db") as copy:
            load_jsonl(copy, "support.jsonl.gz")
    """
    store, scope = _store(book), None if rename is None else checked_scope(rename)
    with ExitStack() as stack:
        name = "The input"
        if isinstance(source, str | os.PathLike):
            name = os.fspath(source)
            with explained("read", name):
                source = stack.enter_context(Path(name).expanduser().open("rb"))
        try:
            return dict(restore(store, _lines(source), scope, partial(_renumber, store)))
        except LogError as error:
            raise LogError(f"{name}: {error}") from None


def is_dump(path: Path) -> bool:
    with explained("read", path), path.open("rb") as file:
        return _stream(file).text().read(len(OPENING)) == OPENING


def _renumber(store: Store, conn: sa.Connection, scope: str, numbers: Mapping[int, int]) -> None:
    """Updates the run numbers in the stored counts. Recounting would lose the runs that were trimmed."""
    if state := store.scopes.state(scope, _COUNTS_STATE):
        counts = Counts(state)
        counts.latest = {
            subject: {group: numbers[number] for group, number in latest.items() if number in numbers}
            for subject, latest in counts.latest.items()
        }
        store.scopes.save_state(conn, scope, _COUNTS_STATE, counts.dump())


def _stream(file: IO[bytes]) -> Stream:
    return Stream(file, lambda size: None)


def _lines(file: IO[bytes]) -> Iterator[str]:
    stream = _stream(file)
    text = stream.text()
    while (line := text.readline(MAX_LINE_CHARS)) and not stream.fault:
        yield line
    if stream.fault:
        raise LogError(f"{stream.fault}. Nothing was restored.")


def _store(book: Lessonbook) -> Store:
    book.recorder.flush()
    return require_local(book.backend, "A dump").store
