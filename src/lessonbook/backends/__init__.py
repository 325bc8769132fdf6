"""Where a book's work is done: in a database, or on a server."""

from lessonbook.backends.local import LocalBackend
from lessonbook.backends.protocol import Backend
from lessonbook.environment import is_server_url
from lessonbook.errors import UsageError
from lessonbook.settings import Settings

__all__ = ["Backend", "LocalBackend", "open_backend", "require_local"]


def open_backend(location: str, settings: Settings, token: str | None = None) -> Backend:
    if is_server_url(location):
        from lessonbook.backends.http import HttpBackend

        return HttpBackend(location, settings, token)
    return LocalBackend(location, settings)


def require_local(backend: Backend, feature: str) -> LocalBackend:
    """Returns the back end for a feature that needs the database itself. Raises `UsageError` for a server."""
    if not isinstance(backend, LocalBackend):
        raise UsageError(f"{feature} cannot work through a server. Open the book's file or postgresql:// URL instead.")
    return backend
