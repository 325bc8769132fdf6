"""The logs of coding agents and of evaluation harnesses."""

import json
import zipfile
from pathlib import Path

import pytest

from lessonbook.errors import LogError
from lessonbook.text.signatures import REPLY

CASES = Path(__file__).parent / "cases"


def case(name):
    return json.loads((CASES / name).read_text())


@pytest.mark.parametrize(
    "name",
    [
        *("mini-swe.json", "swe-agent.json", "hermes-text.jsonl", "gemini-cli.json", "pi.jsonl"),
        *("langfuse-span-tool.json", "adk-session.json", "inspect-tools.json"),
    ],
)
def test_a_case_has_one_call_which_failed(read, name):
    log = read(CASES / name)
    [(_, arguments, result, error)] = log.steps
    assert ([run.user_messages for run in log.runs], log.skipped) == ([["Water bed 4"]], [])
    assert (result, error.endswith("valve 4 is shut")) == (None, True)
    assert arguments in ({"bed": 4}, {"command": "garden water 4"}, {"command": "python water.py"})


def test_openhands_events_give_two_failed_calls_and_the_answer(read):
    log = read(CASES / "openhands-events.json")
    assert log.steps == [
        ("str_replace_editor", {"command": "view", "path": "beds.txt"}, None, "ERROR:\nbeds.txt is locked."),
        ("execute_bash", {"command": "water 4"}, None, "Exit code 1\nvalve 4 is shut"),
    ]
    [run] = log.runs
    assert (run.task, run.output, run.instructions) == ("Water bed 4", "I could not.", "You tend a garden.")
    assert ([(step.model, step.tokens) for step in run.steps], run.tokens, log.skipped) == ([("m", 940)] * 2, 2820, [])


def test_inspect_s_scores_are_outcomes(read):
    assert [run.success for run in read(CASES / "inspect-scores.json").runs] == [True, False]


def test_inspect_s_epochs_are_runs_of_one_group(read):
    runs = read(CASES / "inspect-epochs.json").runs
    assert (len({run.id for run in runs}), len({run.group_key for run in runs})) == (3, 1)
    assert [run.success for run in runs] == [True, False, False]


def test_chats_that_open_alike_are_groups_of_their_own(read):
    runs = read(CASES / "opens-with-hi.jsonl").runs
    assert ([run.id for run in runs], len({run.group_key for run in runs})) == ([f"c{at}" for at in range(6)], 6)


def test_an_eval_archive_reads_as_its_json_does(read, tmp_path):
    log = case("inspect-epochs.json")
    with zipfile.ZipFile(file := tmp_path / "garden.eval", "w", zipfile.ZIP_ZSTANDARD) as archive:
        for sample in log.pop("samples"):
            archive.writestr(f"samples/1_epoch_{sample['epoch']}.json", json.dumps(sample))
        archive.writestr("samples/2_epoch_1.json", "{")
        archive.writestr("header.json", json.dumps(log))
    found = read(file.parent)
    assert found.content == read(CASES / "inspect-epochs.json").content
    assert ["samples/2_epoch_1.json is damaged" in skipped.reason for skipped in found.skipped] == [True]


def test_inspect_s_usage_and_its_other_scorers(read):
    log = case("inspect-tools.json")
    [sample] = log["samples"]
    sample["messages"][1] |= {"id": "m1", "model": "m"}
    usage = {"total_tokens": 100, "total_cost": 0.5}
    sample["events"] = [{"event": "model", "output": {"choices": [{"message": {"id": "m1"}}], "usage": usage}}]
    sample |= {"metadata": {"score": 1}, "scores": {"tests": {"value": {"unit": 0}}, "model_graded_qa": {"value": "C"}}}
    found = read([log])
    assert [(step.model, step.tokens, step.cost) for step in found.runs[0].steps] == [("m", 100, 0.5)]
    assert (found.runs[0].success, "'tests.unit'" in found.skipped[0].reason) == (None, True)
    chosen = (read([log], outcome=name).runs[0] for name in ("tests.unit", "model_graded_qa"))
    assert [(run.success, run.judged) for run in chosen] == [(False, False), (True, True)]


