"""Converts a caller's values to plain JSON for storage, without secrets and without the lessons that we injected."""

from datetime import timedelta
from itertools import pairwise
from typing import Any

import orjson
from pydantic import BaseModel

from lessonbook.errors import UsageError
from lessonbook.records import Experience, Step, as_text, digest
from lessonbook.store import SerializedRun
from lessonbook.text.asked_secrets import without_asked_secret
from lessonbook.text.injection import OPEN_TAG, strip_lessons
from lessonbook.text.redaction import Redactor
from lessonbook.text.signatures import error_of, failure_key
from lessonbook.text.tool_errors import error_in
from lessonbook.unmade_calls import without_unmade_calls

MAX_VALUE_CHARS = 4_000_000
"""Characters kept of one argument, result or output of a live run."""
MAX_DEPTH = 100

_UNREDACTED_FIELDS = ("success", "duration", "score", "judged", "tokens", "cost", "origin")
_KEY_FIELDS = ("id", "timestamp", "group", "user")
_REDACTED_FIELDS = tuple(name for name in Experience.model_fields if name not in (*_UNREDACTED_FIELDS, *_KEY_FIELDS))
"""Every other field, so that a new one is stored and redacted without a change here."""
_LEFT_OUT_IF_NONE = frozenset({"user", "model", "cost", "merged_ids", "warned"})
"""So that a run without them keeps the fingerprint that it had in format 1."""
_OPTIONS = orjson.OPT_NON_STR_KEYS | orjson.OPT_SERIALIZE_NUMPY


def serialize_run(run: Experience, redactor: Redactor) -> SerializedRun:
    run = _without_asked_secrets(without_unmade_calls(run))
    raw = plain_json(_present({name: getattr(run, name) for name in _REDACTED_FIELDS}))
    clean = _cleaned(raw, redactor)
    group, user = (name and storable_name(name, redactor) for name in (run.group, run.user))
    keys = {"group": group, "user": user or None}
    unredacted = plain_json(_present({name: getattr(run, name) for name in _UNREDACTED_FIELDS} | keys))
    body = b"%b,%b" % (clean[:-1], unredacted[1:])
    id = storable_id(run.id)
    is_renamed = (group, user, id) != (run.group, run.user, run.id)
    if clean != raw or not isinstance(run.input, str) or not run.input.isascii() or is_renamed:
        run = Experience(id=id, timestamp=run.timestamp, **orjson.loads(body))
    return SerializedRun(run, body, digest(body))


def storable_name(name: str, redactor: Redactor) -> str:
    """A group's or a user's name as it is stored. Two that hold secrets must not become one."""
    name = _valid_unicode(name)
    return name if redactor.text(name) == name else digest(name)


def stored_failure_key(step: Step, redactor: Redactor) -> str | None:
    """Returns the failure key that a step will have once it is redacted and stored."""
    raw = plain_json({"tool": step.tool, "arguments": step.arguments, "error": error_of(step)})
    return failure_key(Step(**orjson.loads(_cleaned(raw, redactor))))


def to_step(tool: object, arguments: Any, result: Any, error: object) -> Step:
    """Builds a step from a caller's values. `error` may be text, an exception, or True if the result is the error."""
    if isinstance(result, BaseException):  # As `asyncio.gather` returns it.
        result, error = None, error if error and error is not True else result
    result = snapshot(result)
    if isinstance(error, BaseException):
        message: str | None = describe(error)
    elif error:
        message = as_text(result if error is True else snapshot(error))
    else:
        message = error_in(result)
    return Step(tool=str(tool), arguments=snapshot(arguments), result=result, error=message)


def describe(error: BaseException) -> str:
    return f"{type(error).__name__}: {error}".removesuffix(": ")


def with_detected_error(step: Step) -> Step:
    """Sets the step's `error` if its result marks itself as an error."""
    error = error_in(step.result) if step.error is None else None
    return step if error is None else step.model_copy(update={"error": error})


def with_detected_errors(run: Experience) -> Experience:
    """Detects errors in the steps that have no `error` field.

    An explicit null is kept, since a log's reader may know that a call which looks failed was not.
    """
    steps = [step if "error" in step.model_fields_set else with_detected_error(step) for step in run.steps]
    return run.model_copy(update={"steps": steps})


