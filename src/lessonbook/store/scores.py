"""The scores that stand in for an outcome, because none was reported with them.

`top` names the scale on which a score was last read: its top or, if it has zero in its middle, its bottom.
"""

import sqlalchemy as sa

from lessonbook.records.scores import MAX_COUNTED, Scale, scale_of
from lessonbook.store.schema import scores

_OF_RUN = scores.c.seq == sa.bindparam("number")
_REMOVE = scores.delete().where(_OF_RUN)
_READ = sa.select(scores.c.score, scores.c.top).where(_OF_RUN, scores.c.top != 0)
_IN_SCOPE = scores.c.scope == sa.bindparam("name")
_SCORES = sa.select(scores.c.score).where(_IN_SCOPE)
_COUNT = sa.select(sa.func.count()).select_from(_SCORES.limit(MAX_COUNTED).subquery())
_ENDS = sa.select(
    *(
        sa.func.coalesce(_SCORES.order_by(order).limit(1).offset(sa.bindparam("strays")).scalar_subquery(), 0.0)
        for order in (scores.c.score, scores.c.score.desc())
    )
)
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
    return None if row is None else Scale.holding(min(row.top, 0), abs(row.top)).grade(row.score)


def rescale(conn: sa.Connection, scope: str) -> dict[int, bool]:
    """Reads the scores on the scope's present scale. Returns the outcomes of the runs for which that scale is new."""

    def ends(strays: int) -> tuple[float, float]:
        row = conn.execute(_ENDS, {"name": scope, "strays": strays}).one()
        return row[0], row[1]

    scale = scale_of(conn.execute(_COUNT, {"name": scope}).scalar_one(), ends)
    top = scale.bottom if scale.bottom < 0 else scale.top
    rows = [row for update in _RESCALE for row in conn.execute(update, {"name": scope, "new": top})]
    return {seq: scale.is_success(score) for seq, score in rows}
