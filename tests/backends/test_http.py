"""What only a remote book has to cope with: a server that is away, silent, broken or unwilling."""

import os
import threading
import time
from contextlib import contextmanager
from http.server import BaseHTTPRequestHandler, ThreadingHTTPServer

import pytest

from lessonbook import Experience, Lessonbook
from lessonbook.cli.application import run as command
from lessonbook.errors import StoreError, UsageError
from lessonbook.server.listening import address, listen
from tests.servers import TOKEN, serving, until


def work(book, id, output="done", **options):
    with book.run("Refund an order", id=id, **options) as run:
        run.step("refund", error="order is not loaded")
        run.finish(output, success=True)


def ids(book, **options):
    return [run.id for run in book.experiences(**options)]


def waiting(outbox):
    return len(list(outbox.rglob("*.json")))


def test_runs_outlast_an_outage_and_arrive_once_with_no_further_call(location, outbox):
    with serving(location) as server:
        book = Lessonbook(server.url, token=TOKEN)
        work(book, "before")
    for id in ("a", "b", "c"):
        work(book, id)
    for id in ("before", "b"):
        book.feedback(id, success=False)
    assert waiting(outbox) == 5
    with pytest.raises(StoreError, match="Cannot reach"):
        book.lessons()
    with serving(location, port=server.port) as server, book:
        until(lambda: not waiting(outbox))
        work(book, "after")
        assert ids(server.book) == ["before", "a", "b", "c", "after"]
        assert [run.id for run in server.book.runs(failed=True)] == ["b", "before"]


def test_a_silent_server_is_waited_for_once(outbox, caplog):
    with listen("127.0.0.1", 0) as listener, Lessonbook(address(listener), token=TOKEN) as book:
        for id in range(20):
            work(book, id)
        assert waiting(outbox) == 20
        assert caplog.text.count("timed out") == 1


def test_a_run_whose_receipt_was_lost_is_stored_once(server, outbox, monkeypatch):
    record = server.book.backend.ingester.record
    monkeypatch.setattr(
        server.book.backend.ingester, "record", lambda *arguments: (record(*arguments), time.sleep(1.2))
    )
    with Lessonbook(server.url, token=TOKEN) as book:
        work(book, "slow")
        assert waiting(outbox) == 1
        until(lambda: not waiting(outbox))
    assert ids(server.book) == ["slow"]


def test_refused_runs_stay_and_block_no_other(location, outbox, monkeypatch):
    with serving(location, max_body_bytes=10_000) as server:
        with Lessonbook(server.url, token=server.tokens.create("shop", "agent", "shop")) as book:
            work(book, "large", "word " * 5000, scope="shop")
            work(book, "foreign", scope="bank")
            work(book, "fine", scope="shop")
        assert (ids(server.book, scope="shop"), waiting(outbox)) == (["fine"], 2)
        with Lessonbook(server.url, token="wrong") as book:
            work(book, "unknown", scope="shop")
        assert waiting(outbox) == 3
    with serving(location, port=server.port) as server, Lessonbook(server.url, token=TOKEN) as book:
        monkeypatch.setenv("LESSONBOOK_TOKEN", TOKEN)
        for sender in book.recorder.outbox.waiting_for_other_tokens():
            assert command(["outbox", "--db", server.url, "--deliver", sender]) == 0
        assert sorted(ids(book, scope="shop")) == ["fine", "large", "unknown"]
        assert (ids(book, scope="bank"), waiting(outbox)) == (["foreign"], 0)


def test_a_client_that_names_no_scope_works_in_its_tokens_own(server, outbox):
    server.book.add_lesson("Load an order before you refund it.", scope="shop")
    with Lessonbook(server.url, token=server.tokens.create("ann", "admin", "shop")) as book:
        work(book, "own")
        book.feedback("own", success=False)
        assert len(book.lessons()) == 1
        with pytest.raises(StoreError, match="limited to"):
            book.forget(scope="default")
    assert (ids(server.book, scope="shop"), ids(server.book), waiting(outbox)) == (["own"], [], 0)


