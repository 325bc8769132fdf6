"""Dumps a whole book as JSON Lines and restores it, for backups and moves."""

import gzip
import os
from collections import Counter
from collections.abc import Iterator
from contextlib import ExitStack
from functools import partial
from pathlib import Path
from typing import IO

from lessonbook.backends import require_local
from lessonbook.book import Lessonbook
from lessonbook.errors import LogError, UsageError
from lessonbook.files import explain_os_errors, regular_file_exists, replace_file
from lessonbook.formats.core.streams import Stream
from lessonbook.reflection.counting.stored_counts import renumber
from lessonbook.settings import checked_scope
from lessonbook.store import Store
from lessonbook.store.dump import DUMP_PREFIX, dump, restore

MAX_LINE_CHARS = 1_000_000_000
"""The largest value that SQLite or PostgreSQL can hold."""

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
            with explain_os_errors("write", path):
                if regular_file_exists(path) and path.stat().st_size and not is_dump(path):
                    raise UsageError(f"{path} exists and is not a dump of a book. Choose another name, or remove it.")
            file = stack.enter_context(replace_file(path, 0o600))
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
            with explain_os_errors("read", name):
                source = stack.enter_context(Path(name).expanduser().open("rb"))
        try:
            return dict(restore(store, _lines(source), scope, partial(renumber, store)))
        except LogError as error:
            raise LogError(f"{name}: {error}") from None


def is_dump(path: Path) -> bool:
    with explain_os_errors("read", path), path.open("rb") as file:
        return _stream(file).text().read(len(DUMP_PREFIX)) == DUMP_PREFIX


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
