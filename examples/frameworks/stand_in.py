"""A scripted stand-in for a model, on loopback. It speaks chat completions, Responses and Anthropic's Messages.

It refunds at once, and loads the order after that has failed. If its task comes with a lesson that names
`load_order`, it loads first. So it shows the mechanics, and proves nothing about learning.
"""

import json
import re
import threading
from dataclasses import dataclass
from http.server import BaseHTTPRequestHandler, ThreadingHTTPServer


@dataclass
class Request:
    body: dict
    turns: list[tuple[str, str]]
    """Each is a "system", "user", "assistant", "call" or "result", with its text."""

    @property
    def task(self):
        return next(text for role, text in reversed(self.turns) if role == "user")

    @property
    def since_task(self):
        return self.turns[max(at for at, (role, _) in enumerate(self.turns) if role == "user") + 1 :]


def refunder(request):
    """Gives a list of calls, or the answer."""
    order = {"order": int(re.findall(r"\d+", re.sub("<lessonbook>.*</lessonbook>", "", request.task, flags=re.S))[-1])}
    calls = [text for role, text in request.since_task if role == "call"]
    if "load_order" not in calls:
        return [("load_order" if calls or "load_order" in request.task else "refund", order)]
    return [("refund", order)] if calls[-1] == "load_order" else "It is refunded."


class StandIn(ThreadingHTTPServer):
    daemon_threads = True
    request_queue_size = 64

    def __init__(self, script=refunder):
        super().__init__(("127.0.0.1", 0), _Handler)
        self.script, self.requests, self.kept = script, [], {}
        self.url = f"http://127.0.0.1:{self.server_port}"
        threading.Thread(target=self.serve_forever, args=(0.01,), daemon=True).start()


class _Handler(BaseHTTPRequestHandler):
    disable_nagle_algorithm = True

    def do_POST(self):
        body = json.loads(self.rfile.read(int(self.headers["Content-Length"])))
        given = body.get("messages") or body["input"]
        given = [{"role": "user", "content": given}] if isinstance(given, str) else given
        messages = self.server.kept.get(body.get("previous_response_id"), []) + given
        try:
            system = _text(body.get("system") or body.get("instructions"))
            request = Request(body, [("system", system)] * bool(system) + _turns(messages))
            self.server.requests.append(request)
            answer = self.server.script(request)
        except ValueError as error:
            return self._send(400, "application/json", json.dumps({"error": {"message": str(error)}}))
        done = sum(role == "call" for role, _ in request.turns)
        text, calls = (answer, []) if isinstance(answer, str) else ("", answer)
        calls = [(f"call_{done + at}", name, arguments) for at, (name, arguments) in enumerate(calls)]
        id = f"resp_{len(self.server.requests)}_{threading.get_ident()}"
        reply, events = shape_for(self.path)(text, calls, id)
        self.server.kept[id] = messages + reply.get("output", [])
        if not body.get("stream"):
            return self._send(200, "application/json", json.dumps(reply))
        lines = (f"event: {event['type']}\n" if "type" in event else "" for event in events)
        stream = "".join(f"{line}data: {json.dumps(event)}\n\n" for line, event in zip(lines, events, strict=True))
        return self._send(200, "text/event-stream", stream)

    def _send(self, status, kind, text):
        self.send_response(status)
        self.send_header("Content-Type", kind)
        self.send_header("Content-Length", str(len(text)))
        self.end_headers()
        self.wfile.write(text.encode())

    def log_message(self, *_):
        pass


def shape_for(path):
    """The function that makes a reply, and the events of its stream, for this API."""
    return _responses if "responses" in path else _chat if "chat" in path else _messages


def _text(content):
    return "\n".join(block.get("text", "") for block in content) if isinstance(content, list) else content or ""


