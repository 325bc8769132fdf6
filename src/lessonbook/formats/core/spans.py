"""Rebuilds a run from the spans of a trace, whichever tool recorded them."""

import ast
from collections.abc import Iterator
from dataclasses import dataclass, field
from datetime import datetime
from typing import Any, Literal, NamedTuple

from lessonbook.formats.core.dialects import is_message
from lessonbook.formats.core.fields import OUTPUTS, TASKS, RawRecord, decode_json
from lessonbook.formats.core.messages import Conversation, reply_in, step_outcome, text_of, tool_reply
from lessonbook.formats.core.text_calls import refuse_unread_calls, with_text_calls
from lessonbook.formats.core.timeline import Timeline, ToolCall, is_flag
from lessonbook.formats.core.times import timing
from lessonbook.formats.core.usage import Usage
from lessonbook.records import as_text


@dataclass(eq=False)
class Span:
    trace: str
    id: str
    parent: str | None = None
    kind: Literal["model", "tool", "agent"] | None = None
    name: str = ""
    start: datetime | None = None
    end: datetime | None = None
    input: Any = None
    output: Any = None
    error: str | None = None
    call_id: str | None = None
    instructions: str = ""
    tokens: int = 0
    model: str | None = None
    cost: float | None = None
    conversation: str | None = None
    group: str | None = None
    user: str | None = None
    children: list[Span] = field(default_factory=list)

    def below(self, *, into_tools: bool = False) -> Iterator[Span]:
        """Yields the descendants, breadth first. Those inside a tool's span are skipped unless `into_tools`."""
        queue = list(self.children)
        for span in queue:
            yield span
            if into_tools or span.kind != "tool":
                queue += span.children


class Rebuilt(NamedTuple):
    conversation: Conversation
    details: dict[str, Any]
    """The run's timing and error."""
    timeline: Timeline
    has_content: bool
    """False if the instrumentation left out the messages, or the arguments and results."""


def tree(spans: list[Span]) -> Span:
    """Links each span to its parent, and returns an artificial root above them all."""
    top, by_id = Span(spans[0].trace, ""), {span.id: span for span in spans}
    for span in _in_order(spans):
        by_id.get(span.parent or "", top).children.append(span)
    return top


def separate_agents(top: Span) -> list[Span]:
    """Returns the agent spans if the trace only wraps several agents with tasks of their own, and otherwise []."""
    agents, queue = [], list(top.children)
    for span in queue:
        if span.kind == "agent" and span.id != span.trace:
            agents.append(span)
        elif span.kind in ("model", "tool") or _task(span.input):
            return []
        else:
            queue += span.children
    if len(agents) < 2:
        return []
    tasks = {rebuild_conversation(Span(top.trace, "", children=[agent])).conversation.task for agent in agents}
    return _in_order(agents) if len(tasks) > 1 and all(tasks) else []  # A handoff passes one task on.


def rebuild_conversation(top: Span) -> Rebuilt:
    """Rebuilds the conversation from the spans below `top`."""
    spans = list(top.below())
    # Wrappers repeat the request of the span inside them.
    models = [span for span in spans if span.kind == "model" and not any(map(_is_request, span.children))]
    roots, working = set(top.children), set[Span]()
    for span in reversed(spans):
        if span.kind == "agent" or any(inner.kind or inner in working for inner in span.children):
            working.add(span)
    outer = [span for span in spans if span.kind != "tool" and (span in roots or span in working)]
    requests = {span: messages for span in models if any(messages := (_input_messages(span), _output_messages(span)))}
    if not requests and (answering := next(filter(_output_messages, outer), None)):
        requests = {answering: (_input_messages(answering), _output_messages(answering))}
    timeline = _timeline(spans, models, requests, working)
    if not timeline.tools and not timeline.called():
        requests = {span: (with_text_calls(given), with_text_calls(said)) for span, (given, said) in requests.items()}
        timeline = _timeline(spans, models, requests, working)
        for span, (_, said) in () if timeline.called() else requests.items():
            refuse_unread_calls(said if span.kind == "model" else [])
    entry = next((span for span in outer if span.kind != "model" or span.children if _task(span.input)), None)
    task = entry and _task(entry.input)
    # A node of a graph that is resumed may show only the conversation's first message.
    is_earlier = entry not in roots and task in timeline.earlier_messages
    conversation = timeline.conversation(timeline.task() if is_earlier or not task else task)
    conversation.say("system", next(filter(None, (span.instructions for span in outer + models)), ""))
    conversation.output = (entry and _answer(entry.output)) or conversation.output
    error = next((span.error for span in outer if span.error is not None and span in roots), None)
    details = timing(time for span in spans for time in (span.start, span.end))
    recorded = (step[name] is not None for step in conversation.steps for name in ("arguments", "result"))
    has_content = any(recorded) if conversation.steps else bool(requests) or not models
    return Rebuilt(
        conversation, details | {"error": error, "success": None if error is None else False}, timeline, has_content
    )


