"""`report`, which writes the findings as one HTML file."""

import sys
from pathlib import Path
from typing import Annotated

import typer

from lessonbook.cli.common import Target, answer, command, print_json
from lessonbook.errors import UsageError

app = typer.Typer()


@command(app)
def report(
    file: Annotated[str, typer.Argument(metavar="FILE", help='An .html file, or "-" to print.')] = "report.html",
    *,
    at: Target,
) -> None:
    """Write the findings as one HTML file to forward. It names runs, and holds none of their tasks or steps."""
    from lessonbook.files import replace_file

    # A typo must not overwrite a log or the book.
    if file != "-" and Path(file).suffix.lower() not in (".html", ".htm"):
        raise UsageError(f"The report is written to a file that ends in .html, not to {file}. A book goes after --db.")
    html = _html(at)
    if file != "-":
        with replace_file(Path(file)) as written:
            written.write(html.encode())
        answer({"path": file}, f"Wrote {file}. Open it in a browser.", at.as_json)
    elif at.as_json:
        print_json({"html": html})
    else:
        sys.stdout.write(html)


def _html(at: Target) -> str:
    from lessonbook.report.html import html_report

    with at.open() as book:
        return html_report(book.backend, at.scope)
