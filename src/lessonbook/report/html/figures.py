"""A scope's totals, outcomes and lift, kept in blocks of runs so that a page reads only the blocks that changed."""

import threading
from bisect import bisect_right
from functools import cached_property
from typing import NamedTuple

import numpy as np
import sqlalchemy as sa
from numpy.typing import NDArray

from lessonbook.stats import WeightedSums
from lessonbook.store import Store
from lessonbook.store.schema import runs, scopes
from lessonbook.store.trials import ALL_RUNS, TrialStore
from lessonbook.trials.effects import BookEffect, book_effect
from lessonbook.trials.means import Arms

BLOCK_RUNS = 1000


class Totals(NamedTuple):
    """Counts of runs: all, with an outcome, passed, and judged by a model; and of their failed calls."""

    runs: int = 0
    decided: int = 0
    passed: int = 0
    judged: int = 0
    failed_calls: int = 0


class _Block:
    """A scope's runs within a range of numbers. Each figure is read when it is first needed."""

    def __init__(self, store: Store, scope: str, numbers: range) -> None:
        self._store, self._scope, self.numbers = store, scope, numbers
        self._within = (runs.c.scope == scope) & (runs.c.seq >= numbers.start) & (runs.c.seq < numbers.stop)

    @cached_property
    def totals(self) -> Totals:
        count, errors = sa.func.count(), sa.func.coalesce(sa.func.sum(runs.c.errors), 0)
        columns = count, sa.func.count(runs.c.success), count.filter(runs.c.success), count.filter(runs.c.judged)
        return Totals(*self._store.rows(sa.select(*columns, errors).where(self._within))[0])

    @cached_property
    def outcomes(self) -> NDArray[np.float64]:
        query = sa.select(runs.c.timestamp, runs.c.success).where(self._within, runs.c.success.is_not(None))
        return np.array(list(map(tuple, self._store.rows(query.order_by(runs.c.seq)))), float).reshape(-1, 2)

    @cached_property
    def sums(self) -> dict[str, NDArray[np.float64]]:
        sums = TrialStore(self._store).book_sums(self._scope, self.numbers)
        return {measure: np.array(arms) for measure, arms in sums.items()}

    @cached_property
    def tokens(self) -> tuple[int, int]:
        return TrialStore(self._store).tokens(self._scope, self.numbers)


class ScopeFigures:
    def __init__(self, blocks: list[_Block]) -> None:
        self.blocks = blocks

    @property
    def totals(self) -> Totals:
        return Totals(*map(sum, zip(*(block.totals for block in self.blocks), strict=True)))

    @property
    def outcomes(self) -> NDArray[np.float64]:
        """A row with the time and outcome of each run that has one, oldest first."""
        rows = np.concatenate([block.outcomes for block in self.blocks])
        return rows.take(rows[:, 0].argsort(kind="stable"), axis=0)

    @property
    def tokens(self) -> tuple[int, int]:
        """The number of runs with an eligible lesson, and the tokens that lessons added to their prompts."""
        eligible, added = map(sum, zip(*(block.tokens for block in self.blocks), strict=True))
        return eligible, added

    @property
    def lift(self) -> BookEffect:
        sums = {name: np.sum([block.sums[name] for block in self.blocks], axis=0) for name in self.blocks[0].sums}
        arms = {name: Arms(*(WeightedSums(int(n), *rest) for n, *rest in both.tolist())) for name, both in sums.items()}
        return book_effect(arms, *self.tokens)


class _Kept(NamedTuple):
    erasures: tuple[str, bytes | None]
    """Changes when a run or the whole scope is forgotten, which leaves no changed run to be found."""
    change: int
    blocks: list[_Block]


class Figures:
    """Thread-safe. It sees the writes of other processes, since every write of a run moves its `change`."""

    def __init__(self, store: Store) -> None:
        self._store = store
        self._kept: dict[str, _Kept] = {}
        self._lock = threading.Lock()

    def of(self, scope: str) -> ScopeFigures:
        with self._lock:
            stored = self._store.rows(sa.select(scopes.c.epoch, scopes.c.change).filter_by(scope=scope))
            [(epoch, change)] = stored or [("", 0)]
            erasures, kept = (epoch, self._store.scopes.forget_marker(scope)), self._kept.pop(scope, None)
            if kept is None or kept.erasures != erasures:
                blocks = self._blocks_from(scope, 0)
            else:
                blocks = kept.blocks if kept.change == change else self._renewed(scope, kept)
            if stored:
                self._kept[scope] = _Kept(erasures, change, blocks)
        return ScopeFigures(blocks)

    def prepare(self, scope: str) -> None:
        """Reads a large scope's blocks ahead of its first page."""
        if self._store.scopes.change(scope) > BLOCK_RUNS:
            for block in self.of(scope).blocks[:-1]:
                _ = block.totals, block.outcomes, block.sums, block.tokens

    def _renewed(self, scope: str, kept: _Kept) -> list[_Block]:
        starts = [block.numbers.start for block in kept.blocks]
        changed = self._store.rows(sa.select(runs.c.seq).filter_by(scope=scope).where(runs.c.change > kept.change))
        stale = {bisect_right(starts, seq) - 1 for (seq,) in changed}
        full = [
            _Block(self._store, scope, block.numbers) if index in stale else block
            for index, block in enumerate(kept.blocks[:-1])
        ]
        return full + self._blocks_from(scope, starts[-1])

    def _blocks_from(self, scope: str, start: int) -> list[_Block]:
        """The last block is open, and takes the runs that are yet to come."""
        blocks: list[_Block] = []
        next_start = sa.select(runs.c.seq).filter_by(scope=scope).order_by(runs.c.seq).offset(BLOCK_RUNS).limit(1)
        while start < ALL_RUNS.stop:
            stop = self._store.value(next_start.where(runs.c.seq >= start)) or ALL_RUNS.stop
            blocks.append(_Block(self._store, scope, range(start, stop)))
            start = stop
        return blocks
