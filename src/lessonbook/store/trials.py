"""The lessons that were eligible for each run, and the running state of each lesson's trial."""

from collections.abc import Collection, Iterator, Sequence
from dataclasses import dataclass
from itertools import batched, chain
from operator import attrgetter
from typing import Any, NamedTuple

import sqlalchemy as sa

from lessonbook.records.trials import Delivery, Exposure
from lessonbook.stats import WeightedSums
from lessonbook.store.database import Database, per_run
from lessonbook.store.schema import exposures, lessons, prompts, trials

USAGE_COLUMNS = {"tool_calls": "tool_calls", "tokens": "used_tokens", "cost": "cost", "seconds": "seconds"}
"""The column for each measure of what a run uses."""
ALL_RUNS = range(2**63 - 1)
"""Run numbers."""


@dataclass(slots=True)
class ExposureRow:
    """A row of `exposures`: one lesson in one run, with all that is needed to take it out of the sums again."""

    seq: int
    lesson: str
    scope: str
    position: int
    version: int
    probability: float
    shown: bool
    wording: int | None = None
    """None if the lesson was reworded while the run went on."""
    unit: str | None = None
    """The run's group or id. None if the run is no part of the trial."""
    round: int = 0
    success: bool | None = None
    counted: bool = False
    """Whether `success` is the one outcome that counts for the unit."""
    expected_success: float = 0.5
    avoided: bool | None = None
    """Whether the run was free of the lesson's target errors. Only the first run of a unit has it."""
    expected_avoided: float = 0.5
    tick: int | None = None
    """The number of this run's update to the moving average, which was `average` before it."""
    average: float | None = None
    moment: Delivery = "prompt"
    errors: int = 0
    """How often the run has hit the lesson's target errors."""
    blank: float = 0.0
    propensity: float = 1.0
    """The chance of being shown, given what was drawn for the run's other lessons."""
    is_first: bool = False
    """Whether this is the first run of its unit for which the lesson was eligible."""
    grade: float | None = None
    """The outcome from 0 to 1. Only a score gives one in between."""
    expected_unfailed: float = 0.5
    expected_passed: float = 0.5
    tool_calls: float | None = None
    used_tokens: float | None = None
    cost: float | None = None
    seconds: float | None = None

    @property
    def exposure(self) -> Exposure:
        return Exposure(**{name: getattr(self, name) for name in Exposure.model_fields})


class RunContribution(NamedTuple):
    """What one run tells of the whole book. All None if no lesson was drawn for it."""

    saw_none: bool | None = None
    none_chance: float | None = None
    """The chance that it would see none of the lessons that were drawn."""
    is_first: bool | None = None
    grade: float | None = None
    """Its outcome, if that is the one that counts for its unit."""
    tool_calls: float | None = None
    used_tokens: float | None = None
    cost: float | None = None
    seconds: float | None = None


class DrawInputs(NamedTuple):
    """What is needed of a trial to draw its lesson. `chance` and `effectiveness` are None for a new wording."""

    wording: int
    applied: int | None
    chance: float | None
    effectiveness: float | None
    earlier: float | None = None
    """The probability that an earlier run of the unit had."""
    earlier_blank: float | None = None


class TrialRow(NamedTuple):
    wording: int
    point: bytes
    state: bytes | None
    counted: bool | None
    """Whether the unit has an outcome that counts. None if it has no run yet."""


def _of_unit(column: sa.Column[Any]) -> sa.ScalarSelect[Any]:
    """Selects a value from one stored run of the unit, preferring the run whose outcome counts."""
    query = sa.select(column).where(
        exposures.c.scope == lessons.c.scope,
        exposures.c.lesson == lessons.c.id,
        exposures.c.unit == sa.bindparam("unit"),
        exposures.c.wording == lessons.c.wording,
    )
    return query.order_by(exposures.c.counted.desc()).limit(1).scalar_subquery()


