"""The rows of the table. Each is: path, our figure, the other figure, the ratio, the target, and if it is met."""

import shutil
import sys
from pathlib import Path
from statistics import median

from benchmarks import peers
from benchmarks.speed.bench import LESSONBOOK, job, timed

RECALL_TARGETS = {100: None, 1000: 5, 10_000: 10, 100_000: 10}
LARGEST = {"langmem": 100_000, "mem0": 10_000, "ace": 10_000}
"""Beyond this a peer takes minutes, and it is several times slower than LangMem by then."""
LARGEST_WITH_MODEL = 10_000
NAMES = {"ace": "ACE", "langmem": "LangMem", "mem0": "Mem0"}
IMPORTS = {"ace": "from ace import ACELiteLLM", "langmem": "import langmem", "mem0": "import mem0"}


def duration(milliseconds):
    return f"{milliseconds:.3g} ms" if milliseconds < 999.5 else f"{milliseconds / 1000:.3g} s"


def faster(path, ours, theirs, target=None):
    """`theirs` holds each peer's time."""
    name = min(theirs, key=theirs.get)
    ratio = theirs[name] / ours
    verdict = (f"{target}× faster", ratio >= target) if target else ("", None)
    said = f"{ratio:.2f}× faster" if ratio >= 1 else f"{1 / ratio:.2f}× slower"
    return path, duration(ours), f"{NAMES[name]} {duration(theirs[name])}", said, *verdict


def within(path, ours, name, base, target=None):
    ratio = ours / base
    verdict = (f"≤ {target}×", ratio <= target) if target else ("", None)
    return path, duration(ours), f"{name} {duration(base)}", f"{ratio:.2f}× as long", *verdict


def recall(bench):
    def sizes(largest):
        return [size for size in RECALL_TARGETS if size <= min(largest, bench.largest)]

    ours = job("recall", bench.folder(), sizes(bench.largest), True)
    theirs = {name: job("recall", bench.folder(), sizes(most), peer=name) for name, most in LARGEST.items()}
    for at, (size, (usual, scan, after, scan_after)) in enumerate(zip(RECALL_TARGETS, ours, strict=False)):
        rivals = {name: times[at] for name, times in theirs.items() if at < len(times)}
        skipped = " and ".join(NAMES[name] for name in theirs if name not in rivals)
        path = f"Recall, {size:,} lessons"
        yield faster(f"{path} ({skipped} skipped: minutes)" if skipped else path, usual, rivals, RECALL_TARGETS[size])
        if size >= 10_000:
            yield within(path, usual, "NumPy scan", scan)
            yield within(f"{path}, just after another process wrote", after, "NumPy scan", scan_after)
    with_model = job("recall", bench.folder(), sizes(LARGEST_WITH_MODEL), False)
    for size, (usual, *_) in zip(RECALL_TARGETS, with_model, strict=False):
        yield f"Recall, {size:,} lessons, default embedder", duration(usual), "", "", "", None


def record(bench):
    def theirs(name, **options):
        return job("record", bench.folder(durable=True), options, peer=name)

    ours = job("record", bench.folder(durable=True))
    shipped = {name: theirs(name) for name in ("langmem", "mem0")}
    journals = "/".join(sorted({journal.upper() for _, journal in shipped.values()}))
    times = {name: taken for name, (taken, _) in shipped.items()}
    yield faster(
        "Record a 12 KB run durably, both with a write-ahead log",
        ours,
        {"langmem": theirs("langmem", journal="WAL")[0]},
    )
    yield faster(f"The same, with the peers as shipped: journal {journals}", ours, times)


def check(bench):
    for tools in (10, 1):
        spread = f"over {tools} tools" if tools > 1 else "all on the one tool"
        for when, (checking, stepping) in zip(
            ("early", "at step 2,000"), job("check", bench.folder(), tools), strict=True
        ):
            yield within(f"`run.check`, 50 checks {spread}, {when}", checking, "`run.step`", stepping, 2)


def learn(bench):
    sizes = (bench.largest // 10, bench.largest)
    for runs in sizes:
        _, took, parsing = bench.learned(runs)
        yield within(f"`learn`, {runs:,} runs", 1000 * took.seconds, "`json.loads`", 1000 * parsing, 20)
        yield (
            f"`learn`, {runs:,} runs, peak memory",
            f"{took.megabytes:.0f} MB",
            "",
            "",
            "< 500 MB",
            took.megabytes < 500,
        )
    _, took, parsing = bench.learned(sizes[0], "--embedder", "none")
    yield within(f"`learn --embedder none`, {sizes[0]:,} runs", 1000 * took.seconds, "`json.loads`", 1000 * parsing, 20)
    few, many = (1000 * bench.learned(runs)[1].seconds for runs in sizes)
    yield within("`learn`, ten times the runs", many, f"{sizes[0]:,} runs", few, 11)


def reflect(bench):
    sizes = (1000, bench.largest // 10, bench.largest)
    *fewer, many = (
        job("reflect", bench.learned(old)[0], bench.folder(), 10**6 + 1000 * at) for at, old in enumerate(sizes)
    )
    for old, few in zip(sizes, fewer, strict=False):
        yield within(f"Reflect on 100 new runs beside {bench.largest:,} old", many, f"Beside {old:,}", few, 2)


def start(bench):
    """Whole processes, so every figure includes the start of Python."""

    def usual(*command):
        return 1000 * median([timed(*command).seconds for _ in range(6)][1:])  # The first writes the bytecode.

    theirs = {name: usual(peers.python(name), "-c", statement) for name, statement in IMPORTS.items()}
    for statement, target in (("import lessonbook", 3), ("from lessonbook import Lessonbook", None)):
        yield faster(f"`{statement}`", usual(sys.executable, "-c", statement), theirs, target)
    yield faster("`lessonbook --help`", usual(LESSONBOOK, "--help"), theirs, 2)


def loop(bench):
    for background, beside in ((False, ""), (True, ", with background reflection")):
        held, usual, longest = job("hold", bench.folder(durable=True), background)
        yield f"Longest hold of the event loop{beside}", duration(held), "", "", "≤ 5 ms", held <= 5
        waits = f"{duration(usual)} / {duration(longest)}"
        yield f"Another task's wait{beside}: 99th percentile / longest", waits, "", "", "", None


COMMANDS = (
    *(
        "import new.jsonl",
        "reflect",
        "backtest --check has(args.id)",
        "recall refund",
        "lessons",
        "runs",
        "runs --search nowhere",
        "show run-1",
    ),
    *("show lesson-1", "effects", "scopes", "feedback run-1 --failure", "add Greet.", "edit lesson-1 Wait."),
    *("pin lesson-2", "unpin lesson-2", "retire lesson-3", "restore lesson-3", "report", "token list"),
    *("export agents AGENTS.md", "export jsonl dump.jsonl", "load dump.jsonl --db copy.db", "forget run-2"),
    *("rollback 1h", "trim --megabytes 1", "forget --scope default --yes"),
)


def commands(bench, runs, lessons):
    """Milliseconds of each command, as a whole process, on a copy of a book whose lessons have been embedded."""
    folder = Path(bench.folder())
    shutil.copy(bench.learned(runs)[0], folder / "lessonbook.db")
    job("add_lessons", str(folder / "lessonbook.db"), 0, lessons)
    job("write_log", str(folder / "new.jsonl"), 10**7, 10**7 + 10)
    timed(LESSONBOOK, "recall", "refund", folder=folder)
    return [1000 * timed(LESSONBOOK, *command.split(), folder=folder).seconds for command in COMMANDS]
