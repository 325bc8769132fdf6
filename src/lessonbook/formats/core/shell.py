"""One shape for the commands of all coding agents, and for the place where they ran."""

import re
from typing import Any

_TASK_ID = re.compile(r"([A-Za-z0-9][\w.-]*?)__([\w.-]+?)(?:-\d+|\.[0-9a-f]{8}\..+)")
"""Benchmarks made from pull requests name a task `owner__repository-123`."""
_ADDRESS = re.compile(r"(?:\w+://[^/]+/|[^/:]+:(?![/\\]))(.+?)(?:\.git)?/*(?:[?#].*)?")


def exit_outcome(code: object, output: str) -> dict[str, Any]:
    """The `result` and `error` of a command that ended with this exit code."""
    return (
        {"result": None, "error": f"Exit code {code}\n{output}".strip()} if code else {"result": output, "error": None}
    )


def repository_at(url: object) -> str | None:
    """The `owner/name` in a git remote's address, without its host or any password."""
    found = _ADDRESS.fullmatch(url[:500]) if isinstance(url, str) else None
    return found[1].lower() if found else None


def repository_of_task(task_id: str | None) -> str | None:
    found = _TASK_ID.fullmatch((task_id or "")[:200])
    return f"{found[1]}/{found[2]}" if found else None
