"""The maintenance commands: `worker`, `trim` and `outbox`."""

from datetime import timedelta
from typing import Annotated

import typer

from lessonbook import defaults
from lessonbook.cli.common import Db, LearningOptions, Scope, Target, answer, command, open_book, say
from lessonbook.defaults import DEFAULT_DB, DEFAULT_SCOPE
from lessonbook.errors import NotFoundError, StoreError, UsageError
from lessonbook.text.plurals import counted

app = typer.Typer()


@command(app)
def worker(
    db: Db = DEFAULT_DB,
    concurrency: Annotated[int, typer.Option(metavar="N", min=1, help="Scopes to reflect on at once.")] = 1,
    min_experiences: Annotated[
        int, typer.Option(metavar="N", min=1, help="New runs and outcomes that trigger a reflection.")
    ] = defaults.MIN_EXPERIENCES,
    *,
    learning: LearningOptions,
) -> None:
    """Reflect for every scope of a PostgreSQL book. Start as many as you like, on any machines."""
    import asyncio
    import logging

    from lessonbook.backends import require_local
    from lessonbook.backends.worker import Worker

    if not db.startswith("postgres"):
        raise UsageError("A worker needs --db postgresql://…. A SQLite book reflects in the process that uses it.")
    logging.basicConfig(format="%(asctime)s %(levelname)s %(message)s")
    logging.getLogger("lessonbook").setLevel(logging.INFO)
    with open_book(db, min_experiences=min_experiences, **vars(learning)) as book:
        backend = require_local(book.backend, "A worker")
        say(f"Reflecting for {backend.name}")
        asyncio.run(Worker(backend, db, concurrency).run())


@command(app)
def trim(
    days: Annotated[float | None, typer.Option(min=0, max=36500, help="Keep the runs of this many days.")] = None,
    megabytes: Annotated[float | None, typer.Option(min=0, help="Keep this much of each scope's newest runs.")] = None,
    all_scopes: Annotated[bool, typer.Option("--all-scopes", help="Trim every scope.")] = False,
    *,
    at: Target,
) -> None:
    """Drop the content of old runs. Lessons, trials and counts stay as they are."""
    if days is None and megabytes is None:
        raise UsageError("Say what to keep: --days, --megabytes or both.")
    age = None if days is None else timedelta(days=days)
    with open_book(at.db) if all_scopes else at.open() as book:
        scopes = book.scopes() if all_scopes else [at.scope]
        count = sum(book.trim(older_than=age, max_megabytes=megabytes, scope=name) for name in scopes)
    summary = f"Dropped the content of {counted(count, 'run')}. Runs that lessons cite are kept."
    answer({"trimmed": count}, summary, at.as_json)


@command(app)
def outbox(
    deliver: Annotated[
        str | None, typer.Option(metavar="SENDER", help="Deliver this sender's runs with your token.")
    ] = None,
    db: Db = DEFAULT_DB,
    scope: Scope = None,
) -> None:
    """List or deliver runs queued under another token. They wait on this machine to be sent to a server."""
    import orjson

    from lessonbook.recording.outbox import RunItem
    from lessonbook.records import as_text
    from lessonbook.settings import checked_scope

    scope = DEFAULT_SCOPE if scope is None else scope
    with open_book(db) as book:
        box = book.recorder.outbox
        others = box.waiting_for_other_tokens()
        if deliver is None:
            for sender, paths in others.items():
                if items := list(filter(None, map(box.read, paths))):
                    scopes = {"(not named)" if one.scope == DEFAULT_SCOPE else one.scope for one in items}
                    runs = [one for one in items if isinstance(one, RunItem)]
                    task = as_text(orjson.loads(runs[0].body)["input"])[:60] if runs else ""
                    outcomes = f"  outcomes: {len(items) - len(runs):,}" if runs != items else ""
                    say(
                        f"{sender}  runs: {len(runs):,}{outcomes}  scopes: {', '.join(sorted(scopes))}  first: {task!r}"
                    )
            advice = "If they belong in this book, add --deliver SENDER. Runs that name no scope go to --scope."
            say(advice if others else "No runs of another token wait.")
            return
        if deliver not in others:
            raise NotFoundError(f"No runs of the sender {deliver!r} wait. Leave out --deliver to list the senders.")
        book.lessons(scope=checked_scope(scope))  # Nothing is moved for a wrong token or scope.
        for path in others[deliver]:
            box.adopt(path, scope)
        book.recorder.flush()
        if left := box.waiting():
            raise StoreError(f"The server has not taken {len(left):,} of the runs. They wait in {box.folder}.")
    say(f"Runs delivered: {len(others[deliver]):,}.")
