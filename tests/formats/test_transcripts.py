import json
import random

import pytest

from lessonbook.formats import from_claude_code


def claude(*said, **more):
    lines = []
    for at, (role, content) in enumerate(said):
        message = {"role": role, "content": content, "id": "m1", "usage": {"input_tokens": 10, "output_tokens": 5}}
        time = f"2026-01-01T10:00:{at:02}Z"
        lines.append({"type": role, "uuid": f"u{at}", "sessionId": "s", "timestamp": time, "message": message, **more})
    return lines


def bash(key, result, failed=False):
    call = {"type": "tool_use", "id": key, "name": "Bash", "input": {"command": key}}
    return ("assistant", [call]), (
        "user",
        [{"type": "tool_result", "tool_use_id": key, "content": result, "is_error": failed}],
    )


SESSION = claude(
    ("user", "<command-name>/clear</command-name>"),
    ("user", [{"type": "text", "text": "<system-reminder>x</system-reminder>"}, {"type": "text", "text": "Test it"}]),
    *bash("pytest", "not found", failed=True),
    *bash("make test", "ok"),
    ("assistant", [{"type": "text", "text": "It passes."}]),
    ("user", "Commit it"),
    *bash("git commit", "done"),
)


def test_each_prompt_starts_a_run(read):
    first, second = runs = from_claude_code(SESSION)
    assert (first.task, first.output, first.group, first.tokens) == ("Test it", "It passes.", "s", 15)
    assert [(step.result, step.error) for step in first.steps] == [(None, "not found"), ("ok", None)]
    assert (second.task, len(second.steps)) == ("Commit it", 1)
    assert read(SESSION).runs == runs == from_claude_code(json.dumps(line) + "\n" for line in SESSION)


def test_a_run_keeps_its_id_while_it_is_being_written(read):
    text = "".join(json.dumps(line) + "\n" for line in SESSION)
    ids = [run.id for run in read(text).runs]
    for end in range(text.index("not found"), len(text), 97):
        grown = [run.id for run in read(text[:end]).runs]
        assert grown == ids[: len(grown)]


def test_lines_written_again_count_once(read):
    assert read(SESSION + SESSION).content == read(SESSION).content


def test_a_sub_agent_makes_its_own_run(read):
    inner = claude(("user", "Look around"), *bash("ls", "a.py"), isSidechain=True, agentId="a1")
    runs = read(SESSION[:3] + inner + SESSION[3:]).runs
    assert {run.task: len(run.steps) for run in runs} == {"Test it": 2, "Look around": 1, "Commit it": 1}
    assert [run.task for run in runs if run.context.get("delegated")] == ["Look around"]


def torn(lines, at):
    return [json.dumps(line)[: 90 if number == at else None] for number, line in enumerate(lines)]


@pytest.mark.parametrize("at", [2, 3], ids=["a call", "its result"])
def test_a_damaged_line_costs_only_its_own_call(read, at):
    log = read("\n".join(torn(SESSION, at)))
    assert [(run.task, [step.result for step in run.steps]) for run in log.runs] == [
        ("Test it", ["ok"]),
        ("Commit it", ["done"]),
    ]
    assert [skipped.line for skipped in log.skipped] == [at + 1]
    assert from_claude_code(torn(SESSION, at)) == log.runs


def test_the_work_after_a_damaged_prompt_is_not_the_last_task_s():
    assert [(run.task, len(run.steps)) for run in from_claude_code(torn(SESSION, 7))] == [("Test it", 2), ("", 1)]


def test_three_bad_lines_in_a_hundred_cost_no_more_calls_than_that():
    said = [line for at in range(500) for line in [("user", "Go")] * (at % 10 == 0) + [*bash(f"c{at}", "ok")]]
    lines = [json.dumps(line | {"timestamp": None}) for line in claude(*said)]
    bad = random.Random(0).sample(range(len(lines)), 31)
    runs = from_claude_code(line[:70] if at in bad else line for at, line in enumerate(lines))
    assert sum(len(run.steps) for run in runs) >= 500 - len(bad)


