"""What an agent calls while it works. Any server of a book can answer any of these."""

import base64
from collections.abc import Callable
from datetime import timedelta
from typing import Any

import orjson
from fastapi import APIRouter, Request
from starlette.concurrency import run_in_threadpool

from lessonbook import delivery
from lessonbook.backends import LocalBackend
from lessonbook.briefing import Additions, Audience, Briefing
from lessonbook.errors import UsageError
from lessonbook.lessons.assignment import Assignment
from lessonbook.recall.prompt import render, worked_examples
from lessonbook.recording.serialize import (
    conversation_id,
    redacted,
    serialize_run,
    with_detected_error,
    with_detected_errors,
)
from lessonbook.records import (
    Addition,
    Experience,
    LearningPoint,
    Part,
    PlannedCallInTurn,
    new_id,
    now,
)
from lessonbook.server.access import Caller, Local, Scope, permitted_scope, require_admin
from lessonbook.server.api.messages import (
    AssignmentRequest,
    CallWarning,
    FailedStep,
    Feedback,
    Finish,
    Hint,
    PlannedStep,
    RecallRequest,
    Receipt,
    Start,
    Started,
    Ticket,
    WholeRun,
)
from lessonbook.server.executor import LOCK_TIMEOUT_S, AgentExecutor
from lessonbook.store import SerializedRun
from lessonbook.text.asked_secrets import without_secret

router = APIRouter(tags=["agents"])
_MAX_INLINE_BYTES = 50_000
"""A smaller request is serialized on the event loop, which is faster than handing it to a thread."""


@router.post("/runs/start")
async def start_run(body: Start, request: Request, scope: Scope) -> Started:
    """Returns the lessons for a task, and a ticket for the finish."""
    backend, executor, _ = _dependencies(request)
    return await executor.recall(scope, lambda: _start(body, backend, scope))


def _start(body: Start, backend: LocalBackend, scope: str) -> Started:
    conversation = conversation_id(body.conversation, body.id)
    task, context = redacted([body.task, body.context], backend.redactor)
    ticket = Ticket(
        scope=scope,
        id=conversation or body.id or new_id(),
        group=body.group,
        user=body.user,
        task=task,
        context=context,
        began=now(),
        always=body.always,
        exposures=[],
        prompt_tokens=0,
        is_turn=bool(conversation),
        tools=body.tools,
    )
    state = backend.open_conversation(scope, conversation, ()) if conversation else None
    if state and state.asks_secret:
        ticket = ticket.model_copy(update={"task": without_secret(task)})
    briefing = _briefing(backend, ticket, Additions(backend, scope, conversation, state.additions if state else ()))
    briefing.hear(task)
    if state and not state.is_stored:  # So that feedback can reach it before its first turn ends.
        opening = serialize_run(_to_experience(Finish(ticket=""), ticket), backend.redactor)
        backend.record(scope, opening._replace(part=Part(conversation=ticket.id)), [], 0, LOCK_TIMEOUT_S)
        ticket = ticket.model_copy(update={"task": None})
    drawn = {"exposures": list(briefing.exposures.values()), "prompt_tokens": briefing.prompt_tokens}
    return Started(
        id=ticket.id,
        prompt=briefing.prompt,
        new_prompt=briefing.new_prompt,
        examples=worked_examples(briefing.lessons),
        lessons=briefing.lessons,
        ticket=base64.urlsafe_b64encode(orjson.dumps(ticket.model_copy(update=drawn), default=dict)).decode(),
    )


def _briefing(backend: LocalBackend, ticket: Ticket, additions: Additions | None = None) -> Briefing:
    """Without `additions`, it goes on from the ticket's draws and from what is stored for it."""
    if additions is None:
        stored = backend.store.conversations.additions(ticket.scope, ticket.conversation)
        known = [Addition(place="ticket", exposures=ticket.exposures), *stored]
        additions = Additions(backend, ticket.scope, ticket.conversation, known)
    return Briefing(
        backend, Audience(ticket.scope, ticket.unit, ticket.tools, ticket.context, ticket.always), additions
    )


@router.post("/runs/check")
def check_call(body: PlannedStep, backend: Local, caller: Caller) -> CallWarning:
    """Gives the lessons whose checks object to a call that has not been made yet, once for a given call in a run."""
    ticket = _decode_ticket(body.ticket, caller)

    def firing(tool: str, arguments: Any, checks: dict[str, str]) -> list[str]:
        call = PlannedCallInTurn(
            conversation=ticket.conversation,
            turn=ticket.key,
            lessons=list(checks),
            tool=tool,
            arguments=arguments,
            given=[ticket.task, body.instructions, ticket.context],
            steps=list(map(with_detected_error, body.steps)),
            turns=body.turns,
        )
        return backend.firing_checks(ticket.scope, call)

    return CallWarning(warning=_briefing(backend, ticket).warning(body.tool, body.arguments, firing))


