"""Returns a scope's lessons to how they stood at an earlier time: first the plan, then the change."""

from datetime import datetime
from operator import itemgetter

import orjson

from lessonbook.errors import RefusedError
from lessonbook.records import Change, LearningPoint, Moment, Record, digest, now
from lessonbook.store import Store
from lessonbook.store.queries import LessonJson, Queries

Changes = list[tuple[LessonJson, LessonJson]]
"""Pairs of a lesson now and after a rollback."""
_REASON = "roll back to "
_DECIDED = (
    "lesson",
    "context",
    "context_only",
    "check",
    "standing",
    "hint_only",
    "repositories",
    "category",
    "applicability",
    "status",
    "approved",
)
"""A lesson is rolled back if one of these differs. Its evidence and confidence stay, since the runs do."""
_DEPENDENT = ("backtest", "held", "replaces", "superseded", "merged_into")
"""These only make sense beside the others, and go back with them."""
_DEFAULTS = LearningPoint(lesson="none").model_dump(mode="json")
"""For the fields that versions from older releases lack."""


class RollbackPlan(Record):
    """What a rollback would do.

    Attributes:
        to: The time to return to.
        changes: Each lesson that would change, as it is now and as it would be.
        digest: Identifies these changes. A rollback that is given it makes exactly them, or none.
    """

    to: Moment
    changes: list[tuple[LearningPoint, LearningPoint]]
    digest: str


def changes_for(store: Store, scope: str, to: datetime) -> Changes:
    """Returns the changes that reset lessons to their wording and status at `to`, and retire later ones."""
    changes, decided, lost = [], itemgetter(*_DECIDED), _lost_their_trial(store, scope)
    for stored, past in Queries(store).changed_after(scope, to):
        point, then = _DEFAULTS | stored, _DEFAULTS | stored | {"status": "retired"}
        then |= {name: past.get(name, _DEFAULTS[name]) for name in (*_DECIDED, *_DEPENDENT)} if past else {}
        if then["status"] == "proven" and (point["id"] in lost or point["lesson"] != then["lesson"]):
            then["status"] = "trial"  # Its trial starts afresh.
        if decided(then) != decided(point):
            changes.append((point, then))
    return changes


def digest_of(changes: Changes) -> str:
    decided = itemgetter("id", *_DECIDED)
    return digest(orjson.dumps([(decided(point), decided(then)) for point, then in changes]))


def plan(store: Store, scope: str, to: datetime) -> RollbackPlan:
    changes = changes_for(store, scope, to)
    return RollbackPlan.model_validate({"to": to, "changes": changes, "digest": digest_of(changes)})


def roll_back(store: Store, scope: str, to: datetime, by: str, seen: str | None) -> list[LearningPoint]:
    """`seen` is the digest of the plan that the person saw. The changes share one time, and so are undone as one."""
    reason = _REASON + to.isoformat(timespec="seconds")
    with store.write(scope) as conn:
        changes, lost, at = changes_for(store, scope, to), _lost_their_trial(store, scope), now()
        if seen not in (None, digest_of(changes)):
            raise RefusedError("The lessons changed after the preview, so nothing was rolled back.")
        return [
            store.lessons.save(
                conn,
                scope,
                LearningPoint(**then),
                by=by,
                reason=reason,
                same_trial=point["lesson"] == then["lesson"] and point["id"] not in lost,
                at=at,
            )
            for point, then in changes
        ]


def is_rollback(change: Change) -> bool:
    return change.reason.startswith(_REASON)


def just_before(change: Change) -> datetime:
    """The time to roll back to in order to undo this change, and those after it."""
    return change.timestamp - datetime.resolution


def _lost_their_trial(store: Store, scope: str) -> set[str]:
    """The lessons that their trial retired. If they resumed it, it would retire them again."""
    return {change.point.id for change in store.lessons.latest_changes(scope, "retired") if change.by == "trial"}
