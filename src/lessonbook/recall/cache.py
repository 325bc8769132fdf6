"""Keeps in-memory indexes in sync with the store, within a memory limit."""

import threading
from collections import OrderedDict
from collections.abc import Callable
from contextlib import nullcontext
from typing import Protocol

from lessonbook.forks import on_fork
from lessonbook.records import LearningPoint
from lessonbook.store import Store


class Index(Protocol):
    @property
    def bytes(self) -> int: ...

    @property
    def needs_rebuild(self) -> bool: ...

    def put(self, point: LearningPoint) -> None: ...


_OVERHEAD_BYTES = 4000


class CachedIndex[IndexT: Index]:
    """One scope's index. Hold `lock` to use it, and never call the store meanwhile: a writer may be waiting for it."""

    def __init__(self, index: IndexT, epoch: str) -> None:
        self.index = index
        self.lock = threading.Lock()
        self.loading = threading.Lock()
        """Held by the thread that loads new lessons into the index. Unused if the index is read inside writes."""
        self.embedding = threading.Lock()
        """Held by the thread that is embedding the index's lessons."""
        self.epoch = epoch
        self.revision = 0
        self.latest: LearningPoint | None = None
        self.counted_bytes = 0
        self._versions: dict[str, int] = {}

    def apply(self, points: list[LearningPoint], revision: int) -> None:
        with self.lock:
            for point in points:
                # Threads read the store concurrently, so an older version may arrive after a newer one.
                if point.version > self._versions.get(point.id, 0):
                    self.index.put(point)
                    self._versions[point.id] = point.version
                    self.latest = point
            self.revision = max(self.revision, revision)


class IndexCache[IndexT: Index]:
    """An LRU cache of one index for each scope. Set `in_writes` if the indexes are read inside transactions."""

    def __init__(self, store: Store, new_index: Callable[[], IndexT], max_bytes: int, *, in_writes: bool) -> None:
        self._store = store
        self._new_index = new_index
        self._max_bytes = max_bytes
        self._in_writes = in_writes
        self.clear()
        on_fork(self, in_child=IndexCache.clear)  # Another thread may have been halfway through a change.

    def clear(self) -> None:
        self._lock = threading.Lock()
        self._indexes: OrderedDict[str, CachedIndex[IndexT]] = OrderedDict()
        self._bytes = 0

    def cached(self, scope: str) -> CachedIndex[IndexT] | None:
        """The scope's index as it is, which may be behind the store."""
        return self._indexes.get(scope)

    def fresh(self, scope: str) -> CachedIndex[IndexT]:
        """Returns the scope's index, brought up to date with the store."""
        cached_index = self._indexes.get(scope)
        known = cached_index.revision if cached_index else 0
        epoch, revision = self._store.lessons.revision(scope)
        if (
            not cached_index
            or cached_index.epoch != epoch
            or revision < known
            or cached_index.index.needs_rebuild
            or self._was_rolled_back(scope, cached_index)
        ):
            self.keep(scope, cached_index := CachedIndex(self._new_index(), epoch))
        if revision > cached_index.revision:
            with nullcontext() if self._in_writes else cached_index.loading:
                cached_index.apply(self._store.lessons.changed_since(scope, cached_index.revision), revision)
        self.keep(scope, cached_index)
        return cached_index

    def keep(self, scope: str, cached_index: CachedIndex[IndexT]) -> None:
        """Stores the index with its current size, and evicts the least recently used others if there is no room."""
        with self._lock:
            if old := self._indexes.pop(scope, None):
                self._bytes -= old.counted_bytes
            self._indexes[scope] = cached_index
            cached_index.counted_bytes = cached_index.index.bytes + _OVERHEAD_BYTES
            self._bytes += cached_index.counted_bytes
            # The largest scope is not counted, or one huge book and one small one would keep evicting each other.
            while self._bytes > self._max_bytes and self._bytes - self._largest() > self._max_bytes:
                self._bytes -= self._indexes.popitem(last=False)[1].counted_bytes

    def _largest(self) -> int:
        return max(cached_index.counted_bytes for cached_index in self._indexes.values())

    def _was_rolled_back(self, scope: str, cached_index: CachedIndex[IndexT]) -> bool:
        """Whether the last write that the index saw was rolled back."""
        if not self._in_writes or (seen := cached_index.latest) is None:
            return False
        stored = self._store.lessons.find(scope, seen.id)
        return stored is None or (stored.version <= seen.version and stored != seen)
