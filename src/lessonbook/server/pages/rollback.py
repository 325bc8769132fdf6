"""Rolling the lessons back: first what would change, then the change."""

from datetime import UTC, datetime
from operator import itemgetter
from typing import Annotated

import orjson
from fastapi import APIRouter, Form, HTTPException, Response

from lessonbook.errors import UsageError
from lessonbook.lessons.moderation import Plan, plan_roll_back
from lessonbook.records import digest
from lessonbook.server.pages.page import Page, PageRoute

router = APIRouter(route_class=PageRoute)


@router.get("/history")
def history_page(page: Page) -> Response:
    changes = page.queries.changes(page.scope, limit=page.limit, offset=page.offset)
    return page.render("history.html", changes=changes)


@router.get("/rollback")
def rollback_page(page: Page, to: datetime) -> Response:
    moment = _in_utc(to)
    plan = plan_roll_back(page.backend.store, page.scope, moment)
    return page.render("rollback.html", to=moment, total=len(plan), rows=page.window(plan), seen=_plan_digest(plan))


@router.post("/rollback")
def roll_back_from_page(page: Page, to: datetime, seen: Annotated[str, Form()]) -> Response:
    moment = _in_utc(to)
    with page.backend.store.write(page.scope):
        if _plan_digest(plan_roll_back(page.backend.store, page.scope, moment)) != seen:
            raise HTTPException(409, "The lessons changed after the preview. Open it again to see what would change.")
        page.backend.roll_back(page.scope, moment, page.caller.name)
    return page.go("/history", done="rollback")


def _plan_digest(plan: Plan) -> str:
    """Hashes the visible changes. It leaves out the confidence, which a busy book revises all the time."""
    visible = itemgetter("id", "lesson", "context", "status")
    return digest(orjson.dumps([visible(now) for now, then in plan if visible(now) != visible(then)]))


def _in_utc(moment: datetime) -> datetime:
    """Reads a time without a zone as UTC, which is how the form's field is labelled."""
    try:
        return moment.replace(tzinfo=moment.tzinfo or UTC).astimezone(UTC)
    except OverflowError:
        raise UsageError("The time must lie between the years 1 and 9999 in UTC.") from None