def sdk_events():
    def action(key, command):
        call = {"name": "terminal", "arguments": json.dumps({"command": command})}
        return {"kind": "ActionEvent", "tool_name": "terminal", "tool_call_id": key, "tool_call": call}

    def said(source, text):
        return {"kind": "MessageEvent", "source": source, "llm_message": {"content": [{"type": "text", "text": text}]}}

    ran = {"content": [{"type": "text", "text": "no rule"}], "exit_code": 2, "metadata": {"working_dir": "/app"}}
    events = [
        {"kind": "SystemPromptEvent", "system_prompt": {"text": "Be brief."}},
        *[{"kind": "ConversationStateUpdateEvent", "source": "environment"}] * 6,
        said("user", "Build it"),
        *(action("a", "make"), action("b", "ls"), action("c", "rm -r /")),
        {"kind": "AgentErrorEvent", "tool_call_id": "b", "error": "security_risk is missing"},
        {"kind": "ObservationEvent", "source": "environment", "tool_call_id": "a", "observation": ran},
        {"kind": "UserRejectObservation", "tool_call_id": "c", "rejection_reason": "Never."},
        {"kind": "ActionEvent", "tool_name": "finish", "action": {"message": "No rule."}},
        said("user", "Thanks"),
        said("agent", "Welcome."),
    ]
    return [
        {"id": f"e{at}", "source": "agent", "timestamp": "2026-01-01T10:00:00"} | one for at, one in enumerate(events)
    ]


def test_the_events_of_the_openhands_sdk_in_a_file_each(read, tmp_path):
    (folder := tmp_path / "c7" / "events").mkdir(parents=True)
    for at, event in enumerate(sdk_events()):
        (folder / f"event-{at}-{event['id']}.json").write_text(json.dumps(event))
    log = read(tmp_path)
    assert log.steps == read(sdk_events()).steps
    assert [error for *_, error in log.steps] == ["Exit code 2\nno rule", "security_risk is missing"]
    first, second = log.runs
    assert (first.task, first.output, first.instructions, first.group) == ("Build it", "No rule.", "Be brief.", "c7")
    assert (first.context, second.task, log.skipped) == ({"cwd": "/app"}, "Thanks", [])
    assert first.user_messages[1].startswith("(Declined terminal")


def test_a_benchmark_s_record_of_openhands_is_one_run_with_its_outcome(read):
    events = case("openhands-events.json")
    events[4]["llm_metrics"], events[6]["llm_metrics"] = {"accumulated_cost": 0.25}, {"accumulated_cost": 0.75}
    about = {"instance_id": "acme__shop-7", "instance": {"problem_statement": "Dry"}, "report": {"resolved": False}}
    [run] = read([about | {"history": [*events, events[1]]}]).runs
    assert (run.id, run.task, run.success, run.context) == ("acme__shop-7", "Dry", False, {"repository": "acme/shop"})
    assert [step.cost for step in run.steps] == [0.25, 0.5]


@pytest.mark.parametrize(
    ("output", "result", "error"),
    [
        ("Output: a.txt\nProcess Group PGID: 7", "a.txt", None),
        ("Output: no rule\nExit Code: 2\nProcess Group PGID: 7", None, "Exit code 2\nno rule"),
        ("Command: ls\nDirectory: (root)\nOutput: (empty)\nError: (none)\nExit Code: 0\nSignal: (none)", "", None),
        ("<untrusted_context>\nOutput: boom\nExit Code: 1\n</untrusted_context>", None, "Exit code 1\nboom"),
    ],
)
def test_gemini_cli_writes_a_message_again_when_its_call_ends(read, output, result, error):
    call = {"id": "a", "name": "run_shell_command", "args": {"command": "ls"}}
    answer = [{"functionResponse": {"response": {"output": output}}}]
    reply = {"id": "2", "type": "gemini", "content": "", "model": "m", "tokens": {"input": 9, "total": 12}}
    log = read(
        [
            {"sessionId": "s", "projectHash": "p"},
            {"id": "1", "type": "user", "content": [{"text": "List"}]},
            reply,
            {"$set": {"lastUpdated": "2026-01-01"}},
            reply | {"toolCalls": [call | {"status": "success", "result": answer}, call | {"status": "cancelled"}]},
        ]
    )
    assert (log.steps, log.skipped) == ([("run_shell_command", {"command": "ls"}, result, error)], [])
    assert [(run.task, run.group, run.tokens, run.steps[0].tokens) for run in log.runs] == [("List", "s", 12, 12)]


