"""Erases runs together with what was derived from them."""

import sqlalchemy as sa

from lessonbook.errors import NotFoundError, StoreError
from lessonbook.recall.boilerplate import sentences
from lessonbook.records import MIN_GROUPS, LearningPoint
from lessonbook.reflection.counting import conclusions
from lessonbook.reflection.counting.stored_counts import uncount
from lessonbook.store import Store
from lessonbook.store.backlog import BacklogStore
from lessonbook.store.runs import unaliased
from lessonbook.trials import Trials


def forget_scope(store: Store, scope: str) -> int:
    with store.write(scope) as conn:
        count = store.scopes.erase(conn, scope)
    store.scrub()
    return count


def forget_run(store: Store, trials: Trials, scope: str, id: str) -> int:
    with store.write(scope) as conn:
        ids = store.runs.with_aliases(scope, id)
        if not ids:
            raise NotFoundError(f"The scope {scope!r} has no run {id!r}.")
        conclusions.erase(store, conn, scope)
        store.scopes.renew_forget_marker(conn, scope)
        for seq, name in ids.items():
            lessons = store.lessons.supported_by(seq)
            task = _task(store, scope, name)
            trials.remove(conn, scope, seq)
            uncount(store, conn, scope, seq)
            BacklogStore(store).withdraw(conn, seq, lessons)
            store.runs.delete(conn, seq)
            store.reflections.erase_citing(conn, scope, name)
            for lesson in lessons:
                _remove_evidence(store, conn, scope, store.lessons.get(scope, lesson), name, task)
    store.scrub()
    return len(ids)


def _task(store: Store, scope: str, id: str) -> str:
    """Returns the run's task, or "" if the run is trimmed or damaged."""
    try:
        stored = store.runs.find(scope, id)
    except StoreError:
        return ""
    return stored.run.task if stored else ""


def _comes_from(task: str, example: str) -> bool:
    return all(part in task for part in sentences(example))


def _remove_evidence(store: Store, conn: sa.Connection, scope: str, point: LearningPoint, id: str, task: str) -> None:
    """Removes a run from a lesson's evidence, and erases the lesson if it quotes the run or has too little left."""
    groups = store.lessons.count_groups(scope, point.id)
    min_groups = 1 if point.origin == "practice" else MIN_GROUPS
    is_quoted = point.origin == "practice" and bool(task) and task[:40] in point.lesson
    if is_quoted or (groups < min_groups and not point.approved and point.origin != "person"):
        store.lessons.erase(conn, scope, point.id)
        store.reflections.erase_citing(conn, scope, point.id)
        return
    # An anonymized worked example cannot be traced to its run, so it is dropped, and a later reflection picks another.
    from_another = point.origin == "person" or (
        point.origin == "practice" and point.worked and point.worked.task != task
    )
    examples = [example for example in point.examples if not _comes_from(task, example)]
    if not task and point.origin != "person":
        # The forgotten task is unknown, so keep only the examples that another cited run accounts for.
        others = {_task(store, scope, cited) for cited in point.evidence}
        examples = [example for example in examples if any(_comes_from(other, example) for other in others)]
    fields = {
        "examples": examples,
        "evidence": [cited for cited in point.evidence if cited not in (id, unaliased(id))],
        "worked": point.worked if from_another else None,
        "groups": max(groups, point.groups - 1),
    }
    store.lessons.save(conn, scope, point.model_copy(update=fields), by="forget", reason="a run was forgotten")
