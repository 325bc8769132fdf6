import json

from openai import OpenAI
from shop import SCHEMA, SYSTEM, TOOLS, show_the_loop
from stand_in import StandIn

from lessonbook import Lessonbook
from lessonbook.adapters import warning_for
from lessonbook.adapters.openai import with_lessons

server = StandIn()
client = OpenAI(base_url=server.url, api_key="none")
tools = [{"type": "function", "function": {"name": name, "parameters": SCHEMA}} for name in TOOLS]

book = Lessonbook(":memory:", embedder=None, holdout=0)
client = with_lessons(client, book)


def ask(task):
    messages = [{"role": "system", "content": SYSTEM}, {"role": "user", "content": task}]
    while True:
        reply = client.chat.completions.create(model="stand-in", messages=messages, tools=tools).choices[0].message
        if not reply.tool_calls:
            return reply.content
        messages.append(reply)
        for call in reply.tool_calls:
            result = warning_for(call) or TOOLS[call.function.name](**json.loads(call.function.arguments))
            messages.append({"role": "tool", "tool_call_id": call.id, "content": result})


show_the_loop(book, server, ask)
