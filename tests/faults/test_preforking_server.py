"""Workers that are forked while the book's background thread is starting up, as under `gunicorn --preload`."""

import socket
import subprocess
import sys
from concurrent.futures import ThreadPoolExecutor
from urllib.request import ProxyHandler, build_opener

import pytest

from lessonbook import Lessonbook
from tests.worlds import refunds

WORKERS = 6
APP = """
import os, time
from lessonbook import Lessonbook

book = Lessonbook(os.environ["BOOK"], embedder=os.environ["EMBEDDER"])
if os.environ["RECORDS_FIRST"]:
    book.run("Warm up").end()

def app(environ, start_response):
    with book.run("Refund order 9") as run:
        run.step("refund", {"order": 9}, error="order 9 is not loaded")
    book.reflect()
    time.sleep(1)
    start_response("200 OK", [])
    return [f"{os.getpid()} {book.faults}".encode()]
"""


@pytest.mark.skipif(sys.platform != "linux", reason="needs Linux")
@pytest.mark.parametrize("records_first", ["", "yes"])
def test_every_worker_of_a_preloading_server_answers(tmp_path, model, monkeypatch, records_first):
    with Lessonbook(tmp_path / "book.db", embedder=None, background=False) as book:
        book.add_experiences(refunds(30))  # So that the server begins with a reflection, and imports all it needs.
    (tmp_path / "app.py").write_text(APP)
    monkeypatch.setenv("BOOK", str(tmp_path / "book.db"))
    monkeypatch.setenv("EMBEDDER", model)
    monkeypatch.setenv("RECORDS_FIRST", records_first)
    with socket.create_server(("127.0.0.1", 0)) as listener, ThreadPoolExecutor(2 * WORKERS) as pool:
        options = ["--preload", f"--workers={WORKERS}", f"--bind=fd://{listener.fileno()}", "--timeout=100"]
        command = [sys.executable, "-m", "gunicorn", *options, "--graceful-timeout=2", "--no-control-socket", "app:app"]
        url, opener = f"http://127.0.0.1:{listener.getsockname()[1]}", build_opener(ProxyHandler({}))
        with subprocess.Popen(command, cwd=tmp_path, pass_fds=[listener.fileno()]) as server:
            try:
                answers = list(pool.map(lambda _: opener.open(url, timeout=60).read().split(), range(2 * WORKERS)))
            finally:
                server.terminate()
    assert {faults for _, faults in answers} == {b"{}"}
    assert len({pid for pid, _ in answers}) > 1
