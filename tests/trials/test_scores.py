import json
import random

import pytest
from hypothesis import given
from hypothesis import strategies as st

from lessonbook import Experience, SelfReflectiveAgent
from lessonbook.records.scores import SeenScores, scale_of
from tests.trials.books import TASK, add, open_book, play

SCALES = {
    "stars": ([1, 2, 3], [4, 5]),
    "rewards": ([0, 0.2, 0.5], [0.6, 1]),
    "thumbs": ([-1], [1]),
    "signed": ([-2, -1, 0], [1, 2]),
    "sentiment": ([-0.9, 0], [0.2, 1]),
    "penalties": ([-0.1, 0.2], [1]),
    "stars and a slip": ([1, 2, 3] * 2, [4, 5, 4, 44]),
    "marks": ([1, 5], [6, 10]),
    "percent": ([0, 45], [80, 100]),
}


@pytest.mark.parametrize(("bad", "good"), SCALES.values(), ids=SCALES)
def test_every_way_in_reads_a_score_alike(bad, good, location, tmp_path):
    scores, expected = bad + good, [False] * len(bad) + [True] * len(good)
    runs = [Experience(id=f"r{number}", input=f"task {number}", score=score) for number, score in enumerate(scores)]
    log = tmp_path / "log.jsonl"
    log.write_text("".join(json.dumps({"input": run.task, "output": "ok", "score": run.score}) + "\n" for run in runs))
    with open_book(location) as book:
        book.add_experiences(runs, scope="added")
        book.import_logs(log, scope="imported")
        for run in runs:
            with book.run(run.task, scope="finished") as live:
                live.finish("", score=run.score)
            with book.run(run.task, id=run.id, scope="feedback"):
                pass
            book.feedback(run.id, score=run.score, scope="feedback")
            with book.run(run.task, conversation=run.id, scope="chat") as turn:
                turn.finish("", score=run.score)
            agent = SelfReflectiveAgent(str.upper, book, evaluator=lambda _, run=run: run.score, scope="evaluated")
            told = agent.execute(run.task).metadata["success"]
        assert told is True
        for scope in book.scopes():
            assert [run.success for run in book.experiences(scope=scope)] == expected, scope
            assert book.reflect(scope=scope).performance_score == pytest.approx(len(good) / len(scores))
        assert book.reflect(runs).performance_score == pytest.approx(len(good) / len(scores))
        assert book.faults == {}


@pytest.mark.parametrize(
    ("without", "with_it", "lift"), [((3, 4), (5, 5), 0.375), ((0.0, 0.1), (0.3, 0.5), 0.35), ((-1, 0), (0, 1), 0.5)]
)
def test_a_trial_counts_a_score_by_its_place_on_the_scale(book, without, with_it, lift):
    id, rng = add(book), random.Random(1)
    play(book, 200, lambda shown: rng.choice(with_it if shown else without), field="score")
    effect = book.effect(id)
    assert (effect.verdict, effect.lift) == ("helps", pytest.approx(lift, abs=0.1))


def test_a_reported_outcome_overrules_a_score_in_either_order(book):
    play(book, 2, lambda shown: None)
    for id, reports in {"run0": [{"score": 1}, {"success": True}], "run1": [{"success": True}, {"score": 1}]}.items():
        for report in reports:
            book.feedback(id, **report)
    with book.run(TASK) as run:
        run.finish("", score=4)
    assert [run.success for run in book.experiences()] == [True] * 3


def test_correcting_a_score_that_was_off_the_scale_corrects_the_others(book):
    play(book, 3, lambda shown: 4, field="score")
    book.feedback("run2", score=44)
    assert book.experience("run0").success is False
    book.feedback("run2", score=4)
    assert [run.success for run in book.experiences()] == [True] * 3


@pytest.mark.parametrize("stray", [44, 1e300, -400])
def test_a_stray_score_changes_no_other_outcome(location, stray):
    with open_book(location) as book:
        id = add(book)
        play(book, 120, lambda shown: 5 if shown else 2, field="score")
        before = [run.success for run in book.experiences()]
        play(book, 1, lambda shown: stray, name="stray", field="score")
        assert [run.success for run in book.experiences()] == [*before, stray > 0]
        assert book.lesson(id).status == "proven"


def test_a_stray_among_the_first_scores_is_outvoted(book):
    play(book, 1, lambda shown: 44, name="stray", field="score")
    play(book, 9, lambda shown: 4, field="score")
    assert [run.success for run in book.experiences()] == [True] * 10


@given(st.lists(st.floats(-200, 200), min_size=1, max_size=40), st.integers(1, 100))
def test_keeping_only_the_ends_gives_the_scale_of_all_scores(some, repeats):
    scores = sorted(some * repeats)
    assert SeenScores(some * repeats).scale == scale_of(len(scores), lambda n: (scores[n], scores[-1 - n]))


def test_complaints_that_come_as_low_ratings_retire_a_harmful_lesson(book):
    id, rng = add(book), random.Random(2)
    play(book, 300, lambda shown: rng.choice([1, 2, 2]) if rng.random() < 0.2 + 0.5 * shown else None, field="score")
    assert (book.lesson(id).status, book.effect(id).basis) == ("retired", "failures")


def test_two_higher_ratings_show_that_many_ones_were_stars(book):
    play(book, 100, lambda shown: 1, field="score")
    play(book, 1, lambda shown: 5, name="first", field="score")
    assert book.experience("run0").success is True
    play(book, 1, lambda shown: 2, name="second", field="score")
    assert book.experience("run0").success is False
