"""The commands that change lessons. Each change is a version that records who made it and when."""

import re
from datetime import UTC, datetime, timedelta
from typing import TYPE_CHECKING, Annotated

import typer

from lessonbook.cli.common import (
    PAGE_ROWS,
    CheckOption,
    Embedder,
    Redact,
    Target,
    command,
    print_json,
    say,
    show,
)
from lessonbook.errors import UsageError

if TYPE_CHECKING:
    from lessonbook.records import LearningPoint

app = typer.Typer()

By = Annotated[str | None, typer.Option(metavar="NAME", help="Who makes the change, if not the login name.")]
Context = Annotated[str | None, typer.Option("--context", metavar="TEXT", help="The kind of task that it is for.")]
_DECISIONS = {
    "approve": "Put pending lessons on trial.",
    "reject": "Turn down pending lessons, so that they do not return.",
    "pin": "Always show these lessons where they fit.",
    "unpin": "Put pinned lessons on trial.",
    "retire": "Stop showing these lessons.",
    "restore": "Put retired lessons on a fresh trial. Rejected ones are pending again.",
}
_UNITS = {"s": "seconds", "m": "minutes", "h": "hours", "d": "days", "w": "weeks"}


@command(app)
def add(
    lesson: Annotated[str, typer.Argument(metavar="LESSON", help="A short instruction, and when it applies.")],
    context: Context = None,
    example: Annotated[list[str] | None, typer.Option(metavar="TASK", help="A task it fits. Repeat for more.")] = None,
    tool: Annotated[list[str] | None, typer.Option(metavar="NAME", help="A tool it is about. Repeat for more.")] = None,
    check: CheckOption = None,
    standing: Annotated[bool, typer.Option("--standing", help="Give it to every run, whatever its task.")] = False,
    trial: Annotated[bool, typer.Option("--trial", help="Put it on trial instead of pinning it.")] = False,
    by: By = None,
    *,
    at: Target,
    embedder: Embedder = None,
    redact: Redact = None,
) -> None:
    """Add a lesson of your own."""
    from lessonbook.records import LearningPoint

    point = LearningPoint(
        lesson=_non_empty(lesson),
        context=context or "",
        examples=example or [],
        tools=tool or [],
        check=check or "",
        standing=standing,
    )
    with at.connect(create=True, embedder=embedder, redact=redact) as book:
        _print(book.add_lesson(point, pinned=not trial, by=by, scope=at.scope), at.as_json)


@command(app)
def edit(
    id: Annotated[str, typer.Argument(metavar="ID", help="The id of the lesson.")],
    lesson: Annotated[str | None, typer.Argument(metavar="LESSON", help="New text, which starts a new trial.")] = None,
    context: Context = None,
    check: CheckOption = None,
    by: By = None,
    *,
    at: Target,
    redact: Redact = None,
) -> None:
    """Change a lesson's text, context or check."""
    if lesson is None and context is None and check is None:
        raise UsageError("Give the lesson's new text, --context or --check.")
    with at.connect(redact=redact) as book:
        point = book.edit(
            id, None if lesson is None else _non_empty(lesson), context=context, check=check, by=by, scope=at.scope
        )
    _print(point, at.as_json)


def _add_decision(name: str, help: str) -> None:
    @command(app, name, help=help)
    def decide(
        ids: Annotated[list[str], typer.Argument(metavar="ID", help="The ids of the lessons.")],
        by: By = None,
        *,
        at: Target,
    ) -> None:
        with at.connect() as book:
            known = [book.lesson(id, scope=at.scope).id for id in dict.fromkeys(ids)]  # A mistyped id changes nothing.
            _print([getattr(book, name)(id, by=by, scope=at.scope) for id in known], at.as_json)


for _name, _help in _DECISIONS.items():
    _add_decision(_name, _help)


@command(app)
def rollback(
    time: Annotated[
        str, typer.Argument(metavar="TIME", help="As in 2026-03-01T14:30, local unless it has a zone; or 2h or 3d ago.")
    ],
    dry_run: Annotated[
        bool, typer.Option("--dry-run", help="List the lessons as they would be, and change none.")
    ] = False,
    by: By = None,
    *,
    at: Target,
) -> None:
    """Return all lessons to how they stood at an earlier time."""
    from lessonbook.lessons.rollback import just_before

    moment, undo = _parse_time(time), None
    with at.open() as book:
        if dry_run:
            changed = [then for _, then in book.plan_roll_back(moment, scope=at.scope).changes]
        elif changed := book.roll_back(moment, by=by, scope=at.scope):
            undo = just_before(book.history(changed[0].id, scope=at.scope)[changed[0].version - 1])
    if changed or at.as_json:
        _print(changed, at.as_json)
    if not at.as_json:
        outcome = (
            f"To undo this, roll back to {undo.isoformat()}" if undo else "Nothing was changed: this is a dry run."
        )
        say(outcome if changed else "No lesson has changed since then.")


def _parse_time(time: str) -> datetime:
    try:
        if ago := re.fullmatch(r"(\d+) ?([smhdw])(?: ago)?", time):
            return datetime.now(UTC) - timedelta(**{_UNITS[ago[2]]: int(ago[1])})
        moment = datetime.fromisoformat(time).astimezone(UTC)
    except ValueError, OverflowError:
        raise UsageError(
            f"{time!r} is not a time. Write it as 2026-03-01T14:30, or as 2h or 3d for that long ago."
        ) from None
    # A history shows whole seconds, and a time copied from it means the state after that change.
    return moment.replace(microsecond=moment.microsecond or 999_999)


def _non_empty(lesson: str) -> str:
    if not lesson.strip():
        raise UsageError("The lesson is empty. Give its text.")
    return lesson


def _print(changed: LearningPoint | list[LearningPoint], as_json: bool) -> None:
    if as_json:
        print_json(changed)
    else:
        from lessonbook.report.views import lesson_list

        points = changed if isinstance(changed, list) else [changed]
        show(lesson_list(points[:PAGE_ROWS]))
        if len(points) > PAGE_ROWS:
            say(f"And {len(points) - PAGE_ROWS:,} more.")
