"""Answers an error in the form that its caller reads: JSON for a program, and a page for a browser."""

from urllib.parse import urlencode

import orjson
from fastapi import Request, Response
from fastapi.responses import RedirectResponse

from lessonbook.server.middleware import Form, is_page
from lessonbook.server.pages.page import problem_page
from lessonbook.server.problems import error_response
from lessonbook.server.sign_in import outside_page


def refusal(request: Request, error: Exception, form: Form = None) -> Response:
    response, path = error_response(error), request.scope["path"]
    if "text/html" not in request.headers.get("accept", ""):
        return response
    if response.status_code == 401:
        wanted = f"{request.url.path}?{request.url.query}".removesuffix("?")
        if request.method in ("GET", "HEAD"):
            return RedirectResponse(f"/sign-in?{urlencode({'next': wanted})}", 303)
        if path == "/sign-out":
            return RedirectResponse("/sign-in", 303)
        if is_page(path) and form is not None:
            return outside_page(wanted, "Your session has ended. Sign in, and what you entered is sent.", 401, form)
        if is_page(path):
            return outside_page("/", "Your session has ended, so nothing was changed.", 401)
    if not is_page(path):
        return response
    caller = getattr(request.state, "caller", None)
    if caller and caller.role == "admin":
        return problem_page(request, error, form or ())
    return outside_page("", orjson.loads(response.body)["message"], response.status_code)
