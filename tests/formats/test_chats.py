import csv
import io
import json

import pytest

from lessonbook.errors import LogError
from lessonbook.formats import from_messages
from lessonbook.records import Experience, Step

RESULTS = ["Error: not loaded", "refunded"]
DIALECTS = {
    "anthropic": lambda key, arguments, result: [
        {"role": "assistant", "content": [{"type": "tool_use", "id": key, "name": "refund", "input": arguments}]},
        {
            "role": "user",
            "content": [{"type": "tool_result", "tool_use_id": key, "content": [{"type": "text", "text": result}]}],
        },
    ],
    "responses": lambda key, arguments, result: [
        {"type": "reasoning", "summary": []},
        {"type": "function_call", "id": "fc", "call_id": key, "name": "refund", "arguments": json.dumps(arguments)},
        {"type": "function_call_output", "call_id": key, "output": result},
    ],
    "functions": lambda key, arguments, result: [
        {"role": "assistant", "function_call": {"name": "refund", "arguments": json.dumps(arguments)}},
        {"role": "function", "name": "refund", "content": result},
    ],
    "langchain": lambda key, arguments, result: [
        {
            "type": "ai",
            "content": [{"type": "tool_use", "id": key, "name": "refund", "input": arguments}],
            "tool_calls": [{"id": key, "name": "refund", "args": arguments, "type": "tool_call"}],
        },
        {"type": "tool", "data": {"content": result, "tool_call_id": key, "status": "success"}},
    ],
    "vercel": lambda key, arguments, result: [
        {
            "role": "assistant",
            "content": [{"type": "tool-call", "toolCallId": key, "toolName": "refund", "input": arguments}],
        },
        {
            "role": "tool",
            "content": [{"type": "tool-result", "toolCallId": key, "output": {"type": "text", "value": result}}],
        },
    ],
    "bedrock": lambda key, arguments, result: [
        {"role": "assistant", "content": [{"toolUse": {"toolUseId": key, "name": "refund", "input": arguments}}]},
        {"role": "user", "content": [{"toolResult": {"toolUseId": key, "content": [{"text": result}]}}]},
    ],
    "gemini": lambda key, arguments, result: [
        {"role": "model", "parts": [{"functionCall": {"name": "refund", "args": arguments}}]},
        {"role": "user", "parts": [{"functionResponse": {"name": "refund", "response": result}}]},
    ],
}


def test_messages_become_a_run(chat, steps):
    run = from_messages(chat(), id="r1", origin="live")
    assert (run.id, run.input, run.output, run.instructions) == ("r1", "Refund order 7", "Done.", "Be kind.")
    assert [(step.tool, step.arguments, step.result, step.error) for step in run.steps] == steps
    assert [(turn.role, turn.text, turn.after) for turn in run.turns] == [("assistant", "Done.", 2)]
    assert run.success is None
    assert "timestamp" not in run.model_fields_set


@pytest.mark.parametrize("dialect", DIALECTS)
def test_every_dialect_gives_the_same_steps(read, steps, dialect):
    messages = [{"role": "user", "content": [{"type": "text", "text": "Refund"}]}]
    for at, result in enumerate(RESULTS):
        messages += DIALECTS[dialect](f"c{at}", {"try": at}, result)
    log = read([{"messages": messages}])
    assert log.steps == steps
    assert (log.runs[0].task, log.runs[0].turns) == ("Refund", [])


def test_parallel_results_find_their_calls_and_flags_are_believed():
    calls = [{"type": "tool_use", "id": key, "name": key, "input": {}} for key in "abc"]
    results = [
        {"type": "tool_result", "tool_use_id": "c", "content": "", "is_error": True},
        {"type": "tool_result", "tool_use_id": "a", "content": "Error: a line of a log", "is_error": False},
    ]
    run = from_messages([{"role": "assistant", "content": calls}, {"role": "user", "content": results}])
    assert [(step.result, step.error) for step in run.steps] == [
        ("Error: a line of a log", None),
        (None, None),
        (None, ""),
    ]


@pytest.mark.parametrize(
    ("fields", "success", "score"),
    [
        ({}, None, None),
        ({"Success": "TRUE"}, True, None),
        ({"passed": 0}, False, None),
        ({"reward": 1.0}, True, 1.0),
        ({"score": 0.4}, False, 0.4),
        ({"success": True, "score": 0}, True, 0),
        ({"metadata": {"outcome": "failed"}}, False, None),
        ({"outcome": {"success": True}}, True, None),
        ({"status": "ok", "result": "yes"}, None, None),
        ({"error": "timed out"}, False, None),
    ],
)
def test_outcomes_have_many_names(read, chat, fields, success, score):
    (run,) = read([{"messages": chat(), **fields}]).runs
    assert (run.success, run.score) == (success, score)


