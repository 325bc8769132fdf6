"""Puts the server together."""

import asyncio
import functools
import weakref
from collections.abc import AsyncIterator, Callable, Collection
from contextlib import asynccontextmanager
from importlib.metadata import version
from typing import Any

from fastapi import FastAPI, Request, Response
from fastapi.exceptions import RequestValidationError
from starlette.exceptions import HTTPException

from lessonbook.backends import require_local
from lessonbook.book import Lessonbook
from lessonbook.errors import LessonbookError, UsageError
from lessonbook.report.html.figures import Figures
from lessonbook.server import api, metrics, pages, sign_in
from lessonbook.server.access import Authenticator
from lessonbook.server.collector import Collector
from lessonbook.server.executor import AgentExecutor
from lessonbook.server.middleware import MAX_BODY_BYTES, AccessMiddleware
from lessonbook.server.problems import Problem
from lessonbook.server.refusals import refusal
from lessonbook.store import Store
from lessonbook.store.tokens import TokenStore

SWEEP_INTERVAL_S = 15.0


def create_app(
    book: Lessonbook, token: str, *, hosts: Collection[str] = (), max_body_bytes: int = MAX_BODY_BYTES
) -> FastAPI:
    """Serves a book, which the caller closes. It answers to localhost, to IP addresses and to the names in `hosts`."""
    backend = require_local(book.backend, "A server")
    if not token or not token.isascii() or not token.isprintable() or token != token.strip():
        raise UsageError("The server's token must be printable ASCII, with no space at either end.")
    # FastAPI's documentation pages are off, because they load scripts from a CDN.
    app = FastAPI(
        title="Lessonbook",
        version=version("lessonbook"),
        docs_url=None,
        redoc_url=None,
        lifespan=_lifespan,
        telemetry={"tracing": False, "metrics": False, "logs": False},  # They would carry queries and bad input.
        generate_unique_id_function=lambda route: route.name,
    )
    app.state.book, app.state.backend = book, backend
    app.state.authenticator = Authenticator(TokenStore(backend.store), token)
    app.state.executor = AgentExecutor(backend)
    app.state.figures = Figures(backend.store)
    app.state.collector = Collector(backend)
    app.state.metrics = metrics.Metrics(book)
    app.state.reflections = weakref.WeakValueDictionary()
    app.add_middleware(
        AccessMiddleware,
        authenticator=app.state.authenticator,
        executor=app.state.executor,
        hosts=hosts,
        max_body_bytes=max_body_bytes,
        refuse=refusal,
    )
    app.add_middleware(metrics.TimingMiddleware, metrics=app.state.metrics)
    for kind in (LessonbookError, HTTPException, RequestValidationError, Exception):
        app.add_exception_handler(kind, _handle_error)
    app.add_api_route("/healthz", _health, include_in_schema=False)
    for router in api.ROUTERS:
        app.include_router(router, prefix="/v1", responses={"4XX": {"model": Problem}, "5XX": {"model": Problem}})
    app.include_router(metrics.router)
    for router in (sign_in.router, *pages.ROUTERS):
        app.include_router(router, include_in_schema=False)
    app.openapi = functools.partial(_with_bearer, app.openapi)  # type: ignore[method-assign]
    return app


def _with_bearer(describe: Callable[[], dict[str, Any]]) -> dict[str, Any]:
    """Adds bearer authentication to the OpenAPI schema. FastAPI cannot see that the middleware requires it."""
    schema = describe()
    schema["components"]["securitySchemes"] = {"token": {"type": "http", "scheme": "bearer"}}
    return schema | {"security": [{"token": []}]}


@asynccontextmanager
async def _lifespan(app: FastAPI) -> AsyncIterator[None]:
    sweeping = asyncio.create_task(_sweep(app))
    yield
    sweeping.cancel()


async def _sweep(app: FastAPI) -> None:
    while True:
        try:
            await asyncio.to_thread(app.state.collector.sweep)
        except Exception as error:  # noqa: BLE001 - the task must outlive any fault.
            app.state.backend.faults.note("make runs of quiet traces", error)
        try:
            await asyncio.to_thread(_prepare_pages, app.state.backend.store, app.state.figures)
        except Exception as error:  # noqa: BLE001 - likewise.
            app.state.backend.faults.note("prepare the pages", error)
        await asyncio.sleep(SWEEP_INTERVAL_S)


def _prepare_pages(store: Store, figures: Figures) -> None:
    """So that the first search and the first overview do not wait."""
    for scope in store.scopes.names():
        figures.prepare(scope)
        store.search.catch_up(scope)


async def _health() -> dict[str, str]:
    return {"status": "ok"}


async def _handle_error(request: Request, error: Exception) -> Response:
    return refusal(request, error)
