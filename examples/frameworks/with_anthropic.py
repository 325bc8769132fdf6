from anthropic import Anthropic
from shop import SCHEMA, SYSTEM, TOOLS, show_the_loop
from stand_in import StandIn

from lessonbook import Lessonbook
from lessonbook.adapters import warning_for
from lessonbook.adapters.anthropic import with_lessons

server = StandIn()
client = Anthropic(base_url=server.url, api_key="none")
tools = [{"name": name, "input_schema": SCHEMA} for name in TOOLS]

book = Lessonbook(":memory:", embedder=None, holdout=0)
client = with_lessons(client, book)


def ask(task):
    messages = [{"role": "user", "content": task}]
    while True:
        reply = client.messages.create(model="stand-in", max_tokens=500, system=SYSTEM, messages=messages, tools=tools)
        if reply.stop_reason != "tool_use":
            return reply.content[0].text
        results = [
            {
                "type": "tool_result",
                "tool_use_id": call.id,
                "content": warning_for(call) or TOOLS[call.name](**call.input),
            }
            for call in reply.content
            if call.type == "tool_use"
        ]
        messages += [{"role": "assistant", "content": reply.content}, {"role": "user", "content": results}]


show_the_loop(book, server, ask)
