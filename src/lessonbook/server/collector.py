"""Converts live OpenTelemetry traces to runs.

Spans wait in the database, so any server can take the next batch, even after a restart.
"""

import time
from collections import defaultdict
from collections.abc import Iterator, Mapping
from contextlib import contextmanager
from typing import Any

import orjson
import sqlalchemy as sa
from pydantic import TypeAdapter

from lessonbook.backends import LocalBackend
from lessonbook.errors import LogError, StoreError
from lessonbook.formats.core.fields import as_log_errors
from lessonbook.formats.core.scores import Score
from lessonbook.formats.core.spans import Span
from lessonbook.formats.core.traces import Traces
from lessonbook.formats.otlp import spans_and_scores
from lessonbook.growth import RunOutline
from lessonbook.recording.serialize import redacted, serialize_run, storable_name
from lessonbook.records import Experience, Skipped, digest
from lessonbook.store import StoredRun
from lessonbook.store.spans import SpanStore

ROOT_SPAN_TIMEOUT_S = 60.0
"""Seconds to wait for the root span before converting a trace. The root may be in another service, or lost."""
SPAN_RETENTION_S = 24 * 3600.0
"""Seconds after its last span for which a trace can still grow."""
_MAX_CANDIDATES = 50
"""How many recent runs with the same task are checked for one that a trace continues."""
_ID_FIELDS = ("trace", "id", "parent", "span")
_SPAN, _SCORE = TypeAdapter(Span), TypeAdapter(Score)


