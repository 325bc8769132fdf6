"""An OpenAI-compatible server on loopback, whose replies a test scripts.

    with MockLLM(lambda request: {"answer": 42}) as llm:
        book = Lessonbook(location, llm="mock", llm_url=llm.url)

The script returns text, anything else to be sent as JSON, or a `Reply`.
"""

import json
import threading
from collections.abc import Callable
from dataclasses import dataclass
from http.server import BaseHTTPRequestHandler, ThreadingHTTPServer


@dataclass
class Request:
    body: dict
    headers: dict

    @property
    def text(self):
        """Everything that the messages say."""
        contents = [message.get("content") or "" for message in self.body["messages"]]
        return "\n".join(content if isinstance(content, str) else json.dumps(content) for content in contents)

    @property
    def fields(self):
        """The top-level fields of the schema that the reply was asked to have."""
        return set(self.body.get("response_format", {}).get("json_schema", {}).get("schema", {}).get("properties", ()))

    @property
    def max_tokens(self):
        return self.body.get("max_tokens") or self.body["max_completion_tokens"]

    @property
    def tokens(self):
        return len(self.text) // 4


@dataclass
class Reply:
    content: object = ""
    status: int = 200
    finish_reason: str = "stop"
    tool: str | None = None
    """Sends the content as the arguments of a call of this tool."""
    delay: float = 0
    broken: bool = False
    """Hangs up halfway through the response."""
    headers: dict | None = None
    body: dict | None = None
    """Fields that replace those of the whole response."""


class MockLLM(ThreadingHTTPServer):
    daemon_threads = True

    def __init__(self, script: Callable[[Request], object]):
        super().__init__(("127.0.0.1", 0), _Handler)
        self.script = script
        self.requests: list[Request] = []
        self.called = threading.Event()
        self.closing = threading.Event()
        self.url = f"http://127.0.0.1:{self.server_port}/v1"

    def __enter__(self):
        threading.Thread(target=self.serve_forever, args=(0.01,), daemon=True).start()
        return self

    def __exit__(self, *_):
        self.closing.set()
        self.shutdown()
        self.server_close()


class _Handler(BaseHTTPRequestHandler):
    protocol_version = "HTTP/1.1"
    disable_nagle_algorithm = True

    def do_POST(self):
        body = json.loads(self.rfile.read(int(self.headers["Content-Length"])))
        request = Request(body, {name.lower(): value for name, value in self.headers.items()})
        self.server.requests.append(request)
        self.server.called.set()
        reply = self.server.script(request)
        reply = reply if isinstance(reply, Reply) else Reply(reply)
        self.server.closing.wait(reply.delay)
        payload = json.dumps(_response(request, reply) | (reply.body or {})).encode()
        self.close_connection |= reply.broken
        try:
            self.send_response(reply.status)
            self.send_header("Content-Type", "application/json")
            self.send_header("Content-Length", str(len(payload)))
            for name, value in (reply.headers or {}).items():
                self.send_header(name, value)
            self.end_headers()
            self.wfile.write(payload[: len(payload) // 2] if reply.broken else payload)
        except ConnectionError:
            self.close_connection = True  # The client gave up waiting.

    def log_message(self, *_):
        pass


def _response(request, reply):
    text = reply.content if isinstance(reply.content, str) else json.dumps(reply.content, ensure_ascii=False)
    if reply.status != 200:
        return {"error": {"message": text or "The mock was told to fail."}}
    message = {"role": "assistant", "content": text}
    if reply.tool:
        call = {"id": "call_1", "type": "function", "function": {"name": reply.tool, "arguments": text}}
        message |= {"content": None, "tool_calls": [call]}
    tokens = {"prompt_tokens": request.tokens, "completion_tokens": len(text) // 4}
    return {
        "id": "mock",
        "object": "chat.completion",
        "created": 1,
        "model": request.body["model"],
        "choices": [{"index": 0, "message": message, "finish_reason": reply.finish_reason}],
        "usage": tokens | {"total_tokens": sum(tokens.values())},
    }
