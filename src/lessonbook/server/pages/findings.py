"""The overview, what the latest reflection found, and what it all costs."""

from datetime import timedelta

from fastapi import APIRouter, Response

from lessonbook.records import now
from lessonbook.report.html.findings import latest, overview
from lessonbook.server.access import visible_scopes
from lessonbook.server.pages.page import PAGE_SIZE, Page, PageRoute
from lessonbook.store.trials import TrialStore

router = APIRouter(route_class=PageRoute)

REFLECTION_TIMEOUT_S = 50
"""Proxies commonly give up on an answer after a minute. The next reflection takes up what is left."""
SPEND_DAYS = 30


@router.get("/")
def overview_page(page: Page) -> Response:
    found = overview(page.backend, page.scope, max_lessons=4)
    others = not found["totals"].runs and set(visible_scopes(page.caller, page.book)) - {page.scope}
    return page.render("overview.html", others=others, **found)


@router.get("/failures")
def failures_page(page: Page) -> Response:
    return page.render("failures.html", **latest(page.backend, page.scope))


@router.get("/evaluation")
def evaluation_page(page: Page) -> Response:
    return page.render("evaluation.html", **latest(page.backend, page.scope))


@router.post("/")
@router.post("/failures")
@router.post("/evaluation")
def reflect_from_page(page: Page) -> Response:
    page.book.reflect(scope=page.scope, timeout=REFLECTION_TIMEOUT_S)
    return page.back("reflect")


@router.get("/spend")
def spend_page(page: Page) -> Response:
    daily = None
    if page.caller.limited_to is None:  # The days count every scope's tokens.
        days = [(now() - timedelta(days=ago)).date().isoformat() for ago in reversed(range(SPEND_DAYS))]
        daily = dict.fromkeys(days, 0) | page.queries.spend(days[0])
    fitted, added = TrialStore(page.backend.store).tokens(page.scope)
    reflections = page.book.reflections(limit=PAGE_SIZE, scope=page.scope)
    return page.render(
        "spend.html", daily=daily, client=page.backend.client, fitted=fitted, added=added, reflections=reflections
    )
