"""What reading the runs of a failure has shown. It is kept, so that they are read again only when there is news."""

import sqlalchemy as sa
from pydantic import ConfigDict, TypeAdapter

from lessonbook.records import MIN_GROUPS, LearningPoint, Record
from lessonbook.reflection.counting.counts import ALL, Counts
from lessonbook.reflection.counting.remedies.finding import Finding, Kind, Remedy
from lessonbook.reflection.counting.stored_counts import load_counts
from lessonbook.store import Store

EVIDENCE = 5
FEW = 12
"""A failure of no more groups is read at every reflection: that costs little, and any run may change the answer."""
_GROWTH = 1.1
_STATE = "conclusions"


class RemedySummary(Record):
    """A remedy without its runs."""

    kind: Kind
    first: str
    paths: list[str]
    seen_to_mend: bool
    groups: int
    evidence: list[str]
    lesson: str | None
    """The id of the lesson that teaches it."""

    @classmethod
    def of(cls, remedy: Remedy, lesson: str | None) -> "RemedySummary":
        return cls(
            kind=remedy.kind,
            first=remedy.first,
            paths=[form.path for form in remedy.forms],
            seen_to_mend=remedy.seen_to_mend,
            groups=len(remedy.episodes),
            evidence=[episode.run.id for episode in remedy.episodes[:EVIDENCE]],
            lesson=lesson,
        )


class Conclusion(Record):
    """A finding without its runs, and what the census said at the time."""

    action: str
    groups: int
    is_transient: bool
    advice: list[RemedySummary]
    tests: list[tuple[bool, float]]
    outcomes: list[int]
    tries: int

    @classmethod
    def of(cls, counts: Counts, finding: Finding, advice: list[RemedySummary]) -> "Conclusion":
        return cls(
            action=finding.action,
            groups=len(finding.episodes),
            is_transient=finding.is_transient,
            advice=advice,
            tests=finding.tests,
            outcomes=_outcomes(counts, finding.key),
            tries=counts.runs[finding.action]["runs"],
        )

    def stands(self, counts: Counts, key: str) -> bool:
        """Until enough runs for a new lesson hit the failure or get an outcome, or the action is tried much more."""
        news = sum(abs(now - then) for now, then in zip(_outcomes(counts, key), self.outcomes, strict=True))
        return news < MIN_GROUPS and counts.runs[self.action]["runs"] <= self.tries * _GROWTH


Conclusions = dict[str, Conclusion]
"""By failure key."""
_FORM = TypeAdapter(Conclusions, config=ConfigDict(defer_build=True))


def standing(
    store: Store, scope: str, counts: Counts, known: dict[str, LearningPoint]
) -> tuple[Conclusions, dict[str, LearningPoint]]:
    """The stored conclusions that need no new look, and their lessons. One whose lesson was erased needs it.

    `known` holds lessons that have been read already.
    """
    stored = _FORM.validate_json(store.scopes.state(scope, _STATE) or b"{}")
    named = {key: {advice.lesson for advice in one.advice if advice.lesson} for key, one in stored.items()}
    ids = set[str]().union(*named.values())
    points = {id: point for id in ids if (point := known.get(id) or store.lessons.find(scope, id))}
    return {key: one for key, one in stored.items() if one.stands(counts, key) and named[key] <= points.keys()}, points


def save(store: Store, scope: str, counts: Counts, conclusions: Conclusions) -> None:
    kept = _FORM.dump_json({key: conclusion for key, conclusion in conclusions.items() if conclusion.groups > FEW})
    if kept != (store.scopes.state(scope, _STATE) or b"{}"):
        with store.write(scope) as conn:
            if load_counts(store, scope).runs[ALL] == counts.runs[ALL]:  # Else a run was forgotten meanwhile.
                store.scopes.save_state(conn, scope, _STATE, kept)


def erase(store: Store, conn: sa.Connection, scope: str) -> None:
    store.scopes.save_state(conn, scope, _STATE, b"{}")


def _outcomes(counts: Counts, key: str) -> list[int]:
    return [counts.runs[key][name] for name in ("passed", "failed", "unknown")]
