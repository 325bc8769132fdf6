"""Blocking work in threads: async twins of methods, so that their logic is written once, and detached calls."""

import asyncio
import functools
import threading
from collections.abc import Callable, Coroutine
from concurrent.futures import Executor, Future
from contextvars import ContextVar
from typing import Any, ParamSpec, TypeVar

Arguments = ParamSpec("Arguments")
Result = TypeVar("Result")

cancelled: ContextVar[threading.Event | None] = ContextVar("lessonbook_cancelled", default=None)
"""Inside a twin's thread, the event that is set when its caller is cancelled."""


def asyncify(blocking: Callable[Arguments, Result]) -> Callable[Arguments, Coroutine[Any, Any, Result]]:
    @functools.wraps(blocking)
    async def awaitable(*args: Arguments.args, **kwargs: Arguments.kwargs) -> Result:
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

    def submit(
        self, work: Callable[Arguments, Result], /, *args: Arguments.args, **kwargs: Arguments.kwargs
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
    """Calls in a thread, to the end: a second cancellation must not take a run with it."""
    try:
        future = asyncio.get_running_loop().run_in_executor(None, blocking, *arguments)
    except RuntimeError:  # The loop or the interpreter is shutting down, and starts no more threads.
        blocking(*arguments)
    else:
        await asyncio.shield(future)
