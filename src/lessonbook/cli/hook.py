"""`lessonbook hook`. It runs on every prompt, so it imports Typer and the rest of the package only if it must."""

import getopt
import json
import os
import socket
import sys
from collections.abc import Sequence
from contextlib import suppress
from pathlib import Path
from types import SimpleNamespace
from typing import TYPE_CHECKING, Any

from lessonbook import environment
from lessonbook.adapters.claude_code import client
from lessonbook.defaults import DEFAULT_DB, DEFAULT_SCOPE
from lessonbook.errors import UsageError

if TYPE_CHECKING:
    from lessonbook.adapters.claude_code.events import Hook
    from lessonbook.book import Lessonbook

_CALL = ("tool_name", "tool_input", "tool_use_id")
EVENTS = {
    "SessionStart": ("source",),
    "UserPromptSubmit": ("prompt",),
    "SubagentStart": (),
    "PreToolUse": _CALL,
    "PostToolUseFailure": (*_CALL, "error", "is_interrupt"),
    "PostToolBatch": ("tool_calls",),
    "Stop": (),
    "SessionEnd": (),
}
"""The events that the hook takes, and the fields of each that it needs beside the common ones."""
WAIT_TIMEOUT_S, IDLE_TIMEOUT_S = 0.2, 3600.0
_BOOK_OPTIONS = ("db", "llm", "llm_url", "review", "embedder", "redact")
_COMMAND = (sys.executable, "-P", "-m", "lessonbook", "hook")  # -P keeps the project's own modules off the path.
_OPTIONS = {
    "db": ("BOOK", "A file, or a URL."),
    "scope": ("NAME", "One scope for all projects. Default: each repository has its own."),
    "llm": ("MODEL", "A model to read failed runs, as provider:name."),
    "llm-url": ("URL", "The server that has the model."),
    "review": ("", "Keep new lessons pending until a person approves."),
    "embedder": ("MODEL", 'A model, a folder, or "none".'),
    "redact": ("REGEX", "Also remove what matches this. Repeat it for more."),
    "wait": ("SECONDS", f"The longest wait for the helper. Default: {WAIT_TIMEOUT_S}."),
    "idle": ("SECONDS", f"Stop an idle helper after this; 0 for no helper. Default: {IDLE_TIMEOUT_S:.0f}."),
    "help": ("", "Show this message and exit."),
}
"""The value that each takes, and its help. They are read with getopt, since argparse would double the hook's time."""
_USAGE = """\
Usage: lessonbook hook [OPTIONS] [config|stop|serve]

  The hook for Claude Code. With no action, it answers the event on standard input. `config` prints the settings to
  paste, `stop` ends the resident helpers, and `serve` is the helper itself.

Options:"""


def main(argv: Sequence[str]) -> int:
    """Runs the hook. It never returns 2, which would block the prompt or keep Claude from stopping."""
    try:
        options = parse(argv)
        actions = {None: _answer, "config": _config, "stop": _stop, "serve": _serve, "help": _help}
        actions[options.action](options)
    except Exception as error:  # noqa: BLE001 - the session must go on, whatever went wrong here.
        if {"config", "stop", "serve"}.intersection(argv) or not sys.stdin or sys.stdin.isatty():
            print(f"Error: {client.cause_of(error)}", file=sys.stderr)
            return 1
        with suppress(OSError):
            _show(client.warning(error))
    return 0


def parse(argv: Sequence[str]) -> SimpleNamespace:
    known = [name + "=" * bool(value) for name, (value, _) in _OPTIONS.items()]
    try:
        pairs, words = getopt.gnu_getopt(list(argv), "h", known)
    except getopt.GetoptError as error:
        raise UsageError(f"{error}. See: lessonbook hook --help") from None
    if words not in ([], ["config"], ["stop"], ["serve"]):
        raise UsageError(f"{' '.join(words)!r} is no action of the hook. See: lessonbook hook --help")
    given = {flag.lstrip("-").replace("-", "_"): value for flag, value in pairs}
    options = SimpleNamespace(
        action="help" if "help" in given or "h" in given else next(iter(words), None),
        review="review" in given,
        redact=[value for flag, value in pairs if flag == "--redact"],
        **{name: _seconds(name, given[name]) if name in given else None for name in ("wait", "idle")},
        **{
            name: given.get(name, environment.variable(name.upper()))
            for name in ("db", "scope", "llm", "llm_url", "embedder")
        },
    )
    options.db = environment.absolute_location(options.db or DEFAULT_DB)
    options.scope = None if options.scope == "." else options.scope
    options.review |= environment.flag("REVIEW") and not environment.is_server_url(options.db)
    if options.embedder and Path(options.embedder).is_dir():
        options.embedder = environment.absolute_location(options.embedder)
    return options


