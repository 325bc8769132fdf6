"""Makes runs of live traces. Spans wait in the book, so any server can take the next batch, even after a restart."""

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
from lessonbook.formats.core.fields import well_formed
from lessonbook.formats.core.scores import Score
from lessonbook.formats.core.spans import Span
from lessonbook.formats.core.traces import Traces
from lessonbook.formats.otlp import parts_of
from lessonbook.growth import RunOutline
from lessonbook.recording.serialize import redacted, serialize_run
from lessonbook.records import Experience, Skipped, digest
from lessonbook.store import StoredRun
from lessonbook.store.spans import SpanStore

QUIET = 60.0
"""Seconds after which a trace is told without its root, which may lie in another service or have died."""
KEPT = 24 * 3600.0
"""Seconds after its last span for which a trace can still grow."""
_RIVALS = 50
_IDS = ("trace", "id", "parent", "span")
_SPAN, _SCORE = TypeAdapter(Span), TypeAdapter(Score)


class Collector:
    def __init__(self, backend: LocalBackend) -> None:
        self._backend = backend
        self._store = backend.store
        self._spans = SpanStore(backend.store)
        self._faults = backend.faults

    def receive(self, scope: str, document: Mapping[str, Any]) -> list[str]:
        """When this returns, the spans are on disk. It gives the reasons why whole traces made no run."""
        by_trace: dict[str, list[Span | Score]] = defaultdict(list)
        with well_formed():
            for part in parts_of(document):
                by_trace[part.trace].append(part)
        packed = {trace: [self._pack(part) for part in parts] for trace, parts in by_trace.items()}
        warnings = []
        with self._writing(scope) as conn:
            for trace, parts in by_trace.items():
                has_root = any(isinstance(part, Span) and part.parent in (None, trace) for part in parts)
                if self._spans.add(conn, scope, trace, packed[trace], has_root):
                    warnings += self._tell(conn, scope, trace)
        return warnings

    def sweep(self, quiet: float = QUIET, kept: float = KEPT) -> None:
        """Tells the traces whose root has not come, and drops the spans of old ones."""
        deadline = time.monotonic() + 5
        while time.monotonic() < deadline and (waiting := self._spans.quiet(quiet, 100)):
            for scope, trace in waiting:
                self._tell_or_give_up(scope, trace)
        self._spans.expire(kept)

    def _tell_or_give_up(self, scope: str, trace: str) -> None:
        try:
            with self._writing(scope) as conn:
                self._tell(conn, scope, trace)
        except StoreError:
            raise
        except Exception as error:  # noqa: BLE001 - or this trace would stay first in line, and block every scope's.
            self._faults.note("make a run of a trace", error)
            with self._store.write(scope) as conn:
                self._spans.give_up(conn, scope, trace)

    @contextmanager
    def _writing(self, scope: str) -> Iterator[sa.Connection]:
        """Tells the background of new runs after the commit, when it can see them."""
        with self._store.write(scope) as conn:
            before = self._store.scopes.change(scope)
            yield conn
            changes = self._store.scopes.change(scope) - before
        self._backend.notice(scope, changes)

    def _pack(self, part: Span | Score) -> bytes:
        """Only what a run is made of is kept, without its secrets. Other attributes never reach the disk."""
        fields = vars(part)
        clean = redacted(fields, self._backend.redactor) | {name: fields[name] for name in _IDS if name in fields}
        if isinstance(part, Span) and part.group and clean["group"] != part.group:
            clean["group"] = digest(part.group)  # Two secrets must not fall into one group.
        return orjson.dumps(clean)

    def _tell(self, conn: sa.Connection, scope: str, trace: str) -> list[str]:
        if (untold := self._spans.untold(conn, scope, trace)) is None:
            return []
        parts = [_unpack(body) for body in untold.bodies]
        alone = [part.kind for part in parts if isinstance(part, Span) and part.kind] == ["model"]
        traces = Traces()
        for part in parts:
            traces.add(part, "", None)
        found = list(traces.finish())
        runs = [item for item in found if isinstance(item, Experience)]
        if not runs:
            self._spans.told(conn, scope, trace, untold.seq, None)
            reasons = [item.reason for item in found if isinstance(item, Skipped)]
            for reason in reasons:
                self._faults.note("make a run of a trace", LogError(reason))
            return reasons
        main, opening = runs[0], digest(runs[0].task) if alone else None
        earlier = next(self._store.runs.numbered(scope, [] if untold.seq is None else [untold.seq]), None)
        seq = self._save(conn, scope, main, earlier or self._continued(conn, scope, main, opening))
        for run in runs[1:]:
            self._save(conn, scope, run, earlier and self._store.runs.find(scope, run.id))
        if seq is None:
            self._spans.drop(conn, scope, trace)
        else:
            self._spans.told(conn, scope, trace, seq, opening)
        return []

    def _continued(self, conn: sa.Connection, scope: str, run: Experience, opening: str | None) -> StoredRun | None:
        """With no span around the agent, each request is a trace, and repeats the calls of the one before."""
        if opening is None or not (run.steps or run.turns):
            return None
        outline = RunOutline.of(run)
        rivals = self._store.runs.numbered(scope, self._spans.runs_opening(conn, scope, opening, _RIVALS))
        growing = [stored for stored in rivals if stored.run.success is None]
        return next((old for old in reversed(growing) if _is_later(run, outline, old.run)), None)

    def _save(self, conn: sa.Connection, scope: str, run: Experience, earlier: StoredRun | None) -> int | None:
        """Returns the run's number, or None if the book had another account of it, which an import reconciles."""
        if earlier is None:
            is_new = not self._store.runs.heads(scope, [run.id])
            self._backend.ingester.import_runs(scope, [run])
            head = self._store.runs.heads(scope, [run.id]).get(run.id)
            return head[0] if head and is_new else None
        if len(run.steps) >= len(earlier.run.steps):
            start = {"id": earlier.run.id, "timestamp": min(run.timestamp, earlier.run.timestamp)}
            self._store.runs.replace(
                conn, scope, earlier.seq, serialize_run(run.model_copy(update=start), self._backend.redactor)
            )
        return earlier.seq


def _is_later(run: Experience, outline: RunOutline, old: Experience) -> bool:
    """The last request of a run adds no call, but only the result of the one before."""
    before = RunOutline.of(old)
    return outline.extends(before) or (outline == before and _unanswered(old) > _unanswered(run))


def _unanswered(run: Experience) -> int:
    return sum(step.result is None and step.error is None for step in run.steps)


def _unpack(body: bytes) -> Span | Score:
    fields = orjson.loads(body)
    return _SPAN.validate_python(fields) if "kind" in fields else _SCORE.validate_python(fields)
