"""Sends a book's runs and outcomes to its back end, and tracks the runs that are still open."""

import weakref
from typing import Protocol

from lessonbook.backends import Backend
from lessonbook.errors import NotFoundError
from lessonbook.faults import log
from lessonbook.forks import on_fork
from lessonbook.recording.conversations import ConversationOpener
from lessonbook.recording.outbox import Outbox
from lessonbook.recording.sender import OutboxSender
from lessonbook.recording.serialize import redacted, serialize_run, storable_id
from lessonbook.records import Experience, Exposure, Outcome, Part, new_id

_EXIT_TIMEOUT_S = 1.0


class OpenRun(Protocol):
    def report(self, outcome: Outcome) -> bool: ...


class Recorder:
    """Shared by a book and its runs. It closes the back end when all of them have been collected, or at exit."""

    def __init__(self, backend: Backend) -> None:
        self.backend = backend
        name = new_id() if backend.name == ":memory:" else backend.name
        self.outbox = Outbox(name, backend.path, backend.token_id)
        if count := sum(map(len, self.outbox.waiting_for_other_tokens().values())):
            log.warning(
                "Runs that were recorded with another token wait for %s, %d in all. See `lessonbook outbox --db %s`.",
                *(name, count, name),
            )
        self._sender = OutboxSender(backend, self.outbox, backend.faults, is_shared=backend.name != ":memory:")
        self.conversations = ConversationOpener(backend)
        self._open_runs: weakref.WeakValueDictionary[tuple[str, str], OpenRun] = weakref.WeakValueDictionary()
        # A child's copy of its parent's run is never stored, and feedback given to it would be lost.
        on_fork(self, in_child=lambda recorder: recorder._open_runs.clear())
        self._finalizer = weakref.finalize(self, backend.close, _EXIT_TIMEOUT_S)

    def track(self, scope: str, id: str, run: OpenRun) -> None:
        """Registers a run that has begun, so that feedback can reach it before it is stored."""
        self._open_runs[scope, id] = run

    def store(
        self, scope: str, run: Experience, exposures: list[Exposure], prompt_tokens: int, part: Part | None = None
    ) -> bool:
        """Puts the run, without its secrets, in the book and returns True, or else in the outbox."""
        serialized = serialize_run(run, self.backend.redactor)._replace(part=part)
        return self._sender.send_run(scope, serialized, exposures, prompt_tokens)

    def feedback(self, scope: str, outcome: Outcome) -> None:
        """Gives an outcome to its run if that is still open, and else to the book or the outbox."""
        if (run := self._open_runs.get((scope, outcome.id))) is None or not run.report(outcome):
            clean = {"id": storable_id(outcome.id), "note": redacted(outcome.note, self.backend.redactor)}
            self._sender.send_outcome(scope, outcome.model_copy(update=clean))

    def flush(self) -> None:
        """Delivers what waits in the outbox, if the back end is available."""
        self._sender.flush()

    def is_waiting(self, scope: str, id: str) -> bool:
        """Returns whether the outbox holds this run, or an outcome for it."""
        return bool(self.outbox.paths_for(scope, id))

    def stored_steps(self, scope: str, id: str) -> int | None:
        """Returns the number of steps in the stored run, or None if it is not stored."""
        self.flush()
        try:
            return self.backend.step_count(scope, id)
        except NotFoundError:
            return None

    def close(self, timeout: float) -> None:
        if not self._finalizer.detach():
            return
        self._sender.drain(timeout)
        if not self.backend.close(timeout):
            log.warning("Lessonbook's reflection had not stopped after %.1f s. It will store nothing more.", timeout)
