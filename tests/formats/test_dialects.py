"""Shapes that the formats' own references describe."""

import asyncio
import json

import pytest
from hypothesis import given
from hypothesis import strategies as st
from pydantic_ai import Agent, ModelRetry
from pydantic_ai.models.test import TestModel

from lessonbook.formats import from_messages
from lessonbook.formats.core.fields import formatted_number

ASKED = {"role": "user", "content": "Refund"}
STEPS = [("refund", {"try": 0}, None, "not loaded"), ("refund", {"try": 1}, "refunded", None)]


def steps_of(*messages):
    return [(s.tool, s.arguments, s.result, s.error) for s in from_messages([ASKED, *messages]).steps]


TEXTS = st.sampled_from([None, "", " ", "fine", "Error: no", [{"type": "text", "text": "in a block"}]])
IDS = st.sampled_from([None, "", "a", "b", 1])
NAMES = st.sampled_from(["f", "g"])
CALLS = st.fixed_dictionaries({"id": IDS, "function": st.fixed_dictionaries({"name": NAMES, "arguments": TEXTS})})
MESSAGES = st.fixed_dictionaries(
    {"role": st.sampled_from(["system", "user", "assistant", "tool"])},
    optional={"content": TEXTS, "name": NAMES, "tool_call_id": IDS, "tool_calls": st.lists(CALLS, max_size=3)},
)


@given(st.lists(MESSAGES, max_size=12))
def test_the_short_cut_for_openai_messages_changes_nothing(messages):
    known = {"id": "r", "timestamp": 1_750_000_000}
    assert from_messages(messages, **known) == from_messages([one | {"unknown": 1} for one in messages], **known)


@pytest.mark.parametrize("kind", [{"type": "tool-refund"}, {"type": "dynamic-tool", "toolName": "refund"}])
def test_a_vercel_ui_message_holds_a_whole_turn(kind):
    parts = [
        {"type": "step-start"},
        {"type": "text", "text": "One moment.", "state": "done"},
        kind | {"toolCallId": "a", "state": "output-error", "input": {"try": 0}, "errorText": "not loaded"},
        kind | {"toolCallId": "b", "state": "output-available", "input": {"try": 1}, "output": "refunded"},
        {"type": "text", "text": "Done."},
    ]
    reply = {"id": "m", "role": "assistant", "parts": parts}
    assert steps_of(reply) == STEPS
    turns = from_messages([ASKED, reply]).turns
    assert [(turn.text, turn.after) for turn in turns] == [("One moment.", 0), ("Done.", 2)]


@pytest.mark.parametrize("has_parts", [True, False])
def test_an_older_vercel_ui_message_gives_each_call_once(has_parts):
    call = {"state": "result", "toolCallId": "b", "toolName": "refund", "args": {"try": 1}, "result": "refunded"}
    parts = [{"type": "tool-invocation", "toolInvocation": call}, {"type": "text", "text": "Done."}]
    reply = {"role": "assistant", "content": "Done.", "toolInvocations": [call], "parts": parts if has_parts else None}
    assert (steps_of(reply), from_messages([ASKED, reply]).output) == (STEPS[1:], "Done.")


def test_tool_invocations_count_beside_parts_of_text():
    call = {"state": "result", "toolCallId": "b", "toolName": "refund", "args": {"try": 1}, "result": "refunded"}
    reply = {"role": "assistant", "toolInvocations": [call], "parts": [{"type": "text", "text": "Done."}]}
    assert (steps_of(reply), from_messages([ASKED, reply]).output) == (STEPS[1:], "Done.")


@pytest.mark.parametrize("empty", [None, []])
def test_empty_tool_invocations_hide_no_other_calls(read, chat, steps, empty):
    assert read([{"messages": [message | {"toolInvocations": empty} for message in chat()]}]).steps == steps


@pytest.mark.parametrize(
    ("about", "fields"),
    [({"outcome": "failed"}, {}), ({"error": "timed out"}, {}), ({"grade": "fail"}, {"outcome": "grade"})],
)
def test_a_record_with_an_outcome_stays_one_run_whatever_its_turns_run_ids(read, chat, about, fields):
    messages = [message | {"run_id": turn} for turn in "ab" for message in chat()]
    assert [run.success for run in read([about | {"messages": messages}], **fields).runs] == [False]


def test_sharegpt_calls(read):
    said = [("human", "Refund"), ("function_call", '{"name": "refund", "arguments": {"try": 1}}')]
    said += [("observation", "refunded"), ("gpt", "Done.")]
    assert read([{"conversations": [{"from": who, "value": text} for who, text in said]}]).steps == STEPS[1:]


