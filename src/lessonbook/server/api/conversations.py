"""What a client library calls to continue a conversation."""

from collections.abc import Iterator

from fastapi import APIRouter

from lessonbook.backends import LocalBackend
from lessonbook.errors import UsageError
from lessonbook.recall.examples import example_lines
from lessonbook.recall.prompt import render
from lessonbook.records import LIVE, Addition, ConversationState, LearningPoint
from lessonbook.server.access import Local, Scope
from lessonbook.server.api.messages import CallInTurn, NewAddition, Opening

router = APIRouter(tags=["agents"])


@router.post("/conversation/open")
def open_conversation(body: Opening, backend: Local, scope: Scope) -> ConversationState:
    """Finds a conversation by its id or by the marks of its last reply, for client libraries."""
    return backend.open_conversation(scope, body.id, body.marks, body.new_id)


@router.post("/conversation/additions")
def add_to_conversation(body: NewAddition, backend: Local, scope: Scope) -> list[Addition]:
    """Stores the lessons that a client library is about to send, so that later turns can send them again."""
    # Later turns put this in a prompt, and an agent's token must not be a way around review.
    lessons, known = body.addition.lessons, list(_known_lessons(backend, scope, body))
    allowed = {"", *render(lessons).split("\n")}
    allowed.update(line for point in lessons if point.worked for line in example_lines(point.worked))
    is_known = all(any(_is_copy(point, other) for other in known) for point in lessons)
    if not is_known or not allowed.issuperset(body.addition.text.split("\n")):
        raise UsageError("Only the text of live lessons can be added to a conversation.")
    return backend.add_to_conversation(scope, body.id, body.addition)


@router.post("/conversation/checks")
def firing_checks(body: CallInTurn, backend: Local, scope: Scope) -> list[str]:
    """Evaluates lessons' checks for a client library, whose token may not read the conversation's earlier turns."""
    return backend.firing_checks(scope, body)


def _known_lessons(backend: LocalBackend, scope: str, body: NewAddition) -> Iterator[LearningPoint]:
    """The named lessons that are live, and those that the conversation was given when they were."""
    stored = (backend.store.lessons.find(scope, point.id) for point in body.addition.lessons)
    yield from (one for one in stored if one and one.status in LIVE and (one.approved or not backend.settings.review))
    yield from (point for one in backend.store.conversations.additions(scope, body.id) for point in one.lessons)


def _is_copy(point: LearningPoint, of: LearningPoint) -> bool:
    return (point.id, point.lesson) == (of.id, of.lesson) and point.worked in (None, of.worked)
