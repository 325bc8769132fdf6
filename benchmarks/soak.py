"""Whether a process and a book stay within bounds under a simulated load.

python -m benchmarks.soak live [MINUTES]    records runs at full rate with default options, for so much CPU time
python -m benchmarks.soak bounds [RUNS]     learns from ever new errors, with a model that always has a new lesson

The book is made in the temporary folder (TMPDIR). `live` reads /proc, and so needs Linux.
"""

import hashlib
import os
import random
import re
import sys
import tempfile
import time
from collections import deque
from pathlib import Path
from string import ascii_lowercase

from lessonbook import Experience, Lessonbook, Step
from lessonbook.text.words import count_tokens
from tests.mock_llm import MockLLM

THINGS = ["lamp", "kettle", "sofa", "bicycle", "guitar", "printer", "mirror", "tent", "camera", "blanket"]
TOOLS = ["refund", "exchange", "cancel", "ship", "invoice", "repair", "reserve", "return"]
SCOPES = 20


def word(seed):
    """A made-up word, which no signature takes for a number or a name."""
    return "".join(ascii_lowercase[byte % 26] for byte in hashlib.sha256(str(seed).encode()).digest()[:8])


def act(book, chance):
    """One run in its own group. A third forget a step that a lesson could teach, and a few meet a new error."""
    scope, tool, order = f"shop-{chance.randrange(SCOPES)}", chance.choice(TOOLS), chance.randrange(10**7)
    with book.run(f"Please {tool} the {chance.choice(THINGS)} in order {order}", scope=scope) as run:
        if chance.random() < 0.33:
            run.step(tool, {"order": order}, error=f"order {order} is not loaded")
        run.step(f"load_for_{tool}", {"order": order}, {"status": "paid", "items": chance.choices(THINGS, k=100)})
        run.step(tool, {"order": order}, "done", error=f"{word(order)} broke" if chance.random() < 0.02 else None)
        run.finish("It is done.")
    return run


def live(folder, minutes):
    chance, waiting = random.Random(0), deque()
    runs = taught = 0
    print("CPU min  ms a run      runs  with lessons  memory MB  threads  open files  log MB")
    with Lessonbook(folder / "book.db") as book:
        for tenth in range(1, 11):
            before, began = runs, time.thread_time()
            while time.process_time() < 6 * minutes * tenth or runs == before:
                run = act(book, chance)
                runs, taught = runs + 1, taught + bool(run.lessons)
                waiting.append((run.id, run.scope))
                if len(waiting) > 200:
                    id, scope = waiting.popleft()
                    book.feedback(id, success=chance.random() < 0.8, scope=scope)
            memory = int(Path("/proc/self/statm").read_text().split()[1]) * os.sysconf("SC_PAGE_SIZE")
            threads, files = (len(list(Path("/proc/self", name).iterdir())) for name in ("task", "fd"))
            print(
                f"{time.process_time() / 60:7.1f} {1000 * (time.thread_time() - began) / (runs - before):9.1f} "
                f"{runs:9,} {taught:13,} "
                f"{memory / 2**20:10.0f} {threads:8} {files:11} {(folder / 'book.db-wal').stat().st_size / 2**20:7.1f}",
                flush=True,
            )
        print("Lessons:", sum(len(book.lessons(scope=scope)) for scope in book.scopes()), "Faults:", book.faults)


def troubled(number):
    """Every eight runs meet an error that was never seen before, and get past it. All meet one old error too."""
    kind, order = word(number // 8), {"order": 100_000 + number}
    steps = [
        Step(tool="refund", arguments=order, error="the order is not loaded"),
        Step(tool="load", arguments=order, result="ok"),
        Step(tool="refund", arguments=order, result="ok"),
        Step(tool=f"use_{kind}", arguments=order, error=f"the {kind} is closed"),
        Step(tool=f"open_{kind}", arguments=order, result="ok"),
        Step(tool=f"use_{kind}", arguments=order, result="ok"),
    ]
    return Experience(input=f"Refund the {THINGS[number % 10]} in order {number}", steps=steps, success=number % 8 > 3)


def inventive(request):
    """A scripted model that finds a new lesson in whatever it is shown, and never merges two."""
    (field,) = request.fields
    if field != "findings":
        return {field: []}
    shown = re.findall(r"^# ([FR]\d)\b", request.text, re.M)
    evidence = [{"run": label, "quote": "refund {order"} for label in shown]
    lesson = "Before refund, check the {} and the {} of the {}.".format(*(word((request.text, n)) for n in range(3)))
    return {
        field: [
            {"evidence": evidence, "cause": f"It did not know this: {lesson}", "lesson": lesson, "when": "", "fix": ""}
        ]
    }


def bounds(location, runs, rounds):
    """The sizes that must not grow with the runs, after each round of learning."""
    with (
        MockLLM(inventive) as llm,
        Lessonbook(location, llm="mock", llm_url=llm.url, daily_tokens=10**9, embedder=None, background=False) as book,
    ):
        for start in range(0, runs, runs // rounds):
            book.add_experiences(map(troubled, range(start, start + runs // rounds)))
            result, lessons = book.reflect(), book.lessons()
            yield {
                "runs": start + runs // rounds,
                "counted lessons": sum(point.origin == "counting" for point in lessons),
                "model's lessons": sum(point.origin == "model" for point in lessons),
                "most versions": max(point.version for point in lessons),
                "largest lesson": max(len(point.model_dump_json()) for point in lessons),
                "injected tokens": max(count_tokens(book.run(troubled(n).task).prompt) for n in range(10)),
                "prompt tokens": max(count_tokens(request.text) for request in llm.requests),
                "result bytes": len(result.model_dump_json()),
                "census bytes": len(book.backend.store.scopes.state("default", "census")),
            }


def main(mode="live", size=None):
    with tempfile.TemporaryDirectory() as folder:
        if mode == "live":
            live(Path(folder), float(size or 60))
            return
        for round, sizes in enumerate(bounds(Path(folder, "book.db"), int(size or 100_000), 20)):
            if not round:
                print("  ".join(f"{name:>7}" for name in sizes))
            print("  ".join(f"{count:{max(7, len(name))},}" for name, count in sizes.items()), flush=True)


if __name__ == "__main__":
    main(*sys.argv[1:])
