"""The style sheet, and the choice of a scope."""

from fastapi import APIRouter, Response

from lessonbook.report.html.templating import STYLE
from lessonbook.server.access import visible_scopes
from lessonbook.server.pages.page import Page, PageRoute, Text

router = APIRouter(route_class=PageRoute)


@router.get("/style.css")
async def style_sheet() -> Response:
    return Response(STYLE, media_type="text/css", headers={"cache-control": "private, max-age=86400"})


@router.get("/scopes")
def scopes_page(page: Page, q: Text = "") -> Response:
    names = [name for name in visible_scopes(page.caller, page.book) if q.strip().casefold() in name.casefold()]
    lessons = page.queries.count_lessons(page.window(names))
    rows = [(name, page.figures.of(name).totals.runs, count) for name, count in lessons.items()]
    return page.render("scopes.html", rows=rows, q=q)