def test_one_star_of_five_is_no_pass(read, chat):
    runs = read([{"id": stars, "messages": chat(), "score": stars} for stars in (1, 5)]).runs
    assert [(run.success, run.score) for run in runs] == [(False, 1), (True, 5)]


def test_unusual_names_are_given_as_paths(read, chat, steps):
    line = {"t": {"no": 4, "kind": "refunds"}, "qa": {"fine": "no"}, "log": {"all": chat()}}
    log = read([line], id="t.no", group="t.kind", outcome="qa.fine", messages="log.all")
    assert (log.runs[0].id, log.runs[0].group, log.runs[0].success, log.steps) == ("4", "refunds", False, steps)


def test_a_misspelled_option_is_named(read, chat):
    assert "'qa'" in read([{"messages": chat()}], outcome="qa").skipped[0].reason
    with pytest.raises(LogError, match="id field 'ticket' is missing"):
        read([{"messages": chat()}], id="ticket")


def test_ids_rest_on_content_and_identical_runs_are_all_kept(read, chat):
    lines = [{"messages": chat()}, {"messages": chat()}, {"messages": chat("Other")}]
    ids = [run.id for run in read(lines).runs]
    assert len(set(ids)) == 3
    assert [run.id for run in read(json.dumps([*lines, lines[0]], indent=1, sort_keys=True)).runs][:3] == ids


def test_a_task_and_its_trial_make_an_id(read, chat):
    runs = read([{"task_id": 0, "trial": trial, "traj": chat()} for trial in (0, 1)]).runs
    assert [(run.id, run.group) for run in runs] == [("0-0", "0"), ("0-1", "0")]


def requests(messages):
    asked = [at for at, message in enumerate(messages) if message["role"] == "assistant"]
    return [
        {"request": {"messages": messages[:at]}, "response": {"choices": [{"message": messages[at]}]}} for at in asked
    ]


@pytest.mark.parametrize("users", [2, 100])
def test_a_log_of_requests_counts_each_call_once(read, chat, steps, users):
    lines = [line for turn in zip(*(requests(chat(f"Task {n}")) for n in range(users)), strict=True) for line in turn]
    lines = [line | {"id": f"line-{at}"} for at, line in enumerate(lines)]
    log = read(lines)
    assert log.steps == steps * users
    assert {run.id for run in log.runs} == {run.id for run in read(lines[:users]).runs}


def test_a_line_for_each_message_is_grouped_by_conversation(read, chat, steps):
    log = read([{"conversation_id": key, **message} for message in chat() for key in "ab"])
    assert ([run.id for run in log.runs], log.steps) == (["a", "b"], steps * 2)


def test_our_own_runs_come_back_whole(read):
    run = Experience(input={"a": 1}, steps=[Step(tool="t", result="Error: kept")], notes=["n"], origin="imported")
    assert read([run.model_dump(mode="json")]).runs == [run]


def table(rows, **style):
    text = io.StringIO()
    csv.writer(text, **style).writerows(rows)
    return text.getvalue()


@pytest.mark.parametrize("separator", ",;\t")
@pytest.mark.parametrize("above", ["", "\ufeff", "Results, March\r\n\r\n"])
def test_a_table_of_outcomes_reads_however_it_was_saved(read, separator, above):
    rows = [["Run ID", "Passed", "Score", "Note"], ["007", "Yes", "0,5", "a, b\nc"], [""] * 4, ["8", "FALSE", "", ""]]
    outcomes = read(above + table(rows, delimiter=separator)).outcomes
    assert [(o.id, o.success, o.score, o.note) for o in outcomes] == [
        ("007", True, 0.5, "a, b\nc"),
        ("8", False, None, None),
    ]


def test_bad_rows_are_named_and_the_rest_is_kept(read):
    log = read("id,success\na,maybe\nb,true\nc,true,extra\n,true\n")
    assert [outcome.id for outcome in log.outcomes] == ["b"]
    assert [skipped.line for skipped in log.skipped] == [2, 4, 5]
    assert "'maybe' is no outcome" in log.skipped[0].reason


