"""Assembles the commands, and turns their errors into a message and an exit code."""

import io
import os
import re
import sys
from importlib import import_module
from typing import Annotated

import typer

from lessonbook.cli import main
from lessonbook.cli.common import Exit, warn
from lessonbook.errors import LessonbookError, NotFoundError, UsageError

MODULES = (
    "learn",
    "init",
    "backtest",
    "browse",
    "outcomes",
    "review",
    "practice",
    "report",
    "export",
    "serve",
    "upkeep",
    "mcp",
)
"""The modules of this package that have an `app`, in the order of the help."""


def build() -> typer.Typer:
    # Help that Rich draws takes three times as long to appear.
    root = typer.Typer(
        name="lessonbook",
        no_args_is_help=True,
        add_completion=False,
        rich_markup_mode=None,
        pretty_exceptions_enable=False,
        context_settings={"help_option_names": ["--help", "-h"], "max_content_width": 110},
    )
    root.callback()(_about)
    for module in MODULES:
        root.add_typer(import_module(f"lessonbook.cli.{module}").app)
    hook = typer.Typer()
    hook.command("hook", add_help_option=False, context_settings={"ignore_unknown_options": True})(_hook)
    root.add_typer(hook)
    return root


def run(arguments: list[str]) -> int:
    for stream in (sys.stdout, sys.stderr):
        if isinstance(stream, io.TextIOWrapper):
            stream.reconfigure(encoding="utf-8", errors="backslashreplace")
    try:
        if bad := next((word for word in arguments if re.search(r"[\ud800-\udfff]", word)), None):
            raise UsageError(f"The argument {bad!r} is not {sys.getfilesystemencoding()} text. Check its encoding.")
        first = next(iter(arguments), "")
        if first.partition("=")[0] in ("--db", "--scope", "--json"):
            raise UsageError("Options go after the command, as in: lessonbook lessons --db support.db")
        build()(arguments, prog_name="lessonbook")
    except SystemExit as end:
        return Exit.CLOSED_PIPE if isinstance(end.__context__, BrokenPipeError) else int(end.code or 0)
    except LessonbookError as error:
        warn(f"Error: {error}")
        return {UsageError: Exit.USAGE, NotFoundError: Exit.NOT_FOUND}.get(type(error), Exit.FAILED)
    except OSError as error:  # Such as a full disk behind standard output, which must not be flushed again at exit.
        warn(f"Error: {error}")
        os.dup2(os.open(os.devnull, os.O_WRONLY), 1)
        return Exit.FAILED
    return Exit.DONE


def _hook(arguments: Annotated[list[str] | None, typer.Argument(hidden=True)] = None) -> None:
    """Give Claude Code its lessons, and record its runs."""
    main(["hook", *(arguments or [])])


def _version(asked: bool) -> None:
    if asked:
        from importlib.metadata import version

        print(f"lessonbook {version('lessonbook')}")
        raise typer.Exit


def _about(
    version: Annotated[bool, typer.Option("--version", callback=_version, help="Print the version and exit.")] = False,
) -> None:
    """Makes an LLM agent learn from its own runs, and measures whether each lesson helps.

    To begin: lessonbook learn FILE
    """
