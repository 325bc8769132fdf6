"""Adds, merges, changes and retires lessons, one at a time. Each change is stored as a new version."""

from collections.abc import Callable, Collection, Sequence
from copy import copy
from datetime import timedelta
from functools import partial
from typing import Any, Self

import sqlalchemy as sa

from lessonbook.lessons.borrowing import Samples, borrowed_words
from lessonbook.lessons.scrubbing import SAMPLED_RUNS
from lessonbook.recall import boilerplate
from lessonbook.recall.retriever import Retriever
from lessonbook.records import LIVE, MIN_GROUPS, LearningPoint, Status, now
from lessonbook.store import Store, StoredRun
from lessonbook.text.guards import lifts_guard

MAX_CITED_RUNS = 40
"""The maximum number of example tasks, and of run ids, kept with a lesson."""
MAX_EXAMPLE_CHARS = 400
MIN_CORRECTED_SIMILARITY = 0.75
_WORDED_ANEW = ("model", "feedback", "practice")
"""The origins whose drafts have no stable id, so that a corrected wording could come back as a new lesson."""


class Curator:
    def __init__(self, store: Store, retriever: Retriever, *, review: bool, threshold: float) -> None:
        self._store = store
        self._retriever = retriever
        self.review = review
        self.threshold = threshold
        self._samples: Samples | None = None

    def sharing(self, samples: Samples) -> Self:
        """Returns a curator for one reflection, which judges many lessons against the same runs."""
        curator = copy(self)
        curator._samples = samples
        return curator

    def offer(
        self,
        scope: str,
        draft: LearningPoint,
        support: Sequence[StoredRun] = (),
        *,
        trusted: bool = False,
        by: str = "",
    ) -> LearningPoint | None:
        """Adds a lesson, or adds the evidence to a stored one with the draft's id or the same meaning.

        `support` is the runs that it rests on. A `trusted` draft is the developer's own, and needs none. The lessons
        that it `replaces` are retired once it is live. Returns None if its confidence is too low, or if a supporting
        run has been forgotten.
        """
        while True:
            # Comparing may load a model, so it is done outside the transaction, and redone if lessons changed.
            revision = self._store.lessons.revision(scope)
            existing = self._find_existing(scope, draft)
            with self._store.write(scope) as conn:
                if self._store.lessons.revision(scope)[1] == revision[1]:
                    numbers = {stored.seq for stored in support}
                    if numbers and numbers - self._store.runs.existing(numbers):
                        return None  # A run was forgotten meanwhile, and the draft may hold something of it.
                    if existing:
                        return self._corroborate(conn, scope, existing, draft, support, trusted, by or draft.origin)
                    return self._add(conn, scope, draft, support, trusted, by or draft.origin)

    def change(self, scope: str, id: str, *, by: str, reason: str, **fields: Any) -> LearningPoint:
        """Sets fields of a lesson."""
        with self._store.write(scope) as conn:
            old = self._store.lessons.get(scope, id)
            new = LearningPoint.model_validate(dict(old) | fields)
            return old if new == old else self._save(conn, scope, new, by, reason)

    def retire(
        self, scope: str, id: str, *, by: str, reason: str, superseded: bool = False, merged_into: str | None = None
    ) -> bool:
        """Retires a lesson unless it is pinned. Returns whether it did."""
        with self._store.write(scope) as conn:
            point = self._store.lessons.find(scope, id)
            if point is None or point.status in ("pinned", "retired"):
                return False
            retired = {"status": "retired", "superseded": superseded, "merged_into": merged_into}
            self._save(conn, scope, point.model_copy(update=retired), by, reason)
            return True

    def promote(self, scope: str, id: str, support: Sequence[StoredRun], *, people: int, by: str) -> None:
        """Puts a lesson live because history bears its check out, unless it waits for a person."""
        with self._store.write(scope) as conn:
            point = self._store.lessons.find(scope, id)
            is_ready = point and point.status == "pending" and point.check and not (self.review or point.held)
            if point and is_ready and self.is_general(scope, point.lesson, support, people):
                self._save(conn, scope, point.model_copy(update={"status": "trial"}), by, "its check holds up")

    def is_general(self, scope: str, prose: str, support: Sequence[StoredRun], people: int = MIN_GROUPS) -> bool:
        """Whether a model's lesson rests on enough different people, and has no word that only one or two gave."""
        samples = self._samples or Samples()
        cited, runs = samples.runs(support), samples.runs([*self._store.runs.latest(scope, SAMPLED_RUNS), *support])
        provenance = samples.provenance(runs)
        return provenance.count_people(cited) >= people and not borrowed_words(provenance, prose, cited, runs)

    def learn_boilerplate(self, scope: str, tasks: Collection[str]) -> None:
        """Stores the boilerplate sentences that these tasks share, and removes them from the lessons' examples."""
        if not (found := boilerplate.find(tasks)) or found <= boilerplate.known(self._store, scope):
            return
        with self._store.write(scope) as conn:
            digests = " ".join(sorted(found | boilerplate.known(self._store, scope)))
            self._store.scopes.save_state(conn, scope, boilerplate.STATE, digests.encode())
            strip_boilerplate = self._boilerplate_stripper(scope)
            for point in self._store.lessons.all(scope):
                runs = [stored.run for id in point.evidence if (stored := self._store.runs.find(scope, id))]
                full_tasks = {run.request[:MAX_EXAMPLE_CHARS]: run.request for run in runs}
                examples = [
                    strip_boilerplate(full_tasks.get(text, text))[:MAX_EXAMPLE_CHARS] for text in point.examples
                ]
                self.change(
                    scope, point.id, by="counting", reason="boilerplate removed from examples", examples=examples
                )

    def _boilerplate_stripper(self, scope: str) -> Callable[[str], str]:
        """Returns a function that strips the scope's known boilerplate from a task."""
        return partial(boilerplate.without, boilerplate.known(self._store, scope))

    def _find_existing(self, scope: str, draft: LearningPoint) -> LearningPoint | None:
        """Returns the stored lesson that the draft should be merged into, if any."""
        if draft.id and (point := self._store.lessons.find(scope, draft.id)):
            return point
        if draft.origin == "counting":
            for point in sorted(self._store.lessons.written_by(scope, "practice"), key=lambda p: p.status == "retired"):
                if set(draft.targets) & set(point.targets):
                    return point  # It has been checked by replay, and has a real example.
        duplicate = self._retriever.find_duplicate(scope, draft)
        if duplicate is None and draft.origin in _WORDED_ANEW and (corrected := self._corrected(scope, draft.lesson)):
            return corrected
        if duplicate is None or (draft.id and duplicate.origin == draft.origin == "counting"):
            return None  # Counted lessons share their phrasing, and their ids tell them apart.
        if draft.check and duplicate.check and (draft.check, draft.tools) != (duplicate.check, duplicate.tools):
            return None
        if draft.status == "pinned" and duplicate.lesson != draft.lesson:
            return None
        if duplicate.id in draft.replaces and duplicate.lesson != draft.lesson:
            return None
        return self._store.lessons.find(scope, duplicate.id)

    def _corrected(self, scope: str, text: str) -> LearningPoint | None:
        """Returns the lesson that a person has reworded from this text, or from one much like it."""
        for point in self._store.lessons.reworded(scope):
            if point.approved:
                former = {change.point.lesson for change in self._store.lessons.history(scope, point.id)}
                scores = self._retriever.similarities([text], [point.lesson, *(former - {point.lesson})])[0]
                if scores[1:].max(initial=0) >= max(MIN_CORRECTED_SIMILARITY, scores[0]):
                    return point
        return None

    def _add(
        self,
        conn: sa.Connection,
        scope: str,
        draft: LearningPoint,
        support: Sequence[StoredRun],
        trusted: bool,
        by: str,
    ) -> LearningPoint | None:
        if not trusted and draft.confidence < self.threshold:
            return None
        groups = max(draft.groups, len({stored.run.group_key for stored in support}))
        needs_approval = not trusted and (draft.held or lifts_guard(draft.lesson))
        point = draft.model_copy(
            update=citation_fields(draft, support, self._boilerplate_stripper(scope))
            | {"groups": groups, "status": "pending", "held": (self.review and not draft.approved) or needs_approval}
        )
        point = point.model_copy(update={"status": self._status(scope, point, draft, support, trusted)})
        point = self._save(conn, scope, point, by, f"learned from {groups} groups" if groups else "added")
        self._store.lessons.support(conn, scope, point.id, _evidence_rows(support))
        return point

    def _corroborate(
        self,
        conn: sa.Connection,
        scope: str,
        old: LearningPoint,
        draft: LearningPoint,
        support: Sequence[StoredRun],
        trusted: bool,
        by: str,
    ) -> LearningPoint:
        lessons = self._store.lessons
        if old.status == "retired" and not (draft.approved or self._should_revive(scope, old, support)):
            return old
        known = {group for _, group in lessons.supporters(scope, old.id, 10 * MAX_CITED_RUNS)}
        fresh = [stored for stored in support if stored.run.group_key not in known]
        lessons.support(conn, scope, old.id, _evidence_rows(support))
        groups = max(old.groups, draft.groups, lessons.count_groups(scope, old.id))
        fields: dict[str, Any] = {
            "worked": old.worked or draft.worked,
            "approved": old.approved or (draft.approved and draft.lesson == old.lesson),
            "context": old.context or draft.context,
            "examples": _prepend_new(draft.examples, old.examples),
            "targets": _prepend_new(old.targets, draft.targets),
            "replaces": [id for id in _prepend_new(old.replaces, draft.replaces) if id != old.id],
        }
        if trusted and draft.approved and (draft.lesson == old.lesson or draft.status == "pinned"):
            fields["held"] = False  # To add these very words is to approve them.
        if old.status == "pending" and old.id == draft.id and not old.approved:
            fields["lesson"] = draft.lesson  # Nobody has seen it yet, so the better informed wording wins.
        if draft.backtest and old.id == draft.id and not old.approved:
            fields |= {"check": draft.check, "standing": draft.standing, "backtest": draft.backtest}
            if (old.repositories, old.hint_only) != (draft.repositories, draft.hint_only):
                # Its words say where and when it holds.
                fields |= {"lesson": draft.lesson, "repositories": draft.repositories, "hint_only": draft.hint_only}
            if old.backtest is None:  # Its words and its example have never been tested.
                fields |= {"lesson": draft.lesson, "worked": draft.worked}
        elif trusted:
            fields |= {"check": old.check or draft.check, "standing": old.standing or draft.standing}
            fields |= {"tools": old.tools or draft.tools} if draft.check else {}
        # With thousands of groups, a version for each further one would only bloat the history.
        newest = max((stored.run.timestamp for stored in support), default=old.timestamp)
        if groups > old.groups * 1.02 or newest - old.timestamp > timedelta(days=1) or old.status == "retired":
            confidence = max(old.confidence, draft.confidence, support_confidence(groups) * draft.confidence)
            fields |= citation_fields(old.model_copy(update=fields), fresh, self._boilerplate_stripper(scope))
            fields |= {"groups": groups, "confidence": confidence, "timestamp": now()}
        new = old.model_copy(update=fields)
        if not trusted and not new.approved and ((draft.held and old.id == draft.id) or lifts_guard(new.lesson)):
            new = new.model_copy(update={"held": True, "status": "pinned" if new.status == "pinned" else "pending"})
        status = self._status(scope, new, draft, support, trusted)
        new = new.model_copy(update={"status": "trial" if status == "proven" and new.lesson != old.lesson else status})
        return old if new == old else self._save(conn, scope, new, by, f"corroborated: {new.groups} groups")

    def _should_revive(self, scope: str, retired: LearningPoint, support: Sequence[StoredRun]) -> bool:
        """Returns whether a retired lesson is revived: it must be superseded, and have enough newer evidence.

        A retirement by a trial or a person is final.
        """
        history = self._store.lessons.history(scope, retired.id)
        last_live = max((index for index, change in enumerate(history) if change.point.status != "retired"), default=-1)
        retirement = history[last_live + 1]
        later = {stored.run.group_key for stored in support if stored.run.timestamp > retirement.timestamp}
        return retired.superseded and len(later) >= MIN_GROUPS

    def _status(
        self, scope: str, point: LearningPoint, draft: LearningPoint, support: Sequence[StoredRun], trusted: bool
    ) -> Status:
        if trusted and draft.status == "pinned":
            return "pinned"
        if point.status in LIVE:
            return point.status
        supported = trusted or point.groups >= MIN_GROUPS
        if not supported or point.held or (self.review and not point.approved):
            return "pending"
        if trusted or point.approved or point.origin not in ("model", "feedback"):
            return "trial"
        numbers = [seq for seq, _ in self._store.lessons.supporters(scope, point.id, MAX_CITED_RUNS)]
        runs = [*support, *self._store.runs.numbered(scope, numbers)]
        return "trial" if self.is_general(scope, point.lesson, runs) else "pending"

    def _save(self, conn: sa.Connection, scope: str, point: LearningPoint, by: str, reason: str) -> LearningPoint:
        replaced = point.replaces if point.status in LIVE else []
        if replaced:
            point = point.model_copy(update={"replaces": []})
        point = self._store.lessons.save(conn, scope, point, by=by, reason=reason)
        for id in replaced:
            self.retire(scope, id, by=by, reason=f"superseded by {point.id}", superseded=True)
        return point


