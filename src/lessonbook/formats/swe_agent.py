"""Trajectories of SWE-agent, whose actions are commands in text or calls of functions."""

import re
from collections.abc import Iterable, Iterator
from typing import Any

from lessonbook.formats.chats import Chats
from lessonbook.formats.core.dialects import TEXT_KEYS, calls_in, first, is_message, role_of
from lessonbook.formats.core.documents import Entry
from lessonbook.formats.core.fields import RawRecord, decode_json, dig, tokens_in
from lessonbook.formats.core.messages import Conversation, step_outcome, text_of
from lessonbook.formats.core.reader import LogItem
from lessonbook.formats.core.templates import filled_in
from lessonbook.formats.core.usage import Usage, dollars, model_name
from lessonbook.text.signatures import REPLY

_PROMPT = "bash-$"
_BLOCK = re.compile(r"^```\w*[^\S\n]*\n(.*?)^```", re.DOTALL | re.MULTILINE)
_STATE = re.compile(
    r"(?:^\((?:Open file|Current directory|Interactive session): .*\)\n){0,3}bash-\$\s*\Z", re.MULTILINE
)
_FAILURE = re.compile(
    r"\s*(?:Your proposed edit has introduced new syntax error|Your bash command contained syntax errors"
    r"|Your edit was not applied|No replacement was performed|Invalid `\w+`|EXECUTION TIMED OUT"
    r"|(?:Interactive operation|Operation) '.{1,2000}' is not supported"
    r"|The command .{1,2000} was cancelled because it took more than"
    r"|(?:File|Directory) \S+ not found|The path \S+ does not exist)",
    re.DOTALL,
)
"""A trajectory has no exit codes. These are what SWE-agent and its own tools say of a failure."""
_STOCK_TEMPLATES = (
    "ISSUE:\n{problem_statement}\n\nINSTRUCTIONS:",
    "<pr_description>\n{problem_statement}\n</pr_description>",
)


class SweAgent(Chats):
    def accepts(self, record: RawRecord) -> bool:
        steps = record.raw.get("trajectory")
        if not isinstance(steps, list) or not steps or not isinstance(steps[0], dict):
            return False
        if is_message(steps[0]):  # Published data sets keep only the history.
            return any(_text(message).rstrip().endswith(_PROMPT) for message in steps[:3])
        return not steps[0].keys().isdisjoint({"action", "observation"}) and "history" in record.raw

    def read(self, record: RawRecord, entry: Entry) -> Iterable[LogItem]:
        steps, config = record.raw["trajectory"], decode_json(record.raw.get("replay_config"))
        history = [message for message in record.raw.get("history") or steps if not message.get("is_demo")]
        conversation = Conversation()
        for message in history[:2]:
            if role_of(message) == "system":
                conversation.say("system", _text(message) or text_of(message.get("system_prompt")))
        asked = next((_text(message) for message in history if role_of(message) == "user"), "")
        templates = (dig(config, "agent", "templates", "instance_template"), *_STOCK_TEMPLATES)
        task, rules = filled_in(asked, templates, "problem_statement")
        conversation.say("user", task)
        conversation.say("system", rules)
        calls = {message.get("action"): calls_in(message) for message in history if role_of(message) == "assistant"}
        for step in _steps_in(history) if is_message(steps[0]) else steps:
            _add_step(conversation, step, calls.get(step.get("action")))
        stats = dig(record.raw, "info", "model_stats")
        model = model_name(dig(config, "agent", "model", "name") or record.raw.get("model_name"))
        conversation.charge(Usage(model), 0)
        tokens = tokens_in(dig(stats, "tokens_sent")) + tokens_in(dig(stats, "tokens_received"))
        conversation.charge(Usage(None, tokens, dollars(dig(stats, "instance_cost"))), len(conversation.steps))
        conversation.locate(cwd=dig(decode_json(steps[0].get("state")), "working_dir"))
        path = self.log.path
        task_id = dig(config, "problem_statement", "id") or (path.stem if path and path.suffix == ".traj" else None)
        return self.add_run(conversation, RawRecord({"instance_id": task_id, **record.raw}), named_by_task=True)


def _text(message: Any) -> str:
    return text_of(first(message, TEXT_KEYS)) if isinstance(message, dict) else ""


def _steps_in(history: list[dict[str, Any]]) -> Iterator[dict[str, Any]]:
    """SWE-agent runs the last code block of a reply."""
    for message, answer in zip(history, [*history[1:], None], strict=True):
        if role_of(message) == "assistant":
            text = _text(message)
            blocks = list(_BLOCK.finditer(text))
            yield {
                "thought": text[: blocks[-1].start()] if blocks else text,
                "action": blocks[-1][1] if blocks else "",
                "observation": _STATE.sub("", _text(answer)).rstrip() if answer else None,
            }


def _add_step(conversation: Conversation, step: dict[str, Any], calls: list[Any] | None) -> None:
    action, thought, observed = (
        text_of(step.get("action")).strip(),
        text_of(step.get("thought")),
        step.get("observation"),
    )
    if not action and observed:
        conversation.call({"name": REPLY, "arguments": {"text": thought}}).update(step_outcome(observed, True))
        return
    conversation.say("assistant", thought.strip())
    if action:
        call = conversation.call(calls[0] if calls else {"name": "bash", "arguments": {"command": action}})
        call.update(step_outcome(observed, True if _FAILURE.match(text_of(observed)) else None))
