"""Gives a run that has only a score the outcome that its score stands for."""

from collections.abc import Iterable

import sqlalchemy as sa

from lessonbook.records import Experience, Outcome
from lessonbook.records.scores import deciding_score
from lessonbook.store import Store, scores
from lessonbook.trials.manager import Trials


class Scoring:
    """Call it in the transaction that stores the run or the outcome, after the trials have counted that."""

    def __init__(self, store: Store, trials: Trials) -> None:
        self._store = store
        self._trials = trials

    def add(self, conn: sa.Connection, scope: str, runs: Iterable[tuple[int, Experience]]) -> None:
        """Takes runs that are new, each with its number."""
        scored = [(seq, score) for seq, run in runs if (score := deciding_score(run)) is not None]
        for seq, score in scored:
            scores.add(conn, scope, seq, score)
        if scored:
            self._apply(conn, scope, {})

    def revise(self, conn: sa.Connection, scope: str, seq: int, reported: Outcome | Experience) -> None:
        """Takes what has just been reported about a stored run. A reported success or failure overrules any score."""
        if (score := deciding_score(reported)) is not None:
            if scores.remove(conn, seq) or not self._has_outcome(scope, seq):
                scores.add(conn, scope, seq, score)
                self._apply(conn, scope, {})
        elif reported.success is not None and not reported.judged and scores.remove(conn, seq):
            self._apply(conn, scope, {seq: reported.success})

    def _apply(self, conn: sa.Connection, scope: str, reported: dict[int, bool]) -> None:
        # The first 1 looks like a reward. Once a 4 has come it was one star, and its outcome changes.
        outcomes = reported | scores.rescale(conn, scope)
        for stored in self._store.runs.numbered(scope, outcomes):
            run = self._store.runs.revise(conn, scope, stored, Outcome(id=stored.run.id, success=outcomes[stored.seq]))
            self._trials.revise(conn, scope, stored.seq, run or stored.run)

    def _has_outcome(self, scope: str, seq: int) -> bool:
        return any(run.success is not None and not run.judged for _, _, run in self._store.runs.numbered(scope, [seq]))
