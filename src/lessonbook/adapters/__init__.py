"""Adds a book to an agent: a decorator, a wrapper for tools, and one module for each framework."""

from importlib import import_module
from typing import TYPE_CHECKING

if TYPE_CHECKING:
    from lessonbook.adapters.core.binding import labelled
    from lessonbook.adapters.decorators import current_prompt, learns, recorded

__all__ = ["current_prompt", "labelled", "learns", "recorded"]

if not TYPE_CHECKING:

    def __getattr__(name: str) -> object:
        """Imports on first use, as the hook command lives in this package and must start quickly."""
        if name not in __all__:
            raise AttributeError(f"module 'lessonbook.adapters' has no attribute {name!r}")
        return getattr(import_module(f"{__name__}.{'core.binding' if name == 'labelled' else 'decorators'}"), name)
