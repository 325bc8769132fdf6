"""From logs to a report: `learn`, and its two halves, `import` and `reflect`."""

import sys
from collections.abc import Callable, Iterable, Iterator
from contextlib import contextmanager
from dataclasses import dataclass
from functools import partial
from pathlib import Path
from typing import TYPE_CHECKING, Annotated, Any, Literal

import typer

from lessonbook.cli.common import (
    Exit,
    LearningOptions,
    Redact,
    Target,
    answer,
    command,
    print_json,
    show,
    warn,
)
from lessonbook.defaults import DEFAULT_SCOPE
from lessonbook.errors import LogError
from lessonbook.text.plurals import counted

if TYPE_CHECKING:
    from lessonbook.book import Lessonbook
    from lessonbook.records import ImportResult, ReflectionResult

app = typer.Typer()
MAX_SKIPPED_SHOWN = 10

Files = Annotated[list[str], typer.Argument(metavar="FILE", help='Logs, folders of logs, or "-" for standard input.')]
DryRun = Annotated[
    bool,
    typer.Option("--dry-run", help="Store no lesson and call no model; show its prompts and what they would cost."),
]
Type = Annotated[
    Literal["self_evaluation", "performance_review", "strategy_analysis", "learning_extraction", "error_analysis"],
    typer.Option(
        "--type",
        metavar="TYPE",
        case_sensitive=False,
        help="self_evaluation, performance_review, strategy_analysis, learning_extraction or error_analysis.",
    ),
]


@dataclass(frozen=True)
class FieldOptions:
    """Where an unusual log keeps the parts of a run, by the names in `import_logs`."""

    id_field: Annotated[str | None, typer.Option(metavar="NAME", help="The field that holds a run's id.")] = None
    group_field: Annotated[
        str | None, typer.Option(metavar="NAME", help="The field that ties attempts at a task together.")
    ] = None
    outcome_field: Annotated[
        str | None, typer.Option(metavar="NAME", help="The field that says whether a run passed.")
    ] = None
    messages_field: Annotated[str | None, typer.Option(metavar="NAME", help="The field that holds the messages.")] = (
        None
    )


@command(app)
def learn(
    files: Files,
    *,
    at: Target,
    dry_run: DryRun = False,
    type: Type = "self_evaluation",
    learning: LearningOptions,
    fields: FieldOptions,
) -> None:
    """Import logs, reflect on them, and print a report."""
    with at.connect(create=True, **vars(learning)) as book:
        imported, scopes = _import_by_project(book, files, at, fields)
        warn(import_summary(imported, scopes, at))
        is_complete = _reflect_each(book, scopes, at, type, dry_run)
    exit_after_import(imported, is_complete)


@command(app, "import")
def import_logs(files: Files, *, at: Target, redact: Redact = None, fields: FieldOptions) -> None:
    """Store the runs and outcomes that are new in logs."""
    with at.connect(create=True, redact=redact) as book:
        imported, scopes = _import_by_project(book, files, at, fields)
    answer(imported, import_summary(imported, scopes, at), at.as_json)
    exit_after_import(imported)


@command(app)
def reflect(*, at: Target, dry_run: DryRun = False, type: Type = "self_evaluation", learning: LearningOptions) -> None:
    """Learn from the runs in the book, and print a report."""
    with at.open(**vars(learning)) as book:
        is_complete = _reflect_each(book, [at.scope], at, type, dry_run)
    raise typer.Exit(Exit.DONE if is_complete else Exit.PARTLY)


def import_files(book: Lessonbook, files: list[str], at: Target, fields: FieldOptions) -> ImportResult:
    """Imports logs into one scope."""
    return _import_by_project(book, files, Target(at.db, at.scope), fields)[0]


def _import_by_project(
    book: Lessonbook, files: list[str], at: Target, fields: FieldOptions
) -> tuple[ImportResult, list[str]]:
    """Imports logs, and returns the scopes that they went to. Unless one is named, a session goes to its project's."""
    from lessonbook.adapters.past_sessions import import_by_project, transcripts_in
    from lessonbook.formats import Fields, read_logs

    try:
        with progress_bar("Importing") as advance:
            if not (transcripts := transcripts_in(filter(None, files))):
                return book.import_logs(*files, scope=at.scope, progress=advance, **vars(fields)), [at.scope]
            where = Fields(**{name.removesuffix("_field"): value for name, value in vars(fields).items()})
            scope_for = (lambda _: at.scope) if at.names_scope else partial(at.scope_for, names=book.scopes())
            items = read_logs(files, where, advance, book.backend.path)
            return import_by_project(book, items, transcripts, scope_for, at.scope)
    except LogError as error:
        from lessonbook.report.backup import is_dump

        for file in files:
            if Path(file).is_file() and is_dump(Path(file)):
                raise LogError(f"{file} is a dump of a book. Restore it: {at.suggest('load', file)}") from None
        kept = "\nAny runs that were read from the other files are stored." if len(files) > 1 else ""
        raise LogError(f"{error}{kept}") from None


