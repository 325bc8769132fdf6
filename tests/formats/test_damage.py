"""Whatever is done to a file, the result is true runs and named faults."""

import gzip
import json
from pathlib import Path

import pytest
from hypothesis import given
from hypothesis import strategies as st

from lessonbook.errors import LogError
from lessonbook.records import Experience


def otlp(run, messages):
    for at in (2, 4, 6, 0):
        tags = {"gen_ai.input.messages": messages[:at], "gen_ai.output.messages": [messages[at]]} if at else {}
        attributes = [{"key": key, "value": {"stringValue": json.dumps(value)}} for key, value in tags.items()]
        span = {"traceId": f"a{run}", "spanId": f"b{at}", "parentSpanId": "b0" if at else "", "attributes": attributes}
        yield {"resourceSpans": [{"scopeSpans": [{"spans": [span]}]}]}


def langsmith(run, messages):
    yield {"id": f"r{run}", "trace_id": f"r{run}", "run_type": "chain", "inputs": {"messages": messages[:2]}}
    for at in (3, 5):
        ids = {"id": f"t{at}", "trace_id": f"r{run}", "parent_run_id": f"r{run}"}
        yield ids | {"run_type": "tool", "name": "refund", "outputs": {"output": messages[at]}}


def langfuse(run, messages):
    request = {"id": "o", "type": "GENERATION", "input": json.dumps(messages[:-1]), "output": messages[-1]}
    yield {"trace": {"id": f"t{run}", "scores": [{"name": "correct", "value": 1}]}, "observations": [request]}


def atif(run, messages):
    acted = {"source": "agent", "tool_calls": messages[2]["tool_calls"], "observation": {"results": [{"content": "x"}]}}
    yield {"schema_version": "ATIF-v1.6", "session_id": run, "steps": [{"source": "user", "message": "Go"}, acted]}


def claude_code(run, messages):
    yield {"type": "user", "uuid": f"u{run}", "message": messages[1]}
    for key in "ab":
        call = {"type": "tool_use", "id": f"{key}{run}", "name": "Bash", "input": {}}
        yield {"type": "assistant", "uuid": call["id"], "message": {"content": [call]}}
        result = {"type": "tool_result", "tool_use_id": call["id"], "content": key}
        yield {"type": "user", "uuid": f"r{key}{run}", "message": {"content": [result]}}


def codex(run, messages):
    yield {"timestamp": "2026-01-01T10:00:00Z", "type": "response_item", "payload": messages[1]}
    for key in "ab":
        yield {"type": "response_item", "payload": {"type": "function_call", "call_id": f"{key}{run}", "name": "shell"}}
        output = {"type": "function_call_output", "call_id": f"{key}{run}", "output": key}
        yield {"type": "response_item", "payload": output}


def chats(run, messages):
    yield {"id": run, "reward": 1, "timestamp": 1_750_000_000, "usage": {"total_tokens": 9}, "messages": messages}


def events(run, messages):
    return ({"session_id": f"s{run}", **message} for message in messages)


def saved(name):
    """A case, with each of its events or messages as a line where the format has that shape."""
    text = (Path(__file__).parent / "cases" / name).read_text()
    value = [json.loads(line) for line in text.splitlines()] if name.endswith("l") else json.loads(text)
    return value if isinstance(value, list) and name != "mini-swe.json" else [value]


AGENTS = ["mini-swe.json", "swe-agent.json", "hermes-text.jsonl", "gemini-cli.json", "pi.jsonl", "adk-session.json"]
AGENTS += ["inspect-tools.json", "inspect-scores.json", "openhands-events.json", "langfuse-span-tool.json"]
FORMATS = [chats, otlp, langsmith, langfuse, atif, events, claude_code, codex]
VALUES = st.sampled_from([None, True, -1, 1e308, 10**30, "", "x", "[", "{}", [], [None], [[]], [{}], {}, {"type": []}])


def log_of(write, chat):
    return [line for run in range(3) for line in write(run, chat(f"Task {run}"))]


def outcomes(log):
    return [(tool, result, error) for tool, _, result, error in log.steps]


def attempt(read, content):
    try:
        return read(content)
    except LogError as error:
        assert "log: no run found" in str(error)
        return None


@pytest.mark.parametrize("write", FORMATS)
@given(data=st.data())
def test_a_torn_line_is_named_and_costs_at_most_its_own_calls(read, chat, write, data):
    lines = [json.dumps(line) for line in log_of(write, chat)]
    clean = read("\n".join(lines))
    # The last line of a transcript may be torn because it is still being written.
    at = data.draw(st.integers(0, len(lines) - (2 if write in (claude_code, codex) else 1)))
    lines[at] = lines[at][: data.draw(st.integers(2, len(lines[at]) - 1))]
    log = read("\n".join(lines))
    assert at + 1 in [skipped.line for skipped in log.skipped]
    assert set(outcomes(log)) <= set(outcomes(clean))
    assert len(log.steps) >= len(clean.steps) - (2 if write in (chats, langfuse, otlp) else 1)


@pytest.mark.parametrize("write", FORMATS[:6])
@pytest.mark.parametrize("pack", [bytes, gzip.compress])
@given(share=st.floats(0, 0.99))
def test_a_cut_off_document_gives_no_wrong_outcome(read, chat, write, pack, share):
    content = pack(json.dumps(log_of(write, chat), indent=1).encode())
    clean = read(content)
    if log := attempt(read, content[: int(len(content) * share)]):
        assert log.skipped
        assert set(outcomes(log)) <= set(outcomes(clean))


def places(value):
    for key, inner in value.items() if isinstance(value, dict) else enumerate(value):
        yield value, key
        if isinstance(inner, dict | list):
            yield from places(inner)


@pytest.mark.parametrize("write", FORMATS + AGENTS)
@given(place=st.integers(0, 10_000), value=VALUES)
def test_a_field_of_the_wrong_type_gives_runs_that_can_be_stored(read, chat, write, place, value):
    lines = saved(write) if write in AGENTS else log_of(write, chat)
    holder, key = (found := list(places(lines)))[place % len(found)]
    holder[key] = value
    log = attempt(read, lines)
    assert log is None or all(Experience.model_validate_json(run.model_dump_json()) for run in log.runs)


@given(st.binary(max_size=60), st.sampled_from([b"", b"\x1f\x8b", b"\xff\xfe", b"id,success\n", b'{"runs": [']))
def test_any_bytes_give_a_result_or_a_named_error(read, noise, start):
    log = attempt(read, start + noise)
    assert log is None or log.runs or log.outcomes


def test_a_result_without_an_id_is_not_given_to_the_call_whose_own_was_lost(read):
    said = [{"role": "user", "content": "Go"}]
    for name in "ab":
        said += [{"role": "assistant", "function_call": {"name": name}}, {"role": "function", "content": name}]
    lines = [json.dumps({"session_id": "s", **message}) for message in said]
    lines[2] = lines[2][:30]
    assert read("\n".join(lines)).steps == [("b", None, "b", None)]


def test_an_absurd_count_of_tokens_in_our_own_format_is_left_out(read):
    lines = [Experience(input="Go", tokens=count).model_dump(mode="json") for count in (2**63, 9, 0)]
    assert [run.tokens for run in read(lines).runs] == [None, 9, 0]


@pytest.mark.parametrize("end", [1e308, 9e10, "5138-01-01"])
def test_an_end_in_the_far_future_gives_no_duration(read, chat, end):
    [run] = read([{"start_time": "2026-01-01", "end_time": end, "messages": chat()}]).runs
    assert (run.timestamp.year, run.duration) == (2026, None)