def test_tables_of_runs(read, chat, steps):
    assert read(table([["id", "messages"], ["a", json.dumps(chat())]])).steps == steps
    calls = [["run_id", "task", "tool", "arguments", "result", "error"]]
    calls += [["a", "Refund", tool, json.dumps(arguments), result, error] for tool, arguments, result, error in steps]
    assert read(table(calls)).steps == steps
    (run,) = read("Question,Answer,Correct,Date\nWhy?,So.,no,31/01/2025\n").runs
    assert (run.task, run.output, run.success, f"{run.timestamp:%F}") == ("Why?", "So.", False, "2025-01-31")


def test_an_ambiguous_date_is_not_guessed(read):
    log = read("task,output,date\nWhy?,So.,01/02/2025\n")
    assert "timestamp" not in log.runs[0].model_fields_set
    assert "'01/02/2025' are unclear" in log.skipped[0].reason


@pytest.mark.parametrize(
    ("name", "good", "bad"),
    [("status", "success", "failed"), ("outcome", "resolved", "not resolved"), ("verdict", "OK", "Not-Correct")],
)
def test_both_sides_of_a_label_are_read(read, chat, name, good, bad):
    log = read([{"id": at, name: word, "messages": chat()} for at, word in enumerate([good, bad, good])])
    assert ([run.success for run in log.runs], log.skipped) == ([True, False, True], [])


def test_a_status_of_success_yields_to_any_other_outcome(read, chat):
    others = [{"reward": 0}, {"feedback": "thumbs down"}, {"error": "boom"}]
    log = read([{"id": at, "status": "success", "messages": chat(), **other} for at, other in enumerate(others)])
    assert [run.success for run in log.runs] == [False] * 3


@pytest.mark.parametrize(("name", "known", "unclear"), [("status", "error", "ok"), ("outcome", "solved", "escalated")])
def test_a_label_that_is_read_on_one_side_only_is_reported(read, chat, name, known, unclear):
    records = [{"id": at, name: word, "messages": chat()} for at, word in enumerate([unclear, unclear, known])]
    [skipped] = read(records).skipped
    assert repr(unclear) in skipped.reason and "leaves out 2 " in skipped.reason
    assert len(read(records[:2]).skipped) == (name == "outcome")  # "ok" says only that a run ended.


@pytest.mark.parametrize("word", ["0", "0.0", "no", "NaN", "None", "NULL", "FALSE", "N/A", "-"])
def test_a_way_to_write_no_error_is_no_failure(read, word):
    [run] = read(f"id,task,output,error\n1,a,x,{word}\n").runs
    assert (run.success, run.error) == (None, None)
    assert read(f"run_id,task,tool,result,error\n1,a,f,fine,{word}\n").steps == [("f", None, "fine", None)]


@pytest.mark.parametrize(
    ("arguments", "result", "error"),
    [
        ("tool_input", "tool_output", "tool_error"),
        ("toolArgs", "Tool Result", "error_message"),
        ("params", "outputs", "exception"),
        ("inputs", "result", "Error"),
    ],
)
def test_the_fields_of_a_step_have_many_names(read, arguments, result, error):
    steps = [{"tool": "f", arguments: {"a": 1}, result: "fine"}, {"tool": "f", arguments: {"a": 2}, error: "boom"}]
    table = (
        f'run_id,task,tool_name,{arguments},{result},{error}\n1,q,f,"{{""a"":1}}",fine,\n1,q,f,"{{""a"":2}}",,boom\n'
    )
    for log in (read([{"task": "q", "steps": steps}]), read(table)):
        assert log.steps == [("f", {"a": 1}, "fine", None), ("f", {"a": 2}, None, "boom")]
        assert (log.runs[0].success, log.skipped) == (None, [])


def test_fields_of_a_step_that_are_not_read_are_named(read):
    [skipped] = read([{"task": "q", "steps": [{"tool": "f", "id": "c", "sent": {"a": 1}, "got": "fine"}]}]).skipped
    assert "got, sent" in skipped.reason


@pytest.mark.parametrize("has_ids", [True, False])
def test_the_runs_of_a_session_are_one_group(read, chat, has_ids):
    records = [
        {"id": at if has_ids else None, "session_id": "aab"[at], "messages": chat(f"Task {at}")} for at in range(3)
    ]
    first, second, other = (run.group_key for run in read(records).runs)
    assert first == second != other
