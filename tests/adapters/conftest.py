"""One agent for each framework and way of calling it, all on the real library and a model on loopback."""

import asyncio
import copy
import json
from functools import cache, partial

import agents
import anthropic
import openai
import pydantic_ai
import pytest
from langchain.agents import create_agent
from langchain_openai import ChatOpenAI
from pydantic_ai.models.openai import OpenAIChatModel
from pydantic_ai.providers.openai import OpenAIProvider

from examples.frameworks import shop
from examples.frameworks.stand_in import StandIn
from lessonbook import Example, LearningPoint, Step
from lessonbook.adapters import anthropic as for_anthropic
from lessonbook.adapters import langchain as for_langchain
from lessonbook.adapters import openai as for_openai
from lessonbook.adapters import openai_agents as for_agents
from lessonbook.adapters import pydantic_ai as for_pydantic_ai
from lessonbook.adapters import warning_for
from lessonbook.text.signatures import failure_key

agents.set_tracing_disabled(True)


@pytest.fixture
def model():
    shop.loaded.clear()
    server = StandIn()
    yield server
    server.shutdown()
    server.server_close()


@pytest.fixture
def teach(book):
    def teach(lesson="Call load_order before refund.", context="Refund order", tool="load_order", **options):
        steps = [Step(tool=tool, arguments={"order": 11}, result="paid"), Step(tool="refund", arguments={"order": 11})]
        point = LearningPoint(
            lesson=lesson,
            context=context,
            examples=[f"{context} 11"],
            worked=Example(task="Refund order 11", steps=steps),
            targets=[failure_key(Step(tool="refund", arguments={"order": 5}, error=shop.refund(5)))],
        )
        return book.add_lesson(point, **options)

    return teach


@cache
def _sync_http(retriever):
    return retriever.DefaultHttpxClient(
        trust_env=False, verify=False
    )  # Loading certificates would take most of a test.


def _client(retriever, url, is_async):
    kind = getattr(retriever, "Async" * is_async + ("OpenAI" if retriever is openai else "Anthropic"))
    http = retriever.DefaultAsyncHttpxClient(trust_env=False, verify=False) if is_async else _sync_http(retriever)
    return kind(base_url=url, api_key="none", max_retries=0, http_client=http)


@pytest.fixture
def client(model):
    return lambda retriever=openai, is_async=False: _client(retriever, model.url, is_async)


