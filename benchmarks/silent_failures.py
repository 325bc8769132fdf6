"""What a model learns from half of an airline log's tasks, and what that would have done on the other half.

    python -m benchmarks.silent_failures learn LOG BOOK --llm NAME [--llm-url URL] [--llm-context TOKENS]
    python -m benchmarks.silent_failures score LOG BOOK [--cases FILE]

LOG is tau-airline.json.gz or the folder tau2-airline. The tasks with even numbers are learned from, or with `--odd` the
others. `score` replays the rest. A wrong change is a call that worked, changed something, and is not among the task's
expected actions, which only `score` reads. Whether a lesson addresses one takes judgement, so `--cases` writes each
with the lessons that reached the agent before it.
"""

import argparse
import gzip
import json
from collections import Counter
from datetime import UTC, datetime
from pathlib import Path
from tempfile import TemporaryDirectory

from lessonbook import Lessonbook
from lessonbook.briefing import Additions, Audience, Briefing
from lessonbook.checks import PlannedCall, compile_check, replay
from lessonbook.records import LIVE
from lessonbook.text.values import decoded

CHANGES = ("book_", "cancel_", "update_", "send_")


def half(log, *, odd):
    """A log without times gets one fixed time, so that the prompts are the same in every run."""
    began = datetime.now(UTC)
    with TemporaryDirectory() as folder, Lessonbook(f"{folder}/all.db", embedder=None, background=False) as book:
        book.import_logs(log)
        runs = [run for run in book.experiences() if int(run.group) % 2 == odd]
    fixed = {"timestamp": datetime(2025, 1, 1, tzinfo=UTC)}
    return [run.model_copy(update=fixed) if run.timestamp >= began else run for run in runs]


def expected_actions(log):
    """By task, each action as its tool and arguments."""
    expected = {}
    for path in sorted(log.glob("*.gz")) if log.is_dir() else [log]:
        with gzip.open(path, "rt") as file:
            content = json.load(file)
        if isinstance(content, dict):
            for task in content["tasks"]:
                actions = task["evaluation_criteria"]["actions"] or []
                expected[str(task["id"])] = [(action["name"], action["arguments"]) for action in actions]
        else:
            for run in content:
                if task := run["info"].get("task"):
                    expected[str(run["task_id"])] = [(action["name"], action["kwargs"]) for action in task["actions"]]
    return expected


def matches(given, expected):
    """Tools ignore fields that they do not know, such as a flight's price."""
    if isinstance(expected, dict):
        return isinstance(given, dict) and all(matches(given.get(name), value) for name, value in expected.items())
    if isinstance(expected, list):
        return (
            isinstance(given, list) and len(given) == len(expected) and all(map(matches, given, expected, strict=True))
        )
    return given == expected


def is_wrong(step, expected):
    is_change = step.error is None and step.tool.startswith(CHANGES)
    return is_change and not any(step.tool == tool and matches(decoded(step.arguments), own) for tool, own in expected)


def in_prompt(book, run, before):
    """The ids of the lessons that the task and the user's messages had brought up before a step."""
    briefing = Briefing(book.backend, Audience("default", run.id, always=True), Additions(book.backend, "default"))
    for message in [run.task, *(turn.text for turn in run.turns if turn.role == "user" and turn.after <= before)]:
        briefing.hear(message)
    return [point.id for point in briefing.lessons]


def learn(arguments):
    options = {"llm": arguments.llm, "llm_url": arguments.llm_url, "llm_context": arguments.llm_context}
    with Lessonbook(arguments.book, background=False, daily_tokens=10**7, **options) as book:
        book.add_experiences(half(arguments.log, odd=arguments.odd))
        print(json.dumps(book.reflect().metadata["llm"], indent=1))
        for point in book.lessons():
            print(f"\n{point.id} {point.status}, {point.origin}, {point.groups} groups: {point.lesson}")
            print(f"  {point.check}\n  {point.backtest}" if point.check else "", end="\n" * bool(point.check))


def score(arguments):
    expected, counts, cases = expected_actions(arguments.log), Counter(), []
    with Lessonbook(arguments.book, background=False) as book:
        book.recall("Wait for the embedder.")
        live = [point for point in book.lessons() if point.status in LIVE]
        written = {point.id for point in live if point.origin != "counting"}
        for run in half(arguments.log, odd=not arguments.odd):
            outcome, flagged, wrong = "passing" if run.success else "failed", set(), []
            for at, (step, state) in enumerate(replay(run)):
                call = PlannedCall(step.tool, step.arguments, state)
                fired = [p.id for p in live if p.check and step.tool in p.tools and call.fires(compile_check(p.check))]
                flagged |= {"any", "working" if step.error is None else "any"} if written.intersection(fired) else set()
                if not run.success and is_wrong(step, expected[run.group]):
                    reached = {"warned": fired, "in_prompt": in_prompt(book, run, at)}
                    wrong.append({"tool": step.tool, "arguments": step.arguments} | reached)
            counts.update([outcome, *(f"{calls} {outcome}" for calls in flagged)])
            if wrong:
                cases.append({"run": run.id, "task": run.group, "expected": expected[run.group], "wrong": wrong})
    checks = sum(bool(point.check) for point in live if point.id in written)
    print(f"Live lessons by the model: {len(written)}, of which {checks} have a check")
    for outcome in ("failed", "passing"):
        flagged, working = counts[f"any {outcome}"], counts[f"working {outcome}"]
        share = f"{flagged / counts[outcome]:.1%}"
        print(
            f"Its checks flag {flagged} of {counts[outcome]} {outcome} runs ({share}), {working} at a call that worked"
        )
    print(f"Failed runs with a wrong change: {len(cases)}")
    if arguments.cases:
        arguments.cases.write_text(json.dumps({"lessons": {p.id: p.lesson for p in live}, "cases": cases}, indent=1))


if __name__ == "__main__":
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawDescriptionHelpFormatter)
    parser.add_argument("command", choices=["learn", "score"])
    parser.add_argument("log", type=Path)
    parser.add_argument("book", type=Path)
    parser.add_argument("--odd", action="store_true")
    parser.add_argument("--llm")
    parser.add_argument("--llm-url")
    parser.add_argument("--llm-context", type=int)
    parser.add_argument("--cases", type=Path)
    arguments = parser.parse_args()
    {"learn": learn, "score": score}[arguments.command](arguments)
