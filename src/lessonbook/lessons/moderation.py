"""A person's actions on one lesson: approving, pinning, retiring and editing it.

Each takes the `version` that the person saw, and is refused if the lesson has since changed in a way that they could
see. New evidence is no such change.
"""

from itertools import pairwise
from typing import Any, Literal

from lessonbook.errors import RefusedError, UsageError
from lessonbook.lessons.curator import Curator
from lessonbook.records import LIVE, Change, LearningPoint
from lessonbook.store import Store

Decision = Literal["approve", "reject", "pin", "unpin", "retire", "restore"]
_DONE = {
    "approve": "approved",
    "reject": "rejected",
    "pin": "pinned",
    "unpin": "unpinned",
    "retire": "retired",
    "restore": "restored",
    "edit": "edited",
}


def as_reviewed(point: LearningPoint, review: bool) -> LearningPoint:
    """Under review, a lesson that another process made live without approval is pending."""
    is_waiting = review and point.status in LIVE and not point.approved
    return point.model_copy(update={"status": "pending"}) if is_waiting else point


def decide(
    store: Store, curator: Curator, scope: str, id: str, decision: Decision, by: str, version: int | None
) -> LearningPoint:
    with store.write(scope):
        point, history = store.lessons.get(scope, id), store.lessons.history(scope, id)
        unseen = _unseen(history, version)
        if [(change.by, change.reason) for change in unseen] == [(by, decision)]:
            return point  # The same request again, as from a double click or a retry.
        _refuse(unseen)
        return curator.change(scope, id, by=by, reason=decision, **_decided(point, history, decision))


def edit(
    store: Store, curator: Curator, scope: str, id: str, fields: dict[str, str], by: str, version: int | None
) -> LearningPoint:
    with store.write(scope):
        point = store.lessons.get(scope, id)
        if not (changes := edits(as_reviewed(point, curator.review), fields)):
            return point
        _refuse(_unseen(store.lessons.history(scope, id), version))
        return curator.change(scope, id, by=by, reason="edit", **changes)


def edits(point: LearningPoint, fields: dict[str, str]) -> dict[str, Any]:
    """Returns all that changes when a person gives a lesson this text, context or check."""
    changes: dict[str, Any] = {name: value for name, value in fields.items() if value != getattr(point, name)}
    if not changes:
        return {}
    if "context" in changes and point.origin not in ("person", "agent"):
        # The tasks that it was learned from would go on matching, whatever the context said.
        is_given = bool(changes["context"].strip())
        changes |= {"context_only": is_given, "backtest": None}
    if changes.get("context", "").strip():
        changes["standing"] = False
    if "check" in changes:
        changes["backtest"] = None
    is_unproven = "lesson" in changes and point.status == "proven"  # The proof was of the old text.
    # Reflection leaves what a person wrote as it is. Writing it is not yet a decision to show it.
    return changes | {
        "approved": True,
        "held": point.status not in LIVE,
        "status": "trial" if is_unproven else point.status,
    }


def _decided(point: LearningPoint, history: list[Change], decision: Decision) -> dict[str, Any]:
    """Returns the fields that a decision sets."""
    if decision in ("reject", "retire"):
        return {"status": "retired", "superseded": False}
    if decision == "unpin" and point.status != "pinned":
        raise UsageError(f"The lesson {point.id} is not pinned: its status is {point.status}.")
    if point.status == "retired":
        before, since = _retirement(history)
        if decision != "restore" and (by_hand := [one for one in since if one.reason in ("reject", "retire")]):
            raise RefusedError(f"{_told(by_hand[-1])} Nothing was changed. Restore it first.")
        if decision == "restore" and (before == "pending" or any(one.reason == "reject" for one in since)):
            return {"status": "pending", "held": True}
    elif decision == "restore":
        return {}
    live = point.status if point.status in LIVE and decision != "unpin" else "trial"
    return {"status": "pinned" if decision == "pin" else live, "approved": True, "held": False}


def _retirement(history: list[Change]) -> tuple[str, list[Change]]:
    """Returns the status that a retired lesson had before, and its versions since."""
    for index in reversed(range(len(history))):
        if (status := history[index].point.status) != "retired":
            return status, history[index + 1 :]
    return "pending", history


def _unseen(history: list[Change], version: int | None) -> list[Change]:
    """Returns the changes after this version that a reviewer would have wanted to see."""
    if version is None:
        return []
    since = [change for change in history if change.point.version >= version]
    if not since or since[0].point.version != version:
        raise RefusedError(f"The lesson has no version {version}. Nothing was changed. Open it again.")
    return [new for old, new in pairwise(since) if new.reason in _DONE or _visible(old.point) != _visible(new.point)]


def _visible(point: LearningPoint) -> object:
    status = "trial" if point.status == "proven" else point.status
    return point.lesson, point.context, point.check, point.standing, point.hint_only, point.repositories, status


def _refuse(unseen: list[Change]) -> None:
    if unseen:
        told = " ".join(map(_told, unseen[-3:]))
        raise RefusedError(f"The lesson changed after you opened it, so nothing was done. {told}")


def _told(change: Change) -> str:
    when = f"{change.timestamp:%Y-%m-%d %H:%M} UTC"
    if change.reason in _DONE:
        return f"It was {_DONE[change.reason]} by {change.by} at {when}."
    return f"It was changed by {change.by} at {when} ({change.reason})."
