"""A person's actions on lessons: approving, pinning, retiring, editing and rolling back."""

from datetime import datetime
from typing import Any, Literal

from lessonbook.errors import UsageError
from lessonbook.lessons.curator import Curator
from lessonbook.records import LIVE, LearningPoint
from lessonbook.store import Store
from lessonbook.store.queries import LessonJson, Queries

Decision = Literal["approve", "reject", "pin", "unpin", "retire", "restore"]
Plan = list[tuple[LessonJson, LessonJson]]
"""The changes of a rollback, as pairs of a lesson now and after it."""
_ROLLED_BACK_FIELDS = (
    "lesson",
    "context",
    "check",
    "standing",
    "category",
    "applicability",
    "confidence",
    "status",
    "approved",
)


def decide(store: Store, curator: Curator, scope: str, id: str, decision: Decision, by: str) -> LearningPoint:
    with store.write(scope):
        point = store.lessons.get(scope, id)
        if decision == "unpin" and point.status != "pinned":
            raise UsageError(f"The lesson {id} is not pinned: its status is {point.status}.")
        fields: dict[str, Any] = {"status": "retired"}
        if decision not in ("reject", "retire"):
            live = point.status if point.status in LIVE and decision != "unpin" else "trial"
            fields = {"status": "pinned" if decision == "pin" else live, "approved": True}
        return curator.change(scope, id, by=by, reason=decision, **fields)


def edit(store: Store, curator: Curator, scope: str, id: str, fields: dict[str, Any], by: str) -> LearningPoint:
    LearningPoint.from_dict({"lesson": "unchanged"} | fields)  # Validates the fields before the transaction.
    with store.write(scope):
        point = store.lessons.get(scope, id)
        reworded = fields.get("lesson", point.lesson) != point.lesson
        status = "trial" if reworded and point.status == "proven" else point.status  # The proof was of the old text.
        approved = point.approved or reworded
        if fields.get("check", point.check) != point.check:  # Reflection leaves a person's check as it is.
            approved, fields = True, fields | {"backtest": None}
        return curator.change(scope, id, by=by, reason="edit", status=status, approved=approved, **fields)


def plan_roll_back(store: Store, scope: str, to: datetime) -> Plan:
    """Returns the changes that reset lessons to their wording and status at `to`, and retire later ones."""
    plan = []
    for point, past in Queries(store).changed_after(scope, to):
        then = point | ({name: past[name] for name in _ROLLED_BACK_FIELDS} if past else {"status": "retired"})
        if then["status"] == "proven" and (point["status"] == "retired" or point["lesson"] != then["lesson"]):
            then["status"] = "trial"  # Its trial starts afresh.
        if then != point:
            plan.append((point, then))
    return plan


def roll_back(store: Store, scope: str, to: datetime, by: str) -> list[LearningPoint]:
    reason = f"roll back to {to.isoformat(timespec='seconds')}"
    with store.write(scope) as conn:
        plan = plan_roll_back(store, scope, to)
        return [store.lessons.save(conn, scope, LearningPoint(**then), by=by, reason=reason) for _, then in plan]
