"""Reflection and its history. Both cite runs, so they are for admins."""

import threading
from typing import Annotated

from fastapi import APIRouter, Request
from pydantic import Field

from lessonbook import defaults
from lessonbook.records import (
    Evaluation,
    Experience,
    PerformanceMetrics,
    ReflectionResult,
    ReflectionType,
    new_id,
)
from lessonbook.server.access import Admin, Book, Local, Scope
from lessonbook.server.api.body import Body
from lessonbook.server.api.runs import Count
from lessonbook.store.reflections import ReflectionSummary
from lessonbook.threads import cancelled

router = APIRouter(tags=["reflection"])


class Reflect(Body):
    subject: list[Experience] | PerformanceMetrics | Evaluation | str | None = None
    type: ReflectionType = ReflectionType.SELF_EVALUATION
    dry_run: bool = False
    keep: bool = True
    timeout: Annotated[float, Field(ge=0, le=86_400)] | None = Field(None, description="In seconds.")
    handle: str = Field(default_factory=new_id, description="A name of your choice, by which to stop it.")


class Stop(Body):
    handle: str


class Kept(Body):
    result: ReflectionResult


@router.post("/reflect")
def reflect(request: Request, book: Book, _: Admin, scope: Scope, body: Reflect | None = None) -> ReflectionResult:
    """Reflects on the scope's runs and stores the lessons or, given a subject, analyses that and stores none."""
    body = body or Reflect()
    stop = request.app.state.reflections[scope, body.handle] = threading.Event()
    cancelled.set(stop)
    return book.reflect(
        body.subject, type=body.type, dry_run=body.dry_run, keep=body.keep, timeout=body.timeout, scope=scope
    )


@router.post("/reflect/stop")
async def stop_reflection(body: Stop, request: Request, _: Admin, scope: Scope) -> None:
    """Makes a reflection on this server answer with what it has found so far."""
    if stop := request.app.state.reflections.get((scope, body.handle)):
        stop.set()


@router.get("/reflections")
def list_reflections(
    backend: Local, _: Admin, scope: Scope, limit: Count = defaults.REFLECTIONS_LISTED
) -> list[ReflectionResult]:
    """Lists the latest results, newest first."""
    return backend.reflections(scope, limit)


@router.post("/reflections")
def keep_reflection(body: Kept, backend: Local, _: Admin, scope: Scope) -> None:
    """Adds a result to the history, unless it is there already."""
    backend.keep_reflection(scope, body.result)


@router.get("/reflections/figures")
def list_figures(backend: Local, scope: Scope) -> list[ReflectionSummary]:
    """Lists the type, time, score, number of lessons and duration in seconds of every reflection."""
    return backend.reflection_summaries(scope)
