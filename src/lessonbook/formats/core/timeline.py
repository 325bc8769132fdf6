"""Orders the turns and calls of a trace, and counts each call once.

Each request repeats the history, and a call may also have a span of its own.
"""

import re
from collections import Counter, defaultdict
from typing import Any, NamedTuple

from lessonbook.formats.core.conversations import Mark
from lessonbook.formats.core.dialects import is_reply
from lessonbook.formats.core.fields import content_hash
from lessonbook.formats.core.messages import Conversation, step_outcome
from lessonbook.formats.core.usage import Usage
from lessonbook.records import as_text

_STEP_FIELDS = ("tool", "arguments", "result", "error")
_CODE = re.compile(r"[\w.]*")
"""An error such as TOOL_ERROR only flags the failure. Its message is in the result that the model got."""


class ToolCall(NamedTuple):
    """What the span of a tool says."""

    at: int
    id: str | None
    name: str
    arguments: Any
    outcome: dict[str, Any]


class Timeline:
    def __init__(self) -> None:
        self.tools: list[ToolCall] = []
        self.earlier_messages: list[str] = []
        """What the user said in earlier turns, going by the first request."""
        self.follows = False
        self.repeated: int | None = None
        """If the first request resumes a turn, the number of calls that it shows of that turn."""
        self._first: list[Any] = []
        self._last: list[Any] = []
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
        self._last = [] if whole else [*inputs, *outputs]
        if not self._openings and not whole:
            self._first, self.follows = inputs, history.answered
            self.earlier_messages = [history.task or "", *(turn["text"] for turn in asked)][:-1]
            self.repeated = len(history.steps) - earlier or (0 if history.orphan_results else None)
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

    def charge(self, at: int, usage: Usage) -> None:
        """Counts a request. The calls that follow it, up to the next, are its reply's."""
        self._events.append((at - 0.1, {"usage": usage}))

    def called(self) -> set[str]:
        return {event["tool"] for _, event in self._events if "tool" in event}

    def marks(self) -> tuple[list[Mark], Mark | None]:
        """Those of the history that the trace began with, and of the one that it left. See `LoggedPart`."""
        first = _up_to_reply(self._first)
        # The request before may be missing, and then the turn's calls would count again in a run of their own.
        earlier = _up_to_reply(first[: _start_of_last_reply(first)]) if (self.repeated or 0) > 1 else []
        return list(filter(None, map(_mark, (first, earlier)))), _mark(_up_to_reply(self._last))

    def task(self) -> str | None:
        """The first prompt, or the question itself where that prompt is a template around it."""
        first = self._prompts[0] if self._prompts else None
        inside = (text for text in self._openings[1:] if first and first == self._openings[0] and text != first)
        return next((text for text in inside if text.strip() and text.strip().splitlines()[-1] in (first or "")), first)

    def conversation(self, task: str | None) -> Conversation:
        self._join_tools()
        conversation = Conversation()
        conversation.task, conversation.instructions = task or "", self._instructions
        usage, since = Usage(), 0
        for _, event in sorted(self._events, key=lambda event: event[0]):
            if "usage" in event:
                conversation.charge(usage, since)
                usage, since = event["usage"], len(conversation.steps)
            elif "role" in event:
                conversation.say(event["role"], event["text"])
            elif event["tool"].startswith("final_result") and event.get("error") is None:
                conversation.output = as_text(event["arguments"])  # pydantic-ai gives a structured answer as a call.
            else:
                conversation.steps.append({name: event.get(name) for name in _STEP_FIELDS})
                conversation.call_ids.append(event.get("id"))
        conversation.charge(usage, since)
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
        last: dict[str, Any] = next((event for _, event in reversed(self._events) if "usage" not in event), {})
        if "tool" in last and "result" not in last:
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
        # Some frameworks number the calls in messages anew, so an id counts only if both sides have it.
        spanned = {call.id for call in self.tools} - {None}
        for at, key, name, arguments, outcome in self.tools:
            name = self._by_id[key]["tool"] if key and key in self._by_id else _called_name(name, waiting)
            candidates = waiting[name][:64]
            step = next((step for step in candidates if key and step["id"] == key), None)
            candidates = [step for step in candidates if not (key and step["id"] in spanned)]
            step = step or next((step for step in candidates if step.get("arguments") == arguments), None)
            if step := step or next(iter(candidates), None):
                waiting[name].pop(next(index for index, candidate in enumerate(waiting[name]) if candidate is step))
            else:
                self._events.append((at, step := {"tool": name}))
            step["arguments"] = arguments if step.get("arguments") is None else step["arguments"]
            if is_flag(outcome["error"]) and (told := step.get("error") or step.get("result")):
                outcome = step_outcome(told, True)
            if outcome["error"] or (step.get("error") is None and outcome != {"result": None, "error": None}):
                step.update(outcome)


def is_flag(error: str | None) -> bool:
    return error is not None and bool(_CODE.fullmatch(error))


def _called_name(name: str, called: dict[str, Any]) -> str:
    """A span may put a word before its tool's name, as in `tool.refund`."""
    last = re.split(r"[\s.:/]", name)[-1]
    return last if not called.get(name) and called.get(last) else name


def _up_to_reply(messages: list[Any]) -> list[Any]:
    return messages[: next((at for at in range(len(messages), 0, -1) if is_reply(messages[at - 1])), 0)]


def _start_of_last_reply(messages: list[Any]) -> int:
    """A reply may take several items."""
    return next((at for at in range(len(messages), 0, -1) if not is_reply(messages[at - 1])), 0)


def _mark(messages: list[Any]) -> Mark | None:
    history = Conversation(messages)
    if not history.answered:
        return None
    asked = [turn for turn in history.turns if turn["role"] == "user"]
    # Many chats resend only the words of a turn that has ended.
    has_ended = bool(history.turns) and history.turns[-1]["after"] == len(history.steps)
    under_way = history.steps[asked[-1]["after"] if asked else 0 :]
    reply = (
        (history.output or "").strip() if has_ended else [(step["tool"], step.get("arguments")) for step in under_way]
    )
    words = [history.task, [turn["text"] for turn in asked], reply]
    return Mark(content_hash(words), content_hash([history.call_ids, history.steps]))
