import threading
from datetime import UTC, datetime

import pytest

from lessonbook import LearningPoint, Lessonbook, UsageError
from tests.worlds import failed, learn, live, play, prompt_for, refund, refunds, run


def test_every_change_is_a_version_with_its_origin(book):
    [lesson] = learn(book, refunds(3)).learning_points
    book.edit(lesson.id, "Load the order first.", by="reviewer")
    book.pin(lesson.id, by="lead")
    learn(book, refunds(3, start=3))
    assert [(change.point.version, change.by, change.point.status) for change in book.history(lesson.id)] == [
        (1, "counting", "trial"),
        (2, "reviewer", "trial"),
        (3, "lead", "pinned"),
        (4, "counting", "pinned"),
    ]
    assert book.lesson(lesson.id).lesson == "Load the order first."


def test_with_review_nothing_unapproved_is_shown(book, location):
    with Lessonbook(location, embedder=None, background=False, holdout=0, review=True) as reviewed:
        [lesson] = learn(reviewed, refunds(4)).learning_points
        assert (lesson.status, prompt_for(reviewed, "Refund order 5")) == ("pending", "")
        learn(book, refunds(1, start=4))  # A process without review neither releases it,
        assert book.lesson(lesson.id).status == "pending"
        learn(book, [run(f"Refund order {n}", failed("credit", "the note must be in English", n=n)) for n in range(3)])
        assert len(live(book)) == 1  # nor gets its own lessons past the review.
        assert {point.status for point in reviewed.lessons()} == {"pending"}
        assert prompt_for(reviewed, "Refund order 5") == ""
        assert reviewed.run("x").step("refund", {"order": 5}, error="order 5 is not loaded") == ""
        reviewed.approve(lesson.id)
        assert lesson.lesson in prompt_for(reviewed, "Refund order 5")


def test_a_person_can_approve_a_lesson_of_two_groups(book):
    [lesson] = learn(book, refunds(2)).learning_points
    assert book.approve(lesson.id).status == "trial"
    assert lesson.lesson in prompt_for(book, "Refund order 5")


def test_rolling_back_restores_wording_and_status(book):
    kept = book.add_lesson(LearningPoint(lesson="Greet the customer by name.", examples=["Say hello"]))
    then = datetime.now(UTC)
    book.edit(kept.id, "Never greet anybody.")
    later = book.add_lesson("Convert amounts to cents.")
    assert {point.id for point in book.roll_back(then)} == {kept.id, later.id}
    assert book.lesson(kept.id).examples == ["Say hello"]
    assert [(point.lesson, point.status) for point in book.lessons()] == [
        (kept.lesson, "pinned"),
        (later.lesson, "retired"),
    ]


def test_adding_a_lesson_twice_keeps_one_and_an_empty_one_is_refused(book):
    point = LearningPoint(lesson="Convert amounts to cents.", context="payments")
    assert book.add_lesson(point).id == book.add_lesson(point, pinned=False).id
    assert [point.status for point in book.lessons()] == ["pinned"]
    for blank in ("", "  \n"):
        with pytest.raises(UsageError, match="lesson"):
            book.add_lesson(blank)


def test_fault_07_rewordings_become_one_lesson_and_other_claims_do_not(location):
    rewordings = [
        "Retry the payment call 3 times before giving up.",
        "Before giving up, retry the payment call 3 times.",
        "Retry a payment call 3 times before you give up.",
        "You should retry the payment call 3 times before giving up.",
        "Always retry the payment call 3 times before giving up!",
    ]
    others = [
        "Do not retry the payment call 3 times before giving up.",
        "Retry the payment call 5 times before giving up.",
    ]
    with Lessonbook(location, background=False) as book:
        for text in rewordings + others:
            book.add_lesson(LearningPoint(lesson=text, context="payments"), pinned=False)
        assert [point.lesson for point in book.lessons()] == [rewordings[0], *others]


def test_fault_05_eight_threads_arrive_at_one_lesson(book):
    barrier = threading.Barrier(8)

    def work(number):
        play(book, [refund(number)])
        barrier.wait()
        book.reflect()
        book.add_lesson(LearningPoint(lesson="Quote prices in euros.", examples=[f"quote {number}"]), pinned=False)

    threads = [threading.Thread(target=work, args=(number,)) for number in range(8)]
    for thread in threads:
        thread.start()
    for thread in threads:
        thread.join()
    counted, added = live(book)
    assert (counted.groups, len(counted.evidence), len(added.examples)) == (8, 8, 8)


@pytest.mark.parametrize(
    ("point", "task"),
    [
        (
            LearningPoint(lesson="Always list the tables before running a SQL query."),
            "Write a SQL query to count users",
        ),
        (LearningPoint(lesson="Run migrations first.", context="deployment"), "Deploy the billing service"),
    ],
)
def test_fault_12_a_lesson_without_examples_reaches_its_kind_of_task_and_no_poem(location, model, point, task):
    with Lessonbook(location, background=False) as book:
        book.add_lesson(point)
        assert (len(book.recall(task)), book.recall("Write a poem about the sea")) == (1, [])
