"""Two servers and three workers on one PostgreSQL, through the death of a worker and a crash of the database."""

import os
import signal
import subprocess
import sys
import threading
import time
from contextlib import ExitStack

import pytest

from lessonbook import Lessonbook, StoreError
from lessonbook.store.spend import SpendStore, today
from tests.mock_llm import MockLLM, Reply
from tests.postgres import Postgres
from tests.worlds import live, ok, play, refund, run

TOKEN = "a-token-for-the-fleet-test-only"
SCOPES = [f"tenant-{number}" for number in range(6)]
CAP = 9000


def soon(condition, seconds=120):
    deadline = time.monotonic() + seconds
    while True:
        try:
            if result := condition():
                return result
        except StoreError:
            pass
        assert time.monotonic() < deadline
        time.sleep(0.2)


@pytest.mark.timeout(400)
def test_no_run_is_lost_no_lesson_doubled_and_the_cap_holds(tmp_path, monkeypatch):
    monkeypatch.setenv("XDG_STATE_HOME", str(tmp_path))
    with ExitStack() as stack:
        postgres = stack.enter_context(Postgres())
        url = stack.enter_context(postgres.database())
        # The first call hangs, so that its worker can be killed in the middle of a job.
        llm = stack.enter_context(MockLLM(lambda request: Reply("no", delay=60 if len(llm.requests) == 1 else 0)))

        def start(*arguments):
            command = [sys.executable, "-m", "lessonbook", *arguments, "--db", url, "--embedder", "none"]
            process = subprocess.Popen(command, env=os.environ | {"LESSONBOOK_TOKEN": TOKEN}, stdout=subprocess.PIPE)
            stack.enter_context(process)
            stack.callback(process.kill)
            return process

        def worker():
            return start("worker", "--llm", "mock", "--llm-url", llm.url, "--daily-tokens", str(CAP))

        doomed = worker()
        servers = [start("serve", "--port", "0", "--no-background") for _ in range(2)]
        addresses = [server.stdout.readline().split()[-1].decode() for server in servers]
        clients = [stack.enter_context(Lessonbook(address, token=TOKEN)) for address in addresses]
        sent, enough = {scope: set() for scope in SCOPES}, threading.Event()

        def agent(client, number):
            while not enough.wait(0.05):
                number += 2
                scope = SCOPES[number // 2 % len(SCOPES)]
                silent = run(f"Cancel plan {number}", ok("cancel", plan=number), success=False)
                for experience in (refund(number), silent):
                    play(client, [experience], scope)
                    sent[scope].add(experience.id)

        agents = [threading.Thread(target=agent, args=(client, number)) for number, client in enumerate(clients)]
        for thread in agents:
            thread.start()
            stack.callback(thread.join)
        stack.callback(enough.set)

        soon(llm.called.is_set)
        workers = [worker(), worker()]
        for process in workers:
            process.stdout.readline()
        doomed.send_signal(signal.SIGKILL)
        postgres.crash()
        time.sleep(2)
        postgres.start()
        restarted = {scope: len(ids) for scope, ids in sent.items()}
        soon(lambda: all(len(sent[scope]) > restarted[scope] + 10 for scope in SCOPES))
        enough.set()
        for thread in agents:
            thread.join()

        book = stack.enter_context(Lessonbook(url, embedder=None, background=False))
        for scope in SCOPES:
            soon(lambda scope=scope: len(book.runs(scope=scope, limit=10**6)) >= len(sent[scope]))
            assert sorted(run.id for run in book.experiences(scope=scope)) == sorted(sent[scope])
            soon(lambda scope=scope: book.backend.reflector.backlog(scope) < 10)
            assert len(book.lessons(scope=scope)) == len(live(book, scope)) == 1
        assert CAP / 2 < SpendStore(book.backend.store).on(today()) <= CAP
        assert sum(request.tokens for request in llm.requests) <= CAP
        assert [process.poll() for process in (*servers, *workers)] == [None] * 4
        for process in workers:
            process.terminate()
        assert [process.wait(30) for process in workers] == [0, 0]
