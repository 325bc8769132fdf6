"""One behaviour, whether the book is a file or a server."""

import asyncio
import inspect
import json
from datetime import UTC, datetime

import pytest

from lessonbook import Evaluation, Experience, LearningModel, LearningPoint, Lessonbook, PerformanceMetrics, delivery
from lessonbook.backends import Backend, LocalBackend
from lessonbook.backends.http import HttpBackend
from lessonbook.errors import LogError, NotFoundError, StoreError, UsageError

KEY = "sk-ant-api03-Zq7Lm2Xv9Rt4Kp8Wn3Bd6Hf1Jc5Gs0YaUeIoPl"
ODD = ["a/b", "../..", ".", "a b+c&d=e#f?", "%2F", "订单 7"]
REFUND = LearningPoint(lesson="Load the order before you refund it.", context="Refund an order")


@pytest.mark.parametrize("kind", [LocalBackend, HttpBackend])
def test_a_back_end_has_every_method_of_the_protocol(kind):
    assert {name for name, _ in inspect.getmembers(Backend, inspect.isfunction) if name[0] != "_"} <= set(dir(kind))


def test_a_preview_keeps_to_the_token_budget_and_withholds_nothing(book):
    short = book.add_lesson(REFUND, pinned=False)
    book.add_lesson(LearningPoint(lesson="Mind each of these steps. " * 200, context=REFUND.context), pinned=False)
    fitting, assignment = delivery.preview(book.backend, "default", "Refund an order")
    assert len(fitting) == 2
    assert [point.id for point in assignment.lessons] == [short.id]
    assert assignment.prompt == book.run("Refund an order").prompt


def test_our_own_lessons_in_a_task_match_nothing(book):
    book.add_lesson(REFUND)
    task = "Write a poem." + book.run("Refund an order").prompt
    assert book.recall(task) == book.run(task).lessons == []


def test_runs_are_stored_revised_and_erased_whatever_their_names(book):
    for name in ODD:
        with book.run({"ask": "Refund"}, id=name, group=7, context={"n": 1}, scope=name) as run:
            run.step("refund", {"order": 1}, error="order is not loaded")
            run.say("user", "Well?")
            run.finish("no", success=False)
        assert book.experience(name, scope=name) == run.experience
        book.feedback(name, success=True, note="settled", scope=name)
        [stored] = book.experiences(scope=name)
        assert (stored.success, stored.notes) == (True, ["settled"])
        assert [(each.id, each.errors) for each in book.runs(scope=name, search="refund")] == [(name, 1)]
        assert book.runs(scope=name, failed=True) == []
    assert sorted(book.scopes()) == sorted(ODD)
    assert book.forget(ODD[0], scope=ODD[0]) == book.forget(scope=ODD[1]) == 1
    assert list(book.experiences(scope=ODD[0])) == []


def test_lessons_are_shown_reviewed_and_measured(book):
    point = book.add_lesson(REFUND, pinned=False, by="ann")
    before = datetime.now(UTC)
    for number in range(5):
        with book.run("Refund an order", id=number) as run:
            assert REFUND.lesson in run.prompt
            run.finish("done", success=True)
    assert [(each.shown, each.probability) for each in book.exposures(0)] == [(True, 1)]
    assert [each.id for each in book.recall("Refund an order")] == [point.id]
    assert book.recall("Write a poem") == []
    assert book.effect(point.id) == book.effects()[point.id]
    assert book.overall_effect().prompt_tokens > 0
    assert book.edit(point.id, "Load it first.", by="bo").lesson == "Load it first."
    assert [act(point.id, by="cy").status for act in (book.pin, book.retire)] == ["pinned", "retired"]
    assert [change.by for change in book.history(point.id)] == ["ann", "bo", "cy", "cy"]
    assert [each.lesson for each in book.roll_back(before)] == [REFUND.lesson]
    assert book.lessons() == [book.lesson(point.id)] == asyncio.run(book.alessons())


