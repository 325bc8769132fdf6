"""Guesses from an action's name whether it only looks something up, or does nothing at all."""

import re
from functools import lru_cache

from lessonbook.records import Step
from lessonbook.text.signatures import action
from lessonbook.text.words import all_words

_READ_ONLY_VERBS = frozenset(
    all_words(
        """calculate cat check count describe echo explain fetch find get glob grep head inspect list load look
        lookup ls pragma pwd query read retrieve rg search select show stat tail think view wc
        查询 查看 获取 搜索 读取"""
    )
)
_IDLE = re.compile(r"(?i)(?:^|:)(?:think\w*|thought|sleep|pause|log|print|echo|note|reflect|reason|todo\w*)$")


@lru_cache(maxsize=1024)
def is_idle(named: str) -> bool:
    """Whether an action, by its name, neither changes nor looks up anything."""
    return bool(_IDLE.search(named))


def changes_things(step: Step) -> bool:
    """Guesses from the action's name whether it changes state."""
    return not is_read_only(action(step))


@lru_cache(maxsize=4096)
def is_read_only(named: str) -> bool:
    return not _READ_ONLY_VERBS.isdisjoint(all_words(named.rpartition(":")[2].rpartition("__")[2])[:2])
