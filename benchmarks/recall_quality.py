"""How well recall finds the right lesson, and stays silent otherwise, with default settings.

python -m benchmarks.recall_quality [../shared/data] [--split val]
"""

import argparse
import gzip
import json
import random
import re
from collections import defaultdict
from pathlib import Path
from statistics import mean

import yaml

from lessonbook import LearningPoint, Lessonbook
from lessonbook.defaults import DEFAULT_EMBEDDER

POEMS = [
    f"{form} {subject}"
    for form in ("Write a poem about", "Compose a haiku on", "Write me a short sonnet about", "Tell me a story about")
    for subject in ("the sea", "autumn leaves", "a lonely robot", "love and loss", "my cat")
]
MISSING = re.compile(r"doesn't exist|Unknown column")


def book_of(embedder, lessons):
    """A book with a lesson for each (name, context, examples). The text of a lesson gives nothing away."""
    book = Lessonbook(":memory:", embedder=embedder, background=False)
    for number, (name, context, examples) in enumerate(lessons):
        book.add_lesson(
            LearningPoint(lesson=f"Follow rule {number}.", category=name, context=context, examples=examples)
        )
    return book


def found(book, requests):
    return mean(name in [point.category for point in book.recall(text)] for text, name in requests)


def silence(book, texts):
    return mean(not book.recall(text) for text in texts)


def clinc(embedder, corpus, split):
    train = defaultdict(list)
    for text, intent in corpus["train"]:
        train[intent].append(text)
    # The validation split has only 100 out-of-scope requests, and easy ones, so half of the test split's join them.
    spare = corpus["oos_test"]
    unrelated = [text for text, _ in (spare[1::2] if split == "test" else corpus["oos_val"] + spare[::2])]
    for seed, named in ((1, False), (2, False), (1, True), (2, True)):
        draw = random.Random(seed)
        lessons = [(intent, intent if named else "", draw.sample(texts, 5)) for intent, texts in train.items()]
        with book_of(embedder, lessons) as book:
            right = found(book, corpus[split])
            silent = silence(book, unrelated)
        context = "the intent's name" if named else "empty"
        print(f"  CLINC150, draw {seed}, context {context}: top five {right:.1%}, silent {silent:.1%}")


def chinese(embedder, folder):
    """Half of an intent's sentences are its examples. Weather and timers are unrelated to devices."""
    intents = {
        file.stem: [text for test in yaml.safe_load(file.read_bytes())["tests"] for text in test["sentences"]]
        for file in sorted(folder.glob("*.yaml"))
    }
    lessons = [(name, "", texts[::2]) for name, texts in intents.items()]
    with book_of(embedder, lessons) as book:
        right = found(book, [(text, name) for name, texts in intents.items() for text in texts[1::2]])
    others = [name for name in intents if re.search("Timer|Weather|Current|Nevermind", name)]
    with book_of(embedder, [lesson for lesson in lessons if lesson[0] not in others]) as book:
        silent = silence(book, [text for name in others for text in intents[name]])
    print(f"  Chinese: top five {right:.1%}, silent {silent:.1%}")


def read_runs(path):
    with gzip.open(path, "rt", encoding="utf-8") as lines:
        return [(json.loads(line)["messages"][0]["content"], line) for line in lines]


def sql_halves(runs):
    shuffled = random.Random(1).sample(runs, len(runs))
    half = len(runs) // 2
    yield "random halves", shuffled[:half], shuffled[half:]
    yield "first and second half", runs[:half], runs[half:]
    # A run names its database only when it misses a table.
    named = [(match[1], run) for run in shuffled if (match := re.search(r"Table '(\w+)\.", run[1]))]
    seen = sorted({database for database, _ in named})[::2]
    yield "other databases", [run for db, run in named if db in seen], [run for db, run in named if db not in seen]


def broad(embedder, folder, requests):
    unrelated = {
        "poems": POEMS,
        "CLINC150": requests,
        "shell tasks": [task for task, _ in read_runs(folder / "intercode-bash.jsonl.gz")],
    }
    for name, past, future in sql_halves(read_runs(folder / "intercode-sql.jsonl.gz")):
        examples = [task for task, line in past if MISSING.search(line)][:40]
        with book_of(embedder, [("sql", "calling SELECT with the sql tool", examples)]) as book:
            reach = found(book, [(task, "sql") for task, _ in future])
            silent = ", ".join(f"{kind} {silence(book, texts):.1%}" for kind, texts in unrelated.items())
        print(f"  One SQL lesson, {name}: reaches {reach:.1%}; silent on {silent}")


def main():
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("data", nargs="?", type=Path, default=Path("../shared/data"))
    parser.add_argument("--split", choices=["val", "test"], default="test", help="tune on val, report on test")
    options = parser.parse_args()
    corpus = json.loads(gzip.decompress((options.data / "recall/clinc150.json.gz").read_bytes()))
    for embedder in (DEFAULT_EMBEDDER, None):
        print(embedder or "Words alone")
        clinc(embedder, corpus, options.split)
        chinese(embedder, options.data / "recall/zh-intents")
        broad(embedder, options.data / "runs", [text for text, _ in corpus[options.split][::5]])


if __name__ == "__main__":
    main()
