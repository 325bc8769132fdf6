"""Lessons, their review, and their effects."""

from typing import Literal

from fastapi import APIRouter
from pydantic import Field

from lessonbook.backends import LocalBackend
from lessonbook.errors import NotFoundError
from lessonbook.lessons.moderation import Decision
from lessonbook.lessons.rollback import RollbackPlan
from lessonbook.records import LIVE, Backtest, Change, LearningPoint, Moment
from lessonbook.server.access import OWNER, Admin, Caller, Local, Scope, as_seen_by, require_admin
from lessonbook.server.api.body import Body
from lessonbook.store.tokens import Principal
from lessonbook.trials import BookEffect, Effect

router = APIRouter(tags=["lessons"])


class AuthoredBody(Body):
    by: str | None = Field(
        None, description="The author to record. Only the server's own token may set it; any other uses its name."
    )

    def author(self, caller: Principal) -> str:
        return self.by if self.by and caller is OWNER else caller.name


class NewLesson(AuthoredBody):
    point: LearningPoint
    pinned: bool = Field(True, description="A pinned lesson is never withheld or retired. Any other goes on trial.")


class LessonChange(AuthoredBody):
    id: str
    version: int | None = Field(
        None, description="The version that you saw. If its words or status have changed since, the answer is 409."
    )


class ReviewRequest(LessonChange):
    decision: Decision


class EditRequest(LessonChange):
    fields: dict[Literal["lesson", "context", "check"], str]


class BacktestRequest(Body):
    point: LearningPoint


class RollBack(AuthoredBody):
    to: Moment
    digest: str | None = Field(
        None, description="That of the plan that you saw. If other changes would now be made, the answer is 409."
    )


class Application(Body):
    success: bool


class Nudge(Application):
    id: str


@router.get("/lessons")
def list_lessons(backend: Local, caller: Caller, scope: Scope) -> list[LearningPoint]:
    """Lists the lessons, oldest first. An agent's token gets only those that a run could be shown."""
    return as_seen_by(caller, [point for point in backend.lessons(scope) if _may_see(caller, backend, point)])


@router.get("/lesson")
def get_lesson(id: str, backend: Local, caller: Caller, scope: Scope) -> LearningPoint:
    if not _may_see(caller, backend, point := backend.lesson(scope, id)):
        raise NotFoundError(f"The scope {scope!r} has no lesson {id!r}.")
    return as_seen_by(caller, [point])[0]


@router.post("/lessons")
def add_lesson(body: NewLesson, backend: Local, caller: Caller, scope: Scope) -> LearningPoint:
    """Stores a lesson. An agent's token can only propose one, which waits for a person's approval."""
    if caller.role == "admin":
        return backend.add_lesson(scope, body.point, body.pinned, body.author(caller))
    if body.pinned:
        require_admin(caller, "pin a lesson, but may propose one with pinned set to false")
    draft = LearningPoint(
        origin="agent", **body.point.model_dump(include={"lesson", "context", "category", "tools", "check"})
    )
    # Merging it into a duplicate would let the agent change that lesson. The first search is outside the transaction,
    # since it may have to load an index and a model, for which no writer should wait.
    if (point := backend.retriever.find_duplicate(scope, draft)) is None:
        with backend.store.write(scope):
            point = backend.retriever.find_duplicate(scope, draft) or backend.add_lesson(
                scope, draft, False, caller.name
            )
    return as_seen_by(caller, [point if point.origin == "agent" or _may_see(caller, backend, point) else draft])[0]


@router.get("/lesson/history")
def get_history(id: str, backend: Local, _: Admin, scope: Scope) -> list[Change]:
    """Lists every version of a lesson, oldest first, with who made it and when."""
    return backend.history(scope, id)


@router.post("/lesson/review")
def review_lesson(body: ReviewRequest, backend: Local, caller: Admin, scope: Scope) -> LearningPoint:
    return backend.decide(scope, body.id, body.decision, body.author(caller), body.version)


@router.post("/lesson/edit")
def edit_lesson(body: EditRequest, backend: Local, caller: Admin, scope: Scope) -> LearningPoint:
    """Changes a lesson's text, context or check. New text starts its trial afresh, and a pending lesson stays so."""
    fields = {str(name): text for name, text in body.fields.items()}
    return backend.edit(scope, body.id, fields, body.author(caller), body.version)


@router.post("/backtest")
def backtest_lesson(body: BacktestRequest, backend: Local, _: Admin, scope: Scope) -> Backtest:
    """Replays a lesson, stored or not, on all of the scope's runs. Nothing is stored."""
    return backend.backtest(scope, body.point)


@router.get("/lessons/roll-back")
def plan_roll_back(to: Moment, backend: Local, _: Admin, scope: Scope) -> RollbackPlan:
    """Returns what a rollback to that time would change. Nothing is stored."""
    return backend.plan_roll_back(scope, to)


@router.post("/lessons/roll-back")
def roll_back(body: RollBack, backend: Local, caller: Admin, scope: Scope) -> list[LearningPoint]:
    """Resets the lessons to their wording and status at that time, and returns those that changed."""
    return backend.roll_back(scope, body.to, body.author(caller), body.digest)


@router.get("/lesson/effect")
def get_effect(id: str, backend: Local, scope: Scope) -> Effect:
    """Returns what the lesson's trial has shown so far."""
    return backend.effect(scope, id)


@router.get("/effects")
def list_effects(backend: Local, scope: Scope) -> dict[str, Effect]:
    return backend.effects(scope)


@router.get("/effects/overall")
def get_overall_effect(backend: Local, scope: Scope) -> BookEffect:
    """Returns the lift in success from all lessons together, and their cost in prompt tokens."""
    return backend.overall_effect(scope)


@router.post("/lesson/nudge")
def nudge_lesson(body: Nudge, backend: Local, scope: Scope) -> None:
    """Counts a use of a lesson outside any run. It moves the lesson's effectiveness, and no verdict."""
    backend.nudge(scope, body.id, body.success)


@router.get("/applications")
def count_applications(backend: Local, scope: Scope) -> tuple[int, int]:
    """Returns how often lessons were applied, and how often with success."""
    return backend.applications(scope)


@router.post("/applications")
def note_application(body: Application, backend: Local, scope: Scope) -> None:
    backend.note_application(scope, body.success)


def _may_see(caller: Principal, backend: LocalBackend, point: LearningPoint) -> bool:
    return caller.role == "admin" or (point.status in LIVE and (point.approved or not backend.settings.review))
