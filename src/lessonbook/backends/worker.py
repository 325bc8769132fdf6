"""Reflects for all the scopes of a PostgreSQL book, from any number of machines, on a Procrastinate queue.

The book itself says which scopes are due, so a job that is lost with its worker is simply queued again.
"""

import asyncio
import logging
import signal
import threading
import time
from contextlib import suppress

from lessonbook.backends.local import LocalBackend
from lessonbook.backends.local.background import RETRY_S
from lessonbook.errors import MissingExtraError, StoreError
from lessonbook.records import ReflectionType
from lessonbook.reflection.details import ReflectionDetails
from lessonbook.store.database import POSTGRES_OPTIONS
from lessonbook.threads import asyncify, cancelled

try:
    import procrastinate
    import psycopg
    from procrastinate.exceptions import AlreadyEnqueued, ConnectorException
except ImportError as error:
    raise MissingExtraError("lessonbook worker", "postgres") from error

log = logging.getLogger("lessonbook")

QUEUE = "lessonbook"
SWEEP_INTERVAL_S = 5
"""Seconds between checks for scopes that are due a reflection."""


class Worker:
    def __init__(self, backend: LocalBackend, url: str, concurrency: int) -> None:
        self._backend = backend
        self._url = url.replace("+psycopg:", ":", 1)
        self._concurrency = concurrency
        self._stopping = asyncio.Event()

    async def run(self) -> None:
        """Works until SIGINT or SIGTERM, and reconnects after a restart of the database."""
        for number in (signal.SIGINT, signal.SIGTERM):
            asyncio.get_running_loop().add_signal_handler(number, self._stopping.set)
        while not self._stopping.is_set():
            try:
                await self._work()
            except (ConnectorException, psycopg.OperationalError, StoreError) as error:
                log.warning("The database is not answering (%s). Trying again.", type(error).__name__)
            await self._pause(1)

    async def _work(self) -> None:
        connector = procrastinate.PsycopgConnector(
            conninfo=self._url, kwargs=POSTGRES_OPTIONS, min_size=1, max_size=self._concurrency + 2
        )
        app = procrastinate.App(connector=connector)

        @app.task(name="lessonbook.reflect", queue=QUEUE)
        async def reflect(scope: str) -> None:
            if await asyncify(self._reflect)(scope):
                await self._enqueue(app, scope, RETRY_S)

        @app.periodic(cron=f"* * * * * */{SWEEP_INTERVAL_S}")
        @app.task(name="lessonbook.sweep", queue=QUEUE, queueing_lock="lessonbook.sweep", priority=-1)
        async def sweep(timestamp: int) -> None:
            for job in await app.job_manager.get_stalled_jobs(queue=QUEUE):
                await app.job_manager.finish_job(job, procrastinate.jobs.Status.FAILED, delete_job=True)
            for scope in await asyncio.to_thread(self._due_scopes):
                await self._enqueue(app, scope, 0)

        await asyncio.to_thread(self._create_queue, app)
        async with app.open_async():
            working = asyncio.create_task(
                app.run_worker_async(
                    queues=[QUEUE],
                    concurrency=self._concurrency,
                    delete_jobs="always",
                    shutdown_graceful_timeout=2,
                    install_signal_handlers=False,
                )
            )
            stopping = asyncio.create_task(self._stopping.wait())
            await asyncio.wait([working, stopping], return_when=asyncio.FIRST_COMPLETED)
            stopping.cancel()
            working.cancel()
            with suppress(asyncio.CancelledError):
                await working

    def _create_queue(self, app: procrastinate.App) -> None:
        with self._backend.store.write("") as conn:
            if conn.exec_driver_sql("SELECT to_regclass('procrastinate_jobs')").scalar() is None:
                conn.exec_driver_sql(app.schema_manager.get_schema().replace("%", "%%"))

    def _due_scopes(self) -> list[str]:
        settings = self._backend.settings
        return self._backend.reflector.due(
            settings.min_experiences, time.time() - settings.reflection_interval.total_seconds()
        )

    async def _enqueue(self, app: procrastinate.App, scope: str, delay: float) -> None:
        lock = f"lessonbook.{'retry' if delay else 'reflect'}.{scope}"
        job = app.configure_task("lessonbook.reflect", queueing_lock=lock, schedule_in={"seconds": int(delay)})
        with suppress(AlreadyEnqueued):
            await job.defer_async(scope=scope)

    def _reflect(self, scope: str) -> bool:
        """Reflects on the scope if needed, and returns whether the LLM still has work left on it."""
        reflector = self._backend.reflector
        if reflector.backlog(scope) > 0 or reflector.model_has_work(scope):
            stop = cancelled.get() or threading.Event()
            if result := reflector.on_book(scope, ReflectionType.SELF_EVALUATION, stop, wait=False):
                details = ReflectionDetails.from_dict(result.metadata)
                new = details.new_runs, details.new_lessons, details.seconds
                log.info("Reflected on %r: %d new runs or outcomes, %d new lessons, %.1f s.", scope, *new)
                for error in details.llm.errors if details.llm else ():
                    log.warning("The model failed on %r: %s", scope, error)
        return reflector.model_is_behind(scope)

    async def _pause(self, seconds: float) -> None:
        with suppress(TimeoutError):
            await asyncio.wait_for(self._stopping.wait(), seconds)
