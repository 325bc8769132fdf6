"""What examining an error, or a tool's outcomes, has shown. It is kept until there is news."""

from collections.abc import Mapping

import sqlalchemy as sa
from pydantic import ConfigDict, TypeAdapter

from lessonbook.records import MIN_GROUPS, LearningPoint, Record
from lessonbook.reflection.counting.counts import ALL, Counts
from lessonbook.reflection.counting.remedies.base import Fix
from lessonbook.store import Store
from lessonbook.text.commands import kind_of_tool
from lessonbook.text.signatures import split_key

EVIDENCE = 5
"""Runs that a finding cites."""
FEW_RUNS = 12
"""Up to this many runs, any new one may change the answer."""
_GROWTH = 0.1
_MAX_CALM_RUNS = 20
"""Advice that must end with its failure is looked at again after this many more runs of the tool, at the latest."""
_STATE = "conclusions"


class RemedySummary(Record):
    """A remedy without its runs."""

    keys: list[str]
    """The failures that it is for. A contrast has none."""
    grounds: str
    fix: Fix
    evidence: list[str]
    runs: int
    lesson: str | None
    ends_with_failure: bool = False


class Conclusion(Record):
    """What was found, and how the counts stood at the time."""

    remedies: list[RemedySummary]
    temporary: list[str]
    """The failures that look like outages."""
    outcomes: dict[str, list[int]]
    """The passed, failed and undecided runs of each subject that was examined."""
    tries: int
    """The runs that called one of the actions."""
    has_several_repositories: bool = False

    @classmethod
    def of(cls, counts: Counts, subjects: list[str], remedies: list[RemedySummary], temporary: list[str]) -> Conclusion:
        outcomes = {subject: _outcomes(counts, subject) for subject in subjects}
        return cls(
            remedies=remedies,
            temporary=temporary,
            outcomes=outcomes,
            tries=_tries(counts, subjects),
            has_several_repositories=counts.count_repositories() > 1,
        )

    def renamed(self, names: Mapping[str, str]) -> Conclusion:
        def renamed(keys: list[str]) -> list[str]:
            return [names[key] for key in keys if key in names] or [""] * bool(keys)

        remedies = [remedy.model_copy(update={"keys": renamed(remedy.keys)}) for remedy in self.remedies]
        return self.model_copy(update={"remedies": remedies, "temporary": renamed(self.temporary)})

    def stands(self, counts: Counts, subjects: list[str]) -> bool:
        """Until a tenth more runs hit the failure, get an outcome or call the action. With few runs, until any does."""
        if set(subjects) != self.outcomes.keys() or self.has_several_repositories != (counts.count_repositories() > 1):
            return False
        pairs = [pair for one in subjects for pair in zip(_outcomes(counts, one), self.outcomes[one], strict=True)]
        news, runs = sum(abs(now - then) for now, then in pairs), sum(then for _, then in pairs)
        more_tries = _GROWTH * self.tries
        if any(remedy.ends_with_failure for remedy in self.remedies):
            more_tries = min(more_tries, _MAX_CALM_RUNS)
        # After a long history, a few runs that go differently must still be noticed.
        enough = 1 if runs <= FEW_RUNS else min(max(MIN_GROUPS, _GROWTH * runs), 2 * FEW_RUNS)
        return news < enough and _tries(counts, subjects) <= self.tries + more_tries


Conclusions = dict[str, Conclusion]
"""By error, or by action."""

_JSON = TypeAdapter(Conclusions, config=ConfigDict(defer_build=True))


def load(store: Store, scope: str, known: dict[str, LearningPoint]) -> tuple[Conclusions, dict[str, LearningPoint]]:
    """The stored conclusions whose lessons still exist, and those lessons. `known` holds some that have been read."""
    stored = _JSON.validate_json(store.scopes.state(scope, _STATE) or b"{}")
    named = {name: {remedy.lesson for remedy in one.remedies if remedy.lesson} for name, one in stored.items()}
    ids = set[str]().union(*named.values())
    points = {id: point for id in ids if (point := known.get(id) or store.lessons.find(scope, id))}
    return {name: one for name, one in stored.items() if named[name] <= points.keys()}, points


def save(store: Store, scope: str, conclusions: Conclusions, forget_marker: bytes | None) -> None:
    """Stores nothing if a run was forgotten since `forget_marker` was read, or the whole scope."""
    if (data := _JSON.dump_json(conclusions)) != (store.scopes.state(scope, _STATE) or b"{}"):
        with store.write(scope) as conn:
            if store.scopes.forget_marker(scope) == forget_marker and store.scopes.change(scope):
                store.scopes.save_state(conn, scope, _STATE, data)


def erase(store: Store, conn: sa.Connection, scope: str) -> None:
    store.scopes.save_state(conn, scope, _STATE, b"{}")


def _outcomes(counts: Counts, subject: str) -> list[int]:
    return [counts.runs[subject][name] for name in ("passed", "failed", "unknown")]


def _tries(counts: Counts, subjects: list[str]) -> int:
    """A shell's failure names only the tool, whose runs are counted under each of its commands."""
    actions = {split_key(subject)[0] for subject in subjects}
    return sum(counts.runs[ALL if kind_of_tool(named)[0] else named]["runs"] for named in actions)
