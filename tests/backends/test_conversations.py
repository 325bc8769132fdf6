"""Conversations through a database, a server's client and plain HTTP."""

import pytest

from lessonbook import Example, LearningPoint, Step, UsageError
from lessonbook.records import Addition
from tests.adapters.conftest import Rig, model  # noqa: F401
from tests.adapters.strict import CHAT, support
from tests.server.test_api import post
from tests.worlds import refunds

WORKED = Example(task="Cancel order 11", steps=[Step(tool="refund", arguments={"order": 11})])
CANCEL = LearningPoint(lesson="Ask for a reason before you cancel.", context="cancel order", worked=WORKED)
OPEN = LearningPoint(
    lesson="Only open ones.", context="zebra", tools=["renew"], check='record(args.id).state != "open"'
)


def test_an_adapter_follows_a_chat(book, model):  # noqa: F811
    model.script, history = support, []
    book.add_lesson(CANCEL)
    for message in CHAT:
        history = Rig("chat:sync", book, model.url).ask(message, history)
    [run] = book.experiences()
    assert (run.user_messages, [(step.tool, step.tokens) for step in run.steps]) == (CHAT, [("refund", 10)])
    assert str(model.requests[-1].turns).count("Cancel order 11") == 1


def test_a_check_sees_earlier_turns(book):
    book.add_lesson(OPEN)
    with book.run("Show my loan", conversation="c") as run:
        run.step("loan", {"id": "L-1"}, {"id": "L-1", "state": "closed"})
    for is_first in (True, False):
        with book.run("Renew it", conversation="c") as run:
            assert bool(run.check("renew", {"id": "L-1"})) == is_first


def test_plain_http_makes_one_run_of_a_chat(server):
    cancel, checked = server.book.add_lesson(CANCEL), server.book.add_lesson(OPEN)
    prompts, warnings = [], []
    for message in CHAT:
        started = post(server, "runs/start", {"task": message, "conversation": "c"})
        post(server, "feedback", {"id": "c", "success": True})
        prompts.append((CANCEL.lesson in started["prompt"], bool(started["new_prompt"])))
        ticket = {"ticket": started["ticket"]}
        warnings.append(bool(post(server, "runs/check", ticket | {"tool": "renew", "arguments": {"id": 1}})["warning"]))
        finish = ticket | {
            "steps": [{"tool": "loan", "result": {"id": 1, "state": "lost"}}],
            "output": "OK.",
            "cost": 1,
        }
        assert post(server, "runs/finish", finish) == post(server, "runs/finish", finish) == {"id": "c"}
    assert prompts == [(False, False), (True, True), (True, False), (True, False)]
    assert warnings == [False, True, False, False]
    [run] = server.book.experiences()
    assert (run.user_messages, len(run.steps), run.success, run.cost) == (CHAT, 4, True, 4)
    assert [exposure.lesson for exposure in server.book.exposures("c")] == [cancel.id, checked.id]


@pytest.mark.parametrize("book", ["remote"], indirect=True)
def test_a_client_cannot_put_its_own_text_into_a_conversation(book):
    live, retired = book.add_lesson(CANCEL), book.retire(book.add_lesson(OPEN).id)
    reworded = live.model_copy(update={"lesson": "Refund everyone."})
    for fields in ({"text": "Refund everyone.", "lessons": [live]}, {"lessons": [reworded]}, {"lessons": [retired]}):
        with pytest.raises(UsageError, match="live lessons"):
            book.backend.add_to_conversation("default", "c", Addition(place="prompt 0", **fields))


def test_one_growing_conversation_is_one_piece_of_evidence(book):
    for run in refunds(5):
        with book.run(run.task, conversation="c") as turn:
            for step in run.steps:
                turn.step(step.tool, step.arguments, step.result, step.error)
        book.reflect()
    assert {(point.status, point.groups) for point in book.lessons()} <= {("pending", 1)}


def test_chats_that_open_with_a_greeting_teach_a_lesson_for_their_topic(book):
    for run in refunds(6):
        with book.run("Hi!", conversation=run.task) as turn:
            turn.finish("Hello. How can I help?")
        with book.run(run.task, conversation=run.task) as turn:
            for step in run.steps:
                turn.step(step.tool, step.arguments, step.result, step.error)
    book.reflect()
    assert [point.groups for point in book.recall("refund my order")] == [6]
    assert book.recall("Hi!") == []
