"""The threads that serve agents' requests.

They are few, since more would only contend for the GIL, and separate, so that the dashboard cannot exhaust them.
"""

import asyncio
from collections.abc import Callable
from concurrent.futures import ThreadPoolExecutor
from typing import NamedTuple
from weakref import WeakValueDictionary

from lessonbook.backends import LocalBackend

LOCK_TIMEOUT_S = 10.0
"""Seconds that a run waits for a locked book, before its client is told to try again."""
_MAX_JOBS_PER_COMMIT = 100


class _Job(NamedTuple):
    scope: str
    store: Callable[[], None]
    done: asyncio.Future[None]


class AgentExecutor:
    def __init__(self, backend: LocalBackend) -> None:
        self._backend = backend
        self._readers = ThreadPoolExecutor(4, "lessonbook-recall")
        self._writers = ThreadPoolExecutor(4, "lessonbook-record")
        self._loaded: set[str] = set()
        self._loading: WeakValueDictionary[str, asyncio.Lock] = WeakValueDictionary()
        self._queues: dict[str, list[_Job]] = {}
        self._tasks: set[asyncio.Task[None]] = set()

    async def read[Result](self, work: Callable[[], Result]) -> Result:
        return await asyncio.get_running_loop().run_in_executor(self._readers, work)

    async def recall[Result](self, scope: str, work: Callable[[], Result]) -> Result:
        """Like `read`, but a scope's first request runs alone.

        Otherwise every thread would be busy loading that scope's index, and none would serve other scopes.
        """
        if scope not in self._loaded:
            async with self._loading.setdefault(scope, asyncio.Lock()):
                if scope not in self._loaded:
                    result = await self.read(work)
                    self._loaded.add(scope)
                    return result
        return await self.read(work)

    async def write(self, scope: str, store: Callable[[], None]) -> None:
        """Returns once the run is on disk. Runs that arrive during one commit share the next."""
        lock = "" if self._backend.path else scope  # A file has one lock for all scopes.
        if lock not in self._queues:
            self._queues[lock] = []
            self._tasks.add(task := asyncio.create_task(self._drain(lock)))
            task.add_done_callback(self._tasks.discard)
        self._queues[lock].append(job := _Job(scope, store, asyncio.get_running_loop().create_future()))
        await asyncio.shield(job.done)

    async def _drain(self, lock: str) -> None:
        queue = self._queues[lock]
        while batch := queue[:_MAX_JOBS_PER_COMMIT]:
            finished, error = await asyncio.get_running_loop().run_in_executor(self._writers, self._commit, lock, batch)
            for job in finished:
                queue.remove(job)
                if error:
                    job.done.set_exception(error)
                else:
                    job.done.set_result(None)
        del self._queues[lock]

    def _commit(self, lock: str, batch: list[_Job]) -> tuple[list[_Job], Exception | None]:
        """Stores a batch in one transaction, and returns the jobs that are finished, with their error if any.

        If one job raises, only that one is finished. The others are rolled back, and stay queued.
        """
        failed = batch
        try:
            with self._backend.store.write(lock, LOCK_TIMEOUT_S):
                for job in batch:
                    failed = [job]
                    job.store()
                failed = batch
        except Exception as error:  # noqa: BLE001 - it is raised in the requests that wait.
            return failed, error
        for job in batch:
            self._backend.notify_changes(job.scope, 1)  # Only now can a reflection see the run.
        return batch, None
