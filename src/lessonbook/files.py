"""Atomic file writes, and readable errors for the files that a user names."""

import os
import shutil
from collections.abc import Iterator
from contextlib import contextmanager, suppress
from pathlib import Path
from typing import IO

from lessonbook.errors import UsageError


@contextmanager
def explain_os_errors(verb: str, path: str | os.PathLike[str]) -> Iterator[None]:
    """Converts an `OSError` in the block to a `UsageError` that says "Cannot <verb> <path>" and why."""
    try:
        yield
    except OSError as error:
        raise UsageError(f"Cannot {verb} {os.fspath(path)}: {str(error.strerror or error).lower()}.") from error


def regular_file_exists(path: Path) -> bool:
    """Returns whether the file exists. Raises `UsageError` for a folder or a device, which must not be replaced."""
    if path.exists() and not path.is_file():
        raise UsageError(f"{path} is not a regular file. Give the name of a file.")
    return path.exists()


@contextmanager
def atomic_write(path: Path, mode: int = 0o666) -> Iterator[IO[bytes]]:
    """Yields a file that replaces `path` when the block ends. It keeps an old file's permissions and owner."""
    temporary = path.with_name(f".{path.name[-60:]}.{os.urandom(4).hex()}.part")
    try:
        temporary.touch(mode, exist_ok=False)
        if path.exists():
            shutil.copymode(path, temporary)
            with suppress(AttributeError, PermissionError):  # Only root can give a file away, and not on Windows.
                os.chown(temporary, path.stat().st_uid, path.stat().st_gid)
        with temporary.open("wb") as file:
            yield file
            file.flush()
            os.fsync(file.fileno())
        temporary.replace(path)
    finally:
        temporary.unlink(missing_ok=True)


@contextmanager
def replace_file(path: Path, mode: int = 0o666) -> Iterator[IO[bytes]]:
    """`atomic_write` for a path that a user named. It follows links, makes folders, and explains its errors."""
    with explain_os_errors("write", path):
        target = Path(os.path.realpath(path))
        if regular_file_exists(target) and not os.access(target, os.W_OK):
            raise PermissionError("it is read-only")
        target.parent.mkdir(parents=True, exist_ok=True)
        with atomic_write(target, mode) as file:
            yield file
