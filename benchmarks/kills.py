"""Kills processes at random moments while they write to one book, and checks that nothing acknowledged is lost.

python -m benchmarks.kills [KILLS]

Four writers record runs and give feedback, one process reflects, and one imports logs. Needs `fork`.
"""

import itertools
import json
import logging
import multiprocessing
import os
import random
import signal
import sqlite3
import sys
import tempfile
import time
from collections import Counter
from contextlib import closing
from pathlib import Path

from lessonbook import Lessonbook
from lessonbook.reflection import lease
from lessonbook.reflection.counting.counts import Counts, RunDigest
from lessonbook.reflection.counting.stored_counts import load_counts

TOOLS = ["refund", "exchange", "cancel", "ship", "invoice"]
LOG_RUNS = 40


def open_book(folder):
    return Lessonbook(folder / "book.db", embedder=None, background=False)


def acknowledge(folder, kind, id):
    with (folder / kind).open("a") as file:
        file.write(f"{id}\n")


def acknowledged(folder, kind):
    path = folder / kind
    return set(path.read_text().split("\n")[:-1]) if path.exists() else set()


def write(folder):
    book, chance = open_book(folder), random.Random()
    while True:
        tool, order = chance.choice(TOOLS), chance.randrange(1000, 1400)
        with book.run(f"Please {tool} order {order}") as run:
            run.step(tool, {"order": order}, error=f"order {order} is not loaded")
            run.step(f"load_for_{tool}", {"order": order}, "paid " * 400)
            run.step(tool, {"order": order}, "done")
        acknowledge(folder, "runs", run.id)
        if chance.random() < 0.3:
            book.feedback(run.id, success=True)
            acknowledge(folder, "outcomes", run.id)
        time.sleep(chance.random() / 50)  # Lets the others have the book.


def reflect(folder):
    lease.SECONDS = 0.2  # Or most kills would find it waiting for the lease of the process before it.
    book = open_book(folder)
    while True:
        acknowledge(folder, "reflections", book.reflect().id)


def import_logs(folder):
    """A log whose import was killed is imported again."""
    book, path = open_book(folder), folder / "log.jsonl"
    for number in itertools.count(len(acknowledged(folder, "logs"))):
        ids = [f"log-{number}-{line}" for line in range(LOG_RUNS)]
        chats = [[{"role": "user", "content": id}, {"role": "assistant", "content": "done " * 400}] for id in ids]
        path.write_text("\n".join(json.dumps({"id": chat[0]["content"], "messages": chat}) for chat in chats))
        book.import_logs(path)
        acknowledge(folder, "runs", "\n".join(ids))
        acknowledge(folder, "logs", number)


def damage(folder):
    """What is wrong with the book, by name."""
    with closing(sqlite3.connect(folder / "book.db")) as raw:
        broken = [row for row in raw.execute("PRAGMA integrity_check") if row != ("ok",)]
        broken += raw.execute("PRAGMA foreign_key_check").fetchall()
    with open_book(folder) as book:
        book.reflect()
        runs, lessons = list(book.experiences()), book.lessons()
        counts = load_counts(book.backend.store, "default")
        gaps = sum(len(book.history(point.id)) != point.version for point in lessons)
    recount = Counts.of(map(RunDigest.of, runs))
    found = {
        "damaged rows": len(broken),
        "runs lost": len(acknowledged(folder, "runs") - {run.id for run in runs}),
        "runs doubled": sum("~" in run.id for run in runs),
        "outcomes lost": len(acknowledged(folder, "outcomes") - {run.id for run in runs if run.success}),
        "counts that differ from a recount": (counts.runs != recount.runs) + (counts.groups != recount.groups),
        "lessons doubled": len(lessons) - len({point.lesson for point in lessons}),
        "histories with a gap": gaps,
    }
    return Counter(found)


def storm(folder, kills, seed=0, between_checks=50):
    """Gives the kills by job, and the damage found. Before each check, all that still live are killed too."""
    chance, fork = random.Random(seed), multiprocessing.get_context("fork")
    jobs = [write] * 4 + [reflect, import_logs]
    killed, found = Counter(), Counter()

    def start(job):
        process = fork.Process(target=job, args=[folder], daemon=True)
        process.start()
        return process

    def kill(process):
        process.kill()
        process.join()
        found["processes that failed by themselves"] += process.exitcode != -signal.SIGKILL

    while killed.total() < kills:
        processes = [start(job) for job in jobs]
        try:
            for _ in range(min(between_checks, kills - killed.total())):
                time.sleep(chance.random() / 2)
                place = chance.randrange(len(jobs))
                kill(processes[place])
                killed[jobs[place].__name__] += 1
                processes[place] = start(jobs[place])
        finally:
            for process in processes:
                kill(process)
        found.update(damage(folder))
    return killed, found


def main(kills):
    logging.getLogger("lessonbook").setLevel(logging.ERROR)  # A busy book sends runs through the outbox, and says so.
    with tempfile.TemporaryDirectory() as name:
        folder = Path(name)
        killed, found = storm(folder, kills, seed=os.getpid())
        print("Kills:", ", ".join(f"{count} {job}" for job, count in killed.items()))
        kinds = ("runs", "outcomes", "logs", "reflections")
        print("Acknowledged:", ", ".join(f"{len(acknowledged(folder, kind)):,} {kind}" for kind in kinds))
    for what, count in found.items():
        print(f"{count:6}  {what}")
    return bool(found.total())


if __name__ == "__main__":
    sys.exit(main(int(sys.argv[1]) if len(sys.argv) > 1 else 200))
