"""The queries and figures behind the pages."""

import random
from datetime import timedelta

import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st
from scipy.stats import binomtest

from lessonbook import Experience, LearningPoint, Lessonbook
from lessonbook.records import now
from lessonbook.report.html.charts import curve
from lessonbook.report.html.figures import Figures
from lessonbook.store.queries import Queries
from lessonbook.text.figures import duration, percent


@given(st.lists(st.booleans(), min_size=40, max_size=900))
def test_the_curve_holds_every_run_once_with_wilsons_interval(passes):
    points = curve(np.array(list(enumerate(passes)), float))
    assert sum(point.runs for point in points) == len(passes)
    assert sum(point.runs * point.rate for point in points) == pytest.approx(sum(passes))
    first = points[0]
    interval = binomtest(sum(passes[: first.runs]), first.runs).proportion_ci(method="wilson")
    assert (first.low, first.high) == pytest.approx(interval, abs=1e-4)


def test_outcomes_come_in_order_of_time(book):
    began = now()
    for number in range(40):  # Newest first, as some exports are, and in turns.
        run = Experience(input="Task", success=number < 20, timestamp=began - timedelta(hours=number))
        book.add_experiences([run], scope="ab"[number % 2])
    assert Figures(book.backend.store).of("a").outcomes[:, 1].tolist() == [0] * 10 + [1] * 10


@pytest.mark.parametrize("seed", range(3))
def test_kept_figures_follow_every_kind_of_change(location, monkeypatch, seed):
    monkeypatch.setattr("lessonbook.report.html.figures.BLOCK_RUNS", 7)
    with Lessonbook(location, embedder=None, background=False, holdout=0.5) as book:
        chance, figures = random.Random(seed), Figures(book.backend.store)
        for round in range(12):
            if round == 9:
                book.forget(scope="default")
            if not book.lessons():
                book.add_lesson("Refund the order.", pinned=False)
            for number in range(9):
                with book.run("Refund the order.", id=f"{round}-{number}") as run:
                    run.step("refund", error=chance.choice([None, "declined"]))
                    run.finish(success=chance.choice([True, False, None]))
            ids = [run.id for run in book.runs(limit=200)]
            book.feedback(chance.choice(ids), success=chance.random() < 0.5)
            if round % 4 == 3:
                book.forget(chance.choice(ids))
            runs, kept, lift = list(book.experiences()), figures.of("default"), book.overall_effect()
            outcomes = [run.success for run in runs if run.success is not None]
            failed_calls = sum(run.steps[0].error is not None for run in runs)
            assert kept.totals == (len(runs), len(outcomes), sum(outcomes), 0, failed_calls)
            assert kept.outcomes[:, 1].tolist() == outcomes
            assert kept.lift.model_dump(exclude={"usage"}) == pytest.approx(lift.model_dump(exclude={"usage"}))


@pytest.mark.parametrize(
    ("share", "said"), [(299 / 300, "99.7%"), (1, "100%"), (0.99999, ">99.9%"), (0.004, "0.4%"), (1e-5, "<0.1%")]
)
def test_only_all_and_none_are_round(share, said):
    assert percent(share) == said


def test_times_have_no_exponent():
    assert list(map(duration, (9.1e-05, 0.0123, 0.9999, 12.34, 4321))) == [
        "under 1 ms",
        "12 ms",
        "1 s",
        "12.3 s",
        "4,321 s",
    ]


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
        elif book.lesson(id).status == "retired":
            book.restore(id)
        else:
            chance.choice([book.approve, book.pin, book.retire])(id)
        moments.append(now())
    for moment in chance.sample(moments, 3):
        planned = {then.id: (then.lesson, then.status) for _, then in book.plan_roll_back(moment).changes}
        assert planned == {point.id: (point.lesson, point.status) for point in book.roll_back(moment)}


def test_a_rollback_keeps_what_the_history_lacks(book):
    point = book.add_lesson(LearningPoint(lesson="Be brief.", examples=["A task"], worked={"task": "A task"}))
    moment = now()
    book.edit(point.id, "Be long.")
    [restored] = book.roll_back(moment)
    assert (restored.lesson, restored.examples, restored.worked) == (point.lesson, ["A task"], point.worked)
    assert book.roll_back(moment) == []
