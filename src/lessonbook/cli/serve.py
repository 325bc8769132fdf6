"""The commands that run the server and manage its tokens."""

from collections.abc import Iterator
from contextlib import closing, contextmanager
from typing import TYPE_CHECKING, Annotated, Literal

import typer

from lessonbook import defaults, environment
from lessonbook.cli.common import Db, Json, LearningOptions, command, open_book, print_json, require_book, show, warn
from lessonbook.defaults import DEFAULT_DB
from lessonbook.errors import UsageError

if TYPE_CHECKING:
    from lessonbook.store.tokens import TokenStore

app = typer.Typer()
token_app = typer.Typer(help="Make, list and revoke the server's tokens.", no_args_is_help=True)
app.add_typer(token_app, name="token")

Name = Annotated[str, typer.Argument(help="Who holds the token. The history of lessons shows this name.")]


@command(app)
def serve(
    db: Db = DEFAULT_DB,
    port: Annotated[int, typer.Option(min=0, max=65535, help="The port, or 0 for any free one.")] = 8765,
    host: Annotated[str, typer.Option(help="The address to listen on. 0.0.0.0 admits other machines.")] = "127.0.0.1",
    allow_host: Annotated[
        list[str] | None, typer.Option(metavar="NAME", help="A host name that clients use. Repeat it for more.")
    ] = None,
    max_megabytes: Annotated[
        int, typer.Option(min=1, help="The size of the largest request.")
    ] = defaults.MAX_REQUEST_MEGABYTES,
    background: Annotated[bool, typer.Option(help="Reflect in this process. Turn it off if workers do.")] = True,
    holdout: Annotated[
        float | None, typer.Option(min=0, max=1, help="The share of runs that a lesson on trial is withheld from.")
    ] = None,
    max_lessons: Annotated[
        int, typer.Option(min=1, help="The most lessons that a run is shown.")
    ] = defaults.MAX_LESSONS,
    prompt_tokens: Annotated[
        int, typer.Option(min=1, help="The most tokens of lessons in a prompt.")
    ] = defaults.PROMPT_TOKENS,
    *,
    learning: LearningOptions,
) -> None:
    """Serve the book's pages and its HTTP API. The token is LESSONBOOK_TOKEN, or else a new one is printed."""
    from lessonbook.server import create_app
    from lessonbook.server.listening import address, listen, run
    from lessonbook.store.tokens import new_secret

    _require_database(db)
    given = (environment.variable("TOKEN") or "").strip()
    token = given or new_secret()
    with (
        listen(host, port) as socket,
        open_book(
            db,
            create=True,
            background=background,
            holdout=holdout,
            max_lessons=max_lessons,
            prompt_tokens=prompt_tokens,
            **vars(learning),
        ) as book,
    ):
        server = create_app(book, token, hosts=[host, *(allow_host or ())], max_body_bytes=max_megabytes * 2**20)
        print(f"Serving {book.backend.name} on {address(socket)}", flush=True)
        if not given:
            print(f"Token: {token}\nIt lasts until the server stops. Set LESSONBOOK_TOKEN to keep one.", flush=True)
        run(server, socket)


@command(token_app)
def create(
    name: Name,
    role: Annotated[
        Literal["agent", "admin"],
        typer.Option(help="An agent runs and recalls. An admin also reads, reviews and erases."),
    ] = "agent",
    scope: Annotated[str | None, typer.Option(metavar="NAME", help="Limit the token to this scope.")] = None,
    db: Db = DEFAULT_DB,
) -> None:
    """Make a token, and print it. Only its hash is stored."""
    from lessonbook.settings import checked_scope

    with _tokens(db) as tokens:
        print(tokens.create(name, role, None if scope is None else checked_scope(scope)))
    warn(f"This {role} token is for {'every scope' if scope is None else repr(scope)}. It will not be shown again.")


@command(token_app, "list")
def list_tokens(db: Db = DEFAULT_DB, json: Json = False) -> None:
    """List the tokens' names, roles and scopes."""
    with _tokens(db) as tokens:
        principals = tokens.all()
    if json:
        print_json(principals)
        return
    lines = (
        f"{each.name}: {each.role} of {each.limited_to or 'every scope'}, made {each.created:%F}" for each in principals
    )
    show("\n".join(lines) or "There are no tokens. Make one with: lessonbook token create NAME")


@command(token_app)
def revoke(name: Name, db: Db = DEFAULT_DB) -> None:
    """End a token and its browser sessions, at once and on every server."""
    with _tokens(db) as tokens:
        tokens.revoke(name)
    show(f"Revoked {name}.")


@contextmanager
def _tokens(db: str) -> Iterator[TokenStore]:
    from lessonbook.store import Store
    from lessonbook.store.tokens import TokenStore

    _require_database(db)
    require_book(db)
    with closing(Store(db)) as store:
        yield TokenStore(store)


def _require_database(db: str) -> None:
    if environment.is_server_url(db):
        raise UsageError("This needs the book itself. Give --db a file or a postgresql:// URL, not a server's address.")