def test_another_tokens_runs_wait_until_a_person_delivers_them(server, outbox, monkeypatch, caplog, capsys):
    with Lessonbook(server.url, token="that-of-an-earlier-server") as book:
        work(book, "private")
    with Lessonbook(server.url, token=TOKEN) as book:
        assert (ids(book), waiting(outbox)) == ([], 1)
    assert "lessonbook outbox" in caplog.text
    monkeypatch.setenv("LESSONBOOK_TOKEN", TOKEN)
    command(["outbox", "--db", server.url])
    listed = capsys.readouterr().out
    assert "Refund an order" in listed
    assert command(["outbox", "--db", server.url, "--deliver", listed.split()[0], "--scope", "shop"]) == 0
    assert (ids(server.book, scope="shop"), ids(server.book), waiting(outbox)) == (["private"], [], 0)


def test_a_run_that_breaks_the_server_blocks_no_other(server, outbox, monkeypatch):
    record, away = server.book.backend.ingester.record, threading.Event()

    def fragile(scope, serialized, *rest):
        if serialized.run.id == "poison":
            raise RuntimeError("a bug")
        if away.is_set():
            raise StoreError("the database is away")
        record(scope, serialized, *rest)

    monkeypatch.setattr(server.book.backend.ingester, "record", fragile)
    away.set()
    with Lessonbook(server.url, token=TOKEN) as book:
        work(book, "poison")
        work(book, "fine")
        away.clear()
        until(lambda: ids(server.book) == ["fine"] and waiting(outbox) == 1)


@contextmanager
def portal():
    class Welcome(BaseHTTPRequestHandler):
        def do_POST(self):
            self.rfile.read(int(self.headers["content-length"]))
            self.send_response(200)
            self.end_headers()
            self.wfile.write(b"{}")

    with ThreadingHTTPServer(("127.0.0.1", 0), Welcome) as server:
        threading.Thread(target=server.serve_forever, args=[0.01]).start()
        yield f"http://127.0.0.1:{server.server_port}"
        server.shutdown()


def test_another_programs_ok_is_no_receipt(outbox):
    with portal() as url, Lessonbook(url, token=TOKEN) as book:
        work(book, "kept")
    assert waiting(outbox) == 1


@pytest.mark.skipif(not hasattr(os, "fork"), reason="needs fork")
def test_a_forked_child_uses_its_own_connection(server):
    with Lessonbook(server.url, token=TOKEN) as book:
        work(book, "before")
        if not (child := os.fork()):
            work(book, "child")
            os._exit(len(book.faults))
        work(book, "parent")
        assert os.waitpid(child, 0)[1] == 0
        assert sorted(ids(book)) == ["before", "child", "parent"]


def test_an_import_names_a_run_that_is_too_large_and_takes_the_rest(location):
    runs = [Experience(id=str(number), input="word " * (5000 if number == 3 else 100)) for number in range(40)]
    with serving(location, max_body_bytes=10_000) as server, Lessonbook(server.url, token=TOKEN) as book:
        result = book.add_experiences(runs)
    assert (result.imported, [each.file for each in result.skipped]) == (39, ["run 3"])


def test_a_timeout_reaches_the_servers_reflection(server, monkeypatch):
    reflect = server.book.backend.reflect
    monkeypatch.setattr(server.book.backend, "reflect", lambda *given: given[-1].wait(20) and reflect(*given))
    with Lessonbook(server.url, token=TOKEN) as book:
        assert book.reflect(timeout=0.1).learning_points == []


def test_what_a_client_cannot_do_is_an_error(server, monkeypatch):
    for options in ({"llm": "openai:gpt"}, {"review": True}, {"holdout": 0.2}, {"max_lessons": 2}, {"embedder": len}):
        with pytest.raises(UsageError, match=f"cannot set {next(iter(options))}"):
            Lessonbook(server.url, token=TOKEN, **options)
    with pytest.raises(UsageError, match="LESSONBOOK_TOKEN"):
        Lessonbook(server.url)
    monkeypatch.setenv("LESSONBOOK_TOKEN", TOKEN)
    with pytest.raises(UsageError, match="token=") as caught:
        Lessonbook(server.url.replace("//", "//me:hunter2@"))
    assert "hunter2" not in str(caught.value)
    with Lessonbook(server.url) as book, pytest.raises(UsageError, match="Practice"):
        book.practice(lambda run: None, ["a task"])