def test_a_gemini_request(read):
    contents = [
        {"role": "user", "parts": [{"text": "Refund"}]},
        {"role": "model", "parts": [{"functionCall": {"name": "refund", "args": {"try": 0}}}]},
        {"role": "function", "parts": [{"functionResponse": {"name": "refund", "response": {"error": "not loaded"}}}]},
    ]
    reply = {"role": "model", "parts": [{"text": "Let me think.", "thought": True}, {"text": "Sorry."}]}
    request = {"contents": contents, "systemInstruction": {"parts": [{"text": "Be kind."}]}}
    response = {"candidates": [{"content": reply}], "usageMetadata": {"totalTokenCount": 9}}
    log = read([{"request": request, "response": response}])
    [run] = log.runs
    assert (log.steps, run.output, run.instructions, run.tokens) == (STEPS[:1], "Sorry.", "Be kind.", 9)


def test_an_error_in_a_bedrock_json_block_counts():
    call = {"toolUse": {"toolUseId": "a", "name": "refund", "input": {"try": 0}}}
    result = {"toolResult": {"toolUseId": "a", "content": [{"json": {"error": "not loaded"}}]}}
    assert steps_of({"role": "assistant", "content": [call]}, {"role": "user", "content": [result]}) == STEPS[:1]


def test_the_built_in_tools_of_the_responses_api(read):
    def shell(key, **outcome):
        output = [{"stdout": "", "stderr": "no rule" if outcome.get("exit_code") else "", "outcome": outcome}]
        call = {"type": "shell_call", "call_id": key, "action": {"commands": ["make"]}}
        return call, {"type": "shell_call_output", "call_id": key, "output": output}

    history = [ASKED, *shell("a", type="exit", exit_code=2), *shell("b", type="exit", exit_code=0)]
    history += shell("c", type="timeout")
    output = [
        {"type": "mcp_call", "id": "m", "name": "refund", "arguments": '{"try": 0}', "error": "not loaded"},
        {"type": "apply_patch_call", "call_id": "p", "operation": {"type": "delete_file", "path": "a"}},
    ]
    failed, passed, late, hosted, patch = read([{"input": history, "response": {"output": output}}]).steps
    assert (failed[3], passed[3], "timeout" in late[3]) == ("no rule", None, True)
    assert (hosted, patch[:2]) == (STEPS[0], ("apply_patch", output[1]["operation"]))


def test_calls_without_ids_beside_a_block_of_text_are_all_kept():
    calls = [{"name": "refund", "args": {"try": at}} for at in range(2)]
    reply = {"role": "assistant", "content": [{"type": "text", "text": "Twice."}], "tool_calls": calls}
    assert len(steps_of(reply)) == 2


def test_a_refusal_is_the_answer():
    assert from_messages([ASKED, {"role": "assistant", "content": None, "refusal": "No."}]).output == "No."


@pytest.mark.parametrize("save", [json.dumps, lambda rows: json.dumps({"data": rows}, indent=1)])
def test_a_list_with_the_messages_of_several_conversations_is_not_one_run(read, chat, save):
    rows = [{"conversation_id": key, **message} for key in "ab" for message in chat(f"Task {key}")]
    assert read(save(rows)).content == read(rows).content


def test_a_thread_whose_turns_have_run_ids_stays_one_run(read, chat, steps):
    rows = [{"thread_id": "t", "run_id": f"r{at}", **message} for at, message in enumerate(chat())]
    log = read(json.dumps(rows))
    assert (len(log.runs), log.steps) == (1, steps)


@pytest.mark.parametrize("text", ["1234.5", "1234,5", "1,234.5", "1.234,5", "1\u202f234,5", "1'234.5", "１２３４．５"])
def test_a_duration_reads_however_it_is_written(read, text):
    log = read(f"task;output;duration\nWhy?;So.;{text}\n")
    assert (log.runs[0].duration.total_seconds(), log.skipped) == (1234.5, [])


def test_an_ambiguous_number_is_not_guessed(read):
    log = read("task;output;duration\nWhy?;So.;1,234\n")
    assert (log.runs[0].duration, "'1,234' are unclear" in log.skipped[0].reason) == (None, True)


@given(st.integers(-(10**12), 10**12), st.sampled_from([",.", ".,", " ,", "'."]))
def test_any_grouped_number_comes_back(cents, marks):
    assert formatted_number(f"{cents / 100:,.2f}".translate(str.maketrans(",.", marks))) == cents / 100


def test_full_width_outcomes(read):
    [outcome] = read("id,success,score\na,ｙｅｓ,０．７５\n").outcomes
    assert (outcome.success, outcome.score) == (True, 0.75)


def test_the_messages_that_pydantic_ai_saves(read):
    agent, orders = Agent(TestModel(custom_output_text="Done."), instructions="Be kind."), []

    @agent.tool_plain
    def refund(order: int) -> str:
        orders.append(order)
        if len(orders) == 1:
            raise ModelRetry("order is not loaded")
        return "refunded"

    saved = asyncio.run(agent.run("Refund order 0")).all_messages_json()
    for content in (saved, [{"id": "T-1", "messages": json.loads(saved)}]):
        log = read(content)
        assert log.steps == [
            ("refund", {"order": 0}, None, "order is not loaded"),
            ("refund", {"order": 0}, "refunded", None),
        ]
        assert [(run.task, run.instructions, run.output) for run in log.runs] == [
            ("Refund order 0", "Be kind.", "Done.")
        ]