def test_a_session_of_pi_has_a_run_for_each_prompt(read):
    lines = [json.loads(line) for line in (CASES / "pi.jsonl").read_text().splitlines()]
    lines[1]["message"] |= {"model": "m", "usage": {"totalTokens": 9, "cost": {"total": 0.5}}}
    start = [{"type": "session", "id": "s", "cwd": "/app"}, {"type": "model_change", "id": "x", "parentId": None}]
    log = read([*start, *lines, *(line | {"id": line["id"] + "b"} for line in lines)])
    assert [(run.group, run.context, run.steps[0].cost) for run in log.runs] == [("s", {"cwd": "/app"}, 0.5)] * 2
    assert (len({run.id for run in log.runs}), log.skipped) == (2, [])


def test_a_history_of_swe_agent_alone_gives_its_commands(read):
    state = "\n(Open file: n/a)\n(Current directory: /app)\nbash-$"
    said = [
        ("user", f"Here it is:\nISSUE:\nDry\n\nINSTRUCTIONS:\nMend it.{state}"),
        ("ai", "As in\n```\nx\n```\nI edit.\n```\nedit 1:1\n```"),
        ("user", f"Your proposed edit has introduced new syntax error(s).{state}"),
        ("ai", "```\nls\n```"),
        ("user", f"a.py{state}"),
    ]
    log = read([{"trajectory": [{"role": role, "text": text} for role, text in said]}])
    assert log.runs[0].user_messages == ["Dry"]
    assert log.steps == [
        ("bash", {"command": "edit 1:1"}, None, "Your proposed edit has introduced new syntax error(s)."),
        ("bash", {"command": "ls"}, "a.py", None),
    ]


def test_mini_swe_agent_s_rejected_replies_and_cut_output(read):
    said = [
        "Mend it",
        "```bash\nls\n```\n```bash\npwd\n```",
        "Please always provide EXACTLY ONE action in triple backticks, found 2 actions.",
        "```bash\nls -R\n```",
        "<returncode>0</returncode>\n<warning>\nToo long.\n</warning><output_head>\na\n</output_head>",
    ]
    log = read([[{"role": ("user", "assistant")[at % 2], "content": text} for at, text in enumerate(said)]])
    assert [(tool, error) for tool, *_, error in log.steps] == [(REPLY, said[2]), ("bash", "Too long.")]


def test_a_call_that_adk_asked_approval_for_counts_once(read):
    def event(author, kind, name, key, **more):
        return {"author": author, "content": {"parts": [{kind: {"id": key, "name": name, **more}}]}}

    events = [
        {"author": "user", "content": {"parts": [{"text": "Open it"}]}},
        event("g", "functionCall", "open", "a", args={})
        | {"modelVersion": "m", "usageMetadata": {"totalTokenCount": 9}},
        event("g", "functionCall", "adk_request_confirmation", "b"),
        event("g", "functionResponse", "open", "a", response={"error": "This tool call requires confirmation."}),
        event("user", "functionResponse", "adk_request_confirmation", "b", response={"confirmed": True}),
        event("g", "functionResponse", "open", "a", response={"result": "open"}),
    ]
    log = read([{"id": "s", "appName": "garden", "userId": "u", "events": events}])
    assert log.steps == [("open", {}, {"result": "open"}, None)]
    assert [(run.id, run.user, run.model, run.steps[0].tokens) for run in log.runs] == [("s", "u", "m", 9)]


def talk(*said):
    return [{"role": ("user", "assistant")[at % 2], "content": text} for at, text in enumerate(["Water bed 4", *said])]


@pytest.mark.parametrize(
    "said",
    [
        (
            "<tool_call>{'name': 'water', 'arguments': {'bed': '4'}}</tool_call>",
            "<tool_response>Error: shut</tool_response>",
        ),
        ("<function=water>\n<parameter=bed>4</parameter>\n</function>", "EXECUTION RESULT of [water]:\nError: shut"),
        ("<tool_call>\n<function=water>\n<parameter=bed>\n4\n</parameter>\n</function>\n</tool_call>", "Error: shut"),
        ('Thought: so.\nAction: water\nAction Input: {"bed": "4"}', "Observation: Error: shut"),
        ('Action: water\nAction Input: {"bed": "4"}\nObservation: Error: shut\nFinal Answer: No.',),
    ],
    ids=["hermes", "openhands", "qwen", "react", "scratchpad"],
)
def test_calls_that_are_written_as_text(read, said):
    for lines in ([{"messages": talk(*said)}], [{"chat_id": "c"} | message for message in talk(*said)]):
        log = read(lines)
        assert (log.steps, log.runs[0].user_messages) == (
            [("water", {"bed": "4"}, None, "Error: shut")],
            ["Water bed 4"],
        )


