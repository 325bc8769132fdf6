"""What each adapter adds to a short run, beside 1,000 lessons, and how long it holds an event loop.

python -m benchmarks.adapter_overhead [--runs 200] [--lessons 1000]

A run is a new task, one tool call and the answer. The model answers at once and in this process. Runs with and without
the adapter take turns, and the median difference is given. A hold is the 95th percentile of each run's
longest one. The book is a SQLite file with default durability. The last tables are of large runs, a tenth as many.
"""

import argparse
import asyncio
import itertools
import json
import tempfile
import time
import zlib
from dataclasses import dataclass
from functools import cached_property
from pathlib import Path
from statistics import median

import agents
import anthropic
import httpx2
import numpy as np
import openai
import pydantic_ai
from langchain.agents import create_agent
from langchain_openai import ChatOpenAI
from pydantic_ai.models.openai import OpenAIChatModel
from pydantic_ai.providers.openai import OpenAIProvider

from examples.frameworks import shop, stand_in
from lessonbook import Example, LearningPoint, Lessonbook, Step, adapters
from lessonbook.adapters import anthropic as for_anthropic
from lessonbook.adapters import langchain as for_langchain
from lessonbook.adapters import openai as for_openai
from lessonbook.adapters import openai_agents as for_agents
from lessonbook.adapters import pydantic_ai as for_pydantic_ai
from lessonbook.defaults import DEFAULT_EMBEDDER

COLUMNS = ("added", "added CPU", "on the loop", "hold, bare", "hold", "CPU, bare", "hold CPU")
VERBS = "refund cancel ship track insure wrap split merge audit renew".split()  # noqa: SIM905
KINDS = "urgent foreign damaged bulky prepaid frozen rented digital wholesale fragile".split()  # noqa: SIM905
THINGS = "order parcel invoice ticket booking voucher licence pallet contract sample".split()  # noqa: SIM905
TOPICS = [f"{verb} the {kind} {thing}" for verb, kind, thing in itertools.product(VERBS, KINDS, THINGS)]


def trivial(texts):
    return np.array([np.random.default_rng(zlib.crc32(text.encode())).normal(size=384) for text in texts])


@dataclass
class Shape:
    """The size of a run: how many turns came before its task, and what its tool returns."""

    turns: int = 0
    result: object = "paid"

    def history(self):
        said = "Let us go through the next order of the day. " * 10
        return [
            {"role": role, "content": f"{at}. {said}"} for at in range(self.turns) for role in ("user", "assistant")
        ]

    def tool(self):
        async def load_order(order: int):
            """Loads an order."""
            return self.result

        return load_order

    @cached_property
    def text(self):
        return self.result if isinstance(self.result, str) else json.dumps(self.result)


LARGE = {
    "1,000 earlier messages": Shape(turns=500),
    "a result of 1 MB of text": Shape(result="The order is paid, and on its way to the customer.\n" * 20_000),
    "a result of 1 MB of rows": Shape(
        result=[{"order": at, "state": "paid", "note": "on its way"} for at in range(18_000)]
    ),
}


def client(kind):
    replies = itertools.cycle([("", [("call_1", "load_order", {"order": 7})]), ("Done.", [])])

    def answer(request):
        return httpx2.Response(200, json=stand_in.shape_for(request.url.path)(*next(replies), "reply")[0])

    http = httpx2.AsyncClient(transport=httpx2.MockTransport(answer))
    return kind(base_url="http://127.0.0.1", api_key="none", http_client=http)


def decorator(book, shape):
    tool = adapters.recorded(shape.tool()) if book else shape.tool()

    async def ask(task):
        await tool(7)
        return f"Done. {len(adapters.current_prompt())}"

    return adapters.learns(book)(ask) if book else ask


def openai_client(book, shape):
    plain, history = client(openai.AsyncOpenAI), shape.history()
    create = (for_openai.with_lessons(plain, book) if book else plain).chat.completions.create
    tools = [{"type": "function", "function": {"name": "load_order", "parameters": shop.SCHEMA}}]

    async def ask(task):
        messages = [*history, {"role": "user", "content": task}]
        reply = (await create(model="m", messages=messages, tools=tools)).choices[0].message
        result = {"role": "tool", "tool_call_id": "call_1", "content": shape.text}
        await create(model="m", messages=[*messages, reply, result], tools=tools)

    return ask


def anthropic_client(book, shape):
    plain, history = client(anthropic.AsyncAnthropic), shape.history()
    create = (for_anthropic.with_lessons(plain, book) if book else plain).messages.create
    fixed = {"model": "m", "max_tokens": 9, "tools": [{"name": "load_order", "input_schema": shop.SCHEMA}]}

    async def ask(task):
        messages = [*history, {"role": "user", "content": task}]
        reply = {"role": "assistant", "content": (await create(messages=messages, **fixed)).content}
        result = {"role": "user", "content": [{"type": "tool_result", "tool_use_id": "call_1", "content": shape.text}]}
        await create(messages=[*messages, reply, result], **fixed)

    return ask


