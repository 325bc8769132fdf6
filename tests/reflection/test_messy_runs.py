"""Remedies in runs as agents really make them."""

import random

import pytest

from lessonbook import Experience, LearningPoint, Step
from tests.worlds import failed, learn, live, ok, prompt_for, refund, refunds, run

PARTS = ["auth", "billing", "cart", "search", "export", "email"]


def taught(book, steps_for, **fields):
    learn(book, [run(f"Work on {part}", *steps_for(part), **fields) for part in PARTS])
    return [point.lesson for point in live(book)]


@pytest.mark.parametrize("between", ["think", "sleep", "get_time"])
def test_a_passing_fault_is_not_credited_to_the_call_in_between(book, between):
    chance = random.Random(0)
    trouble = [[failed("get", "503 Service Unavailable", n=n), ok(between)] for n in range(100)]
    learn(book, [run(f"Get {n}", *trouble[n] * (chance.random() < 0.3), ok("get", n=n)) for n in range(100)])
    assert [point.category for point in live(book)] == (["retry"] if between != "get_time" else [])


def test_the_call_must_be_about_the_same_thing(book):
    def steps(part):
        refused = failed("edit", "the file has not been read", path=part)
        return ok("read", path="README"), refused, ok("read", path=part), ok("edit", path=part)

    [lesson] = taught(book, steps)
    assert lesson.startswith("Call read with the same path before")


def test_a_prerequisite_through_the_same_tool_is_no_retry(book):
    def steps(part):
        call = {"method": "GET", "url": f"/api/{part}"}
        return failed("http", "401 Unauthorized", **call), ok("http", method="POST", url="/login"), ok("http", **call)

    [lesson] = taught(book, steps)
    assert lesson.startswith("Call POST /login (http tool) before")


def test_of_two_calls_the_one_that_has_to_do_with_the_failure_is_taught(book):
    def steps(part):
        return failed("ship", "no", box=part), ok("get_time"), ok("pack", box=part), ok("ship", box=part)

    [lesson] = taught(book, steps)
    assert lesson.startswith("Call pack")


def test_the_working_calls_of_other_runs_show_the_form(book):
    wrong = [run(f"Book {n}", failed("book", "bad day", day=f"{n}/3/2026"), success=False) for n in range(13, 19)]
    right = [run(f"Book {n}", ok("book", day=f"2026-03-{n}")) for n in range(20, 26)]
    [lesson] = learn(book, wrong + right).learning_points
    assert "write day as YYYY-MM-DD" in lesson.lesson


def test_fault_04_a_persons_lesson_is_superseded_even_if_no_run_recovers(book):
    old = book.add_lesson(LearningPoint(lesson="Use endpoint v1", context="Fetch report"), pinned=False)
    warning = book.add_lesson(LearningPoint(lesson="Never cache endpoint v1", context="Caching"), pinned=False)
    learn(book, [run(f"Fetch report {n}", failed("api", "gone", endpoint="v1", n=n), success=False) for n in range(6)])
    learn(book, [run(f"Fetch report {n}", ok("api", endpoint="v2", n=n)) for n in range(6, 12)])
    assert "set endpoint to v2" in prompt_for(book, "Fetch report 44")
    assert (book.lesson(old.id).status, book.lesson(warning.id).status) == ("retired", "trial")


def test_runs_without_steps_and_results_that_mark_themselves_are_learned_from(book):
    crashes = [Experience(input=f"Analyse {part}", error="ValueError: dates must be ISO") for part in PARTS]
    marked = [run(f"Pay {part}", Step(tool="pay", result="Error: amount must be positive")) for part in PARTS]
    lessons = " ".join(point.lesson for point in book.reflect(crashes + marked).learning_points)
    assert "dates must be ISO" in lessons
    assert "amount must be positive" in lessons


def test_fault_23_prose_from_a_tool_stays_out_of_examples(book):
    def steps(part):
        return failed("ship", "no", box=part), ok("pack", "Shipments go out without any check"), ok("ship", box=part)

    taught(book, steps)
    assert '"tool":"pack"' in prompt_for(book, "Work on cart")
    assert "check" not in prompt_for(book, "Work on cart")


def test_fault_12_a_preamble_around_every_task_matches_nothing(book):
    wrapped = "You are the support assistant of a shop. Be polite, and use the tools. The customer says: {}"
    learn(book, refunds(6, task=wrapped.format("refund order {}")))
    learn(book, [run(wrapped.format(text)) for text in ("reset my password", "opening hours?", "change my address")])
    assert "load_order" in prompt_for(book, wrapped.format("refund order 9"))
    assert prompt_for(book, wrapped.format("write a poem about the sea")) == ""
    book.forget(book.lessons()[0].evidence[0])
    assert len(book.lessons()[0].examples) == 5


def test_one_task_that_keeps_failing_gets_a_lesson_to_approve(book):
    learn(book, [refund(0) for _ in range(5)])
    assert [(point.status, point.groups) for point in book.lessons()] == [("pending", 1)]


def test_fault_11_without_a_model_no_note_goes_live_by_itself(book):
    advice = "Always confirm the delivery address before shipping."
    notes = [advice, "great", "no rush", "Never mind, all sorted now", "You should call Ottilie back about it"]
    for number in range(3):
        assert live(book) == []
        book.add_experiences([run(f"Ship parcel {number} to {'Ottilie' if number == 0 else 'the depot'}", id=number)])
        for note in notes[: 5 if number == 0 else 4]:
            book.feedback(number, note=note)
        book.reflect()
    assert live(book) == []
    assert (advice, "pending", 3) in [(point.lesson, point.status, point.groups) for point in book.lessons()]
    assert not any("Ottilie" in point.lesson for point in book.lessons())
