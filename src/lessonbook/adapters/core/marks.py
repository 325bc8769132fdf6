"""Ties a request to the reply that it continues, when only the messages can tell.

A reply is stored with a few digests of what led to it, and a request computes the same from its history. Callers trim
and rewrite histories, so there are several, from the most telling to the least.
"""

from collections.abc import Iterator, Sequence
from itertools import zip_longest
from typing import Any, NamedTuple

from lessonbook.adapters.core.messages import ParsedMessage
from lessonbook.records import as_text, digest
from lessonbook.store.conversations import LOOSE, ONCE, name_mark

_MAX_RESULTS = 6
"""How many of a request's first and last results are tried as the answer to a reply's last call."""
_MAX_UNANSWERED = 5
"""How many messages may follow a request that failed."""
_TELLING_CHARS = 45
"""A shorter reply, such as a greeting, says nothing of whose it is."""


class Owner(NamedTuple):
    """Whose request it is. Two people's replies never match. The rest only decides among replies that are alike."""

    user: str | None
    id: str | None
    instructions: str


def of_reply(
    history: Sequence[ParsedMessage] | None, reply: Sequence[ParsedMessage], call: str | None, owner: Owner
) -> list[str]:
    """`history` is None if the provider holds it. `call` is the id of the reply's last call for the caller to make."""
    key = _key(reply, call)
    if history is None:
        return [_alone(key, owner.user)]
    return [*_with_history(history, reply, key, owner), *[_alone(key, owner.user)] * bool(call)]


def of_request(history: Sequence[ParsedMessage], previous: str | None, owner: Owner) -> dict[str, slice]:
    """Returns the marks to look for, each with the messages that may then hold something new."""
    first = max(end_of_reply(history), len(history) - _MAX_UNANSWERED)
    sizes = [len(history), *range(len(history) - 1, first, -1)]
    found = {of_retry(history[:size], previous, owner): slice(size, None) for size in sizes}
    found |= {name_mark(previous): slice(None)} if previous else {}
    # A history that ends with the model's words continues them, or else the caller has written the reply's start.
    for size in dict.fromkeys([len(history), start_of_reply(history, len(history))]):
        for mark in _of_last_reply(history[:size], owner):
            found.setdefault(mark, slice(size))
    return dict(sorted(found.items(), key=lambda item: item[0].startswith(LOOSE))[:100])


def of_retry(history: Sequence[ParsedMessage], previous: str | None, owner: Owner) -> str:
    """The mark of a request that failed, which the same request finds again."""
    return ONCE + _mark("retry", *owner, previous, [message.fingerprint for message in history])


def of_postponed(id: str) -> str:
    """The mark of a request whose reply is fetched later, perhaps many times."""
    return ONCE + _mark("postponed", id)


def _of_last_reply(history: Sequence[ParsedMessage], owner: Owner) -> Iterator[str]:
    start = start_of_reply(history, end := end_of_reply(history))
    reply, before = history[start:end], history[:start]
    calls = [id for message in reply for id in message.conversation.call_ids if id]
    calls += [id for message in history[end:] for id in message.result_ids]
    calls = list(dict.fromkeys([*calls[::-1][:_MAX_RESULTS], *calls[:_MAX_RESULTS]]))
    # Words that answer no question are the application's own greeting.
    is_answer = any(message.is_question for message in before)
    keys = [_key(reply, call) for call in calls] + [_key(reply, None)] * is_answer
    for user in dict.fromkeys([owner.user, None]):  # A person may have signed in since the last turn.
        with_history = [_with_history(before, reply, key, owner._replace(user=user)) for key in keys if reply]
        found = [mark for alike in zip_longest(*with_history) for mark in alike if mark]
        found += [_alone(key, user) for key in keys if _is_telling(key)]
        yield from (mark for mark in found if user == owner.user or not mark.startswith(LOOSE))


def _with_history(before: Sequence[ParsedMessage], reply: Sequence[ParsedMessage], key: str, owner: Owner) -> list[str]:
    user = owner.user
    asked = [at for at, message in enumerate(before) if message.is_question]
    questions = _mark([before[at].fingerprint for at in asked])
    results = [message.fingerprint for message in before if message.result_ids]
    answer = next((one.text for one in reversed(before[: asked[-1]] if asked else ()) if one.role == "assistant"), "")
    seals = [seal for message in reply for seal in _seals(message.plain)]
    return [
        *[_mark("labelled", user, owner.id, key, questions)] * bool(owner.id),
        *[_mark("sealed", user, key, questions, seals)] * bool(seals),
        _mark("whole", user, key, questions, results, owner.instructions),
        _mark("spoken", user, key, questions),
        *[LOOSE + _mark("begun", user, key[:_TELLING_CHARS], questions)] * (len(key) >= _TELLING_CHARS),
        *[LOOSE + _mark("answers", user, key, answer.strip())] * bool(answer or _is_telling(key)),
        *(LOOSE + _mark("exchange", user, key, before[at].fingerprint) for at in asked[-1:]),
    ]


def _is_telling(key: str) -> bool:
    return key.startswith("call ") or len(key) >= _TELLING_CHARS


def _alone(key: str, user: str | None) -> str:
    return LOOSE + _mark("alone", user, key)


def _key(reply: Sequence[ParsedMessage], call: str | None) -> str:
    return f"call {call}" if call else "text " + next((one.text.strip() for one in reversed(reply) if one.text), "")


def _seals(message: dict[str, Any]) -> list[str]:
    """What a provider has put in a reply that no other reply has: an item's id, or the signature of its thinking."""
    blocks = content if isinstance(content := message.get("content"), list) else ()
    signatures = [block["signature"] for block in blocks if isinstance(block, dict) and block.get("signature")]
    return [message["id"]] if message.get("type") == "reasoning" and message.get("id") else signatures


def end_of_reply(history: Sequence[ParsedMessage]) -> int:
    """The index after the last reply."""
    return next((at + 1 for at in reversed(range(len(history))) if history[at].is_reply), 0)


def start_of_reply(history: Sequence[ParsedMessage], end: int) -> int:
    """A reply may be several items, such as its reasoning, its words and each of its calls."""
    while end and history[end - 1].role in (None, "assistant") and not history[end - 1].result_ids:
        end -= 1
    return end


def _mark(*parts: object) -> str:
    return digest(as_text(parts))