def redacted(value: Any, redactor: Redactor) -> Any:
    return orjson.loads(redactor.json(plain_json(value)))


def snapshot(value: Any) -> Any:
    """Returns a JSON-compatible deep copy, cut to `MAX_VALUE_CHARS`, which the caller's later changes do not affect."""
    if value is None or (type(value) is str and len(value) <= MAX_VALUE_CHARS):
        return value
    data = plain_json(value)
    if len(data) <= MAX_VALUE_CHARS:
        return orjson.loads(data)
    text = value if isinstance(value, str) else data.decode()
    return text if len(text) <= MAX_VALUE_CHARS else f"{text[:MAX_VALUE_CHARS]}… ({len(text):,} characters in all)"


def plain_json(value: Any) -> bytes:
    try:
        return orjson.dumps(value, default=_json_default, option=_OPTIONS)
    except orjson.JSONEncodeError:
        return orjson.dumps(_to_jsonable(value, frozenset()), option=_OPTIONS)


def _present(fields: dict[str, Any]) -> dict[str, Any]:
    return {name: value for name, value in fields.items() if value is not None or name not in _LEFT_OUT_IF_NONE}


def _without_asked_secrets(run: Experience) -> Experience:
    turns = run.turns[:1] + [
        turn.model_copy(update={"text": without_asked_secret(before.text, turn.text)})
        if (before.role, turn.role) == ("assistant", "user")
        else turn
        for before, turn in pairwise(run.turns)
    ]
    return run if turns == run.turns else run.model_copy(update={"turns": turns})


def _cleaned(raw: bytes, redactor: Redactor) -> bytes:
    clean = redactor.json(raw)
    return orjson.dumps(_without_lessons(orjson.loads(clean))) if OPEN_TAG.encode() in clean else clean


def _json_default(value: Any) -> Any:
    if type(value) is Step and value.model is None and value.tokens is None and value.cost is None:
        return {"tool": value.tool, "arguments": value.arguments, "result": value.result, "error": value.error}
    if isinstance(value, BaseModel):
        return vars(value) if value.__pydantic_extra__ is None else dict(value)
    if isinstance(value, timedelta):
        return value.total_seconds()
    if isinstance(value, set | frozenset | tuple):
        return list(value)
    return value.decode(errors="replace") if isinstance(value, bytes) else str(value)


def _to_jsonable(value: Any, parents: frozenset[int]) -> Any:
    """The slow fallback for what orjson rejects: cycles, great depth, huge integers and broken Unicode."""
    if id(value) in parents or len(parents) > MAX_DEPTH:
        return "…"
    if isinstance(value, dict):
        return {_valid_unicode(str(key)): _to_jsonable(item, parents | {id(value)}) for key, item in value.items()}
    if isinstance(value, list):
        return [_to_jsonable(item, parents | {id(value)}) for item in value]
    if value is None or isinstance(value, float) or (isinstance(value, int) and abs(value) < 2**63):
        return value
    if isinstance(value, str):
        return _valid_unicode(value)
    try:
        return _to_jsonable(_json_default(value), parents | {id(value)})
    except Exception:  # noqa: BLE001 - an object whose __str__ fails must not cost the run.
        return f"<{type(value).__name__}>"


def storable_id(id: object) -> str:
    return _valid_unicode(str(id)).replace("\0", "?")


def conversation_id(conversation: object, run_id: object = None) -> str | None:
    """Returns a conversation's id as it is stored. Its run has the same one."""
    if conversation is None or conversation == "":
        return None
    if run_id not in (None, "") and str(run_id) != str(conversation):
        raise UsageError("A conversation's id is also the id of its run. Give conversation or id, not both.")
    return storable_id(conversation)


def _valid_unicode(text: str) -> str:
    return text.encode(errors="replace").decode()


def _without_lessons(value: Any) -> Any:
    if isinstance(value, dict):
        return {key: _without_lessons(item) for key, item in value.items()}
    if isinstance(value, list):
        return [_without_lessons(item) for item in value]
    return strip_lessons(value) if isinstance(value, str) else value
