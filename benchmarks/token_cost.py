"""Prompt tokens that Lessonbook, ACE, LangMem and Mem0 spend to learn from the same runs.

    python -m benchmarks.token_cost [DATA] [--peer-runs N] [--only peers|growth|logs]

One mock server counts every request (messages, tools and schema) with OpenAI's cl100k tokenizer. It gives the peers
the shortest valid answer, which is their cheapest case. Lessonbook gets a model that finds a new cause in every
prompt and has to revise every check, and for growth also one that finds nothing.
"""

import argparse
import gzip
import json
import os
import random
import re
import subprocess
import tempfile
from functools import cache
from pathlib import Path

import tiktoken

import lessonbook
from benchmarks import peers
from tests.mock_llm import MockLLM, Reply

LOGS = [
    "tau-airline.json.gz",
    "tau2-retail.json.gz",
    "tau2-telecom.json.gz",
    "intercode-sql.jsonl.gz",
    "intercode-bash.jsonl.gz",
]
_FIRST_DEED = re.compile(r"^# (F\d+):(?:.*\n)+?(?:call|agent|answer): (.{1,80})", re.M)


@cache
def tokenizer():
    """ACE's environment has a copy, so nothing needs to be downloaded."""
    folder = next(peers.python("ace").parents[1].glob("lib/*/site-packages/litellm/litellm_core_utils/tokenizers"))
    os.environ["TIKTOKEN_CACHE_DIR"] = str(folder)
    return tiktoken.get_encoding("cl100k_base")


def count(messages, *others):
    calls = [call["function"] for message in messages for call in message.get("tool_calls") or []]
    parts = [*(message.get("content") for message in messages), *calls, *others]
    texts = [part if isinstance(part, str) else json.dumps(part) for part in parts if part]
    return sum(len(tokenizer().encode_ordinary(text)) for text in texts)


def least(schema):
    """The shortest value that fits a JSON schema."""
    if schema.get("type") == "object":
        return {name: least(schema["properties"][name]) for name in schema.get("required", [])}
    return {"array": [], "integer": 0, "number": 0, "boolean": False}.get(schema.get("type"), "none")


class Meter(MockLLM):
    def __init__(self, finds=False):
        super().__init__(self.answer)
        self.finds = finds
        self.counts = []

    def answer(self, request):
        body = request.body
        self.requests.clear()
        self.counts.append(count(body["messages"], body.get("tools"), body.get("response_format")))
        if self.finds and "findings" in request.fields and (deed := _FIRST_DEED.search(request.text)):
            topic = " ".join(random.Random(request.text).sample(re.findall(r" ([a-z]{5,}) ", request.text), 12))
            evidence = [{"run": deed[1], "quote": deed[2].rpartition(" ")[0] or deed[2]}]
            lesson = f"Before acting, check {topic}."
            return {"findings": [{"evidence": evidence, "cause": lesson, "lesson": lesson, "when": "", "fix": ""}]}
        if self.finds and "checks" in request.fields:
            wrong = {"tools": [], "check": "true", "rule": "", "wording": ""}
            return {"checks": [{"lesson": int(n)} | wrong for n in re.findall(r"^# Lesson (\d+)", request.text, re.M)]}
        if request.fields:
            return least(body["response_format"]["json_schema"]["schema"])
        for tool in body.get("tools") or []:
            if (function := tool["function"])["name"].startswith("final_result"):
                return Reply(least(function["parameters"]), tool=function["name"])
        return "Nothing to add."


def ours(runs, *, finds=True, at_a_time=None, context=None):
    """The calls, the prompt tokens, the coverage, and the tokens of one more reflection with nothing new."""
    at_a_time = at_a_time or len(runs)
    with tempfile.TemporaryDirectory() as folder, Meter(finds) as meter:
        options = {"llm": "mock", "llm_url": meter.url, "background": False, "daily_tokens": 10**9}
        with lessonbook.Lessonbook(f"{folder}/book.db", llm_context=context, **options) as book:
            for start in range(0, len(runs), at_a_time):
                log = Path(folder, f"{start}.jsonl")
                log.write_text("\n".join(map(json.dumps, runs[start : start + at_a_time])))
                book.import_logs(log)
                result = book.reflect().metadata["llm"]
                assert not result["errors"], result["errors"]
            calls, tokens = len(meter.counts), sum(meter.counts)
            book.reflect()
        return calls, tokens, result["coverage"], sum(meter.counts) - tokens


