"""The latest runs of a scope, for comparing earlier with later ones and one context with another."""

from collections.abc import Sequence
from typing import NamedTuple

from lessonbook.privacy.people import MAX_GROUPS_OF_ONE_PERSON
from lessonbook.privacy.tokens import is_personal_address
from lessonbook.reflection.counting.conclusions import EVIDENCE
from lessonbook.reflection.counting.context_fields import context_values, hashed_context
from lessonbook.reflection.counting.counts import RunDigest
from lessonbook.reflection.counting.history import RunHistory

MAX_VALUES_OF_A_SETTING = 8
"""A field with more values holds data, which may be a person's."""


class NumberedRun(NamedTuple):
    number: int
    digest: RunDigest


class ComparedRuns:
    def __init__(self, history: RunHistory) -> None:
        self._history = history
        runs = (NumberedRun(*item) for item in history.window.items() if not item[1].is_practice)
        self.in_order = sorted(runs, key=lambda run: (run.digest.started, run.number))

    def ids(self, runs: Sequence[NumberedRun]) -> list[str]:
        """The ids of the first few."""
        return [stored.run.id for stored in self._history.runs([run.number for run in runs[:EVIDENCE]])][::-1]

    def is_imported(self, run: NumberedRun) -> bool:
        return any(stored.run.origin == "imported" for stored in self._history.runs([run.number]))

    def describe(self, field: str, hashed: str, unnamed: str = "one") -> str:
        """Names a value of a context field. It is quoted only if it is a model's name or a setting of many people."""
        name = "a context field" if is_personal_address(field) else field
        value = self._quotable(field, hashed)
        return f"{unnamed} value of {name}" if value is None else f'{name} "{value}"'

    def _quotable(self, field: str, hashed: str) -> str | None:
        by_group = {run.digest.group: run.number for run in self.in_order if run.digest.context.get(field) == hashed}
        is_model = field.rpartition(".")[2] == "model"
        stored = self._history.runs(list(by_group.values())[-(1 if is_model else MAX_GROUPS_OF_ONE_PERSON + 1) :])
        runs = [one.run for one in stored if hashed_context(one.run).get(field) == hashed]  # One may have grown since.
        if not runs or is_personal_address(value := context_values(runs[0])[field]):
            return None
        is_setting = len({run.digest.context.get(field) for run in self.in_order}) <= MAX_VALUES_OF_A_SETTING
        return value if is_model or (is_setting and self._history.provenance(stored).are_several_people(runs)) else None
