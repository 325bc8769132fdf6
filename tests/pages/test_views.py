"""The queries and figures behind the pages."""

import random
from datetime import timedelta

import pytest
from hypothesis import given
from hypothesis import strategies as st
from scipy.stats import binomtest

from lessonbook import Experience, LearningPoint
from lessonbook.lessons.moderation import plan_roll_back
from lessonbook.records import now
from lessonbook.report.html.charts import curve
from lessonbook.store.queries import Queries


@given(st.lists(st.booleans(), min_size=40, max_size=900))
def test_the_curve_holds_every_run_once_with_wilsons_interval(passes):
    points = curve(list(enumerate(passes)))
    assert sum(point.runs for point in points) == len(passes)
    assert sum(point.runs * point.rate for point in points) == pytest.approx(sum(passes))
    first = points[0]
    interval = binomtest(sum(passes[: first.runs]), first.runs).proportion_ci(method="wilson")
    assert (first.low, first.high) == pytest.approx(interval, abs=1e-4)


def test_outcomes_come_in_order_of_time_and_a_sample_misses_no_scope(book):
    began = now()
    for number in range(200):  # Newest first, as some exports are, and in turns.
        run = Experience(input="Task", success=number < 100, timestamp=began - timedelta(hours=number))
        book.add_experiences([run], scope="ab"[number % 2])
    views = Queries(book.backend.store)
    assert [passed for _, passed in views.outcomes("a", 1)] == [False] * 50 + [True] * 50
    assert all(40 <= len(views.outcomes(scope, 0.5)) <= 60 for scope in "ab")


def test_a_search_finds_all_words_in_any_case_and_script(book):
    for text in ("Prüfe die GRÖSSE zuerst.", "退款前先加载订单。", 'Write "100%" in full.'):
        book.add_lesson(text)
    book.add_lesson("Prüfe die Größe.", scope="other")

    def found(search):
        return [point.lesson[:5] for point in Queries(book.backend.store).lessons("default", limit=9, search=search)]

    assert (found("größe PRÜFE"), found("订单"), found('%"'), found("lesson")) == (
        ["Prüfe"],
        ["退款前先加"],
        ["Write"],
        [],
    )


@pytest.mark.parametrize("seed", range(5))
def test_the_preview_is_what_a_rollback_does(book, seed):
    chance, moments = random.Random(seed), []
    for number in range(25):
        if number % 5 == 0:
            point = LearningPoint(lesson=f"Use endpoint v{number}.", origin=chance.choice(["model", "person"]))
            book.add_lesson(point, pinned=False)
        id = chance.choice(book.lessons()).id
        if chance.random() < 0.3:
            book.edit(id, f"Wait {number} seconds.")
        else:
            chance.choice([book.approve, book.pin, book.retire, book.restore])(id)
        moments.append(now())
    for moment in chance.sample(moments, 3):
        plan = plan_roll_back(book.backend.store, "default", moment)
        planned = {then["id"]: (then["lesson"], then["status"]) for _, then in plan}
        assert planned == {point.id: (point.lesson, point.status) for point in book.roll_back(moment)}


def test_a_rollback_keeps_what_the_history_lacks(book):
    point = book.add_lesson(LearningPoint(lesson="Be brief.", examples=["A task"], worked={"task": "A task"}))
    moment = now()
    book.edit(point.id, "Be long.")
    [restored] = book.roll_back(moment)
    assert (restored.lesson, restored.examples, restored.worked) == (point.lesson, ["A task"], point.worked)
    assert book.roll_back(moment) == []
