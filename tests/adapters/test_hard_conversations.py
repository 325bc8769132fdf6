"""Chats in which requests fail, customers look alike, or calls are approved one by one."""

import asyncio
import copy
from contextlib import suppress

import agents
import openai
import pydantic_ai
import pytest
from langchain.agents import create_agent
from langchain.agents.middleware import HumanInTheLoopMiddleware
from langchain_openai import ChatOpenAI
from langgraph.checkpoint.memory import InMemorySaver
from langgraph.types import Command
from pydantic_ai.models.openai import OpenAIChatModel
from pydantic_ai.providers.openai import OpenAIProvider

from examples.frameworks import shop
from lessonbook import StoreError
from lessonbook.adapters import labelled
from lessonbook.adapters import langchain as for_langchain
from lessonbook.adapters import openai_agents as for_agents
from lessonbook.adapters import pydantic_ai as for_pydantic_ai
from lessonbook.adapters.openai import with_lessons
from lessonbook.text.injection import OPEN_TAG
from tests.adapters.strict import CHAT, support
from tests.adapters.test_conversations import CHECKED, LESSON, sdk_agent

THREAD = {"configurable": {"thread_id": "t"}}


def message(role, text):
    return {"role": role, "content": text}


@pytest.fixture
def say(book, client, model):
    model.script, create = support, with_lessons(client(), book).chat.completions.create

    def say(history, text, fails=False):
        history = [*history, message("user", text)]
        model.script = (lambda request: int("overloaded")) if fails else support
        with suppress(openai.APIError):
            return [*history, message("assistant", create(model="m", messages=history).choices[0].message.content)]
        book.backend.faults._counts.clear()
        return history

    return say


def said(book):
    return sorted(run.user_messages for run in book.experiences())


def test_a_failed_request_is_continued_once_and_its_lessons_reach_no_later_customer(book, model, say):
    point = book.add_lesson(LESSON)
    say([], CHAT[1], fails=True), say([], CHAT[1])
    book.retire(point.id)
    say([], CHAT[1])
    assert [OPEN_TAG in request.task for request in model.requests[-2:]] == [True, False]
    assert len(book.runs()) == 2


@pytest.mark.parametrize("earlier", [[], ["Hi!"]])
def test_a_message_after_a_failed_one_doubles_nothing(book, say, earlier):
    history = say([], "Hi!") if earlier else []
    say(say(history, CHAT[1], fails=True), "Are you there?")
    assert said(book) == [[*earlier, CHAT[1], "Are you there?"]]


def test_the_applications_own_greeting_continues_nobodys_chat(book, say):
    greeting = say([], "Hi, this is the first")[-1]
    say([greeting], "This is the second")
    assert len(book.runs()) == 2


def test_chats_that_differ_only_in_their_system_prompt_do_not_swap(book, say):
    chats = {name: say([message("system", name)], "Hi!") for name in "ab"}
    for name, history in chats.items():
        say(history, name)
    assert [(run.instructions, run.user_messages[1]) for run in book.experiences()] == [("a", "a"), ("b", "b")]


def test_like_chats_stay_apart_while_the_book_is_locked(book, say, monkeypatch):
    chats = {name: say([], "Hi!") for name in "ab"}

    def locked(*_):
        raise StoreError("locked")

    with monkeypatch.context() as patch:
        patch.setattr(book.backend.store, "write", locked)
        for name, history in chats.items():
            say(history, name)
    assert said(book) == [["Hi!", "a"], ["Hi!", "b"]]
    book.backend.faults._counts.clear()


def test_a_side_request_with_the_same_id_leaves_a_chat_its_lessons(book, model, say):
    book.add_lesson(LESSON)
    with labelled(id="T-1"):
        history = say([], CHAT[1])
        say([], "Give this chat a title"), say(history, "Sure")
    assert [OPEN_TAG in str(request.turns) for request in model.requests] == [True, False, True]


def test_a_check_does_not_miss_a_call_that_the_caller_has_dropped(rig_of, book, model):
    book.add_lesson(CHECKED)
    model.script = lambda request: "Done." if request.since_task else [(request.task, {"order": 7})]
    with labelled(conversation="c"):
        rig_of("chat:sync").ask("load_order"), rig_of("chat:sync").ask("refund")
    assert [step.result for step in book.experience("c").steps] == ["paid", "refunded"]


