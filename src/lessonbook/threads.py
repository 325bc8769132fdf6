"""Runs blocking work in threads: async versions of methods, so that their logic is written once, and daemon calls."""

import asyncio
import functools
import threading
from collections.abc import Callable, Coroutine
from concurrent.futures import Executor, Future
from contextvars import ContextVar
from typing import Any

cancelled: ContextVar[threading.Event | None] = ContextVar("lessonbook_cancelled", default=None)
"""Inside a call made through `asyncify`, the event that is set when its async caller is cancelled."""


def asyncify[**Params, Result](blocking: Callable[Params, Result]) -> Callable[Params, Coroutine[Any, Any, Result]]:
    """Returns an async version of a function, which runs it in a thread and is named with an `a` in front."""

    @functools.wraps(blocking)
    async def awaitable(*args: Params.args, **kwargs: Params.kwargs) -> Result:
        stop = threading.Event()

        def call() -> Result:
            cancelled.set(stop)
            return blocking(*args, **kwargs)

        try:
            return await asyncio.to_thread(call)
        except asyncio.CancelledError:
            stop.set()
            raise

    awaitable.__name__ = f"a{blocking.__name__}"
    return awaitable


class DaemonExecutor(Executor):
    """Gives each call a thread, which unlike a pool's neither outlives the call nor holds up the process's exit."""

    def submit[**Params, Result](
        self, work: Callable[Params, Result], /, *args: Params.args, **kwargs: Params.kwargs
    ) -> Future[Result]:
        future: Future[Result] = Future()
        future.set_running_or_notify_cancel()

        def run() -> None:
            try:
                future.set_result(work(*args, **kwargs))
            except BaseException as error:  # noqa: BLE001 - the caller gets it from the future.
                future.set_exception(error)

        threading.Thread(target=run, name="lessonbook-call", daemon=True).start()
        return future


async def shielded(blocking: Callable[..., object], *arguments: Any) -> None:
    """Runs a call in a thread to completion, so that a second cancellation cannot lose a run that is being stored."""
    try:
        future = asyncio.get_running_loop().run_in_executor(None, blocking, *arguments)
    except RuntimeError:  # The loop or the interpreter is shutting down, and starts no more threads.
        blocking(*arguments)
    else:
        await asyncio.shield(future)
