"""Reads CSV as records, whatever its separator and however many lines stand above its header."""

import csv
import io
from collections.abc import Iterator
from itertools import islice
from typing import TextIO

from lessonbook.errors import LogError
from lessonbook.formats.chats import MESSAGES
from lessonbook.formats.core.documents import MAX_RECORD, Damage, Entry, check_values
from lessonbook.formats.core.fields import GROUPS, IDS, OUTPUTS, TASKS, Fields, normalize_name
from lessonbook.formats.core.scores import LABELS, NOTES, SCORES, VERDICTS

_KNOWN = (*IDS, *GROUPS, *TASKS, *OUTPUTS, *MESSAGES, *VERDICTS, *SCORES, *LABELS, *NOTES, "role", "content", "tool")
_TITLE_LINES = 20
_TOTALS = ("total", "totals", "grandtotal", "合计", "总计")


def header_of(head: str, fields: Fields) -> tuple[int, str] | None:
    """Returns the number of lines above the header and the separator, or None if this is not a table of runs."""
    known = {normalize_name(name) for name in (*_KNOWN, *filter(None, vars(fields).values()))}
    best, found = 0, None
    for above, line in enumerate(head.split("\n", _TITLE_LINES)[:_TITLE_LINES]):
        if line.lstrip().startswith(("{", "[")):
            break
        for separator in ",;\t|":
            names = {normalize_name(cell) for cell in line[:10_000].split(separator) if len(cell) < 80}
            if len(names & known) > best:
                best, found = len(names & known), (above, separator)
        if best > 1:
            break
    return found


def rows(head: str, rest: TextIO, above: int, separator: str) -> Iterator[Entry | Damage]:
    csv.field_size_limit(max(csv.field_size_limit(), MAX_RECORD))
    table = csv.reader(
        islice(_lines(head, rest, separator), above, None), delimiter=separator, skipinitialspace=True, strict=True
    )
    header: list[str] = []
    while True:
        line = above + table.line_num + 1
        try:
            cells = next(table, None)
            if cells is None:
                return
            cells = [cell.strip() for cell in cells]
            "".join(cells).encode()
        except (csv.Error, UnicodeEncodeError) as error:
            cause = (
                str(error) if isinstance(error, csv.Error) else "bytes that cannot be decoded; save the file as UTF-8"
            )
            yield Damage(f"not valid CSV ({cause})", line)
            continue
        if not header:
            header = _checked(cells)
        elif any(cells) and cells != header and normalize_name(cells[0][:20]) not in _TOTALS:
            yield _row(header, cells, line)


def _lines(head: str, rest: TextIO, separator: str) -> Iterator[str]:
    start = io.StringIO(head + rest.readline(MAX_RECORD))
    for source in (start, rest):
        while line := source.readline(MAX_RECORD):
            if len(line) == MAX_RECORD:
                raise LogError(f"a line is longer than {MAX_RECORD:,} characters")
            check_values(line, separator)
            yield line


def _checked(header: list[str]) -> list[str]:
    names = list(filter(None, map(normalize_name, header)))
    if len(set(names)) < len(names):
        raise LogError("two columns have the same name; rename one")
    return header


def _row(header: list[str], cells: list[str], line: int) -> Entry | Damage:
    width = len(header)
    while width and not header[width - 1]:
        width -= 1
    missing = [name for name in header[len(cells) : width] if normalize_name(name) not in NOTES]
    if missing or any(cells[len(header) :]):
        return Damage(f"the row has {len(cells)} cells and the header has {width}; check its quotes", line)
    return Entry({name: cell for name, cell in zip(header, cells, strict=False) if name}, line, {})
