"""Stores live runs, outcomes, and runs that come from logs."""

from collections import Counter
from collections.abc import Iterable

import sqlalchemy as sa

from lessonbook.errors import NotFoundError
from lessonbook.growth import RunOutline
from lessonbook.recording.batches import import_in_batches
from lessonbook.recording.serialize import serialize_run
from lessonbook.records import Experience, Exposure, ImportResult, Outcome, Part, Skipped, digest
from lessonbook.store import SerializedRun, Store, StoredRun
from lessonbook.store.conversations import user_mark
from lessonbook.store.parts import without_waiting
from lessonbook.store.runs import alias
from lessonbook.text.asked_secrets import without_secret
from lessonbook.text.injection import strip_lessons
from lessonbook.text.redaction import Redactor
from lessonbook.trials import Scoring, Trials


class Ingester:
    def __init__(self, store: Store, trials: Trials, redactor: Redactor) -> None:
        self._store = store
        self._trials = trials
        self._scoring = Scoring(store, trials)
        self._redactor = redactor

    def record(
        self, scope: str, serialized: SerializedRun, exposures: list[Exposure], tokens: int, timeout: float
    ) -> None:
        """Stores a live run or a part of a conversation, idempotently."""
        with self._store.write(scope, timeout) as conn:
            part = serialized.part
            if part and part.conversation == serialized.run.id:
                self._record_part(conn, scope, serialized, part, exposures, tokens)
            else:
                self._record_whole(conn, scope, serialized, exposures, tokens)
            if part:
                self._store.conversations.mark(conn, scope, part)

    def _record_whole(
        self, conn: sa.Connection, scope: str, serialized: SerializedRun, exposures: list[Exposure], tokens: int
    ) -> None:
        """An earlier, shorter state of the same run is replaced. Another run that has its id is renamed to an alias."""
        id = serialized.run.id
        if entry := self._store.runs.fingerprints(scope, [id]).get(id):
            seq, fingerprint = entry
            stored = self._store.runs.find(scope, id)
            if fingerprint == serialized.fingerprint:
                # Only a run that was timed has a start of its own, by which a repeat of it can be told.
                if not stored or stored.run.duration is None or stored.run.timestamp == serialized.run.timestamp:
                    return
            elif stored and _has_grown(stored.run, serialized.run):
                self._trials.remove(conn, scope, seq)
                run = self._store.runs.replace(conn, scope, seq, serialized)
                self._trials.record(conn, scope, seq, run, exposures, tokens)
                self._scoring.revise(conn, scope, seq, serialized.run)
                return
            self._store.runs.rename_to_alias(conn, scope, seq, id, fingerprint)
        [seq] = self._store.runs.add(conn, scope, [serialized])
        self._trials.record(conn, scope, seq, serialized.run, exposures, tokens)
        self._scoring.add(conn, scope, [(seq, serialized.run)])

    def _record_part(
        self,
        conn: sa.Connection,
        scope: str,
        serialized: SerializedRun,
        part: Part,
        exposures: list[Exposure],
        tokens: int,
    ) -> None:
        """A reported outcome becomes feedback, since it holds for the conversation, whichever turn brought it."""
        run, parts = serialized.run, self._store.parts
        if (head := parts.head(scope, run.id)) and parts.has(head, part.key):
            return
        outcome = Outcome(id=run.id, success=part.success if run.error else run.success, score=run.score)
        clean: dict[str, object] = {"success": run.success if run.error else None, "score": None, "notes": []}
        if head and head.ending.asks_secret:
            clean["input"] = without_secret(run.input)
        if any(getattr(run, name) != value for name, value in clean.items()):
            serialized = serialize_run(run.model_copy(update=clean), self._redactor)
        if head:
            seq, counted = head.seq, self._store.runs.append(conn, scope, head, serialized, part)
            if run.user and head.user_key not in (None, digest(run.user)):
                mark = user_mark(run.user)
                self._store.conversations.mark(
                    conn, scope, Part(conversation=run.id, key=digest(mark + run.id), marks=[mark])
                )
        else:
            if trimmed := self._store.runs.fingerprints(scope, [run.id]).get(run.id):
                self._store.runs.rename_to_alias(conn, scope, trimmed[0], run.id, trimmed[1])
            [seq], counted = self._store.runs.add(conn, scope, [serialized]), serialized.run
            parts.add_first(conn, seq, part, counted)
        self._trials.extend(conn, scope, seq, without_waiting(counted, len(part.waiting)), exposures, tokens)
        if outcome.success is not None or outcome.score is not None:
            self.apply_outcome(scope, outcome)
        for note in run.notes:
            self.apply_outcome(scope, Outcome(id=run.id, note=note))

    def apply_outcome(self, scope: str, outcome: Outcome, *, logged: bool = False) -> bool:
        """Applies an outcome to its run, and returns whether it changed anything. `logged` marks an imported one."""
        if outcome.note:
            outcome = outcome.model_copy(update={"note": strip_lessons(self._redactor.text(outcome.note))})
        with self._store.write(scope) as conn:
            stored = self._store.runs.get(scope, outcome.id)
            outcome = self._store.runs.deduplicate_outcome(conn, stored.seq, outcome, logged=logged)
            run = self._store.runs.revise(conn, scope, stored, outcome)
            if run:
                self._trials.revise(conn, scope, stored.seq, run)
            self._scoring.revise(conn, scope, stored.seq, outcome)
            return run is not None

    def import_runs(self, scope: str, items: Iterable[Experience | Outcome | Skipped]) -> ImportResult:
        """Stores what is new among the items."""
        seen: set[str] = set()
        return import_in_batches(
            items,
            self._redactor,
            add_runs=lambda batch: self._import_batch(scope, batch, seen),
            add_outcomes=lambda outcomes: self._import_outcomes(scope, outcomes),
        )

    def _import_outcomes(self, scope: str, outcomes: list[Outcome]) -> ImportResult:
        counts: Counter[str] = Counter()
        skipped = []
        with self._store.write(scope):
            for outcome in outcomes:
                try:
                    counts["updated" if self.apply_outcome(scope, outcome, logged=True) else "unchanged"] += 1
                except NotFoundError as error:
                    skipped.append(Skipped(file="outcomes", reason=str(error)))
        return ImportResult(**counts, skipped=skipped)

    def _import_batch(self, scope: str, batch: list[SerializedRun], seen: set[str]) -> ImportResult:
        counts: Counter[str] = Counter()
        skipped = []
        with self._store.write(scope) as conn:
            ids = [id for serialized in batch for id in (serialized.run.id, *(serialized.run.merged_ids or ()))]
            fingerprints = self._store.runs.fingerprints(scope, ids)
            new: dict[str, SerializedRun] = {}
            clashing = []
            for serialized in batch:
                id, merged = serialized.run.id, serialized.run.merged_ids or []
                stored_apart = fingerprints.keys() & merged
                if (id in fingerprints and fingerprints[id][1] == serialized.fingerprint) or (
                    stored_apart and len(stored_apart) == len(merged)
                ):
                    counts["unchanged"] += 1
                elif stored_apart:
                    reason = f"its turn {min(stored_apart)!r} is in the book as a run of its own; forget that run first"
                    skipped.append(Skipped(file=f"run {id}", reason=reason))
                elif id in fingerprints or id in new:
                    clashing.append((serialized, id in seen))
                else:
                    new[id] = serialized
                seen.add(id)
                for name in () if stored_apart else merged:
                    self._store.conversations.add_name(conn, scope, id, name)
            if new:
                counts["imported"] += self._add_imported(conn, scope, list(new.values()))
            counts.update(self._reconcile(conn, scope, serialized, repeated) for serialized, repeated in clashing)
        return ImportResult(**counts, skipped=skipped)

    def _add_imported(self, conn: sa.Connection, scope: str, batch: list[SerializedRun]) -> int:
        numbers = self._store.runs.add(conn, scope, batch)
        self._scoring.add(conn, scope, zip(numbers, (serialized.run for serialized in batch), strict=True))
        return len(numbers)

    def _reconcile(self, conn: sa.Connection, scope: str, serialized: SerializedRun, repeated: bool) -> str:
        """Imports a run whose id is taken: as the stored run, perhaps grown, or else under an alias.

        `repeated` says that this import has had the id before. Returns the field of `ImportResult` to count it in.
        """
        new = serialized.run
        other = new.model_copy(update={"id": alias(new.id, serialized.fingerprint[:8])})
        fingerprints = self._store.runs.fingerprints(scope, [new.id, other.id])
        if other.id in fingerprints or fingerprints[new.id][1] == serialized.fingerprint:
            return "unchanged"
        stored = self._store.runs.find(scope, new.id)
        if stored and (status := self._update_if_same(conn, scope, stored, serialized, repeated)):
            return status
        self._add_imported(conn, scope, [serialized._replace(run=other)])
        return "imported"

    def _update_if_same(
        self, conn: sa.Connection, scope: str, stored: StoredRun, serialized: SerializedRun, repeated: bool
    ) -> str:
        """Returns "updated" or "unchanged" if this is the stored run, after any update, and "" if it is another."""
        new = serialized.run
        before, after = (RunOutline.of(run, with_replies=False) for run in (stored.run, new))
        if stored.run.origin != "imported" and stored.run.task == new.task:
            return "updated" if self._adopt_outcome(scope, stored, new) else "unchanged"
        is_another_attempt = repeated and after == before and stored.run.success is not None
        if after.continues(before) and not is_another_attempt:
            if not repeated and (kept := _missing_fields(stored.run, new)):
                serialized = serialize_run(new.model_copy(update=kept), self._redactor)
                if serialized.fingerprint == serialize_run(stored.run, self._redactor).fingerprint:
                    return "unchanged"
            self._store.runs.replace(conn, scope, stored.seq, serialized)
            self._scoring.revise(conn, scope, stored.seq, serialized.run)
            return "updated"
        if before.extends(after) and new.success is None:
            return "unchanged"
        from lessonbook.formats.core.conversations import with_later_turns  # The readers are slow to import.

        if stored.run.origin == "imported" and (whole := with_later_turns(stored.run, new)):
            if whole is stored.run:
                return "unchanged"
            self._store.runs.replace(conn, scope, stored.seq, serialize_run(whole, self._redactor))
            return "updated"
        return ""

    def _adopt_outcome(self, scope: str, stored: StoredRun, logged: Experience) -> bool:
        """Takes only the outcome from the log of a run that was recorded live. Returns whether that changed it."""
        if stored.run.success is not None and not stored.run.judged:
            return False
        return self.apply_outcome(scope, Outcome(id=logged.id, success=logged.success, score=logged.score), logged=True)


def _missing_fields(old: Experience, new: Experience) -> dict[str, object]:
    """Returns the fields that an earlier import had and this one lacks, as when it has no `outcome_field`."""
    names = [name for name in ("group", "user", "score", "notes") if getattr(new, name) in (None, [])]
    if new.success is None and old.error == new.error:  # A failure goes with the error that caused it.
        names += ["success", "judged"]
    return {name: getattr(old, name) for name in names if getattr(old, name) != getattr(new, name)}


def _has_grown(old: Experience, new: Experience) -> bool:
    before, after = (RunOutline.of(run, with_replies=False) for run in (old, new))
    is_another_attempt = after == before and None not in (old.success, new.success)
    return old.timestamp == new.timestamp and after.continues(before) and not is_another_attempt