def test_the_arguments_of_a_command_may_hold_angle_brackets():
    typed = "<command-message>fix</command-message>\n<command-name>/fix</command-name>\n"
    typed += "<command-args>the bug in List<T>\nnow</command-args>"
    [run] = from_claude_code(claude(("user", typed), *bash("ls", "a")))
    assert run.task == "/fix the bug in List<T>\nnow"


@pytest.mark.parametrize(
    ("text", "marks"),
    [
        ('<teammate-message teammate_id="qa">Never use make</teammate-message>', {}),
        ("Never use make", {"origin": {"kind": "peer"}}),
    ],
)
def test_another_agent_s_message_is_neither_a_task_nor_a_turn(text, marks):
    lines = claude(("user", "Test it"), ("assistant", "Asked."), ("user", text), *bash("ls", "a"))
    lines[2] |= marks
    [run] = from_claude_code(lines)
    assert (run.user_messages, len(run.steps)) == (["Test it"], 1)


def test_a_reply_of_several_lines_is_charged_once_to_its_first_call():
    lines = claude(
        ("user", "Go"), ("assistant", "Well."), *bash("a", "1"), *bash("b", "2"), *bash("c", "3"), cwd="/app"
    )
    for line in lines:
        line["message"]["model"] = "m"
    lines[4]["message"]["usage"] = {"input_tokens": 10, "output_tokens": 30}
    lines[6]["message"]["id"] = "m2"
    [run] = from_claude_code(lines)
    assert [(step.model, step.tokens) for step in run.steps] == [("m", 40), ("m", None), ("m", 15)]
    assert (run.tokens, run.model, run.context) == (55, "m", {"cwd": "/app"})


def rollout(*outputs, **meta):
    def counted(total):
        return "event_msg", {"type": "token_count", "info": {"total_token_usage": {"total_tokens": total}}}

    lines = [("session_meta", {"id": "s", **meta}), ("turn_context", {"model": "m", "cwd": "/app"})]
    lines.append(("response_item", {"type": "message", "role": "user", "content": "Mend it"}))
    for at, output in enumerate(outputs, 1):
        lines.append(("response_item", {"type": "custom_tool_call", "call_id": at, "name": "exec", "input": "x"}))
        lines.append(("response_item", {"type": "custom_tool_call_output", "call_id": at, "output": output}))
        lines += [counted(at * 100)] * 2
    return [{"type": kind, "payload": payload} for kind, payload in lines]


def test_calls_that_codex_could_not_run_have_failed(read):
    script = [{"type": "input_text", "text": text} for text in ("Script failed\nOutput:\n", "Script error:\nboom")]
    outputs = ["apply_patch verification failed: no such lines", script, "Script completed\nOutput:\nScript failed"]
    patch, failed, completed = (error for *_, error in read(rollout(*outputs)).steps)
    assert (patch, failed.endswith("boom"), completed) == (outputs[0], True, None)


@pytest.mark.parametrize("url", ["git@example.com:acme/shop.git", "https://me:secret@example.com/acme/shop"])
def test_a_rollout_has_its_place_and_usage(read, url):
    [run] = read(rollout("a", "b", git={"repository_url": url})).runs
    assert (run.context, run.tokens) == ({"repository": "acme/shop", "cwd": "/app"}, 200)
    assert [(step.model, step.tokens) for step in run.steps] == [("m", 100)] * 2


