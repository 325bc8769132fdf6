"""Sorts runs into kinds of failure, by how they ended. Most failures raise no error, so those have kinds too."""

import re
from functools import lru_cache

from lessonbook.records import Experience, Step, digest
from lessonbook.store import StoredRun
from lessonbook.store.backlog import PASSED, UNKNOWN, BacklogEntry
from lessonbook.text.injection import strip_lessons
from lessonbook.text.signatures import action, last_unrecovered_failure, signature
from lessonbook.text.words import all_words, words

_LOOKING = frozenset(
    all_words(
        """calculate cat check count describe echo explain fetch find get glob grep head inspect list load look
        lookup ls pragma pwd query read retrieve rg search select show stat tail think view wc
        查询 查看 获取 搜索 读取"""
    )
)
_PLEASANTRIES = frozenset(
    words(
        """amazing appreciate awesome bad brilliant cheers cool correct day done excellent fantastic fine good great
        helpful hurry job looks lot love lovely much nice ok okay perfect quick really right rush super take thank
        thanks thx time useless well wonderful work worries wrong yes"""
    )
)
_CHINESE_PLEASANTRIES = re.compile("非常|[很太真挺]?[好棒]|不错|[谢感多]谢|不着?急|没问题|辛苦|满意|完美|慢慢来")


def file_run(stored: StoredRun) -> BacklogEntry:
    run = stored.run
    failed = run.success is False
    notes = len(telling_notes(run))
    if failed or notes:
        kind = digest(f"{bool(notes)} {ending(run) if failed else None}")
    else:
        kind = PASSED if run.success else UNKNOWN
    return BacklogEntry(stored.seq, stored.change, run.group_key, kind, failed, notes, waiting=kind != PASSED)


def ending(run: Experience) -> str:
    """The exception or the error that the run never got past, or else the last thing that it changed."""
    if run.error:
        return f"raised {signature(Step(tool='', error=run.error))}"
    failure = last_unrecovered_failure(run)
    for step in reversed(run.steps):
        # By tool, not by command: a shell has too many commands for each to be a kind.
        if step is failure:
            return f"{step.tool}: {signature(step)}"
        if changes_things(step):
            return step.tool
    return ""


def changes_things(step: Step) -> bool:
    """A guess from the action's name. A wrong one only makes a kind wider or narrower."""
    return not _only_looks(action(step).rpartition(":")[2])


@lru_cache(maxsize=4096)
def _only_looks(name: str) -> bool:
    return not _LOOKING.isdisjoint(all_words(name.rpartition("__")[2])[:2])


def telling_notes(run: Experience) -> list[str]:
    """The notes that say more than "great" or "no rush"."""
    notes = [strip_lessons(note) for note in run.notes]
    return [note for note in notes if len(set(words(_CHINESE_PLEASANTRIES.sub(" ", note[:1000]))) - _PLEASANTRIES) > 1]


def subject_of(run: Experience) -> str:
    """What the run is about: what the user asked for, which a conversation reveals bit by bit."""
    asked = [run.task, *(turn.text for turn in run.turns if turn.role == "user")]
    return " ".join(text[:400] for text in asked[:4])[:600]
