"""The disk or the database fails: the log says why, the agent goes on, and nothing is harmed."""

import gc
import os
import sqlite3
import tempfile
import time
from contextlib import closing, contextmanager
from datetime import timedelta
from pathlib import Path

import pytest

from benchmarks import kills
from lessonbook import Lessonbook, StoreError
from tests.servers import until
from tests.worlds import learn, refunds

resource = pytest.importorskip("resource")
pytestmark = pytest.mark.filterwarnings("ignore:.*fork.*:DeprecationWarning")
NOBODY = 65534


def opened(path, **options):
    return Lessonbook(path, **{"embedder": None, "background": False, "holdout": 0} | options)


@pytest.fixture
def path():
    """A book with ten runs and a lesson, in a folder that another user can reach."""
    with tempfile.TemporaryDirectory() as folder:
        with opened(Path(folder, "book.db")) as book:
            learn(book, refunds(10))
        yield Path(folder, "book.db")


def work(book, *ids):
    """Returns whether each run had the lesson."""
    taught = []
    for id in ids:
        with book.run("Refund order 77", id=id) as run:
            run.step("refund", {"order": 77}, result="paid " * 400)
        taught.append("load_order" in run.prompt)
    return taught


def later_ids(path):
    with closing(sqlite3.connect(path)) as raw:
        assert raw.execute("PRAGMA integrity_check").fetchall() == [("ok",)]
    with opened(path) as book:
        return "".join(run.id for run in list(book.experiences())[10:])


@contextmanager
def largest_file(size):
    before = resource.getrlimit(resource.RLIMIT_FSIZE)
    resource.setrlimit(resource.RLIMIT_FSIZE, (size, before[1]))
    try:
        yield
    finally:
        resource.setrlimit(resource.RLIMIT_FSIZE, before)


@contextmanager
def read_only(path):
    is_root = os.geteuid() == 0
    path.chmod(0o444)
    path.parent.chmod(0o555)
    if is_root:
        os.setresuid(NOBODY, NOBODY, 0)
    try:
        yield
    finally:
        if is_root:
            os.setresuid(0, 0, 0)
        path.parent.chmod(0o700)
        path.chmod(0o600)


def test_random_kills_lose_nothing_that_was_acknowledged(tmp_path, in_child):
    def storm():
        killed, found = kills.storm(tmp_path, 10)
        assert (killed.total(), +found) == (10, {})
        assert kills.acknowledged(tmp_path, "runs")

    in_child(storm)


def test_runs_wait_in_the_outbox_while_the_book_cannot_grow(path, in_child, caplog):
    def agent():
        with largest_file(33_000), opened(path) as book:
            assert all(work(book, *"abcde"))
            with pytest.raises(StoreError, match="disk works and has room"):
                book.add_lesson("Be brief. " * 9000, pinned=False)
        assert "waits in the outbox" in caplog.text

    in_child(agent)
    assert later_ids(path) == "abcde"


def test_runs_wait_in_memory_while_the_disk_is_full(path, in_child, caplog):
    def agent():
        book = opened(path)
        with largest_file(100):
            assert all(work(book, *"abcd"))
            assert not list(book.recorder.outbox.folder.iterdir())
            book.recorder.outbox.discard("default", "c")
        assert "waits in memory" in caplog.text
        until(lambda: not book.recorder.outbox.waiting())

    in_child(agent)
    assert later_ids(path) == "abd"


def test_memory_holds_a_bounded_number_of_runs_and_a_loss_is_logged(path, in_child, caplog, monkeypatch):
    monkeypatch.setattr("lessonbook.recording.outbox.MAX_MEMORY_BYTES", 9000)

    def agent():
        book = opened(path)
        with largest_file(100):
            work(book, *"abcdef")
            assert (len(book.recorder.outbox.waiting()), book.faults["record a run"]) == (3, 3)
            assert "The run is lost" in caplog.text
            book.close()
            del book
            until(lambda: gc.collect() >= 0 and "has lost 3 runs" in caplog.text)

    in_child(agent)
    assert later_ids(path) == ""


def test_a_read_only_book_gives_its_lessons_and_takes_the_runs_later(path, in_child, caplog):
    def agent():
        with read_only(path):
            book = opened(path)
            assert all(work(book, *"ab"))
            assert book.recall("Refund order 77")
            with pytest.raises(StoreError, match="may write to the file and to its folder"):
                book.add_lesson("Be brief.")
            assert [file.name for file in path.parent.iterdir()] == ["book.db"]
        until(lambda: not book.recorder.outbox.waiting())

    in_child(agent)
    assert later_ids(path) == "ab"


def test_a_reader_without_the_right_to_write_sees_new_lessons(path, in_child):
    def agent():
        with read_only(path):
            book = opened(path)
            assert len(book.lessons()) == 1
        with opened(path) as owner:
            owner.add_lesson("Be brief.")
        with read_only(path):
            assert len(book.lessons()) == 2

    in_child(agent)


