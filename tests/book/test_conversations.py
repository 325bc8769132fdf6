"""A conversation is one run that grows."""

import threading
from datetime import timedelta

import pytest
from hypothesis import given
from hypothesis import strategies as st

from lessonbook import LearningPoint, Lessonbook, Step, StoreError, UsageError
from lessonbook.records import Experience, Part, now
from lessonbook.text.signatures import failure_key

CHAT = ["Hi!", "I want to cancel the hose in my order", "Yes please", "Thanks, bye"]
CANCEL = LearningPoint(lesson="Ask for a reason before you cancel.", context="cancel order")
ADDRESS = LearningPoint(lesson="Read the new address back.", context="change address")


def turn(book, message, answer="OK.", conversation="c", **options):
    with book.run(message, conversation=conversation, **options) as run:
        run.finish(answer)
    return run


def test_turns_become_one_run(book):
    for number, message in enumerate(CHAT):
        with book.run(message, conversation="c", user="u" if number else None, context={"turn": number}) as run:
            run.instructions, run.tokens, run.cost, run.model = "Be kind.", 10, 0.5, f"m{number}"
            if number == 2:
                run.step("cancel", {"item": "hose"}, error="not pending")
            run.finish(f"Answer {number}")
    [stored] = book.experiences()
    assert (stored.id, stored.task, stored.output, stored.user) == ("c", "Hi!", "Answer 3", "u")
    assert [(one.role[0], one.after) for one in stored.turns] == list(zip("auauau", [0, 0, 0, 0, 1, 1], strict=True))
    assert (stored.user_messages, stored.instructions, stored.context) == (CHAT, "Be kind.", {"turn": 3})
    assert (stored.tokens, stored.cost, stored.model) == (40, 2.0, "m3")
    [listed] = book.runs(search="hose")
    assert (listed.steps, listed.errors) == (1, 1)
    assert book.forget(user="u") == 1


def test_a_lesson_arrives_with_its_topic_and_stays_as_it_was(book):
    cancel, _ = book.add_lesson(CANCEL), book.add_lesson(ADDRESS)
    assert turn(book, "Hi!").prompt == ""
    first = turn(book, "Please cancel my order").prompt
    assert CANCEL.lesson in first
    book.edit(cancel.id, "Never cancel.")
    assert (turn(book, "Yes, cancel that order").prompt, turn(book, "Yes").new_prompt) == (first, "")
    book.retire(cancel.id)
    last = turn(book, "And change my address")
    assert last.prompt == first + last.new_prompt
    assert [point.lesson for point in last.lessons] == [CANCEL.lesson, ADDRESS.lesson]
    assert len(book.exposures("c")) == 2


def test_one_block_around_a_chat_follows_it_too(book):
    book.add_lesson(CANCEL)
    with book.run("Hi!") as run:
        assert run.prompt == ""
        run.say("user", "Please cancel my order")
        assert CANCEL.lesson in run.prompt
    assert len(book.exposures(run.id)) == 1


def test_forty_chats_have_one_draw_and_one_outcome_each(location):
    with Lessonbook(location, embedder=None, background=False, holdout=0.5) as book:
        point = book.add_lesson(CANCEL, pinned=False)
        for chat in range(40):
            shown = {bool(turn(book, "cancel my order", conversation=chat).prompt) for _ in range(3)}
            book.feedback(chat, success=chat % 2 == 0)
            turn(book, "Thanks, bye", conversation=chat)
            assert shown == {exposure.shown for exposure in book.exposures(chat)}
        effect = book.effect(point.id)
        assert effect.shown + effect.withheld == 40
        assert min(effect.shown, effect.withheld) > 8
        assert book.faults == {}


def test_feedback_reaches_a_first_turn_that_is_open_in_another_process(book, location):
    with book.run("Hi!", conversation="c"), Lessonbook(location, embedder=None, background=False) as other:
        other.feedback("c", success=True, note="Quick.")
    turn(book, "More")
    assert (book.experience("c").success, book.experience("c").notes) == (True, ["Quick."])
    with book.run("Wrong!", conversation="c"):
        book.feedback("c", success=False)
    assert (book.experience("c").success, book.experience("c").user_messages) == (False, ["Hi!", "More", "Wrong!"])


def test_a_crash_fails_a_conversation_only_until_it_goes_on(book):
    with pytest.raises(KeyError), book.run("Hi!", conversation="c"):
        raise KeyError(7)
    assert (book.experience("c").success, book.runs()[0].success) == (False, False)
    turn(book, "Hello?")
    assert (book.experience("c").success, book.experience("c").error, book.runs()[0].success) == (None, None, None)