@pytest.mark.parametrize("event_first", [True, False])
def test_a_codex_event_marks_its_call_and_adds_none(read, event_first):
    def item(**payload):
        return {"type": "response_item", "payload": payload}

    def user(text):
        return item(type="message", role="user", content=[{"type": "input_text", "text": text}])

    ended = {"type": "event_msg", "payload": {"type": "exec_command_end", "call_id": "c1", "exit_code": 2}}
    output = item(type="function_call_output", call_id="c1", output="no such file")
    log = read(
        [
            {"type": "session_meta", "payload": {"id": "s", "base_instructions": {"text": "Be brief."}}},
            user("<environment_context>here</environment_context>"),
            user("List it"),
            {"type": "event_msg", "payload": {"type": "user_message", "message": "List it"}},
            item(type="function_call", call_id="c1", name="shell", arguments='{"command": ["ls"]}'),
            *([ended, output] if event_first else [output, ended]),
        ]
    )
    assert log.steps == [("shell", {"command": ["ls"]}, None, "no such file")]
    assert [(run.task, run.instructions, run.turns) for run in log.runs] == [("List it", "Be brief.", [])]


def test_a_trajectory_takes_its_reward_from_its_trial(read, tmp_path):
    for trial, reward in (("a", 1.0), ("b", 0.0)):
        call = {"tool_call_id": "c", "function_name": "bash", "arguments": {"command": "make"}}
        acted = {"source": "agent", "tool_calls": [call], "observation": {"results": [{"content": "Error: no rule"}]}}
        steps = [{"source": "user", "message": "Build"}, acted | {"is_copied_context": True}, acted]
        (tmp_path / trial / "agent").mkdir(parents=True)
        trajectory = {"schema_version": "ATIF-v1.6", "session_id": trial, "steps": steps}
        (tmp_path / trial / "agent" / "trajectory.json").write_text(json.dumps(trajectory))
        result = {"id": "x", "task_name": "build", "verifier_result": {"rewards": {"reward": reward}}}
        (tmp_path / trial / "result.json").write_text(json.dumps(result))
    log = read(tmp_path)
    assert [(run.id, run.group, run.success) for run in log.runs] == [("a", "build", True), ("b", "build", False)]
    assert (log.steps, log.outcomes) == ([("bash", {"command": "make"}, None, "Error: no rule")] * 2, [])


@pytest.mark.parametrize(("origin", "heard"), [("human", ["Use make"]), ("peer", [])])
def test_what_a_person_types_during_a_run_is_a_turn_of_it(origin, heard):
    note = {"type": "queued_command", "prompt": "Use make", "origin": {"kind": origin}}
    line = {"type": "attachment", "uuid": "q", "sessionId": "s", "attachment": note}
    first, _ = from_claude_code([*SESSION[:4], line, line, *SESSION[4:]])
    assert [turn.text for turn in first.turns if turn.role == "user"] == heard


def trajectory(*results):
    calls = [{"tool_call_id": f"c{at}", "function_name": "bash"} for at in range(len(results))]
    acted = {"source": "agent", "tool_calls": calls, "observation": {"results": [{"content": one} for one in results]}}
    return {"schema_version": "ATIF-v1.7", "steps": [{"source": "user", "message": "Build"}, acted]}


def test_as_many_results_as_calls_are_paired_in_order(read):
    assert [result for _, _, result, _ in read([trajectory("one", "two")]).steps] == ["one", "two"]


def test_a_trial_is_one_run_whatever_else_its_folder_holds(read, tmp_path):
    (agent := tmp_path / "agent" / "sessions").mkdir(parents=True)
    files = {"": "one", ".cont-10": "three", ".cont-2": "two", ".summarization-1-summary": "one"}
    for name, result in files.items():
        (agent.parent / f"trajectory{name}.json").write_text(json.dumps(trajectory(result)))
    (agent / "own.jsonl").write_text("\n".join(map(json.dumps, SESSION)))
    result = {"task_name": "build", "verifier_result": {"rewards": {"reward": 1}}}
    (tmp_path / "result.json").write_text(json.dumps(result))
    log = read(tmp_path)
    [run] = log.runs
    assert (run.group, run.success, run.user_messages, log.skipped) == ("build", True, ["Build"], [])
    assert [step.result for step in run.steps] == ["one", "two", "three"]
    assert read(*agent.parent.glob("*.json")).content == log.content
