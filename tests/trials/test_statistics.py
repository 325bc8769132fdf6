import random

import pytest
from hypothesis import given
from hypothesis import strategies as st

from lessonbook.store.trials import ExposureRow
from lessonbook.trials.allocation import MIN_ARM_SHARE
from lessonbook.trials.observations import Graded
from lessonbook.trials.tally import Tally, direction, interval, observe
from lessonbook.trials.trial import Trial


def play(trial, rng, success, avoided=None):
    """One run. Each outcome is a pair of chances: without the lesson, and with it."""
    probability = trial.probability
    assert MIN_ARM_SHARE - 1e-9 <= probability <= 1 - MIN_ARM_SHARE + 1e-9
    entry = ExposureRow(0, "a", "s", 0, 1, probability, rng.random() < probability, wording=1, unit="u")
    entry.propensity, entry.is_first = probability, True
    trial.add_run(entry, False)
    entry.avoided = avoided and rng.random() < avoided[entry.shown]
    passed = rng.random() < success[entry.shown]
    trial.set_outcome(entry, Graded(passed, float(passed)), False, 0.1)
    trial.recount(None, entry)
    trial.update_verdict()
    return trial.evidence.verdict


def fresh():
    return Trial(wording=1, effectiveness=0.8)


def runs_until(verdict, trial, rng, limit, *world):
    return next((number for number in range(limit) if play(trial, rng, *world) == verdict), limit)


runs = st.lists(st.tuples(st.booleans(), st.floats(0.03, 0.97), st.booleans(), st.floats(0.01, 0.99)), max_size=80)


@given(runs, st.integers(1, 30))
def test_the_interval_holds_the_lift_and_agrees_with_the_test(runs, times):
    tally = Tally()
    for run in runs * times:
        tally = tally.plus(observe(*run))
    low, high = interval(tally, "success")
    assert -1 <= low <= tally.lift <= high <= 1
    assert direction(tally, "success") == (low > 0) - (high < 0)


def test_drifting_tasks_and_constant_looking_give_few_false_verdicts():
    rng, wrong = random.Random(1), 0
    for _ in range(100):
        trial = fresh()
        rates = [0.2 + 0.7 * (number // 60 % 2) for number in range(240)]
        wrong += any(play(trial, rng, (rate, rate), (rate, rate)) != "unknown" for rate in rates)
    assert wrong <= 5


@pytest.mark.parametrize("world", [(0.4, 0.55), (0.5, 1.0), (0.9, 0.8)])
def test_intervals_cover_the_true_lift(world):
    rng, covered = random.Random(2), 0
    for _ in range(40):
        trial = fresh()
        for _ in range(150):
            play(trial, rng, world)
        low, high = trial.evidence.interval("success")
        covered += low <= world[1] - world[0] <= high
    assert covered >= 38


@pytest.mark.parametrize(("after", "verdict", "limit"), [((0.7, 0.3), "hurts", 700), ((0.4, 0.4), "unknown", 500)])
def test_a_change_is_noticed_after_a_long_good_history(after, verdict, limit):
    rng, trial = random.Random(3), fresh()
    for _ in range(10_000):
        play(trial, rng, (0.4, 0.8))
    assert trial.evidence.verdict == "helps"
    assert runs_until(verdict, trial, rng, limit, after) < limit


def test_harder_tasks_do_not_cost_a_lesson_its_proof():
    rng, trial = random.Random(4), fresh()
    for _ in range(1000):
        play(trial, rng, (0.4, 0.9))
    assert {play(trial, rng, (0.05, 0.55)) for _ in range(1000)} == {"helps"}
    assert trial.round > 0


def test_a_lesson_that_avoids_its_error_by_failing_the_task_hurts():
    rng, trial = random.Random(5), fresh()
    assert runs_until("hurts", trial, rng, 500, (0.7, 0.2), (0.4, 1.0)) < 500
    assert trial.evidence.basis == "success"
