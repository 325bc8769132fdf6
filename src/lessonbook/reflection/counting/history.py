"""The runs that one reflection may look at, loaded only when they are needed."""

from collections import Counter
from collections.abc import Callable, Collection, Iterable, Mapping
from functools import cached_property

from lessonbook.privacy import Provenance
from lessonbook.privacy.sources import RunSources
from lessonbook.reflection.counting.counts import Counts, RunDigest
from lessonbook.reflection.counting.shell.attempts import Attempt
from lessonbook.reflection.counting.shell.sessions import Session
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
        self._sessions: dict[int, Session] = {}
        self._attempts: dict[tuple[int, str], Attempt | None] = {}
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
            self._sessions, self._attempts = {}, {}
        if missing := set(numbers) - self._cached.keys():
            self._cached |= {stored.seq: stored for stored in self.load(missing)}
        return [self._cached[number] for number in sorted(set(numbers), reverse=True) if number in self._cached]

    def session(self, stored: StoredRun) -> Session:
        if stored.seq not in self._sessions:
            self._sessions[stored.seq] = Session(stored, self.digest(stored))
        return self._sessions[stored.seq]

    def attempt(self, stored: StoredRun, key: str) -> Attempt | None:
        """What the run did about a failure of its shell."""
        if (stored.seq, key) not in self._attempts:
            self._attempts[stored.seq, key] = Attempt.find(self.session(stored), key)
        return self._attempts[stored.seq, key]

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
