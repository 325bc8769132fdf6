"""What every page has: its caller and scope, links that keep the scope, paging, and errors that a person can read."""

from collections.abc import Callable, Coroutine, Iterable, Sequence
from typing import Annotated, Any
from urllib.parse import urlencode

import orjson
from fastapi import Depends, Query, Request, Response
from fastapi.exceptions import RequestValidationError
from fastapi.responses import HTMLResponse, RedirectResponse
from fastapi.routing import APIRoute
from starlette.exceptions import HTTPException

from lessonbook.backends import LocalBackend
from lessonbook.book import Lessonbook
from lessonbook.errors import LessonbookError
from lessonbook.records import digest
from lessonbook.report.html.figures import Figures
from lessonbook.report.html.templating import STYLE, environment
from lessonbook.server.access import Admin, permitted_scope
from lessonbook.server.problems import error_response
from lessonbook.store.queries import Queries

PAGE_SIZE = 25
_TYPED_FIELDS = ("lesson", "context", "check", "task")
_PLAINER = {"Not Found": "There is no page at this address.", "Method Not Allowed": "This address only takes a form."}
_STYLE_URL = f"/style.css?v={digest(STYLE)}"

Text = Annotated[str, Query(max_length=2000, pattern=r"^[^\x00]*$")]  # PostgreSQL takes no NUL.


class PageContext:
    """The caller, scope and paging of one dashboard request. `page` is the page number within a long list."""

    def __init__(self, request: Request, caller: Admin, page: Annotated[int, Query(ge=1, le=10**7)] = 1) -> None:
        self.request, self.caller = request, caller
        self.scope: str = request.state.scope
        self.book: Lessonbook = request.app.state.book
        self.backend: LocalBackend = request.app.state.backend
        self.queries = Queries(self.backend.store, review=self.backend.settings.review)
        self.figures: Figures = request.app.state.figures
        self.turn_to(page)
        self.limit = PAGE_SIZE + 1  # The extra row shows whether there is a next page, without counting.

    def turn_to(self, number: int) -> None:
        self.number, self.offset = number, (number - 1) * PAGE_SIZE

    def window(self, items: Sequence[Any]) -> Sequence[Any]:
        return items[self.offset : self.offset + self.limit]

    def render(self, template: str, **values: object) -> Response:
        shared = {"number": self.number, "size": PAGE_SIZE}
        return _render(self.request, template, 200, shared | values)

    def back(self, done: str) -> Response:
        """Redirects to the page that a form was posted from, which then says what was done."""
        return RedirectResponse(_here(self.request, done=done), 303)

    def go(self, path: str, **query: str) -> Response:
        return RedirectResponse(_link(path, scope=self.scope, **query), 303)


Page = Annotated[PageContext, Depends()]


class PageRoute(APIRoute):
    """Answers an error with a page rather than with JSON."""

    def get_route_handler(self) -> Callable[[Request], Coroutine[Any, Any, Response]]:
        handle = super().get_route_handler()

        async def handle_with_error_page(request: Request) -> Response:
            try:
                return await handle(request)
            except (LessonbookError, HTTPException, RequestValidationError) as error:
                return problem_page(request, error, (await request.form()).multi_items())

        return handle_with_error_page


def problem_page(request: Request, error: Exception, form: Iterable[tuple[str, object]]) -> Response:
    """Says what went wrong to a caller who is signed in, and gives back what they typed."""
    problem = error_response(error)
    message = orjson.loads(problem.body)["message"]
    if not hasattr(request.state, "scope"):  # The one that was asked for has been refused.
        request.state.scope = permitted_scope(request.state.caller, None)
    typed = [(name, value) for name, value in form if name in _TYPED_FIELDS and value]
    values = {"status": problem.status_code, "message": _PLAINER.get(message, message), "typed": typed}
    return _render(request, "problem.html", problem.status_code, values)


def _link(path: str, /, **query: object) -> str:
    """Builds a URL. Ids go in the query, since a browser would rewrite a path with an id such as "a/../b"."""
    given = {name: value for name, value in query.items() if value not in (None, "")}
    return f"{path}?{urlencode(given)}".removesuffix("?")


def _here(request: Request, **changes: object) -> str:
    return _link(request.url.path, **{**request.query_params, "done": None, **changes})


def _render(request: Request, template: str, status: int, values: dict[str, Any]) -> Response:
    page, scope = environment(__package__).get_template(template), request.state.scope
    html = page.render(
        values,
        scope=scope,
        principal=request.state.caller,
        done=request.query_params.get("done"),
        style_url=_STYLE_URL,
        url=lambda path, **query: _link(path, **{"scope": scope} | query),
        here=lambda **changes: _here(request, **changes),
    )
    return HTMLResponse(html, status)
