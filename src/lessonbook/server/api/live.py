"""What an agent calls while it works. The server remembers nothing between a run's start and its finish."""

import base64
from collections.abc import Callable
from datetime import timedelta

import orjson
from fastapi import APIRouter, Request
from starlette.concurrency import run_in_threadpool

from lessonbook import delivery
from lessonbook.backends import LocalBackend
from lessonbook.errors import UsageError
from lessonbook.lessons.assignment import Assignment
from lessonbook.recording.serialize import (
    redacted,
    serialize_run,
    with_detected_error,
    with_detected_errors,
)
from lessonbook.records import Experience, LearningPoint, new_id, now, trial_unit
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
from lessonbook.warning import CallChecker

router = APIRouter(tags=["agents"])
_MAX_INLINE_BYTES = 50_000
"""A smaller request is serialized on the event loop, which is faster than handing it to a thread."""


@router.post("/runs/start")
async def start_run(body: Start, request: Request, scope: Scope) -> Started:
    """Returns the lessons for a task, and a ticket for the finish. Nothing is stored until then."""
    backend, executor, _ = _dependencies(request)
    return await executor.recall(scope, lambda: _start(body, backend, scope))


def _start(body: Start, backend: LocalBackend, scope: str) -> Started:
    id, began = body.id or new_id(), now()
    task, context = redacted([body.task, body.context], backend.redactor)
    unit = trial_unit(body.group, id, began)
    assignment = delivery.assign(backend, scope, task, unit=unit, tools=body.tools, always=body.always)
    ticket = Ticket(
        scope=scope,
        id=id,
        group=body.group,
        user=body.user,
        task=task,
        context=context,
        began=began,
        always=body.always,
        exposures=assignment.exposures,
        prompt_tokens=assignment.prompt_tokens,
    )
    return Started(
        id=id,
        prompt=assignment.prompt,
        examples=assignment.examples,
        lessons=assignment.lessons,
        ticket=base64.urlsafe_b64encode(orjson.dumps(ticket, default=dict)).decode(),
    )


@router.post("/runs/check")
def check_call(body: PlannedStep, backend: Local, caller: Caller) -> CallWarning:
    """Gives the lessons whose checks object to a call that has not been made yet, unless `steps` shows it warned of."""
    ticket = _decode_ticket(body.ticket, caller)
    assignment = delivery.assign(backend, ticket.scope, "", unit=ticket.unit, always=ticket.always)
    given, steps = [ticket.task, body.instructions, ticket.context], list(map(with_detected_error, body.steps))
    checker = CallChecker(assignment.checks, ticket.began)
    return CallWarning(warning=checker.warning(body.tool, body.arguments, given, steps, body.turns))


@router.post("/runs/hint")
def hint_for_step(body: FailedStep, backend: Local, caller: Caller) -> Hint:
    """Returns the lesson for a step that has just failed in a known way. Send the step with the finish too."""
    ticket = _decode_ticket(body.ticket, caller)
    step, unit = with_detected_error(body.step), ticket.unit
    hint = delivery.hint(backend, ticket.scope, step, unit=unit, exposures=ticket.exposures, always=ticket.always)
    return Hint(prompt=hint)


@router.post("/runs/finish")
async def finish_run(body: Finish, request: Request) -> Receipt:
    """Stores the run, in the scope of its start. Sending it again changes nothing."""
    backend, executor, caller = _dependencies(request)
    ticket = _decode_ticket(body.ticket, caller)
    serialized = await _serialize(request, lambda: serialize_run(_to_experience(body, ticket), backend.redactor))
    runs, id = backend.store.runs, serialized.run.id

    def store() -> None:
        # A repeated finish has a longer duration, and so another fingerprint. It is recognised by its start time.
        stored = runs.find(ticket.scope, id) if runs.fingerprints(ticket.scope, [id]) else None
        if stored is None or stored.run.timestamp != ticket.began:
            backend.ingester.record(ticket.scope, serialized, ticket.exposures, ticket.prompt_tokens, LOCK_TIMEOUT_S)

    await executor.write(ticket.scope, store)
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