def _turns(messages):
    """Refuses, as providers do, a call without its result and a result without its call."""
    turns, waiting = [], set()
    for message in messages:
        blocks = message["content"] if isinstance(message.get("content"), list) else []
        for part in [message, *blocks, *(message.get("tool_calls") or [])]:
            if part.get("type") in ("function", "function_call", "tool_use"):
                waiting.add(part.get("call_id") or part["id"])
                turns.append(("call", part.get("function", part)["name"]))
            elif id := part.get("tool_call_id") or part.get("tool_use_id") or part.get("call_id"):
                if id not in waiting:
                    raise ValueError(f"no call has the id {id}")
                waiting.remove(id)
                turns.append(("result", _text(part.get("content") or part.get("output"))))
            elif "role" in part and (text := _text(part.get("content")).strip()):
                if waiting:
                    raise ValueError(f"{min(waiting)} has no result")
                turns.append((part["role"], text))
    return turns


def _halves(text):
    return [text[: len(text) // 2], text[len(text) // 2 :]] if text else []


def _chat(text, calls, id):
    head = {"id": id, "created": 1, "model": "stand-in"}
    usage = {"usage": {"prompt_tokens": 7, "completion_tokens": 3, "total_tokens": 10}}
    end = {"index": 0, "finish_reason": "tool_calls" if calls else "stop"}
    listed, deltas = [], [{"role": "assistant"}, *({"content": half} for half in _halves(text))]
    for at, (call, name, arguments) in enumerate(calls):
        listed.append({"id": call, "type": "function", "function": {"name": name, "arguments": json.dumps(arguments)}})
        pieces = [listed[-1] | {"function": {"name": name, "arguments": ""}}]
        pieces += [{"function": {"arguments": half}} for half in _halves(json.dumps(arguments))]
        deltas += [{"tool_calls": [{"index": at, **piece}]} for piece in pieces]
    message = {"role": "assistant", "content": text or None} | ({"tool_calls": listed} if calls else {})
    chunks = [{"choices": [{"index": 0, "delta": delta}]} for delta in deltas]
    chunks += [{"choices": [end | {"delta": {}}]}, {"choices": []} | usage]
    reply = head | usage | {"object": "chat.completion", "choices": [end | {"message": message}]}
    return reply, [head | {"object": "chat.completion.chunk"} | chunk for chunk in chunks]


def _responses(text, calls, id):
    content = [{"type": "output_text", "text": text, "annotations": []}]
    output = [
        {"type": "function_call", "id": f"fc_{call}", "call_id": call, "name": name, "arguments": json.dumps(arguments)}
        for call, name, arguments in calls
    ] or [{"type": "message", "id": f"msg_{id}", "role": "assistant", "status": "completed", "content": content}]
    usage = {"input_tokens": 7, "output_tokens": 3, "total_tokens": 10}
    head = {"id": id, "object": "response", "created_at": 1, "model": "stand-in", "output": []}
    reply = head | {"status": "completed", "output": output, "usage": usage}
    events = [{"type": "response.created", "response": head}, {"type": "response.completed", "response": reply}]
    return reply, [event | {"sequence_number": at} for at, event in enumerate(events)]


def _messages(text, calls, id):
    content = [{"type": "tool_use", "id": call, "name": name, "input": arguments} for call, name, arguments in calls]
    content = content or [{"type": "text", "text": text}]
    end = {"stop_reason": "tool_use" if calls else "end_turn"}
    head = {"id": id, "type": "message", "role": "assistant", "model": "stand-in", "content": []}
    events = [{"type": "message_start", "message": head | {"usage": {"input_tokens": 7, "output_tokens": 1}}}]
    for at, block in enumerate(content):
        empty = block | ({"input": {}} if calls else {"text": ""})
        events.append({"type": "content_block_start", "index": at, "content_block": empty})
        for half in _halves(json.dumps(block["input"]) if calls else text):
            delta = (
                {"type": "input_json_delta", "partial_json": half} if calls else {"type": "text_delta", "text": half}
            )
            events.append({"type": "content_block_delta", "index": at, "delta": delta})
        events.append({"type": "content_block_stop", "index": at})
    events += [{"type": "message_delta", "delta": end, "usage": {"output_tokens": 3}}, {"type": "message_stop"}]
    return head | end | {"content": content, "usage": {"input_tokens": 7, "output_tokens": 3}}, events
