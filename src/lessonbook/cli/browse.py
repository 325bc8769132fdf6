"""Commands that read the book and change nothing."""

from contextlib import suppress
from typing import TYPE_CHECKING, Annotated, Any, Literal

import typer

from lessonbook.cli.common import (
    MAX_COUNT,
    Db,
    Embedder,
    Json,
    Limit,
    Offset,
    Target,
    command,
    open_book,
    page_of,
    print_json,
    say,
    show,
    warn,
)
from lessonbook.defaults import DEFAULT_DB
from lessonbook.errors import NotFoundError

if TYPE_CHECKING:
    from lessonbook.book import Lessonbook
    from lessonbook.records import Experience, LearningPoint

app = typer.Typer()


@command(app)
def recall(
    task: Annotated[str, typer.Argument(metavar="TASK", help="What the agent is asked to do.")],
    tool: Annotated[list[str] | None, typer.Option(metavar="NAME", help="A tool that it has. Repeat for more.")] = None,
    prompt: Annotated[bool, typer.Option("--prompt", help="Print the text that a run's prompt would get.")] = False,
    *,
    at: Target,
    embedder: Embedder = None,
) -> None:
    """List the lessons that fit a task."""
    from lessonbook.delivery import preview
    from lessonbook.settings import checked_scope

    with at.connect(embedder=embedder) as book:
        points, assignment = preview(book.backend, checked_scope(at.scope), task, tool)
    if at.as_json:
        print_json(points)
    elif not points:
        warn(f"No lesson of the scope {at.scope!r} fits this task.")
    elif prompt:
        say(assignment.prompt.strip())
    else:
        from lessonbook.report.views import recalled_list

        show(recalled_list(points))


@command(app)
def lessons(
    status: Annotated[
        Literal["pending", "trial", "proven", "pinned", "retired"] | None,
        typer.Option(metavar="STATUS", case_sensitive=False, help="Only pending, trial, proven, pinned or retired."),
    ] = None,
    limit: Limit = None,
    offset: Offset = 0,
    *,
    at: Target,
) -> None:
    """List the lessons, oldest first."""
    with at.open() as book:
        every = [point for point in book.lessons(scope=at.scope) if status in (None, point.status)]
    points = page_of(every, limit, offset, at.as_json)
    if at.as_json:
        print_json(points)
    elif points:
        from lessonbook.report.views import lesson_list

        show(lesson_list(points))
    else:
        warn(f"No lesson has the status {status}." if status else "There are no lessons yet.")


@command(app)
def runs(
    failed: Annotated[bool, typer.Option("--failed", help="Only runs that failed.")] = False,
    search: Annotated[str, typer.Option(metavar="TEXT", help="Words that a run has, or the start of its id.")] = "",
    limit: Annotated[int, typer.Option(metavar="N", min=1, max=MAX_COUNT, help="How many to list.")] = 20,
    offset: Offset = 0,
    *,
    at: Target,
) -> None:
    """List the runs, newest first."""
    with at.open() as book:
        found = book.runs(limit=limit + 1, offset=offset, failed=failed, search=search, scope=at.scope)
        matches = search.strip() and not at.as_json and book.backend.count_runs(at.scope, failed, search)
    if at.as_json:
        print_json(found[:limit])
    elif found:
        from lessonbook.report.views import run_list

        show(run_list(found[:limit]))
        if matches:
            warn(f"Matching runs: {matches:,}.")
    else:
        warn("No run matches.")
    if len(found) > limit:
        warn(f"There are more: add --offset {offset + limit}, or raise --limit.")


@command(app, "show")
def show_one(
    id: Annotated[str, typer.Argument(metavar="ID", help="The id of a run or of a lesson.")],
    full: Annotated[bool, typer.Option("--full", help="Do not truncate anything.")] = False,
    *,
    at: Target,
) -> None:
    """Show a run's steps, or a lesson's evidence and history."""
    with at.open() as book:
        run = point = None
        with suppress(NotFoundError):
            point = book.lesson(id, scope=at.scope)
        try:
            run = book.experience(id, scope=at.scope)
        except NotFoundError as error:
            if point is None:
                lists = f"{at.suggest('runs')}, or {at.suggest('lessons')}"
                raise NotFoundError(f"{error} No lesson has that id either. For the ids: {lists}") from None
        found = (_run(book, run, at.scope) if run else {}) | (_lesson(book, point, at.scope) if point else {})
    if at.as_json:
        print_json(found)
        return
    from lessonbook.report.views import lesson_view, run_view

    if run:
        show(*run_view(run, found["exposures"], found["wordings"], full=full))
    if point:
        show(*lesson_view(point, found["effect"], found["history"], full=full))


@command(app)
def effects(limit: Limit = None, offset: Offset = 0, *, at: Target) -> None:
    """Show what the trials have found about each lesson."""
    with at.open() as book:
        overall, each = book.overall_effect(scope=at.scope), book.effects(scope=at.scope)
        if at.as_json:
            print_json({"overall": overall, "lessons": page_of(list(each.values()), limit, offset, True)})
            return
        tried = [point for point in book.lessons(scope=at.scope) if point.status != "pending" and point.id in each]
    from lessonbook.report.layout import section
    from lessonbook.report.views import effect_list

    listed = effect_list(page_of(tried, limit, offset, False), each) if tried else "No lesson has been in use yet."
    show(section("All lessons together", str(overall)), section("Each lesson", listed))


@command(app)
def scopes(db: Db = DEFAULT_DB, as_json: Json = False) -> None:
    """List the agents or tenants in the book."""
    with open_book(db) as book:
        names = book.scopes()
    if as_json:
        print_json(names)
    elif names:
        say("\n".join(names))
    else:
        warn("The book is empty.")


def _run(book: Lessonbook, run: Experience, scope: str) -> dict[str, Any]:
    exposures = book.exposures(run.id, scope=scope)
    wordings: dict[str, str] = {}
    for seen in exposures:
        with suppress(NotFoundError):
            versions = (change.point for change in book.history(seen.lesson, scope=scope))
            wordings |= {point.id: point.lesson for point in versions if point.version <= seen.version}
    return {"run": run, "exposures": exposures, "wordings": wordings}


def _lesson(book: Lessonbook, point: LearningPoint, scope: str) -> dict[str, Any]:
    effect, history = book.effect(point.id, scope=scope), book.history(point.id, scope=scope)
    return {"lesson": point, "effect": effect, "history": history}
