"""How long Claude Code waits for the hook, and an MCP client for each tool, on a small and a large made-up book.

python -m benchmarks.hook_latency [--books FOLDER] [--turns N] [--cold-starts N]

CPU time is that of the hook and its helper together, or of the MCP server, while the caller waits. It needs Linux.
Books in --books are filled once and kept, so that the next measurement starts at once.
"""

import argparse
import asyncio
import ctypes
import json
import os
import resource
import shutil
import subprocess
import sys
import tempfile
import time
from collections import defaultdict
from contextlib import contextmanager, suppress
from itertools import product
from pathlib import Path
from statistics import median

import mcp

from lessonbook import Experience, LearningPoint, Lessonbook
from lessonbook.adapters.claude_code.client import home, stop_all
from lessonbook.cli.hook import EVENTS

SIZES = [(10, 100), (10_000, 10_000)]
"""Lessons and runs."""
VERBS = ["Fix", "Test", "Document", "Profile", "Rename", "Deploy", "Migrate", "Review", "Debug", "Remove"]
AREAS = ["billing", "search", "login", "email", "upload", "report", "checkout", "calendar", "map", "chat"]
PARTS = ["parser", "cache", "router", "schema", "worker", "client", "form", "index", "queue", "config"]
APPS = ["web", "mobile", "desktop", "admin", "partner", "kiosk", "legacy", "embedded", "staging", "public"]
TASKS = [f"{verb} the {app} {area} {part}" for app, verb, area, part in product(APPS, VERBS, AREAS, PARTS)]
ERROR = "Exit code 1\nError: the generated client is missing"
STEPS = [
    {"tool": "Bash", "arguments": {"command": "npm test"}, "error": ERROR},
    {"tool": "Bash", "arguments": {"command": "make generate"}, "result": "ok"},
    *[{"tool": "Read", "arguments": {"file_path": f"src/{part}.ts"}, "result": "let x = 1;\n" * 100} for part in PARTS],
    {"tool": "Bash", "arguments": {"command": "npm test"}, "result": "ok"},
]
FORCED_PUSH = {"tool_name": "Bash", "tool_input": {"command": "git push --force"}}
BATCH = [
    {"tool_name": step["tool"], "tool_input": step["arguments"], "tool_response": step.get("error") or step["result"]}
    for step in STEPS
]


def fill(db, lessons, runs):
    with Lessonbook(db, background=False) as book:
        with book.backend.store.write("default") as conn:  # Without the search for a twin that `add_lesson` makes.
            for number, task in enumerate(TASKS[:lessons]):
                point = LearningPoint(lesson=f"Follow rule {number}.", context=task, status="trial")
                book.backend.store.lessons.save(conn, "default", point, by="benchmark", reason="added")
        rule = LearningPoint(lesson="Never force a push.", tools=["Bash"], check='args.command.contains("--force")')
        book.add_lesson(rule)
        book.add_experiences(Experience(input=task, steps=STEPS) for task in TASKS[:runs])
        book.reflect()
        assert book.recall(TASKS[0])
        assert len(book.lessons()) >= lessons


@contextmanager
def timed(times, pid_file):
    """Milliseconds by the clock, and of CPU in the children that ended and in the process that the file names."""
    began, children, resident = time.perf_counter(), children_time(), resident_time(pid_file())
    yield
    elapsed = time.perf_counter() - began
    cpu = children_time() - children + resident_time(pid_file()) - resident
    times.append((1000 * elapsed, 1000 * cpu))


def children_time():
    usage = resource.getrusage(resource.RUSAGE_CHILDREN)
    return usage.ru_utime + usage.ru_stime


def resident_time(pid_file):
    clock = ctypes.c_int()
    if pid_file and ctypes.CDLL(None).clock_getcpuclockid(int(pid_file.read_text()), ctypes.byref(clock)) == 0:
        with suppress(OSError):
            return time.clock_gettime(clock.value)
    return 0.0


def helper():
    """The file with the id of the helper's process, if one listens."""
    return next((socket.with_name("pid") for socket in home().glob("*/socket")), None)


def write_turn(transcript, number, task):
    messages = [("user", task)]
    for id, step in enumerate(STEPS):
        result = {"content": step.get("error") or step["result"], "is_error": "error" in step}
        messages += [
            ("assistant", [{"type": "tool_use", "id": id, "name": step["tool"], "input": step["arguments"]}]),
            ("user", [{"type": "tool_result", "tool_use_id": id, **result}]),
        ]
    with transcript.open("a") as file:
        for place, (role, content) in enumerate([*messages, ("assistant", "Done.")]):
            line = {"type": role, "uuid": f"{number}-{place}", "timestamp": time.time(), "sessionId": "session"}
            print(json.dumps(line | {"message": {"role": role, "content": content}}), file=file)


