"""The book has one lesson in each scope. The figures are what the release that wrote it printed."""

import gzip
from pathlib import Path

import pytest

from tests.trials.books import open_book

BOOK = Path(__file__).parents[1] / "store" / "books" / "format-1-trials.sqlite.gz"


@pytest.fixture
def book(tmp_path):
    (tmp_path / "old.db").write_bytes(gzip.decompress(BOOK.read_bytes()))
    with open_book(tmp_path / "old.db") as book:
        yield book
        assert book.faults == {}


def run_once(book, scope, **outcome):
    with book.run("refund an order", scope=scope) as run:
        run.finish("", **outcome)
    return book.lesson("load", scope=scope).status


def test_trials_of_format_1_keep_their_evidence(book):
    assert (
        str(book.effect("load", scope="proven")) == "helps: success +73 points (+8.9 to +100.0); 110 shown, 10 withheld"
    )
    assert "+34 points (-60.6 to +100.0); 30 shown, 5 withheld, 5 without" in str(book.effect("load", scope="open"))
    assert (run_once(book, "proven", success=True), run_once(book, "open")) == ("proven", "trial")
    assert book.overall_effect(scope="proven").lift > 0.4


def test_their_complaints_and_scores_count_from_the_next_run_on(book):
    assert (run_once(book, "complaints"), run_once(book, "scored", score=5)) == ("retired", "proven")


def test_their_runs_can_be_taken_out_again(book):
    for number in range(80):
        book.forget(f"r{number}", scope="open")
    effect = book.effect("load", scope="open")
    assert (effect.shown, effect.withheld, effect.missing, effect.lift) == (0, 0, 0, 0)
