"""The building blocks of terminal output. Every string goes through `text`, so none is read as markup."""

import os
import shutil
from collections.abc import Iterable, Iterator, Sequence
from dataclasses import dataclass
from typing import TextIO

from rich.cells import cell_len
from rich.console import Console, ConsoleOptions, Group, JustifyMethod, RenderableType
from rich.padding import Padding
from rich.table import Table
from rich.text import Text

from lessonbook.report.plain import escape_controls
from lessonbook.text.clipping import on_one_line

MAX_WIDTH, MIN_LAST_COLUMN, GAP = 110, 24, 2
Cell = str | Text
Rows = list[list[Cell]]


def write(file: TextIO, *parts: RenderableType) -> None:
    """Prints the parts. A plain string is never wrapped, so that a command in it can be copied."""
    width = shutil.get_terminal_size((MAX_WIDTH, 24)).columns if file.isatty() or "COLUMNS" in os.environ else MAX_WIDTH
    console = Console(file=file, width=max(20, min(width, MAX_WIDTH)), markup=False, emoji=False, highlight=False)
    with console.capture() as capture:
        for part in parts:
            console.print(text(part) if isinstance(part, str) else part, soft_wrap=isinstance(part, str), crop=False)
    file.write("".join(f"{line.rstrip(' ')}\n" for line in capture.get().lstrip("\n").split("\n")[:-1]))
    file.flush()


def text(content: Cell, style: str = "") -> Text:
    return content if isinstance(content, Text) else Text(escape_controls(content), style, overflow="fold")


def lines(*parts: Cell) -> Text:
    """Those parts that are not empty, one below the other."""
    return Text("\n", overflow="fold").join(text(part) for part in parts if part)


def section(title: str, *parts: RenderableType, note: str = "") -> RenderableType:
    heading = Text.assemble(text(title, "bold cyan"), text(f"  {note}" if note else "", "dim"))
    body = Group(*(text(part) if isinstance(part, str) else part for part in parts))
    return Group(Text(), heading, _indented(body))


def table(
    rows: Iterable[Sequence[Cell]], headings: Sequence[str] = (), *, right: Sequence[int] = (), spaced: bool = False
) -> RenderableType:
    """Returns a table of short columns and a last one that wraps. `right` lists the right-aligned columns."""
    cells = [[text(cell) for cell in row] for row in rows]
    wide = Table(
        box=None, show_header=bool(headings), header_style="dim", padding=(0, GAP, int(spaced), 0), pad_edge=False
    )
    count = len(cells[0]) if cells else 0
    for at in range(count):
        justify: JustifyMethod = "right" if at in right else "left"
        wide.add_column(headings[at] if headings else "", justify=justify, overflow="fold", no_wrap=at < count - 1)
    narrow: list[RenderableType] = []
    for *short, last in cells:
        wide.add_row(*short, last)
        named = zip(headings or [""] * count, short, strict=False)
        title = " · ".join(f"{heading} {on_one_line(cell.plain)}".strip() for heading, cell in named if cell)
        narrow += [*([text(title, "bold")] if title else []), _indented(last)]
    columns = zip(*([map(text, headings)] if headings else []), *cells, strict=False)
    widths = [max(cell_len(line) for cell in column for line in cell.plain.split("\n")) for column in columns]
    return _ByWidth(wide, Group(*narrow), sum(widths[:-1]) + GAP * (count - 1) + MIN_LAST_COLUMN)


@dataclass(frozen=True)
class _ByWidth:
    """Picks a layout by terminal width. Rich would truncate columns, and an id must stay whole to be copied."""

    wide: RenderableType
    narrow: RenderableType
    min_width: int

    def __rich_console__(self, console: Console, options: ConsoleOptions) -> Iterator[RenderableType]:
        yield self.wide if options.max_width >= self.min_width else self.narrow


def _indented(body: RenderableType) -> RenderableType:
    return Padding(body, (0, 0, 0, GAP), expand=False)
