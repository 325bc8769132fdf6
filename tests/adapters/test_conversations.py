"""Chats through every adapter: one run, lessons in time, and requests that a strict provider accepts."""

import asyncio
import multiprocessing
import pickle
from itertools import pairwise

import agents
import anthropic
import httpx2
import openai
import pydantic_ai
import pytest
from langchain.agents import create_agent
from langchain.agents.middleware import HumanInTheLoopMiddleware
from langchain_openai import ChatOpenAI
from langgraph.checkpoint.memory import InMemorySaver
from langgraph.types import Command
from pydantic_ai.models.anthropic import AnthropicModel
from pydantic_ai.models.openai import OpenAIChatModel
from pydantic_ai.providers.anthropic import AnthropicProvider
from pydantic_ai.providers.openai import OpenAIProvider

from examples.frameworks import shop
from lessonbook import Example, LearningPoint, Lessonbook, Step
from lessonbook.adapters import anthropic as for_anthropic
from lessonbook.adapters import labelled, learns
from lessonbook.adapters import langchain as for_langchain
from lessonbook.adapters import openai as for_openai
from lessonbook.adapters import openai_agents as for_agents
from lessonbook.adapters import pydantic_ai as for_pydantic_ai
from lessonbook.text.injection import OPEN_TAG
from tests.adapters.strict import CHAT, Thinking, blocks, cache_reads, support

LESSON = LearningPoint(
    lesson="Ask for a reason before you cancel.",
    context="cancel order",
    worked=Example(task="Cancel order 11", steps=[Step(tool="refund", arguments={"order": 11})]),
)
CHECKED = LearningPoint(lesson="Load it first.", context="zebra", tools=["refund"], check='!called("load_order")')


def chat(rig, messages, history=()):
    for message in messages:
        history = rig.ask(message, history)
    return history


def assert_each_begins_with_the_last(requests):
    for before, after in pairwise(map(blocks, (request.body for request in requests))):
        assert after[: len(before)] == before


@pytest.mark.filterwarnings("ignore:.*fork:DeprecationWarning")
def test_a_chat_with_a_new_process_for_each_turn(rig, book, model, location, tmp_path):
    model.script, point, saved = support, book.add_lesson(LESSON, pinned=False), tmp_path / "saved"

    def turn(message, history):
        with Lessonbook(location, embedder=None, background=False) as rig.book, labelled() as label:
            saved.write_bytes(pickle.dumps((rig.ask(message, history), label.id, rig.book.faults)))

    history, ids = [], set()
    for message in CHAT:
        (process := multiprocessing.get_context("fork").Process(target=turn, args=(message, history))).start()
        process.join()
        history, id, faults = pickle.loads(saved.read_bytes())
        assert (process.exitcode, faults) == (0, {})
        ids.add(id)
    [run] = book.experiences()
    assert ({run.id}, run.user_messages, [step.tool for step in run.steps]) == (ids, CHAT, ["refund"])
    assert (run.instructions, run.tokens, run.steps[0].tokens) == (shop.SYSTEM, 50, 10)
    assert [LESSON.lesson in str(request.turns) for request in model.requests] == [False, True, True, True, True]
    assert_each_begins_with_the_last(model.requests)
    book.feedback(run.id, success=True)
    assert [(exposure.lesson, exposure.shown) for exposure in book.exposures(run.id)] == [(point.id, True)]
    assert book.lesson(point.id).effectiveness > point.confidence


def test_what_was_sent_is_sent_again_after_the_lesson_is_edited_and_retired(rig, book, model):
    model.script, point = support, book.add_lesson(LESSON)
    history = chat(rig, CHAT[:2])
    book.edit(point.id, "Never cancel.")
    history = chat(rig, CHAT[2:3], history)
    book.retire(point.id)
    chat(rig, CHAT[3:], history)
    assert_each_begins_with_the_last(model.requests)
    assert str(model.requests[-1].turns).count(OPEN_TAG) == 1


def test_two_customers_who_open_with_the_same_words_stay_apart(rig, book, model):
    model.script = support
    first, second = rig.ask("Hi!"), rig.ask("Hi!")
    first, second = rig.ask("cancel the hose", first), rig.ask("cancel the lamp", second)
    rig.ask("Yes, the hose", first), rig.ask("Yes, the lamp", second)
    assert sorted(run.user_messages for run in book.experiences()) == [
        ["Hi!", f"cancel the {item}", f"Yes, the {item}"] for item in ("hose", "lamp")
    ]


