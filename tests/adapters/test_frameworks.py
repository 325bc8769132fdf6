"""What is particular to one framework."""

import asyncio
import json
from contextlib import suppress

import agents
import pytest
from google.protobuf.json_format import MessageToDict
from langchain.agents import create_agent
from langchain.agents.middleware import HumanInTheLoopMiddleware
from langchain_openai import ChatOpenAI
from langgraph.checkpoint.memory import InMemorySaver
from langgraph.errors import GraphRecursionError
from langgraph.graph import START, MessagesState, StateGraph
from langgraph.types import Command
from opentelemetry.exporter.otlp.proto.common.trace_encoder import encode_spans
from opentelemetry.sdk.trace import TracerProvider
from opentelemetry.sdk.trace.export import SimpleSpanProcessor
from opentelemetry.sdk.trace.export.in_memory_span_exporter import InMemorySpanExporter
from pydantic_ai import Agent, ModelRetry, RunContext
from pydantic_ai.capabilities import Instrumentation
from pydantic_ai.messages import ModelResponse, TextPart, ToolCallPart
from pydantic_ai.models.function import FunctionModel
from pydantic_ai.models.instrumented import InstrumentationSettings
from pydantic_ai.models.test import TestModel

from examples.frameworks import shop
from lessonbook import current_run
from lessonbook.adapters import langchain, pydantic_ai, recorded
from lessonbook.adapters.openai_agents import with_lessons
from lessonbook.text.injection import OPEN_TAG

ASK = {"messages": [("user", "Refund order 7")]}


def refund(order):
    return ToolCallPart("refund", {"order": order})


@pytest.mark.parametrize("last", [TextPart("Done."), refund(0), ToolCallPart("final_result", {"response": 3})])
def test_a_pydantic_ai_trace_imports_to_the_steps_that_the_adapter_records(book, teach, tmp_path, last):
    teach(tool="refund")
    exporter, provider = InMemorySpanExporter(), TracerProvider()
    provider.add_span_processor(SimpleSpanProcessor(exporter))
    script = iter([refund("x"), ToolCallPart("nope", {}), refund(1), refund(2), refund(5), last])
    agent = Agent(
        FunctionModel(lambda *_: ModelResponse(parts=[next(script)])),
        instructions="Be kind.",
        retries=5,
        output_type=[str, int],
        capabilities=[Instrumentation(InstrumentationSettings(tracer_provider=provider)), pydantic_ai.Lessons(book)],
    )

    @agent.tool_plain(name="refund")
    def share(order: int):
        if order == 1:
            raise ModelRetry("not loaded")
        return shop.refund(5) if order == 5 else {"share": 1 / order}

    with suppress(ZeroDivisionError):
        agent.run_sync("Refund order 2")
    (path := tmp_path / "trace.json").write_text(json.dumps(MessageToDict(encode_spans(exporter.get_finished_spans()))))
    book.import_logs(path, scope="traced")
    [live], [traced] = book.experiences(), book.experiences(scope="traced")
    assert len(live.steps) >= 5
    assert live.steps == traced.steps
    assert (live.task, live.instructions, live.success) == (traced.task, traced.instructions, traced.success)


def test_pydantic_ai_gives_the_run_id_and_leaves_no_current_run(book):
    @recorded
    def look(ctx: RunContext[str], order: int):
        """Looks."""
        current_run().finish(success=True)

    agent = Agent(TestModel(), tools=[look], capabilities=[pydantic_ai.Lessons(book)])

    async def both():
        async with agent.run_stream("First") as stream:
            await stream.get_output()
        assert current_run() is None
        return await agent.run("Second")

    run = book.experience(asyncio.run(both()).run_id)
    assert (run.task, run.success, run.steps[0].arguments, len(book.runs())) == ("Second", True, {"order": 0}, 2)


@pytest.fixture
def graph(book, model):
    chat = ChatOpenAI(model="m", base_url=model.url, api_key="none")
    return lambda *more, **options: create_agent(
        chat, list(shop.TOOLS.values()), middleware=[langchain.Lessons(book), *more], **options
    )


def test_a_checkpointer_stores_no_lesson_and_a_pause_loses_no_step(book, graph, teach):
    teach()
    agent = graph(HumanInTheLoopMiddleware({"refund": True}), checkpointer=InMemorySaver())
    thread = {"configurable": {"thread_id": "1"}}
    agent.invoke(ASK, thread)
    agent.invoke(Command(resume={"decisions": [{"type": "approve"}]}), thread)
    assert OPEN_TAG not in str(list(agent.get_state_history(thread)))
    assert [(run.task, run.success, [step.result for step in run.steps]) for run in book.experiences()] == [
        ("Refund order 7", None, ["paid", "refunded"]),
    ]


def test_a_graph_that_hits_its_limit_or_is_left_is_recorded(book, graph):
    with pytest.raises(GraphRecursionError):
        graph().invoke(ASK, {"recursion_limit": 2, "callbacks": []})
    stream = graph().stream(ASK)
    next(stream)
    stream.close()
    assert [(run.success, len(run.steps)) for run in book.experiences()] == [(False, 1), (None, 0)]
    assert (langchain._graph_callbacks.graphs, langchain._graph_callbacks.trackers) == ({}, {})


