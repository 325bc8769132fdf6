"""Sends requests to the server, and converts error responses to Lessonbook's errors."""

import hashlib
import math
import time
from collections.abc import Mapping
from typing import Any

import httpx2
import orjson

from lessonbook import environment
from lessonbook.defaults import DEFAULT_SCOPE
from lessonbook.errors import (
    ClosedError,
    LessonbookError,
    LogError,
    ModelError,
    NotFoundError,
    RefusedError,
    ServerError,
    StoreError,
    UsageError,
)
from lessonbook.forks import on_fork

DEFAULT_TIMEOUT_S = 60.0
AGENT_TIMEOUT_S = 1.0
"""The timeout of a request that an agent waits for. It fails at once while the server is unresponsive."""
UNRESPONSIVE_S = 10.0
"""Seconds for which a server counts as unresponsive after a slow failure, unless it answers another request."""
_ERRORS_BY_NAME = {kind.__name__: kind for kind in (UsageError, NotFoundError, LogError, ModelError, StoreError)}


class TooLargeError(RefusedError):
    """The request exceeds the server's size limit."""


_ERRORS_BY_STATUS = {403: RefusedError, 409: RefusedError, 413: TooLargeError, 500: ServerError}


class ServerConnection:
    def __init__(self, location: str, token: str | None) -> None:
        try:
            url = httpx2.URL(location)
        except httpx2.InvalidURL:
            url = httpx2.URL()
        if not url.host or url.userinfo or url.query or url.fragment:
            raise UsageError("A server's address has the form http://host:port. The token goes in token=.")
        self.name = str(url).rstrip("/")
        self._token = (token or environment.variable("TOKEN") or "").strip()
        if not self._token or not self._token.isascii() or not self._token.isprintable():
            raise UsageError(f"The server {self.name} needs its token. Pass token=, or set LESSONBOOK_TOKEN.")
        # A person may have chosen the token, so its id uses a slow hash, which resists guessing.
        self.token_id = hashlib.pbkdf2_hmac("sha256", self._token.encode(), self.name.encode(), 20_000, 6).hex()
        self._is_local = url.host in ("localhost", "127.0.0.1", "::1")
        self._unresponsive_until = 0.0
        self._closed = False
        self._client: httpx2.Client | None = self._open()
        on_fork(self, in_child=ServerConnection._drop_client)

    def request(
        self,
        method: str,
        path: str,
        query: Mapping[str, Any],
        body: bytes | None = None,
        timeout: float = DEFAULT_TIMEOUT_S,
    ) -> Any:
        began = time.monotonic()
        if self._closed:
            raise ClosedError(f"The book {self.name} is closed.")
        if timeout <= AGENT_TIMEOUT_S and began < self._unresponsive_until:
            raise StoreError(f"The server {self.name} has not been answering.")
        # Without a scope, the server takes the token's own. A scope that is to be erased must be named.
        if query.get("scope") == DEFAULT_SCOPE and not (path == "forget" and orjson.loads(body or b"")["id"] is None):
            query = {name: value for name, value in query.items() if name != "scope"}
        limits = httpx2.Timeout(None if math.isinf(timeout) else timeout, connect=min(timeout, 5.0))
        try:
            self._client = self._client or self._open()
            response = self._client.request(
                method, f"{self.name}/v1/{path}", params=query, content=body, timeout=limits
            )
        except (httpx2.InvalidURL, UnicodeError) as error:
            raise UsageError(f"An id or a search cannot be sent to the server: {error}") from None
        except (httpx2.HTTPError, RuntimeError) as error:  # The latter if another thread closed the client.
            # A refused connection costs no time, so the next run may as well try again.
            if time.monotonic() - began > AGENT_TIMEOUT_S / 2:
                self._unresponsive_until = time.monotonic() + UNRESPONSIVE_S
            raise StoreError(f"Cannot reach the server {self.name}: {error}. Is `lessonbook serve` running?") from None
        self._unresponsive_until = 0.0
        return self._parse(response)

    def close(self) -> None:
        self._closed = True
        if self._client:
            self._client.close()

    def _open(self) -> httpx2.Client:
        headers = {"authorization": f"Bearer {self._token}", "content-type": "application/json"}
        return httpx2.Client(headers=headers, trust_env=not self._is_local)

    def _drop_client(self) -> None:
        """A forked child must not read from its parent's sockets."""
        self._client = None

    def _parse(self, response: httpx2.Response) -> Any:
        # A proxy's own page, even with the status 200, must not be mistaken for our acknowledgement.
        if "lessonbook-api" in response.headers and response.is_success:
            return orjson.loads(response.content)
        raise self._error(response)

    def _error(self, response: httpx2.Response) -> LessonbookError:
        status = response.status_code
        fallback = _ERRORS_BY_STATUS.get(status, StoreError)
        if "lessonbook-api" not in response.headers or response.headers.get("content-type") != "application/json":
            return fallback(f"{self.name} answered {status} {response.reason_phrase}, and not as Lessonbook does.")
        problem = orjson.loads(response.content)
        if kind := _ERRORS_BY_NAME.get(problem["error"]):
            return kind(problem["message"])
        return fallback(f"The server {self.name} answered {status}. {problem['message']}")