def _timeline(
    spans: list[Span], models: list[Span], requests: dict[Span, tuple[list[Any], list[Any]]], working: set[Span]
) -> Timeline:
    timeline, ordered, charged = Timeline(), list(enumerate(_in_order(spans))), set(models)
    for at, span in ordered:
        if span in requests:
            timeline.request(at, *requests[span])
        if span in charged:
            timeline.charge(at, Usage(span.model, span.tokens, span.cost))
    # A function that is traced by hand shows that it is a tool only by having the name of a call.
    named = set() if any(span.kind == "tool" for span in spans) else timeline.called()
    for at, span in ordered:
        if span.kind == "tool" or (span.kind is None and span.name in named and span not in working):
            key, outcome = _outcome(span)
            timeline.tools.append(ToolCall(at, key, span.name, _arguments(span.input), outcome))
    return timeline


def _in_order(spans: list[Span]) -> list[Span]:
    return sorted(spans, key=lambda span: span.start.timestamp() if span.start else 0)


def _is_request(span: Span) -> bool:
    return span.kind == "model" and (span.input is not None or span.output is not None or span.tokens > 0)


def _input_messages(span: Span) -> list[Any]:
    return _messages(span.input) or ([{"role": "user", "content": task}] if (task := _task(span.input)) else [])


def _output_messages(span: Span) -> list[Any]:
    plain = span.kind == "model" and isinstance(span.output, str)
    return reply_in(span.output) or ([{"role": "assistant", "content": span.output}] if plain else [])


def _messages(value: Any) -> list[Any]:
    value = decode_json(value)
    if isinstance(value, dict) and not is_message(value):
        system = value.get("system") or value.get("instructions")
        inner = _messages(RawRecord(value).first("messages", "input", "contents", "prompt"))
        return [{"role": "system", "content": system}, *inner] if system and inner else inner
    if isinstance(value, list) and len(value) == 2 and value[0] in ("user", "human"):
        return [{"role": "user", "content": value[1]}]
    if isinstance(value, list):
        return [message for item in value for message in _messages(item)]
    if not isinstance(value, dict):
        return []
    # Langfuse lists the definitions of tools among the messages.
    return [] if isinstance(value.get("content"), dict) and "function" in value["content"] else [value]


def _task(value: Any) -> str | None:
    if messages := _messages(value := decode_json(value)):
        conversation = Conversation(messages)
        return next(
            (turn["text"] for turn in reversed(conversation.turns) if turn["role"] == "user"), conversation.task
        )
    if isinstance(value, dict):
        value = RawRecord(value).first(*TASKS, "message", "messages", "text", "args.0", "new_message.parts.0.text")
    return value if isinstance(value, str) and value.strip() else None


def _answer(value: Any) -> str | None:
    if messages := reply_in(value := decode_json(value)):
        turns = Conversation([{"role": "user", "content": "?"}, *messages]).turns
        return next((turn["text"] for turn in turns[-1:] if turn["role"] == "assistant"), None)
    return text_of(RawRecord(value).first(*OUTPUTS) if isinstance(value, dict) else value) or None


def _arguments(value: Any) -> Any:
    value = decode_json(value)
    if isinstance(value, dict) and value.keys() == {"input"} and str(value["input"]).startswith("{"):
        value = decode_json(value["input"])
    if isinstance(value, str) and value.startswith("{'") and len(value) < 100_000:
        try:  # LangChain logs a tool's input as Python prints it.
            return decode_json(as_text(ast.literal_eval(value)))
        except ValueError, SyntaxError, TypeError, MemoryError, RecursionError:
            return value
    return value


def _outcome(span: Span) -> tuple[str | None, dict[str, Any]]:
    """The id of the call that a tool's span answers, and its result or error."""
    output = decode_json(span.output)
    if isinstance(output, dict) and "output" in output and output.keys() <= {"output", "call_id"}:
        span.output = output = output["output"]
    elif isinstance(output, dict) and "response" in output and output.get("name") == span.name:  # Gemini's shape.
        span.output = output = output["response"]
    key, outcome = tool_reply(output) or (None, step_outcome(span.output))
    if span.error is not None:
        words = span.error.partition("Traceback (most recent call last)")[0].strip() or span.error
        told = outcome["error"] or outcome["result"]
        outcome = step_outcome(told if told and is_flag(words) else words, True)
    return span.call_id or key, outcome
