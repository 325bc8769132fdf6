"""An OpenAI-compatible model whose replies are kept on disk, so that a benchmark can be resumed."""

import hashlib
import json
import os
import threading
from collections.abc import Iterator
from contextlib import contextmanager, suppress
from http.server import BaseHTTPRequestHandler, HTTPServer
from pathlib import Path
from typing import Any

import httpx2

from lessonbook.defaults import DEFAULT_EMBEDDER
from lessonbook.recall.embedding import Vectors, load_embedder
from lessonbook.text.values import decoded


def embed(texts: list[str]) -> Vectors:
    """Lessonbook's default embedder, which every method uses."""
    vectors = load_embedder(DEFAULT_EMBEDDER).embed(texts, wait=True)
    if vectors is None:
        raise SystemExit(f"The benchmark needs the embedder {DEFAULT_EMBEDDER}, which could not be loaded.")
    return vectors


def _post(url: str, body: dict[str, Any]) -> Any:
    key = os.environ.get("BENCHMARK_API_KEY")
    headers = {"Authorization": f"Bearer {key}"} if key else {}
    return httpx2.post(url, json=body, headers=headers, timeout=900).raise_for_status().json()


class Model:
    """Counts the tokens of every request, whether or not its reply came from the disk.

    Given `tool_choice="required"`, llama.cpp lets a model write prose first, which may never end. With `call_tag`,
    the model's own opening of a tool call, such a reply begins with the call, as it does on hosted APIs.
    """

    def __init__(self, url: str, name: str, cache: Path, call_tag: str = "") -> None:
        self.url, self.name, self.cache, self.call_tag = url.rstrip("/"), name, cache, call_tag
        self.tokens = 0
        cache.mkdir(parents=True, exist_ok=True)

    def complete(self, request: dict[str, Any]) -> dict[str, Any]:
        request = request | {"model": self.name, "temperature": 0}
        tag = self.call_tag if request.get("tool_choice") == "required" else ""
        file = self.cache / f"{hashlib.sha256((json.dumps(request, sort_keys=True) + tag).encode()).hexdigest()}.json"
        if not file.exists():
            reply = self._forced_call(request) if tag else _post(f"{self.url}/chat/completions", request)
            kept = {"request": request, "reply": reply}
            partial = file.with_suffix(f".{os.getpid()}")
            partial.write_text(json.dumps(kept))
            partial.replace(file)
        reply = json.loads(file.read_text())["reply"]
        self.tokens += reply["usage"]["total_tokens"]
        return reply

    def _forced_call(self, request: dict[str, Any]) -> dict[str, Any]:
        root = self.url.removesuffix("/v1")
        schemas = [
            {
                "type": "object",
                "properties": {"name": {"const": tool["name"]}, "arguments": tool["parameters"]},
                "required": ["name", "arguments"],
            }
            for tool in (tool["function"] for tool in request["tools"])
        ]
        prompt = f"{_post(f'{root}/apply-template', request)['prompt']}{self.call_tag}\n"
        options = {"json_schema": {"anyOf": schemas}, "n_predict": request["max_tokens"], "temperature": 0}
        done = _post(f"{root}/completion", {"prompt": prompt, **options})
        message: dict[str, Any] = {"role": "assistant", "content": None}
        if isinstance(call := decoded(done["content"].strip()), dict):
            function = {"name": call["name"], "arguments": json.dumps(call["arguments"])}
            id = hashlib.sha256(prompt.encode()).hexdigest()[:9]
            message["tool_calls"] = [{"id": id, "type": "function", "function": function}]
        used = {"prompt_tokens": done["tokens_evaluated"], "completion_tokens": done["tokens_predicted"]}
        choice = {"index": 0, "finish_reason": "tool_calls", "message": message}
        return {"object": "chat.completion", "choices": [choice], "usage": used | {"total_tokens": sum(used.values())}}

    def _answer(self, request: dict[str, Any]) -> dict[str, Any]:
        if "input" in request:
            return {"data": [{"embedding": vector} for vector in embed(request["input"]).tolist()]}
        return self.complete(request)

    @contextmanager
    def served(self) -> Iterator[str]:
        """A loopback URL for this model, through which a library's own requests are counted and kept too."""
        model = self

        class Handler(BaseHTTPRequestHandler):
            def do_POST(self) -> None:
                request = json.loads(self.rfile.read(int(self.headers["Content-Length"])))
                try:
                    status, body = 200, json.dumps(model._answer(request)).encode()
                except httpx2.HTTPStatusError as error:
                    status, body = error.response.status_code, error.response.content
                with suppress(ConnectionError):
                    self.send_response(status)
                    self.send_header("Content-Type", "application/json")
                    self.end_headers()
                    self.wfile.write(body)

            def log_message(self, *_: object) -> None:
                pass

        with HTTPServer(("127.0.0.1", 0), Handler) as server:
            threading.Thread(target=server.serve_forever, daemon=True).start()
            try:
                yield f"http://127.0.0.1:{server.server_port}/v1"
            finally:
                server.shutdown()
