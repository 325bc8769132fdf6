"""The OTLP/HTTP endpoint."""

from typing import Any

import orjson
from fastapi import APIRouter, HTTPException, Request, Response
from google.protobuf import json_format
from google.protobuf.message import DecodeError
from opentelemetry.proto.collector.trace.v1.trace_service_pb2 import (
    ExportTraceServiceRequest,
    ExportTraceServiceResponse,
)
from starlette.concurrency import run_in_threadpool

from lessonbook.errors import LogError
from lessonbook.server.access import Scope
from lessonbook.server.collector import Collector

router = APIRouter(tags=["traces"])
PROTOBUF, JSON = "application/x-protobuf", "application/json"


@router.post("/traces", openapi_extra={"requestBody": {"required": True, "content": {PROTOBUF: {}, JSON: {}}}})
async def export_traces(request: Request, scope: Scope) -> Response:
    """Takes spans by OTLP/HTTP. A trace becomes a run when its root span arrives, or a minute after its last span."""
    media_type = request.headers.get("content-type", "").partition(";")[0].strip().lower()
    if media_type not in (PROTOBUF, JSON):
        raise HTTPException(415, f"Send traces with the content type {PROTOBUF} or {JSON}.")
    body = await request.body()
    collector: Collector = request.app.state.collector
    warnings = await run_in_threadpool(lambda: collector.receive(scope, _document(body, media_type)))
    answer = ExportTraceServiceResponse()
    if warnings:
        answer.partial_success.error_message = "; ".join(warnings[:3])
    content = answer.SerializeToString() if media_type == PROTOBUF else json_format.MessageToJson(answer)
    return Response(content, media_type=media_type)


def _document(body: bytes, media_type: str) -> dict[str, Any]:
    try:
        if media_type == PROTOBUF:
            return json_format.MessageToDict(ExportTraceServiceRequest.FromString(body))
        document = orjson.loads(body)
    except DecodeError, ValueError:
        raise LogError(f"The body is not a whole OTLP request in {media_type}.") from None
    if not isinstance(document, dict) or (document and not document.keys() & {"resourceSpans", "resource_spans"}):
        raise LogError("An OTLP request is an object with the key resourceSpans.")
    return document