def hook_times(db, times, turns, cold_starts):
    """The printed command, run through a shell. The helper reflects meanwhile, after every ten runs."""

    def installed(*options):
        config = [sys.executable, "-m", "lessonbook", "hook", "config", f"--db={db}", "--scope=default", *options]
        hooks = json.loads(subprocess.run(config, capture_output=True, check=True).stdout)["hooks"]
        return hooks["Stop"][0]["hooks"][0]["command"]

    def send(command, name, session, how="", **fields):
        transcript = str(db.with_name(f"{session}.jsonl"))
        event = json.dumps({"hook_event_name": name, "session_id": session, "transcript_path": transcript} | fields)
        with timed(times[f"hook: {name}{how}"], helper):
            answer = subprocess.check_output(command, shell=True, input=event, text=True)
        assert "not working" not in answer, answer
        return answer

    def play(command, session, numbers, how=""):
        """A session with a turn for each number. Counts the prompts that had their lesson; trials withhold some."""
        given, said = 0, ""
        send(command, "SessionStart", session, how)
        for number in numbers:
            task = f"{TASKS[number % 10]}, ticket {number}"  # A new text, which has to be embedded.
            said += send(command, "UserPromptSubmit", session, how, prompt=task)
            given += f"Follow rule {number % 10}." in said
            call = {"tool_name": "Bash", "tool_input": {"command": "npm test"}, "error": ERROR}
            send(command, "SubagentStart", session, how, agent_id="explorer")
            assert "deny" in send(command, "PreToolUse", session, how, **FORCED_PUSH) or command == usual
            send(command, "PostToolUseFailure", session, how, **call)
            send(command, "PostToolBatch", session, how, tool_calls=BATCH)
            write_turn(db.with_name(f"{session}.jsonl"), number, task)
            send(command, "Stop", session, how)
        send(command, "SessionEnd", session, how)
        return given

    usual, patient, alone = installed(), installed("--wait=60"), installed("--idle=0")
    given = sum(play(alone, f"alone-{number}", [turns + number], ", --idle 0") for number in range(cold_starts))
    print(f"{given} of {cold_starts} prompts got their lessons with --idle 0")
    for _ in range(cold_starts):
        send(usual, "UserPromptSubmit", "cold", ", while the helper loads", prompt=TASKS[0])
        stop_all()
    for _ in range(cold_starts):
        stop_all()
        send(patient, "SessionStart", "cold", ", until a new helper is ready")
    given = sum(play(usual, f"session-{first}", range(first, min(first + 8, turns))) for first in range(0, turns, 8))
    print(f"{given} of {turns} prompts got their lessons in time")
    assert all(times[f"hook: {name}"] for name in EVENTS)


async def mcp_times(db, times, turns):
    pid_file = db.with_name("pid")
    command = [
        "-c",
        'echo $$ > "$0"; exec "$@"',
        str(pid_file),
        sys.executable,
        "-m",
        "lessonbook",
        "mcp",
        f"--db={db}",
    ]
    began = time.perf_counter()
    async with mcp.Client(mcp.StdioServerParameters(command="sh", args=command, env=os.environ)) as client:
        tools = (await client.list_tools()).tools
        times["mcp: start"].append((1000 * (time.perf_counter() - began), 1000 * resident_time(pid_file)))

        async def call(tool, how="", /, **arguments):
            with timed(times[f"mcp: {tool}{how}"], lambda: pid_file):
                result = await client.call_tool(tool, arguments)
            assert not result.is_error, result
            return result.content[0].text

        given = "Follow rule" in await call("recall", ", the first", task=TASKS[0])
        for number in range(turns):
            answer = await call("recall", task=f"{TASKS[number % 10]}, issue {number}")
            given += "Follow rule" in answer
            await call("check", run_id=(id := answer.split()[2]), tool="Bash", arguments=FORCED_PUSH["tool_input"])
            await call("record", run_id=id, steps=STEPS)
            await call("feedback", run_id=id, success=True)
            if number % 4 == 3:
                await call("reflect")
    print(f"{given} of {turns + 1} recalls got their lessons")
    assert all(times[f"mcp: {tool.name}"] for tool in tools)


def main():
    parser = argparse.ArgumentParser(description=__doc__.splitlines()[0])
    parser.add_argument("--books", type=Path)
    parser.add_argument("--turns", type=int, default=40)
    parser.add_argument("--cold-starts", type=int, default=5)
    options = parser.parse_args()
    for lessons, runs in SIZES:
        print(f"\n{lessons:,} lessons, {runs:,} runs")
        times = defaultdict(list)
        with tempfile.TemporaryDirectory() as folder:
            os.environ["XDG_STATE_HOME"] = folder
            if not (filled := Path(options.books or folder, f"{lessons}.db")).exists():
                fill(filled, lessons, runs)
            db = shutil.copy(filled, Path(folder, "book.db"))
            try:
                hook_times(db, times, options.turns, options.cold_starts)
            finally:
                stop_all()
            asyncio.run(mcp_times(db, times, options.turns))
        print(f"{'ms':52}{'median':>10}{'longest':>10}{'CPU':>10}{'most CPU':>10}")
        for row, values in times.items():
            figures = [choose(column) for column in zip(*values, strict=True) for choose in (median, max)]
            print(f"{row:52}" + "".join(f"{figure:10.0f}" for figure in figures), flush=True)


if __name__ == "__main__":
    main()
