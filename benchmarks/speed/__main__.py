"""Lessonbook beside its peers, as Markdown. Needs Linux, `uv`, and 4 GB of scratch space.

python -m benchmarks.speed [recall] [record] [check] [learn] [reflect] [start] [loop] [commands]
"""

import argparse
import tempfile
from pathlib import Path

from benchmarks.speed import rows
from benchmarks.speed.bench import Bench

SECTIONS = {
    row.__name__: row for row in (rows.recall, rows.record, rows.check, rows.learn, rows.reflect, rows.start, rows.loop)
}


def line(*cells):
    print(f"| {' | '.join(cells)} |", flush=True)


def head(*cells):
    line(*cells)
    print(f"|{'---|' * len(cells)}")


def main():
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawDescriptionHelpFormatter)
    parser.add_argument("sections", nargs="*", default=[*SECTIONS, "commands"])
    parser.add_argument("--largest", type=int, default=100_000, help="the most lessons, and the most runs")
    parser.add_argument("--scratch", default="/dev/shm", type=Path, help="for logs and books")
    parser.add_argument("--disk", default="/var/tmp", type=Path, help="on a real disk, for durable writes")
    options = parser.parse_args()
    if unknown := set(options.sections) - {*SECTIONS, "commands"}:
        parser.error(f"there is no section {unknown.pop()}")
    with (
        tempfile.TemporaryDirectory(dir=options.scratch) as scratch,
        tempfile.TemporaryDirectory(dir=options.disk) as disk,
    ):
        bench = Bench(scratch, disk, options.largest)
        if chosen := [section for name, section in SECTIONS.items() if name in options.sections]:
            head("Path", "Lessonbook", "Fastest peer, or baseline", "Ratio", "Target", "Result")
            for section in chosen:
                for *cells, met in section(bench):
                    line(*cells, {True: "met", False: "**missed**", None: ""}[met])
            print()
        if "commands" in options.sections:
            books = [(100, 10), (options.largest // 10, options.largest // 10)]
            head("Command", *(f"{runs:,} runs, {lessons:,} lessons" for runs, lessons in books))
            for command, *times in zip(rows.COMMANDS, *(rows.commands(bench, *book) for book in books), strict=True):
                line(f"`{command}`", *map(rows.duration, times))


if __name__ == "__main__":
    main()
