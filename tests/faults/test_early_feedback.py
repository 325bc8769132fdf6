"""Feedback that reaches the book before its run does."""

import threading
import time

import pytest

from lessonbook import Lessonbook, NotFoundError, StoreError
from lessonbook.recording import sender

OPTIONS = {"embedder": None, "background": False}


@pytest.fixture(autouse=True)
def full_wait(monkeypatch):
    monkeypatch.setattr(sender, "RUN_WAIT_S", 5.0)


def away(*_):
    raise StoreError("The server is away.")


def test_feedback_waits_for_a_run_that_another_process_is_about_to_store(book, location):
    with Lessonbook(location, **OPTIONS) as other:
        ending = threading.Timer(0.3, other.run("Refund order 7", id="T-7").end)
        ending.start()
        book.feedback("T-7", success=False)
        ending.join()
    assert book.experience("T-7").success is False


def test_mistyped_ids_are_reported_and_only_the_first_is_waited_for(book, monkeypatch):
    monkeypatch.setattr(sender, "RUN_WAIT_S", 1.0)
    pauses = []
    monkeypatch.setattr(
        sender.time, "sleep", lambda seconds, sleep=time.sleep: (pauses.append(seconds), sleep(seconds))
    )
    for id, is_waited_for in (("T-8", True), ("T-9", False)):
        pauses.clear()
        with pytest.raises(NotFoundError, match=id):
            book.feedback(id, success=True)
        assert bool(pauses) == is_waited_for


def test_after_an_outage_outcomes_wait_for_the_runs_of_others_and_close_delivers_them(location, monkeypatch):
    with Lessonbook(location, **OPTIONS) as other:
        book = Lessonbook(location, **OPTIONS)
        with monkeypatch.context() as outage:
            outage.setattr(book.backend, "feedback", away)
            book.feedback("during", success=False)
        book.runs()  # The server is back, and has neither run yet.
        book.feedback("after", success=True)
        runs = [other.run("Refund order 7", id=id) for id in ("during", "after")]
        ending = threading.Timer(0.3, lambda: [run.end() for run in runs])
        ending.start()
        book.close()
        ending.join()
        assert book.recorder.outbox.waiting() == []
        assert [one.success for one in other.experiences()] == [False, True]
