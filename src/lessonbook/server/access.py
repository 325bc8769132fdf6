"""Who is calling, and what they may do. Routes ask for it with the annotations at the end:

    @router.post("/lesson/approve")
    def approve(id: str, book: Book, caller: Admin, scope: Scope) -> Response:
        book.approve(id, by=caller.name, scope=scope)

`AccessMiddleware` has by then checked the host, the token or session, the scope, and that a browser's write comes from
our own pages, so a form needs no CSRF token. It also keeps agents' tokens out of the dashboard.
"""

import hmac
import time
from collections.abc import Mapping
from typing import Annotated

from fastapi import Depends, HTTPException, Query, Request

from lessonbook.backends import LocalBackend
from lessonbook.book import Lessonbook
from lessonbook.defaults import DEFAULT_SCOPE
from lessonbook.lessons.assignment import for_agents
from lessonbook.records import LearningPoint
from lessonbook.settings import checked_scope
from lessonbook.store.tokens import TOKEN_CACHE_S, Principal, TokenStore, hashed, new_secret

COOKIE_PREFIX = "lessonbook_session"
MAX_COOKIES = 20
SESSION_TTL_S = 12 * 3600
OWNER = Principal(name="admin", role="admin")
"""Whoever has the token that the server was started with."""


class Authenticator:
    """Identifies the holder of a token or of a session cookie. Revoking a token ends its sessions."""

    def __init__(self, tokens: TokenStore, owner_token: str) -> None:
        self._tokens = tokens
        self._owner_hash = hashed(owner_token)
        self._cache: dict[str, tuple[Principal, float]] = {}

    def cached(self, token: str) -> Principal | None:
        """Returns the token's holder if that is known without asking the database, and else None."""
        if hmac.compare_digest(hash := hashed(token), self._owner_hash):
            return OWNER
        principal, until = self._cache.get(hash, (None, 0.0))
        return principal if time.monotonic() < until else None

    def by_token(self, token: str) -> Principal | None:
        until = time.monotonic() + TOKEN_CACHE_S
        if (principal := self.cached(token)) is None and (principal := self._tokens.find(hashed(token))):
            self._cache[hashed(token)] = principal, until
        return principal

    def sessions(self, cookies: Mapping[str, str]) -> dict[str, Principal]:
        """Returns, by the cookie's name, who is signed in here. Servers on the host's other ports send theirs too."""
        names = [name for name in cookies if name.startswith(COOKIE_PREFIX)][-MAX_COOKIES:]
        return {name: caller for name in names if (caller := self._by_cookie(cookies[name]))}

    def _by_cookie(self, cookie: str) -> Principal | None:
        if (token := self._tokens.session(hashed(cookie))) is None:
            return None
        return OWNER if hmac.compare_digest(token, self._salted(cookie)) else self._tokens.find(token)

    def sign_in(self, token: str) -> str:
        cookie = new_secret()
        opened_with = self._salted(cookie) if self.cached(token) is OWNER else hashed(token)
        self._tokens.open_session(hashed(cookie), opened_with, SESSION_TTL_S)
        return cookie

    def sign_out(self, cookie: str) -> None:
        self._tokens.close_session(hashed(cookie))

    def _salted(self, cookie: str) -> str:
        # A person may have chosen the server's own token, so the database gets nothing to test guesses against.
        return hashed(cookie + self._owner_hash)


def cookie_name(cookie: str) -> str:
    """Each session has its own, since a browser keeps one cookie of a name for all the ports of a host."""
    return f"{COOKIE_PREFIX}_{hashed(cookie)[:8]}"


def permitted_scope(caller: Principal, scope: str | None) -> str:
    """Returns the requested scope, or else the token's own. A refusal does not reveal whether the scope exists."""
    if scope is None:
        return caller.limited_to or DEFAULT_SCOPE
    if caller.limited_to not in (None, scope):
        raise HTTPException(403, f"This token is limited to the scope {caller.limited_to!r}. Name that scope.")
    return checked_scope(scope)


def visible_scopes(caller: Principal, book: Lessonbook) -> list[str]:
    return [scope for scope in book.scopes() if caller.limited_to in (None, scope)]


def require_admin(caller: Principal, to: str = "do this") -> None:
    if caller.role != "admin":
        raise HTTPException(403, f"An agent's token may not {to}. Use a token with the role admin.")


def as_seen_by(caller: Principal, lessons: list[LearningPoint]) -> list[LearningPoint]:
    """Returns the lessons as the caller may see them: for an agent, without the tasks and ids of their runs."""
    return lessons if caller.role == "admin" else list(map(for_agents, lessons))


# These are async only so that FastAPI does not start a thread for each.
async def _book(request: Request) -> Lessonbook:
    book: Lessonbook = request.app.state.book
    return book


async def _backend(request: Request) -> LocalBackend:
    backend: LocalBackend = request.app.state.backend
    return backend


async def _caller(request: Request) -> Principal:
    caller: Principal = request.state.caller
    return caller


async def _admin(request: Request) -> Principal:
    require_admin(caller := await _caller(request))
    return caller


async def _scope(
    request: Request,
    scope: Annotated[str | None, Query(description="The agent or tenant. By default the token's own.")] = None,
) -> str:
    """Returns the scope that the middleware has checked. The parameter is declared here only for OpenAPI."""
    permitted: str = request.state.scope
    return permitted


Book = Annotated[Lessonbook, Depends(_book)]
Local = Annotated[LocalBackend, Depends(_backend)]
Caller = Annotated[Principal, Depends(_caller)]
Admin = Annotated[Principal, Depends(_admin)]
Scope = Annotated[str, Depends(_scope)]
"""The query's `scope`, once the caller is known to have access to it."""
