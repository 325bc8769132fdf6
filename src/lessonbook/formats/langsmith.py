"""LangSmith runs and feedback, as its API and SDK list them or as the SDK sends them."""

from collections.abc import Iterable, Iterator
from typing import Any

from lessonbook.formats.core.fields import USERS, RawRecord, decode_json, dig, tokens_in
from lessonbook.formats.core.messages import Conversation, reply_in
from lessonbook.formats.core.reader import TraceReader
from lessonbook.formats.core.scores import Score
from lessonbook.formats.core.spans import Span
from lessonbook.formats.core.times import parse_time
from lessonbook.formats.core.usage import dollars, model_name
from lessonbook.records import as_text
from lessonbook.text.tool_errors import is_no_error

_KINDS: dict[str, Any] = {"llm": "model", "tool": "tool"}
_THREADS = ("extra.thread_id", "extra.session_id", "extra.conversation_id")


class LangSmith(TraceReader):
    def accepts(self, record: RawRecord) -> bool:
        return record.has("run_type", "dotted_order") or _is_feedback(record)

    def parts(self, record: RawRecord) -> Iterable[Span | Score]:
        return [_feedback(record)] if _is_feedback(record) else self._parts(record, None)

    def _parts(self, run: RawRecord, outer: Span | None) -> Iterator[Span | Score]:
        own = str(run.keys["id"] if run.has("id") else run.keys["runid"])
        parent = run.name("parent_run_id") or (outer.id if outer else None)
        root = str(run.first("dotted_order") or "").partition(".")[0].partition("Z")[2]
        trace = run.name("trace_id") or root or (outer and outer.trace) or parent or own
        outputs, error = decode_json(run.first("outputs")), run.first("error")
        error = None if is_no_error(error) else error
        kind = _KINDS.get(str(run.first("run_type")).lower(), "agent" if run.has("run_type") and not parent else None)
        usage = run.first("total_tokens") or dig(outputs, "usage") or dig(outputs, "usage_metadata")
        fields = self.log.fields
        span = Span(
            trace=trace,
            id=own,
            parent=parent,
            kind=kind,
            name=run.name("name") or "",
            start=parse_time(run.first("start_time")),
            end=parse_time(run.first("end_time")),
            input=decode_json(run.first("inputs")),
            output=outputs,
            error=as_text(error) if error or run.keys.get("status") == "error" else None,
            call_id=as_text(dig(outputs, "call_id")) or None,
            tokens=tokens_in(usage) or (0 if kind == "tool" else Conversation(reply_in(outputs)).tokens),
            model=model_name(run.first("extra.ls_model_name", "extra.invocation_params.model")),
            cost=dollars(run.first("total_cost")),
            conversation=run.name(fields.id) if fields.id else run.name(*_THREADS),
            group=run.name(fields.group) if fields.group else run.name("reference_example_id", *_THREADS),
            user=run.name(*USERS),
        )
        yield span
        for name, stats in (decode_json(run.first("feedback_stats")) or {}).items():
            value = stats.get("avg") if stats.get("avg") is not None else next(iter(stats.get("values") or ()), None)
            yield Score(trace, name, value, own)
        for child in decode_json(run.first("child_runs")) or ():
            yield from self._parts(RawRecord(child), span)


def _is_feedback(record: RawRecord) -> bool:
    return record.has("run_id") and record.has("key") and record.has("score", "value", "comment")


def _feedback(record: RawRecord) -> Score:
    run = str(record.keys["runid"])
    trace = record.name("trace_id") or run
    by_model = record.first("feedback_source.type") in ("model", "auto_eval", "evaluator")
    name, value = record.name("key") or "", record.first("score", "value")
    return Score(trace, name, value, None if run == trace else run, record.first("comment"), by_model)
