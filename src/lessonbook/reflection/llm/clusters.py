"""Clusters failed runs by how they ended. Most raise no error, and are clustered by their last action.

The key of a run's cluster is stored as `BacklogEntry.kind`.
"""

import re

from lessonbook.records import Experience, Step, digest
from lessonbook.store import StoredRun
from lessonbook.store.backlog import PASSED, UNKNOWN, BacklogEntry
from lessonbook.text.actions import changes_things
from lessonbook.text.injection import strip_lessons
from lessonbook.text.signatures import last_unrecovered_failure, signature
from lessonbook.text.words import words

_PLEASANTRIES = frozenset(
    words(
        """amazing appreciate awesome bad brilliant cheers cool correct day done excellent fantastic fine good great
        helpful hurry job looks lot love lovely much nice ok okay perfect quick really right rush super take thank
        thanks thx time useless well wonderful work worries wrong yes"""
    )
)
_CHINESE_PLEASANTRIES = re.compile("非常|[很太真挺]?[好棒]|不错|[谢感多]谢|不着?急|没问题|辛苦|满意|完美|慢慢来")


def backlog_entry(stored: StoredRun) -> BacklogEntry:
    run = stored.run
    failed = run.success is False
    notes = len(informative_notes(run))
    if failed or notes:
        kind = digest(f"{bool(notes)} {ending(run) if failed else None}")
    else:
        kind = PASSED if run.success else UNKNOWN
    return BacklogEntry(stored.seq, stored.change, run.group_key, kind, failed, notes, waiting=kind != PASSED)


def ending(run: Experience) -> str:
    """Returns the exception, the unrecovered error, or else the last tool that changed something."""
    if run.error:
        return f"raised {signature(Step(tool='', error=run.error))}"
    failure = last_unrecovered_failure(run)
    for step in reversed(run.steps):
        # By tool, not by command: a shell has too many commands for each to be a cluster.
        if step is failure:
            return f"{step.tool}: {signature(step)}"
        if changes_things(step):
            return step.tool
    return ""


def informative_notes(run: Experience) -> list[str]:
    """The notes that say more than "great" or "no rush"."""
    notes = [strip_lessons(note) for note in run.notes]
    return [note for note in notes if len(set(words(_CHINESE_PLEASANTRIES.sub(" ", note[:1000]))) - _PLEASANTRIES) > 1]


def subject_of(run: Experience) -> str:
    """Returns what the user asked for: the task and the next few user turns, which reveal it bit by bit."""
    asked = [run.task, *(turn.text for turn in run.turns if turn.role == "user")]
    return " ".join(text[:400] for text in asked[:4])[:600]