def pydantic_agent(book, shape):
    model = OpenAIChatModel("m", provider=OpenAIProvider(openai_client=client(openai.AsyncOpenAI)))
    agent = pydantic_ai.Agent(model, tools=[shape.tool()], capabilities=[for_pydantic_ai.Lessons(book)] if book else [])
    kinds = {
        "user": pydantic_ai.ModelRequest.user_text_prompt,
        "assistant": lambda text: pydantic_ai.ModelResponse([pydantic_ai.TextPart(text)]),
    }
    history = [kinds[message["role"]](message["content"]) for message in shape.history()]
    return lambda task: agent.run(task, message_history=history)


def langchain_agent(book, shape):
    root, history = client(openai.AsyncOpenAI), shape.history()
    model = ChatOpenAI(model="m", api_key="none", root_async_client=root, async_client=root.chat.completions)
    agent = create_agent(model, [shape.tool()], middleware=[for_langchain.Lessons(book)] if book else [])

    async def ask(task):
        # Importing the adapter makes it listen to every graph, which the agent without it should not pay for.
        token = for_langchain.watching.set(for_langchain.watching.get() if book else None)
        await agent.ainvoke({"messages": [*history, ("user", task)]})
        for_langchain.watching.reset(token)

    return ask


def agents_sdk(book, shape):
    model, history = agents.OpenAIResponsesModel("m", client(openai.AsyncOpenAI)), shape.history()
    agent = agents.Agent("Shop", model=model, tools=[agents.function_tool(shape.tool())])
    runner = for_agents.with_lessons(agents.Runner, book) if book else agents.Runner
    return lambda task: runner.run(agent, [*history, {"role": "user", "content": task}] if history else task)


ADAPTERS = (decorator, openai_client, anthropic_client, pydantic_agent, langchain_agent, agents_sdk)


async def timed(ask, task):
    """Milliseconds by the clock, of CPU in all threads, and of CPU in the loop's thread."""
    clocks = (time.perf_counter, time.process_time, time.thread_time)
    before = [clock() for clock in clocks]
    await ask(task)
    return [1000 * (clock() - start) for clock, start in zip(clocks, before, strict=True)]


async def longest_hold(ask, task):
    """The longest wait of another task during a run: milliseconds by the clock, and of the loop's CPU."""
    work, ticks = asyncio.ensure_future(ask(task)), [(time.perf_counter(), time.thread_time())]
    while not work.done():
        await asyncio.sleep(0.0002)
        ticks.append((time.perf_counter(), time.thread_time()))
    await work
    return 1000 * np.diff(ticks, axis=0).max(axis=0)


async def measure(book, make, shape, runs, tasks):
    bare, taught = make(None, shape), make(book, shape)
    pairs = [(await timed(bare, task), await timed(taught, task)) for task in itertools.islice(tasks, runs + 5)][5:]
    added = [median(pair[1][at] - pair[0][at] for pair in pairs) for at in range(3)]
    holds = [[await longest_hold(ask, next(tasks)) for _ in range(runs // 2)] for ask in (bare, taught)]
    return [*added, *np.percentile(holds, 95, axis=1).T.flat]


def table(title, book, shape, runs, tasks):
    print(f"{title} (ms)\n{'':19}" + "".join(f"{name:>12}" for name in COLUMNS))
    for make in ADAPTERS:
        figures = asyncio.run(measure(book, make, shape, runs, tasks))
        print(f"  {make.__name__:17}" + "".join(f"{figure:12.2f}" for figure in figures), flush=True)


def main():
    parser = argparse.ArgumentParser(description=__doc__.splitlines()[0])
    parser.add_argument("--runs", type=int, default=200)
    parser.add_argument("--lessons", type=int, default=1000)
    options = parser.parse_args()
    agents.set_tracing_disabled(True)
    topics = TOPICS[: options.lessons]
    # No two tasks are alike but for their ids, so that each has to be embedded.
    tasks = (
        f"Please {topic} {4000 + at} by {at // len(topics) + 1}" for at, topic in enumerate(itertools.cycle(topics))
    )
    worked = Example(task="Load order 11", steps=[Step(tool="load_order", arguments={"order": 11}, result="ok")])
    for name, embedder in (("trivial", trivial), ("default", DEFAULT_EMBEDDER)):
        with (
            tempfile.TemporaryDirectory() as folder,
            Lessonbook(Path(folder) / "book.db", embedder=embedder, background=False) as book,
        ):
            for number, topic in enumerate(topics):
                point = LearningPoint(lesson=f"Follow rule {number} to {topic}.", context=topic, worked=worked)
                book.add_lesson(point, pinned=False)
            fitting = len(book.recall(next(tasks)))
            title = f"{name} embedder, {len(book.lessons())} lessons on trial, of which {fitting} fit a task"
            table(title, book, Shape(), options.runs, tasks)
            for title, shape in LARGE.items() if embedder == DEFAULT_EMBEDDER else ():
                table(f"The same with {title}", book, shape, max(2, options.runs // 10), tasks)
            assert book.faults == {}


if __name__ == "__main__":
    main()
