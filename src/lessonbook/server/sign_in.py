"""Signing a browser in with a token, and out again."""

import base64
import hashlib
import html
import re
from typing import Annotated

from fastapi import APIRouter, Form, Request
from fastapi.responses import HTMLResponse, RedirectResponse, Response

from lessonbook.server.access import COOKIE, SESSION_TTL_S, Authenticator
from lessonbook.server.middleware import CONTENT_SECURITY_POLICY

router = APIRouter()

# The page carries its own style, since nothing else may be fetched before signing in.
_STYLE = """
:root { color-scheme: light dark; font: 16px/1.5 system-ui, sans-serif }
main { max-width: 24rem; margin: 20vh auto; padding: 0 1rem }
input, button { box-sizing: border-box; width: 100%; margin: .4rem 0 1rem; padding: .6rem; font: inherit }
[role=alert] { color: light-dark(#b3261e, #ffb4ab) }
"""
_STYLE_HASH = base64.b64encode(hashlib.sha256(_STYLE.encode()).digest()).decode()
_PAGE = """<!doctype html>
<html lang="en"><meta charset="utf-8"><meta name="viewport" content="width=device-width, initial-scale=1">
<title>Sign in · Lessonbook</title><link rel="icon" href="data:,"><style>{style}</style>
<main><h1>Lessonbook</h1><p role="alert">{alert}</p>
<form method="post" action="/sign-in"><input type="hidden" name="next" value="{next}">
<label>Token <input type="password" name="token" autocomplete="current-password" required autofocus></label>
<button>Sign in</button></form>
<p>Use the token that the server printed, or the value of <code>LESSONBOOK_TOKEN</code>.</p></main></html>"""
_OWN_PATH = re.compile(r"/(?![/\\])[!-~]*")


@router.get("/sign-in")
async def sign_in_page(next: str = "/") -> Response:
    return _page(next)


@router.post("/sign-in")
def sign_in(request: Request, token: Annotated[str, Form()] = "", next: Annotated[str, Form()] = "/") -> Response:
    authenticator: Authenticator = request.app.state.authenticator
    caller = authenticator.by_token(token.strip())
    if caller is None:
        return _page(next, "The token is wrong, or has been revoked.", 401)
    if caller.role != "admin":
        return _page(next, "An agent's token cannot sign in. Use a token with the role admin.", 403)
    response = RedirectResponse(next if _OWN_PATH.fullmatch(next) else "/", 303)
    secure = request.url.scheme == "https" or request.headers.get("origin", "").startswith("https:")
    response.set_cookie(
        COOKIE, authenticator.sign_in(token.strip()), SESSION_TTL_S, secure=secure, httponly=True, samesite="lax"
    )
    return response


@router.post("/sign-out")
def sign_out(request: Request) -> Response:
    request.app.state.authenticator.sign_out(request.cookies.get(COOKIE, ""))
    response = RedirectResponse("/sign-in", 303)
    response.delete_cookie(COOKIE)
    return response


def _page(next: str, alert: str = "", status: int = 200) -> Response:
    policy = CONTENT_SECURITY_POLICY.replace("style-src 'self'", f"style-src 'sha256-{_STYLE_HASH}'")
    page = _PAGE.format(style=_STYLE, alert=html.escape(alert), next=html.escape(next))
    return HTMLResponse(page, status, {"content-security-policy": policy})
