import pytest

from lessonbook import LearningPoint, LessonbookError
from lessonbook.records import Experience, Step
from lessonbook.text.signatures import failure_keys
from tests.trials.books import TASK, add, open_book, play


def test_a_helpful_lesson_is_soon_proven_and_a_change_retires_it(book):
    id = add(book)
    play(book, 40, lambda shown: shown)
    effect = book.effect(id)
    assert (book.lesson(id).status, effect.verdict, effect.basis) == ("proven", "helps", "success")
    assert 0 < effect.low <= effect.lift <= effect.high
    assert str(effect).startswith("helps: success +")
    play(book, 80, lambda shown: not shown, "later")
    assert book.lesson(id).status == "retired"
    assert book.history(id)[-1].by == "trial"
    assert book.history(id)[-1].reason.startswith("hurts")


def test_a_restored_lesson_starts_afresh(book):
    id = add(book)
    play(book, 60, lambda shown: not shown)
    assert book.effect(id).verdict == "hurts"
    book.restore(id)
    book.feedback("run0", success=not book.experience("run0").success)
    effect = book.effect(id)
    assert (book.lesson(id).status, effect.verdict, effect.shown, effect.withheld) == ("trial", "unknown", 0, 0)


def test_a_lesson_that_does_nothing_is_retired():
    with open_book(holdout=0.5) as book:
        id = add(book)
        play(book, 1100, lambda shown: True)
        assert (book.lesson(id).status, book.effect(id).verdict) == ("retired", "unknown")
        assert book.effect(id).negligible


def test_a_pinned_lesson_is_never_withheld_or_retired(book):
    id = add(book, pinned=True)
    assert all(play(book, 60, lambda shown: False))
    assert (book.lesson(id).status, book.effect(id).runs_needed) == ("pinned", None)


def test_runs_without_an_outcome_mostly_see_the_lesson_and_prove_nothing(book):
    id = add(book)
    assert 60 < sum(play(book, 100, lambda shown: None)) < 100
    book.add_experiences([Experience(input=TASK, success=True)])
    effect = book.effect(id)
    assert (effect.verdict, effect.shown, effect.withheld) == ("unknown", 0, 0)
    assert effect.runs_needed > 10


def test_a_target_error_gives_a_verdict_without_outcomes(book):
    step = Step(tool="refund", error="the order is not loaded")
    id = add(book, targets=list(failure_keys([step])))
    for number in range(40):
        with book.run(TASK, id=number) as run:
            run.step("refund", {}, error=None if run.lessons else step.error)
    assert (book.effect(id).verdict, book.effect(id).basis) == ("helps", "target")


def test_a_group_keeps_its_draw_across_books_and_counts_once(location):
    with open_book(location) as one, open_book(location, holdout=0.9) as other:
        id = add(one)
        first = [play(one, 1, lambda shown: shown, f"a{group}-", group)[0] for group in range(1, 16)]
        again = [play(other, 1, lambda shown: shown, f"b{group}-", group)[0] for group in range(1, 16)]
        assert first == again
        assert (one.effect(id).shown, one.effect(id).withheld) == (sum(first), 15 - sum(first))


def test_overlapping_attempts_agree_while_the_probability_moves(book):
    add(book)
    with book.run(TASK, id="slow", group="g") as slow:
        play(book, 8, lambda shown: not shown)
        play(book, 1, lambda shown: True, "quick", "g")
        slow.finish("")
    assert book.exposures("slow") == book.exposures("quick0")


def test_fault_22_feedback_reaches_its_run_and_the_versions_that_it_saw():
    with open_book(holdout=0) as book:
        id = add(book)
        other = book.add_lesson(LearningPoint(lesson="Ask for the zip code.", context="track a parcel"), pinned=False)
        with book.run(TASK, id="first") as first, book.run("track a parcel", id="second") as second:
            first.finish("")
            second.finish("")
        play(book, 1, lambda shown: None, "old")
        for _ in range(2):
            book.feedback("first", success=True)
        assert (book.experience("first").success, book.experience("second").success) == (True, None)
        assert (book.effect(id).shown, book.effect(other.id).shown) == (1, 0)
        assert book.lesson(id).effectiveness == pytest.approx(0.82)
        assert book.lesson(other.id).effectiveness == pytest.approx(0.8)
        book.edit(id, "Load the order, then refund it.")
        book.feedback("old0", success=False)
        assert (book.exposures("old0")[0].version, book.effect(id).shown) == (1, 0)


