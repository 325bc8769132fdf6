"""A session looks back over a bounded number of runs, which these tests make small."""

from datetime import timedelta

import pytest

from lessonbook.store.backlog import BacklogStore
from tests.llm_reflection.scripts import CHECK, add, asked, shown, statuses


@pytest.fixture(autouse=True)
def short_memory(monkeypatch):
    monkeypatch.setattr("lessonbook.store.backlog._MAX_LOOK_BACK_ROWS", 20)


def test_fault_15_a_session_on_new_runs_does_not_load_the_old_ones(book, monkeypatch):
    add(book, range(600))
    book.reflect()
    loaded, load = [], BacklogStore._entries

    def counting(*arguments, **values):
        entries = load(*arguments, **values)
        loaded.extend(entries)
        return entries

    monkeypatch.setattr(BacklogStore, "_entries", counting)
    add(book, range(600, 605))
    assert book.reflect().metadata["llm"]["pending"] == 0
    assert 0 < len({entry.seq for entry in loaded}) < 300


def test_runs_that_were_read_long_ago_count_towards_the_first_hundred(book, script, llm):
    script.lessons = {}
    for start in range(0, 300, 30):
        add(book, range(start, start + 30))
        coverage = book.reflect().metadata["llm"]["coverage"]
    assert (sum(len(shown(request)) for request in asked(llm)), coverage) == (100, 1 / 3)


def test_a_rare_cluster_gets_its_three_groups_from_far_apart(book, llm):
    add(book, [1], id="passed", tool="decline_request", success=True)
    for number in range(3):
        add(book, [number])
        book.reflect()
        add(book, range(100 + 150 * number, 250 + 150 * number), success=True)
        book.reflect()
    assert statuses(book) == {CHECK: "trial"}
    assert "Passed, on the same task" in asked(llm)[1].text


def test_trimmed_runs_are_no_work_for_the_model(book):
    add(book, range(3), success=True)
    book.reflect()
    assert book.trim(older_than=timedelta(0)) == 3
    assert not book.backend.reflector.model_has_work("default")
