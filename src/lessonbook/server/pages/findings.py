"""The overview, what the latest reflection found, and what it all costs."""

import time
from datetime import timedelta
from typing import Any

from fastapi import APIRouter, Response

from lessonbook.records import now
from lessonbook.report.html.findings import latest, overview
from lessonbook.server.access import visible_scopes
from lessonbook.server.pages.model_status import model_status
from lessonbook.server.pages.page import PAGE_SIZE, Page, PageContext, PageRoute

router = APIRouter(route_class=PageRoute)

REFLECTION_TIMEOUT_S = 50
"""Proxies commonly give up on an answer after a minute. The next reflection takes up what is left."""
LEASE_WAIT_S = 2
"""How long to wait for another reflection. One that only counts has ended by then."""
SPEND_DAYS = 30
MAX_WAITING_LESSONS = 5


@router.get("/")
def overview_page(page: Page) -> Response:
    found = overview(page.backend, page.scope, page.figures.of(page.scope), max_lessons=4)
    others = not found["totals"].runs and set(visible_scopes(page.caller, page.book)) - {page.scope}
    return _render_reflection(page, "overview.html", others=others, **found)


@router.get("/failures")
def failures_page(page: Page) -> Response:
    return _render_reflection(page, "failures.html", window=page.window)


@router.get("/evaluation")
def evaluation_page(page: Page) -> Response:
    waiting = page.queries.lessons(page.scope, limit=MAX_WAITING_LESSONS, status="pending")
    return _render_reflection(page, "evaluation.html", waiting=waiting)


@router.post("/")
@router.post("/failures")
@router.post("/evaluation")
def reflect_from_page(page: Page) -> Response:
    deadline = time.monotonic() + LEASE_WAIT_S
    while page.queries.is_reflecting(page.scope):
        if time.monotonic() > deadline:
            return page.back("busy")
        time.sleep(0.05)
    page.book.reflect(scope=page.scope, timeout=REFLECTION_TIMEOUT_S)
    return page.back("reflect")


@router.get("/spend")
def spend_page(page: Page) -> Response:
    daily = None
    if page.caller.limited_to is None:  # The days count every scope's tokens.
        days = [(now() - timedelta(days=ago)).date().isoformat() for ago in reversed(range(SPEND_DAYS))]
        daily = dict.fromkeys(days, 0) | page.queries.spend(days[0])
    fitted, added = page.figures.of(page.scope).tokens
    reflections = page.book.reflections(limit=PAGE_SIZE, scope=page.scope)
    return page.render(
        "spend.html", daily=daily, client=page.backend.client, fitted=fitted, added=added, reflections=reflections
    )


def _render_reflection(page: PageContext, template: str, **values: Any) -> Response:
    found = latest(page.backend, page.scope)
    live = {
        "totals": values.get("totals") or page.figures.of(page.scope).totals,
        "model": model_status(page.backend, page.scope, found["reflection"]),
        "is_reflecting": page.queries.is_reflecting(page.scope),
        "untrimmed": lambda ids: page.queries.untrimmed(page.scope, ids),
        "find_lesson": lambda id: page.queries.lesson(page.scope, id),
    }
    return page.render(template, **found | live | values)
