"""The scores that stand in for an outcome, because none was reported with them."""

import sqlalchemy as sa

from lessonbook.records.scores import grade, is_success, top_of_scale
from lessonbook.store.schema import scores

_OF_RUN = scores.c.seq == sa.bindparam("number")
_REMOVE = scores.delete().where(_OF_RUN)
_READ = sa.select(scores.c.score, scores.c.top).where(_OF_RUN, scores.c.top > 0)
_IN_SCOPE = scores.c.scope == sa.bindparam("name")
_HIGHEST = sa.select(sa.func.max(scores.c.score)).where(_IN_SCOPE)
# Each is one range of an index, so that the scores which stay as they are cost nothing.
_RESCALE = [
    scores.update().where(_IN_SCOPE, differs).values(top=sa.bindparam("new")).returning(scores.c.seq, scores.c.score)
    for differs in (scores.c.top < sa.bindparam("new"), scores.c.top > sa.bindparam("new"))
]


def remove(conn: sa.Connection, seq: int) -> bool:
    """Returns whether the run had such a score."""
    return bool(conn.execute(_REMOVE, {"number": seq}).rowcount)


def add(conn: sa.Connection, scope: str, seq: int, score: float) -> None:
    conn.execute(scores.insert(), {"scope": scope, "seq": seq, "score": score, "top": 0})


def grade_of(conn: sa.Connection, seq: int) -> float | None:
    row = conn.execute(_READ, {"number": seq}).first()
    return None if row is None else grade(row.score, row.top)


def rescale(conn: sa.Connection, scope: str) -> dict[int, bool]:
    """Reads the scores on the scope's present scale. Returns the outcomes of the runs for which that scale is new."""
    top = top_of_scale(conn.scalar(_HIGHEST, {"name": scope}) or 0.0)
    rows = [row for update in _RESCALE for row in conn.execute(update, {"name": scope, "new": top})]
    return {seq: is_success(score, top) for seq, score in rows}
