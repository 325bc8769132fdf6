"""What every adapter does alike."""

import asyncio
import threading
from itertools import pairwise

import openai
import pytest
from anthropic import BadRequestError
from pydantic_ai import ModelHTTPError

from examples.frameworks import shop
from examples.frameworks.stand_in import refunder
from lessonbook.adapters import labelled, learns, recorded
from lessonbook.formats.core import messages
from lessonbook.text.injection import OPEN_TAG

STUMBLE = [("refund", True), ("load_order", False), ("refund", False)]


def steps(run):
    return [(step.tool, step.error is not None) for step in run.steps]


def blocks(request):
    return sum(text.count(OPEN_TAG) for _, text in request.turns)


def test_a_run_is_recorded(any_way, book, model):
    with labelled() as label:
        any_way.ask("Refund order 7")
    [run] = book.experiences()
    assert (run.id, run.task, run.output, run.success) == (label.id, "Refund order 7", "It is refunded.", None)
    assert (run.instructions, run.tokens, [step.tokens for step in run.steps]) == (shop.SYSTEM, 40, [10] * 3)
    assert {run.model, *(step.model for step in run.steps)} in ({"stand-in"}, {"m"})
    assert steps(run) == STUMBLE
    assert [step.arguments for step in run.steps] == [{"order": 7}] * 3
    assert "order 7 is not loaded" in run.steps[0].error
    assert run.steps[2].result == "refunded"
    assert [(turn.role, turn.after) for turn in run.turns] == [("assistant", 3)]
    assert model.requests[0].turns == [("system", shop.SYSTEM), ("user", "Refund order 7")]


def test_lessons_and_examples_follow_the_task(any_way, book, model, teach):
    teach()
    history = any_way.ask("Refund order 7")
    first = model.requests[0]
    assert [role for role, _ in first.turns] == ["system", "user"]
    assert first.task.startswith("Refund order 7\n")
    assert 'Refund order 11\n1. load_order({"order":11}) -> paid\n2. refund(' in first.task
    [run] = book.experiences()
    assert (run.task, steps(run)) == ("Refund order 7", STUMBLE[1:])
    assert OPEN_TAG not in str(history)
    assert "order 11" not in str(history)


def test_a_crash_is_a_failed_run_and_reaches_the_caller(any_way, book, model):
    def script(request):
        if request.since_task:
            raise ValueError("the model is away")
        return refunder(request)

    model.script = script
    with pytest.raises((openai.BadRequestError, BadRequestError, ModelHTTPError)):
        any_way.ask("Refund order 7")
    [run] = book.experiences()
    assert (run.success, steps(run)) == (False, STUMBLE[:1])
    assert "the model is away" in run.error


def test_an_example_needs_the_agent_to_have_its_tools(rig, model, teach):
    teach(tool="fetch_order")
    rig.ask("Refund order 7")
    assert "Example" not in model.requests[0].task
    assert blocks(model.requests[0]) == 1


def test_a_hint_follows_a_failed_step_and_stays_there(rig, book, model, teach):
    teach()
    history = rig.ask("Give me my money back for 7")
    assert [blocks(request) for request in model.requests] == [0, 1, 1, 1]
    assert "Call load_order before refund." in model.requests[1].turns[-1][1]
    assert all(after.turns[: len(before.turns)] == before.turns for before, after in pairwise(model.requests))
    assert OPEN_TAG not in str(history) + next(book.experiences()).model_dump_json()


def test_fault_17_ten_turns_keep_the_prefix_and_the_lessons(rig, book, model, teach):
    teach()
    history = []
    with book.run("Refund order 1") as run:
        for order in range(1, 11):
            history = rig.ask(f"Refund order {order}", history)
            if order == 3:
                teach("Thank the customer after a refund.")
    for before, after in pairwise(model.requests):
        key = "input" if "input" in before.body else "messages"
        assert after.body[key][: len(before.body[key])] == before.body[key]
        assert after.body | {key: None} == before.body | {key: None}
    assert model.requests[0].turns[0] == ("system", shop.SYSTEM)
    asked = [text for role, text in model.requests[-1].turns if role == "user"]
    assert [at for at, text in enumerate(asked) if OPEN_TAG in text] == [0, 3]
    [stored] = book.experiences()
    assert (stored.id, len(stored.steps)) == (run.id, 2 * 2 + 8 * 3)
    assert [turn.text for turn in stored.turns if turn.role == "user"] == [f"Refund order {n}" for n in range(2, 11)]


def test_fault_14_an_agent_wrapped_in_every_way_is_recorded_and_taught_once(rig, book, model, teach):
    teach()
    rig.twice, rig.tools = True, {name: recorded(recorded(tool)) for name, tool in rig.tools.items()}
    rig.ask("Refund order 6")
    learns(book)(learns(book)(rig.ask))("Refund order 7")
    assert [(steps(run), run.tokens) for run in book.experiences()] == [(STUMBLE[1:], 30)] * 2
    assert {blocks(request) for request in model.requests} == {1}
    assert {str(request.turns).count("Example, ") for request in model.requests} == {1}


def test_fault_14_lessons_that_the_caller_placed_are_not_added_again(rig, book, model, teach):
    teach()
    with book.run("Refund order 7") as run:
        rig.ask(run.prompt + run.task)
        run.finish(success=True)
    assert {blocks(request) for request in model.requests} == {1}
    assert [(run.output, run.success) for run in book.experiences()] == [("It is refunded.", True)]


