"""Joins the rows of an outcomes file to the runs of the same import, by an id column that both have."""

from collections import Counter, defaultdict
from collections.abc import Iterator
from pathlib import PurePath
from typing import NamedTuple

from lessonbook.formats.core.fields import RawRecord
from lessonbook.records import Outcome, Skipped

_MAX_KEY = 200
_NOT_KEYS = frozenset({"task", "input", "output", "success", "score", "reward", "status", "result", "label", "outcome"})
_ATTEMPTS = frozenset({"trial", "attempt", "epoch", "model"})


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
            unclear = 0
            for row in rows:
                runs = self._closest(row, index.get(row.keys.get(column, ""), []))
                unclear += len(runs) > 1
                if len(runs) == 1 or (not runs and row.outcome.id):
                    yield row.outcome.model_copy(update={"id": runs[0]}) if runs else row.outcome
                elif not runs:
                    yield Skipped(file=file, line=row.line, reason="no run shares an id with this outcome")
            if unclear:
                reason = f"{unclear:,} outcomes were left out: several runs have their {column}; add each run's id"
                yield Skipped(file=file, reason=reason)

    def _shared_column(self, rows: list[OutcomeRow]) -> tuple[str, dict[str, list[str]]]:
        """The column that tells most of the runs apart, and the runs with each of its values."""
        values = {(name, key) for row in rows for name, key in row.keys.items()}
        indexes: dict[str, dict[str, list[str]]] = defaultdict(lambda: defaultdict(list))
        for id, (_, keys) in self._runs.items():
            for name, key in values.intersection(keys.items()):
                indexes[name][key].append(id)
        distinct = Counter(name for name, _ in values)
        # A column such as `model` is shared too, but few rows differ in it.
        columns = [
            name for name in indexes if name.endswith("id") or (distinct[name] == len(rows) and name not in _ATTEMPTS)
        ]
        column = max(sorted(columns), key=lambda name: (name != "id", len(indexes[name])), default="")
        return column, indexes[column]

    def _closest(self, row: OutcomeRow, runs: list[str]) -> list[str]:
        """Among attempts at one task: those that agree with the other columns, then those in the nearest folder."""

        def closeness(id: str) -> tuple[int, int]:
            file, keys = self._runs[id]
            folders = set(PurePath(file).parents) & set(PurePath(row.file).parents)
            return len(keys.items() & row.keys.items()), len(folders)

        best = max(map(closeness, runs), default=None)
        return [id for id in runs if closeness(id) == best]
