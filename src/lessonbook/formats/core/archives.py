"""Inspect's `.eval` logs, which are zip archives with a JSON file for each sample."""

import io
import zipfile
from collections.abc import Iterator
from pathlib import Path
from typing import IO, Any

from lessonbook.errors import LogError
from lessonbook.formats.core.documents import MAX_RECORD, Damage, Entry, loads
from lessonbook.formats.core.streams import FREE_BYTES, MAX_EXPANSION

_HEADERS = ("header.json", "_journal/start.json")
"""An evaluation that is still running, or that crashed, has only the second."""


def is_archive(path: Path) -> bool:
    if not path.is_file() or not zipfile.is_zipfile(path):
        return False
    try:
        with zipfile.ZipFile(path) as archive:
            return not set(_HEADERS).isdisjoint(archive.namelist())
    except zipfile.BadZipFile, ValueError, NotImplementedError:
        return False


def archived_samples(file: IO[bytes]) -> Iterator[Entry | Damage]:
    """Yields the samples. Their numbers in the archive stand for lines."""
    size = file.seek(0, io.SEEK_END)
    with zipfile.ZipFile(file) as archive:
        members = {
            member.filename: member for member in archive.infolist()
        }  # A sample that was retried is there twice.
        if sum(member.file_size for member in members.values()) > max(FREE_BYTES, MAX_EXPANSION * size):
            raise LogError(
                f"it expands more than {MAX_EXPANSION} times; convert it with `inspect log convert --to json`"
            )
        header = _value(archive, next(members[name] for name in _HEADERS if name in members))
        samples = (member for name, member in members.items() if name.startswith("samples/") and name.endswith(".json"))
        for number, member in enumerate(samples, 1):
            try:
                yield Entry(_value(archive, member), number, header if isinstance(header, dict) else {})
            except LogError as error:
                yield Damage(str(error), number)


def _value(archive: zipfile.ZipFile, member: zipfile.ZipInfo) -> Any:
    if member.file_size > MAX_RECORD:
        raise LogError(f"{member.filename[:80]} is longer than {MAX_RECORD:,} bytes")
    try:
        with archive.open(member) as file:
            return loads(file.read(MAX_RECORD).decode())
    except Exception as error:  # Each kind of compression has an error class of its own.
        raise LogError(f"{member.filename[:80]} is damaged ({str(error)[:80]})") from error
