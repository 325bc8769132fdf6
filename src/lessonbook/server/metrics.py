"""Prometheus metrics. No label holds a scope, an id or anything else that a caller chose."""

import time
from collections.abc import Iterator

from fastapi import APIRouter, HTTPException, Request, Response
from prometheus_client import CONTENT_TYPE_LATEST, CollectorRegistry, Histogram, ProcessCollector, generate_latest
from prometheus_client.core import CounterMetricFamily, Metric
from prometheus_client.registry import Collector
from starlette.types import ASGIApp, Message, Receive, Scope, Send

from lessonbook.book import Lessonbook
from lessonbook.server.access import Caller

router = APIRouter(tags=["operations"])


class Metrics(Collector):
    def __init__(self, book: Lessonbook) -> None:
        self._book = book
        self.registry = CollectorRegistry()
        self.requests = Histogram(
            "lessonbook_request_seconds", "Time to answer a request.", ["operation", "status"], registry=self.registry
        )
        ProcessCollector(registry=self.registry)
        self.registry.register(self)

    def collect(self) -> Iterator[Metric]:
        faults = CounterMetricFamily("lessonbook_faults", "Failures of background work.", labels=["doing"])
        for action, count in self._book.faults.items():
            faults.add_metric([action], count)
        yield faults


class TimingMiddleware:
    def __init__(self, app: ASGIApp, metrics: Metrics) -> None:
        self._app = app
        self._requests = metrics.requests

    async def __call__(self, scope: Scope, receive: Receive, send: Send) -> None:
        began, status = time.perf_counter(), 500

        async def send_and_note(message: Message) -> None:
            nonlocal status
            status = message.get("status", status)
            await send(message)

        try:
            await self._app(scope, receive, send_and_note)
        finally:
            if scope["type"] == "http":
                operation = getattr(scope.get("endpoint"), "__name__", "none")
                self._requests.labels(operation, status).observe(time.perf_counter() - began)


@router.get("/metrics", response_class=Response)
def read_metrics(request: Request, caller: Caller) -> Response:
    """Prometheus metrics of this process."""
    if caller.limited_to is not None:
        raise HTTPException(403, "The metrics count all scopes. Use a token that is not limited to one.")
    return Response(generate_latest(request.app.state.metrics.registry), media_type=CONTENT_TYPE_LATEST)
