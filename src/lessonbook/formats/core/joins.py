"""Joins the rows of an outcomes file to the runs of the same import, by an id column that both have."""

from collections import Counter, defaultdict
from collections.abc import Iterator
from pathlib import PurePath
from typing import NamedTuple

from lessonbook.formats.core.fields import GROUPS, IDS, USERS, RawRecord, normalize_name
from lessonbook.records import Outcome, Skipped
from lessonbook.text.plurals import counted

_MAX_KEY = 200
_NOT_KEYS = frozenset({"task", "input", "output", "success", "score", "reward", "status", "result", "label", "outcome"})
_NOT_IDS = frozenset(map(normalize_name, ("trial", "attempt", "epoch", "model", "user", *USERS)))
_IDS = frozenset(map(normalize_name, (*IDS, *GROUPS, "sample_id", "task_name")))


class OutcomeRow(NamedTuple):
    outcome: Outcome
    """Its id is the one to try in the book if no run of this import matches."""
    keys: dict[str, str]
    file: str
    line: int | None


def keys_of(record: RawRecord) -> dict[str, str]:
    """The fields that may identify a run, by their normalised names."""
    names = (name for name, value in record.values.items() if type(value) in (str, int) and name not in _NOT_KEYS)
    keys = ((name, str(record.values[name]).strip()) for name in names)
    return {name: key for name, key in keys if len(key) <= _MAX_KEY and "\n" not in key}


class Joins:
    def __init__(self) -> None:
        self.rows: list[OutcomeRow] = []
        self.unread: list[Skipped] = []
        """Notices of fields that may hold outcomes. They are needless if a file of outcomes came with the runs."""
        self.merged_into: dict[str, str] = {}
        """For the id of a trace or a record that became a part of a conversation, the id of its run."""
        self._runs: dict[str, tuple[str, dict[str, str]]] = {}

    def add_run(self, id: str, record: RawRecord, file: str) -> None:
        self._runs[id] = file, keys_of(record)

    def is_taken(self, id: str, file: str) -> bool:
        """Whether a run from another file has this id."""
        return id in self._runs and self._runs[id][0] != file

    def outcomes(self) -> Iterator[Outcome | Skipped]:
        files: dict[str, list[OutcomeRow]] = defaultdict(list)
        for row in self.rows:
            files[row.file].append(row)
        for file, rows in files.items():
            column, index = self._shared_column(rows)
            unclear, unknown = 0, 0
            for row in rows:
                runs = self._closest(row, index.get(row.keys.get(column, ""), []))
                unclear += len(runs) > 1
                if len(runs) == 1 or (not runs and row.outcome.id):
                    id = runs[0] if runs else row.outcome.id
                    yield row.outcome.model_copy(update={"id": self.merged_into.get(id, id)})
                elif not runs:
                    unknown += 1
            if unclear:
                reason = (
                    f"{counted(unclear, 'outcome')} left out: several runs have the same {column}; add each run's id"
                )
                yield Skipped(file=file, reason=reason)
            if unknown:
                reason = f"{counted(unknown, 'outcome')} left out: no run of this import shares an id with them"
                yield Skipped(file=file, reason=f"{reason}; import both together, or give --id-field")
        yield from () if self.rows else self.unread

    def _shared_column(self, rows: list[OutcomeRow]) -> tuple[str, dict[str, list[str]]]:
        """The column that tells most of the runs apart, and the runs with each of its values."""
        values = {(name, key) for row in rows for name, key in row.keys.items()}
        indexes: dict[str, dict[str, list[str]]] = defaultdict(lambda: defaultdict(list))
        for id, (_, keys) in self._runs.items():
            for name, key in values.intersection(keys.items()):
                indexes[name][key].append(id)
        distinct = Counter(name for name, _ in values)
        has_ids = any(row.outcome.id for row in rows)
        by_own_id = len({row.outcome.id for row in rows} & self._runs.keys())
        # A column such as `project_id` is shared too, but few rows differ in it.
        columns = [
            name
            for name in indexes.keys() - _NOT_IDS
            if len(indexes[name]) >= by_own_id
            and (name in _IDS or (distinct[name] * 2 > len(rows) and (name.endswith("id") or not has_ids)))
        ]
        column = max(sorted(columns), key=lambda name: (name != "id", name in _IDS, len(indexes[name])), default="")
        return column, indexes[column]

    def _closest(self, row: OutcomeRow, runs: list[str]) -> list[str]:
        """Among attempts at one task: those that agree with the other columns, then those in the nearest folder."""

        def closeness(id: str) -> tuple[int, int]:
            file, keys = self._runs[id]
            folders = set(PurePath(file).parents) & set(PurePath(row.file).parents)
            return len(keys.items() & row.keys.items()), len(folders)

        best = max(map(closeness, runs), default=None)
        return list({self.merged_into.get(id, id) for id in runs if closeness(id) == best})
