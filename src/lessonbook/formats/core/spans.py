"""Rebuilds a run from the spans of a trace, whichever tool recorded them."""

import ast
from collections import Counter, defaultdict
from collections.abc import Iterator
from dataclasses import dataclass, field
from datetime import datetime
from typing import Any, Literal

from lessonbook.formats.core.dialects import is_message
from lessonbook.formats.core.fields import OUTPUTS, TASKS, Named, parsed
from lessonbook.formats.core.messages import Conversation, reply_in, settled, text_of, tool_reply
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
    whole: bool = False
    """Whether the record that held it also held the rest of its trace."""
    children: list["Span"] = field(default_factory=list)

    def below(self, *, into_tools: bool = False) -> Iterator["Span"]:
        """The spans inside this one, the outer ones first. What a tool does inside is its own affair."""
        queue = list(self.children)
        for span in queue:
            yield span
            if into_tools or span.kind != "tool":
                queue += span.children


def tree(spans: list[Span]) -> Span:
    """A span that holds all these, each under its parent."""
    top, by_id = Span(spans[0].trace, ""), {span.id: span for span in spans}
    for span in _in_order(spans):
        by_id.get(span.parent or "", top).children.append(span)
    return top


def separate_agents(top: Span) -> list[Span]:
    """The agents' spans, if a span that has no task of its own merely holds several that each have one."""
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
    tasks = {retell(Span(top.trace, "", children=[agent]))[0].task for agent in agents}
    return _in_order(agents) if len(tasks) > 1 and all(tasks) else []  # A handoff passes one task on.


def retell(top: Span) -> tuple[Conversation, dict[str, Any]]:
    """The conversation in the spans below this one, and what else they say of the run."""
    spans = list(top.below())
    # Wrappers repeat the request of the span inside them.
    models = [span for span in spans if span.kind == "model" and not any(map(_is_request, span.children))]
    roots, working = set(top.children), set[Span]()
    for span in reversed(spans):
        if span.kind == "agent" or any(inner.kind or inner in working for inner in span.children):
            working.add(span)
    outer = [span for span in spans if span.kind != "tool" and (span in roots or span in working)]
    requests = {span: told for span in models if any(told := (_heard(span), _said(span)))}
    if not requests and (speaker := next(filter(_said, outer), None)):
        requests = {speaker: (_heard(speaker), _said(speaker))}
    timeline = _Timeline()
    for at, span in enumerate(_in_order(spans)):
        if span in requests:
            timeline.request(at, *requests[span])
        elif span.kind == "tool":
            timeline.tools.append((at, span))
    entry = next((span for span in outer if span.kind != "model" or span.children if _task(span.input)), None)
    talk = timeline.conversation((entry and _task(entry.input)) or timeline.task())
    talk.say("system", next(filter(None, (span.instructions for span in outer + models)), ""))
    talk.output = (entry and _answer(entry.output)) or talk.output
    error = next((span.error for span in outer if span.error is not None and span in roots), None)
    return talk, timing(time for span in spans for time in (span.start, span.end)) | {
        "error": error,
        "success": None if error is None else False,
        "tokens": sum(span.tokens for span in models) or None,
    }