def settings_for(options: SimpleNamespace) -> dict[str, Any]:
    """Returns the settings that have Claude Code run the hook with these options."""
    from lessonbook.adapters.claude_code.settings import hook_settings

    # Claude Code may start without this shell's variables, and must still redact as much.
    redact = list(dict.fromkeys([*options.redact, *environment.redaction_patterns()]))
    words = flags(SimpleNamespace(**vars(options) | {"redact": redact}), (*_BOOK_OPTIONS, "scope", "wait", "idle"))
    return hook_settings(EVENTS, [*_COMMAND, *words], timeout=10 + round(options.wait or 0))


def _open(options: SimpleNamespace, **more: Any) -> Lessonbook:
    from lessonbook.cli.common import open_book

    return open_book(create=True, **{name: getattr(options, name) for name in _BOOK_OPTIONS} | more)


def _seconds(name: str, text: str) -> float:
    with suppress(ValueError):
        if 0 <= float(text) <= 1e6:
            return float(text)
    raise UsageError(f"--{name} takes a number of seconds, and {text!r} is none.")


def _help(options: SimpleNamespace) -> None:
    print(_USAGE, *(f"  {f'--{name} {value}':<18}{text}" for name, (value, text) in _OPTIONS.items()), sep="\n")


def _answer(options: SimpleNamespace) -> None:
    if sys.stdin.isatty():
        raise UsageError("Claude Code runs this command. For the settings to paste: lessonbook hook config")
    if (event := _event(options)) is None:
        return
    if client.AVAILABLE and options.idle != 0:
        command = [*_COMMAND, "serve", *flags(options, (*_BOOK_OPTIONS, "idle"))]
        client.ask(_folder(options), command, event, WAIT_TIMEOUT_S if options.wait is None else options.wait, _show)
    else:
        _answer_without_helper(options, event)


def _answer_without_helper(options: SimpleNamespace, event: dict[str, Any]) -> None:
    from lessonbook.adapters.claude_code.shortcuts import needs_book

    if not needs_book(_folder(options), event):
        return
    hook = _hook(options, _folder(options), background=False)
    hook.handle(event, _show)
    if event["hook_event_name"] == "UserPromptSubmit":
        hook.note_checks(event)
    if event["hook_event_name"] == "SessionEnd":
        hook.sweep()
        hook.reflect(timeout=2.0)
    hook.close()


def _event(options: SimpleNamespace) -> dict[str, Any] | None:
    try:
        given = json.loads(sys.stdin.buffer.read().decode("utf-8-sig", "replace"))
        name = given["hook_event_name"]
        if name not in EVENTS:
            return None
    except ValueError, LookupError, TypeError, RecursionError:
        raise UsageError("the hook's input is not a JSON object with a hook_event_name.") from None
    fields = ("hook_event_name", "session_id", "transcript_path", "agent_id", *EVENTS[name])
    project = os.environ.get("CLAUDE_PROJECT_DIR") or given.get("cwd") or Path.cwd()
    event = {field: given[field] for field in fields if given.get(field) is not None}
    if isinstance(transcript := event.get("transcript_path"), str) and transcript:
        event["transcript_path"] = environment.absolute_location(transcript)
    return event | {"scope": options.scope or "", "project": str(Path(project).absolute())}


def _config(options: SimpleNamespace) -> None:
    with _open(options, background=False) as book:  # A wrong option fails here, where a person reads the error.
        book.lessons(scope=options.scope or DEFAULT_SCOPE)
    print(json.dumps(settings_for(options), indent=2), flush=True)
    print("Add this to ~/.claude/settings.json, or to a project's .claude/settings.local.json.", file=sys.stderr)
    if not options.scope:
        print("Each repository is a scope, which other commands use when they run in it.", file=sys.stderr)


def _stop(options: SimpleNamespace) -> None:
    print(f"Helpers stopped: {client.stop_all()}")


def _serve(options: SimpleNamespace) -> None:
    from lessonbook.adapters.claude_code.helper import Helper

    listener = socket.socket(fileno=os.dup(0))
    hook = _hook(options, Path.cwd(), background=True, reflection_interval=600)
    Helper(hook, listener, options.idle or IDLE_TIMEOUT_S).serve()


def _hook(options: SimpleNamespace, folder: Path, **more: object) -> Hook:
    from lessonbook.adapters.claude_code.events import Hook

    return Hook(lambda: _open(options, **more), folder)


def _folder(options: SimpleNamespace) -> Path:
    return client.folder_for(
        [flags(options, _BOOK_OPTIONS), environment.variable("REDACT"), environment.variable("TOKEN")]
    )


def flags(options: object, names: Sequence[str]) -> list[str]:
    """Returns the command-line words that give these options their values."""
    words = []
    for name in names:
        flag, value = f"--{name.replace('_', '-')}", getattr(options, name)
        values = [] if value is None or value is False else value if isinstance(value, list) else [value]
        words += [flag if one is True else f"{flag}={one}" for one in values]
    return words


def _show(answer: str) -> bool:
    if answer:
        print(answer, flush=True)
    return True