def test_revised_outcomes_count_once_and_forgotten_runs_not_at_all():
    with open_book(holdout=0) as book:
        id = add(book)
        play(book, 3, lambda shown: True)
        book.feedback("run0", success=False)
        assert book.lesson(id).effectiveness == pytest.approx(0.8 * 0.9**3 + 0.09 + 0.1)
        assert (book.effect(id).shown, book.lesson(id).applications) == (3, 3)
        book.forget("run1")
        assert (book.effect(id).shown, book.lesson(id).applications) == (2, 2)


def test_the_order_of_late_outcomes_does_not_bias_the_lift():
    with open_book(holdout=0.5) as book:
        id = add(book)
        shown = play(book, 60, lambda shown: None)
        for number in sorted(range(60), key=lambda number: shown[number]):
            book.feedback(f"run{number}", success=shown[number])
        assert (book.effect(id).verdict, book.effect(id).lift) == ("helps", pytest.approx(1))


def test_replay_gives_a_verdict_and_the_same_tasks_do_not_add_up(book):
    id = add(book)
    for _ in range(3):
        book.backend.trials.record_replay("default", id, [(True, False)] * 5)
    assert book.effect(id).verdict == "unknown"
    book.backend.trials.record_replay("default", id, [(True, False)] * 8 + [(True, True)] * 4)
    assert (book.lesson(id).status, book.effect(id).basis) == ("proven", "replay")
    assert book.effect(id).lift == pytest.approx(8 / 12)


def test_the_book_has_a_lift_and_a_cost():
    with open_book(holdout=0.5) as book:
        add(book)
        shown = play(book, 150, lambda shown: shown)
        overall = book.overall_effect()
        assert (overall.verdict, overall.runs) == ("helps", 150)
        assert overall.low < sum(shown) / 150 < overall.high
        assert overall.tokens_per_run == overall.prompt_tokens / 150 > 0


@pytest.mark.parametrize("holdout", [-0.1, 2, "half", float("nan")])
def test_a_wrong_holdout_is_refused(holdout):
    with pytest.raises(LessonbookError, match="holdout"):
        open_book(holdout=holdout)


@pytest.mark.unseeded
def test_runs_that_only_share_an_id_each_count_and_draw():
    with open_book(holdout=0.5) as book:
        id, shown = add(book), []
        for number in range(100):
            with book.run(TASK, id=number % 5) as run:
                shown.append(bool(run.lessons))
                run.finish("")
            book.feedback(number % 5, success=number % 2 == 0)
        effect = book.effect(id)
    assert effect.shown + effect.withheld == 100
    assert all(len(set(shown[start::5])) == 2 for start in range(5))


def test_later_turns_add_their_draws_errors_and_outcome(book):
    step = Step(tool="refund", error="the order is not loaded")
    targets = list(failure_keys([step]))
    points = [book.lesson(add(book, id=id, lesson=id * 9, targets=targets)) for id in ("early", "hint")]
    book.add_experiences([Experience(id="chat", input="Hello")])
    store, trials = book.backend.store, book.backend.trials
    seq = store.runs.get("default", "chat").seq
    (early, hint), _ = trials.assign("default", "conversation chat", points)
    hint = hint.model_copy(update={"moment": "hint"})

    def turn(exposures, **fields):
        with store.write("default") as conn:
            trials.extend(conn, "default", seq, Experience(id="chat", **fields), exposures, 5)
        return [row.avoided for row in trials._tables.entries("default", seq)]

    assert turn([early]) == [True]
    assert turn([early, hint], steps=[step]) == [False, True]
    assert turn([], steps=[step], success=True) == [False, False]
    assert book.exposures("chat") == [early, hint]
    assert (book.effect("hint").success.shown, book.overall_effect().prompt_tokens) == (1, 15)
