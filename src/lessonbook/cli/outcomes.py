"""Commands that change runs: `feedback` and `forget`."""

import math
from typing import Annotated

import typer

from lessonbook.cli.common import Redact, Target, answer, command
from lessonbook.errors import StoreError, UsageError
from lessonbook.text.plurals import counted

app = typer.Typer()


@command(app)
def feedback(
    id: Annotated[str, typer.Argument(metavar="ID", help="The id of the run.")],
    success: Annotated[bool | None, typer.Option("--success/--failure", help="Whether the run did its task.")] = None,
    score: Annotated[float | None, typer.Option(metavar="NUMBER", help="A score on your own scale.")] = None,
    note: Annotated[str | None, typer.Option(metavar="TEXT", help="Something to learn from.")] = None,
    *,
    at: Target,
    redact: Redact = None,
) -> None:
    """Report or revise the outcome of a run."""
    if success is None and score is None and not note:
        raise UsageError("Feedback needs at least one of --success, --failure, --score and --note.")
    if score is not None and not math.isfinite(score):
        raise UsageError(f"--score must be a finite number, not {score}.")
    with at.connect(redact=redact) as book:
        book.feedback(id, success=success, score=score, note=note, scope=at.scope)
        if book.recorder.is_waiting(at.scope, id):
            raise StoreError(
                f"The outcome is queued in {book.recorder.outbox.folder}. The next use of the book delivers it."
            )
        run = book.experience(id, scope=at.scope)
    outcome = {True: "passed", False: "failed", None: "has no outcome"}[run.success]
    answer(run.model_dump(include={"id", "success", "score", "notes"}), f"Stored. The run {id} {outcome}.", at.as_json)


@command(app)
def forget(
    context: typer.Context,
    id: Annotated[str | None, typer.Argument(metavar="ID", help="A run. Omit it to erase all of --scope.")] = None,
    user: Annotated[str | None, typer.Option(metavar="NAME", help="Erase the runs of this person.")] = None,
    yes: Annotated[bool, typer.Option("--yes", "-y", help="Erase a scope without asking.")] = False,
    *,
    at: Target,
) -> None:
    """Erase a run, a person's runs or a whole scope."""
    source = context.get_parameter_source("scope")
    is_whole = id is None and user is None
    if (is_whole and (source is None or source.name != "COMMANDLINE")) or (id is not None and user is not None):
        raise UsageError("Say what to forget: a run's id, --user NAME, or --scope NAME to erase a whole scope.")
    with at.open() as book:
        if is_whole and not yes:
            typer.confirm(f"Erase all runs and lessons of the scope {at.scope!r} for good?", abort=True, err=True)
        count = book.forget(id, user=user, scope=at.scope)
    what = (
        f"the scope {at.scope!r}, with {counted(count, 'run')}"
        if is_whole
        else f"{counted(count, 'run')} and all that was derived"
    )
    answer({"scope": at.scope, "runs": count}, f"Erased {what}.", at.as_json)
