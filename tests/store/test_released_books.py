"""A book of each released format, and what it held. These files never change; a release adds a pair."""

import gzip
import json
import sqlite3
from contextlib import closing
from pathlib import Path

import pytest
from pydantic_core import to_jsonable_python

from lessonbook import Lessonbook
from lessonbook.report.backup import load_jsonl
from lessonbook.store.migrations import MIGRATIONS
from tests.worlds import learn, live, refunds

BOOKS = Path(__file__).parent / "books"


def contents(book):
    return to_jsonable_python(
        {
            scope: {
                "runs": list(book.experiences(scope=scope)),
                "exposures": [book.exposures(run.id, scope=scope) for run in book.experiences(scope=scope)],
                "lessons": book.lessons(scope=scope),
                "history": [book.history(point.id, scope=scope) for point in book.lessons(scope=scope)],
                "trials": {id: (effect.shown, effect.withheld) for id, effect in book.effects(scope=scope).items()},
                "reflections": book.reflections(scope=scope),
            }
            for scope in book.scopes()
        }
    )


def holds(now, then):
    """Later releases may add fields."""
    if isinstance(then, dict):
        return all(name in now and holds(now[name], value) for name, value in then.items())
    if isinstance(then, list):
        return len(now) == len(then) and all(map(holds, now, then, strict=True))
    return now == then


def columns(path):
    query = "SELECT t.name, c.name FROM sqlite_master t, pragma_table_info(t.name) c WHERE t.type = 'table'"
    with closing(sqlite3.connect(path)) as connection:
        return set(connection.execute(query))


@pytest.mark.parametrize("version", range(1, len(MIGRATIONS) + 1))
def test_a_released_book_opens_whole_and_goes_on_learning(version, tmp_path):
    old, new = tmp_path / "old.db", tmp_path / "new.db"
    old.write_bytes(gzip.decompress((BOOKS / f"format-{version}.sqlite.gz").read_bytes()))
    with Lessonbook(old, embedder=None, background=False) as book:
        assert holds(contents(book), json.loads(gzip.decompress((BOOKS / f"format-{version}.json.gz").read_bytes())))
        before = book.lessons()
        assert learn(book, refunds(5, start=100)).subject == "39 runs"
        assert [point.id for point in book.lessons()] == [point.id for point in before]
        assert book.lessons()[0].groups > before[0].groups
        assert book.faults == {}
    Lessonbook(new, background=False).close()
    assert columns(old) == columns(new)


def assert_retirements_are_fields(book):
    by_text = {point.lesson: point for point in book.lessons()}
    merged = by_text["Get the number of the order from the customer."]
    assert merged.merged_into == by_text["Ask for the order number."].id
    assert [text for text, point in by_text.items() if point.superseded] == ["Use endpoint v1."]
    restored = book.history(by_text["Quote prices in euros."].id)
    assert [change.point.superseded for change in restored] == [False, True, False]
    assert len(book.runs()) == 4


def test_why_a_lesson_of_format_1_was_retired_is_kept(tmp_path):
    (tmp_path / "old.db").write_bytes(gzip.decompress((BOOKS / "format-1-retirements.sqlite.gz").read_bytes()))
    with Lessonbook(tmp_path / "old.db", embedder=None, background=False) as book:
        assert_retirements_are_fields(book)


def test_a_dump_of_format_1_is_restored_and_migrated(book):
    load_jsonl(book, BOOKS / "format-1-retirements.jsonl.gz")
    assert_retirements_are_fields(book)


def test_the_next_reflection_cleans_what_format_1_had_learned(tmp_path):
    (tmp_path / "old.db").write_bytes(gzip.decompress((BOOKS / "format-1-leaks.sqlite.gz").read_bytes()))

    def texts():
        versions = [*book.lessons(), *(change.point for point in book.lessons() for change in book.history(point.id))]
        return " ".join(point.model_dump_json(include={"lesson", "worked", "targets"}) for point in versions).lower()

    with Lessonbook(tmp_path / "old.db", embedder=None, background=False) as book:
        private = ["odile", "zolvexin", "larkspur", "ottilie", "brandvold"]
        assert all(word in texts() for word in private)
        assert len(live(book)) == 4  # One is sound. The others: a declined call, a customer's payee, and chatter.
        book.reflect()
        assert not any(word in texts() for word in private)
        assert [point.lesson.split()[:2] for point in live(book)] == [["Call", "load_prescription"]]
