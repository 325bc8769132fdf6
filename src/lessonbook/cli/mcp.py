"""`lessonbook mcp`."""

import typer

from lessonbook.cli.common import Db, LearningOptions, Scope, Target, command
from lessonbook.defaults import DEFAULT_DB

app = typer.Typer()


@command(app)
def mcp(db: Db = DEFAULT_DB, scope: Scope = None, *, learning: LearningOptions) -> None:
    """Serve one scope to an MCP client. It talks over standard input and output."""
    from lessonbook.adapters.mcp import mcp_server
    from lessonbook.adapters.projects import current_project

    at, project = Target(db, scope), current_project()
    repository = project.repository if (project.root / ".git").exists() else None  # A client may start it anywhere.
    with at.connect(create=True, background=True, **vars(learning)) as book:
        mcp_server(book, scope=at.scope, repository=repository).run("stdio")
