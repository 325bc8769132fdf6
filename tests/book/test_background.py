import subprocess
import sys
import threading
import time
from pathlib import Path

from pydantic_ai import ModelResponse, TextPart
from pydantic_ai.models.function import FunctionModel

from lessonbook import Lessonbook
from lessonbook.reflection.lease import lease
from tests.worlds import play, refunds, run


def soon(condition):
    deadline = time.monotonic() + 60
    while not condition():
        assert time.monotonic() < deadline
        time.sleep(0.02)


def test_ten_new_runs_trigger_a_reflection_and_no_thread_is_left(location):
    before = set(threading.enumerate())
    with Lessonbook(location, embedder=None) as book:
        play(book, refunds(9))
        time.sleep(0.3)
        assert book.reflections() == []
        play(book, refunds(1, start=9))
        soon(book.reflections)
        assert [point.status for point in book.lessons()] == ["trial"]
        play(book, refunds(10, start=10))
        soon(lambda: len(book.reflections()) == 2)
    assert set(threading.enumerate()) <= before
    assert book.faults == {}


def test_the_timer_reflects_on_anything_new_and_only_then(location):
    with Lessonbook(location, embedder=None, reflection_interval=0.05) as book:
        play(book, refunds(3))
        soon(lambda: [point for point in book.lessons() if point.status == "trial"])
        soon(lambda: book.reflections() and book.reflections()[0].subject == "3 runs")
        count = len(book.reflections())
        time.sleep(0.3)
        assert len(book.reflections()) == count


def test_the_next_start_takes_up_what_is_left(book, location):
    play(book, refunds(10), scope="tenant")
    with Lessonbook(location, embedder=None):
        soon(lambda: book.lessons(scope="tenant"))


def test_one_worker_at_a_time_reflects_on_a_scope(book, location):
    with Lessonbook(location, embedder=None) as other:
        with lease(book.backend.store, "default", threading.Event(), wait=True):
            play(other, refunds(10))
            time.sleep(0.5)
            assert book.lessons() == []
            assert book.reflect(timeout=0.1).metadata["interrupted"]
        soon(book.lessons)


def test_a_model_that_is_a_blocking_function_leaves_no_thread(location):
    threads = []

    def answer(messages, info):
        threads.append(threading.current_thread())
        return ModelResponse(parts=[TextPart("{}")])

    with Lessonbook(location, embedder=None, background=False, llm=FunctionModel(answer)) as book:
        play(book, [run(f"Task {n}", success=False) for n in range(4)])
        book.reflect()
    assert {(thread.name, thread.join(5), thread.is_alive()) for thread in threads} == {
        ("lessonbook-call", None, False)
    }


LATE_WORKER = """
import threading, lessonbook.reflection.runner
from lessonbook import Lessonbook
from tests.worlds import failed, learn, ok, run

lessonbook.reflection.runner._THREADS = 2
book = Lessonbook(":memory:", embedder=lambda texts: [[1, len(text)] for text in texts], background=False)
runs = [
    run(f"{tool} {letter * 4}", failed(tool, f"bad api for {tool}", api="alpha"), ok(tool, api="beta"))
    for tool in ("ship", "bill")
    for letter in "abcdefgh"
]
threading.Thread(target=lambda: threading.main_thread().join() or print(len(learn(book, runs).learning_points))).start()
"""


def test_a_reflection_works_after_the_main_thread_has_ended():
    done = subprocess.run([sys.executable, "-c", LATE_WORKER], cwd=Path(__file__).parents[2], capture_output=True)
    assert (done.stdout, done.stderr) == (b"2\n", b"")
