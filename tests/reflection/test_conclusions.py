"""A failure's runs are read again only when there is news, and the result is as if they had been."""

import pytest

from lessonbook.reflection.counting import teaching
from tests.worlds import failed, learn, live, ok, refund, refunds, run


@pytest.fixture
def read(monkeypatch):
    """The failures whose runs have been read."""
    keys, original = [], teaching.examine
    monkeypatch.setattr(
        teaching, "examine", lambda sample, checks: keys.extend(sample.keys) or original(sample, checks)
    )
    return keys


def told(result):
    lessons = [(point.id, point.lesson, point.status) for point in result.learning_points]
    return lessons, [(one.description, one.evidence) for one in result.insights], result.improvements, result.evaluation


def test_without_news_nothing_is_read_and_the_result_is_the_same(book, read):
    first = learn(book, refunds(50))
    assert first.learning_points
    read.clear()
    assert told(book.reflect()) == told(book.reflect(dry_run=True)) == told(first)
    assert not read


def test_a_tenth_more_runs_are_news_and_so_are_revised_outcomes(book, read):
    learn(book, [refund(number, id=str(number)) for number in range(50)])
    read.clear()
    assert "52 of 52 runs" in learn(book, refunds(2, 50)).insights[0].description
    assert not read
    assert learn(book, refunds(3, 52)).learning_points[0].groups == 55
    for id in ("47", "48", "49"):
        book.feedback(id, success=False)
    book.reflect()
    assert len(read) == 2


def test_runs_that_avoid_the_failure_are_news_once_they_are_many(book, read):
    learn(book, refunds(50))
    read.clear()
    learn(book, [run(f"Pay back {n}", ok("load_order", order=n), ok("refund", order=n)) for n in range(6)])
    assert len(read) == 1


def test_a_forgotten_run_leaves_the_conclusions(book):
    learn(book, [*refunds(49), refund(49, id="run-of-z")])
    book.forget("run-of-z")
    assert b"run-of-z" not in book.backend.store.scopes.state("default", "conclusions")
    assert "run-of-z" not in book.reflect().model_dump_json()


def test_an_erased_lesson_is_learned_again(book):
    [point] = learn(book, refunds(50)).learning_points
    with book.backend.store.write("default") as conn:
        book.backend.store.lessons.erase(conn, "default", point.id)
    assert [again.lesson for again in book.reflect().learning_points] == [point.lesson]


def test_a_settled_lesson_gives_way_when_another_failure_shows_it_outdated(book):
    def change(number, old, new, error):
        order = 9000 + number
        return run(f"Ship {order}", failed("ship", error, order=order, api=old), ok("ship", order=order, api=new))

    learn(book, [change(number, "alpha", "beta", "that api is too old") for number in range(45)])
    assert ["beta" in point.lesson for point in live(book)] == [True]
    learn(book, [change(number, "beta", "gamma", "that api was withdrawn") for number in range(45, 49)])
    assert ["gamma" in point.lesson for point in live(book)] == [True]
