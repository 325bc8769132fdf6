"""One reflection's pass: examines the errors and tools that have news, and adds, updates or retires lessons."""

import threading
from collections.abc import Callable, Mapping, Sequence

from lessonbook.lessons.curator import Curator, citation_fields
from lessonbook.records import LearningPoint
from lessonbook.reflection.counting.conclusions import EVIDENCE, Conclusion, Conclusions, RemedySummary
from lessonbook.reflection.counting.contrasts import find_contrast, worth_contrasting
from lessonbook.reflection.counting.examination import Examination, examine
from lessonbook.reflection.counting.history import RunHistory
from lessonbook.reflection.counting.public_keys import is_recognisable
from lessonbook.reflection.counting.ranking import worth_examining
from lessonbook.reflection.counting.remedies.base import Fix
from lessonbook.reflection.counting.samples import FailureSample
from lessonbook.reflection.counting.supersession import contradicted, refutation
from lessonbook.reflection.counting.writing import Reach, lesson_id, write, write_contrast
from lessonbook.store import Store, StoredRun
from lessonbook.text.signatures import ANYTHING, BLANK, is_target

BY = "counting"


class Teacher:
    """`known` holds the stored lessons that counting wrote. Without `book`, a store and scope, it stores none."""

    def __init__(
        self,
        history: RunHistory,
        public: Mapping[str, str],
        reach: Reach,
        curator: Curator,
        known: dict[str, LearningPoint],
        book: tuple[Store, str] | None,
    ) -> None:
        self._history, self._reach, self._curator = history, reach, curator
        self._known, self._book, self._public = known, book, public
        self._checks = {point.check for point in known.values() if point.status != "retired"}
        self._refuted: dict[str, str] = {}
        self.taught: dict[str, LearningPoint] = {}

    def conclude(self, earlier: Conclusions, stop: threading.Event) -> Conclusions:
        """Keeps the earlier conclusions that still stand, and makes the others anew."""
        counts, concluded = self._history.counts, {}
        work: list[tuple[str, list[str], Callable[[list[str]], Conclusion | None]]]
        work = [(error, keys, self._on_error) for error, keys in worth_examining(counts, self._public).items()]
        work += [(f"{named} worked", [named], self._on_outcomes) for named in worth_contrasting(counts)]
        for name, subjects, examine_anew in work:
            old = earlier.get(name)
            is_current = stop.is_set() or (old and old.stands(counts, subjects))
            if conclusion := old if is_current else examine_anew(subjects) or old:
                concluded[name] = conclusion
        if not stop.is_set():
            self._retire_unsupported({remedy.lesson for one in concluded.values() for remedy in one.remedies})
        return concluded

    def _on_error(self, keys: list[str]) -> Conclusion | None:
        if (sample := FailureSample.of(self._history, keys)) is None:
            return None
        remedies, temporary = [], []
        for examination in examine(sample, self._checks):
            remedies += self._teach(examination)
            temporary += examination.sample.keys if examination.is_temporary else []
        return Conclusion.of(self._history.counts, keys, remedies, temporary)

    def _teach(self, examination: Examination) -> list[RemedySummary]:
        sample, summaries, points = examination.sample, [], []
        for remedy in examination.remedies:
            old = self._known.get(lesson_id(remedy.identity))
            support = [episode.stored for episode in remedy.episodes]
            draft = write(sample, remedy, self._reach, old)
            draft = draft and draft.model_copy(update={"targets": self._targets(draft.targets)})
            if draft and remedy.swap and self._book and (old is None or old.status == "pending"):
                draft = draft.model_copy(update={"replaces": contradicted(*self._book, sample.tools, remedy.swap)})
            point = draft and self._offer(draft, support)
            points += [point] if point else []
            mended = [episode for episode in remedy.episodes if episode.is_mended] or remedy.episodes
            summaries.append(
                RemedySummary(
                    keys=sample.keys,
                    grounds=remedy.grounds,
                    fix=remedy.fix,
                    evidence=[episode.run.id for episode in mended[:EVIDENCE]],
                    runs=len(support),
                    lesson=point.id if point else None,
                    ends_with_failure=not remedy.prevents,
                )
            )
        for old in self._known.values() if self._book else ():
            if old.status != "retired" and old.id not in self.taught and _aims_at(old, sample):
                is_replaced_draft = old.status == "pending" and points and not old.approved
                if reason := "a better draft" if is_replaced_draft else refutation(old, examination, points):
                    self._refuted[old.id] = reason
        return summaries

    def _targets(self, keys: list[str]) -> list[str]:
        """A key that holds somebody's words becomes a pattern, or is left out if too little remains."""
        public = {key: self._public.get(key, key) for key in keys}
        kept = (
            key if key == shown else shown.replace(BLANK, ANYTHING)
            for key, shown in public.items()
            if is_recognisable(key, shown)
        )
        return list(dict.fromkeys(kept))

    def _on_outcomes(self, subjects: list[str]) -> Conclusion:
        remedies = []
        if contrast := find_contrast(self._history, named := subjects[0]):
            point, finding = self._offer(write_contrast(contrast), contrast.runs), contrast.condition.finding
            remedies.append(
                RemedySummary(
                    keys=[],
                    grounds=f"Runs fail when they call {named} and {finding}: {contrast.inside} such runs failed, "
                    f"against {contrast.outside} of the others that call it.",
                    fix=Fix(
                        f"Decide whether {named} should be called when {finding}",
                        "Read the cited runs. If it should not, approve the lesson, or have the tool refuse.",
                        effort=0.3,
                    ),
                    evidence=[stored.run.id for stored in contrast.runs[:EVIDENCE]],
                    runs=len(contrast.runs),
                    lesson=point.id if point else None,
                )
            )
        for old in self._known.values():
            is_stale = old.category == "policy" and old.tools == subjects and old.id not in self.taught
            if is_stale and old.status == "pending" and not old.approved:
                self._refuted[old.id] = "later runs do not bear it out"
        return Conclusion.of(self._history.counts, subjects, remedies, [])

    def _offer(self, draft: LearningPoint, support: Sequence[StoredRun]) -> LearningPoint | None:
        if self._book:
            point = self._curator.offer(self._book[1], draft, support)
        else:
            is_kept = draft.confidence >= self._curator.threshold
            point = draft.model_copy(update=citation_fields(draft, support)) if is_kept else None
        if point:
            self.taught[point.id] = point
        return point

    def _retire_unsupported(self, supported: set[str | None]) -> None:
        """A lesson without a backtest was not written by these tests, and has not passed them now."""
        if not self._book:
            return
        store, scope = self._book
        for old in self._known.values():
            is_untested = old.backtest is None and not old.approved
            reason = self._refuted.get(old.id) or ("the runs do not bear it out" if is_untested else None)
            if not reason or old.id in supported or old.status == "retired":
                continue
            if old.status == "pending" and not old.approved and not is_untested:
                with store.write(scope) as conn:
                    if store.lessons.find(scope, old.id) == old:
                        store.lessons.erase(conn, scope, old.id)  # A draft that was never shown.
            elif not (old.approved and any(one.point.superseded for one in store.lessons.history(scope, old.id))):
                # One that a person has restored is not retired a second time.
                self._curator.retire(scope, old.id, by=BY, reason=f"superseded: {reason}", superseded=True)


def _aims_at(point: LearningPoint, sample: FailureSample) -> bool:
    return any(is_target(key, point.targets) for key in sample.keys)
