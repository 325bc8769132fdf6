"""A book in a database. `Lessonbook` is its public face."""

from lessonbook.backends.local.backend import LocalBackend

__all__ = ["LocalBackend"]
