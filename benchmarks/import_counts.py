"""Compares what import finds in the public logs with their published counts, and times it against json.loads."""

import argparse
import gzip
import json
import re
import resource
import tempfile
import time
from pathlib import Path

from lessonbook.formats import read_logs
from lessonbook.records import Experience, Skipped
from lessonbook.text.signatures import REPLY

_LONG_OUTPUT = "The output of your last command was too long"
_ROW = re.compile(r"^\| `(\S+(?:\.gz|/))` \|.*" + r"\| ([\d,]+) " * 4 + r"\|$", re.MULTILINE)


def published(data: Path) -> dict[str, tuple[int, ...]]:
    """Runs, passes, tool calls and tool errors for each file, from the table that comes with the data."""
    rows = _ROW.findall((data / "README.md").read_text())
    return {name: tuple(int(count.replace(",", "")) for count in counts) for name, *counts in rows}


def counted(file: Path) -> tuple[int, ...]:
    """The table counts neither the replies that a harness rejected, nor its warnings of a long output."""
    items = list(read_logs([file]))
    runs = {run.id: run for run in items if isinstance(run, Experience)}
    passed = {item.id: item.success for item in items if not isinstance(item, Skipped) and item.id in runs}
    steps = [step for run in runs.values() for step in run.steps if step.tool != REPLY]
    errors = sum(step.error is not None and not step.error.startswith(_LONG_OUTPUT) for step in steps)
    return len(runs), sum(success is True for success in passed.values()), len(steps), errors


def write_log(data: Path, file: Path, count: int, *, labelled: bool) -> None:
    """The airline conversations over and over, each with a task of its own and the start of its policy."""
    runs = json.loads(gzip.decompress((data / "runs" / "tau-airline.json.gz").read_bytes()))
    with file.open("w") as log:
        for number in range(count):
            system, task, *rest = runs[number % len(runs)]["traj"]
            opening = [
                system | {"content": system["content"][:2000]},
                task | {"content": f"{task['content']} {number}"},
            ]
            labels = {"id": number, "success": number % 2 == 0} if labelled else {}
            print(json.dumps(labels | {"messages": opening + rest}), file=log)


def timed(file: Path) -> tuple[float, float]:
    """CPU seconds for json.loads on each line, and for reading the file as runs."""
    parsing = 0.0
    with file.open() as log:
        while lines := log.readlines(1_000_000):
            start = time.process_time()
            for line in lines:
                json.loads(line)
            parsing += time.process_time() - start
    start = time.process_time()
    for _ in read_logs([file]):
        pass
    return parsing, time.process_time() - start


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("data", nargs="?", type=Path, default=Path("../shared/data"))
    parser.add_argument("--runs", type=int, default=10_000)
    options = parser.parse_args()
    print("| Log | Runs | Passed | Tool calls | Tool errors | As published |\n|---|---|---|---|---|---|")
    for name, expected in published(options.data).items():
        found = counted(options.data / "runs" / name)
        print("|", name, *(f"| {count:,}" for count in found), "|", "yes" if found == expected else expected, "|")
    with tempfile.TemporaryDirectory() as folder:
        file = Path(folder) / "runs.jsonl"
        for labelled in (True, False):
            write_log(options.data, file, options.runs, labelled=labelled)
            parsing, reading = timed(file)
            print(
                f"{options.runs:,} runs of {file.stat().st_size / options.runs / 1000:.0f} KB",
                f"{'with' if labelled else 'without'} ids and outcomes: {reading:.1f} s,",
                f"{reading / parsing:.1f} times json.loads",
            )
    print(f"Peak memory: {resource.getrusage(resource.RUSAGE_SELF).ru_maxrss / 1024:.0f} MB")


if __name__ == "__main__":
    main()
