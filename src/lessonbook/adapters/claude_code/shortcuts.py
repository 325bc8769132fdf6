"""Without a helper each event opens the book, which is too slow for every tool call. This tells which ones need to.

It imports only the standard library.
"""

import hashlib
import json
from contextlib import suppress
from pathlib import Path
from typing import Any


def needs_book(folder: Path, event: dict[str, Any]) -> bool:
    if event["hook_event_name"] == "PostToolBatch":  # A call that ran and failed has had an event of its own.
        return "<tool_use_error>" in json.dumps(event.get("tool_calls"))
    if event["hook_event_name"] == "PreToolUse":
        with suppress(OSError, ValueError):
            tools = json.loads(_path(folder, event).read_bytes())
            return not isinstance(tools, list) or event.get("tool_name") in tools
    return True


def note_checked_tools(folder: Path, event: dict[str, Any], tools: list[str] | None) -> None:
    _path(folder, event).write_text(json.dumps(tools))


def _path(folder: Path, event: dict[str, Any]) -> Path:
    return folder / f"{hashlib.sha256(json.dumps([event['scope'], event['project']]).encode()).hexdigest()[:20]}.tools"
