"""Checks the tool calls that a plain client has returned. Such a client runs no tool, so the caller has to ask."""

import asyncio
import threading
from collections.abc import Hashable
from contextlib import suppress

from lessonbook.adapters.core.messages import Json, as_json
from lessonbook.adapters.core.tracker import RunTracker
from lessonbook.errors import LogError
from lessonbook.formats.core.messages import Conversation
from lessonbook.records import as_text

MAX_CALLS = 1000
"""The most calls that wait to be checked. Only those of tools that have a check are kept."""

_trackers: dict[tuple[Hashable, ...], RunTracker[Json]] = {}


def warning_for(call: object) -> str:
    """Checks a tool call from a reply of a client that has lessons, like `Run.check`. It never raises.

    Args:
        call: The call as the reply has it: one of `tool_calls`, a `function_call` item or a `tool_use` block.

    Returns:
        The lessons that object to the call, as text to send in place of its result. Otherwise "". A call is warned of
        once, so an agent that sends it again gets through.

    Example:
        result = warning_for(call) or run_tool(call)
    """
    return _warning(call, worker())


async def awarning_for(call: object) -> str:
    """Like `warning_for`, without blocking the event loop."""
    return await asyncio.to_thread(_warning, call, worker()) if _trackers else ""


def worker() -> Hashable:
    """The current task or thread. It tells apart calls that are alike in all else, as on servers that reuse ids."""
    with suppress(RuntimeError):
        return id(asyncio.current_task())
    return threading.get_ident()


def remember(tracker: RunTracker[Json], asker: Hashable) -> None:
    for id, step in zip(tracker.steps.record.call_ids, tracker.steps.record.steps, strict=True):
        if "error" not in step:
            has_check = bool(tracker.run.briefing.checks_for(step["tool"]))
            for key in _keys(id, step, asker):
                _trackers.pop(key, None)
                _trackers.update({key: tracker} if has_check else {})
    for key in list(_trackers)[: -2 * MAX_CALLS] if len(_trackers) > 2 * MAX_CALLS else ():
        _trackers.pop(key, None)


def _warning(call: object, asker: Hashable) -> str:
    reply = Conversation()
    try:
        step = reply.call(as_json(call))
    except LogError:  # It is something else from the reply, such as its text.
        return ""
    trackers = [_trackers.pop(key, None) for key in _keys(reply.call_ids[0], step, asker)]
    tracker = next(filter(None, trackers), None)
    return tracker.check(step["tool"], step["arguments"]) if tracker else ""


def _keys(id: str | None, step: Json, asker: Hashable) -> list[tuple[Hashable, ...]]:
    call = id, step["tool"], hash(as_text(step["arguments"]))
    return [(asker, *call), call]
