"""The `lessonbook` command. Its modules import the rest of the package lazily, so that it starts quickly."""

import sys
from collections.abc import Sequence


def main(argv: Sequence[str] | None = None) -> None:
    """Runs a command, and exits with its code."""
    arguments = list(sys.argv[1:] if argv is None else argv)
    try:
        if arguments[:1] == ["hook"]:  # It runs at each prompt of a coding agent, and importing Typer is too slow.
            from lessonbook.cli import hook

            sys.exit(hook.main(arguments[1:]))
        from lessonbook.cli.application import run

        sys.exit(run(arguments))
    except KeyboardInterrupt:
        sys.exit(130)