def test_concurrent_tenants_stay_apart(rig, book, model, teach):
    teach(scope="a")

    async def ask(scope, order):
        with labelled(scope=scope, id=order, group="g"):
            await getattr(rig, rig.framework)(f"Refund order {order}", [])

    async def everyone():
        await asyncio.gather(*(ask("ab"[order % 2], order) for order in range(6)))

    asyncio.run(everyone())
    for scope, expected in (("a", STUMBLE[1:]), ("b", STUMBLE)):
        runs = list(book.experiences(scope=scope))
        assert [(steps(run), run.group) for run in runs] == [(expected, "g")] * 3
        assert all(step.arguments == {"order": int(run.id)} for run in runs for step in run.steps)
    assert book.scopes() == ["a", "b"]


def test_the_book_is_never_used_on_the_event_loop(rig, book, monkeypatch):
    threads = []

    def spy(original):
        return lambda *arguments: threads.append(threading.current_thread()) or original(*arguments)

    for part, method in ((book.backend, "assign"), (book.recorder, "store")):
        monkeypatch.setattr(part, method, spy(getattr(part, method)))
    rig.ask("Refund order 7")
    assert len(threads) >= 3
    assert threading.current_thread() not in threads


def test_no_result_is_examined_on_the_event_loop_or_again_with_each_request(rig, book, model, monkeypatch):
    threads, error_in = [], messages.error_in
    monkeypatch.setattr(messages, "error_in", lambda result: threads.append(threading.get_ident()) or error_in(result))
    model.script = lambda request: "Done." if len(request.since_task) == 16 else [("load_order", {"order": 7})]
    rig.ask("Load order 7")
    assert len(next(book.experiences()).steps) == 8
    assert threading.get_ident() not in threads
    assert len(threads) <= 16


def test_a_slow_recall_holds_up_no_other_run(rig, book, monkeypatch):
    both, assign = threading.Barrier(2, timeout=10), book.backend.assign
    monkeypatch.setattr(book.backend, "assign", lambda *arguments: (both.wait(), assign(*arguments))[1])

    async def everyone():
        await asyncio.gather(*(getattr(rig, rig.framework)(f"Refund order {order}", []) for order in (1, 2)))

    asyncio.run(everyone())
    assert not both.broken


def test_parallel_calls_keep_their_order(rig, book, model):
    model.script = lambda request: "Done." if request.since_task else [("refund", {"order": n}) for n in (1, 2, 3)]
    rig.ask("Refund everything")
    assert [step.arguments["order"] for step in next(book.experiences()).steps] == [1, 2, 3]


def test_practice_is_joined(rig, book):
    rig.is_async = rig.framework != "langchain"

    def agent(run):
        shop.loaded.clear()
        rig.ask(run.task)
        run.finish(success=not any(step.error for step in run.steps))

    book.practice(agent, shop.TASKS[:1], attempts=1, budget=2)
    runs = list(book.experiences())
    assert {run.origin for run in runs} == {"practice"}
    assert steps(runs[0]) == STUMBLE


def test_a_fault_of_ours_does_not_reach_the_agent(rig, book, model, monkeypatch):
    for part, method in ((book.backend, "assign"), (book.recorder, "store")):
        monkeypatch.setattr(part, method, None)
    assert "It is refunded." in str(rig.ask("Refund order 7"))
    assert book.faults.keys() >= {"recall lessons", "recall a hint", "record a run"}
    book.backend.faults._counts.clear()


@pytest.mark.parametrize("way", ["pydantic_ai:async", "langchain:sync", "agents:async", "agents:async-stream"])
def test_invalid_arguments_are_a_failed_step(rig_of, way, book, model):
    model.script = lambda request: "Sorry." if request.since_task else [("refund", {"order": "seven"})]
    rig_of(way).ask("Refund order seven")
    [step] = next(book.experiences()).steps
    assert step.arguments == {"order": "seven"}
    assert "integer" in step.error or "Invalid JSON input" in step.error


@pytest.mark.parametrize("way", ["pydantic_ai:async", "langchain:sync", "langchain:async"])
def test_a_tool_that_ends_the_run_is_a_failed_step(rig_of, way, book):
    def refund(order: int):
        """Refunds."""
        raise KeyError("no such ledger")

    rig = rig_of(way)
    rig.tools["refund"] = refund
    with pytest.raises(KeyError):
        rig.ask("Refund order 7")
    [run] = book.experiences()
    assert run.success is False
    assert "no such ledger" in run.steps[0].error


@pytest.mark.parametrize("way", ["pydantic_ai:async", "langchain:sync", "agents:async"])
def test_an_agent_inside_a_tool_has_its_own_run_in_the_same_scope(rig_of, way, book, model):
    def delegate(order: int):
        """Asks another agent."""
        rig_of(way).ask(f"Refund order {order}")
        return "done"

    def script(request):
        if "Delegate" not in request.task:
            return refunder(request)
        return "Done." if request.since_task else [("delegate", {"order": 7})]

    model.script, outer = script, rig_of(way)
    outer.tools = {"delegate": delegate}
    with labelled(scope="a", id="T-1") as label:
        outer.ask("Delegate")
    runs = {run.task: run for run in book.experiences(scope="a")}
    assert (runs["Delegate"].id, label.id, steps(runs["Delegate"])) == ("T-1", "T-1", [("delegate", False)])
    assert steps(runs["Refund order 7"]) == STUMBLE
    assert len(runs) == 2