def test_a_lesson_is_learned_and_offered_when_its_failure_recurs(book):
    for number in range(12):
        with book.run(f"Refund order {number}") as run:
            run.step("refund", {"order": number}, error="order is not loaded")
            run.step("load_order", {"order": number}, "loaded")
            run.step("refund", {"order": number}, "refunded")
            run.finish("done", success=True)
    assert book.reflect(dry_run=True, timeout=0) and book.lessons() == []
    result = book.reflect()
    assert "load_order" in result.learning_points[0].lesson
    assert book.reflections()[0].id == result.id
    with book.run("Something else") as run:
        assert "load_order" in run.step("refund", {"order": 99}, error="order is not loaded")


def test_each_kind_of_subject_is_reflected_on(book):
    subjects = [[Experience(input="x", success=False)], PerformanceMetrics(success_rate=0.25), Evaluation(), "a text"]
    with Lessonbook(":memory:", embedder=None, background=False) as plain:
        for subject in subjects:
            ours, theirs = book.reflect(subject), plain.reflect(subject)
            assert (ours.subject, ours.evaluation) == (theirs.subject, theirs.evaluation)


def test_the_learning_model_works(book):
    model = LearningModel(book)
    point = model.add_learning(REFUND)
    book.backend.nudge("default", point.id, True)
    book.backend.note_application("default", False)
    assert book.lesson(point.id).effectiveness > REFUND.confidence
    assert book.backend.applications("default") == (2, 1)
    book.backend.keep_reflection("default", book.reflect("a text", keep=False))
    assert [figures.type for figures in book.backend.reflection_summaries("default")] == ["self_evaluation"]


def test_imports_are_idempotent_and_keep_attempts_that_share_an_id(book, tmp_path):
    rows = [
        {"id": number % 600, "messages": [{"role": "user", "content": f"task {number % 600}"}], "success": number < 600}
        for number in range(610)
    ]
    (log := tmp_path / "runs.jsonl").write_text("\n".join([*map(json.dumps, rows), "{broken"]))
    first, second = book.import_logs(log), book.import_logs(log)
    assert (first.imported, first.updated, [each.line for each in first.skipped]) == (610, 0, [611])
    assert (second.imported, second.updated, second.unchanged) == (0, 0, 610)
    assert sum(run.success for run in book.experiences()) == 600


def test_secrets_and_the_callers_own_patterns_are_removed(book, on_disk):
    text = f"use {KEY} for EMP-1234"
    with book.run(text, id="r") as run:
        run.step("call", {"note": text})
    book.feedback("r", note=text)
    book.add_experiences([Experience(input=text)])
    book.edit(book.add_lesson(text).id, context=text)
    book.reflect(text)
    disk = on_disk()
    assert b"[redacted:custom]" in disk and KEY.encode() not in disk and b"EMP-1234" not in disk


def test_values_that_json_lacks_are_kept_as_text(book):
    deep = []
    for _ in range(240):
        deep = [deep]
    with book.run("broken \ud83d text", id="r") as run:
        run.step("call", {"big": 2**70, "nan": float("nan"), "bytes": b"\xff"}, deep)
    assert book.experience("r").steps[0].arguments["big"] == str(2**70)
    assert len(list(book.experiences())) == 1


def test_errors_have_the_same_classes(book, tmp_path):
    point = book.add_lesson(REFUND, pinned=False)
    for call in (book.experience, book.lesson, book.approve, book.forget, lambda id: book.feedback(id, success=True)):
        with pytest.raises(NotFoundError, match="nothing"):
            call("nothing")
    with pytest.raises(UsageError, match="not pinned"):
        book.unpin(point.id)
    with pytest.raises(LogError):
        book.import_logs(tmp_path / "absent.jsonl")
    book.close()
    with pytest.raises(StoreError, match="closed"):
        book.lessons()
