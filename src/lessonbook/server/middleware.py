"""Checks the host, credentials, scope and size of every request, so that a new route is protected by default."""

import gzip
import io
import ipaddress
import zlib
from collections.abc import Callable, Collection
from functools import lru_cache
from urllib.parse import parse_qsl, urlsplit

from starlette.concurrency import run_in_threadpool
from starlette.exceptions import HTTPException
from starlette.requests import ClientDisconnect, Request
from starlette.responses import Response
from starlette.types import ASGIApp, Message, Receive, Scope, Send

from lessonbook import defaults
from lessonbook.errors import LessonbookError
from lessonbook.server.access import Authenticator, permitted_scope, require_admin
from lessonbook.server.executor import AgentExecutor
from lessonbook.store.tokens import Principal

PUBLIC_PATHS = ("/healthz", "/sign-in")
MAX_BODY_BYTES = defaults.MAX_REQUEST_MEGABYTES * 2**20
MAX_PUBLIC_BODY_BYTES = 2**18
"""A sign-in carries the form that an ended session could not send."""
CONTENT_SECURITY_POLICY = (
    "default-src 'none'; style-src 'self'; img-src 'self' data:; form-action 'self'; base-uri 'none'; "
    "frame-ancestors 'none'"
)
HEADERS = {
    "content-security-policy": CONTENT_SECURITY_POLICY,
    "x-content-type-options": "nosniff",
    "x-frame-options": "DENY",
    "referrer-policy": "same-origin",  # With none at all, a browser's forms would send no Origin.
    "cross-origin-opener-policy": "same-origin",
    "cross-origin-resource-policy": "same-origin",
    "cache-control": "no-store",
    "lessonbook-api": "1",  # Tells clients that the answer is ours, and not a proxy's.
}
_RAW_HEADERS = [(name.encode(), value.encode()) for name, value in HEADERS.items()]
_SAFE_METHODS = ("GET", "HEAD")

type Form = list[tuple[str, str]] | None
"""The fields of a refused request, if it was a form of our own pages."""


class AccessMiddleware:
    def __init__(
        self,
        app: ASGIApp,
        authenticator: Authenticator,
        executor: AgentExecutor,
        hosts: Collection[str],
        max_body_bytes: int,
        refuse: Callable[[Request, Exception, Form], Response],
    ) -> None:
        self._refuse = refuse
        self._app = app
        self._authenticator = authenticator
        self._executor = executor
        self._hosts = frozenset({"localhost", *(host.lower() for host in hosts)})
        self._max_body_bytes = max_body_bytes

    async def __call__(self, scope: Scope, receive: Receive, send: Send) -> None:
        if scope["type"] == "lifespan":
            return await self._app(scope, receive, send)

        async def send_with_headers(message: Message) -> None:
            if message["type"] == "http.response.start":
                own = list(message.get("headers", ()))
                named = {name for name, _ in own}
                message["headers"] = own + [header for header in _RAW_HEADERS if header[0] not in named]
            await send(message)

        request = Request(scope, receive)
        try:
            pending = [{"type": "http.request", "body": await self._check_and_read(request)}]
        except ClientDisconnect:
            return None
        except (HTTPException, LessonbookError) as error:
            return await self._refuse(request, error, await _own_form(request))(scope, receive, send_with_headers)

        async def replay() -> Message:
            return pending.pop() if pending else await receive()

        return await self._app(scope, replay, send_with_headers)

    async def _check_and_read(self, request: Request) -> bytes:
        """Checks the request, and only then reads its body."""
        if not _is_allowed_host(request.headers.get("host", ""), self._hosts):
            raise HTTPException(400, "The server does not answer to this host name. Add it with --allow-host.")
        path = request.scope["path"]
        if path in PUBLIC_PATHS:
            _check_origin(request, require_origin=False)
            return await _read_body(request, MAX_PUBLIC_BODY_BYTES)
        caller = request.state.caller = await self._identify(request)
        if is_page(path):
            require_admin(caller, "open this page")
        # Each is checked, so that naming two slips none through.
        scopes = [permitted_scope(caller, name) for name in request.query_params.getlist("scope") or (None,)]
        request.state.scope = scopes[-1]
        return await _read_body(request, self._max_body_bytes)

    async def _identify(self, request: Request) -> Principal:
        scheme, _, token = request.headers.get("authorization", "").partition(" ")
        if scheme.lower() == "bearer":
            token = token.strip()
            caller = self._authenticator.cached(token) or await self._executor.read(
                lambda: self._authenticator.by_token(token)
            )
            if caller is None:
                raise HTTPException(401, "The token is wrong, or has been revoked.")
            return caller
        if not request.cookies or not (
            sessions := await run_in_threadpool(self._authenticator.sessions, request.cookies)
        ):
            raise HTTPException(401, "A token is needed. Send it in the header `Authorization: Bearer TOKEN`.")
        _check_origin(request, require_origin=True)
        return list(sessions.values())[-1]


def is_page(path: str) -> bool:
    return not path.startswith("/v1/") and path not in ("/openapi.json", "/metrics")


@lru_cache(16)
def _is_allowed_host(header: str, names: frozenset[str]) -> bool:
    """Returns whether the Host header is an allowed name or an IP address.

    This stops DNS rebinding, in which a foreign site points its own name at this machine.
    """
    try:
        host = urlsplit(f"//{header}").hostname or ""
        return host in names or bool(ipaddress.ip_address(host))
    except ValueError:
        return False


def _check_origin(request: Request, *, require_origin: bool) -> None:
    """Refuses a write that another site, or another port of this host, made a browser send (CSRF)."""
    if request.method in _SAFE_METHODS:
        return
    host = request.headers.get("host")
    if site := request.headers.get("sec-fetch-site"):
        is_same_origin = site == "same-origin"
    elif origin := request.headers.get("origin"):
        is_same_origin = origin in (f"http://{host}", f"https://{host}")
    else:
        is_same_origin = not require_origin
    if not is_same_origin:
        raise HTTPException(403, "This request did not come from the server's own pages. Use a bearer token.")


async def _read_body(request: Request, limit: int) -> bytes:
    too_large = HTTPException(413, f"The request is larger than the limit of {limit:,} bytes. Send less at a time.")
    if int(request.headers.get("content-length", 0)) > limit:
        raise too_large
    received = io.BytesIO()
    async for chunk in request.stream():
        received.write(chunk)
        if received.tell() > limit:
            raise too_large
    encoding = request.headers.get("content-encoding", "identity").lower()
    if encoding == "identity":
        return received.getvalue()
    if encoding != "gzip":
        raise HTTPException(415, "The only content encoding that the server reads is gzip.")
    received.seek(0)
    try:
        body = await run_in_threadpool(gzip.GzipFile(fileobj=received).read, limit + 1)
    except OSError, EOFError, zlib.error:
        raise HTTPException(400, "The body is marked as gzip, but is not whole gzip data.") from None
    if len(body) > limit:
        raise too_large
    return body


async def _own_form(request: Request) -> Form:
    """Reads what a person typed into a refused form, so that it is not lost."""
    if request.method != "POST" or request.headers.get("content-type") != "application/x-www-form-urlencoded":
        return None
    try:
        _check_origin(request, require_origin=True)
        body = await _read_body(request, MAX_PUBLIC_BODY_BYTES // 2)
    except HTTPException, ClientDisconnect, RuntimeError:  # The last means that the body has been read already.
        return None
    return parse_qsl(body.decode(errors="replace"), keep_blank_values=True)
