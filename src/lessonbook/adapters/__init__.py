"""Adds a book to an agent: a decorator, a wrapper for tools, and one module for each framework."""

from importlib import import_module
from typing import TYPE_CHECKING

if TYPE_CHECKING:
    from lessonbook.adapters.core.binding import labelled
    from lessonbook.adapters.core.planned_calls import awarning_for, warning_for
    from lessonbook.adapters.decorators import current_prompt, learns, recorded

__all__ = ["awarning_for", "current_prompt", "labelled", "learns", "recorded", "warning_for"]
_MODULES = {"labelled": "core.binding", "warning_for": "core.planned_calls", "awarning_for": "core.planned_calls"}

if not TYPE_CHECKING:

    def __getattr__(name: str) -> object:
        """Imports on first use, as the hook command lives in this package and must start quickly."""
        if name not in __all__:
            raise AttributeError(f"module 'lessonbook.adapters' has no attribute {name!r}")
        return getattr(import_module(f"{__name__}.{_MODULES.get(name, 'decorators')}"), name)