@pytest.mark.parametrize("way", ["chat:sync", "anthropic:sync", "pydantic_ai:async", "agents:async", "responses:sync"])
def test_a_strict_provider_refuses_nothing_and_reads_as_much_from_its_cache(rig_of, way, book):
    reads = []
    for is_taught in (False, True):
        with Thinking() as model:
            rig = rig_of(way)
            rig.url = model.url
            if is_taught:
                book.add_lesson(LESSON)
            chat(rig, CHAT * 2 + CHAT[:2])
            model.shutdown()
        assert (model.refused, OPEN_TAG in str(model.requests[-1].turns)) == ([], is_taught)
        reads.append(cache_reads(model.requests))
    assert reads[1] >= reads[0] > 0


def test_thinking_stays_valid_through_pydantic_ai(book):
    book.add_lesson(LESSON)
    with Thinking() as model:
        provider = AnthropicProvider(base_url=model.url, api_key="none")
        agent = pydantic_ai.Agent(
            AnthropicModel("m", provider=provider), tools=[shop.refund], capabilities=[for_pydantic_ai.Lessons(book)]
        )

        async def talk(history=()):
            for message in CHAT:
                history = (await agent.run(message, message_history=history)).all_messages()

        asyncio.run(talk())
        model.shutdown()
    assert (model.refused, str(model.requests[-1].body).count("signature")) == ([], 4)


def test_lessons_go_after_the_block_that_the_caller_caches(book, client, model):
    model.script = support
    book.add_lesson(LESSON)
    create, history = for_anthropic.with_lessons(client(anthropic), book).messages.create, []
    for message in CHAT[:2] + CHAT[3:]:
        marked = [{"type": "text", "text": message, "cache_control": {"type": "ephemeral"}}]
        reply = create(model="m", max_tokens=9, messages=[*history, {"role": "user", "content": marked}])
        history += [{"role": "user", "content": message}, {"role": "assistant", "content": reply.content}]
    assert ["cache_control" in block for block in model.requests[1].body["messages"][-1]["content"]] == [True, False]
    assert_each_begins_with_the_last(model.requests)


def test_a_request_that_is_refused_is_sent_as_the_caller_made_it(any_way, book, model):
    model.script = lambda request: int("too long") if OPEN_TAG in str(request.turns) else support(request)
    book.add_lesson(LESSON)
    chat(any_way, CHAT[1:])
    assert [OPEN_TAG in str(request.turns) for request in model.requests] == [True, False, False, False, False]
    assert [(run.user_messages, run.success) for run in book.experiences()] == [(CHAT[1:], None)]
    assert sum(book.faults.values()) == 1
    book.backend.faults._counts.clear()


def test_a_call_is_checked_before_it_runs_and_a_repeat_goes_through(any_way, book, model):
    book.add_lesson(CHECKED)
    model.script = lambda request: "Done." if len(request.since_task) == 4 else [("refund", {"order": 7})]
    any_way.ask("Money back for 7")
    results = [text for role, text in model.requests[-1].turns if role == "result"]
    assert ["Load it first." in text for text in results] == [True, False]
    [run] = book.experiences()
    assert ([step.tool for step in run.steps], book.exposures(run.id)[0].moment) == (["refund"], "check")


def test_a_check_knows_the_calls_of_earlier_turns(rig, book, model):
    book.add_lesson(CHECKED)
    model.script = lambda request: "Done." if request.since_task else [(request.task, {"order": 7})]
    chat(rig, ["load_order", "refund"])
    assert [step.result for step in next(book.experiences()).steps] == ["paid", "refunded"]


def spoken(history):
    return [message for message in history if message["role"] != "tool" and not message.get("tool_calls")]


@pytest.mark.parametrize(
    "rewrite",
    [
        spoken,
        lambda history: spoken(history)[-2:],
        lambda history: [{**message, "content": message["content"].partition(" (")[0]} for message in spoken(history)],
    ],
    ids=["without calls", "the last exchange", "without retrieved text"],
)
def test_a_history_that_the_caller_rewrites_stays_one_run_with_its_lesson(rig_of, rewrite, book, model):
    model.script = lambda request: (
        "I have looked that up for you, and this is it." if len(request.turns) < 3 else support(request)
    )
    history = []
    book.add_lesson(LESSON)
    for message in CHAT:
        history = rig_of("chat:sync").ask(f"{message} (retrieved)", rewrite(history))
        history = [one if isinstance(one, dict) else one.model_dump() for one in history]
    assert [len(run.user_messages) for run in book.experiences()] == [4]
    assert [str(request.turns).count(OPEN_TAG) for request in model.requests] == [0, 1, 1, 1, 1]


