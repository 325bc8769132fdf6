"""What waits in the outbox arrives once and in order, however many deliver it, and holds up no agent."""

import random
import sqlite3
import threading
from contextlib import closing, contextmanager

import pytest

from lessonbook import Lessonbook
from lessonbook.errors import ServerError
from lessonbook.recording.sender import OutboxSender


@pytest.fixture
def opened(tmp_path, monkeypatch):
    """Opens the book as a further process would. Nothing is delivered unless the test asks."""
    monkeypatch.setattr(OutboxSender, "_start_retry_thread", lambda self: None)
    monkeypatch.setattr("lessonbook.recording.sender.AGENT_WRITE_TIMEOUT_S", 0.05)
    books = []

    def opened():
        books.append(Lessonbook(tmp_path / "book.db", embedder=None, background=False))
        return books[-1]

    yield opened
    for book in books:
        book.close()


@contextmanager
def locked(book):
    with closing(sqlite3.connect(book.backend.path, isolation_level=None)) as other:
        other.execute("BEGIN IMMEDIATE")
        yield


def work(book, *ids):
    for id in ids:
        book.run("Refund order 77", id=id).end()


def test_a_slow_process_does_not_deliver_an_outcome_after_its_revision(opened):
    quick, slow = opened(), opened()
    work(quick, "a")
    with locked(quick):
        quick.feedback("a", success=True)
        quick.feedback("a", success=False)
    feedback, has_read, may_go = slow.backend.feedback, threading.Event(), threading.Event()
    slow.backend.feedback = lambda *given: has_read.set() or (may_go.wait(20) and feedback(*given))
    thread = threading.Thread(target=slow.recorder.flush)
    thread.start()
    assert has_read.wait(20)
    quick.recorder.flush()
    may_go.set()
    thread.join()
    assert quick.experience("a").success is False


def test_a_run_on_its_way_does_not_arrive_after_it_was_forgotten(opened):
    book, slow = opened(), opened()
    with locked(book):
        work(book, "a")
    record, has_read, forgotten = slow.backend.record, threading.Event(), threading.Event()
    slow.backend.record = lambda *given: has_read.set() or (forgotten.wait(0.5), record(*given))
    thread = threading.Thread(target=slow.recorder.flush)
    thread.start()
    assert has_read.wait(20)
    book.forget(scope="default")
    forgotten.set()
    thread.join()
    assert book.runs() == []


def test_an_outcome_that_broke_the_server_is_not_overtaken_by_its_revision(opened):
    book = opened()
    work(book, "a")
    with locked(book):
        book.feedback("a", success=True)
        book.feedback("a", success=False)
    feedback = book.backend.feedback

    def break_once(*given):
        book.backend.feedback = feedback
        raise ServerError("The server failed.")

    book.backend.feedback = break_once
    book.recorder.flush()
    assert book.experience("a").success is False


def test_an_outcome_that_came_before_its_run_is_not_overtaken_by_its_revision(opened):
    book = opened()
    with locked(book):
        book.feedback("a", success=True)
        work(book, "a")
        book.feedback("a", success=False)
    book.recorder.flush()
    assert opened().experience("a").success is False


def test_feedback_leaves_the_backlog_of_other_runs_to_the_thread(opened):
    book = opened()
    with locked(book):
        work(book, *"abcdef")
    other = opened()
    other.feedback("c", success=True)
    assert len(other.recorder.outbox.waiting()) == 5
    assert other.experience("c").success


def test_feedback_on_another_process_runs_waits_for_a_lock_only_once(opened):
    book, grader = opened(), opened()
    record, attempts = grader.backend.record, []
    grader.backend.record = lambda *given: attempts.append(given) or record(*given)
    with locked(book):
        work(book, *"abc")
        for id in "abc":
            grader.feedback(id, success=True)
    assert len(attempts) == 1
    assert [run.success for run in grader.experiences()] == [True] * 3


@pytest.mark.filterwarnings("ignore:.*fork.*:DeprecationWarning")
def test_a_child_that_was_forked_during_a_run_can_give_feedback_on_it(opened, in_child):
    book = opened()
    with book.run("Refund order 77", id="a") as run:

        def grade():
            work(opened(), "a")  # As the parent does while the child grades.
            book.feedback("a", success=False)

        in_child(grade)
        assert book.experience(run.id).success is False


def noise(length):
    """Text that PostgreSQL cannot compress."""
    return random.Random(0).randbytes(length // 2).hex()


@pytest.mark.parametrize("group", [noise(8000), "a\0b"], ids=["long", "null"])
def test_any_text_can_be_a_group(location, group):
    with Lessonbook(location, embedder=None, background=False, holdout=0.5) as book:
        book.add_lesson("Load the order before you refund the order.", pinned=False)
        for id in "ab":
            with book.run("Load the order and refund the order", id=id, group=group):
                pass
            book.feedback(id, success=True)
        assert book.faults == {}
        assert book.exposures("a") == book.exposures("b") != []
        assert book.experience("b").group == group


def test_a_run_that_the_database_cannot_hold_blocks_no_other(location):
    with Lessonbook(location, embedder=None, background=False) as book:
        work(book, noise(8000), "next")
        assert book.experience("next")
