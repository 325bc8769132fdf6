"""Langfuse traces, observations and scores, as its pages, its API and its blob storage export give them."""

from collections.abc import Iterable, Iterator
from typing import Any

from pydantic_core import from_json

from lessonbook.formats.core.fields import USERS, RawRecord, decode_json, tokens_in
from lessonbook.formats.core.messages import tool_reply
from lessonbook.formats.core.reader import TraceReader
from lessonbook.formats.core.scores import Score
from lessonbook.formats.core.spans import Span
from lessonbook.formats.core.times import parse_time

_KINDS: dict[str, Any] = {"GENERATION": "model", "TOOL": "tool", "AGENT": "agent"}


class Langfuse(TraceReader):
    def accepts(self, record: RawRecord) -> bool:
        return _is_observation(record) or _is_score(record) or _is_trace(record) or _is_download(record)

    def parts(self, record: RawRecord) -> Iterator[Span | Score]:
        group = self.log.fields.group or "session_id"
        if _is_observation(record):
            yield _observation(record, group)
        elif _is_score(record):
            yield from _scores([record.raw])
        else:
            trace = RawRecord(record.first("trace")) if _is_download(record) else record
            own = str(trace.keys["id"])
            # A download lists the observations twice, and only those outside the trace have their content.
            observations = _objects(record.first("observations") or trace.first("observations"))
            yield Span(
                trace=own,
                id=own,
                kind="agent",
                start=parse_time(trace.first("timestamp")),
                input=_decoded(trace.first("input")),
                output=_decoded(trace.first("output")),
                group=trace.name(group),
                user=trace.name(*USERS),
            )
            for raw in observations:
                yield _observation(RawRecord({"traceId": own} | raw), group)
            yield from _scores({"traceId": own} | raw for raw in _objects(trace.first("scores")))


def _is_observation(record: RawRecord) -> bool:
    return record.has("trace_id") and record.has("type") and record.has("start_time") and not record.has("run_type")


def _is_score(record: RawRecord) -> bool:
    aimed = record.has("trace_id") or (record.has("subject") and record.has("data_type"))
    return aimed and record.has("name") and record.has("value", "string_value")


def _is_trace(record: RawRecord) -> bool:
    marked = record.has("bookmarked", "html_path") or (record.has("observations") and record.has("timestamp", "name"))
    return record.has("id") and (marked or (record.has("project_id") and record.has("release")))


def _is_download(record: RawRecord) -> bool:
    return record.has("observations") and isinstance(record.raw.get("trace"), dict)


def _objects(value: Any) -> list[dict[str, Any]]:
    """The API's list of traces has ids in place of these objects."""
    return [item for item in decode_json(value) or () if not isinstance(item, str)]


def _observation(record: RawRecord, group: str) -> Span:
    trace, output = str(record.keys["traceid"]), _decoded(record.first("output"))
    name = record.name("name") or ""
    kind = _KINDS.get(str(record.first("type")).upper())
    # Before there was a type for tools, their spans showed it only by answering a call.
    if kind is None and ((tool_reply(decode_json(output)) or [None])[0] or name.startswith("ai.toolCall")):
        kind = "tool"
    failed = str(record.keys.get("level")).upper() == "ERROR"
    return Span(
        trace=trace,
        id=str(record.keys["id"]),
        parent=record.name("parent_observation_id") or trace,
        kind=kind,
        name=name.removeprefix("ai.toolCall ").removeprefix("execute_tool "),
        start=parse_time(record.first("start_time")),
        end=parse_time(record.first("end_time")),
        input=_decoded(record.first("input")),
        output=output,
        error=str(record.first("status_message") or "") if failed else None,
        tokens=tokens_in(decode_json(record.first("usage_details", "usage"))),
        group=record.name(group),
        user=record.name(*USERS),
    )


def _scores(scores: Iterable[Any]) -> Iterator[Score]:
    for score in map(RawRecord, scores):
        trace, span = score.name("trace_id", "subject.trace_id"), score.name("observation_id")
        if (kind := score.first("subject.kind")) in ("trace", "observation"):  # Version 3 of the API.
            trace, span = (score.name("subject.id"), None) if kind == "trace" else (trace, score.name("subject.id"))
        if trace:  # Others judge a session or a data set.
            is_text = score.first("data_type") in ("CATEGORICAL", "TEXT", "CORRECTION")  # Their `value` may be 0.
            value = score.first("string_value", "value") if is_text else score.first("value", "string_value")
            name, by_model = score.name("name") or "", score.first("source") == "EVAL"
            yield Score(trace, name, value, span, score.first("comment"), by_model)


def _decoded(value: Any) -> Any:
    """A download encodes inputs and outputs as JSON once more."""
    try:
        return from_json(value) if isinstance(value, str) and value.startswith('"') else value
    except ValueError:
        return value