def support_confidence(groups: int) -> float:
    """Returns the chance that the next group agrees, when all so far did (Laplace's rule of succession)."""
    return (groups + 1) / (groups + 2)


def citation_fields(
    point: LearningPoint, support: Sequence[StoredRun], clean: Callable[[str], str] = str
) -> dict[str, list[str]]:
    """Returns the lesson's `examples` and `evidence`, with the latest supporting run of each group added in front."""
    latest = {stored.run.group_key: stored for stored in sorted(support, key=lambda stored: stored.seq)}
    runs = [stored.run for stored in sorted(latest.values(), key=lambda stored: -stored.seq)]
    return {
        "examples": _prepend_new(
            [clean(run.request)[:MAX_EXAMPLE_CHARS] for run in runs if run.request], point.examples
        ),
        "evidence": _prepend_new([run.id for run in runs], point.evidence),
    }


def _prepend_new(new: list[str], old: list[str]) -> list[str]:
    """Puts the items that are new in front of the old ones, dropping the oldest beyond the limit."""
    added = [item for item in dict.fromkeys(new) if item not in old]
    return (added + old)[: max(MAX_CITED_RUNS, len(old))]


def _evidence_rows(support: Sequence[StoredRun]) -> list[tuple[int, str]]:
    return [(stored.seq, stored.run.group_key) for stored in support]