def _of_lessons(*columns: sa.ColumnElement[Any]) -> sa.Select[Any]:
    joined = lessons.outerjoin(trials, (trials.c.scope == lessons.c.scope) & (trials.c.lesson == lessons.c.id))
    query = sa.select(lessons.c.id, lessons.c.wording, *columns).select_from(joined)
    return query.where(lessons.c.scope == sa.bindparam("scope"))


_CURRENT = (sa.case((trials.c.wording == lessons.c.wording, trials.c[name])) for name in ("chance", "effectiveness"))
_DRAW_INPUTS = per_run(_of_lessons(trials.c.applied, *_CURRENT))
_DRAW_INPUTS_FOR_UNIT = _DRAW_INPUTS.add_columns(_of_unit(exposures.c.probability), _of_unit(exposures.c.blank))
_TRIAL_ROWS = per_run(_of_lessons(lessons.c.point, trials.c.state, _of_unit(exposures.c.counted)))
_ALL_TRIAL_ROWS = _TRIAL_ROWS.order_by(lessons.c.created)
# Given the bare column, SQLite would walk the index of the whole scope rather than use the run's number.
_OF_RUN = (exposures.c.seq == sa.bindparam("seq")) & (exposures.c.scope.concat("") == sa.bindparam("scope"))
_ENTRIES = (
    sa.select(*(exposures.c[name] for name in ExposureRow.__slots__)).where(_OF_RUN).order_by(exposures.c.position)
)
_VALUES_OF = attrgetter(*ExposureRow.__slots__)
_ADD_PROMPT = per_run(prompts.insert())
_REVISE_PROMPT = prompts.update().where(prompts.c.seq == sa.bindparam("number"))
_NTH_PROMPT = sa.select(prompts.c.seq).filter_by(scope=sa.bindparam("scope")).limit(1).offset(sa.bindparam("skip"))

_OF_FIRST_RUN = {
    "failures": sa.func.coalesce(prompts.c.grade, 1.0),
    "passes": sa.func.coalesce(prompts.c.grade, 0.0),
    **{measure: prompts.c[column] for measure, column in USAGE_COLUMNS.items()},
}
_MEASURES = {"success": prompts.c.grade} | {
    measure: sa.case((prompts.c.is_first, value)) for measure, value in _OF_FIRST_RUN.items()
}


