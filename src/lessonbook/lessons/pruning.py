"""Keeps a scope from gathering lessons without end. What a person or a trial has ruled on is never touched."""

from lessonbook.lessons.curator import Curator
from lessonbook.store import Store

MOST = 500
"""Learned lessons of each kind: waiting, on trial, and superseded."""
_LEARNED = ("counting", "model", "feedback")


def prune(store: Store, curator: Curator, scope: str) -> None:
    """The least supported go first, and of those the oldest. One on trial is retired, and so can be restored."""
    for status in ("pending", "trial", "retired"):
        if store.lessons.count(scope, status, _LEARNED) <= MOST:
            continue
        with store.write(scope) as conn:
            points = [point for origin in _LEARNED for point in store.lessons.written_by(scope, origin)]
            points = [point for point in points if point.status == status and not point.approved]
            if status == "retired":
                points = [point for point in points if point.superseded or point.merged_into]
            points.sort(key=lambda point: (point.groups, point.timestamp))
            # A tenth more than need be, since every process reloads the scope's lessons after an erasure.
            for point in points[: len(points) - MOST * 9 // 10] if len(points) > MOST else []:
                if status == "trial":
                    curator.retire(
                        scope,
                        point.id,
                        by="counting",
                        reason=f"superseded: {MOST} others are on trial",
                        superseded=True,
                    )
                else:
                    store.lessons.erase(conn, scope, point.id)
