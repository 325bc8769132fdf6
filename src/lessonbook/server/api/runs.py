"""Reading, importing and erasing runs."""

from typing import Annotated

from fastapi import APIRouter, Query
from pydantic import Field

from lessonbook import defaults
from lessonbook.errors import UsageError
from lessonbook.recording.serialize import with_detected_errors
from lessonbook.records import Experience, Exposure, ImportResult, Outcome, Record, RunSummary
from lessonbook.server.access import Admin, Book, Caller, Local, Scope, visible_scopes
from lessonbook.server.api.body import Body
from lessonbook.settings import Retention

router = APIRouter(tags=["runs"])
Count = Annotated[int, Query(ge=0, lt=2**63)]


class Batch(Body):
    runs: list[Experience] = Field(default_factory=list)
    outcomes: list[Outcome] = Field(default_factory=list)


class Page(Record):
    runs: list[Experience]
    after: int = Field(description="What to pass for the next page. The last page has no runs.")


class Trimming(Body):
    retention: Retention


class Erasure(Body):
    id: str | None = Field(min_length=1, description="The run to erase, or null for the whole scope.")


class UserErasure(Body):
    user: str = Field(min_length=1, description="The person whose runs to erase.")


@router.get("/scopes")
def list_scopes(book: Book, caller: Caller) -> list[str]:
    return visible_scopes(caller, book)


@router.get("/runs")
def list_runs(
    backend: Local,
    _: Admin,
    scope: Scope,
    limit: Count = defaults.RUNS_LISTED,
    offset: Count = 0,
    failed: bool = False,
    search: str = "",
) -> list[RunSummary]:
    """Lists summaries of runs, newest first."""
    return backend.runs(scope, limit, offset, failed, search)


@router.get("/runs/count")
def count_runs(backend: Local, _: Admin, scope: Scope, failed: bool = False, search: str = "") -> int:
    """Returns how many runs the list has in all."""
    return backend.count_runs(scope, failed, search)


@router.get("/run")
def get_run(id: str, backend: Local, _: Admin, scope: Scope) -> Experience:
    return backend.experience(scope, id)


@router.get("/run/step-count")
def count_steps(id: str, backend: Local, scope: Scope) -> int:
    """Returns the number of steps in a stored run. An agent's token may ask this, but not read the run."""
    return backend.step_count(scope, id)


@router.get("/run/exposures")
def get_exposures(id: str, backend: Local, _: Admin, scope: Scope) -> list[Exposure]:
    """Lists the lesson versions that were eligible for a run, and whether each was shown."""
    return backend.exposures(scope, id)


@router.get("/export")
def export_runs(backend: Local, _: Admin, scope: Scope, after: Count = 0) -> Page:
    """Returns a page of full runs, oldest first."""
    runs, cursor = backend.experiences(scope, after)
    return Page(runs=runs, after=cursor)


@router.post("/import")
def import_runs(body: Batch, backend: Local, scope: Scope) -> ImportResult:
    """Stores what is new among runs that happened elsewhere."""
    runs = (with_detected_errors(run).model_copy(update={"origin": "imported"}) for run in body.runs)
    return backend.import_runs(scope, [*runs, *body.outcomes])


@router.post("/trim")
def trim(body: Trimming, backend: Local, _: Admin, scope: Scope) -> int:
    """Drops the content of old runs and keeps their counts. Returns the number of runs trimmed."""
    return backend.trim(scope, body.retention)


@router.post("/forget")
def forget(body: Erasure, backend: Local, _: Admin, checked: Scope, scope: str | None = None) -> int:
    """Erases a run and what was derived from it, or a whole scope. Returns the number of runs erased."""
    if body.id is None and scope is None:
        raise UsageError("To erase a whole scope, name it in the query: ?scope=NAME.")
    return backend.forget(checked, body.id)


@router.post("/forget/user")
def forget_user(body: UserErasure, backend: Local, _: Admin, scope: Scope) -> int:
    """Erases a person's runs and what was derived from them. Returns the number of runs erased."""
    return backend.forget_user(scope, body.user)
