"""Detects from its content whether a tool result is an error, and extracts the message."""

import re
from collections.abc import Mapping
from http import HTTPStatus
from typing import Any

from lessonbook.records import as_text
from lessonbook.text.values import parsed

_MAX_JSON = 65_536
"""A longer JSON string is data: parsing it would cost time, and errors are short."""
_MAX_DEPTH = 4
_EDGE_CHARS = 400

_PREFIX = re.compile(
    r"""\s*(?:[❌⛔]\s*)?(?:
        (?i:(?:tool\ |execution\ )?(?:error|exception|fatal|failed|failure)
            |fehler|erreur|errore|erro|fout|błąd|ошибка|エラー|오류)
            (?:\ ?[:：!](?!\s*(?i:0|none|null|false)\s*(?:[,;\n]|\Z))|\ -\ |\s*\Z|\ ?[(\[]\w+[)\]]:)
      | (?:Error|ERROR)\ (?:\d{3,}\b|code:|occurred|while\b|when\b|from\ [\w ]{1,30}:|in\ [^\s:]{1,60}:
            |(?!handling|logging|reporting|tracking|monitoring)[a-z]+ing\b)
      | ERROR\ +(?![A-Z]+\b|\w+\ ?[:=]\ ?\d)\S(?!(?s:.*)\n(?:ERROR|WARN|INFO|DEBUG))  # More such lines are a log.
      | (?:\w+\.){0,6}[A-Z]\w{0,60}(?:Error|Exception)(?::\s|\(['"])
      | Traceback\ \(most\ recent\ call\ last\) | <tool_use_error> | \[(?i:error)\]
      | An\ (?:unexpected\ )?(?:error|exception)\ (?:has\ )?occurred | Failed\ to\ [a-z]
      | (?:Command|Tool\ call|Tool\ execution|Request)\ (?:failed|timed\ out)\b
      | (?:SQL|API|HTTP|Database|Validation|Syntax|Runtime|Query|Server|Network)\ (?i:error):\s | Unknown\ tool\b
      | HTTP\ (?:Error\ )?[45]\d\d\b | MCP\ error\ -?\d
      | (?:发生|出现|执行|调用|请求|操作|查询|系统|参数|工具){0,2}(?:错误|錯誤|失败|失敗|异常|出错了?|报错)
            (?:\s*[:：，！!](?!\s*[0无]\s*(?:[,，\n]|\Z))|。?\s*\Z)
    )""",
    re.VERBOSE,
)
_STATUSES = "|".join(f"{status.value} {status.phrase}" for status in HTTPStatus if status >= 400)
_STATUS_LINE = re.compile(
    rf"(?:HTTP/[\d.]+ )?(?:{_STATUSES}|[45]\d\d (?:Client|Server) Error)(?:\s*(?:[-:.,;(\n]|\Z)| for url)",
    re.IGNORECASE,
)
_EXIT = r"(?:Exit code:?|(?:Process|Command) exited with (?:exit )?(?:code|status):?) (-?\d+)\b"
_EXIT_FIRST = re.compile(rf"\s*(?:(?:Chunk ID|Wall time):.*\n){{0,2}}{_EXIT}", re.IGNORECASE)
_EXIT_LINE = re.compile(rf"[(\[]?{_EXIT}[.)\]]*", re.IGNORECASE)
_EXIT_LAST = re.compile(r"\[(?:The command completed|Command finished) with exit code (-?\d+)\.?\]\s*\Z")
_RETRY = "\n\nFix the errors and try again."
"""The end of the message that pydantic-ai sends the model about a failed call."""
_ERROR_KEY_PATTERN = (
    r'"(?:e(?:rr(?:ors?)?"|rr(?:or)?_?code"|xception"|xit_?[cs])|is_?error"|ok"|return_?code"|code":\s*[45]|错误"|\\u9519'
    r'|s(?:uccess"|tatus_?code"|tatus":\s*(?:\d|"(?:error|fail|失败|\\u5931))))'
)
_JSON_KEY, _PYTHON_KEY = re.compile(_ERROR_KEY_PATTERN), re.compile(_ERROR_KEY_PATTERN.replace('"', "'"))
"""Both search lower-cased text. With one kind of quote and one case, a search is several times faster."""
_ERROR_KEYS = ("error", "errors", "err", "exception", "错误")
_EXIT_CODES = ("exit_code", "exitCode", "returncode", "return_code", "exit_status")
_ERROR_CODES = ("errcode", "errCode", "err_code", "error_code", "errorCode")
_REASONS = ("message", "error_message", "errorMessage", "errmsg", "errMsg", "err_msg", "msg", "detail", "reason")
_MESSAGES = (*_REASONS, "stderr", "output", "stdout")
_EMPTY_CELLS = ("", "-", "none", "null", "nil", "undefined", "nan", "na", "n/a", "#n/a", "<na>", "{}", "[]")
_NO_ERROR = frozenset({*_EMPTY_CELLS, "0", "0.0", "false", "no", "n", "f", "ok", "no error", "success", "无"})
_OWN_ID = ("id", "name", "title")
_CALL_IDS = ("request_id", "requestId", "trace_id", "traceId", "log_id")


def error_in(result: object) -> str | None:
    """The error message that a tool's result carries, "" for a failure without one, or None if it did not fail."""
    return _error(result, _MAX_DEPTH)


