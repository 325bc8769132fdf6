"""The lessons, their review, and trying a task against them."""

from contextlib import suppress
from itertools import pairwise
from typing import Annotated, Literal, NamedTuple

from fastapi import APIRouter, Form, Response

from lessonbook import delivery
from lessonbook.errors import NotFoundError, RefusedError, UsageError
from lessonbook.lessons.moderation import Decision
from lessonbook.records import LearningPoint, Status
from lessonbook.reflection.details import EvaluationDetails
from lessonbook.report.html.findings import with_effects
from lessonbook.report.plain import escape_controls
from lessonbook.server.pages.lesson_replay import replay
from lessonbook.server.pages.page import PAGE_SIZE, Page, PageContext, PageRoute, Text

router = APIRouter(route_class=PageRoute)

FormField = Annotated[str, Form()]
Version = Annotated[int, Form(ge=1, le=2**31 - 1)]
DecisionField = Annotated[Decision, Form()]


class Decided(NamedTuple):
    """The lesson in a list that a button was just pressed on, and its place in the page then."""

    decision: str
    place: int
    id: str


class Draft(NamedTuple):
    """The fields that a reviewer has changed and not saved, and the version that they started from."""

    fields: dict[str, str]
    version: int


@router.get("/lessons")
def lessons_page(page: Page, status: Status | None = None, q: Text = "", done: Text = "") -> Response:
    decided = None
    with suppress(ValueError):
        decision, place, id = done.split(".", 2)
        decided = Decided(decision, min(int(place), PAGE_SIZE), id)
    return _list(page, status, q, decided)


@router.post("/lessons")
def decide_in_list(
    page: Page,
    lesson: FormField,
    version: Version,
    decision: DecisionField,
    place: Annotated[int, Form(ge=0, le=PAGE_SIZE)] = 0,
    status: Status | None = None,
    q: Text = "",
) -> Response:
    try:
        page.backend.decide(page.scope, lesson, decision, page.caller.name, version)
    except (RefusedError, UsageError) as error:
        return _answer(_list(page, status, q, Decided(decision, place, lesson), str(error)), error)
    return page.back(f"{decision}.{place}.{lesson}")


@router.get("/lesson")
@router.get("/lesson/edit")
def lesson_page(page: Page, id: Text) -> Response:
    return _lesson(page, id)


@router.post("/lesson")
def decide_on_lesson(page: Page, lesson: FormField, version: Version, decision: DecisionField) -> Response:
    try:
        page.backend.decide(page.scope, lesson, decision, page.caller.name, version)
    except (RefusedError, UsageError) as error:
        return _answer(_lesson(page, lesson, refusal=str(error)), error)
    return page.back(f"lesson.{decision}")


@router.post("/lesson/edit")
def edit_from_page(
    page: Page,
    id: Text,
    version: Version,
    lesson: FormField = "",
    context: FormField = "",
    check: FormField = "",
    action: Annotated[Literal["backtest", "save"], Form()] = "save",
) -> Response:
    """Saves an edit, or shows what it would do. Whatever goes wrong, the answer has the form as it was typed."""
    point = page.backend.lesson(page.scope, id)
    seen = page.queries.version(page.scope, id, version) or point
    fields = _changed({"lesson": lesson, "context": context, "check": check}, seen)
    try:
        if not lesson.strip():
            raise UsageError("A lesson cannot be empty. To stop showing it, retire it.")
        if action == "backtest":
            return _answer(_lesson(page, id, Draft(fields, version), page.backend.draft(page.scope, id, fields)))
        page.backend.edit(page.scope, id, fields, page.caller.name, version)
    except RefusedError as error:
        advice = "The lesson is shown above as it is now. Save again to make your changes to it."
        return _answer(_lesson(page, id, Draft(fields, point.version), refusal=f"{error} {advice}"), error)
    except UsageError as error:
        return _answer(_lesson(page, id, Draft(fields, version), refusal=str(error)), error)
    return page.go("/lesson", id=id, done="lesson.edit" if fields else "lesson.same")


@router.get("/try")
def try_page(page: Page) -> Response:
    return page.render("try.html", task="")


@router.post("/try")
def try_task(page: Page, task: FormField = "") -> Response:
    """Previews a task. It is a POST, to keep the task out of URLs and logs, and as it may cache embeddings."""
    fitting, assignment = delivery.preview(page.backend, page.scope, task)
    rows = with_effects(page.backend, page.scope, fitting)
    shown = [point.id for point in assignment.lessons]
    return _answer(page.render("try.html", task=task, rows=rows, shown=shown, prompt=assignment.prompt))


def _list(page: PageContext, status: Status | None, q: str, decided: Decided | None, refusal: str = "") -> Response:
    """A lesson that was just decided on keeps its place, whichever tab or page its new status belongs to."""
    found = page.queries.lessons(page.scope, limit=page.limit, offset=page.offset, status=status, search=q)
    points = found[:PAGE_SIZE]
    if decided:
        points = [point for point in points if point.id != decided.id]
        with suppress(NotFoundError):
            points.insert(decided.place, page.backend.lesson(page.scope, decided.id))
    return page.render(
        "lessons.html",
        rows=with_effects(page.backend, page.scope, points),
        found=found,
        statuses=page.queries.statuses(page.scope),
        status=status,
        q=q,
        decided=decided,
        refusal=refusal,
    )


def _lesson(
    page: PageContext, id: str, draft: Draft | None = None, previewed: LearningPoint | None = None, refusal: str = ""
) -> Response:
    point, reflection = page.backend.lesson(page.scope, id), page.queries.reflection(page.scope)
    history = page.queries.changes(page.scope, limit=page.limit, offset=page.offset, lesson=id)
    return page.render(
        "lesson.html",
        point=point,
        draft=draft,
        previewed=previewed,
        refusal=refusal,
        replay=replay(page.backend, page.scope, previewed or point),
        saved=replay(page.backend, page.scope, point) if previewed else None,
        effect=page.backend.effect(page.scope, id),
        grounds=reflection and EvaluationDetails.from_dict(reflection.evaluation.details).grounds.get(id),
        tasks=page.queries.tasks(page.scope, point.evidence),
        history=list(pairwise([*history, None])),
    )


def _answer(response: Response, error: Exception | None = None) -> Response:
    """A page that answers a POST. The browser may keep it for its Back button, which cannot send the form again."""
    response.headers["cache-control"] = "private, no-cache"
    response.status_code = 409 if isinstance(error, RefusedError) else 400 if error else 200
    return response


def _changed(sent: dict[str, str], seen: LearningPoint) -> dict[str, str]:
    """Returns the fields that the reviewer changed. A browser's own line ends must not restart a trial."""
    texts = {name: text.replace("\r\n", "\n") for name, text in sent.items()}
    return {name: text.strip() for name, text in texts.items() if text != escape_controls(getattr(seen, name))}