@router.post("/runs/hint")
def hint_for_step(body: FailedStep, backend: Local, caller: Caller) -> Hint:
    """Returns the lesson for a step that has just failed in a known way. Send the step with the finish too."""
    briefing = _briefing(backend, _decode_ticket(body.ticket, caller))
    return Hint(prompt=render(briefing.hint(with_detected_error(body.step))))


@router.post("/runs/finish")
async def finish_run(body: Finish, request: Request) -> Receipt:
    """Stores the run or turn, in the scope of its start. Sending it again changes nothing."""
    backend, executor, caller = _dependencies(request)
    ticket = _decode_ticket(body.ticket, caller)
    serialized = await _serialize(request, lambda: serialize_run(_to_experience(body, ticket), backend.redactor))
    runs, scope, id = backend.store.runs, ticket.scope, serialized.run.id

    def store() -> None:
        briefing = _briefing(backend, ticket)
        part = Part(conversation=id, key=ticket.key, success=body.success) if ticket.is_turn else None
        # A repeated finish has a longer duration, and so another fingerprint. It is recognised by its start time.
        stored = runs.find(scope, id) if not part and runs.fingerprints(scope, [id]) else None
        if stored is None or stored.run.timestamp != ticket.began:
            exposures = list(briefing.exposures.values())
            backend.ingester.record(
                scope, serialized._replace(part=part), exposures, ticket.prompt_tokens, LOCK_TIMEOUT_S
            )
        if not part and len(briefing.additions.by_place) > 1:
            with backend.store.write(scope) as conn:
                backend.store.conversations.erase(conn, scope, [ticket.conversation])

    await executor.write(scope, store)
    return Receipt(id=id)


def _to_experience(body: Finish, ticket: Ticket) -> Experience:
    fields = {name: value for name, value in body if name != "ticket"} | {
        "steps": [with_detected_error(step) for step in body.steps],
        "success": False if body.success is None and body.error is not None else body.success,
        "duration": max(now() - ticket.began, timedelta(0)),
    }
    return Experience(
        id=ticket.id,
        input=ticket.task,
        group=ticket.group,
        user=ticket.user,
        context=ticket.context,
        timestamp=ticket.began,
        **fields,
    )


@router.post("/feedback")
def give_feedback(body: Feedback, backend: Local, scope: Scope) -> Receipt:
    """Reports or revises a run's outcome. Reflection learns from a note."""
    if body.success is None and body.score is None and body.note is None:
        raise UsageError("Feedback needs at least one of success, score and note.")
    backend.feedback(scope, body)
    return Receipt(id=body.id)


@router.post("/recall")
def recall(body: RecallRequest, backend: Local, scope: Scope) -> list[LearningPoint]:
    """Returns the lessons that fit a task, best first, outside any trial."""
    return delivery.recall(backend, scope, body.task, body.tools)


@router.post("/briefings")
async def assign_lessons(body: AssignmentRequest, request: Request, scope: Scope) -> Assignment:
    """Draws the lessons for a task or a failed step, for client libraries that track the run themselves."""
    backend, executor, _ = _dependencies(request)
    return await executor.recall(
        scope, lambda: backend.assign(scope, body.model_copy(update={"task": delivery.task_text(backend, body.task)}))
    )


@router.post("/runs")
async def record_run(body: WholeRun, request: Request, scope: Scope) -> Receipt:
    """Stores a whole run that had no start. Sending it again with the same id changes nothing."""
    backend, executor, caller = _dependencies(request)
    if body.run.origin == "practice":
        require_admin(caller, "store a practice run, whose task may be quoted to others")
    serialized = await _serialize(request, lambda: serialize_run(with_detected_errors(body.run), backend.redactor))
    serialized = serialized._replace(part=body.part)
    await executor.write(
        scope, lambda: backend.ingester.record(scope, serialized, body.exposures, body.prompt_tokens, LOCK_TIMEOUT_S)
    )
    return Receipt(id=serialized.run.id)


def _dependencies(request: Request) -> tuple[LocalBackend, AgentExecutor, Caller]:
    """Returns what the busiest routes need, without the overhead of FastAPI's dependency injection."""
    return request.app.state.backend, request.app.state.executor, request.state.caller


async def _serialize(request: Request, work: Callable[[], SerializedRun]) -> SerializedRun:
    return work() if len(await request.body()) < _MAX_INLINE_BYTES else await run_in_threadpool(work)


def _decode_ticket(text: str, caller: Caller) -> Ticket:
    """Decodes a ticket. It needs no signature, as it holds only what its bearer could also send to POST /runs."""
    try:
        ticket = Ticket.model_validate(orjson.loads(base64.urlsafe_b64decode(text)))
    except ValueError:
        raise UsageError("The ticket is damaged. Send it just as the start gave it.") from None
    permitted_scope(caller, ticket.scope)
    return ticket
