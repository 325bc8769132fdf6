"""A whole book as JSON Lines, to keep or to move."""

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

LONGEST_LINE = 1_000_000_000
"""The most that either database holds in one value."""

File = str | os.PathLike[str] | IO[bytes]


def export_jsonl(book: Lessonbook, to: File, *, scope: str | None = None) -> dict[str, int]:
    """Writes one scope or all, with gzip if the name ends in .gz. Returns the number of rows of each table."""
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
    """Restores all of a dump or none of it, into scopes that are empty. `rename` renames a dump's only scope."""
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
    """The census cannot be counted again instead, since it alone remembers the runs that were trimmed."""
    if state := store.scopes.state(scope, "census"):
        counts = Counts(state)
        counts.latest = {
            subject: {group: numbers[number] for group, number in latest.items() if number in numbers}
            for subject, latest in counts.latest.items()
        }
        store.scopes.save_state(conn, scope, "census", counts.dump())


def _stream(file: IO[bytes]) -> Stream:
    return Stream(file, lambda size: None)


def _lines(file: IO[bytes]) -> Iterator[str]:
    stream = _stream(file)
    text = stream.text()
    while (line := text.readline(LONGEST_LINE)) and not stream.fault:
        yield line
    if stream.fault:
        raise LogError(f"{stream.fault}. Nothing was restored.")


def _store(book: Lessonbook) -> Store:
    book.recorder.flush()
    return require_local(book.backend, "A dump").store
