"""The back end that opens the database directly."""

from lessonbook.backends.local.backend import LocalBackend

__all__ = ["LocalBackend"]