def test_an_agent_as_a_node_and_in_a_batch(book, graph):
    outer = StateGraph(MessagesState).add_node("agent", graph()).add_edge(START, "agent").compile()
    outer.batch([{"messages": [("user", f"Refund order {order}")]} for order in range(4)])
    assert sorted([step.arguments["order"] for step in run.steps] for run in book.experiences()) == [
        [order] * 3 for order in range(4)
    ]


@pytest.fixture
def sdk_agent(client):
    def make(*tools, **options):
        tools = tools or [agents.function_tool(tool) for tool in shop.TOOLS.values()]
        model = agents.OpenAIResponsesModel("m", client(is_async=True))
        return agents.Agent(options.pop("name", "Refunds"), model=model, tools=list(tools), **options)

    return make


async def drive(runner, agent, task, is_stream, **options):
    if not is_stream:
        return await runner.run(agent, task, **options)
    result = runner.run_streamed(agent, task, **options)
    async for _ in result.stream_events():
        pass
    return result


@pytest.mark.parametrize("is_stream", [False, True])
def test_a_session_of_the_agents_sdk_stores_no_lesson(book, sdk_agent, teach, model, is_stream):
    teach()

    async def conversation():
        session, agent = agents.SQLiteSession("s"), sdk_agent()
        for order in (1, 2):
            await drive(with_lessons(agents.Runner, book), agent, f"Refund order {order}", is_stream, session=session)
        return await session.get_items()

    items = asyncio.run(conversation())
    assert [item["content"] for item in items if item.get("role") == "user"] == ["Refund order 1", "Refund order 2"]
    assert OPEN_TAG not in str(items)
    assert [OPEN_TAG in text for role, text in model.requests[-1].turns if role == "user"] == [True, False]
    assert [run.id for run in book.experiences()] == ["s"]


@pytest.mark.parametrize("is_stream", [False, True])
@pytest.mark.parametrize("task", ["Refund order 7", "Give me my money back for 7"])
def test_a_chained_run_of_the_agents_sdk_sends_everything_once(book, sdk_agent, teach, model, task, is_stream):
    teach()
    runner = with_lessons(agents.Runner, book)
    asyncio.run(drive(runner, sdk_agent(), task, is_stream, auto_previous_response_id=True))
    assert [str(request.turns).count(OPEN_TAG) for request in model.requests[1:]] == [1] * (len(model.requests) - 1)
    assert str(model.requests[-1].turns).count(task) == 1
    assert [step.result for step in next(book.experiences()).steps] == [None, "paid", "refunded"]["Refund" in task :]


@pytest.mark.parametrize("is_stream", [False, True])
@pytest.mark.parametrize("options", [{}, {"failure_error_function": None}])
def test_the_agents_sdk_records_why_a_tool_failed(book, sdk_agent, model, options, is_stream):
    @agents.function_tool(**options)
    def refund(order: int):
        raise KeyError("no such ledger")

    model.script = lambda request: "Sorry." if request.since_task else [("refund", {"order": 7})]
    with suppress(agents.UserError):
        asyncio.run(drive(with_lessons(agents.Runner, book), sdk_agent(refund), "Refund order 7", is_stream))
    [run] = book.experiences()
    assert (run.success, "no such ledger" in run.steps[0].error) == (False if options else None, True)
    assert "no such ledger" not in str(model.requests)


@pytest.mark.parametrize("is_stream", [False, True])
def test_too_many_turns_are_a_failure_and_the_callers_hooks_still_run(book, sdk_agent, is_stream):
    heard = []

    class Hooks(agents.RunHooks):
        async def on_tool_start(self, *_):
            heard.append("start")

        async def on_tool_end(self, *_):
            heard.append("end")

    config = agents.RunConfig(call_model_input_filter=lambda data: heard.append("filter") or data.model_data)
    options = {"max_turns": 1, "hooks": Hooks(), "run_config": config}
    with pytest.raises(agents.MaxTurnsExceeded):
        asyncio.run(drive(with_lessons(agents.Runner, book), sdk_agent(), "Refund order 7", is_stream, **options))
    assert heard == ["filter", "start", "end"]
    assert [(run.success, run.steps[0].error) for run in book.experiences()] == [(False, shop.refund(7))]


def test_a_stream_that_nobody_reads_is_recorded(book, sdk_agent):
    async def ignore():
        await with_lessons(agents.Runner, book).run_streamed(sdk_agent(), "Refund order 7").run_loop_task

    asyncio.run(ignore())
    assert [(run.output, len(run.steps)) for run in book.experiences()] == [("It is refunded.", 3)]


def test_handoffs_are_one_run_and_an_agent_as_a_tool_is_one_step(book, sdk_agent, model, teach):
    teach()

    def script(request):
        [tool] = [tool["name"] for tool in request.body["tools"]] or [None]
        is_done = tool is None or ("call", tool) in request.since_task
        return "Done." if is_done else [(tool, {"input": "Help"} if tool == "ask" else {})]

    model.script = script
    helper = sdk_agent(name="Helper").clone(tools=[])
    refunds = sdk_agent(helper.as_tool("ask", "Asks."))
    triage = sdk_agent(name="Triage").clone(tools=[], handoffs=[refunds])
    asyncio.run(with_lessons(agents.Runner, book).run(triage, "Refund order 7"))
    assert [[step.tool for step in run.steps] for run in book.experiences()] == [["transfer_to_refunds", "ask"]]
    assert [OPEN_TAG in request.task for request in model.requests] == [True, True, False, True]