def import_summary(result: ImportResult, scopes: list[str], at: Target) -> str:
    others = {"updated": result.updated, "already in the book": result.unchanged, "skipped": len(result.skipped)}
    summary = [f"Imported {counted(result.imported, 'run')}", *(f"{n:,} {what}" for what, n in others.items() if n)]
    is_expected = at.names_scope or scopes == [DEFAULT_SCOPE]
    where = "" if is_expected else f" {'Scope' if len(scopes) == 1 else 'Scopes'}: {', '.join(scopes)}"
    return f"{'; '.join(summary)}.{where}"


def exit_after_import(imported: ImportResult, is_complete: bool = True) -> None:
    """Lists the skipped records and exits. They come last, so that a long report does not scroll them away."""
    for skipped in imported.skipped[:MAX_SKIPPED_SHOWN]:
        warn(f"Skipped {skipped}")
    if (more := len(imported.skipped) - MAX_SKIPPED_SHOWN) > 0:
        warn(f"Skipped {more:,} more. `lessonbook import --json` lists them all.")
    raise typer.Exit(Exit.DONE if is_complete and not imported.skipped else Exit.PARTLY)


def reflect_on(book: Lessonbook, scope: str, **options: Any) -> tuple[ReflectionResult, list[str]]:
    """Reflects behind a progress bar. Returns the result, and a message for any work that the model failed at."""
    from lessonbook.reflection.details import ReflectionDetails

    with progress_bar("Reflecting"):
        result = book.reflect(scope=scope, **options)
    llm = ReflectionDetails.from_dict(result.metadata).llm
    return result, [f"Done in part. {error}" for error in (llm.errors if llm else ())]


def show_report(result: ReflectionResult, scope: str, next_steps: Iterable[str], dry_run: bool = False) -> None:
    from lessonbook.reflection.details import ReflectionDetails
    from lessonbook.report.layout import section
    from lessonbook.report.terminal import report

    parts = report(result, "" if scope == DEFAULT_SCOPE else scope, dry_run=dry_run)
    llm = ReflectionDetails.from_dict(result.metadata).llm
    for number, prompt in enumerate((llm and llm.prompts) or (), 1):
        parts += [section(f"Prompt {number}"), prompt]
    show(*parts, section("Next"), *(f"  {line}" for line in next_steps))


def _reflect_each(book: Lessonbook, scopes: list[str], at: Target, type: str, dry_run: bool) -> bool:
    """Reflects on each scope and prints the results. Returns False if the model failed at any of its work."""
    results, errors = {}, []
    for scope in scopes:
        results[scope], failed = reflect_on(book, scope, type=type, dry_run=dry_run)
        errors += failed
        if not at.as_json:
            target = at if scope == at.scope else Target(at.db, scope)
            show_report(results[scope], scope, _next_steps(results[scope], target, dry_run), dry_run)
    if at.as_json:
        print_json(results[scopes[0]] if len(scopes) == 1 else {"scopes": results})
    for error in errors:
        warn(error)
    return not errors


def _next_steps(result: ReflectionResult, at: Target, dry_run: bool) -> Iterator[str]:
    from lessonbook.adapters.projects import is_project_scope
    from lessonbook.reflection.details import EvaluationDetails

    def step(why: str, name: str, *arguments: str, options: tuple[str, ...] = ()) -> str:
        return f"{why:<27}{at.suggest(name, *arguments, options=options)}"

    details = EvaluationDetails.from_dict(result.evaluation.details)
    metrics, statuses = details.metrics, {point.status for point in result.learning_points}
    if dry_run:
        yield "This dry run stored no lesson. Leave out --dry-run to learn."
        return
    if not metrics.total_executions:
        yield step("Give the book some runs", "learn", "FILE")
        return
    cited = [row.evidence for row in details.failures]
    runs = [id for ids in (*cited, *(insight.evidence for insight in result.insights)) for id in ids]
    yield step("Open a run", "show", runs[0]) if runs else step("List the runs", "runs")
    if statuses - {"pending"}:
        in_code = "add run.prompt to the system prompt, inside `with book.run(task) as run`"
        in_project = f"{Target(at.db).suggest('init', options=('--hook',))}, in the project"
        yield f"{'Use the lessons':<27}{in_project if is_project_scope(at.scope) else in_code}"
        yield step("Or write them to a file", "export", "agents", "AGENTS.md")
    elif statuses:
        yield step("Review pending lessons", "lessons", options=("--status", "pending"))
    if metrics.success_rate is None:
        yield step("Report an outcome", "feedback", runs[0] if runs else "ID", options=("--failure",))
    elif details.totals.silent_failures and "llm" not in result.metadata:
        yield step("Explain silent failures", "reflect", options=("--llm", "PROVIDER:MODEL"))


@contextmanager
def progress_bar(label: str) -> Iterator[Callable[[int, int | None], None] | None]:
    """Shows a transient progress bar on standard error, if that is a terminal."""
    if not sys.stderr.isatty():
        yield None
        return
    from rich.console import Console
    from rich.progress import Progress

    with Progress(console=Console(stderr=True), transient=True, redirect_stdout=False) as bar:
        task = bar.add_task(label, total=None)
        yield lambda done, total: bar.update(task, completed=done, total=total)
