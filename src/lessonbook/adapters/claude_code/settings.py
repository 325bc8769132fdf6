"""Writes the hook into Claude Code's settings, and finds it there. It needs only the standard library."""

import json
import os
import re
import shlex
from collections.abc import Iterable, Sequence
from contextlib import suppress
from itertools import pairwise
from pathlib import Path
from typing import TYPE_CHECKING, Any, NamedTuple

from lessonbook.errors import UsageError
from lessonbook.files import explain_os_errors, regular_file_exists, replace_file

if TYPE_CHECKING:
    from lessonbook.adapters.projects import Project

_LOCAL, _SHARED = Path(".claude", "settings.local.json"), Path(".claude", "settings.json")
_PLAIN_WORD = re.compile(r"[\w/][\w./-]*|-\w|--[\w-]+(?:=[\w./-]*)?", re.A)
_QUOTES = re.compile("['\"\u2018-\u201e]")
"""Shells disagree on how to escape these. PowerShell takes the curly ones for quotes too."""
_IS_WINDOWS = os.name == "nt"


class InstalledHook(NamedTuple):
    file: Path
    arguments: list[str]
    """What follows `lessonbook hook`."""

    @property
    def is_in_project(self) -> bool:
        """Such a file may have come with a clone, so it must not choose where a command sends logs."""
        return self.file != claude_folder() / "settings.json"

    def option(self, name: str) -> str | None:
        words = [part for word in self.arguments for part in (word.split("=", 1) if word.startswith("--") else [word])]
        return dict(pairwise(words)).get(f"--{name}")


def claude_folder() -> Path:
    return Path(os.environ.get("CLAUDE_CONFIG_DIR") or Path.home() / ".claude")


def hook_settings(events: Iterable[str], command: Sequence[str], timeout: int) -> dict[str, Any]:
    """Returns the settings that run the command at each of the events."""
    handler = {"type": "command", **_portable(command), "timeout": timeout}
    return {"hooks": {event: [{"hooks": [handler]}] for event in events}}


def private_settings(project: Project) -> Path:
    """The project's own settings that are not committed. Claude Code reads the main checkout's in every worktree."""
    return (project.root if _IS_WINDOWS or not (project.main / ".git").exists() else project.main) / _LOCAL


def installed_hook(project: Project) -> InstalledHook | None:
    """Returns the hook that Claude Code runs in the project, if any."""
    own = (private_settings(project), project.root / _LOCAL, project.folder / _LOCAL, project.root / _SHARED)
    return next(filter(None, map(hook_in, dict.fromkeys((*own, claude_folder() / "settings.json")))), None)


def hook_in(path: Path) -> InstalledHook | None:
    with suppress(UsageError):
        for groups in _read(path).get("hooks", {}).values():
            for handler in (handler for group in groups for handler in group.get("hooks", ())):
                if (arguments := _arguments_in(handler)) is not None:
                    return InstalledHook(path, arguments)
    return None


def install(path: Path, ours: dict[str, Any]) -> bool:
    """Puts `hook_settings` in place of any earlier ones, and keeps all else. Returns whether the file changed."""
    old = _read(path)
    hooks = {event: _without_ours(groups) for event, groups in old.get("hooks", {}).items()}
    for event, groups in ours["hooks"].items():
        hooks[event] = [*hooks.get(event, ()), *groups]
    if (new := old | {"hooks": hooks}) != old:
        with replace_file(path, 0o600) as file:  # A book's URL may hold a password.
            file.write(f"{json.dumps(new, indent=2, ensure_ascii=False)}\n".encode(errors="backslashreplace"))
    return new != old


def _portable(command: Sequence[str]) -> dict[str, Any]:
    """Returns a line that sh and PowerShell read alike. If there is none, Claude Code is to use no shell.

    It can do that since 2.1.139. On Windows this also saves the start of a shell at each event.
    """
    program, *arguments = command
    if _IS_WINDOWS or not _PLAIN_WORD.fullmatch(program) or _QUOTES.search("".join(arguments)):
        return {"command": program, "args": arguments}
    return {"command": " ".join(word if _PLAIN_WORD.fullmatch(word) else f"'{word}'" for word in command)}


def _arguments_in(handler: dict[str, Any]) -> list[str] | None:
    with suppress(ValueError, TypeError):
        line = str(handler.get("command", ""))
        words = [line, *map(str, handler["args"])] if "args" in handler else shlex.split(line)
        if re.search(r"(?:^|[/\\])lessonbook(?:\.exe)?$", words[(at := words.index("hook", 1)) - 1]):
            return words[at + 1 :]
    return None


def _without_ours(groups: list[dict[str, Any]]) -> list[dict[str, Any]]:
    kept = []
    for group in groups:
        others = [handler for handler in group.get("hooks", ()) if _arguments_in(handler) is None]
        if others or not group.get("hooks"):
            kept.append(group | {"hooks": others} if others else group)
    return kept


def _read(path: Path) -> dict[str, Any]:
    with explain_os_errors("read", path):
        data = path.read_bytes() if regular_file_exists(path) else b""
    try:
        settings = json.loads(data.strip() or b"{}")
    except (ValueError, RecursionError) as error:
        raise UsageError(f"{path} was left alone, since it is not valid JSON: {error}.") from None
    hooks = settings.get("hooks", {}) if isinstance(settings, dict) else None
    if not isinstance(hooks, dict) or not all(
        _are_objects(groups) and all(_are_objects(group.get("hooks", [])) for group in groups)
        for groups in hooks.values()
    ):
        raise UsageError(f"{path} was left alone, since it is not in the form of Claude Code's settings.")
    return dict(settings)


def _are_objects(value: object) -> bool:
    return isinstance(value, list) and all(isinstance(item, dict) for item in value)
