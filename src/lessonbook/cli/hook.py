"""`lessonbook hook`. It runs on every prompt, so it imports Typer and the rest of the package only if it must."""

import argparse
import hashlib
import json
import os
import shlex
import socket
import sys
from collections.abc import Sequence
from contextlib import suppress
from pathlib import Path
from typing import TYPE_CHECKING, Any, NoReturn

from lessonbook import environment
from lessonbook.adapters.claude_code import client
from lessonbook.defaults import DEFAULT_DB, DEFAULT_SCOPE
from lessonbook.errors import UsageError

if TYPE_CHECKING:
    from lessonbook.adapters.claude_code.events import Hook
    from lessonbook.book import Lessonbook

EVENTS = {
    "SessionStart": (),
    "UserPromptSubmit": ("prompt",),
    "PostToolUseFailure": ("tool_name", "tool_input", "error", "is_interrupt"),
    "Stop": (),
    "SessionEnd": (),
}
"""The events that the hook takes, and the fields of each that it needs beside the common ones."""
WAIT_TIMEOUT_S, IDLE_TIMEOUT_S = 0.2, 3600.0
_BOOK_OPTIONS = ("db", "llm", "llm_url", "review", "embedder", "redact")
_COMMAND = (sys.executable, "-P", "-m", "lessonbook", "hook")  # -P keeps the project's own modules off the path.


class _Parser(argparse.ArgumentParser):
    def error(self, message: str) -> NoReturn:
        raise UsageError(f"{message}. See: lessonbook hook --help")


def main(argv: Sequence[str]) -> int:
    """Runs the hook. It never returns 2, which would block the prompt or keep Claude from stopping."""
    try:
        options = _parser().parse_args(argv)
        options.db = _absolute(options.db)
        options.review |= environment.flag("REVIEW") and not environment.is_server_url(options.db)
        if options.embedder and Path(options.embedder).is_dir():
            options.embedder = _absolute(options.embedder)
        actions = {None: _answer, "config": _config, "stop": _stop, "serve": _serve}
        actions[options.action](options)
    except Exception as error:  # noqa: BLE001 - the session must go on, whatever went wrong here.
        if {"config", "stop", "serve"}.intersection(argv) or not sys.stdin or sys.stdin.isatty():
            print(f"Error: {client.cause_of(error)}", file=sys.stderr)
            return 1
        with suppress(OSError):
            _show(client.warning(error))
    return 0


def _parser() -> _Parser:
    parser = _Parser(
        prog="lessonbook hook",
        description="The hook for Claude Code. With no action, it answers the event on standard input.",
        allow_abbrev=False,
    )
    add = parser.add_argument
    actions = "config prints the settings to paste; stop ends the resident helpers; serve is the helper itself."
    add("action", nargs="?", choices=("config", "stop", "serve"), help=actions)
    add("--db", metavar="BOOK", default=environment.variable("DB") or DEFAULT_DB, help="A file, or a URL.")
    add(
        "--scope",
        metavar="NAME",
        default=environment.variable("SCOPE"),
        help="One scope for all projects. Default: each project's path.",
    )
    add(
        "--llm",
        metavar="MODEL",
        default=environment.variable("LLM"),
        help="A model to read failed runs, as provider:name.",
    )
    add("--llm-url", metavar="URL", default=environment.variable("LLM_URL"), help="The server that has the model.")
    add("--review", action="store_true", help="Keep new lessons pending until a person approves.")
    add("--embedder", metavar="MODEL", default=environment.variable("EMBEDDER"), help='A model, a folder, or "none".')
    add("--redact", metavar="REGEX", action="append", help="Also remove what matches this. Repeat it for more.")
    add("--wait", metavar="SECONDS", type=seconds, help=f"The longest wait for the helper. Default: {WAIT_TIMEOUT_S}.")
    add(
        "--idle",
        metavar="SECONDS",
        type=seconds,
        help=f"Stop an idle helper after this; 0 for no helper. Default: {IDLE_TIMEOUT_S:.0f}.",
    )
    return parser


def seconds(text: str) -> float:
    if not 0 <= float(text) <= 1e6:
        raise ValueError(text)
    return float(text)


