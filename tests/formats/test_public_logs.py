import gzip
import json
import re
from itertools import pairwise

import pytest

from benchmarks.import_counts import counted, published
from lessonbook.text.signatures import REPLY
from tests.formats import test_conversations as chats

# Each file's calls and errors, as patterns that count them in its raw text without any of our readers.
USE, FLAG = r'"type": ?"tool_use"', r'"is_error": ?true'
ATIF = (r'"function_name"', r'"content": "Error')
CODEX = (r'"type": ?"response_item", ?"payload": ?\{"type": ?"\w+_call"', r'"exit_code": ?[1-9]')
LANGFUSE = r'"level": "ERROR"'
LANGSMITH = (r'"run_type": ?"tool"', r'"output": ?\{"additional_kwargs": ?\{\}, ?"content": ?"SQL Error')
OTLP = (r"output_messages\.\d+\.message\.tool_calls\.\d+\.tool_call\.function\.name", "STATUS_CODE_ERROR")
PATTERNS = {
    "atif/nested-agents.json": ATIF,
    "atif/openhands.json": ATIF,
    "atif/parallel-tools.json": ATIF,
    "claude-code/edge-cases.jsonl": (USE, FLAG),
    "claude-code/representative.jsonl": (USE, FLAG),
    # Its one flagged result is a second answer to a call that had succeeded, so it belongs to no call.
    "claude-code/small.jsonl": (USE, r'"tool_use_id": ?"[^"]+", ?' + FLAG),
    "claude-code/tool-call.jsonl": (USE, FLAG),
    "codex/small.jsonl": CODEX,
    "codex/tool-calls.jsonl": CODEX,
    "gemini-cli/tool-calls.json": (r'"functionResponse"', r'"status": "error"'),
    "inspect/scores.json": (r'"event": "tool"', r'"error": \{'),
    "openhands/sdk-events.json": (r'"ObservationEvent"', FLAG),  # Its other call was declined.
    "pi/tool-calls.jsonl": (r'"type": ?"toolCall"', r'"isError": ?true'),
    "swe-agent/function-calls.traj": (r'"execution_time"', r'"observation": "Your proposed edit'),
    "swe-agent/mini.json": (r'"role": "assistant"', r"<returncode>[1-9]"),
    "langfuse/tools-as-spans.json": (r'"name": "tool\.', LANGFUSE),
    "langfuse/claude-agent.json": (r'"type": "TOOL"', LANGFUSE),
    "langfuse/export.json": (r'"type": "TOOL"', LANGFUSE),
    "langfuse/langgraph.json": (r'"name": "Web-Search"', LANGFUSE),
    "langsmith/anthropic.json": LANGSMITH,
    "langsmith/ingest.jsonl": LANGSMITH,
    "langsmith/openai-responses.json": LANGSMITH,
    "openai-chat/sales.jsonl.gz": (r'"function": \{"arguments"', r'"content": "Error'),
    "otlp/openinference-rag.json": OTLP,
    "otlp/openinference-research.json.gz": OTLP,
}


def test_counts_equal_the_published_table(data):
    table = published(data)
    assert len(table) == 7
    assert {name: counted(data / "runs" / name) for name in table} == table


def test_mini_swe_agent_s_rejected_replies_and_usage_are_as_published(data, read):
    runs = read(data / "runs" / "mini-swe-agent").runs
    steps = [step for run in runs for step in run.steps]
    assert sum(step.tool == REPLY for step in steps) == 357
    assert round(sum(step.tokens or 0 for step in steps) / 1e6) == 169
    assert sum(step.cost or 0 for step in steps) == pytest.approx(113, rel=0.02)
    assert all(run.context["repository"].replace("/", "__") in run.id for run in runs)


def test_every_sample_is_counted_here(data):
    assert {file.relative_to(data / "formats").as_posix() for file in data.glob("formats/*/*")} == PATTERNS.keys()


def test_a_policy_for_the_whole_file_is_kept_and_expected_answers_are_not(data, read):
    file = data / "runs" / "tau2-telecom.json.gz"
    policy = json.loads(gzip.decompress(file.read_bytes()))["info"]["environment_info"]["policy"]
    for run in read(file).runs:
        assert run.instructions == policy
        assert "env_assertion" not in run.model_dump_json()


@pytest.mark.parametrize("name", PATTERNS)
def test_a_sample_gives_the_calls_and_errors_that_it_holds(data, read, name):
    file = data / "formats" / name
    text = (gzip.decompress(file.read_bytes()) if name.endswith(".gz") else file.read_bytes()).decode()
    if name.startswith("langfuse"):  # A download lists its observations twice.
        text = json.dumps(json.loads(text)["observations"])
    steps = read(file).steps
    found = [len(steps), sum(error is not None for *_, error in steps)]
    assert found == [len(re.findall(pattern, text)) for pattern in PATTERNS[name]]


def test_real_chats_that_are_cut_into_traces_come_back_whole_without_any_id(data, read):
    conversations = []
    for run in json.loads(gzip.decompress((data / "runs" / "tau-airline.json.gz").read_bytes()))[::5]:
        end = max(at for at, message in enumerate(run["traj"]) if message["role"] == "assistant")
        starts = [at for at, message in enumerate(run["traj"][:end]) if message["role"] == "user"]
        conversations.append([run["traj"][start:stop] for start, stop in pairwise([*starts, end + 1])])
    lines = [
        line
        for at, turns in enumerate(conversations, 1)
        for line in chats.trace_for_each_turn(turns, f"{at:03}", False)
    ]
    assert sorted(str(chats.story(run)) for run in read(lines).runs) == sorted(
        str(chats.whole(turns)) for turns in conversations
    )
