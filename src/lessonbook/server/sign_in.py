"""Signing a browser in with a token, and out again."""

import base64
import hashlib
import re
from typing import Annotated

from fastapi import APIRouter, Depends, Form, Request
from fastapi.responses import HTMLResponse, RedirectResponse, Response
from markupsafe import Markup

from lessonbook.report.html.templating import environment
from lessonbook.server import middleware
from lessonbook.server.access import SESSION_TTL_S, Authenticator, cookie_name

router = APIRouter()

# The page carries its own style, since nothing else may be fetched before signing in.
_STYLE = """
:root { color-scheme: light dark; font: 16px/1.5 system-ui, sans-serif }
main { max-width: 24rem; margin: 20vh auto; padding: 0 1rem }
input, button { box-sizing: border-box; width: 100%; margin: .4rem 0 1rem; padding: .6rem; font: inherit }
[role=alert] { color: light-dark(#b3261e, #ffb4ab) }
"""
_STYLE_HASH = base64.b64encode(hashlib.sha256(_STYLE.encode()).digest()).decode()
_OWN_FIELDS = ("token", "next", "resend")
_OWN_PATH = re.compile(r"/(?![/\\])[!-~]*")


@router.get("/sign-in")
async def sign_in_page(next: str = "/") -> Response:
    return outside_page(next or "/")


async def _unsent_form(request: Request) -> middleware.Form:
    fields = await request.form()
    own = [(name, str(value)) for name, value in fields.multi_items() if name not in _OWN_FIELDS]
    return own if "resend" in fields else None


@router.post("/sign-in")
def sign_in(
    request: Request,
    unsent: Annotated[middleware.Form, Depends(_unsent_form)],
    token: Annotated[str, Form()] = "",
    next: Annotated[str, Form()] = "/",
) -> Response:
    authenticator: Authenticator = request.app.state.authenticator
    caller = authenticator.by_token(token.strip())
    if caller is None:
        return outside_page(next, "The token is wrong, or has been revoked.", 401, unsent)
    if caller.role != "admin":
        return outside_page(next, "An agent's token cannot sign in. Use a token with the role admin.", 403, unsent)
    # After a 307 the browser posts the same fields again, to the page that they were meant for.
    response = RedirectResponse(next if _OWN_PATH.fullmatch(next) else "/", 303 if unsent is None else 307)
    _end_sessions(request, response)
    secure = request.url.scheme == "https" or request.headers.get("origin", "").startswith("https:")
    cookie = authenticator.sign_in(token.strip())
    response.set_cookie(cookie_name(cookie), cookie, SESSION_TTL_S, secure=secure, httponly=True, samesite="lax")
    return response


@router.post("/sign-out")
def sign_out(request: Request) -> Response:
    response = RedirectResponse("/sign-in", 303, {"clear-site-data": '"cache"'})
    _end_sessions(request, response)
    return response


def outside_page(next: str, alert: str = "", status: int = 200, form: middleware.Form = None) -> Response:
    """The sign-in form, which then goes to `next` and posts `form` there. Without `next`, only the alert."""
    policy = middleware.CONTENT_SECURITY_POLICY.replace("style-src 'self'", f"style-src 'sha256-{_STYLE_HASH}'")
    template = environment("lessonbook.server.pages").get_template("outside.html")
    page = template.render(style=Markup(_STYLE), alert=alert, next=next, form=form)
    return HTMLResponse(page, status, {"content-security-policy": policy})


def _end_sessions(request: Request, response: Response) -> None:
    authenticator: Authenticator = request.app.state.authenticator
    for name in authenticator.sessions(request.cookies):
        authenticator.sign_out(request.cookies[name])
        response.delete_cookie(name)