class TrialStore:
    def __init__(self, database: Database) -> None:
        self._db = database
        self._save_trial = per_run(database.upsert(trials))
        self._save_entry = per_run(database.upsert(exposures))

    def draws(self, scope: str, ids: Collection[str], unit: str | None = None) -> dict[str, DrawInputs]:
        rows = self._db.among(
            _DRAW_INPUTS if unit is None else _DRAW_INPUTS_FOR_UNIT, lessons.c.id, ids, scope=scope, unit=unit
        )
        return {id: DrawInputs(*rest) for id, *rest in rows}

    def trial_rows(self, scope: str, ids: Collection[str] | None, unit: str | None = None) -> dict[str, TrialRow]:
        """Returns the trials of these lessons, skipping unknown ids, or of all lessons if `ids` is None."""
        if ids is None:
            rows = self._db.rows(_ALL_TRIAL_ROWS, scope=scope, unit=unit)
        else:
            rows = self._db.among(_TRIAL_ROWS, lessons.c.id, ids, scope=scope, unit=unit)
        return {id: TrialRow(*rest) for id, *rest in rows}

    def entries(self, scope: str, seq: int) -> list[ExposureRow]:
        return [ExposureRow(*row) for row in self._db.rows(_ENTRIES, scope=scope, seq=seq)]

    def save_trials(self, conn: sa.Connection, rows: Sequence[dict[str, Any]]) -> None:
        self._db.run(conn, self._save_trial, *rows)

    def save_entries(self, conn: sa.Connection, entries: Sequence[ExposureRow]) -> None:
        rows = [dict(zip(ExposureRow.__slots__, _VALUES_OF(entry), strict=True)) for entry in entries]
        self._db.run(conn, self._save_entry, *rows)

    def save_prompt(
        self, conn: sa.Connection, scope: str, seq: int, tokens: int, contribution: RunContribution
    ) -> None:
        self._db.run(conn, _ADD_PROMPT, {"scope": scope, "seq": seq, "tokens": tokens, **contribution._asdict()})

    def add_tokens(self, conn: sa.Connection, scope: str, seq: int, tokens: int) -> None:
        conn.execute(prompts.update().filter_by(scope=scope, seq=seq).values(tokens=prompts.c.tokens + tokens))

    def revise_contribution(self, conn: sa.Connection, seq: int, contribution: RunContribution) -> None:
        self._db.run(conn, _REVISE_PROMPT, {"number": seq, **contribution._asdict()})

    def delete_run(self, conn: sa.Connection, scope: str, seq: int) -> None:
        conn.execute(exposures.delete().where(_OF_RUN), {"scope": scope, "seq": seq})
        conn.execute(prompts.delete().filter_by(scope=scope, seq=seq))

    def applications(self, scope: str) -> tuple[int, int]:
        query = sa.select(sa.func.sum(trials.c.applied), sa.func.sum(trials.c.succeeded)).filter_by(scope=scope)
        with self._db.read() as conn:
            applied, succeeded = conn.execute(query).one()
        return int(applied or 0), int(succeeded or 0)

    def tokens(self, scope: str, numbers: range = ALL_RUNS) -> tuple[int, int]:
        """Returns the number of runs with an eligible lesson, and the tokens that lessons added to their prompts."""
        query = sa.select(sa.func.count(), sa.func.sum(prompts.c.tokens)).where(_prompts_of(scope, numbers))
        with self._db.read() as conn:
            runs, tokens = conn.execute(query).one()
        return runs, int(tokens or 0)

    def has_more_runs(self, scope: str, than: int) -> bool:
        """Returns whether more than this many runs have had an eligible lesson."""
        return bool(self._db.rows(_NTH_PROMPT, scope=scope, skip=than))

    def book_sums(self, scope: str, numbers: range = ALL_RUNS) -> dict[str, tuple[WeightedSums, WeightedSums]]:
        """Returns each measure's sums over the runs that saw a drawn lesson, and over those that saw none.

        The second are weighted by the odds against seeing none, so that they stand for the same tasks as the first.
        """
        odds = (1 - prompts.c.none_chance) / prompts.c.none_chance
        plain = [(sa.func.count(value), sa.func.sum(value), sa.func.sum(value * value)) for value in _MEASURES.values()]
        weighted = [
            (sa.func.count(value), *(sa.func.sum(term) for term in _weighted_terms(odds, value)))
            for value in _MEASURES.values()
        ]
        shown = [
            WeightedSums(int(count), count, total, count, total, squares)
            for count, total, squares in self._sums(scope, numbers, False, plain)
        ]
        none = [WeightedSums(int(count), *rest) for count, *rest in self._sums(scope, numbers, True, weighted)]
        return dict(zip(_MEASURES, zip(shown, none, strict=True), strict=True))

    def _sums(
        self, scope: str, numbers: range, saw_none: bool, sums: Sequence[Sequence[sa.ColumnElement[Any]]]
    ) -> Iterator[tuple[float, ...]]:
        query = sa.select(*chain(*sums)).where(_prompts_of(scope, numbers), prompts.c.saw_none == saw_none)
        with self._db.read() as conn:
            return batched([float(total or 0) for total in conn.execute(query).one()], len(sums[0]), strict=True)


def _prompts_of(scope: str, numbers: range) -> sa.ColumnElement[bool]:
    return (prompts.c.scope == scope) & (prompts.c.seq >= numbers.start) & (prompts.c.seq < numbers.stop)


def _weighted_terms(weight: sa.ColumnElement[Any], value: sa.ColumnElement[Any]) -> list[sa.ColumnElement[Any]]:
    """Returns the terms of `WeightedSums`, each null where the value is."""
    weight = sa.case((value.is_not(None), weight))
    return [weight, weight * value, weight * weight, weight * weight * value, weight * weight * value * value]
