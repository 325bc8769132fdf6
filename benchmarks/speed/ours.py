"""Lessonbook's side. Each job runs in a process of its own, and prints its result as JSON.

python -m benchmarks.speed.ours JOB ARGUMENTS_AS_JSON
"""

import asyncio
import json
import multiprocessing
import sys
import time
from concurrent.futures import ProcessPoolExecutor
from contextlib import closing
from itertools import pairwise
from pathlib import Path
from statistics import median

import numpy as np

from benchmarks.speed import workload
from benchmarks.speed.rivals import milliseconds, time_recall
from lessonbook import LearningPoint, Lessonbook
from lessonbook.store import Store


def add_lessons(db, start, end):
    """Straight into the store, without the search for a twin that `add_lesson` makes."""
    with closing(Store(db)) as store, store.write("default") as conn:
        for number in range(start, end):
            situation, advice = workload.lesson(number)
            point = LearningPoint(id=f"lesson-{number}", lesson=advice, context=situation, status="trial")
            store.lessons.save(conn, "default", point, by="benchmark", reason="added")


def recall(folder, sizes, trivial):
    """For each size: a recall and a bare scan, and both again just after another process added a lesson."""
    db, times, filled = f"{folder}/book.db", [], 0
    book = Lessonbook(db, background=False, **{"embedder": workload.embed} if trivial else {})

    def search(task):
        return [point.lesson for point in book.recall(task)]

    with book, ProcessPoolExecutor(1, multiprocessing.get_context("spawn")) as other:
        for size in sizes:
            add_lessons(db, filled, size)
            usual, filled, scan = time_recall(search, size), size, _scan(size)
            times.append([usual, milliseconds(scan, [task for task, _ in workload.tasks(size, 300)])])
            for work in (search, scan):
                after = []
                for task, _ in workload.tasks(size - 1, 30 * (size >= 10_000)):
                    other.submit(add_lessons, db, filled, filled := filled + 1).result()
                    after.append(milliseconds(work, [task]))
                times[-1].append(median(after or [0]))
    return times


def _scan(size):
    matrix = np.random.default_rng(0).random((size, workload.DIMENSIONS), dtype=np.float32)

    def search(task):
        return np.argpartition(matrix @ np.array(workload.embed([task])[0], np.float32), -5)[-5:]

    return search


def _act(run, one):
    run.instructions = one["instructions"]
    for step in one["steps"]:
        run.step(*step)
    run.finish(one["output"], success=one["ok"])


def record(folder):
    """The whole `with` block, which also looks for lessons and marks the failed steps."""
    with Lessonbook(f"{folder}/book.db", embedder=None, background=False) as book:

        def store(one):
            with book.run(one["task"]) as run:
                _act(run, one)

        taken = milliseconds(store, [workload.run(number) for number in range(500)])
        assert not book.faults
        assert book.runs()
    return taken


CHECKS = (
    'record(args.id).state != "paid"',
    "!seen(args.id)",
    '!called("{tool}") && size(args.reason) > 99',
    "record(args.id).items.exists(x, x.sku < 0)",
    '!args.reason.matches("^[a-z]+$")',
)


def check(folder, tools):
    """Milliseconds of `run.check` and of `run.step`, early in a run and at its 2,000th step.

    Fifty checks are live, spread evenly over this many tools. Each call is about the record that the last one gave.
    """
    steps = [step for number in range(300) for step in workload.run(number)["steps"] if step[2][0] == "{"][:2050]
    with Lessonbook(f"{folder}/book.db", embedder=None, background=False) as book:
        for number in range(50):
            tool = f"tool_{number % tools}"
            source = f"{CHECKS[number // tools % len(CHECKS)].format(tool=tool)} && {number} >= 0"
            book.add_lesson(LearningPoint(lesson=workload.lesson(number)[1], tools=[tool], check=source))
        times = []
        with book.run("Work through the queue") as run:
            for number, ((_, known, _), (_, arguments, result)) in enumerate(pairwise(steps)):
                tool, began = f"tool_{number % tools}", time.perf_counter()
                run.check(tool, known)
                checked = time.perf_counter()
                run.step(tool, arguments, result)
                times.append((checked - began, time.perf_counter() - checked))
        assert not book.faults
    return [(1000 * np.median(times[start : start + 50], axis=0)).tolist() for start in (10, 1975)]


def write_log(path, start, end):
    with Path(path).open("w") as file:
        file.writelines(map(workload.log_line, range(start, end)))


def parse_log(path):
    began = time.perf_counter()
    with Path(path).open() as file:
        for line in file:
            json.loads(line)
    return time.perf_counter() - began


def reflect(db, folder, first):
    """Milliseconds to reflect on 100 new runs: the median of five rounds, after one that warms up."""
    times = []
    with Lessonbook(db, background=False) as book:
        for start in range(first, first + 600, 100):
            write_log(f"{folder}/new.jsonl", start, start + 100)
            assert book.import_logs(f"{folder}/new.jsonl").imported == 100
            times.append(milliseconds(lambda _: book.reflect(), [None]))
    return median(times[1:])


def hold(folder, background):
    """The holds and the waits of a task that ticks beside 200 runs with 1,000 lessons."""
    add_lessons(db := f"{folder}/book.db", 0, 1000)
    tasks = workload.tasks(1000, 201)
    runs = [workload.run(number) for number in range(len(tasks))]

    async def agent(book):
        for (task, _), one in zip(tasks[1:], runs, strict=False):
            async with book.run(task) as run:
                await asyncio.sleep(0.005)
                _act(run, one)
            await book.afeedback(run.id, score=1)

    async def watch():
        async with Lessonbook(db, background=background) as book:
            await book.arecall(tasks[0][0])
            work, ticks = asyncio.ensure_future(agent(book)), []
            while not work.done():
                ticks.append((time.perf_counter(), time.thread_time()))
                await asyncio.sleep(0.0001)
            await work
            assert not book.faults
        return 1000 * np.diff(ticks, axis=0)

    waits, held = asyncio.run(watch()).T
    return held.max(), np.percentile(waits, 99), waits.max()


if __name__ == "__main__":
    print(json.dumps(globals()[sys.argv[1]](*json.loads(sys.argv[2]))))