def both_calls(request):
    return "Done." if request.since_task else [("load_order", {"order": 7}), ("refund", {"order": 7})]


def assert_one_run(book, is_approved):
    [run] = book.experiences()
    assert [step.result for step in run.steps] == ["paid", "refunded"][: 1 + is_approved]
    assert len(run.user_messages) == 2 - is_approved


def graph(book, model, tools, *more):
    chat_model = ChatOpenAI(model="m", base_url=model.url, api_key="none")
    return create_agent(
        chat_model, tools, middleware=[for_langchain.Lessons(book), *more], checkpointer=InMemorySaver()
    )


def pydantic_agent(book, client, **options):
    chat_model = OpenAIChatModel("m", provider=OpenAIProvider(openai_client=client(is_async=True)))
    return pydantic_ai.Agent(chat_model, capabilities=[for_pydantic_ai.Lessons(book)], **options)


@pytest.mark.parametrize("is_approved", [True, False])
class TestOneOfTwoCallsNeedsApproval:
    def test_in_langgraph(self, book, model, is_approved):
        model.script = both_calls
        shop.loaded.add(7)
        agent = graph(book, model, list(shop.TOOLS.values()), HumanInTheLoopMiddleware({"refund": True}))
        agent.invoke({"messages": [("user", "Refund it")]}, THREAD)
        agent.invoke(Command(resume={"decisions": [{"type": "approve" if is_approved else "reject"}]}), THREAD)
        assert_one_run(book, is_approved)

    def test_in_pydantic_ai(self, book, client, model, is_approved):
        model.script, tools = both_calls, [shop.load_order, pydantic_ai.Tool(shop.refund, requires_approval=True)]
        agent = pydantic_agent(book, client, tools=tools, output_type=[str, pydantic_ai.DeferredToolRequests])

        async def both():
            paused = await agent.run("Refund it")
            results = pydantic_ai.DeferredToolResults(approvals={paused.output.approvals[0].tool_call_id: is_approved})
            await agent.run(message_history=paused.all_messages(), deferred_tool_results=results)

        asyncio.run(both())
        assert_one_run(book, is_approved)

    def test_in_the_agents_sdk(self, book, client, model, is_approved):
        model.script, runner, agent = both_calls, for_agents.with_lessons(agents.Runner, book), sdk_agent(client)

        async def both():
            state = (await runner.run(agent, "Refund it")).to_state()
            (state.approve if is_approved else state.reject)(state.get_interruptions()[0])
            await runner.run(agent, state)

        asyncio.run(both())
        assert_one_run(book, is_approved)


def test_a_graph_that_is_resumed_after_a_crash_has_both_attempts(book, model):
    results = iter([KeyError("down"), "refunded"])

    def refund(order: int):
        """Refunds."""
        if isinstance(result := next(results), Exception):
            raise result
        return result

    model.script = lambda request: "Done." if request.since_task else [("refund", {"order": 7})]
    agent = graph(book, model, [refund])
    with pytest.raises(KeyError):
        agent.invoke({"messages": [("user", "Refund it")]}, THREAD)
    agent.invoke(None, THREAD)
    assert ([step.result for step in book.experience("t").steps], book.experience("t").success) == (
        [None, "refunded"],
        None,
    )


def test_structured_answers_are_turns_and_no_steps(book, client, model):
    model.script = lambda request: [("final_result", {"response": 3})]
    agent = pydantic_agent(book, client, output_type=int)

    async def talk(history=()):
        for text in CHAT[:2]:
            history = (await agent.run(text, message_history=history)).all_messages()

    asyncio.run(talk())
    [run] = book.experiences()
    assert (run.steps, [turn.text for turn in run.turns]) == ([], ["3", CHAT[1]])


def test_a_copy_of_an_agents_model_stays_its_own(book, client, model):
    model.script, agent = support, sdk_agent(client)

    async def both():
        await for_agents.with_lessons(agents.Runner, book).run(agent, "Hi!")
        (other := copy.copy(agent.model)).model = "larger"
        await agents.Runner.run(agent.clone(model=other), "Hi!")

    asyncio.run(both())
    assert ([request.body["model"] for request in model.requests], len(book.runs())) == (["m", "larger"], 1)
