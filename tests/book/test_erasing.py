"""Secrets never reach the disk, and what is forgotten leaves it."""

import pytest

from lessonbook import LearningPoint, Lessonbook, NotFoundError, UsageError
from lessonbook.reflection.counting.reflector import CountingReflector
from tests.worlds import failed, learn, play, refund, refunds, run


def on_disk(folder):
    return b"".join(path.read_bytes() for path in folder.rglob("*") if path.is_file())


def test_no_secret_reaches_the_disk(tmp_path):
    key, ticket = "sk-ant-api03-" + "Zx9q" * 20, "ACME-771204"
    text = f"use {key} for {ticket}"
    with Lessonbook(tmp_path / "book.db", embedder=None, background=False, redact=[r"ACME-\d+"]) as book:
        with pytest.raises(ValueError, match="use"), book.run(text, id="r", group=key, context={"a": text}) as live:
            live.instructions = text
            live.step(text, {"password": "hunter2-xyz", text: [text]}, text, text)
            live.say("user", text)
            live.finish(text)
            raise ValueError(text)
        book.feedback("r", note=text)
        book.add_experiences([run(text)])
        lesson = book.add_lesson(LearningPoint(lesson=text, context=text, examples=[text]))
        book.edit(lesson.id, f"now {text}")
        book.reflect()
        book.reflect(text)
        book.reflect([live.experience] * 3)
        written = on_disk(tmp_path)
    assert b"[redacted" in written
    assert not any(secret.encode() in written for secret in (key, ticket, "hunter2-xyz"))


def test_forgetting_a_run_erases_what_came_of_it(tmp_path):
    with Lessonbook(tmp_path / "book.db", embedder=None, background=False) as book:
        learn(book, [*refunds(4), refund(9, task="Refund order {} for Zebulon", id="run-of-z")])
        book.feedback("run-of-z", note="Zebulon rang")
        book.reflect()
        assert b"Zebulon" in on_disk(tmp_path)
        assert book.forget("run-of-z") == 1
        assert b"zebulon" not in on_disk(tmp_path).lower()
        assert b"run-of-z" not in on_disk(tmp_path)
        [lesson] = book.lessons()
        assert (lesson.status, lesson.groups, len(lesson.examples)) == ("trial", 4, 4)
        result = book.reflect()
        assert result.subject == "4 runs"
        assert result.learning_points[0].worked


def test_a_lesson_goes_when_it_loses_its_three_groups(book):
    runs = refunds(3)
    learn(book, runs)
    book.forget(runs[0].id)
    assert (book.lessons(), book.recall("Refund order 5")) == ([], [])
    with pytest.raises(NotFoundError):
        book.forget(runs[0].id)


def test_forgetting_a_scope_leaves_the_others(book, tmp_path):
    for scope, name in (("kept", "Amaryllis"), ("gone", "Zebulon")):
        play(book, refunds(4, task="Refund order {} for " + name), scope)
        book.reflect(scope=scope)
        assert book.recall("Refund order 5", scope=scope)
    assert book.forget(scope="gone") == 4
    assert (book.scopes(), book.recall("Refund order 5", scope="gone"), book.reflections(scope="gone")) == (
        ["kept"],
        [],
        [],
    )
    assert b"zebulon" not in on_disk(tmp_path).lower()
    assert book.recall("Refund order 5", scope="kept")


def test_forgetting_needs_to_be_told_what(book):
    with pytest.raises(UsageError):
        book.forget()


def test_a_reflection_under_way_does_not_bring_a_forgotten_task_back(book, monkeypatch):
    # Of its group only the later run is examined, so the reflection's own evidence stays whole.
    earlier = refund(9, task="Refund order {} for Zebulon", id="z", group="g")
    learn(book, [*refunds(4), earlier])
    play(book, [refund(10, group="g")])
    offer = book.backend.curator.offer

    def forget_first(*arguments):
        book.forget("z")
        return offer(*arguments)

    monkeypatch.setattr(book.backend.curator, "offer", forget_first)
    book.reflect()
    assert "Zebulon" not in book.lessons()[0].model_dump_json()


def test_forgetting_the_latest_run_of_a_lone_task_does_not_break_reflection(book, monkeypatch):
    monkeypatch.setattr("lessonbook.reflection.counting.ranking.COSTLIEST", 0)
    learn(book, [refund(0, id=id) for id in "abcd"])
    book.forget("d")
    assert book.reflect().subject == "3 runs"


def test_forgetting_one_id_erases_no_run_that_only_begins_like_it(book):
    play(book, [refund(number, id=id) for number, id in enumerate(("a", "a", "a~b", "A", "ab"))])
    with pytest.raises(NotFoundError):
        book.forget("")
    assert book.forget("a") == 2
    assert [run.id for run in book.experiences()] == ["a~b", "A", "ab"]


def test_a_reflection_under_way_leaves_no_result_that_cites_a_forgotten_run(book, monkeypatch):
    play(book, [*refunds(4), run("Call him", failed("call", "Zebulon is away"), id="run-of-z", success=False)])
    on_notes = CountingReflector.on_notes
    monkeypatch.setattr(CountingReflector, "on_notes", lambda *given: book.forget("run-of-z") and on_notes(*given))
    assert "run-of-z" in book.reflect().model_dump_json()
    assert not any("run-of-z" in result.model_dump_json() for result in book.reflections())


def test_forgetting_a_trimmed_run_takes_its_task_out_of_a_lesson(book):
    learn(book, [*refunds(4), refund(9, task="Refund order {} for Zebulon", id="z")])
    learn(book, [refund(0, group=str(number)) for number in range(45)])  # They push out its id, and not its task.
    book.trim(max_megabytes=0)
    assert "Zebulon" in book.lessons()[0].model_dump_json()
    book.forget("z")
    [lesson] = book.lessons()
    assert "Zebulon" not in lesson.model_dump_json()
    assert "Refund order 4017" in lesson.examples
