"""What every request passes before it reaches a route, so that a new route is closed without asking to be."""

import gzip
import io
import ipaddress
import zlib
from collections.abc import Collection
from functools import lru_cache
from urllib.parse import urlencode, urlsplit

from starlette.concurrency import run_in_threadpool
from starlette.exceptions import HTTPException
from starlette.requests import ClientDisconnect, Request
from starlette.responses import RedirectResponse, Response
from starlette.types import ASGIApp, Message, Receive, Scope, Send

from lessonbook import defaults
from lessonbook.errors import LessonbookError
from lessonbook.server.access import COOKIE, Authenticator, permitted_scope, require_admin
from lessonbook.server.executor import AgentExecutor
from lessonbook.server.problems import explain
from lessonbook.store.tokens import Principal

OPEN = ("/healthz", "/sign-in")
LARGEST_BODY = defaults.MAX_REQUEST_MEGABYTES * 2**20
LARGEST_OPEN_BODY = 2**14
POLICY = (
    "default-src 'none'; style-src 'self'; img-src 'self' data:; form-action 'self'; base-uri 'none'; "
    "frame-ancestors 'none'"
)
HEADERS = {
    "content-security-policy": POLICY,
    "x-content-type-options": "nosniff",
    "x-frame-options": "DENY",
    "referrer-policy": "same-origin",  # With none at all, a browser's forms would send no Origin.
    "cross-origin-opener-policy": "same-origin",
    "cross-origin-resource-policy": "same-origin",
    "cache-control": "no-store",
    "lessonbook-api": "1",  # Tells clients that the answer is ours, and not a proxy's.
}
_RAW_HEADERS = [(name.encode(), value.encode()) for name, value in HEADERS.items()]
_READS = ("GET", "HEAD")


class AccessMiddleware:
    def __init__(
        self, app: ASGIApp, keys: Authenticator, executor: AgentExecutor, hosts: Collection[str], largest_body: int
    ) -> None:
        self._app = app
        self._keys = keys
        self._executor = executor
        self._hosts = frozenset({"localhost", *(host.lower() for host in hosts)})
        self._largest_body = largest_body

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
            pending = [{"type": "http.request", "body": await self._admit(request)}]
        except ClientDisconnect:
            return None
        except (HTTPException, LessonbookError) as error:
            return await _refusal(request, error)(scope, receive, send_with_headers)

        async def replay() -> Message:
            return pending.pop() if pending else await receive()

        return await self._app(scope, replay, send_with_headers)

    async def _admit(self, request: Request) -> bytes:
        """Checks the request, and only then reads its body."""
        if not _is_ours(request.headers.get("host", ""), self._hosts):
            raise HTTPException(400, "The server does not answer to this host name. Add it with --allow-host.")
        path = request.scope["path"]
        if path in OPEN:
            _check_origin(request, must_be_named=False)
            return await _body(request, LARGEST_OPEN_BODY)
        caller = request.state.caller = await self._identify(request)
        if not path.startswith("/v1/") and path not in ("/openapi.json", "/metrics"):
            require_admin(caller, "open this page")
        # Each is checked, so that naming two slips none through.
        scopes = [permitted_scope(caller, name) for name in request.query_params.getlist("scope") or (None,)]
        request.state.scope = scopes[-1]
        return await _body(request, self._largest_body)

    async def _identify(self, request: Request) -> Principal:
        scheme, _, token = request.headers.get("authorization", "").partition(" ")
        if scheme.lower() == "bearer":
            token = token.strip()
            caller = self._keys.at_hand(token) or await self._executor.read(lambda: self._keys.by_token(token))
            if caller is None:
                raise HTTPException(401, "The token is wrong, or has been revoked.")
            return caller
        cookie = request.cookies.get(COOKIE)
        if not cookie or not (caller := await run_in_threadpool(self._keys.by_cookie, cookie)):
            raise HTTPException(401, "A token is needed. Send it in the header `Authorization: Bearer TOKEN`.")
        _check_origin(request, must_be_named=True)
        return caller


@lru_cache(16)
def _is_ours(header: str, names: frozenset[str]) -> bool:
    """A foreign site can point its own name at this machine, but cannot take an address for its name."""
    try:
        host = urlsplit(f"//{header}").hostname or ""
        return host in names or bool(ipaddress.ip_address(host))
    except ValueError:
        return False


def _check_origin(request: Request, *, must_be_named: bool) -> None:
    """Refuses a write that another site, or another port of this host, made a browser send."""
    if request.method in _READS:
        return
    host = request.headers["host"]
    if site := request.headers.get("sec-fetch-site"):
        ours = site == "same-origin"
    elif origin := request.headers.get("origin"):
        ours = origin in (f"http://{host}", f"https://{host}")
    else:
        ours = not must_be_named
    if not ours:
        raise HTTPException(403, "This request did not come from the server's own pages. Use a bearer token.")


async def _body(request: Request, limit: int) -> bytes:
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
    except (OSError, EOFError, zlib.error):
        raise HTTPException(400, "The body is marked as gzip, but is not whole gzip data.") from None
    if len(body) > limit:
        raise too_large
    return body


def _refusal(request: Request, error: Exception) -> Response:
    response = explain(error)
    if response.status_code == 401 and request.method in _READS and "text/html" in request.headers.get("accept", ""):
        wanted = f"{request.url.path}?{request.url.query}".removesuffix("?")
        return RedirectResponse(f"/sign-in?{urlencode({'next': wanted})}", 303)
    return response
