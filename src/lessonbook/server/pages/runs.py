"""The runs, and one run with the lessons that it saw."""

from fastapi import APIRouter, Response

from lessonbook.records import Experience, Step, Turn
from lessonbook.server.pages.page import PAGE_SIZE, Page, PageRoute, Text

router = APIRouter(route_class=PageRoute)


@router.get("/runs")
def runs_page(page: Page, failed: bool = False, q: Text = "") -> Response:
    rows = page.book.runs(limit=page.limit, offset=page.offset, failed=failed, search=q.strip(), scope=page.scope)
    return page.render("runs.html", rows=rows, failed=failed, q=q)


@router.get("/run")
def run_page(page: Page, id: Text) -> Response:
    run = page.book.experience(id, scope=page.scope)
    exposures = [
        (exposure, point)
        for exposure in page.backend.exposures(page.scope, id)
        if (point := page.queries.version(page.scope, exposure.lesson, exposure.version))
    ]
    events = _events(run)
    errors = [
        (position, index // PAGE_SIZE + 1)
        for index, (position, event) in enumerate(events)
        if isinstance(event, Step) and event.error is not None
    ]
    return page.render("run.html", run=run, exposures=exposures, events=page.window(events), errors=errors)


def _events(run: Experience) -> list[tuple[int, Step | Turn]]:
    """Returns the steps and the messages between them, in order, each with the number of steps so far."""
    events: list[tuple[int, Step | Turn]] = [*enumerate(run.steps, 1), *((turn.after, turn) for turn in run.turns)]
    return sorted(events, key=lambda event: event[0])
