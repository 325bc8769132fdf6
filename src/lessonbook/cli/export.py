"""`export`, and `load`, which restores a dump."""

import sys
from pathlib import Path
from typing import TYPE_CHECKING, Annotated

import typer

from lessonbook.cli.common import Db, Json, Target, answer, command, open_book, warn
from lessonbook.defaults import DEFAULT_DB
from lessonbook.errors import UsageError
from lessonbook.text.plurals import counted

if TYPE_CHECKING:
    from lessonbook.report.exports import Exported

app = typer.Typer()
export = typer.Typer(no_args_is_help=True, help="Write the lessons for a coding agent, or dump the book.")
app.add_typer(export, name="export")

Proven = Annotated[bool, typer.Option("--proven", help="Only proven and pinned lessons, and none that is on trial.")]


@command(export)
def agents(
    file: Annotated[str, typer.Argument(metavar="FILE", help='A Markdown file, or "-" to print.')] = "AGENTS.md",
    proven: Proven = False,
    repository: Annotated[
        str | None,
        typer.Option(
            metavar="NAME", help="Only the lessons that hold in it. Default: the file's, if a lesson names it."
        ),
    ] = None,
    *,
    at: Target,
) -> None:
    """Keep the lessons in a block of AGENTS.md."""
    from lessonbook.adapters.projects import find_project
    from lessonbook.report.exports import block, export_agents, exported_lessons

    with at.open() as book:
        named = {name for point in exported_lessons(book, proven=proven, scope=at.scope) for name in point.repositories}
        own = find_project(Path(file).expanduser().absolute().parent).repository
        repository = repository or (own if own in named else None)
        if file == "-":
            text = block(exported_lessons(book, proven=proven, scope=at.scope, repository=repository), at.scope)
            answer({"block": text}, text, at.as_json)
        else:
            _report(export_agents(book, file, proven=proven, scope=at.scope, repository=repository), at.as_json)
    if named and repository not in named:
        what = "Left out the lessons for" if repository else "To keep to one repository, give --repository with one of"
        warn(f"{what} {', '.join(sorted(named))}.")


@command(export)
def skill(
    folder: Annotated[str, typer.Argument(metavar="FOLDER", help="The skill's folder, which gives it its name.")],
    proven: Proven = False,
    *,
    at: Target,
) -> None:
    """Keep the lessons in a SKILL.md folder."""
    from lessonbook.report.exports import export_skill

    with at.open() as book:
        _report(export_skill(book, folder, proven=proven, scope=at.scope), at.as_json)


@command(export)
def jsonl(
    file: Annotated[str, typer.Argument(metavar="FILE", help='Gzipped if it ends in .gz; "-" to print.')] = "-",
    only: Annotated[str | None, typer.Option("--scope", metavar="NAME", help="One scope instead of all.")] = None,
    db: Db = DEFAULT_DB,
    as_json: Json = False,
) -> None:
    """Dump the whole book as JSON Lines, which `load` restores."""
    from lessonbook.report.backup import export_jsonl

    if file == "-" and as_json:
        raise UsageError("The dump would share standard output with --json. Name a file, or leave out --json.")
    with open_book(db) as book:
        counts = export_jsonl(book, sys.stdout.buffer if file == "-" else file, scope=only)
    sys.stdout.flush()
    if file != "-":
        answer(counts, f"Wrote {_contents(counts)} to {file}.", as_json)


@command(app)
def load(
    file: Annotated[str, typer.Argument(metavar="FILE", help='What `export jsonl` wrote, or "-" for standard input.')],
    rename: Annotated[str | None, typer.Option("--as", metavar="NAME", help="A new name for its one scope.")] = None,
    db: Db = DEFAULT_DB,
    as_json: Json = False,
) -> None:
    """Restore a dump into a book that does not have its scopes."""
    from lessonbook.report.backup import load_jsonl

    with open_book(db, create=True) as book:
        counts = load_jsonl(book, sys.stdin.buffer if file == "-" else file, rename=rename)
    answer(counts, f"Restored {_contents(counts)}.", as_json)


def _report(exported: Exported, as_json: bool) -> None:
    lessons = counted(exported.lessons, "lesson")
    summary = (
        f"Wrote {lessons} to {exported.path}." if exported.changed else f"{exported.path} is up to date: {lessons}."
    )
    answer(exported._asdict(), summary, as_json)


def _contents(counts: dict[str, int]) -> str:
    runs, lessons, scopes = (counted(counts.get(f"{noun}s", 0), noun) for noun in ("run", "lesson", "scope"))
    return f"{runs} and {lessons} of {scopes}"