class Rig:
    """`ask(task, history)` gives the history that the caller keeps. `twice` adds the adapter and its client's again."""

    def __init__(self, name, book, url):
        self.framework, self.mode = name.split(":")
        self.book, self.url = book, url
        self.is_async, self.is_stream = "async" in self.mode, "stream" in self.mode
        self.tools, self.twice, self.options = dict(shop.TOOLS), False, {}

    def ask(self, task, history=()):
        work = getattr(self, self.framework)(task, list(history))
        return asyncio.run(work) if asyncio.iscoroutine(work) else work

    def client(self, retriever=openai, is_async=True, wraps=0):
        client = _client(retriever, self.url, is_async)
        for _ in range(wraps + self.twice):
            client = (for_openai if retriever is openai else for_anthropic).with_lessons(
                client, self.book, **self.options
            )
        return client

    def layers(self, adapter):
        return [adapter.Lessons(self.book, **self.options) for _ in range(1 + self.twice)]

    async def pydantic_ai(self, task, history):
        model = OpenAIChatModel("m", provider=OpenAIProvider(openai_client=self.client()))
        tools, layers = list(self.tools.values()), self.layers(for_pydantic_ai)
        agent = pydantic_ai.Agent(model, system_prompt=shop.SYSTEM, tools=tools, capabilities=layers)
        if not self.is_stream:
            return (await agent.run(task, message_history=history)).all_messages()
        async with agent.run_stream(task, message_history=history) as result:
            await result.get_output()
        return result.all_messages()

    def langchain(self, task, history):
        sync, other = self.client(is_async=False), self.client()
        clients = {"root_client": sync, "client": sync.chat.completions}
        clients |= {"root_async_client": other, "async_client": other.chat.completions}
        model = ChatOpenAI(model="m", base_url=self.url, api_key="none", **clients)
        layers = self.layers(for_langchain)
        agent = create_agent(model, list(self.tools.values()), system_prompt=shop.SYSTEM, middleware=layers)
        given = {"messages": [*history, ("user", task)]}

        async def run():
            if not self.is_stream:
                return (await agent.ainvoke(given))["messages"]
            events = agent.astream(given, stream_mode=["messages", "values"])
            return [state async for kind, state in events if kind == "values"][-1]["messages"]

        if self.is_async:
            return run()
        return (list(agent.stream(given, stream_mode="values"))[-1] if self.is_stream else agent.invoke(given))[
            "messages"
        ]

    async def agents(self, task, history):
        tools = [agents.function_tool(tool) for tool in self.tools.values()]
        model = agents.OpenAIResponsesModel("m", self.client())
        agent = agents.Agent("Refunds", instructions=shop.SYSTEM, model=model, tools=tools)
        runner, given = agents.Runner, [*history, {"role": "user", "content": task}]
        for _ in range(1 + self.twice):
            runner = for_agents.with_lessons(runner, self.book, **self.options)
        if not self.is_stream:
            return (await runner.run(agent, given)).to_input_list()
        result = runner.run_streamed(agent, given)
        async for _ in result.stream_events():
            pass
        return result.to_input_list()

    async def send(self, resource, final, **body):
        before = copy.deepcopy(body)
        if self.is_stream and self.is_async:
            async with resource.stream(model="m", **body) as stream:
                reply = await getattr(stream, final)()
        elif self.is_stream:
            with resource.stream(model="m", **body) as stream:
                reply = getattr(stream, final)()
        else:
            reply = resource.create(model="m", **body)
            reply = await reply if self.is_async else reply
        assert body == before
        return reply

    def use(self, call, name, arguments):
        return warning_for(call) or self.tools[name](
            **(json.loads(arguments) if isinstance(arguments, str) else arguments)
        )

    async def chat(self, task, history):
        schema = {"parameters": shop.SCHEMA, "strict": True}
        tools = [{"type": "function", "function": {"name": name, **schema}} for name in self.tools]
        send = partial(self.send, self.client(openai, self.is_async, 1).chat.completions, "get_final_completion")
        messages = [*(history or [{"role": "system", "content": shop.SYSTEM}]), {"role": "user", "content": task}]
        while True:
            messages.append(reply := (await send(messages=messages, tools=tools)).choices[0].message)
            if not reply.tool_calls:
                return messages
            for call in reply.tool_calls:
                result = self.use(call, call.function.name, call.function.arguments)
                messages.append({"role": "tool", "tool_call_id": call.id, "content": result})

    async def responses(self, task, history):
        tools = [{"type": "function", "name": name, "parameters": shop.SCHEMA} for name in self.tools]
        send = partial(self.send, self.client(openai, self.is_async, 1).responses, "get_final_response")
        items = [*history, {"role": "user", "content": task}]
        while True:
            for item in (await send(input=items, instructions=shop.SYSTEM, tools=tools)).output:
                items.append(item)
                if item.type == "message":
                    return items
                result = self.use(item, item.name, item.arguments)
                items.append({"type": "function_call_output", "call_id": item.call_id, "output": result})

    async def anthropic(self, task, history):
        tools = [{"name": name, "input_schema": shop.SCHEMA} for name in self.tools]
        send = partial(self.send, self.client(anthropic, self.is_async, 1).messages, "get_final_message", max_tokens=9)
        system = [{"type": "text", "text": shop.SYSTEM, "cache_control": {"type": "ephemeral"}}]
        messages = [*history, {"role": "user", "content": [{"type": "text", "text": task}]}]
        while True:
            reply = await send(messages=messages, system=system, tools=tools)
            messages.append({"role": "assistant", "content": reply.content})
            if reply.stop_reason != "tool_use":
                return messages
            results = [
                {"type": "tool_result", "tool_use_id": call.id, "content": self.use(call, call.name, call.input)}
                for call in reply.content
                if call.type == "tool_use"
            ]
            messages.append({"role": "user", "content": results})


FRAMEWORKS = ["pydantic_ai", "langchain", "agents", "chat", "responses", "anthropic"]
WAYS = [
    f"{framework}:{mode}"
    for framework in FRAMEWORKS
    for mode in ("async", "async-stream", "sync", "stream")
    if "async" in mode or framework not in ("pydantic_ai", "agents")
]


@pytest.fixture(params=WAYS)
def any_way(request, book, model):
    return Rig(request.param, book, model.url)


@pytest.fixture(params=FRAMEWORKS)
def rig(request, book, model):
    return Rig(f"{request.param}:async", book, model.url)


@pytest.fixture
def rig_of(book, model):
    return lambda name: Rig(name, book, model.url)
