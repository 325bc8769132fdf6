"""Takes people's values out of stored lessons, and out of every earlier version of them."""

import re
from collections.abc import Callable

import sqlalchemy as sa

from lessonbook.privacy import Provenance
from lessonbook.records import LIVE, LearningPoint
from lessonbook.store import Store
from lessonbook.store.migrations import UNVETTED
from lessonbook.text.signatures import is_interruption

LEARNED_ORIGINS = ("counting", "model", "feedback")
"""Practice tasks are the developer's own."""
SAMPLED_RUNS = 100
_QUOTE = re.compile(r'"[^"]*"|“[^”]*”')


def provenance_for(store: Store, scope: str, id: str) -> Provenance:
    """Over the runs that support a lesson, and the latest others."""
    numbers = [seq for seq, _ in store.lessons.supporters(scope, id, SAMPLED_RUNS)]
    runs = [*store.runs.numbered(scope, numbers), *store.runs.latest(scope, SAMPLED_RUNS)]
    return Provenance({stored.seq: stored.run for stored in runs}.values())


def scrub(store: Store, conn: sa.Connection, scope: str, id: str, clean: Callable[[str], str]) -> bool:
    """Rewrites the lesson's texts in place. Returns whether its current wording changed."""

    def cleaned(point: LearningPoint) -> LearningPoint:
        texts = {"lesson": clean(point.lesson), "context": clean(point.context)}
        return point.model_copy(update=texts | {"targets": list(dict.fromkeys(map(clean, point.targets)))})

    old = store.lessons.get(scope, id)
    if store.lessons.rewrite(conn, scope, id, cleaned):
        store.reflections.erase_citing(conn, scope, id)
    return clean(old.lesson) != old.lesson


def vet_old_lessons(store: Store, scope: str) -> None:
    """Once after a book has left format 1, holds its learned lessons to today's rules on what may be quoted."""
    if not store.scopes.state(scope, UNVETTED):
        return
    for point in store.lessons.all(scope):
        if point.origin in LEARNED_ORIGINS:
            _vet(store, scope, point.id, provenance_for(store, scope, point.id))
    with store.write(scope) as conn:
        store.scopes.save_state(conn, scope, UNVETTED, b"")
    store.scrub()


def _vet(store: Store, scope: str, id: str, provenance: Provenance) -> None:
    def clean(text: str) -> str:
        return _QUOTE.sub(lambda quote: provenance.without_doubts(quote[0]), provenance.without_values(text))

    with store.write(scope) as conn:
        if (point := store.lessons.find(scope, id)) is None:
            return
        # Counting picks another example.
        store.lessons.rewrite(conn, scope, id, lambda version: version.model_copy(update={"worked": None}))
        has_gaps = not point.approved and scrub(store, conn, scope, id, clean)
        is_chatter = point.category == "feedback"  # A note, taken as written.
        is_doubtful = has_gaps or is_chatter or (point.origin != "counting" and provenance.has_doubts(point.lesson))
        fields: dict[str, object] = {}
        if is_doubtful and point.status in LIVE and point.status != "pinned" and not point.approved:
            fields |= {"status": "pending", "held": point.held or is_chatter}
        reason = "it could hold somebody's values"
        if any(map(is_interruption, point.targets)) and point.status != "pinned" and not point.approved:
            fields, reason = {"status": "retired"}, "it took a declined or paused call for a failure"
        if fields:
            new = store.lessons.get(scope, id).model_copy(update=fields)
            store.lessons.save(conn, scope, new, by="counting", reason=reason)
