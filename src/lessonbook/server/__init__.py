"""The server: an HTTP API, an OTLP endpoint and the dashboard, all behind `AccessMiddleware`."""

from lessonbook.errors import MissingExtraError

try:
    from lessonbook.server.app import create_app
except ModuleNotFoundError as error:
    raise MissingExtraError("The server", "server") from error

__all__ = ["create_app"]
