"""The lessons, their review, and trying a task against them."""

from collections.abc import Iterator
from contextlib import contextmanager
from itertools import pairwise
from typing import Annotated

from fastapi import APIRouter, Form, HTTPException, Response

from lessonbook import delivery
from lessonbook.errors import UsageError
from lessonbook.lessons.moderation import Decision
from lessonbook.records import LearningPoint, Status
from lessonbook.reflection.details import EvaluationDetails
from lessonbook.report.html.findings import with_effects
from lessonbook.report.plain import inert
from lessonbook.server.pages.page import Page, PageContext, PageRoute, Text, wording_digest

router = APIRouter(route_class=PageRoute)

Field = Annotated[str, Form()]


@router.get("/lessons")
def lessons_page(page: Page, status: Status | None = None, q: Text = "") -> Response:
    points = page.views.lessons(page.scope, limit=page.limit, offset=page.offset, status=status, search=q)
    rows = with_effects(page.backend, page.scope, points)
    return page.render("lessons.html", rows=rows, statuses=page.views.statuses(page.scope), status=status, q=q)


@router.get("/lesson")
def lesson_page(page: Page, id: Text) -> Response:
    point, reflection = page.backend.lesson(page.scope, id), page.views.reflection(page.scope)
    history = page.views.changes(page.scope, limit=page.limit, offset=page.offset, lesson=id)
    return page.render(
        "lesson.html",
        point=point,
        effect=page.backend.effect(page.scope, id),
        grounds=reflection and EvaluationDetails.from_dict(reflection.evaluation.details).grounds.get(id),
        tasks=page.views.tasks(page.scope, point.evidence),
        history=list(pairwise([*history, None])),
    )


@router.post("/lessons")
@router.post("/lesson")
def decide_from_page(page: Page, lesson: Field, seen: Field, decision: Annotated[Decision, Form()]) -> Response:
    with _as_seen(page, lesson, seen):
        page.backend.decide(page.scope, lesson, decision, page.caller.name)
    return page.back(decision)


@router.post("/lesson/edit")
def edit_from_page(page: Page, id: Text, seen: Field, lesson: Field = "", context: Field = "") -> Response:
    if not lesson.strip():
        raise UsageError("A lesson cannot be empty. To stop showing it, retire it.")
    with _as_seen(page, id, seen, f" Your text was: {lesson}") as point:
        text, when = _edited(lesson, point.lesson), _edited(context, point.context)
        page.book.edit(id, text, context=when, by=page.caller.name, scope=page.scope)
    return page.go("/lesson", id=id, done="edit")


@router.get("/try")
def try_page(page: Page) -> Response:
    return page.render("try.html", task="")


@router.post("/try")
def try_task(page: Page, task: Field = "") -> Response:
    """A POST, which keeps the task out of addresses and logs, and may fill the cache of embeddings."""
    fitting, assignment = delivery.preview(page.backend, page.scope, task)
    rows = with_effects(page.backend, page.scope, fitting)
    shown = [point.id for point in assignment.lessons]
    return page.render("try.html", task=task, rows=rows, shown=shown, prompt=assignment.prompt)


@contextmanager
def _as_seen(page: PageContext, id: str, seen: str, more: str = "") -> Iterator[LearningPoint]:
    """Nobody approves, or writes over, words that they have not read."""
    with page.backend.store.write(page.scope):
        point = page.backend.store.lessons.get(page.scope, id)
        if wording_digest(point) != seen:
            raise HTTPException(409, f"The lesson was reworded after you opened it. Open it again to read it.{more}")
        yield point


def _edited(sent: str, stored: str) -> str | None:
    """None if the field was left alone. A browser changes line ends, which must not start a trial afresh."""
    text = sent.replace("\r\n", "\n")
    return None if text == inert(stored) else text.strip()
