"""Whether lessons arrive in time in real chats, and whether a turn costs more late in a long one.

python -m benchmarks.conversations timing [DATA]
python -m benchmarks.conversations cost [--turns 1000]

`timing` learns from three quarters of a log's tasks and replays the rest turn by turn, for each quarter. A call is
"about" a live lesson if it is of one of the lesson's tools. Only the prompt counts as delivery, and no check or hint.
"""

import argparse
import json
import sqlite3
import tempfile
import time
from collections import Counter
from contextlib import closing
from pathlib import Path
from statistics import median

import httpx2
import openai

from lessonbook import LearningPoint, Lessonbook
from lessonbook.adapters.openai import with_lessons
from lessonbook.records import LIVE, digest

LOGS = ("tau-airline.json.gz", "tau2-airline", "tau2-retail.json.gz", "tau2-telecom.json.gz")
FOLDS = 4
SAMPLED_TURNS = 9


def replay(book, run, live, counts, greeting):
    """Counts the calls that a lesson is about, and the lessons that a chat got without ever calling their tools."""
    messages = [(text, 0) for text in (greeting, run.task) if text]
    messages += [(turn.text, turn.after) for turn in run.turns if turn.role == "user"]
    id, shown = f"replay-{greeting}-{run.id}", set()
    for (text, start), (_, end) in zip(messages, [*messages[1:], (None, len(run.steps))], strict=True):
        with book.run(text, conversation=id) as turn:
            shown = {point.id for point in turn.lessons}
            counts["on the greeting"] += sum(not point.standing for point in turn.lessons) * (text == greeting)
            for step in run.steps[start:end]:
                for point in (point for point in live if step.tool in point.tools):
                    counts["calls"] += 1
                    counts["in time"] += point.id in shown
    unneeded = [point for point in live if not any(step.tool in point.tools for step in run.steps)]
    counts["unneeded"] += len(unneeded)
    counts["unneeded shown"] += sum(point.id in shown for point in unneeded)


def timing(data):
    print(f"{'Log':22} {'Opens with':>10} {'Calls':>6} {'In time':>8} {'Unneeded, shown':>16} {'On the greeting':>16}")
    for log in LOGS:
        with Lessonbook(":memory:", embedder=None, background=False) as book:
            book.import_logs(data / "runs" / log)
            runs = list(book.experiences())
        groups = sorted({run.group_key for run in runs}, key=digest)
        totals = {"": Counter(), "Hi!": Counter()}
        for fold in range(FOLDS):
            unseen = set(groups[fold::FOLDS])
            with Lessonbook(":memory:", background=False, holdout=0) as book:
                book.add_experiences(run for run in runs if run.group_key not in unseen)
                book.reflect()
                book.recall("Wait for the embedder.")
                live = [point for point in book.lessons() if point.status in LIVE and point.tools]
                for greeting, counts in totals.items():
                    for run in (run for run in runs if run.group_key in unseen and live):
                        replay(book, run, live, counts, greeting)
        for greeting, counts in totals.items():
            share, extra = (
                counts["in time"] / (counts["calls"] or 1),
                counts["unneeded shown"] / (counts["unneeded"] or 1),
            )
            print(
                f"{log:22} {greeting:>10} {counts['calls']:6} {share:8.1%} {extra:16.1%} {counts['on the greeting']:16}"
            )


def library_turn(book, number, history):
    with book.run(f"Please cancel order {number}", conversation="c") as run:
        run.step("load_order", {"order": number}, {"order": number, "state": "open"})
        run.check("cancel", {"order": number})
        run.step("cancel", {"order": number}, "cancelled")
        run.finish(f"Order {number} is cancelled.")


def client_turn(client, number, history):
    history.append({"role": "user", "content": f"Please cancel order {number}"})
    reply = client.post("/chat/completions", body={"model": "m", "messages": history}, cast_to=object)
    history.append(reply["choices"][0]["message"])


def answer(request):
    text = f"Order {len(json.loads(request.content)['messages'])} is cancelled."
    return httpx2.Response(200, json={"choices": [{"message": {"role": "assistant", "content": text}}]})


def measure(turn, agent, path, turns):
    """The median milliseconds and bytes written of the turns around the tenth, and of the last ones."""
    history, seconds, written = [], [], []
    with closing(sqlite3.connect(path)) as database:
        for number in range(turns + SAMPLED_TURNS // 2):
            database.execute("PRAGMA wal_checkpoint(TRUNCATE)")
            began = time.perf_counter()
            turn(agent, number, history)
            seconds.append(time.perf_counter() - began)
            written.append(Path(f"{path}-wal").stat().st_size)
    windows = slice(5, 5 + SAMPLED_TURNS), slice(-SAMPLED_TURNS, None)
    return [(1000 * median(seconds[window]), median(written[window])) for window in windows]


def cost(turns):
    print(f"{'':28} {'Turn 10':>20} {f'Turn {turns:,}':>20}")
    bare = openai.OpenAI(api_key="none", http_client=httpx2.Client(transport=httpx2.MockTransport(answer)))
    for name in ("book.run", "OpenAI client", "The same without Lessonbook"):
        with tempfile.TemporaryDirectory() as folder, Lessonbook(path := f"{folder}/book.db", background=False) as book:
            check = 'record(args.order).state != "open"'
            book.add_lesson(
                LearningPoint(lesson="Only open ones.", context="cancel order", tools=["cancel"], check=check)
            )
            book.recall("Wait for the embedder.")
            agent = {"book.run": book, "OpenAI client": with_lessons(bare, book)}.get(name, bare)
            found = measure(library_turn if agent is book else client_turn, agent, path, turns)
            assert not book.faults and len(book.runs()) == (agent is not bare)
        print(f"{name:28}", *(f"{ms:7.2f} ms {size / 1000:6.0f} KB" for ms, size in found))


if __name__ == "__main__":
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("part", choices=["timing", "cost"])
    parser.add_argument("data", nargs="?", type=Path, default=Path(__file__).parents[2] / "shared" / "data")
    parser.add_argument("--turns", type=int, default=1000)
    options = parser.parse_args()
    timing(options.data) if options.part == "timing" else cost(options.turns)
