"""The network or the model does not answer."""

import os
import socket
import subprocess
import sys
import time

import pytest

from lessonbook import Lessonbook
from tests.llm_reflection.scripts import cancellation
from tests.mock_llm import MockLLM, Reply
from tests.worlds import live, play, refunds

FIRST_START = """
import sys, time
from lessonbook import Lessonbook
with Lessonbook(sys.argv[1]) as book:
    book.add_lesson("Load the order before a refund.")
    began = time.monotonic()
    with book.run("Refund the order") as run:
        assert "Load the order" in run.prompt
    assert book.recall("Refund the order")
    assert (len(book.runs()), book.faults) == (1, {})
    print(time.monotonic() - began)
"""


@pytest.mark.parametrize("hub", ["refuses", "hangs"])
def test_a_first_start_without_network_matches_by_words(tmp_path, hub):
    with socket.socket() as server:
        server.bind(("127.0.0.1", 0))
        if hub == "hangs":
            server.listen()
        own = {"HF_HOME": str(tmp_path / "hub"), "HF_ENDPOINT": f"http://127.0.0.1:{server.getsockname()[1]}"}
        others = {k: v for k, v in os.environ.items() if not k.startswith("HF_") and "proxy" not in k.lower()}
        command = [sys.executable, "-c", FIRST_START, tmp_path / "book.db"]
        done = subprocess.run(command, env=others | own, capture_output=True, text=True, timeout=100, check=False)
    assert done.returncode == 0, done.stderr
    (warning,) = done.stderr.splitlines()
    assert "matched by words alone" in warning
    assert "allow access to Hugging Face" in warning
    assert float(done.stdout) < 30


def test_a_model_that_hangs_holds_up_no_run_and_no_exit(location):
    with MockLLM(lambda _: Reply(delay=600)) as llm:
        book = Lessonbook(location, llm="mock", llm_url=llm.url, embedder=None)
        play(book, [*refunds(6), *map(cancellation, range(6))])
        assert llm.called.wait(60)
        began = time.monotonic()
        play(book, refunds(20, start=6))
        assert live(book)
        book.close()
        assert time.monotonic() - began < 20
    with Lessonbook(location, embedder=None, background=False) as reopened:
        assert len(reopened.runs()) == 32


def test_a_model_that_hangs_is_given_up_on_and_named(location):
    with (
        MockLLM(lambda _: Reply(delay=600)) as llm,
        Lessonbook(location, llm="mock", llm_url=llm.url, embedder=None, background=False) as book,
    ):
        book.backend.client.timeout = 0.2
        book.add_experiences(map(cancellation, range(6)))
        reading = book.reflect().metadata["llm"]
    assert reading["pending"] == 6
    assert "did not answer within 0.2 seconds" in reading["errors"][0]
