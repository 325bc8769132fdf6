import random

import pytest

from tests.trials.books import add, open_book, play


def statuses(book, id):
    return [change.point.status for change in book.history(id)]


def test_successes_that_come_in_a_later_batch_cannot_retire_a_good_lesson(book):
    id, rng = add(book), random.Random(1)
    play(book, 500, lambda shown: None if rng.random() < 0.4 + 0.3 * shown else False)
    effect = book.effect(id)
    assert (effect.verdict, effect.basis, effect.success.low, effect.success.high) == ("helps", "failures", -1, 1)
    assert effect.low < 0.3 < effect.high
    for run in list(book.experiences()):
        book.feedback(run.id, success=run.success is None)
    effect = book.effect(id)
    assert (effect.verdict, effect.basis, effect.missing, effect.failures) == ("helps", "success", 0, None)
    assert "retired" not in statuses(book, id)


def test_complaints_alone_retire_a_harmful_lesson(book):
    id, rng = add(book), random.Random(2)
    play(book, 300, lambda shown: None if rng.random() < 0.8 - 0.5 * shown else False)
    assert book.lesson(id).status == "retired"
    assert str(book.effect(id)).startswith("hurts: runs without a reported failure -")
    assert book.overall_effect().basis == "failures"


def test_praise_alone_proves_a_helpful_lesson(book):
    id, rng = add(book), random.Random(3)
    play(book, 300, lambda shown: rng.random() < 0.2 + 0.5 * shown or None)
    assert (book.lesson(id).status, book.effect(id).basis) == ("proven", "passes")


def test_a_complaint_about_any_run_of_a_group_counts_for_the_group():
    with open_book(holdout=0.5) as book:
        id = add(book)
        for group in range(60):
            if play(book, 2, lambda shown: None, f"{group}-", f"g{group}")[0]:
                book.feedback(f"{group}-1", success=False)
        effect = book.effect(id)
    assert (effect.verdict, effect.basis) == ("hurts", "failures")
    assert effect.lift < -0.7


@pytest.mark.parametrize("reports_failures_alike", [False, True])
def test_a_lesson_that_only_changes_what_is_reported_gets_no_verdict(reports_failures_alike):
    rng = random.Random(4)

    def outcome(shown):
        success = rng.random() < 0.5
        return success if shown or (reports_failures_alike and not success) or rng.random() < 0.2 else None

    with open_book(holdout=0.5) as book:
        id = add(book)
        play(book, 400, outcome)
        assert statuses(book, id) == ["trial"]


def test_revised_outcomes_bring_back_what_the_trial_retired_but_not_what_a_person_did(book):
    id = add(book)
    shown = play(book, 60, lambda shown: not shown)
    counted = book.effect(id).shown
    assert book.lesson(id).status == "retired"
    for number, saw in enumerate(shown):
        book.feedback(f"run{number}", success=saw)
    assert statuses(book, id) == ["trial", "retired", "trial"]
    assert (book.effect(id).shown, book.effect(id).lift > 0) == (counted, True)
    book.retire(id)
    book.feedback("run5", success=not shown[5])
    assert book.lesson(id).status == "retired"


def test_forgetting_its_runs_does_not_bring_a_harmful_lesson_back(book):
    id = add(book)
    play(book, 40, lambda shown: not shown)
    for number in range(40):
        book.forget(f"run{number}")
    assert book.lesson(id).status == "retired"
