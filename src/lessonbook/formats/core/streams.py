"""Turns a file's bytes into text: gzip is unpacked within bounds, and progress is counted."""

import gzip
import io
import json
import zlib
from collections.abc import Callable
from typing import IO, Any

MAX_EXPANSION, FREE_BYTES = 500, 128_000_000
"""The most bytes that one byte of gzip may expand to, and the size up to which that limit does not apply."""
MAX_DENSITY, FREE_RECORDS = 10, 100_000
"""The same two limits for lines, objects and every fourth value, each of which costs time however short it is."""
_BUFFER = 1 << 14


class Stream(io.RawIOBase):
    """A file's bytes, decompressed if they are gzip.

    Bad gzip data ends the stream and sets `fault` instead of raising, so that what came before is still read.
    """

    def __init__(self, file: IO[bytes], advance: Callable[[int], None]) -> None:
        self._packed = _Counted(file, advance)
        source = io.BufferedReader(self._packed, _BUFFER)
        self._start = source.peek(16)[:16]
        self._source = gzip.GzipFile(fileobj=source) if self.starts_with(b"\x1f\x8b") else source
        self._size = self._records = 0
        self.fault: str | None = None

    def starts_with(self, start: bytes) -> bool:
        return self._start.startswith(start)

    def text(self) -> io.TextIOWrapper:
        buffered = io.BufferedReader(self, _BUFFER)
        return io.TextIOWrapper(buffered, json.detect_encoding(buffered.peek(4)), errors="surrogateescape")

    def readable(self) -> bool:
        return True

    def readinto(self, buffer: Any) -> int:
        packed = self._packed.size
        if self._size > max(FREE_BYTES, MAX_EXPANSION * packed):
            self.fault = f"the gzip data expands more than {MAX_EXPANSION} times; if that is expected, unpack it first"
        elif self._records > max(FREE_RECORDS, MAX_DENSITY * packed):
            self.fault = "the gzip data expands into too many lines for its size; if that is expected, unpack it first"
        try:
            size = 0 if self.fault else self._source.readinto1(buffer)
        except (EOFError, zlib.error, gzip.BadGzipFile) as error:
            self.fault = f"the gzip data is {'cut off' if isinstance(error, EOFError) else 'damaged'}"
            return 0
        self._size += size
        if self._size > MAX_DENSITY * packed:
            data = bytes(buffer[:size])
            self._records += sum(map(data.count, b"\r\n{")) + data.count(b",") // 4
        return size


class _Counted(io.RawIOBase):
    def __init__(self, file: IO[bytes], advance: Callable[[int], None]) -> None:
        self._file, self._advance, self.size = file, advance, 0

    def readable(self) -> bool:
        return True

    def readinto(self, buffer: Any) -> int:
        data = self._file.read(len(buffer))
        buffer[: len(data)] = data
        self.size += len(data)
        self._advance(len(data))
        return len(data)
