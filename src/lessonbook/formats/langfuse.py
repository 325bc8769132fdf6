"""Langfuse traces, observations and scores, as its pages, its API and its blob storage export give them."""

from collections.abc import Iterable, Iterator
from typing import Any

from pydantic_core import from_json

from lessonbook.formats.core.attributes import (
    ARGUMENTS,
    CONVERSATIONS,
    RESULTS,
    call_id_of,
    is_summary,
    kind_of,
    name_of,
    pick,
)
from lessonbook.formats.core.fields import USERS, Fields, RawRecord, decode_json, dig, tokens_in
from lessonbook.formats.core.messages import tool_reply
from lessonbook.formats.core.reader import TraceReader
from lessonbook.formats.core.scores import Score
from lessonbook.formats.core.spans import Span
from lessonbook.formats.core.times import parse_time
from lessonbook.formats.core.usage import dollars, model_name

_KINDS: dict[str, Any] = {"GENERATION": "model", "TOOL": "tool", "AGENT": "agent"}


class Langfuse(TraceReader):
    def accepts(self, record: RawRecord) -> bool:
        return _is_observation(record) or _is_score(record) or _is_trace(record) or _is_download(record)

    def parts(self, record: RawRecord) -> Iterator[Span | Score]:
        fields = self.log.fields
        if _is_observation(record):
            yield _observation(record, fields)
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
                conversation=trace.name(fields.id or "session_id"),
                group=trace.name(fields.group or "session_id"),
                user=trace.name(*USERS),
            )
            for raw in observations:
                yield _observation(RawRecord({"traceId": own} | raw), fields)
            yield from _scores({"traceId": own} | raw for raw in _objects(trace.first("scores")))


def _is_observation(record: RawRecord) -> bool:
    return record.has("trace_id") and record.has("type") and record.has("start_time") and not record.has("run_type")


def _is_score(record: RawRecord) -> bool:
    aimed = record.has("trace_id") or (record.has("subject", "session_id") and record.has("data_type"))
    return aimed and record.has("name") and record.has("value", "string_value")


def _is_trace(record: RawRecord) -> bool:
    marked = record.has("bookmarked", "html_path") or (record.has("observations") and record.has("timestamp", "name"))
    return record.has("id") and (marked or (record.has("project_id") and record.has("release")))


def _is_download(record: RawRecord) -> bool:
    return record.has("observations") and isinstance(record.raw.get("trace"), dict)


def _objects(value: Any) -> list[dict[str, Any]]:
    """The API's list of traces has ids in place of these objects."""
    return [item for item in decode_json(value) or () if not isinstance(item, str)]


def _observation(record: RawRecord, fields: Fields) -> Span:
    trace, name = str(record.keys["traceid"]), record.name("name") or ""
    given, output = _decoded(record.first("input")), _decoded(record.first("output"))
    tags = decode_json(dig(decode_json(_decoded(record.first("metadata"))), "attributes"))
    tags = tags if isinstance(tags, dict) else {}
    kind = None if is_summary(tags, name) else _KINDS.get(str(record.first("type")).upper())
    # Before there was a type for tools, their spans showed it by their attributes, or only by answering a call.
    if kind_of(tags, name) == "tool" or (kind is None and (tool_reply(decode_json(output)) or [None])[0]):
        kind, given, output = "tool", pick(tags, *ARGUMENTS) or given, pick(tags, *RESULTS) or output
    session = record.name("session_id") or RawRecord(tags).name(*CONVERSATIONS)
    failed = str(record.keys.get("level")).upper() == "ERROR"
    return Span(
        trace=trace,
        id=str(record.keys["id"]),
        parent=record.name("parent_observation_id") or trace,
        kind=kind,
        name=name_of(tags, name),
        call_id=call_id_of(tags),
        start=parse_time(record.first("start_time")),
        end=parse_time(record.first("end_time")),
        input=given,
        output=output,
        error=str(record.first("status_message") or "") if failed else None,
        tokens=tokens_in(decode_json(record.first("usage_details", "usage"))),
        model=model_name(record.first("model", "provided_model_name")),
        cost=dollars(record.first("total_cost", "calculated_total_cost", "cost_details.total")),
        conversation=record.name(fields.id) if fields.id else session,
        group=record.name(fields.group) if fields.group else session,
        user=record.name(*USERS),
    )


def _scores(scores: Iterable[Any]) -> Iterator[Score]:
    for score in map(RawRecord, scores):
        trace, span = score.name("trace_id", "subject.trace_id"), score.name("observation_id")
        if (kind := score.first("subject.kind")) in ("trace", "observation"):  # Version 3 of the API.
            trace, span = (score.name("subject.id"), None) if kind == "trace" else (trace, score.name("subject.id"))
        # A session's score is the outcome of its run. Others judge a data set.
        if trace := trace or (score.name("subject.id") if kind == "session" else score.name("session_id")):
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
