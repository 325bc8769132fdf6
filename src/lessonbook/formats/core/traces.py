"""Collects spans and scores, which come in any order and from several files, and turns each trace into runs."""

import pickle
import zlib
from collections import defaultdict
from collections.abc import Iterator
from typing import Any

from lessonbook.errors import LogError
from lessonbook.formats.core.fields import as_log_errors, number
from lessonbook.formats.core.scores import Score, combine_scores
from lessonbook.formats.core.series import SnapshotSeries
from lessonbook.formats.core.spans import Span, rebuild_conversation, separate_agents, tree
from lessonbook.records import Experience, Outcome, Skipped

_MAX_UNPACKED_SPANS = 2000


class Traces:
    def __init__(self, outcome_field: str | None = None) -> None:
        self.files: set[str] = set()
        """The files that held a span or a score."""
        self.productive: set[str] = set()
        """Those of `files` that contributed to a run or an outcome."""
        self._field = outcome_field
        self._sources: dict[str, dict[str, int | None]] = defaultdict(dict)
        self._unpacked: dict[str, list[Span]] = defaultdict(list)
        self._count = 0
        self._packed: dict[str, list[bytes]] = defaultdict(list)
        self._scores: dict[str, list[Score]] = defaultdict(list)
        self._highest: dict[str, float] = defaultdict(float)
        self._damaged_files: set[str] = set()

    def add(self, part: Span | Score, file: str, line: int | None) -> None:
        self.files.add(file)
        self._sources[part.trace].setdefault(file, line)
        if isinstance(part, Score):
            self._scores[part.trace].append(part)
            self._highest[part.name] = max(self._highest[part.name], number(part.value) or 0)
            return
        self._unpacked[part.trace].append(part)
        self._count += 1
        if self._count % _MAX_UNPACKED_SPANS == 0:
            self._pack()

    def on_damage(self, file: str) -> None:
        self._damaged_files.add(file)

    def finish(self) -> Iterator[Experience | Outcome | Skipped]:
        series = SnapshotSeries()
        for trace, sources in self._sources.items():
            packs = self._packed.pop(trace, [])
            spans: list[Span] = [span for pack in packs for span in pickle.loads(zlib.decompress(pack))]
            spans += self._unpacked.pop(trace, [])
            try:
                with as_log_errors():
                    found = self._runs(trace, _merged(spans)) if spans else self._outcome(trace)
            except LogError as error:
                file, line = next(iter(sources.items()))
                yield Skipped(file=file, line=line, reason=f"trace {trace[:40]} is left out: {error}")
                continue
            self.productive.update(sources if found else ())
            # An instrumented client with no span around the agent makes a trace of each request.
            alone = [span.kind for span in spans if span.kind] == ["model"]
            for item in found:
                yield from series.add(item, item.task if alone else None) if isinstance(item, Experience) else [item]
        yield from series.finish()

    def _pack(self) -> None:
        """Compresses the waiting spans. They stay in memory, since unredacted secrets must not reach the disk."""
        for trace, spans in self._unpacked.items():
            self._packed[trace].append(zlib.compress(pickle.dumps(spans), 1))
        self._unpacked.clear()

    def _runs(self, trace: str, spans: list[Span]) -> list[Any]:
        if not any(span.kind for span in spans):
            return []
        top = tree(spans)
        if sum(1 for _ in top.below(into_tools=True)) < len(spans):
            raise LogError("its spans are each other's parents")
        roots = {None, trace, *(span.id for span in spans if span.parent in (None, trace))}
        group = next(filter(None, (span.group for span in spans)), None)
        agents = separate_agents(top)
        runs = [] if agents else [self._run(top, trace, group, roots)]
        shared = roots - {agent.id for agent in agents}
        for at, agent in enumerate(agents):
            # The first agent keeps the trace's id, which it would have got from an import made before the others ran.
            id, alone = f"{trace}-{agent.id}" if at else trace, Span(trace, "", children=[agent])
            runs.append(self._run(alone, id, agent.group or group or trace, shared | {agent.id}))
        for span in top.below(into_tools=True):  # An agent that is called as a tool makes a run of its own.
            if span.kind == "tool" and any(inner.kind == "model" for inner in span.below()):
                conversation, details = rebuild_conversation(span)
                if conversation.steps:
                    runs.append(conversation.run(id=f"{trace}-{span.id}", group=group or trace, **details))
        user = next(filter(None, (span.user for span in spans)), None)
        return [run.model_copy(update={"user": user}) for run in runs] if user else runs

    def _run(self, top: Span, id: str, group: str | None, scored_spans: set[str | None]) -> Experience:
        """Builds the run below a span. The scores of the `scored_spans` give its outcome."""
        conversation, details = rebuild_conversation(top)
        has_content = any(step["arguments"] is not None for step in conversation.steps)
        if has_content and not self._damaged_files.isdisjoint(self._sources[top.trace]):
            conversation.note_gap()
        if not conversation.task and not conversation.steps:
            raise LogError("it holds no prompt and no tool call; let the instrumentation record content")
        scored = combine_scores(
            [s for s in self._scores.get(top.trace, []) if s.span in scored_spans], self._highest, self._field
        )
        details |= {name: value for name, value in scored.items() if value is not None}
        return conversation.run(id=id, group=group, **details)

    def _outcome(self, trace: str) -> list[Any]:
        scored = combine_scores([score for score in self._scores[trace] if not score.span], self._highest, self._field)
        note = "\n".join(scored.pop("notes")) or None
        if scored["success"] is None and scored["score"] is None and not note:
            return []
        return [Outcome(id=trace, note=note, **scored)]


def _merged(spans: list[Span]) -> list[Span]:
    """Merges spans that share an id. Exporters may resend a span, or send its start and its end separately."""
    by_id: dict[str, Span] = {}
    for span in spans:
        if (first := by_id.setdefault(span.id, span)) is not span:
            vars(first).update({name: value for name, value in vars(span).items() if value})
            first.error = first.error if span.error is None else span.error
    return list(by_id.values())
