"""Converts exceptions to JSON error responses."""

from http import HTTPStatus

from fastapi.exceptions import RequestValidationError
from starlette.exceptions import HTTPException
from starlette.responses import JSONResponse

from lessonbook.errors import LessonbookError, LogError, ModelError, NotFoundError, RefusedError, StoreError, UsageError
from lessonbook.records import Record, describe_invalid_fields

_STATUS = {UsageError: 400, LogError: 400, NotFoundError: 404, RefusedError: 409, ModelError: 502, StoreError: 503}


class Problem(Record):
    error: str
    """The Lessonbook error class, such as NotFoundError, or else the name of the HTTP status."""
    message: str


def error_response(error: Exception) -> JSONResponse:
    headers = {}
    if isinstance(error, RequestValidationError):
        problems = describe_invalid_fields(error.errors())
        is_unparsed = isinstance(error.body, bytes)
        error = UsageError("Send JSON, with `Content-Type: application/json`." if is_unparsed else problems)
    if isinstance(error, HTTPException):
        status, kind, message = error.status_code, HTTPStatus(error.status_code).phrase, error.detail
        headers = {"www-authenticate": "Bearer"} if status == 401 else dict(error.headers or {})
    elif isinstance(error, LessonbookError):
        known = next((kind for kind in _STATUS if isinstance(error, kind)), None)
        status, kind, message = _STATUS[known] if known else 500, (known or LessonbookError).__name__, str(error)
    else:
        status, kind, message = 500, "Internal Server Error", "The server failed. Its log has the cause."
    return JSONResponse({"error": kind, "message": message.encode(errors="replace").decode()}, status, headers)