class Collector:
    def __init__(self, backend: LocalBackend) -> None:
        self._backend = backend
        self._store = backend.store
        self._spans = SpanStore(backend.store)
        self._faults = backend.faults

    def receive(self, scope: str, document: Mapping[str, Any]) -> list[str]:
        """Stores an OTLP request's spans, and converts the traces that have their root.

        When this returns, the spans are on disk. It returns the reasons why any complete trace gave no run.
        """
        by_trace: dict[str, list[Span | Score]] = defaultdict(list)
        with as_log_errors():
            for part in spans_and_scores(document):
                by_trace[part.trace].append(part)
        packed = {trace: [self._pack(part) for part in parts] for trace, parts in by_trace.items()}
        warnings = []
        with self._writing(scope) as conn:
            for trace, parts in by_trace.items():
                has_root = any(isinstance(part, Span) and part.parent in (None, trace) for part in parts)
                if self._spans.add(conn, scope, trace, packed[trace], has_root):
                    warnings += self._convert_to_run(conn, scope, trace)
        return warnings

    def sweep(self, quiet: float = ROOT_SPAN_TIMEOUT_S, kept: float = SPAN_RETENTION_S) -> None:
        """Converts the idle traces whose root has not arrived, and drops the spans of old traces."""
        deadline = time.monotonic() + 5
        while time.monotonic() < deadline and (waiting := self._spans.idle(quiet, 100)):
            for scope, trace in waiting:
                self._convert_or_give_up(scope, trace)
        self._spans.expire(kept)

    def _convert_or_give_up(self, scope: str, trace: str) -> None:
        try:
            with self._writing(scope) as conn:
                self._convert_to_run(conn, scope, trace)
        except StoreError:
            raise
        except Exception as error:  # noqa: BLE001 - or this trace would stay first in the queue and block all others.
            self._faults.note("make a run of a trace", error)
            with self._store.write(scope) as conn:
                self._spans.give_up(conn, scope, trace)

    @contextmanager
    def _writing(self, scope: str) -> Iterator[sa.Connection]:
        """Yields a transaction, and notifies background reflection after the commit, when the runs are visible."""
        with self._store.write(scope) as conn:
            before = self._store.scopes.change(scope)
            yield conn
            changes = self._store.scopes.change(scope) - before
        self._backend.notify_changes(scope, changes)

    def _pack(self, part: Span | Score) -> bytes:
        """Serializes the fields that a run is built from, redacted. Other attributes never reach the disk."""
        fields = vars(part)
        clean = redacted(fields, self._backend.redactor) | {name: fields[name] for name in _ID_FIELDS if name in fields}
        for name in ("group", "user"):
            if fields.get(name):
                clean[name] = storable_name(fields[name], self._backend.redactor)
        return orjson.dumps(clean)

    def _convert_to_run(self, conn: sa.Connection, scope: str, trace: str) -> list[str]:
        """Converts a trace's spans to runs, and stores them. Returns the reasons if there was no run in it."""
        if (pending := self._spans.unconverted(conn, scope, trace)) is None:
            return []
        parts = [_unpack(body) for body in pending.bodies]
        is_single_request = [part.kind for part in parts if isinstance(part, Span) and part.kind] == ["model"]
        traces = Traces()
        for part in parts:
            traces.add(part, "", None)
        found = list(traces.finish())
        runs = [item for item in found if isinstance(item, Experience)]
        if not runs:
            self._spans.mark_converted(conn, scope, trace, pending.seq, None)
            reasons = [item.reason for item in found if isinstance(item, Skipped)]
            for reason in reasons:
                self._faults.note("make a run of a trace", LogError(reason))
            return reasons
        main, task_digest = runs[0], digest(runs[0].task) if is_single_request else None
        earlier = next(self._store.runs.numbered(scope, [] if pending.seq is None else [pending.seq]), None)
        seq = self._save(conn, scope, main, earlier or self._find_continued_run(conn, scope, main, task_digest))
        for run in runs[1:]:
            self._save(conn, scope, run, earlier and self._store.runs.find(scope, run.id))
        if seq is None:
            self._spans.drop(conn, scope, trace)
        else:
            self._spans.mark_converted(conn, scope, trace, seq, task_digest)
        return []

    def _find_continued_run(
        self, conn: sa.Connection, scope: str, run: Experience, task_digest: str | None
    ) -> StoredRun | None:
        """Returns the stored run that this one continues, if any.

        With no span around the agent, each model request is its own trace, and repeats the calls of the one before.
        """
        if task_digest is None or not (run.steps or run.turns):
            return None
        outline = RunOutline.of(run)
        candidates = self._store.runs.numbered(
            scope, self._spans.runs_with_task(conn, scope, task_digest, _MAX_CANDIDATES)
        )
        growing = [stored for stored in candidates if stored.run.success is None]
        return next((old for old in reversed(growing) if _is_later(run, outline, old.run)), None)

    def _save(self, conn: sa.Connection, scope: str, run: Experience, earlier: StoredRun | None) -> int | None:
        """Stores a run and returns its number, or None if its id was taken and the import logic reconciled it."""
        if earlier is None:
            is_new = not self._store.runs.fingerprints(scope, [run.id])
            self._backend.ingester.import_runs(scope, [run])
            entry = self._store.runs.fingerprints(scope, [run.id]).get(run.id)
            return entry[0] if entry and is_new else None
        if len(run.steps) >= len(earlier.run.steps):
            start = {"id": earlier.run.id, "timestamp": min(run.timestamp, earlier.run.timestamp)}
            self._store.runs.replace(
                conn, scope, earlier.seq, serialize_run(run.model_copy(update=start), self._backend.redactor)
            )
        return earlier.seq


def _is_later(run: Experience, outline: RunOutline, old: Experience) -> bool:
    """Returns whether `run` is a later state of `old`. A last request adds no call, only the result of one."""
    before = RunOutline.of(old)
    return outline.extends(before) or (outline == before and _unanswered(old) > _unanswered(run))


def _unanswered(run: Experience) -> int:
    return sum(step.result is None and step.error is None for step in run.steps)


def _unpack(body: bytes) -> Span | Score:
    fields = orjson.loads(body)
    return _SPAN.validate_python(fields) if "kind" in fields else _SCORE.validate_python(fields)
