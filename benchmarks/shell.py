"""What counting learns from a coding agent's runs, whom the lessons reach, and how long `learn` takes.

python -m benchmarks.shell [DATA_FOLDER]
"""

import gzip
import json
import resource
import subprocess
import sys
import tempfile
import time
from pathlib import Path

from benchmarks.counting import held_out, learned_from
from lessonbook import Experience
from lessonbook.formats import read_logs
from lessonbook.text.signatures import action, failure_key

REPEATS = 3


def runs_in(folder):
    return [item for item in read_logs([folder]) if isinstance(item, Experience)]


def misdirected(runs):
    """Of the runs in which pytest works, those that are told of bin/test by what the other half of the runs taught."""
    told = total = 0
    for seen, unseen in (runs[::2], runs[1::2]), (runs[1::2], runs[::2]):
        with learned_from(seen, embedder=None) as book:
            for run in unseen:
                if any(action(one).endswith(":pytest") and not (one.error or failure_key(one)) for one in run.steps):
                    total += 1
                    told += "bin/test" in book.run(run.task, context=run.context).prompt
    return told, total


def seconds_to_parse(lines):
    began = time.process_time()
    list(map(json.loads, lines))
    return time.process_time() - began


def seconds_to_learn(folder):
    with tempfile.TemporaryDirectory() as scratch:
        before = sum(resource.getrusage(resource.RUSAGE_CHILDREN)[:2])
        command = [sys.executable, "-m", "lessonbook", "learn", folder, "--db", f"{scratch}/book.db"]
        subprocess.run(command, check=True, capture_output=True)
        return sum(resource.getrusage(resource.RUSAGE_CHILDREN)[:2]) - before


def main(data):
    folder = data / "runs" / "mini-swe-agent"
    runs = runs_in(folder)
    found = held_out(runs)
    for one in found.lessons:
        counts = one.held_out
        print(
            f"{one.point.lesson}\n  learned in {one.folds} of {found.folds} parts; reached {counts.reached} of ", end=""
        )
        print(f"{counts.needed}; hinted {counts.hinted}; warned of {counts.caught} failed, {counts.bothered} working")
    print(f"All lessons: {found.total!r}; {found.prompt_tokens_per_run:.0f} tokens a prompt")
    print("Runs in which pytest works that are told of bin/test: {} of {}".format(*misdirected(runs)))
    lines = gzip.decompress((folder / "runs.jsonl.gz").read_bytes()).decode().split("\n")[:-1]
    parse = min(seconds_to_parse(lines) for _ in range(REPEATS))
    learn = min(seconds_to_learn(folder) for _ in range(REPEATS))
    print(f"learn: {learn:.1f} s of processor time, {learn / parse:.0f} times json.loads ({parse:.2f} s)")


if __name__ == "__main__":
    main(Path(sys.argv[1] if len(sys.argv) > 1 else "../shared/data"))