def test_a_reply_that_is_continued_twice_branches_with_its_lessons(rig_of, book, model):
    model.script, rig = support, rig_of("chat:sync")
    book.add_lesson(LESSON)
    history = chat(rig, CHAT[:2])
    rig.ask("No, mine", history), rig.ask("No, theirs", history)
    assert [run.user_messages for run in book.experiences()] == [[*CHAT[:2], "No, mine"], ["No, theirs"]]
    assert model.requests[-1].turns[:-1] == model.requests[-2].turns[:-1]


@pytest.mark.parametrize("is_named", [True, False])
def test_a_decorated_handler_keeps_the_prefix(rig, book, model, is_named):
    model.script, history = support, []
    book.add_lesson(LESSON)
    handle = learns(book, conversation=(lambda *_: "c") if is_named else None)(rig.ask)
    for message in CHAT:
        history = handle(message, history)
    assert [run.user_messages for run in book.experiences()] == ([CHAT] if is_named else [[one] for one in CHAT])
    assert_each_begins_with_the_last(model.requests)
    assert str(model.requests[-1].turns).count(OPEN_TAG) == 1


def test_labels_name_the_conversation(rig, book, model):
    model.script = support
    for message in CHAT:
        with labelled(conversation=17, user="u", context={"plan": "gold"}):
            rig.ask(message)
    [run] = book.experiences()
    assert (run.id, run.user, run.context, run.user_messages) == ("17", "u", {"plan": "gold"}, CHAT)


def test_feedback_finds_a_conversation_by_the_id_of_any_turn(rig_of, book, model):
    model.script, history = support, []
    for number, message in enumerate(CHAT):
        with labelled(id=f"m{number}"):
            history = rig_of("chat:sync").ask(message, history)
    book.feedback("m2", success=True)
    assert [(run.id, run.success) for run in book.experiences()] == [("m0", True)]
    with labelled(id="m0"):
        rig_of("chat:sync").ask("Another customer")
    assert (book.experience("m0").user_messages, len(book.runs())) == (["Another customer"], 2)


def assert_paused_once(book, model):
    [run] = book.experiences()
    assert (run.user_messages, [step.result for step in run.steps]) == (["Refund order 7"], ["paid", "refunded"])
    assert (run.success, run.output, len(book.exposures(run.id))) == (None, "It is refunded.", 1)
    assert [str(request.turns).count(OPEN_TAG) for request in model.requests] == [1, 1, 1]


def test_a_pause_in_langgraph_continues_the_run(book, model, teach):
    teach()
    middleware = [for_langchain.Lessons(book), HumanInTheLoopMiddleware({"refund": True})]
    chat_model, thread = ChatOpenAI(model="m", base_url=model.url, api_key="none"), {"configurable": {"thread_id": "t"}}
    agent = create_agent(chat_model, list(shop.TOOLS.values()), middleware=middleware, checkpointer=InMemorySaver())
    agent.invoke({"messages": [("user", "Refund order 7")]}, thread)
    assert [step.tool for step in book.experience("t").steps] == ["load_order"]
    agent.invoke(Command(resume={"decisions": [{"type": "approve"}]}), thread)
    assert_paused_once(book, model)


def test_a_pause_in_pydantic_ai_continues_the_run(book, client, model, teach):
    teach()
    agent = pydantic_ai.Agent(
        OpenAIChatModel("m", provider=OpenAIProvider(openai_client=client(is_async=True))),
        tools=[shop.load_order, pydantic_ai.Tool(shop.refund, requires_approval=True)],
        output_type=[str, pydantic_ai.DeferredToolRequests],
        capabilities=[for_pydantic_ai.Lessons(book)],
    )

    async def both():
        paused = await agent.run("Refund order 7")
        approved = pydantic_ai.DeferredToolResults(approvals={paused.output.approvals[0].tool_call_id: True})
        return await agent.run(message_history=paused.all_messages(), deferred_tool_results=approved)

    result = asyncio.run(both())
    assert_paused_once(book, model)
    assert book.experience(result.run_id).id == result.conversation_id


def sdk_agent(client, **options):
    tools = [agents.function_tool(shop.load_order), agents.function_tool(shop.refund, needs_approval=True)]
    return agents.Agent(
        "Refunds", model=agents.OpenAIResponsesModel("m", client(is_async=True)), tools=tools, **options
    )