def test_a_check_sees_earlier_turns_and_warns_once(book, location):
    check = 'record(args.loan).state != "open"'
    book.add_lesson(LearningPoint(lesson="Renew only open loans.", context="zebra", tools=["renew"], check=check))
    with book.run("Show my loans", conversation="c") as run:
        run.step("loans", {}, [{"id": "L-1", "state": "closed"}, {"id": "L-2", "state": "open"}])
    with book.run("Renew both", conversation="c") as run:
        assert [bool(run.check("renew", {"loan": id})) for id in ("L-1", "L-2")] == [True, False]
    with Lessonbook(location, embedder=None, background=False) as other, other.run("Do it", conversation="c") as run:
        assert run.check("renew", {"loan": "L-1"}) == ""
        run.step("loan", {"loan": "L-2"}, {"id": "L-2", "state": "lost"})
        assert "Renew only open" in run.check("renew", {"loan": "L-2"})
    assert [exposure.moment for exposure in book.exposures("c")] == ["check"]


def test_a_hint_is_a_draw_too(book):
    target = failure_key(Step(tool="refund", error="order is not loaded"))
    book.add_lesson(LearningPoint(lesson="Load it.", context="zebra", targets=[target]))
    with book.run("Money back") as run:
        assert "Load it." in run.step("refund", {}, error="order is not loaded")
    assert [exposure.moment for exposure in book.exposures(run.id)] == ["hint"]


def test_a_password_that_an_earlier_turn_asked_for_is_not_stored(book):
    turn(book, "Log me in", "What is your password?")
    turn(book, "hunter2")
    assert "hunter2" not in book.experience("c").model_dump_json() + book.runs()[0].task


def test_turns_go_on_with_their_lessons_while_the_book_is_away(book, monkeypatch):
    book.add_lesson(CANCEL)
    first = turn(book, "cancel my order").prompt

    def away(*_):
        raise StoreError("away")

    with monkeypatch.context() as patch:
        for method in ("open_conversation", "assign", "record", "add_to_conversation"):
            patch.setattr(book.backend, method, away)
        assert [turn(book, message).prompt for message in ("Yes", "Bye")] == [first, first]
    assert book.experience("c").user_messages == ["cancel my order", "Yes", "Bye"]
    book.backend.faults._counts.clear()


def test_turns_from_many_threads_are_all_kept_and_get_a_lesson_once(book):
    book.add_lesson(CANCEL)
    threads = [threading.Thread(target=turn, args=(book, f"cancel order {number}")) for number in range(8)]
    for thread in threads:
        thread.start()
    for thread in threads:
        thread.join()
    assert len(book.experience("c").user_messages) == 8
    assert turn(book, "Bye").prompt.count(CANCEL.lesson) == 1


def test_forgetting_and_trimming_leave_nothing_of_a_conversation(book):
    book.add_lesson(CANCEL)
    for erase in (lambda: book.forget("c"), lambda: book.trim(max_megabytes=0.000001)):
        turn(book, "cancel my order")
        turn(book, "Yes")
        assert erase() == 1
        assert turn(book, "Hello again").prompt == ""
        assert book.experience("c").user_messages == ["Hello again"]


def test_a_conversation_has_one_id(book):
    with pytest.raises(UsageError, match="not both"):
        book.run("Hi!", conversation="c", id="d")


@given(st.lists(st.tuples(st.integers(0, 3), st.integers(0, 2), st.booleans()), min_size=1, max_size=6))
def test_any_parts_give_each_step_once_however_often_they_are_sent(parts):
    with Lessonbook(":memory:", embedder=None, background=False) as book:
        done, waiting = [], []
        for number, (new, count, is_repeated) in enumerate(parts):
            finished = [*waiting, *(Step(tool=f"t{number}.{at}") for at in range(new))]
            waiting = [Step(tool=f"w{number}.{at}") for at in range(count)]
            run = Experience(id="c", input=f"Message {number}", steps=finished + waiting)
            part = Part(conversation="c", waiting=[step.tool for step in waiting])
            for _ in range(1 + is_repeated):
                book.recorder.store("default", run, [], 0, part)
            done += finished
        assert book.experience("c").steps == done + waiting
        assert book.runs()[0].steps == len(done + waiting)


@pytest.mark.parametrize("success", [True, False])
def test_feedback_outlasts_a_crash_of_its_turn(book, success):
    with pytest.raises(KeyError), book.run("Hi!", conversation="c"):
        book.feedback("c", success=success)
        raise KeyError(7)
    turn(book, "Hello?")
    assert book.experience("c").success is success


def test_a_password_is_not_stored_when_its_turn_is_tried_again_or_waits_in_the_outbox(book, monkeypatch):
    with book.run("Log me in", conversation="c") as run:
        run.say("assistant", "What is your password?")
    turn(book, "hunter2", None)
    sent = []
    monkeypatch.setattr(book.recorder, "store", lambda scope, run, *_: sent.append(run.input))
    turn(book, "hunter2")
    assert "hunter2" not in book.experience("c").model_dump_json() + sent[0]


def test_anyone_who_took_a_turn_can_be_forgotten(book):
    turn(book, "Hi!", user="first"), turn(book, "Me too", user="second")
    assert (book.forget(user="second"), book.runs()) == (1, [])


def test_trimming_goes_by_the_latest_turn(book):
    book.recorder.store(
        "default", Experience(id="c", timestamp=now() - timedelta(days=9)), [], 0, Part(conversation="c")
    )
    turn(book, "Still here")
    assert book.trim(older_than=timedelta(days=1)) == 0
