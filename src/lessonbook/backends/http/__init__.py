"""A book on a server, behind the same methods as a local one."""

from lessonbook.backends.http.backend import HttpBackend

__all__ = ["HttpBackend"]
