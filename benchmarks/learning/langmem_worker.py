"""Runs in LangMem's own environment: learns from one run, then gives the memories for each query.

Usage: python langmem_worker.py URL FILE. FILE holds the job, and afterwards the result.
"""

import json
import sys
from pathlib import Path

from langchain_core.messages import convert_to_messages
from langchain_openai import ChatOpenAI, OpenAIEmbeddings
from langgraph.store.memory import InMemoryStore
from langmem import create_memory_store_manager

NAMESPACE = ("lessons",)
MAX_REPLY_TOKENS = 300


def learn(url, memory, messages, queries):
    embed = OpenAIEmbeddings(base_url=url, check_embedding_ctx_length=False)
    store = InMemoryStore(index={"dims": 384, "embed": embed, "fields": ["content.content"]})
    for key, value in memory.items():
        store.put(NAMESPACE, key, value)
    model = ChatOpenAI(base_url=url, model="model", max_retries=0, max_tokens=MAX_REPLY_TOKENS)
    manager = create_memory_store_manager(model, store=store, namespace=NAMESPACE)
    manager.invoke({"messages": convert_to_messages(messages)})
    advice = {}
    for query in queries:
        found = [f"- {item.value['content']['content']}" for item in store.search(NAMESPACE, query=query, limit=3)]
        advice[query] = "\n".join(["Memories:", *found]) if found else ""
    return {"memory": {item.key: item.value for item in store.search(NAMESPACE, limit=1000)}, "advice": advice}


if __name__ == "__main__":
    url, file = sys.argv[1], Path(sys.argv[2])
    file.write_text(json.dumps(learn(url, **json.loads(file.read_text()))))
