"""OpenTelemetry traces in JSON, by the GenAI and OpenInference conventions."""

import base64
import re
from collections.abc import Iterable, Iterator, Mapping
from typing import Any

from lessonbook.formats.core.attributes import ARGUMENTS, CONVERSATIONS, RESULTS, call_id_of, kind_of, name_of, pick
from lessonbook.formats.core.dialects import CALL_KEYS, RESULT_KEYS
from lessonbook.formats.core.fields import Fields, RawRecord, as_log_errors, decode_json, dig, number, tokens_in
from lessonbook.formats.core.messages import text_of
from lessonbook.formats.core.reader import TraceReader
from lessonbook.formats.core.scores import Score
from lessonbook.formats.core.spans import Span
from lessonbook.formats.core.times import parse_time
from lessonbook.formats.core.traces import Traces
from lessonbook.formats.core.usage import dollars, model_name
from lessonbook.records import Experience, as_text

_SCOPES = ("scopeSpans", "instrumentationLibrarySpans")
_PLAIN_INPUTS = ("input.value", "gen_ai.prompt", "ai.prompt.messages", "ai.prompt", "traceloop.entity.input")
_ADK = ("gcp.vertex.agent.llm_request", "gcp.vertex.agent.llm_response")
_MODELS = ("gen_ai.response.model", "llm.model_name", "gen_ai.request.model", "ai.model.id")
_PLAIN_OUTPUTS = (
    *("pydantic_ai.all_messages", "output.value", "gen_ai.completion", "traceloop.entity.output"),
    *("ai.response.text", "ai.response.object"),
)
_USAGE = ("input_tokens", "output_tokens", "prompt_tokens", "completion_tokens")
_MESSAGE_EVENT = re.compile(r"gen_ai\.(system|user|assistant|tool)\.message")
_FEEDBACK = re.compile(r"((?:trace\.)?(?:annotations\.\d+\.annotation|evaluations\.\d+\.evaluation))\.name")
_BLOCK_KEYS = ("text", *CALL_KEYS, *RESULT_KEYS)
_FILLER = frozenset({"message", "tool_call", "message_content"})
_HEX = re.compile("[0-9a-fA-F]+")

_Events = list[tuple[str, dict[str, Any]]]


def from_otlp(*documents: Mapping[str, Any]) -> list[Experience]:
    """Converts OpenTelemetry traces into runs, one for each conversation. A trace with no content is left out.

    Args:
        *documents: Parsed OTLP JSON. Pass all the documents that hold spans of one conversation in the same call.

    Raises:
        LogError: A document is malformed.

    Example:
        book.add_experiences(from_otlp(json.loads(Path("traces.json").read_text())))
    """
    traces = Traces()
    with as_log_errors():
        for document in documents:
            for part in spans_and_scores(document):
                traces.add(part, "", None)
    return [found for found in traces.finish() if isinstance(found, Experience)]


class Otlp(TraceReader):
    def accepts(self, record: RawRecord) -> bool:
        return record.has("resourceSpans", *_SCOPES) or bool(record.first("batches.0.resource", "trace.resourceSpans"))

    def parts(self, record: RawRecord) -> Iterable[Span | Score]:
        return spans_and_scores(record.raw, self.log.fields)


def spans_and_scores(document: Mapping[str, Any], fields: Fields | None = None) -> Iterator[Span | Score]:
    """The spans and scores in a document. `fields` may name the attributes of the conversation and the group."""
    for resource in RawRecord(document).first("resourceSpans", "batches", "trace.resourceSpans") or [document]:
        for scope in RawRecord(resource).first(*_SCOPES) or ():
            for raw in scope.get("spans") or ():
                tags = _attributes(raw)
                events = [(event.get("name", ""), _attributes(event)) for event in raw.get("events") or ()]
                yield (span := _span(RawRecord(raw), tags, events, fields or Fields()))
                yield from _scores(span, tags, events)


def _scores(span: Span, tags: dict[str, Any], events: _Events) -> Iterator[Score]:
    for name, event in events:
        if name == "gen_ai.evaluation.result":
            value = pick(event, "gen_ai.evaluation.score.value", "gen_ai.evaluation.score.label")
            yield Score(span.trace, str(event.get("gen_ai.evaluation.name")), value, by_model=True)
    for match in filter(None, map(_FEEDBACK.fullmatch, tags)):
        name, start = match[0], match[1]
        value, judge = pick(tags, f"{start}.score", f"{start}.label"), tags.get(f"{start}.annotator_kind")
        comment = tags.get(f"{start}.explanation") if judge == "HUMAN" else None
        judged = None if start.startswith("trace") else span.id
        yield Score(span.trace, str(tags[name]), value, judged, comment, by_model=judge not in ("HUMAN", "CODE"))


