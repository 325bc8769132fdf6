"""`lessonbook mcp`."""

import typer

from lessonbook.cli.common import Db, LearningOptions, Scope, command, open_book
from lessonbook.defaults import DEFAULT_DB, DEFAULT_SCOPE

app = typer.Typer()


@command(app)
def mcp(db: Db = DEFAULT_DB, scope: Scope = DEFAULT_SCOPE, *, learning: LearningOptions) -> None:
    """Serve one scope to an MCP client. It talks over standard input and output."""
    from lessonbook.adapters.mcp import mcp_server

    with open_book(db, create=True, background=True, **vars(learning)) as book:
        mcp_server(book, scope=scope).run("stdio")
