"""Plain clients, where a run is spread over several requests."""

import asyncio
import threading
from concurrent.futures import ThreadPoolExecutor

import anthropic
import openai
import pytest
from pydantic_ai.models.openai import OpenAIChatModel
from pydantic_ai.providers.openai import OpenAIProvider

from examples.frameworks import shop
from lessonbook import Lessonbook, UsageError
from lessonbook.adapters import anthropic as for_anthropic
from lessonbook.adapters import labelled
from lessonbook.adapters.openai import with_lessons
from lessonbook.text.injection import OPEN_TAG
from tests.worlds import ok, play, run

TASK = {"role": "user", "content": "Refund order 7"}


def turn(client, messages, result="Error: order 7 is not loaded"):
    reply = client.chat.completions.create(model="m", messages=messages).choices[0].message
    results = [{"role": "tool", "tool_call_id": call.id, "content": result} for call in reply.tool_calls or ()]
    return [*messages, reply, *results]


def test_identical_tasks_with_identical_call_ids_are_told_apart(book, client):
    wrapped = with_lessons(client(), book)
    talks = {name: [TASK] for name in "abc"}
    for order in ("abc", "cab", "bca", "cba"):
        for name in order:
            talks[name] = turn(wrapped, talks[name], name)
    assert sorted([step.result for step in run.steps] for run in book.experiences()) == [[name] * 3 for name in "abc"]


def test_threads_with_identical_tasks(book, client):
    wrapped = with_lessons(client(), book)

    def converse(name):
        with labelled(id=name):
            messages = [TASK]
            for _ in range(4):
                messages = turn(wrapped, messages, name)

    with ThreadPoolExecutor(8) as pool:
        list(pool.map(converse, "abcdefgh"))
    assert {run.id: [step.result for step in run.steps] for run in book.experiences()} == {
        n: [n] * 3 for n in "abcdefgh"
    }


def test_a_trimmed_history_stays_one_run(book, client):
    wrapped, messages = with_lessons(client(), book), [TASK]
    for _ in range(3):
        messages = turn(wrapped, [TASK, *messages[1:][-4:]], "fine")
    turn(wrapped, [TASK, *messages[-4:]])
    assert [len(run.steps) for run in book.experiences()] == [3]


def test_a_loop_that_is_left_is_stored_with_its_call(book, client):
    turn(with_lessons(client(), book), [TASK])
    assert [(run.task, run.success, run.steps[0].tool) for run in book.experiences()] == [
        (TASK["content"], None, "refund")
    ]


def test_a_history_that_the_provider_keeps_gets_the_lessons_once(book, client, model, teach):
    teach()
    create, previous = with_lessons(client(), book).responses.create, {}
    for order in (1, 2, 3):
        given = f"Refund order {order}"
        while given:
            reply = create(model="m", input=given, instructions=shop.SYSTEM, **previous)
            previous = {"previous_response_id": reply.id}
            calls = [item for item in reply.output if item.type == "function_call"]
            given = [{"type": "function_call_output", "call_id": call.call_id, "output": "fine"} for call in calls]
    assert str(model.kept[reply.id]).count(OPEN_TAG) == 1
    assert model.requests[-1].body["instructions"] == shop.SYSTEM
    [run] = book.experiences()
    assert [(step.arguments["order"], step.result) for step in run.steps] == [
        (n, "fine") for n in [1, 1, 2, 2, 2, 3, 3, 3]
    ]
    assert book.experience(reply.id) == run


def test_copies_raw_responses_and_streams_that_are_left_early(book, client, model):
    model.script = lambda request: "Hello there."
    original = client()
    wrapped = with_lessons(original, book)
    body = {"model": "m", "messages": [TASK]}
    original.chat.completions.create(**body)
    assert book.runs() == []
    wrapped.with_options(timeout=9).chat.completions.create(model="m", messages=iter([TASK]))
    wrapped.chat.completions.parse(**body)
    wrapped.chat.completions.with_raw_response.create(**body)
    with wrapped.chat.completions.with_streaming_response.create(**body) as response:
        response.parse()
    list(wrapped.chat.completions.with_raw_response.create(**body, stream=True).parse())
    for_anthropic.with_lessons(client(anthropic), book).beta.messages.create(**body, max_tokens=9)
    with wrapped.chat.completions.create(**body, stream=True) as stream:
        next(stream), next(stream)
    assert [run.output for run in book.experiences()] == ["Hello there."] * 6 + ["Hello "]


def test_a_response_that_is_parsed_late_is_not_stored_on_the_event_loop(book, client, model, monkeypatch):
    model.script, threads, send = lambda request: "Hello there.", [], book.recorder.store
    monkeypatch.setattr(book.recorder, "store", lambda *given: threads.append(threading.get_ident()) or send(*given))

    async def ask():
        completions = with_lessons(client(is_async=True), book).chat.completions
        async with completions.with_streaming_response.create(model="m", messages=[TASK]) as response:
            await response.parse()

    asyncio.run(ask())
    assert [run.output for run in book.experiences()] == ["Hello there."]
    assert threading.get_ident() not in threads


def test_steps_that_the_caller_records_are_not_doubled(book, client):
    wrapped = with_lessons(client(), book)
    with book.run("Refund order 7") as run:
        messages = turn(wrapped, [TASK])
        run.step("refund", {"order": 7}, error=KeyError(7))
        turn(wrapped, turn(wrapped, messages, "paid"))
    assert [(step.tool, step.error) for step in run.steps] == [("refund", "KeyError: 7"), ("load_order", None)]


def test_fault_14_reflection_through_the_agents_client_is_no_run(location, book, client, model, teach):
    teach()
    model.script = lambda request: "{}"
    shared = with_lessons(client(is_async=True), book)
    llm = OpenAIChatModel("m", provider=OpenAIProvider(openai_client=shared))
    play(book, [run(f"Refund order {n}", ok("refund", order=n), success=n % 2 == 0) for n in range(12)])
    with Lessonbook(location, llm=llm, embedder=None, background=False) as reflector:
        reflector.reflect()
    assert model.requests
    assert not any(OPEN_TAG in request.task for request in model.requests)
    assert len(book.runs()) == 12


def test_the_wrong_client_is_named(book, client):
    with pytest.raises(UsageError, match="got a Anthropic"):
        with_lessons(client(anthropic), book)


@pytest.mark.parametrize("tries_again", [True, False])
def test_a_request_that_fails_in_mid_loop_ends_the_run_only_if_it_is_the_last(book, client, model, tries_again):
    wrapped, script = with_lessons(client(), book), model.script
    messages = turn(wrapped, [TASK])
    model.script = lambda request: int("overloaded")
    for _ in range(2):
        with pytest.raises(openai.APIError):
            turn(wrapped, messages)
    model.script = script
    for _ in range(3 * tries_again):
        messages = turn(wrapped, messages, "fine")
    assert [(run.success, len(run.steps)) for run in book.experiences()] == [(None, 3) if tries_again else (False, 1)]


def test_a_first_request_that_is_tried_again_is_one_run(book, client, model):
    wrapped = with_lessons(client(), book)
    model.script = lambda request: int("overloaded")
    for task in (TASK, TASK | {"content": "Another"}):
        with pytest.raises(openai.APIError):
            turn(wrapped, [task])
    model.script = lambda request: "Done."
    turn(wrapped, [TASK])
    assert [(run.task, run.success) for run in book.experiences()] == [("Refund order 7", None), ("Another", False)]
