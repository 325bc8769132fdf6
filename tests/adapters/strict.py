"""A stand-in provider as strict as real ones: it caches by prefix, signs its thinking, and wants its reasoning."""

import hashlib
import json

from examples.frameworks import stand_in

CHAT = ["Hi!", "I want to cancel the hose in my order", "Yes please", "Thanks, bye"]


def support(request):
    """Asks before it cancels, and makes the call in the turn after."""
    if request.task.startswith("Yes"):
        return "It is cancelled." if request.since_task else [("refund", {"order": 7})]
    return "Shall I?" if "cancel" in request.task.partition("<")[0] else "Hello. How can I help?"


def blocks(body):
    """The request as a cache sees it: one item for each block, without the marks that say where to cache."""
    head = [body.get("tools"), body.get("instructions"), *_blocks("system", body.get("system") or [])]
    items = [json.dumps(part, sort_keys=True) for part in head]
    for message in body.get("messages") or body["input"]:
        rest = {name: value for name, value in message.items() if name != "content"}
        items += [json.dumps(part, sort_keys=True) for part in (rest, *_blocks("", message.get("content") or []))]
    return items


def _blocks(role, content):
    content = [{"type": "text", "text": content}] if isinstance(content, str) else content
    return [{name: value for name, value in block.items() if name != "cache_control"} for block in content]


def cache_reads(requests):
    """Characters that were read from the cache: all of any earlier request that a request begins with."""
    sent = [blocks(request.body) for request in requests]
    return sum(
        max((len("".join(earlier)) for earlier in sent[:at] if items[: len(earlier)] == earlier), default=0)
        for at, items in enumerate(sent)
    )


def _signature(body, messages):
    return hashlib.sha256("".join(blocks(body | {"messages": messages})).encode()).hexdigest()


class Thinking(stand_in.StandIn):
    """For replies that are not streamed. `refused` holds the reason for each 400."""

    def __init__(self, script=support):
        super().__init__(self._checked)
        self.RequestHandlerClass, self._script, self.refused = _Handler, script, []

    def _checked(self, request):
        body = request.body
        for at, message in enumerate(body.get("messages", ())):
            if message.get("tool_calls") and not message.get("reasoning_content"):
                self.refused.append("reasoning_content is missing")
            for block in message["content"] if isinstance(message.get("content"), list) else ():
                if block["type"] == "thinking" and block["signature"] != _signature(body, body["messages"][:at]):
                    self.refused.append("the messages before a thinking block have changed")
        if self.refused:
            raise ValueError(self.refused[-1])
        return self._script(request)


class _Handler(stand_in._Handler):
    def _send(self, status, kind, text):
        reply, body = json.loads(text), self.server.requests[-1].body
        if "choices" in reply:
            reply["choices"][0]["message"]["reasoning_content"] = "Let me think."
        elif "content" in reply:
            signature = _signature(body, body["messages"])
            reply["content"].insert(0, {"type": "thinking", "thinking": "Let me think.", "signature": signature})
        super()._send(status, kind, json.dumps(reply))
