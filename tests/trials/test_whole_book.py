"""Blank runs, what runs use, and lessons that arrive late."""

import random
from itertools import product

import pytest

from benchmarks.simulation.book import SimulatedBook
from lessonbook import Experience, Step
from lessonbook.store.trials import ExposureRow
from lessonbook.text.signatures import failure_keys
from lessonbook.trials.draws import chance_of_none, set_propensities
from tests.trials.books import TASK, add, open_book, play

TEXTS = {"a": "Load the order first.", "b": "Ask for a receipt.", "c": "Quote prices in euros."}


def test_lessons_that_stand_in_for_each_other_get_their_joint_lift_as_in_the_simulation(book):
    simulated, rng = SimulatedBook("default", TEXTS), random.Random(1)
    for id, text in TEXTS.items():
        add(book, id=id, lesson=text)
    for number in range(900):
        with book.run(TASK, group=str(number)) as run:
            success = rng.random() < (0.7 if run.lessons else 0.3)
            run.finish("", success=success)
        exposures = simulated.draw(str(number), TEXTS)
        assert {one.lesson for one in exposures if one.shown} == {point.id for point in run.lessons}
        simulated.record(exposures, success)
    overall, expected = book.overall_effect(), simulated.overall()
    assert (overall.verdict, overall.lift) == ("helps", pytest.approx(0.38, abs=0.12))
    assert (overall.low, overall.high) == pytest.approx((expected.low, expected.high))
    assert 25 < overall.withheld < 120


def test_a_blank_run_keeps_pinned_lessons(book):
    add(book, id="a", lesson=TEXTS["a"])
    add(book, id="b", lesson=TEXTS["b"], pinned=True)
    play(book, 100, lambda shown: True)
    assert all(one.shown for n in range(100) for one in book.exposures(f"run{n}") if one.lesson == "b")


def test_a_propensity_is_the_chance_of_being_shown_given_the_other_draws():
    blank, own = 0.05, (0.9, 0.5, 0.2)

    def chance(shown):
        unless_blank = 1 - blank
        for probability, on in zip(own, shown, strict=True):
            unless_blank *= probability if on else 1 - probability
        return unless_blank + blank * (not any(shown))

    for shown in product([False, True], repeat=3):
        entries = [
            ExposureRow(0, "", "", 0, 1, p * (1 - blank), on, blank=blank) for p, on in zip(own, shown, strict=True)
        ]
        set_propensities(entries)
        given, withheld = chance((True, *shown[1:])), chance((False, *shown[1:]))
        assert entries[0].propensity == pytest.approx(given / (given + withheld))
        assert chance_of_none(entries) == pytest.approx(chance([False] * 3))


def test_a_lesson_that_saves_calls_and_changes_no_outcome_says_so_and_stays(location):
    rng = random.Random(2)
    with open_book(location, holdout=0.5) as book:
        id = add(book)
        for number in range(600):
            with book.run(TASK, id=number) as run:
                for _ in range(rng.randint(1, 3) + 2 * (not run.lessons)):
                    run.step("read")
                run.tokens = rng.randint(500, 1500)
                run.finish("", success=True)
        effect, overall = book.effect(id), book.overall_effect()
        assert book.lesson(id).status == "trial"
    calls = effect.usage["tool_calls"]
    assert calls.low < -2 < calls.high < -1.5
    assert calls.without == pytest.approx(4, abs=0.2)
    assert not effect.usage["tokens"].is_clear
    assert "cost" not in effect.usage
    assert " tool calls a run (" in str(effect)
    assert overall.usage["tool_calls"].low < -1 < overall.usage["tool_calls"].high < 0


def test_a_conversation_counts_what_all_its_turns_use():
    with open_book(holdout=0.5) as book:
        id = add(book)
        for number, _ in product(range(30), range(3)):
            with book.run(TASK, conversation=f"c{number}") as run:
                run.tokens = 100 if run.lessons else 300
        tokens = book.effect(id).usage["tokens"]
        assert (tokens.change, tokens.without) == pytest.approx((-600, 900))
        assert book.overall_effect().usage["tokens"].without == pytest.approx(900)


def test_a_lesson_that_only_arrives_as_a_hint_is_tried(book):
    step = Step(tool="refund", error="the order is not loaded")
    id = add(book, targets=list(failure_keys([step])))
    for number in range(60):
        with book.run("track a parcel", id=number) as run:
            run.finish("", success=bool(run.step("refund", error=step.error)))
    assert (book.lesson(id).status, book.exposures(59)[0].moment) == ("proven", "hint")


def test_a_lesson_that_only_arrives_as_a_warning_is_tried(book):
    id = add(book, tools=["refund"], check="args.amount > 100")
    for number in range(120):
        with book.run("track a parcel", id=number) as run:
            run.finish("", success=bool(run.check("refund", {"amount": 200 * (number % 2)})))
    effect = book.effect(id)
    assert (effect.verdict, effect.shown + effect.withheld) == ("helps", 60)


def test_a_lesson_that_only_saves_is_mostly_shown():
    rng, shown = random.Random(3), []
    by_calls = [Experience(steps=[Step(tool="read")] * calls) for calls in range(7)]
    for world in range(10):
        simulated = SimulatedBook(str(world), ["a"])
        for number in range(400):
            [exposure] = simulated.draw(str(number), ["a"])
            simulated.record([exposure], rng.random() < 0.6, by_calls[rng.randint(1, 4) + 2 * (not exposure.shown)])
            shown += [exposure.shown] * (number >= 200)
    assert sum(shown) > 0.65 * len(shown)
