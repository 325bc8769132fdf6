"""Brings the trials of a format 1 book to format 2. The sums here are frozen copies of that format's arithmetic."""

from collections import defaultdict
from math import prod
from typing import Any

import orjson
import sqlalchemy as sa

from lessonbook.store.schema import bodies, exposures, lessons, prompts, runs, scores, trials, versions

Row = sa.Row[*tuple[Any, ...]]


def to_format_2(conn: sa.Connection, scope: str) -> None:
    _fill_exposures(conn, scope)
    for row in conn.execute(sa.select(trials.c.lesson, trials.c.state).filter_by(scope=scope)).all():
        state = _with_missing_outcomes(conn, scope, row.lesson, orjson.loads(row.state))
        conn.execute(trials.update().filter_by(scope=scope, lesson=row.lesson).values(state=orjson.dumps(state)))
    _fill_prompts(conn, scope)
    _note_scores(conn, scope)


def _fill_exposures(conn: sa.Connection, scope: str) -> None:
    """The run whose outcome counts stands for its unit, or else the first."""
    column, other = exposures.c, exposures.alias().c
    same_unit = (other[name] == column[name] for name in ("scope", "lesson", "unit", "wording"))
    has_better = sa.exists().where(*same_unit, other.counted | (other.seq < column.seq))
    values = {
        "propensity": column.probability,
        "grade": sa.case((column.success, 1.0), (~column.success, 0.0)),
        "is_first": column.counted | (column.unit.is_not(None) & ~has_better),
        "expected_unfailed": column.expected_success,
        "expected_passed": column.expected_success,
    }
    conn.execute(exposures.update().where(column.scope == scope).values(values))


def _with_missing_outcomes(conn: sa.Connection, scope: str, lesson: str, state: dict[str, Any]) -> dict[str, Any]:
    """Failures and passes per run are the tally of success, plus the units that have no outcome."""
    query = sa.select(exposures).filter_by(scope=scope, lesson=lesson, wording=state["wording"])
    waiting = conn.execute(query.filter_by(is_first=True, counted=False)).all()
    for evidence, since in ((state["evidence"], state["first_round"]), (state["recheck"], state["round"])):
        for basis, good in (("failures", 1), ("passes", 0)) if evidence else ():
            more = (_tally(row, good) for row in waiting if row.round >= since)
            evidence["tallies"][basis] = list(map(sum, zip(evidence["tallies"]["success"], *more, strict=True)))
    since_wording = sa.select(versions.c.change).filter_by(scope=scope, lesson=lesson)
    reasons = conn.scalars(since_wording.where(versions.c.version >= state["wording"]))
    is_retired = conn.scalar(sa.select(lessons.c.status).filter_by(scope=scope, id=lesson)) == "retired"
    state["evidence"]["is_negligible"] = is_retired and any(
        orjson.loads(change)["reason"].startswith("does next to nothing") for change in reasons.all()
    )
    return state


def _tally(row: Row, good: int) -> tuple[float, ...]:
    spread, residual = row.probability * (1 - row.probability), good - row.expected_success
    centered = row.shown - row.probability if spread else 0.0
    arms = (1, 0, good, 0) if row.shown else (0, 1, 0, good)
    return centered * residual, centered**2, (centered**2 + 2 * spread) / 3 * residual**2, spread, *arms


def _fill_prompts(conn: sa.Connection, scope: str) -> None:
    """No run was left blank on purpose, but one with few lessons had a fair chance of seeing none."""
    names = ("seq", "probability", "shown", "unit", "is_first", "counted", "grade")
    query = sa.select(*(exposures.c[name] for name in names)).filter_by(scope=scope).order_by(exposures.c.position)
    by_run = defaultdict(list)
    for row in conn.execute(query.where(exposures.c.probability < 1)):
        by_run[row.seq].append(row)
    rows = [
        {"number": seq, "saw_none": not any(row.shown for row in drawn), "none_chance": chance}
        | {"is_first": drawn[0].is_first, "grade": drawn[0].grade if drawn[0].counted else None}
        for seq, drawn in by_run.items()
        if drawn[0].unit and (chance := prod(1 - row.probability for row in drawn)) >= 0.01
    ]
    if rows:
        conn.execute(prompts.update().where(prompts.c.seq == sa.bindparam("number")), rows)


def _note_scores(conn: sa.Connection, scope: str) -> None:
    """Scores that came without an outcome are read when the scope gets its next one."""
    query = sa.select(runs.c.seq, runs.c.feedback, bodies.c.body).join_from(runs, bodies)
    rows = [
        {"scope": scope, "seq": seq, "score": score, "top": 0}
        for seq, feedback, body in conn.execute(query.where(runs.c.scope == scope, runs.c.success.is_(None)))
        if isinstance(score := _score_in(body, feedback), int | float)
    ]
    if rows:
        conn.execute(scores.insert(), rows)


def _score_in(body: bytes, feedback: bytes | None) -> object:
    try:
        return (orjson.loads(body) | orjson.loads(feedback or b"{}")).get("score")
    except ValueError, TypeError:
        return None  # A damaged run must not keep the book from opening.
