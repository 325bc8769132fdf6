"""Outcomes by id, for runs that may be in the book already."""

from collections.abc import Iterable

from lessonbook.errors import LogError
from lessonbook.formats.core.documents import Entry
from lessonbook.formats.core.fields import GROUPS, IDS, RawRecord
from lessonbook.formats.core.joins import OutcomeRow, keys_of
from lessonbook.formats.core.reader import Log, LogItem, Reader
from lessonbook.formats.core.scores import LABELS, NOTES, SCORES, VERDICTS, outcome_of, verdict
from lessonbook.records import Outcome
from lessonbook.records.scores import SeenScores


class Outcomes(Reader):
    def __init__(self, log: Log) -> None:
        super().__init__(log)
        self._rows: list[OutcomeRow] = []

    def accepts(self, record: RawRecord) -> bool:
        if _listed_verdicts(record):
            return True
        field = self.log.fields.outcome
        has_outcome = record.first(field) is not None or record.has(field) if field else self._has_outcome(record)
        # A record with a list of objects is a run in an unknown format, and must not be mistaken for an outcome.
        nested = any(isinstance(value, list) or _is_nested(value) for value in record.raw.values())
        return has_outcome and not nested and not self.log.fields.messages and len(record.raw) > 1

    def read(self, record: RawRecord, entry: Entry) -> Iterable[LogItem]:
        if verdicts := _listed_verdicts(record):
            for task, passed in verdicts.items():
                outcome = Outcome(id=task, success=passed)
                self._rows.append(OutcomeRow(outcome, {"instanceid": task}, self.log.name, entry.line))
            return ()
        run = record.name(*self._ids()) or ""  # Without one, another column may be shared with the runs.
        if not run and (self.log.fields.id or record.has(*self._ids())):
            raise LogError("the id is missing")
        success, score = outcome_of(record, self.log.fields.outcome)
        if success is None and score is None and not self.log.fields.outcome:
            success, score = verdict(record.first(*LABELS[:2], "status"))
        note = record.first(*NOTES)
        note = note.strip() if isinstance(note, str) else None
        if success is not None or score is not None or note:
            outcome = Outcome(id=run, success=success, score=score, note=note)
            self._rows.append(OutcomeRow(outcome, keys_of(record), self.log.name, entry.line))
        return ()

    def finish(self) -> Iterable[LogItem]:
        scale = SeenScores(row.outcome.score for row in self._rows).scale
        self.log.joins.rows += [row._replace(outcome=scale.decide(row.outcome)) for row in self._rows]
        return ()

    def _ids(self) -> tuple[str, ...]:
        """In a table of feedback, `id` numbers the row and `run_id` names the run."""
        return (self.log.fields.id,) if self.log.fields.id else ("run_id", "trace_id", *IDS, *GROUPS[1:])

    @staticmethod
    def _has_outcome(record: RawRecord) -> bool:
        return record.has(*VERDICTS, *SCORES, *LABELS[:2], "feedback") or (record.has(*LABELS) and len(record.raw) <= 3)


def _listed_verdicts(record: RawRecord) -> dict[str, bool]:
    """SWE-bench reports the ids of the resolved tasks in one list, and the others in a few more."""
    if not isinstance(resolved := record.raw.get("resolved_ids"), list):
        return {}
    failed = [task for name in ("unresolved_ids", "empty_patch_ids") for task in record.raw.get(name) or ()]
    return dict.fromkeys(map(str, failed), False) | dict.fromkeys(map(str, resolved), True)


def _is_nested(value: object) -> bool:
    if isinstance(value, dict):
        return any(isinstance(inner, list | dict) for inner in value.values())
    return isinstance(value, str) and value.startswith("[{")
