"""Finds the sentences that an application wraps around every task. Left in, they would make all tasks look alike."""

import re
from collections import Counter
from collections.abc import Collection

from lessonbook.records import MIN_GROUPS, digest
from lessonbook.store import Store
from lessonbook.text.sentences import AFTER_COLON, split_sentences
from lessonbook.text.words import words

STATE = "preamble"
"""The name under which a scope's boilerplate is stored."""
_MAY_BREAK = re.compile(r"[.!?:。！？：\n]")
_MIN_CHARS = 40
_MAX_TASK_CHARS = 20_000


def sentences(task: str) -> list[str]:
    return split_sentences(task[:_MAX_TASK_CHARS], AFTER_COLON)


def find(tasks: Collection[str]) -> set[str]:
    """Returns digests of the sentences that nearly all these distinct tasks share, unless they are one template."""
    split = [sentences(task) for task in tasks]
    counts = Counter(sentence for parts in split for sentence in set(parts))
    usual = {sentence for sentence, count in counts.items() if count >= max(MIN_GROUPS, 0.9 * len(split))}
    if sum(map(len, usual)) < _MIN_CHARS:
        return set()
    rests = [set(words(" ".join(part for part in parts if part not in usual)[:2000])) for parts in split]
    shared = Counter(word for rest in rests for word in rest)
    # If the tasks differ only in details, the shared sentences describe the task itself and must be kept.
    is_template = max(shared.values(), default=0) >= 0.9 * len(rests) or sum(map(len, rests)) < 1.5 * len(rests)
    return set() if is_template else set(map(digest, usual))


def known(store: Store, scope: str) -> set[str]:
    return set((store.scopes.state(scope, STATE) or b"").decode().split())


def without(boilerplate: Collection[str], task: str) -> str:
    if not boilerplate or len(task) <= _MIN_CHARS:
        return task
    parts = sentences(task)
    rest = [part for part in parts if digest(part) not in boilerplate]
    return " ".join(rest) if 0 < len(rest) < len(parts) else task


def strip_known(store: Store, scope: str, task: str) -> str:
    """Returns the task without the scope's boilerplate. A short or one-sentence task skips the store lookup."""
    may_have_one = len(task) > _MIN_CHARS and _MAY_BREAK.search(task[:_MAX_TASK_CHARS].rstrip()[:-1])
    return without(known(store, scope), task) if may_have_one else task