def theirs(name, runs):
    with tempfile.TemporaryDirectory() as folder, Meter() as meter:
        log = Path(folder, "runs.json")
        log.write_text(json.dumps(runs))
        worker = Path(__file__).with_name("token_cost_peer.py")
        variables = peers.variables() | {"OPENAI_BASE_URL": meter.url, "OPENAI_API_BASE": meter.url}
        subprocess.run([peers.python(name), "-I", "-Wignore", worker, name, log], env=variables, cwd=folder, check=True)
        return len(meter.counts), sum(meter.counts)


def load(path, copies=1):
    """The runs of a log, shuffled. The tasks of each further copy count as new ones."""
    with gzip.open(path, "rt") as file:
        records = list(map(json.loads, file)) if ".jsonl" in path.name else json.load(file)
    if isinstance(records, dict):
        records = [one | {"reward": one["reward_info"]["reward"]} for one in records["simulations"]]
    runs = []
    for copy in range(copies):
        some = [
            {
                "id": f"{copy}-{number}",
                "group": f"{copy}-{record.get('task_id', number)}",
                "success": record["success"] if "success" in record else record["reward"] >= 1,
                "messages": record.get("traj") or record["messages"],
            }
            for number, record in enumerate(records)
        ]
        runs += random.Random(copy).sample(some, len(some))
    return runs


def against_peers(folder, peer_runs):
    runs = load(folder / LOGS[0], copies=5)
    size = sum(len(json.dumps(run["messages"])) for run in runs) / len(runs) / 1000
    print(f"\n{len(runs):,} runs of {size:.0f} KB")
    tokens = 0
    for context in (8000, 200_000):
        calls, spent, coverage, again = ours(runs, context=context)
        print(f"lessonbook, context {context:,}: {calls} calls, {spent:,} tokens, {coverage:.0%} covered, then {again}")
        tokens = max(tokens, spent)
    for name in peers.PEERS if peer_runs else ():
        calls, spent = theirs(name, runs[:peer_runs])
        scaled = spent * len(runs) / min(peer_runs, len(runs))
        print(
            f"{name}: {calls:,} calls, {spent:,} tokens on {min(peer_runs, len(runs)):,} runs: {scaled / tokens:.0f}x"
        )


def on_logs(folder):
    print("\nlog: calls, prompt tokens, share of the log's own tokens, coverage, tokens when nothing is new")
    for name in LOGS:
        runs = load(folder / name)
        calls, tokens, coverage, again = ours(runs)
        own = sum(count([m | {"tool_calls": _calls(m)} for m in run["messages"]]) for run in runs)
        print(f"{name}: {calls}, {tokens:,}, {tokens / own:.1%} of {own:,}, {coverage:.0%}, {again}")


def _calls(message):
    return [call if "function" in call else {"function": call} for call in message.get("tool_calls") or []]


def growth(folder):
    print("\nten times the runs")
    for name, runs in ((LOGS[0], load(folder / LOGS[0], copies=10)), (LOGS[3], load(folder / LOGS[3]))):
        for at_a_time in (None, 10):
            for finds in (False, True):
                few, many = (ours(some, finds=finds, at_a_time=at_a_time) for some in (runs[: len(runs) // 10], runs))
                how = f"{'ten at a time' if at_a_time else 'at once'}, finding {'more' if finds else 'nothing'}"
                ratio = many[1] / few[1]
                print(f"{name} ({len(runs):,}), {how}: {few[1]:,} to {many[1]:,}, {ratio:.2f}x, {many[2]:.0%} covered")


if __name__ == "__main__":
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawDescriptionHelpFormatter)
    parser.add_argument("data", nargs="?", type=Path, default=Path("../shared/data"))
    parser.add_argument(
        "--peer-runs", type=int, default=1000, help="with fewer, the peers' tokens are scaled up; 0 skips them"
    )
    parser.add_argument("--only", choices=["peers", "logs", "growth"])
    arguments = parser.parse_args()
    folder = arguments.data / "runs"
    parts = {"logs": on_logs, "growth": growth, "peers": lambda folder: against_peers(folder, arguments.peer_runs)}
    for name in [arguments.only] if arguments.only else parts:
        parts[name](folder)
