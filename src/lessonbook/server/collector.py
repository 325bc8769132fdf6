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
from lessonbook.formats.core.conversations import LoggedPart, Mark, best_match, holds, join
from lessonbook.formats.core.fields import as_log_errors
from lessonbook.formats.core.scores import Score
from lessonbook.formats.core.spans import Span
from lessonbook.formats.core.traces import Traces
from lessonbook.formats.otlp import spans_and_scores
from lessonbook.recording.serialize import redacted, serialize_run, storable_id, storable_name
from lessonbook.records import Experience, Part, Skipped, as_text, digest
from lessonbook.store.spans import KeptPart, SpanStore
from lessonbook.text.asked_secrets import without_asked_secret

ROOT_SPAN_TIMEOUT_S = 60.0
"""Seconds to wait for the root span before converting a trace. The root may be in another service, or lost."""
SPAN_RETENTION_S = 24 * 3600.0
"""Seconds after its last span for which a trace can still grow."""
_MAX_CANDIDATES = 50
"""How many conversations that have said the same are checked for the one that a trace continues."""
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

        When this returns, the spans are on disk. It returns what was wrong with any complete trace.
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
        for name in ("conversation", "group", "user"):
            if fields.get(name):
                clean[name] = storable_name(fields[name], self._backend.redactor)
        return orjson.dumps(clean)

    def _convert_to_run(self, conn: sa.Connection, scope: str, trace: str) -> list[str]:
        """Converts a trace's spans, and stores them in the run of their conversation. Returns what was wrong."""
        if (pending := self._spans.unconverted(conn, scope, trace)) is None:
            return []
        traces = Traces()
        for body in pending.bodies:
            traces.add(_unpack(body), "", None)
        found = list(traces.parts())
        reasons = [item.reason for item in found if isinstance(item, Skipped)]
        part = next((item for item in found if isinstance(item, LoggedPart)), None)
        if part is None:
            self._spans.give_up(conn, scope, trace)
            for reason in reasons:
                self._faults.note("make a run of a trace", LogError(reason))
            return reasons
        if pending.seq is None:
            self._add_part(conn, scope, trace, part)
        else:
            self._rebuild(conn, scope, pending.seq, trace, part)
        for run in (item for item in found if isinstance(item, Experience)):
            stored = self._store.runs.find(scope, run.id) if pending.seq else None
            if stored is None:
                self._backend.ingester.import_runs(scope, [run])
            elif len(run.steps) >= len(stored.run.steps):
                self._store.runs.replace(conn, scope, stored.seq, serialize_run(run, self._backend.redactor))
        return reasons

    def _add_part(self, conn: sa.Connection, scope: str, trace: str, part: LoggedPart) -> None:
        kept: list[KeptPart] = []
        openings = [_opening(part, mark) for mark in part.before] or [_opening(part, None)]
        for opening in filter(None, openings):
            kept = self._spans.parts_with(conn, scope, opening, 1 if part.conversation else _MAX_CANDIDATES)
            candidates = [LoggedPart.model_validate_json(one.body) for one in kept]
            if (at := best_match(part, candidates)) is not None:
                self._continue(conn, scope, kept[at], candidates[at], trace, part)
                return
        stored = self._store.runs.find(scope, part.conversation) if part.conversation and not kept else None
        if stored and part.can_join(stored.run):
            is_kept = bool(self._spans.parts_of(conn, stored.seq))
            if stored.run.origin != "imported" or (not is_kept and holds(stored.run, part.run)):
                self._spans.drop(conn, scope, trace)  # The agent records it itself, or it was sent again.
                return
            if not is_kept:  # Its spans have expired, or it came from a file.
                self._keep(conn, scope, f"run {stored.seq}", stored.seq, LoggedPart(run=stored.run))
            self._rebuild(conn, scope, stored.seq, trace, part)
        else:
            self._start(conn, scope, trace, part)

    def _start(self, conn: sa.Connection, scope: str, trace: str, part: LoggedPart) -> None:
        ids = [storable_id(id) for id in (part.conversation, part.run.id) if id]
        taken = self._store.runs.fingerprints(scope, ids)
        # A trace whose own id is taken has been stored before.
        part = _with_id(part, ids[0] if not taken else part.run.id)
        self._backend.ingester.import_runs(scope, [part.run])
        entry = self._store.runs.fingerprints(scope, [part.run.id]).get(part.run.id)
        if entry is None or part.run.id in taken:  # The import has reconciled it with the run that has its id.
            self._spans.drop(conn, scope, trace)
        else:
            self._keep(conn, scope, trace, entry[0], part)
            self._spans.set_opening(conn, scope, trace, _opening(part, part.after))

    def _continue(
        self, conn: sa.Connection, scope: str, kept: KeptPart, previous: LoggedPart, trace: str, part: LoggedPart
    ) -> None:
        """A plain next turn is appended, at a cost that does not grow with the turns before it."""
        head = self._store.parts.head(scope, previous.run.id)
        if not (head and head.seq == kept.seq and part.only_adds_to(previous.run)):
            self._rebuild(conn, scope, kept.seq, trace, part)
            return
        part = _with_id(part, previous.run.id)
        said = without_asked_secret(as_text(previous.run.output), part.run.task)
        serialized = serialize_run(part.run.model_copy(update={"input": said}), self._backend.redactor)
        self._store.runs.append(conn, scope, head, serialized, Part(conversation=part.run.id))
        self._keep(conn, scope, trace, kept.seq, part)
        self._spans.set_opening(conn, scope, kept.trace, None)
        self._spans.set_opening(conn, scope, trace, _opening(part, part.after))

    def _rebuild(self, conn: sa.Connection, scope: str, seq: int, trace: str, part: LoggedPart) -> None:
        """Joins a run anew from its parts, since this one changes an earlier one, or came out of order."""
        stored = next(self._store.runs.numbered(scope, [seq]), None)
        if stored is None:  # It has been trimmed.
            self._start(conn, scope, trace, part)
            return
        parts = {one.trace: LoggedPart.model_validate_json(one.body) for one in self._spans.parts_of(conn, seq)}
        if trace not in parts or len(part.run.steps) >= len(parts[trace].run.steps):
            parts[trace] = _with_id(part, stored.run.id)
        self._keep(conn, scope, trace, seq, parts[trace])
        order = sorted(parts, key=lambda name: parts[name].run.timestamp)
        run = join([parts[name] for name in order], stored.run.id)
        self._store.runs.replace(conn, scope, seq, serialize_run(run, self._backend.redactor))
        for name in order[-2:]:
            opening = _opening(parts[name], parts[name].after) if name == order[-1] else None
            self._spans.set_opening(conn, scope, name, opening)

    def _keep(self, conn: sa.Connection, scope: str, trace: str, seq: int, part: LoggedPart) -> None:
        self._spans.keep_part(conn, scope, trace, seq, part.model_dump_json().encode())
        if trace != part.run.id:  # Feedback may name the trace.
            self._store.conversations.add_name(conn, scope, part.run.id, trace)


def _opening(part: LoggedPart, mark: Mark | None) -> str | None:
    """What ties a trace to the next of its conversation."""
    return digest(f"{part.conversation} {part.run.user}") if part.conversation else mark and mark.words


def _with_id(part: LoggedPart, id: str) -> LoggedPart:
    return part.model_copy(update={"run": part.run.model_copy(update={"id": id})})


def _unpack(body: bytes) -> Span | Score:
    fields = orjson.loads(body)
    return _SPAN.validate_python(fields) if "kind" in fields else _SCORE.validate_python(fields)