@pytest.mark.parametrize("adds_input", [False, True])
@pytest.mark.parametrize("options", [{}, {"auto_previous_response_id": True}])
def test_a_pause_in_the_agents_sdk_continues_the_run(book, client, model, teach, options, adds_input):
    teach()
    runner, agent, script = for_agents.with_lessons(agents.Runner, book), sdk_agent(client), model.script
    model.script = lambda request: "It is refunded." if request.task.startswith("Quickly") else script(request)

    async def both():
        paused = await runner.run(agent, "Refund order 7", **options)
        state = await agents.RunState.from_json(agent, paused.to_state().to_json())
        state.approve(state.get_interruptions()[0])
        if adds_input:
            state.add_input("Quickly, please")
        await runner.run(agent, state)

    asyncio.run(both())
    if adds_input:
        [run] = book.experiences()
        assert (run.user_messages, len(run.steps)) == (["Refund order 7", "Quickly, please"], 2)
    else:
        assert_paused_once(book, model)


def test_handoff_guardrails_work_with_a_kept_history_and_every_agents_instructions_are_stored(
    book, client, model, teach
):
    teach()
    model.script = lambda request: "Done." if request.since_task else [("transfer_to_refunds", {})]
    refunds = sdk_agent(client, instructions="You refund.")
    triage = refunds.clone(name="Triage", instructions="You route.", tools=[], handoffs=[refunds])
    options = {"auto_previous_response_id": True, "run_config": agents.RunConfig(run_handoff_input_guardrails=True)}
    asyncio.run(for_agents.with_lessons(agents.Runner, book).run(triage, "Refund order 7", **options))
    assert [run.instructions for run in book.experiences()] == ["You route.\n\nYou refund."]
    assert str(model.requests[-1].turns).count(OPEN_TAG) == 1


def test_a_thread_that_anthropic_keeps_gets_the_lessons_once(book, client, model):
    model.script = lambda request: "Shall I?"
    book.add_lesson(LESSON)
    create, thread = for_anthropic.with_lessons(client(anthropic), book).beta.messages.create, {"type": "create"}
    for _ in range(3):
        reply = create(model="m", max_tokens=9, messages=[{"role": "user", "content": CHAT[1]}], thread=thread)
        thread = {"type": "continue", "previous_message_id": reply.id}
    assert [OPEN_TAG in request.task for request in model.requests] == [True, False, False]
    assert [run.user_messages for run in book.experiences()] == [[CHAT[1]] * 3]


def replaying(kind, *replies):
    """A client whose requests get these replies in turn."""
    rest = iter(replies)
    http = httpx2.Client(transport=httpx2.MockTransport(lambda request: httpx2.Response(200, json=next(rest))))
    return kind(api_key="none", base_url="http://127.0.0.1", http_client=http)


def test_pause_turn_continues_the_run(book):
    search = {"type": "server_tool_use", "id": "s1", "name": "web_search", "input": {"query": "hose"}}
    found = {"type": "web_search_tool_result", "tool_use_id": "s1", "content": []}
    head = {"type": "message", "role": "assistant", "model": "m", "usage": {"input_tokens": 7, "output_tokens": 3}}
    client = replaying(
        anthropic.Anthropic,
        head | {"id": "m1", "stop_reason": "pause_turn", "content": [search]},
        head | {"id": "m2", "stop_reason": "end_turn", "content": [found, {"type": "text", "text": "None."}]},
    )
    create, messages = (
        for_anthropic.with_lessons(client, book).messages.create,
        [{"role": "user", "content": "Find it"}],
    )
    reply = create(model="m", max_tokens=9, messages=messages)
    create(model="m", max_tokens=9, messages=[*messages, {"role": "assistant", "content": reply.content}])
    [run] = book.experiences()
    assert (run.user_messages, run.output, run.tokens, len(run.steps)) == (["Find it"], "None.", 20, 1)


def test_a_response_made_in_the_background_is_stored_when_it_is_fetched(book):
    head = {"id": "r1", "object": "response", "background": True, "model": "m", "output": []}
    answer = {"type": "message", "role": "assistant", "content": [{"type": "output_text", "text": "Done."}]}
    done = head | {"status": "completed", "output": [answer], "usage": {"total_tokens": 9, "cost": 0.5}}
    replies = head | {"status": "queued"}, head | {"status": "in_progress"}, done, done
    responses = for_openai.with_lessons(replaying(openai.OpenAI, *replies), book).responses
    id = responses.create(model="m", input="Research hoses", background=True).id
    for _ in range(3):
        responses.retrieve(id)
    assert [(run.task, run.output, run.tokens, run.cost) for run in book.experiences()] == [
        ("Research hoses", "Done.", 9, 0.5)
    ]
