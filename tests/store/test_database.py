import multiprocessing
import os
import signal
import sqlite3
import subprocess
import sys
from pathlib import Path

import pytest
import sqlalchemy as sa

from lessonbook import Lessonbook, StoreError, UsageError
from lessonbook.store import Store, migrations
from lessonbook.store.schema import bodies, book_format
from tests.worlds import play, refund, refunds


def python(code, *arguments, **options):
    return subprocess.Popen([sys.executable, "-c", code, *arguments], cwd=Path(__file__).parents[2], **options)


LEARNER = """
import sys
from lessonbook import LearningPoint, Lessonbook
from tests.worlds import learn, refunds
with Lessonbook(sys.argv[1], embedder=None, background=False) as book:
    learn(book, refunds(10, start=int(sys.argv[2])))
    book.add_lesson(LearningPoint(lesson="Quote prices in euros.", examples=[sys.argv[2]]), pinned=False)
"""


def test_fault_05_two_processes_create_one_book_and_arrive_at_one_lesson(location):
    processes = [python(LEARNER, location, start) for start in ("0", "10")]
    assert [process.wait() for process in processes] == [0, 0]
    with Lessonbook(location, embedder=None, background=False) as book:
        counted, added = book.lessons()
    assert (counted.groups, len(counted.evidence), sorted(added.examples)) == (20, 20, ["0", "10"])


WRITER = """
import sys
from lessonbook import Lessonbook
book = Lessonbook(sys.argv[1], embedder=None)
while True:
    with book.run("task") as run:
        run.step("tool", "x" * 5000, error="too long")
    print(run.id, flush=True)
"""


def test_a_run_survives_a_kill_once_its_block_has_ended(location):
    with python(WRITER, location, stdout=subprocess.PIPE, text=True) as process:
        acknowledged = {process.stdout.readline().strip() for _ in range(40)}
        process.send_signal(signal.SIGKILL)
    with Lessonbook(location, background=False) as book:
        assert acknowledged <= {run.id for run in book.experiences()}


@pytest.mark.skipif(not hasattr(os, "fork"), reason="needs fork")
@pytest.mark.filterwarnings("ignore:.*fork.*:DeprecationWarning")
def test_forked_children_go_on_after_the_parent_closes(location):
    fork = multiprocessing.get_context("fork")
    parent_closed = fork.Event()

    def child(start):
        play(book, refunds(5, start))
        parent_closed.wait()
        play(book, refunds(5, start + 5))
        assert book.faults == {}

    with Lessonbook(location, embedder=None) as book:
        play(book, refunds(10))
        children = [fork.Process(target=child, args=(start,)) for start in (10, 20)]
        for process in children:
            process.start()
    parent_closed.set()
    for process in children:
        process.join()
    with Lessonbook(location, background=False) as reopened:
        assert ([process.exitcode for process in children], len(list(reopened.experiences()))) == ([0, 0], 30)


def test_a_locked_book_delays_no_recall_and_loses_no_run(book, location):
    book.add_lesson("Load the order before a refund.")
    blocker = Store(location)
    with Lessonbook(location, embedder=None, background=False) as blocked, blocker.write("default"):
        for id in "abc":
            with blocked.run("Refund the order", id=id) as run:
                assert "Load the order" in run.prompt
        assert sum(blocked.faults.values()) == 1
    blocker.close()
    book.feedback("b", success=True)
    assert [(run.id, run.success) for run in book.experiences()] == [("a", None), ("b", True), ("c", None)]


def test_a_failed_transaction_leaves_nothing(location):
    store = Store(location)
    with pytest.raises(ZeroDivisionError), store.write("s") as conn:
        store.scopes.save_state(conn, "s", "name", b"value")
        assert store.scopes.state("s", "name") == b"value"
        _ = 1 / 0
    assert store.scopes.state("s", "name") is None
    store.close()


def test_an_older_book_is_migrated_and_a_newer_one_refused(book, location, monkeypatch):
    play(book, refunds(2))
    book.close()
    with monkeypatch.context() as patch:
        add_column = sa.text("ALTER TABLE runs ADD COLUMN colour TEXT")
        patch.setattr(
            migrations,
            "MIGRATIONS",
            [
                *migrations.MIGRATIONS,
                migrations.Migration(rows=lambda conn, scope: None, tables=lambda conn: conn.execute(add_column)),
            ],
        )
        for _ in range(2):
            with Lessonbook(location, background=False) as later, later.backend.store.read() as conn:
                assert conn.scalar(sa.select(book_format.c.version)) == len(migrations.MIGRATIONS) + 1
                assert conn.scalar(sa.text("SELECT count(*) FROM runs WHERE colour IS NULL")) == 2
    with pytest.raises(StoreError, match="Upgrade Lessonbook"):
        Lessonbook(location)


def test_what_is_no_book_is_named_and_left_alone(tmp_path):
    (tmp_path / "notes.txt").write_text("not a database " * 100)
    with sqlite3.connect(tmp_path / "shop.db") as other:
        other.execute("CREATE TABLE orders (id)")
    other.close()
    before = {path: path.read_bytes() for path in tmp_path.iterdir()}
    for name, cause in (("notes.txt", "not a database"), ("shop.db", "another program"), ("", "is a folder")):
        with pytest.raises(StoreError, match=cause):
            Lessonbook(tmp_path / name)
    assert {path: path.read_bytes() for path in tmp_path.iterdir()} == before
    with pytest.raises(UsageError, match="mysql"):
        Lessonbook("mysql://user:secret@localhost/db")


@pytest.mark.skipif(os.name != "posix", reason="needs file modes")
def test_a_new_book_is_private_to_its_owner(tmp_path):
    with Lessonbook(tmp_path / "new" / "book.db", background=False):
        assert {path.stat().st_mode & 0o777 for path in (tmp_path / "new").iterdir()} == {0o600}


def test_a_damaged_run_is_named_and_can_be_forgotten(book):
    play(book, [refund(0, id="bad"), refund(1)])
    with book.backend.store.write("default") as conn:
        conn.execute(bodies.update().filter_by(seq=1).values(body=b'{"input": "Ref'))
    with pytest.raises(StoreError, match="'bad' is damaged"):
        book.reflect()
    book.forget("bad")
    assert book.reflect().subject == "1 run"
