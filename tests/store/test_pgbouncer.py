"""Books work behind PgBouncer in transaction mode, where clients take turns on a few server connections."""

import io
from concurrent.futures import ThreadPoolExecutor
from datetime import timedelta

import psycopg
import pytest

from lessonbook import Lessonbook
from lessonbook.report.backup import export_jsonl
from tests.postgres import pgbouncer
from tests.worlds import live, ok, play, refunds, run

POOL_SIZE = 2


@pytest.fixture
def pooled_url(postgres, tmp_path, monkeypatch):
    monkeypatch.setenv("XDG_STATE_HOME", str(tmp_path))
    with postgres.database() as url, pgbouncer(url, POOL_SIZE) as pooled:
        yield pooled


def test_the_pool_does_not_support_prepared_statements(pooled_url):
    """If it did, the next test would pass whether or not books prepare statements."""
    with pytest.raises(psycopg.errors.DuplicatePreparedStatement):
        for _ in range(POOL_SIZE + 1):  # Two of these clients must get the same server connection.
            with psycopg.connect(pooled_url, autocommit=True) as client:
                client.execute("SELECT 1", prepare=True)


def test_several_books_record_reflect_trim_and_dump_through_one_pool(pooled_url):
    def work(scope):
        with Lessonbook(pooled_url, embedder=None, background=False, holdout=0) as book:
            play(book, refunds(6), scope)
            book.reflect(scope=scope)
            [lesson] = live(book, scope)
            play(book, [run(f"Look up plan {number}", ok("look")) for number in range(20)], scope)
            assert book.faults == {}
            assert export_jsonl(book, io.BytesIO(), scope=scope)["runs"] == 26
            assert book.trim(older_than=timedelta(0), scope=scope) == 26 - len(lesson.evidence)
            assert {kept.id for kept in book.experiences(scope=scope)} == set(lesson.evidence)
            assert book.faults == {}

    with ThreadPoolExecutor(4) as threads:
        list(threads.map(work, [f"tenant-{number}" for number in range(4)]))
