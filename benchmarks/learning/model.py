"""An OpenAI-compatible model whose replies are kept on disk, so that a benchmark can be resumed."""

import hashlib
import json
import os
import threading
import time
from collections.abc import Iterator
from contextlib import contextmanager, suppress
from http.server import BaseHTTPRequestHandler, HTTPServer
from pathlib import Path
from typing import Any

import httpx2

from lessonbook.defaults import DEFAULT_EMBEDDER
from lessonbook.recall.embedding import Vectors, load_embedder


def embed(texts: list[str]) -> Vectors:
    """Lessonbook's default embedder, which every method uses."""
    vectors = load_embedder(DEFAULT_EMBEDDER).embed(texts, wait=True)
    if vectors is None:
        raise SystemExit(f"The benchmark needs the embedder {DEFAULT_EMBEDDER}, which could not be loaded.")
    return vectors


class Model:
    """Counts the tokens of every request, whether or not its reply came from the disk."""

    def __init__(self, url: str, name: str, cache: Path) -> None:
        self.url, self.name, self.cache = url.rstrip("/"), name, cache
        self.tokens = 0
        self.seconds: dict[Path, float] = {}
        """How long each distinct reply took when it was made."""
        cache.mkdir(parents=True, exist_ok=True)

    def complete(self, request: dict[str, Any]) -> dict[str, Any]:
        request = request | {"model": self.name, "temperature": 0}
        file = self.cache / f"{hashlib.sha256(json.dumps(request, sort_keys=True).encode()).hexdigest()}.json"
        if not file.exists():
            key = os.environ.get("BENCHMARK_API_KEY")
            headers = {"Authorization": f"Bearer {key}"} if key else {}
            began = time.monotonic()
            response = httpx2.post(f"{self.url}/chat/completions", json=request, headers=headers, timeout=900)
            kept = {
                "request": request,
                "reply": response.raise_for_status().json(),
                "seconds": time.monotonic() - began,
            }
            partial = file.with_suffix(f".{os.getpid()}")
            partial.write_text(json.dumps(kept))
            partial.replace(file)
        kept = json.loads(file.read_text())
        reply, self.seconds[file] = kept["reply"], kept["seconds"]
        self.tokens += reply["usage"]["total_tokens"]
        return reply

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
