"""Caps the number of learned lessons in a scope. Those that a person or a trial has ruled on are never touched."""

from lessonbook.lessons.curator import Curator
from lessonbook.lessons.scrubbing import LEARNED_ORIGINS
from lessonbook.store import Store

MAX_PER_STATUS = 500
"""The cap on learned lessons, separately for pending, on trial, and superseded or merged."""


def prune(store: Store, curator: Curator, scope: str) -> None:
    """Removes the excess, least supported and then oldest first. One on trial is retired, so it can be restored."""
    for status in ("pending", "trial", "retired"):
        if store.lessons.count(scope, status, LEARNED_ORIGINS) <= MAX_PER_STATUS:
            continue
        with store.write(scope) as conn:
            points = [point for origin in LEARNED_ORIGINS for point in store.lessons.written_by(scope, origin)]
            points = [point for point in points if point.status == status and not point.approved]
            if status == "retired":
                points = [point for point in points if point.superseded or point.merged_into]
            points.sort(key=lambda point: (point.groups, point.timestamp))
            # Prune to 90% of the cap, since every process reloads the scope's lessons after an erasure.
            for point in points[: len(points) - MAX_PER_STATUS * 9 // 10] if len(points) > MAX_PER_STATUS else []:
                if status == "trial":
                    curator.retire(
                        scope,
                        point.id,
                        by="counting",
                        reason=f"superseded: {MAX_PER_STATUS} others are on trial",
                        superseded=True,
                    )
                else:
                    store.lessons.erase(conn, scope, point.id)