def _span(record: RawRecord, tags: dict[str, Any], events: _Events, fields: Fields) -> Span:
    for name, event in events:
        tags = event | tags if name.startswith(("gen_ai.client.inference", "gen_ai.content")) else tags
    name = str(record.first("name") or "")
    kind = kind_of(tags, name)
    # The messages of a tool's span only repeat its call and result, which the model's spans already have.
    inputs, outputs = (None, None) if kind == "tool" else _messages(tags, events)
    given, returned = pick(tags, *ARGUMENTS) or inputs or pick(tags, *_PLAIN_INPUTS), pick(tags, *RESULTS)
    if returned is None:
        returned = outputs or pick(tags, *_PLAIN_OUTPUTS)
    if kind == "model":  # ADK writes {} where it may not record content.
        given, returned = (
            given or decode_json(tags.get(_ADK[0])) or None,
            returned or decode_json(tags.get(_ADK[1])) or None,
        )
    conversation = as_text(pick(tags, *CONVERSATIONS)) or None
    usage = tags.get("llm.token_count.total") or {key: tags.get(f"gen_ai.usage.{key}") for key in _USAGE}
    trace, own = _hex(record.first("traceId")), _hex(record.first("spanId"))
    if not trace or not own:
        raise KeyError("spanId" if trace else "traceId")
    return Span(
        trace=trace,
        id=own,
        parent=_hex(record.first("parentSpanId")),
        kind=kind,
        name=name_of(tags, name),
        start=parse_time(record.first("startTimeUnixNano")),
        end=parse_time(record.first("endTimeUnixNano")),
        input=given,
        output=returned,
        error=_error(record.first("status") or {}, tags, events),
        call_id=call_id_of(tags),
        instructions=text_of(decode_json(tags.get("gen_ai.system_instructions"))),
        tokens=tokens_in(usage),
        model=model_name(pick(tags, *_MODELS)),
        cost=dollars(pick(tags, "llm.cost.total", "gen_ai.usage.cost", "operation.cost")),
        conversation=RawRecord(tags).name(fields.id) if fields.id else conversation,
        group=RawRecord(tags).name(fields.group) if fields.group else conversation,
        user=as_text(pick(tags, "user.id", "enduser.id", "langfuse.user.id")) or None,
    )


def _messages(tags: dict[str, Any], events: _Events) -> tuple[Any, Any]:
    """Returns the input messages and the output messages of a span."""
    inputs, outputs = _event_messages(events)
    return (
        tags.get("gen_ai.input.messages") or _indexed(tags, "llm.input_messages.", "gen_ai.prompt.") or inputs,
        tags.get("gen_ai.output.messages") or _indexed(tags, "llm.output_messages.", "gen_ai.completion.") or outputs,
    )


def _error(status: dict[str, Any], tags: dict[str, Any], events: _Events) -> str | None:
    """A failed span may show it by its status, by `error.type` or only by an exception event."""
    code = str(status.get("code")).upper().removeprefix("STATUS_CODE_")
    raised = [event for name, event in events if name.endswith("exception")]
    if code not in ("2", "ERROR") and not tags.get("error.type") and (not raised or code in ("1", "OK")):
        return None
    last = raised[-1] if raised else {}
    return as_text(last.get("exception.message") or status.get("message") or last.get("exception.type"))


def _hex(value: Any) -> str | None:
    """Collectors write ids in hexadecimal, while Tempo and protobuf's own encoder use base64."""
    if value and not _HEX.fullmatch(value) and len(value) in (12, 24):
        value = base64.b64decode(value).hex()
    return value.lower() if value and value.strip("0") else None


def _attributes(holder: dict[str, Any], key: str = "attributes") -> dict[str, Any]:
    return {pair["key"]: _value(pair.get("value") or {}) for pair in holder.get(key) or ()}


def _value(wrapped: dict[str, Any]) -> Any:
    for kind, value in wrapped.items():
        if kind.startswith("array"):
            return [_value(item) for item in value.get("values") or ()]
        if kind.startswith("kvlist"):
            return _attributes(value, "values")
        return int(value) if kind.startswith("int") and number(value) is not None else value
    return None


def _indexed(tags: dict[str, Any], *prefixes: str) -> list[Any]:
    """The messages that attributes such as `llm.input_messages.0.message.role` spell out."""
    root: dict[str, Any] = {}
    for key, value in tags.items():
        if key.startswith(prefixes) and key.split(".")[2].isdigit():
            key = key.replace(".contents.", ".parts.").replace("function_call_", "function_call.")
            *path, last = (part.removesuffix("_json") for part in key.split(".")[2:] if part not in _FILLER)
            node = root
            for part in path:
                node = node.setdefault(part, {})
            node[last] = value
    return _listed(root) or []


def _listed(node: Any) -> Any:
    if not isinstance(node, dict):
        return node
    if node and all(key.isdigit() for key in node):
        return [_listed(node[key]) for key in sorted(node, key=int)]
    return {key: _listed(value) for key, value in node.items()}


def _event_messages(events: _Events) -> tuple[list[Any], list[Any]]:
    """Returns input and output messages from events, where the conventions kept them before version 1.37."""
    inputs, outputs = [], []
    for name, event in events:
        body = decode_json(event.get("gen_ai.event.content")) or event
        if match := _MESSAGE_EVENT.fullmatch(name):
            inputs.append({**body, "role": match[1], "content": _blocks(body.get("content"))})
        elif name == "gen_ai.choice":
            message = decode_json(body.get("message"))
            outputs.append({"role": "assistant"} | (message if isinstance(message, dict) else {"content": message}))
    return inputs, outputs


def _blocks(content: Any) -> Any:
    """An attribute cannot hold a list of objects, so a message's blocks are written as JSON."""
    found = decode_json(content)
    is_blocks = isinstance(found, list) and any(dig(block, key) for block in found for key in _BLOCK_KEYS)
    return found if is_blocks else content