class _Timeline:
    """Each request repeats the history, and each call may also have a span. This counts every call once."""

    def __init__(self) -> None:
        self.tools: list[tuple[int, Span]] = []
        self._events: list[tuple[float, dict[str, Any]]] = []
        self._calls: dict[tuple[str | None, str], list[dict[str, Any]]] = defaultdict(list)
        self._by_id: dict[str | None, dict[str, Any]] = {}
        self._prompts: list[str] = []
        self._openings: list[str] = []
        self._instructions: list[str] = []

    def request(self, at: int, heard: list[Any], said: list[Any]) -> None:
        whole = Conversation(said).task is not None  # A graph's output repeats its input.
        history, reply = Conversation(said if whole else heard), Conversation()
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
        for message in () if whole else said:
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
        talk = Conversation()
        talk.task, talk.instructions = task or "", self._instructions
        for _, event in sorted(self._events, key=lambda event: event[0]):
            if "role" in event:
                talk.say(event["role"], event["text"])
            elif event["tool"].startswith("final_result") and event.get("error") is None:
                talk.output = as_text(event["arguments"])  # pydantic-ai gives a structured answer as a call.
            else:
                talk.steps.append({name: event.get(name) for name in ("tool", "arguments", "result", "error")})
        talk.task = task
        return talk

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
        for key, outcome in history.unasked.items():
            if key in self._by_id:
                self._by_id[key].update(outcome | self._by_id[key])

    def _observe(self, text: str) -> None:
        """Agents in the ReAct style give a tool's result to the model as a user's message."""
        if self._events and "tool" in (last := self._events[-1][1]) and "result" not in last:
            last.update(settled(text))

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
            rivals = waiting[name][:64]
            step = next((step for step in rivals if key and step["id"] == key), None)
            rivals = [step for step in rivals if not (key and step["id"])]
            step = step or next((step for step in rivals if step.get("arguments") == arguments), None)
            if step := step or next(iter(rivals), None):
                waiting[name].pop(next(index for index, rival in enumerate(waiting[name]) if rival is step))
            else:
                self._events.append((at, step := {"tool": name}))
            step["arguments"] = arguments if step.get("arguments") is None else step["arguments"]
            if outcome["error"] == "" and step.get("result"):  # The span has the flag and the model got the words.
                outcome = settled(step["result"], True)
            if outcome["error"] or (step.get("error") is None and outcome != {"result": None, "error": None}):
                step.update(outcome)


def _in_order(spans: list[Span]) -> list[Span]:
    return sorted(spans, key=lambda span: span.start.timestamp() if span.start else 0)


def _is_request(span: Span) -> bool:
    return span.kind == "model" and (span.input is not None or span.output is not None or span.tokens > 0)


def _heard(span: Span) -> list[Any]:
    return _messages(span.input) or ([{"role": "user", "content": task}] if (task := _task(span.input)) else [])


def _said(span: Span) -> list[Any]:
    plain = span.kind == "model" and isinstance(span.output, str)
    return reply_in(span.output) or ([{"role": "assistant", "content": span.output}] if plain else [])


def _messages(value: Any) -> list[Any]:
    value = parsed(value)
    if isinstance(value, dict) and not is_message(value):
        system = value.get("system") or value.get("instructions")
        inner = _messages(Named(value).first("messages", "input", "contents", "prompt"))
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
    if messages := _messages(value := parsed(value)):
        talk = Conversation(messages)
        return next((turn["text"] for turn in reversed(talk.turns) if turn["role"] == "user"), talk.task)
    if isinstance(value, dict):
        value = Named(value).first(*TASKS, "message", "messages", "text", "args.0")
    return value if isinstance(value, str) and value.strip() else None


def _answer(value: Any) -> str | None:
    if messages := reply_in(value := parsed(value)):
        return Conversation([{"role": "user", "content": "?"}, *messages]).output
    return text_of(Named(value).first(*OUTPUTS) if isinstance(value, dict) else value) or None


def _arguments(value: Any) -> Any:
    value = parsed(value)
    if isinstance(value, dict) and value.keys() == {"input"} and str(value["input"]).startswith("{"):
        value = parsed(value["input"])
    if isinstance(value, str) and value.startswith("{'") and len(value) < 100_000:
        try:  # LangChain logs a tool's input as Python prints it.
            return parsed(as_text(ast.literal_eval(value)))
        except (ValueError, SyntaxError, TypeError, MemoryError, RecursionError):
            return value
    return value


def _outcome(span: Span) -> tuple[str | None, dict[str, Any]]:
    """The id of the call that a tool's span answers, and its result or error."""
    output = parsed(span.output)
    if isinstance(output, dict) and "output" in output and output.keys() <= {"output", "call_id"}:
        span.output = output = output["output"]
    key, outcome = tool_reply(output) or (None, settled(span.output))
    if span.error is not None:
        words = span.error.partition("Traceback (most recent call last)")[0].strip() or span.error
        outcome = settled(words or outcome["error"] or outcome["result"], True)
    return span.call_id or key, outcome
