"""Who is calling, and what they may do. Routes ask for it with the annotations at the end:

    @router.post("/lesson/approve")
    def approve(id: str, book: Book, caller: Admin, scope: Scope) -> Response:
        book.approve(id, by=caller.name, scope=scope)

The gate has by then checked the host, the token or session, the scope, and that a browser's write comes from our own
pages, so a form needs no hidden field. It keeps agents' tokens to /v1/.
"""

import hmac
import time
from typing import Annotated

from fastapi import Depends, HTTPException, Query, Request

from lessonbook.backends import LocalBackend
from lessonbook.book import Lessonbook
from lessonbook.defaults import DEFAULT_SCOPE
from lessonbook.records import LearningPoint
from lessonbook.settings import checked_scope
from lessonbook.store.tokens import FRESH, Principal, TokenStore, hashed, new_secret

COOKIE = "lessonbook_session"
SESSION_SECONDS = 12 * 3600
OWNER = Principal(name="admin", role="admin")
"""Whoever has the token that the server was started with."""
_WRITERS = ("person", "agent")


class Authenticator:
    """Tells the holder of a token or of a session's cookie. Revoking a token ends its sessions."""

    def __init__(self, tokens: TokenStore, own: str) -> None:
        self._tokens = tokens
        self._own = hashed(own)
        self._recent: dict[str, tuple[Principal, float]] = {}

    def at_hand(self, token: str) -> Principal | None:
        """The holder, if that is known without asking the database."""
        if hmac.compare_digest(hash := hashed(token), self._own):
            return OWNER
        grant, until = self._recent.get(hash, (None, 0.0))
        return grant if time.monotonic() < until else None

    def by_token(self, token: str) -> Principal | None:
        until = time.monotonic() + FRESH
        if (grant := self.at_hand(token)) is None and (grant := self._tokens.find(hashed(token))):
            self._recent[hashed(token)] = grant, until
        return grant

    def by_cookie(self, cookie: str) -> Principal | None:
        if (token := self._tokens.session(hashed(cookie))) is None:
            return None
        return OWNER if hmac.compare_digest(token, self._salted(cookie)) else self._tokens.find(token)

    def sign_in(self, token: str) -> str:
        cookie = new_secret()
        opened_with = self._salted(cookie) if self.at_hand(token) is OWNER else hashed(token)
        self._tokens.open_session(hashed(cookie), opened_with, SESSION_SECONDS)
        return cookie

    def sign_out(self, cookie: str) -> None:
        self._tokens.close_session(hashed(cookie))

    def _salted(self, cookie: str) -> str:
        # A person may have chosen the server's own token, so the database gets nothing to test guesses against.
        return hashed(cookie + self._own)


def permitted_scope(caller: Principal, scope: str | None) -> str:
    """The scope that was asked for, or else the token's own. A refusal does not tell whether the scope exists."""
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
    """An agent gets no task and no id of the runs that a lesson came from."""
    if caller.role == "admin":
        return lessons
    hidden: dict[str, object] = {"examples": [], "evidence": []}
    return [
        point.model_copy(update=hidden if point.origin in _WRITERS else hidden | {"context": ""}) for point in lessons
    ]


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
    """The gate has read the parameter. It is named here for OpenAPI."""
    permitted: str = request.state.scope
    return permitted


Book = Annotated[Lessonbook, Depends(_book)]
Local = Annotated[LocalBackend, Depends(_backend)]
Caller = Annotated[Principal, Depends(_caller)]
Admin = Annotated[Principal, Depends(_admin)]
Scope = Annotated[str, Depends(_scope)]
"""The query's `scope`, once the caller is known to have it."""
