"""The sentences that an application wraps around every task. Left in, they would make all tasks look alike."""

import re
from collections import Counter
from collections.abc import Collection

from lessonbook.records import MIN_GROUPS, digest
from lessonbook.store import Store
from lessonbook.text.sentences import AFTER_COLON, split_sentences
from lessonbook.text.words import words

STATE = "preamble"
_MAY_BREAK = re.compile(r"[.!?:。！？：\n]")
_SHORTEST = 40
_READ = 20_000


def sentences(task: str) -> list[str]:
    return split_sentences(task[:_READ], AFTER_COLON)


def find(tasks: Collection[str]) -> set[str]:
    """Digests of the sentences that nearly all of these different tasks have, if the rest is of several kinds."""
    split = [sentences(task) for task in tasks]
    counts = Counter(sentence for parts in split for sentence in set(parts))
    usual = {sentence for sentence, count in counts.items() if count >= max(MIN_GROUPS, 0.9 * len(split))}
    if sum(map(len, usual)) < _SHORTEST:
        return set()
    rests = [set(words(" ".join(part for part in parts if part not in usual)[:2000])) for parts in split]
    shared = Counter(word for rest in rests for word in rest)
    # Tasks that differ only in their details are one kind, and what they share says which.
    is_template = max(shared.values(), default=0) >= 0.9 * len(rests) or sum(map(len, rests)) < 1.5 * len(rests)
    return set() if is_template else set(map(digest, usual))


def known(store: Store, scope: str) -> set[str]:
    return set((store.scopes.state(scope, STATE) or b"").decode().split())


def without(preamble: Collection[str], task: str) -> str:
    if not preamble or len(task) <= _SHORTEST:
        return task
    parts = sentences(task)
    rest = [part for part in parts if digest(part) not in preamble]
    return " ".join(rest) if 0 < len(rest) < len(parts) else task


def strip_known(store: Store, scope: str, task: str) -> str:
    """The task without the scope's preamble. A short one or a single sentence is spared the look at the store."""
    may_have_one = len(task) > _SHORTEST and _MAY_BREAK.search(task[:_READ].rstrip()[:-1])
    return without(known(store, scope), task) if may_have_one else task