def _answer(options: argparse.Namespace) -> None:
    if sys.stdin.isatty():
        raise UsageError("Claude Code runs this command. For the settings to paste: lessonbook hook config")
    if (event := _event(options)) is None:
        return
    if client.AVAILABLE and options.idle != 0:
        command = [*_COMMAND, "serve", *_flags(options, (*_BOOK_OPTIONS, "idle"))]
        client.ask(_folder(options), command, event, WAIT_TIMEOUT_S if options.wait is None else options.wait, _show)
        return
    hook = _hook(options, _folder(options), background=False)
    hook.handle(event, _show)
    if event["hook_event_name"] == "SessionEnd":
        hook.sweep()
        hook.reflect(timeout=2.0)
    hook.close()


def _event(options: argparse.Namespace) -> dict[str, Any] | None:
    try:
        given = json.loads(sys.stdin.buffer.read().decode("utf-8-sig", "replace"))
        name = given["hook_event_name"]
        if name not in EVENTS:
            return None
    except ValueError, LookupError, TypeError, RecursionError:
        raise UsageError("the hook's input is not a JSON object with a hook_event_name.") from None
    fields = ("hook_event_name", "session_id", "transcript_path", *EVENTS[name])
    project = os.environ.get("CLAUDE_PROJECT_DIR") or given.get("cwd") or Path.cwd()
    event = {field: given[field] for field in fields if given.get(field) is not None}
    if isinstance(transcript := event.get("transcript_path"), str) and transcript:
        event["transcript_path"] = _absolute(transcript)
    return event | {"scope": options.scope or _scope_of(str(Path(project)))}


def _scope_of(project: str) -> str:
    if len(project) <= 200 and project.isprintable():
        return project
    return f"{ascii(project)[-150:-1]}-{hashlib.sha256(os.fsencode(project)).hexdigest()[:12]}"


def _config(options: argparse.Namespace) -> None:
    with _open(options, background=False) as book:  # A wrong option fails here, where a person reads the error.
        book.lessons(scope=options.scope or DEFAULT_SCOPE)
    # Claude Code may start without this shell's variables, and must still redact as much.
    options.redact = [*(options.redact or ()), *environment.redaction_patterns()]
    command = shlex.join([*_COMMAND, *_flags(options, (*_BOOK_OPTIONS, "scope", "wait", "idle"))])
    handler = {"type": "command", "command": command, "timeout": 10 + round(options.wait or 0)}
    print(json.dumps({"hooks": {event: [{"hooks": [handler]}] for event in EVENTS}}, indent=2), flush=True)
    print("Add this to ~/.claude/settings.json, or to a project's .claude/settings.local.json.", file=sys.stderr)
    if not options.scope:
        print('Each project is a scope. In its folder, give other commands --scope "$PWD".', file=sys.stderr)


def _stop(options: argparse.Namespace) -> None:
    print(f"Helpers stopped: {client.stop_all()}")


def _serve(options: argparse.Namespace) -> None:
    from lessonbook.adapters.claude_code.helper import Helper

    listener = socket.socket(fileno=os.dup(0))
    hook = _hook(options, Path.cwd(), background=True, reflection_interval=600)
    Helper(hook, listener, options.idle or IDLE_TIMEOUT_S).serve()


def _hook(options: argparse.Namespace, folder: Path, **more: object) -> Hook:
    from lessonbook.adapters.claude_code.events import Hook

    return Hook(lambda: _open(options, **more), folder)


def _open(options: argparse.Namespace, **more: Any) -> Lessonbook:
    from lessonbook.cli.common import open_book

    return open_book(create=True, **{name: getattr(options, name) for name in _BOOK_OPTIONS} | more)


def _folder(options: argparse.Namespace) -> Path:
    return client.folder_for(
        [_flags(options, _BOOK_OPTIONS), environment.variable("REDACT"), environment.variable("TOKEN")]
    )


def _flags(options: argparse.Namespace, names: Sequence[str]) -> list[str]:
    flags = []
    for name in names:
        flag, value = f"--{name.replace('_', '-')}", getattr(options, name)
        values = [] if value is None or value is False else value if isinstance(value, list) else [value]
        flags += [flag if one is True else f"{flag}={one}" for one in values]
    return flags


def _absolute(location: str) -> str:
    path = location.removeprefix("sqlite:///")
    return location if "://" in path else str(Path(path).expanduser().absolute())


def _show(answer: str) -> bool:
    if answer:
        print(answer, flush=True)
    return True