@pytest.mark.parametrize(
    ("record", "sign"),
    [
        ({"messages": talk('<invoke name="water"></invoke>')}, "<invoke"),
        ({"messages": talk("```sh\nwater 4\n```", "OBSERVATION: shut")}, "OBSERVATION:"),
        ({"messages": talk([{"type": "tool", "state": {"input": 4}}])}, "'tool' in a message"),
        ({"messages": [*talk(), {"role": "assistant", "toolRequests": ["water"]}]}, "toolRequests"),
        ({"messages": [*talk("Wait."), {"role": "tool", "content": "shut"}]}, "result without its call"),
        ({"messages": talk("No."), "actions": [{"did": "water"}]}, "the field 'actions'"),
    ],
)
def test_tool_use_that_is_not_understood_is_refused_by_name(read, record, sign):
    with pytest.raises(LogError, match="not understood") as refusal:
        read([record])
    assert sign in str(refusal.value)


@pytest.mark.parametrize(
    "said",
    [
        ("Write `<tool_call>`:\n```\n<tool_call>{}</tool_call>\n<invoke>\n```", "Thanks"),
        ("Run:\n```bash\nwater 4\n```\nAction: call a plumber.", "It prints an error"),
    ],
)
def test_a_chat_about_tools_stays_a_chat(read, said):
    log = read([{"messages": talk(*said), "tools": [{"name": "water"}], "tool_calls": []}])
    assert (log.steps, log.skipped, len(log.runs[0].turns)) == ([], [], 2)


def test_calls_in_a_list_beside_the_messages(read):
    log = read([{"messages": talk("No."), "tool_calls": [{"name": "water", "args": {"bed": 4}, "error": "shut"}]}])
    assert (log.steps, log.runs[0].turns[0].after) == ([("water", {"bed": 4}, None, "shut")], 1)


def test_an_outcome_that_is_not_read_is_named(read):
    record = {"messages": talk("No."), "eval": {"tests_passed": False}}
    [skipped] = read([record]).skipped
    assert "'eval.tests_passed'" in skipped.reason and "--outcome-field" in skipped.reason
    log = read([record], outcome="eval.tests_passed")
    assert (log.runs[0].success, log.skipped) == (False, [])


@pytest.mark.parametrize(
    "outcomes",
    [
        "ticket,project_id,resolved\nT-1,p,no\nT-0,p,yes\n",
        "id,instance_id,passed\n1,task-1,no\n2,task-0,yes\n",
        "run_id,user_id,success\nr1,u,no\nr0,u,yes\n",
        '{"resolved_ids": ["task-0"], "unresolved_ids": ["task-1"]}',
    ],
    ids=["any column", "numbered rows", "the run's id", "swe-bench"],
)
def test_outcomes_join_by_the_column_that_they_share_with_the_runs(read, tmp_path, outcomes):
    about = ({"id": f"r{at}", "ticket": f"T-{at}", "instance_id": f"task-{at}"} for at in (0, 1))
    lines = (json.dumps(one | {"user_id": "u", "project_id": "p", "messages": talk("No.")}) for one in about)
    (tmp_path / "runs.jsonl").write_text("\n".join(lines))
    (tmp_path / "outcomes").write_text(outcomes)
    log = read(tmp_path)
    assert ({one.id: one.success for one in log.outcomes}, log.skipped) == ({"r0": True, "r1": False}, [])


def test_outcomes_that_fit_no_run_are_reported(read, tmp_path):
    (tmp_path / "outcomes.csv").write_text("ticket,resolved\nT-1,no\n")
    with pytest.raises(LogError, match="--id-field"):
        read(tmp_path / "outcomes.csv")
    (tmp_path / "runs.json").write_text(json.dumps(talk("No.")))
    assert ["1 outcome left out" in skipped.reason for skipped in read(tmp_path).skipped] == [True]


def test_parquet_is_refused_with_advice(read, tmp_path):
    (tmp_path / "runs.parquet").write_bytes(b"PAR1\x15\x04\x15\x00PAR1")
    with pytest.raises(LogError, match="Parquet file; export it as JSON Lines"):
        read(tmp_path / "runs.parquet")