def test_a_locked_book_holds_up_neither_the_runs_nor_closing(path, caplog):
    with closing(sqlite3.connect(path, isolation_level=None)) as other:
        other.execute("BEGIN IMMEDIATE")
        began = time.monotonic()
        with opened(path, background=True, reflection_interval=0.01, min_experiences=1) as book:
            book.backend.reflector.backlog = lambda scope: 1  # Its thread now waits for the lock too.
            book.backend.notify_changes("default", 1)
            assert all(work(book, *"abc"))
        assert time.monotonic() - began < 20
    assert "locked" in caplog.text
    assert later_ids(path) == "abc"


def test_outcomes_wait_out_a_lock_in_order_and_without_their_secrets(path):
    with opened(path) as book, closing(sqlite3.connect(path, isolation_level=None)) as other:
        work(book, "a")
        other.execute("BEGIN IMMEDIATE")
        book.feedback("a", success=True, note="The password is hunter2222")
        work(book, "b")
        book.feedback("b", success=True)
        book.feedback("a", success=False)
        assert len(waiting := book.recorder.outbox.waiting()) == 4
        assert not any(b"hunter" in file.read_bytes() for file in waiting)
    with opened(path) as book:
        assert [book.experience(id).success for id in "ab"] == [False, True]
        assert book.experience("a").notes == ["The password is [redacted:password]"]


def test_an_outcome_waits_a_day_for_its_run_and_blocks_nothing(path, monkeypatch, caplog):
    with opened(path) as book, closing(sqlite3.connect(path, isolation_level=None)) as other:
        other.execute("BEGIN IMMEDIATE")
        for id in ("late", "never"):
            book.feedback(id, success=True)
        other.execute("ROLLBACK")
        work(book, "a")
        until(lambda: len(book.recorder.outbox.waiting()) == 2)
    with opened(path) as book:
        work(book, "late")
    monkeypatch.setattr("lessonbook.recording.sender.MAX_ORPHAN_AGE", timedelta(0))
    with opened(path) as book:
        assert book.experience("late").success
        assert not book.recorder.outbox.waiting()
    assert "has dropped it" in caplog.text


def test_an_outcome_follows_its_run_as_soon_as_that_is_stored(path):
    with opened(path) as book, closing(sqlite3.connect(path, isolation_level=None)) as other:
        other.execute("BEGIN IMMEDIATE")
        book.feedback("late", success=True)
        other.execute("ROLLBACK")
        book.recorder.flush()
        work(book, "late")
        assert book.experience("late").success


def test_an_outcome_for_a_damaged_run_is_refused_and_is_no_outage(path):
    with opened(path) as book, closing(sqlite3.connect(path, isolation_level=None)) as other:
        work(book, "a")
        other.execute("UPDATE bodies SET body = x'00'")
        with pytest.raises(StoreError, match="damaged"):
            book.feedback("a", success=True)
        assert not book.recorder.outbox.waiting()


def test_a_new_book_on_a_full_disk_says_so_and_opens_once_there_is_room(tmp_path, in_child):
    def agent():
        with largest_file(100), pytest.raises(StoreError, match="disk works and has room"):
            opened(tmp_path / "book.db")

    in_child(agent)
    with opened(tmp_path / "book.db") as book:
        work(book, "a")
        assert book.experience("a")


@pytest.mark.parametrize("start", [0, 100, 4096])
def test_a_damaged_book_is_named_and_left_as_it_is(path, start):
    content = path.read_bytes()
    path.write_bytes(damaged := content[:start] + b"\xa5" * (len(content) - start))
    with pytest.raises(StoreError, match=r"book\.db.*restore a backup"):
        opened(path)
    assert path.read_bytes() == damaged


@pytest.mark.parametrize(
    ("harm", "advice"),
    [(lambda path: path.write_bytes(b"\xa5" * 200_000), "restore a backup"), (Path.unlink, "deleted or replaced")],
)
def test_runs_outlive_a_book_that_is_destroyed_while_open(path, harm, advice, caplog):
    backup = path.read_bytes()
    with opened(path) as book:
        assert book.lessons()
        book.backend.store.scrub()
        harm(path)
        work(book, *"abc")
        assert advice in caplog.text
    for file in path.parent.glob("book.db-[ws]*"):
        file.unlink()
    path.write_bytes(backup)
    assert later_ids(path) == "abc"


def test_a_newer_book_is_refused_and_left_as_it_is(path):
    with closing(sqlite3.connect(path, isolation_level=None)) as raw:
        raw.execute("UPDATE lessonbook_format SET version = 99")
    content = path.read_bytes()
    with pytest.raises(StoreError, match=r"format 99.*Upgrade Lessonbook"):
        opened(path)
    assert path.read_bytes() == content
