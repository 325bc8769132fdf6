"""`backtest`: what lessons would have done on past runs."""

from collections.abc import Iterator
from typing import TYPE_CHECKING, Annotated

import typer

from lessonbook.cli.common import CheckOption, Embedder, Redact, Target, command, open_book, print_json, show, warn
from lessonbook.cli.learn import FieldOptions, exit_after_import, import_files, progress_bar
from lessonbook.errors import UsageError

if TYPE_CHECKING:
    from rich.console import RenderableType

    from lessonbook.book import Lessonbook

app = typer.Typer()


@command(app)
def backtest(
    files: Annotated[
        list[str] | None, typer.Argument(metavar="FILE", help="Logs to replay. Without any, the book's runs.")
    ] = None,
    lesson: Annotated[str | None, typer.Option(metavar="ID", help="Replay this lesson of the book.")] = None,
    check: CheckOption = None,
    tool: Annotated[list[str] | None, typer.Option(metavar="NAME", help="A tool for --check. Repeat for more.")] = None,
    *,
    at: Target,
    embedder: Embedder = None,
    redact: Redact = None,
    fields: FieldOptions,
) -> None:
    """Show what lessons would have done on past runs.

    It learns from some of a log's tasks and replays the others, or replays one lesson or check. It stores nothing.
    """
    from lessonbook.checks import compile_check
    from lessonbook.cross_validation import cross_validate, latest_runs
    from lessonbook.records import ImportResult, LearningPoint
    from lessonbook.report.backtests import lesson_backtest_view, log_view

    def scratch_book() -> Lessonbook:
        return open_book(":memory:", create=True, embedder=embedder, redact=redact)

    if (lesson and check) or (tool and not check) or check == "":
        raise UsageError("Give either --lesson, or --check with its --tool.")
    point = LearningPoint(lesson="A check.", check=compile_check(check).source, tools=tool or []) if check else None
    if lesson:
        with at.open() as book:
            point = book.lesson(lesson, scope=at.scope)
    with scratch_book() if files else at.open(embedder=embedder) as book:
        imported = import_files(book, files, at, fields) if files else ImportResult()
        if point:
            found = book.backtest(point, scope=at.scope)
            found = found if lesson else found.model_copy(update={"needed": 0, "reached": 0})  # It has no topic.
            _print(found, lesson_backtest_view(point, found), at)
        else:
            with progress_bar("Replaying"):
                runs = latest_runs(book, at.scope)
                whole = cross_validate(runs, scratch_book)
            _print(whole, log_view(whole), at)
            if book.runs(limit=1, offset=len(runs), scope=at.scope):
                warn(f"Only the latest {len(runs):,} runs were used.")
    exit_after_import(imported)


def _print(result: object, view: Iterator[RenderableType], at: Target) -> None:
    if at.as_json:
        print_json(result)
    else:
        show(*view)
