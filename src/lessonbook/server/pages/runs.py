"""The runs, those of one failure, and one run with the lessons that it saw."""

from typing import Annotated

from fastapi import APIRouter, Query, Response

from lessonbook.errors import NotFoundError
from lessonbook.reflection.details import FailureRow
from lessonbook.report.html.findings import details_of
from lessonbook.server.pages.page import PAGE_SIZE, Page, PageContext, PageRoute, Text
from lessonbook.server.pages.transcript import Transcript
from lessonbook.store.failures import FailureStore, failure_kind
from lessonbook.store.trials import ALL_RUNS
from lessonbook.text.signatures import is_target

router = APIRouter(route_class=PageRoute)

Number = Annotated[int, Query(ge=0, lt=2**63)]
"""A list goes on from its last run's number, so that new runs do not shift it and its end is as fast as its top."""


@router.get("/runs")
def runs_page(page: Page, failed: bool = False, q: Text = "", before: Number = ALL_RUNS.stop) -> Response:
    matches = None
    if q.strip():
        search = page.backend.store.search
        numbers, matches = search.find(page.scope, q, failed=failed, limit=page.limit, offset=page.offset)
    else:
        numbers = page.queries.run_numbers(page.scope, failed=failed, limit=page.limit, before=before)
    return _render_list(page, "runs.html", numbers, failed=failed, q=q, matches=matches)


@router.get("/failure")
def failure_page(page: Page, kind: Text, before: Number = ALL_RUNS.stop) -> Response:
    if not (row := next((row for row in _failures(page) if kind in row.kinds), None)):
        raise NotFoundError("The latest reflection does not list this failure. Choose one under Failures.")
    numbers = FailureStore(page.backend.store).numbers(page.scope, row.kinds, limit=page.limit, before=before)
    return _render_list(page, "failure.html", numbers, row=row, kind=kind)


@router.get("/run")
def run_page(page: Page, id: Text, step: Number = 0, failure: Text = "", lesson: Text = "") -> Response:
    """Opens at the step with this number, or at the first that has the failure or that the lesson is to prevent."""
    stored = page.backend.store.runs.get(page.scope, id)
    drawn = [
        (exposure, point)
        for exposure in page.backend.exposures(page.scope, stored.run.id)
        if (point := page.queries.version(page.scope, exposure.lesson, exposure.version))
    ]
    transcript = Transcript(stored, drawn)
    at = step or _first_failing(page, transcript, failure, lesson)
    if at and at in transcript.places and "page" not in page.request.query_params:
        page.turn_to(transcript.places[at] // PAGE_SIZE + 1)
    events = page.window(transcript.events)
    return page.render("run.html", run=stored.run, drawn=drawn, transcript=transcript, events=events, at=at)


def _failures(page: PageContext) -> list[FailureRow]:
    return details_of(page.queries.reflection(page.scope)).failures


def _first_failing(page: PageContext, transcript: Transcript, kind: str, lesson: str) -> int | None:
    """A run that shows a remedy may have the error from another tool, so the remedy's other failures count too."""
    rows = _failures(page) if kind else []
    own = [row for row in rows if kind in row.kinds]
    related = [row for row in rows if any(one in mine.taught for mine in own for one in row.taught)]
    for kinds in ({one for row in some for one in row.kinds} | {kind} for some in (own, related)):
        if at := next((at for at, key in transcript.keys.items() if failure_kind(key) in kinds), None):
            return at
    point = page.queries.lesson(page.scope, lesson) if lesson else None
    return next((at for at, key in transcript.keys.items() if point and is_target(key, point.targets)), None)


def _render_list(page: PageContext, template: str, numbers: list[int], **values: object) -> Response:
    rows = page.backend.store.runs.summaries_of(numbers[:PAGE_SIZE])
    return page.render(template, rows=rows, numbers=numbers, before=page.request.query_params.get("before"), **values)
