"""Tells an agent in another process which of its calls are worth checking."""

from collections.abc import Mapping

from lessonbook import delivery
from lessonbook.backends import Backend


def checked_tools(backend: Backend, scope: str, context: Mapping[str, str]) -> list[str] | None:
    """Returns the tools that have checks, or None if a check is for any tool. No trial's draw changes this."""
    checks = delivery.assign(backend, scope, "", unit="", always=True, context=context).checks
    return sorted({tool for one in checks for tool in one.tools}) if all(one.tools for one in checks) else None
