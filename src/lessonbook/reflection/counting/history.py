"""The runs that one reflection may look at, loaded only when they are needed."""

from collections import Counter
from collections.abc import Callable, Collection, Hashable, Iterable, Mapping
from functools import cached_property
from typing import cast

from lessonbook.privacy import Provenance
from lessonbook.privacy.sources import RunSources
from lessonbook.reflection.counting.counts import Counts, RunDigest
from lessonbook.store import StoredRun

WINDOW = 2000
"""The latest runs, among which working calls are looked for."""
MAX_RUNS_PER_GROUP = 4
_MAX_CACHED_RUNS = 1000
_COMPARED_RUNS = 40

Load = Callable[[Collection[int]], Iterable[StoredRun]]
"""Gives runs by their numbers."""


class RunHistory:
    def __init__(self, counts: Counts, load: Load, latest_digests: Callable[[int], Mapping[int, RunDigest]]) -> None:
        self.counts = counts
        self.load = load
        self._latest_digests = latest_digests
        self._cached: dict[int, StoredRun] = {}
        self._kept: dict[Hashable, object] = {}
        self._sources: dict[int, RunSources] = {}

    @cached_property
    def window(self) -> Mapping[int, RunDigest]:
        """The digests of the latest runs by run number, newest first."""
        return self._latest_digests(WINDOW)

    def numbers(self, wanted: Callable[[RunDigest], bool], limit: int) -> list[int]:
        """The latest runs of the window that are wanted, a few of each group."""
        taken: Counter[str] = Counter()
        numbers = []
        for number, digest in self.window.items():
            if taken[digest.group] < MAX_RUNS_PER_GROUP and wanted(digest):
                taken[digest.group] += 1
                numbers.append(number)
                if len(numbers) == limit:
                    break
        return numbers

    def runs(self, numbers: Collection[int]) -> list[StoredRun]:
        """Those of these runs that still have their content, newest first."""
        if len(self._cached) > _MAX_CACHED_RUNS:
            self._cached = {number: self._cached[number] for number in numbers if number in self._cached}
            self._kept = {}
        if missing := set(numbers) - self._cached.keys():
            self._cached |= {stored.seq: stored for stored in self.load(missing)}
        return [self._cached[number] for number in sorted(set(numbers), reverse=True) if number in self._cached]

    def kept[Found](self, key: Hashable, find: Callable[[], Found]) -> Found:
        """What `find` works out from a run, which several failures may ask for. It is dropped with the runs."""
        if key not in self._kept:
            self._kept[key] = find()
        return cast("Found", self._kept[key])

    def provenance(self, about: Iterable[StoredRun]) -> Provenance:
        """Tells the constants of these runs. The latest others show what is rare."""
        if len(self._sources) > _MAX_CACHED_RUNS:
            self._sources = {}
        runs = {stored.seq: stored.run for stored in (*about, *self._latest)}
        return Provenance(runs.values(), self._sources)

    @cached_property
    def _latest(self) -> list[StoredRun]:
        return self.runs(list(self._latest_digests(_COMPARED_RUNS)))

    def digest(self, stored: StoredRun) -> RunDigest:
        """The stored digest, unless the run has grown since it was counted."""
        known = self.window.get(stored.seq)
        return known if known and stored.change <= self.counts.cursor else RunDigest.of(stored.run)
