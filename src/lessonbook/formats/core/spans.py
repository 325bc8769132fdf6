"""Rebuilds a run from the spans of a trace, whichever tool recorded them."""

import ast
from collections import Counter, defaultdict
from collections.abc import Iterator
from dataclasses import dataclass, field
from datetime import datetime
from typing import Any, Literal

from lessonbook.formats.core.dialects import is_message
from lessonbook.formats.core.fields import OUTPUTS, TASKS, RawRecord, decode_json
from lessonbook.formats.core.messages import Conversation, reply_in, step_outcome, text_of, tool_reply
from lessonbook.formats.core.times import timing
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
    tasks = {rebuild_conversation(Span(top.trace, "", children=[agent]))[0].task for agent in agents}
    return _in_order(agents) if len(tasks) > 1 and all(tasks) else []  # A handoff passes one task on.


def rebuild_conversation(top: Span) -> tuple[Conversation, dict[str, Any]]:
    """Rebuilds the conversation from the spans below `top`. Also returns the run's timing, error and tokens."""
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
    timeline = _Timeline()
    for at, span in enumerate(_in_order(spans)):
        if span in requests:
            timeline.request(at, *requests[span])
        elif span.kind == "tool":
            timeline.tools.append((at, span))
    entry = next((span for span in outer if span.kind != "model" or span.children if _task(span.input)), None)
    conversation = timeline.conversation((entry and _task(entry.input)) or timeline.task())
    conversation.say("system", next(filter(None, (span.instructions for span in outer + models)), ""))
    conversation.output = (entry and _answer(entry.output)) or conversation.output
    error = next((span.error for span in outer if span.error is not None and span in roots), None)
    return conversation, timing(time for span in spans for time in (span.start, span.end)) | {
        "error": error,
        "success": None if error is None else False,
        "tokens": sum(span.tokens for span in models) or None,
    }


class _Timeline:
    """Orders the turns and calls of a trace, and counts each call once.

    Each request repeats the history, and a call may also have a span of its own.
    """

    def __init__(self) -> None:
        self.tools: list[tuple[int, Span]] = []
        self._events: list[tuple[float, dict[str, Any]]] = []
        self._calls: dict[tuple[str | None, str], list[dict[str, Any]]] = defaultdict(list)
        self._by_id: dict[str | None, dict[str, Any]] = {}
        self._prompts: list[str] = []
        self._openings: list[str] = []
        self._instructions: list[str] = []

    def request(self, at: int, inputs: list[Any], outputs: list[Any]) -> None:
        whole = Conversation(outputs).task is not None  # A graph's output repeats its input.
        history, reply = Conversation(outputs if whole else inputs), Conversation()
        asked = [turn for turn in history.turns if turn["role"] == "user"]
        prompt = asked[-1]["text"] if asked else history.task
        # What came before the first request's last question belongs to earlier traces.
        earlier = asked[-1]["after"] if asked and not self._prompts else 0
        self._history(at - 0.5, history, earlier)
        if asked and self._prompts and asked[-1]["text"].startswith("Observation:"):
            self._observe(asked[-1]["text"].removeprefix("Observation:").strip())
        elif prompt and prompt not in self._prompts[-64:]:
            self._events += [(at - 0.25, {"role": "user", "text": prompt})] if self._prompts and asked else []
            self._prompts.append(prompt)
        self._openings.append(history.task or "")
        self._instructions = self._instructions or history.instructions
        reply.task = ""
        for message in () if whole else outputs:
            reply.add(message)
        if text := history.output if whole else reply.output:
            self._events.append((at, {"role": "assistant", "text": text}))
        for key, step in zip(reply.call_ids, reply.steps, strict=True):
            self._add(at, key, step)

    def task(self) -> str | None:
        """The first prompt, or the question itself where that prompt is a template around it."""
        first = self._prompts[0] if self._prompts else None
        inside = (text for text in self._openings[1:] if first and first == self._openings[0] and text != first)
        return next((text for text in inside if text.strip() and text.strip().splitlines()[-1] in (first or "")), first)

    def conversation(self, task: str | None) -> Conversation:
        self._join_tools()
        conversation = Conversation()
        conversation.task, conversation.instructions = task or "", self._instructions
        for _, event in sorted(self._events, key=lambda event: event[0]):
            if "role" in event:
                conversation.say(event["role"], event["text"])
            elif event["tool"].startswith("final_result") and event.get("error") is None:
                conversation.output = as_text(event["arguments"])  # pydantic-ai gives a structured answer as a call.
            else:
                conversation.steps.append({name: event.get(name) for name in ("tool", "arguments", "result", "error")})
                conversation.call_ids.append(event.get("id"))
        conversation.task = task
        return conversation

    def _history(self, at: float, history: Conversation, earlier: int) -> None:
        seen: Counter[tuple[str | None, str]] = Counter()
        for index, (key, step) in enumerate(zip(history.call_ids, history.steps, strict=True)):
            known, nth = self._calls[key, step["tool"]], seen[key, step["tool"]]
            seen[key, step["tool"]] += 1
            if nth < len(known):
                known[nth].update(step | known[nth])
            elif index < earlier:
                known.append(step)
            else:
                self._add(at, key, step)
        for key, outcome in history.orphan_results.items():
            if key in self._by_id:
                self._by_id[key].update(outcome | self._by_id[key])

    def _observe(self, text: str) -> None:
        """Agents in the ReAct style give a tool's result to the model as a user's message."""
        if self._events and "tool" in (last := self._events[-1][1]) and "result" not in last:
            last.update(step_outcome(text))

    def _add(self, at: float, key: str | None, step: dict[str, Any]) -> None:
        self._calls[key, step["tool"]].append(step)
        self._by_id[key] = step
        step["id"] = key
        self._events.append((at, step))

    def _join_tools(self) -> None:
        waiting: dict[str, list[dict[str, Any]]] = defaultdict(list)
        for _, event in self._events:
            waiting[event.get("tool", "")].append(event)
        for at, span in self.tools:
            key, outcome = _outcome(span)
            arguments = _arguments(span.input)
            name = self._by_id[key]["tool"] if key and key in self._by_id else span.name
            candidates = waiting[name][:64]
            step = next((step for step in candidates if key and step["id"] == key), None)
            candidates = [step for step in candidates if not (key and step["id"])]
            step = step or next((step for step in candidates if step.get("arguments") == arguments), None)
            if step := step or next(iter(candidates), None):
                waiting[name].pop(next(index for index, candidate in enumerate(waiting[name]) if candidate is step))
            else:
                self._events.append((at, step := {"tool": name}))
            step["arguments"] = arguments if step.get("arguments") is None else step["arguments"]
            # The span only flags the failure. Its message is in the result that the model got.
            if outcome["error"] == "" and step.get("result"):
                outcome = step_outcome(step["result"], True)
            if outcome["error"] or (step.get("error") is None and outcome != {"result": None, "error": None}):
                step.update(outcome)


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
        value = RawRecord(value).first(*TASKS, "message", "messages", "text", "args.0")
    return value if isinstance(value, str) and value.strip() else None


def _answer(value: Any) -> str | None:
    if messages := reply_in(value := decode_json(value)):
        return Conversation([{"role": "user", "content": "?"}, *messages]).output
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
    key, outcome = tool_reply(output) or (None, step_outcome(span.output))
    if span.error is not None:
        words = span.error.partition("Traceback (most recent call last)")[0].strip() or span.error
        outcome = step_outcome(words or outcome["error"] or outcome["result"], True)
    return span.call_id or key, outcome
