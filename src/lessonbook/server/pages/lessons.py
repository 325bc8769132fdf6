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
from lessonbook.report.plain import escape_controls
from lessonbook.server.pages.page import Page, PageContext, PageRoute, Text, wording_digest

router = APIRouter(route_class=PageRoute)

FormField = Annotated[str, Form()]


@router.get("/lessons")
def lessons_page(page: Page, status: Status | None = None, q: Text = "") -> Response:
    points = page.queries.lessons(page.scope, limit=page.limit, offset=page.offset, status=status, search=q)
    rows = with_effects(page.backend, page.scope, points)
    return page.render("lessons.html", rows=rows, statuses=page.queries.statuses(page.scope), status=status, q=q)


@router.get("/lesson")
def lesson_page(page: Page, id: Text) -> Response:
    point, reflection = page.backend.lesson(page.scope, id), page.queries.reflection(page.scope)
    history = page.queries.changes(page.scope, limit=page.limit, offset=page.offset, lesson=id)
    return page.render(
        "lesson.html",
        point=point,
        effect=page.backend.effect(page.scope, id),
        grounds=reflection and EvaluationDetails.from_dict(reflection.evaluation.details).grounds.get(id),
        tasks=page.queries.tasks(page.scope, point.evidence),
        history=list(pairwise([*history, None])),
    )


@router.post("/lessons")
@router.post("/lesson")
def decide_from_page(page: Page, lesson: FormField, seen: FormField, decision: Annotated[Decision, Form()]) -> Response:
    with _if_unchanged(page, lesson, seen):
        page.backend.decide(page.scope, lesson, decision, page.caller.name)
    return page.back(decision)


@router.post("/lesson/edit")
def edit_from_page(page: Page, id: Text, seen: FormField, lesson: FormField = "", context: FormField = "") -> Response:
    if not lesson.strip():
        raise UsageError("A lesson cannot be empty. To stop showing it, retire it.")
    with _if_unchanged(page, id, seen, f" Your text was: {lesson}") as point:
        text, when = _edited(lesson, point.lesson), _edited(context, point.context)
        page.book.edit(id, text, context=when, by=page.caller.name, scope=page.scope)
    return page.go("/lesson", id=id, done="edit")


@router.get("/try")
def try_page(page: Page) -> Response:
    return page.render("try.html", task="")


@router.post("/try")
def try_task(page: Page, task: FormField = "") -> Response:
    """Previews a task. It is a POST, to keep the task out of URLs and logs, and as it may cache embeddings."""
    fitting, assignment = delivery.preview(page.backend, page.scope, task)
    rows = with_effects(page.backend, page.scope, fitting)
    shown = [point.id for point in assignment.lessons]
    return page.render("try.html", task=task, rows=rows, shown=shown, prompt=assignment.prompt)


@contextmanager
def _if_unchanged(page: PageContext, id: str, seen: str, more: str = "") -> Iterator[LearningPoint]:
    """Yields the lesson in a transaction, or answers 409 if it was reworded since the user loaded the page."""
    with page.backend.store.write(page.scope):
        point = page.backend.store.lessons.get(page.scope, id)
        if wording_digest(point) != seen:
            raise HTTPException(409, f"The lesson was reworded after you opened it. Open it again to read it.{more}")
        yield point


def _edited(sent: str, stored: str) -> str | None:
    """Returns the new text, or None if it is unchanged. A browser's own line ends must not restart a trial."""
    text = sent.replace("\r\n", "\n")
    return None if text == escape_controls(stored) else text.strip()
