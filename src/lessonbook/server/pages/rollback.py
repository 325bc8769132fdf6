"""Rolling the lessons back: first what would change, then the change."""

from datetime import UTC, datetime
from typing import Annotated, NamedTuple

from fastapi import APIRouter, Form, Response

from lessonbook.errors import RefusedError, UsageError
from lessonbook.lessons import rollback
from lessonbook.records import Change
from lessonbook.server.pages.page import Page, PageContext, PageRoute, Text

router = APIRouter(route_class=PageRoute)


class Undo(NamedTuple):
    """The rollback that undoes another. It has a `digest` if it would change nothing else, and needs no preview."""

    change: Change
    to: datetime
    digest: str | None


@router.get("/history")
def history_page(page: Page) -> Response:
    changes = page.queries.changes(page.scope, limit=page.limit, offset=page.offset)
    return page.render("history.html", changes=changes, undo=_undo(page, changes) if page.number == 1 else None)


@router.get("/rollback")
def rollback_page(page: Page, to: datetime, digest: Text = "") -> Response:
    """Later pages of a long preview carry the `digest` of the first, so that all are of one plan."""
    moment = _in_utc(to)
    changes = rollback.changes_for(page.backend.store, page.scope, moment)
    return page.render(
        "rollback.html",
        to=moment,
        total=len(changes),
        rows=page.window(changes),
        digest=digest or rollback.digest_of(changes),
        review=page.backend.settings.review,
    )


@router.post("/rollback")
def roll_back_from_page(page: Page, to: datetime, digest: Annotated[str, Form()]) -> Response:
    moment = _in_utc(to)
    try:
        page.backend.roll_back(page.scope, moment, page.caller.name, digest)
    except RefusedError:
        # With nothing left to do, the lessons are as asked: this is a double click, or somebody else was quicker.
        if rollback.changes_for(page.backend.store, page.scope, moment):
            return page.go("/rollback", to=moment.isoformat(), done="rollback.refused")
    return page.go("/history", done="rollback.made")


def _undo(page: PageContext, changes: list[Change]) -> Undo | None:
    if (change := next(filter(rollback.is_rollback, changes), None)) is None:
        return None
    store, to = page.backend.store, rollback.just_before(change)
    digest = rollback.digest_of(rollback.changes_for(store, page.scope, to))
    return Undo(change, to, None if rollback.changes_for(store, page.scope, change.timestamp) else digest)


def _in_utc(moment: datetime) -> datetime:
    """Reads a time without a zone as UTC, which is how the form's field is labelled."""
    try:
        return moment.replace(tzinfo=moment.tzinfo or UTC).astimezone(UTC)
    except OverflowError:
        raise UsageError("The time must lie between the years 1 and 9999 in UTC.") from None