def is_no_error(value: object) -> bool:
    """Whether the value of an error field means that there was no error, as "", "none" and 0 do."""
    return not value or (isinstance(value, str | float) and str(value).strip()[:40].lower() in _NO_ERROR)


def message_in(result: object) -> str:
    """Returns the error message of a result that is known to have failed."""
    return error_in(result) or (_message(result, _MAX_DEPTH) if isinstance(result, Mapping) else "") or as_text(result)


def _error(result: object, depth: int) -> str | None:
    if depth == 0:
        return None
    if isinstance(result, str):
        return _in_text(result, depth)
    if isinstance(result, Mapping):
        return _in_object(_normalized_keys(result), depth - 1)
    if isinstance(result, BaseException):
        return f"{type(result).__name__}: {result}"
    if isinstance(result, list) and len(result) == 1 and isinstance(result[0], dict) and "text" in result[0]:
        return _error(result[0]["text"], depth - 1) if result[0].get("type") == "text" else None
    return None


def _in_text(text: str, depth: int) -> str | None:
    head = text[:_EDGE_CHARS].lstrip()
    if head.startswith(("{", '"')):
        key = _PYTHON_KEY if head.startswith("{'") else _JSON_KEY
        may_be_error = len(text) <= _MAX_JSON and (head[0] == '"' or key.search(text.lower()))
        if may_be_error and (value := parsed(text.strip())) is not None:
            return _error(value, depth)
        if text.endswith("}"):
            return None
    if exited := _EXIT_FIRST.match(head) or (text.endswith(("]", "]\n")) and _EXIT_LAST.search(text[-_EDGE_CHARS:])):
        return None if exited[1] == "0" else text.strip()
    if (exited := _EXIT_LINE.fullmatch(text[-_EDGE_CHARS:].rstrip().rpartition("\n")[2])) and exited[1] != "0":
        return text.strip()
    if _PREFIX.match(head) or _STATUS_LINE.match(head) or text.endswith(_RETRY):
        return text.strip().removeprefix("<tool_use_error>").removesuffix("</tool_use_error>")
    return None


def _normalized_keys(result: Mapping[Any, Any]) -> dict[str, Any]:
    """Normalises the keys: `Error` and `ERROR` become `error`, and `ExitCode` becomes `exitCode`."""
    names = map(str, result)
    keys = (name.lower() if name.isupper() else name[:1].lower() + name[1:] for name in names)
    return dict(zip(keys, result.values(), strict=True))


def _in_object(result: Mapping[Any, Any], depth: int) -> str | None:
    verdict = _verdict(result)
    if verdict is False:
        return None
    for key in _ERROR_KEYS:
        if key in result and _says_error(key, result):
            return _message(result, depth)
    if verdict:
        return _message(result, depth)
    return _error(result.get("content"), depth) if "isError" in result else None


def _verdict(result: Mapping[Any, Any]) -> bool | None:
    """Returns whether a flag, an exit code or a status says that the call failed, or None if none of them says."""
    if result.get("is_error") is True or result.get("isError") is True:
        return True
    for key in ("ok", "success"):
        if isinstance(result.get(key), bool):
            return not result[key]
    metadata = result.get("metadata")
    for holder in (result, metadata) if isinstance(metadata, dict) else (result,):
        for key in _EXIT_CODES:
            if key in holder and type(holder[key]) is int:
                return bool(holder[key] != 0)
    status = result.get("status", result.get("status_code", result.get("statusCode")))
    if type(status) is int:
        return 400 <= status < 600 or None
    if isinstance(status, str) and status.lower() in ("error", "failed", "failure", "fail", "失败"):
        # A payment or a job that was looked up can have the status "failed" while the call went well.
        return status.lower() == "error" or not _is_record(result)
    return _has_error_code(result) or None


def _is_record(result: Mapping[Any, Any]) -> bool:
    return any(key in _OWN_ID or str(key).endswith(("_id", "Id")) for key in result)


def _has_error_code(result: Mapping[Any, Any]) -> bool:
    """A bare `code` may be an area's or a product's, so it counts only beside a message."""
    code = result.get("code")
    refused = type(code) is int and 400 <= code < 600 and any(key in result for key in _REASONS)
    if not refused and not any(type(result.get(key)) is int and result[key] not in (0, 200) for key in _ERROR_CODES):
        return False
    return not result.get("data") and not _is_record({key: None for key in result if key not in _CALL_IDS})


def _says_error(key: str, result: Mapping[Any, Any]) -> bool:
    value = result[key]
    if isinstance(value, str):
        return not is_no_error(value)
    if key == "errors":  # Beside data, these are findings or partial faults.
        return isinstance(value, list) and bool(value) and len(result) <= 3 and not result.get("data")
    if isinstance(value, dict):
        return any(value.values()) and value.get("code") not in (0, "0", "ok")
    return value is True or isinstance(value, BaseException) or (isinstance(value, list) and bool(value))


def _message(value: object, depth: int) -> str:
    if isinstance(value, str | BaseException):
        return str(value).strip()
    if depth and isinstance(value, list):
        return "\n".join(filter(None, (_message(item, depth - 1) for item in value)))
    if depth and isinstance(value, Mapping):
        value = _normalized_keys(value)
        for key in (*_ERROR_KEYS, *_MESSAGES, "content", "text", "result"):
            if key in value and (found := _message(value[key], depth - 1)):
                return found
            if key in _ERROR_KEYS and isinstance(value.get(key), dict) and value[key]:
                return as_text(value[key])
    return ""
