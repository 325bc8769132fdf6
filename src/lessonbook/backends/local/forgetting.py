"""Erases runs together with what was derived from them."""

import re

import sqlalchemy as sa

from lessonbook.errors import NotFoundError, StoreError
from lessonbook.lessons.scrubbing import LEARNED_ORIGINS, SAMPLED_RUNS, scrub
from lessonbook.privacy import Provenance
from lessonbook.privacy.tokens import Token, masked, terms, tokens
from lessonbook.recall.boilerplate import sentences
from lessonbook.records import MIN_GROUPS, Experience, LearningPoint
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
        if not (ids := store.runs.with_aliases(scope, id) or _of_conversation(store, scope, id)):
            raise NotFoundError(f"The scope {scope!r} has no run {id!r}.")
        _forget(store, trials, conn, scope, ids)
    store.scrub()
    return len(ids)


def _of_conversation(store: Store, scope: str, name: str) -> dict[int, str]:
    id = store.conversations.named(scope, name)
    return store.runs.with_aliases(scope, id) if id else {}


def forget_user(store: Store, trials: Trials, scope: str, user: str) -> int:
    with store.write(scope) as conn:
        if not (ids := store.runs.of_user(scope, user) | store.conversations.of_user(scope, user)):
            raise NotFoundError(f"The scope {scope!r} has no run that was recorded with that user.")
        _forget(store, trials, conn, scope, ids)
    store.scrub()
    return len(ids)


def _forget(store: Store, trials: Trials, conn: sa.Connection, scope: str, ids: dict[int, str]) -> None:
    conclusions.erase(store, conn, scope)
    store.scopes.renew_forget_marker(conn, scope)
    store.conversations.erase(conn, scope, list(ids.values()))
    before = {point.id: point for point in store.lessons.all(scope)}
    runs, supported = [], set()
    for seq, name in ids.items():
        lessons, run = store.lessons.supported_by(seq), _run(store, scope, name)
        runs += [run] if run else []
        supported.update(lessons)
        trials.remove(conn, scope, seq)
        uncount(store, conn, scope, seq)
        BacklogStore(store).withdraw(conn, seq, lessons)
        store.runs.delete(conn, seq)
        store.reflections.erase_citing(conn, scope, name)
        for lesson in lessons:
            _remove_evidence(store, conn, scope, store.lessons.get(scope, lesson), name, run.request if run else "")
    _remove_words(store, conn, scope, runs, supported)
    # Other conversations keep what they were sent. A copy of what has just been erased from a lesson must go.
    after = {point.id: (point.lesson, point.worked) for point in store.lessons.all(scope)}
    if changed := {id for id, point in before.items() if after.get(id) != (point.lesson, point.worked)}:
        store.conversations.erase_additions(conn, scope, lambda one: any(p.id in changed for p in one.lessons))


def _remove_words(store: Store, conn: sa.Connection, scope: str, runs: list[Experience], supported: set[str]) -> None:
    """Takes what only these runs had out of all that is left, such as a lesson that other runs still support."""
    numbers = {seq for id in supported for seq, _ in store.lessons.supporters(scope, id, MIN_GROUPS)}
    ids = [one.id for one in store.runs.summaries(scope, limit=SAMPLED_RUNS)]
    others = [run for id in ids if (run := _run(store, scope, id))]
    others += [stored.run for stored in store.runs.numbered(scope, numbers) if stored.run.id not in ids]
    provenance = Provenance([*runs, *others])
    theirs = frozenset[str]().union(*(one.foreign | one.chosen for one in map(provenance.sources, runs)))
    theirs = theirs.difference(*(provenance.sources(run).everything for run in others))

    def is_theirs(token: Token) -> bool:
        return theirs.issuperset(token.terms) and not provenance.is_named(token)

    def without_values(text: str) -> str:
        return masked(text, lambda token: not (is_theirs(token) and provenance.is_private(token)))

    def without_words(text: str) -> str:
        return masked(text, lambda token: not is_theirs(token))

    for point in store.lessons.all(scope):
        if point.origin in LEARNED_ORIGINS and (point.id in supported or not theirs.isdisjoint(terms(point.lesson))):
            # A model may have copied any word of a run that it read. Counting's own words are not from the runs.
            may_have_copied = point.id in supported and point.origin != "counting" and not point.approved
            clean = without_words if may_have_copied else without_values
            is_in_check = any(map(is_theirs, tokens(" ".join(_quoted_in(point.check)))))
            if (scrub(store, conn, scope, point.id, clean) or is_in_check) and not point.approved:
                store.lessons.erase(conn, scope, point.id)
    if BacklogStore(store).has_remarks(scope):
        from lessonbook.reflection.llm import scrub_remarks

        scrub_remarks(store, conn, scope, without_words)
    said = "\n".join(one.typed + "\n" + one.error_text for one in map(provenance.sources, runs))
    values = {token.text for token in tokens(said) if is_theirs(token) and provenance.is_private(token)}
    store.reflections.erase_having(conn, scope, {value for value in values if len(value) > 3})


def _quoted_in(check: str) -> list[str]:
    """The values that a check compares with. A pattern is none."""
    return re.findall(r'"((?:[^"\\]|\\.)*)"', re.sub(r'matches\("(?:[^"\\]|\\.)*"\)', "", check))


def _run(store: Store, scope: str, id: str) -> Experience | None:
    """None if the run is trimmed or damaged."""
    try:
        stored = store.runs.find(scope, id)
    except StoreError:
        return None
    return stored.run if stored else None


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
    # A worked example with stand-ins cannot be traced to its run, so it is dropped. A reflection picks another.
    from_another = point.origin == "person" or (
        point.origin == "practice" and point.worked and point.worked.task != task
    )
    examples = [example for example in point.examples if not _comes_from(task, example)]
    if not task and point.origin != "person":
        # The forgotten task is unknown, so keep only the examples that another cited run accounts for.
        others = {run.request for cited in point.evidence if (run := _run(store, scope, cited))}
        examples = [example for example in examples if any(_comes_from(other, example) for other in others)]
    fields = {
        "examples": examples,
        "evidence": [cited for cited in point.evidence if cited not in (id, unaliased(id))],
        "worked": point.worked if from_another else None,
        "groups": max(groups, point.groups - 1),
    }
    store.lessons.save(conn, scope, point.model_copy(update=fields), by="forget", reason="a run was forgotten")
