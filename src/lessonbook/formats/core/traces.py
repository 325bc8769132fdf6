"""Collects spans and scores, which come in any order and from several files, and turns the traces into runs."""

import math
import pickle
import re
import zlib
from collections import Counter, defaultdict
from collections.abc import Iterator
from typing import Any

from lessonbook.errors import LogError
from lessonbook.formats.core.conversations import Conversations, LoggedPart
from lessonbook.formats.core.fields import Fields, as_log_errors, number
from lessonbook.formats.core.scores import Score, combine_scores
from lessonbook.formats.core.spans import Span, rebuild_conversation, separate_agents, tree
from lessonbook.formats.core.unread import UnreadOutcomes
from lessonbook.records import Experience, Outcome, Skipped
from lessonbook.records.scores import SeenScores
from lessonbook.text.plurals import counted

_MAX_UNPACKED_SPANS = 2000
_OTHER_MEASURE = re.compile("toxic|hallucinat|bias|sentiment|concise|latency|cost|token|language", re.IGNORECASE)
"""Scores that plainly are no outcome, so that the import need not ask about them."""


class Traces:
    def __init__(self, fields: Fields | None = None) -> None:
        self.files: set[str] = set()
        """The files that held a span or a score."""
        self.productive: set[str] = set()
        """Those of `files` that contributed to a run or an outcome."""
        self.merged_into: dict[str, str] = {}
        self.unread: list[Skipped] = []
        """Notices of scores that may be outcomes."""
        self._fields = fields or Fields()
        self._field = self._fields.outcome
        self._starts: dict[str, float] = {}
        self._without_content: Counter[str] = Counter()
        self._unread: dict[str, UnreadOutcomes] = defaultdict(UnreadOutcomes)
        self._sources: dict[str, dict[str, int | None]] = defaultdict(dict)
        self._unpacked: dict[str, list[Span]] = defaultdict(list)
        self._count = 0
        self._packed: dict[str, list[bytes]] = defaultdict(list)
        self._scores: dict[str, list[Score]] = defaultdict(list)
        self._seen: dict[str, SeenScores] = defaultdict(SeenScores)
        self._damaged_files: set[str] = set()

    def add(self, part: Span | Score, file: str, line: int | None) -> None:
        self.files.add(file)
        self._sources[part.trace].setdefault(file, line)
        if isinstance(part, Score):
            self._scores[part.trace].append(part)
            self._seen[part.name].add(number(part.value))
            return
        if part.start:
            self._starts[part.trace] = min(part.start.timestamp(), self._starts.get(part.trace, math.inf))
        self._unpacked[part.trace].append(part)
        self._count += 1
        if self._count % _MAX_UNPACKED_SPANS == 0:
            self._pack()

    def on_damage(self, file: str) -> None:
        self._damaged_files.add(file)

    def finish(self) -> Iterator[Experience | Outcome | Skipped]:
        """Yields a run for each conversation."""
        conversations = Conversations(self.merged_into)
        for item in self.parts():
            part = LoggedPart(run=item) if isinstance(item, Experience) else item
            yield from conversations.add(part) if isinstance(part, LoggedPart) else [part]
        yield from conversations.finish()

    def parts(self) -> Iterator[LoggedPart | Experience | Outcome | Skipped]:
        """Yields each trace, earliest first, as a part of a conversation. The runs of its other agents follow it."""
        for trace in sorted(self._sources, key=lambda trace: self._starts.get(trace, 0)):
            sources = self._sources[trace]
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
            yield from found
        for file, count in self._without_content.items():
            reason = f"the content of {counted(count, 'trace')} was not recorded, so little can be learned"
            yield Skipped(file=file, reason=f"{reason}; let the instrumentation record messages, arguments and results")
        self.unread += (
            Skipped(file=file, reason=why) for file, found in self._unread.items() for why in found.warnings()
        )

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
        outermost = list(top.below())  # An agent that is called as a tool may name a conversation of its own.
        group = next(filter(None, (span.group for span in outermost)), None)
        user = next(filter(None, (span.user for span in spans)), None)
        agents = separate_agents(top)
        parts = [] if agents else [self._part(top, roots, id=trace, group=group, user=user)]
        shared = roots - {agent.id for agent in agents}
        for at, agent in enumerate(agents):
            # The first agent keeps the trace's id, which it would have got from an import made before the others ran.
            id, alone = f"{trace}-{agent.id}" if at else trace, Span(trace, "", children=[agent])
            parts.append(self._part(alone, shared | {agent.id}, id=id, group=agent.group or group or trace, user=user))
        runs: list[Any] = [parts[0], *(part.run for part in parts[1:])]
        for span in top.below(into_tools=True):  # An agent that is called as a tool makes a run of its own.
            if span.kind == "tool" and any(inner.kind == "model" for inner in span.below()):
                try:
                    conversation, details, *_ = rebuild_conversation(span)
                except LogError:
                    continue  # What a model inside a tool writes is that tool's business.
                if conversation.steps:
                    conversation.locate(delegated=True)
                    runs.append(conversation.run(id=f"{trace}-{span.id}", group=group or trace, user=user, **details))
        stated = next(filter(None, (span.conversation for span in outermost)), None)
        if conversation_id := stated or (trace if self._fields.id else None):
            runs[0] = parts[0].model_copy(update={"conversation": conversation_id})
        return runs

    def _part(self, top: Span, scored_spans: set[str | None], **known: Any) -> LoggedPart:
        """Builds the run below a span. The scores of the `scored_spans` give its outcome."""
        conversation, details, timeline, has_content = rebuild_conversation(top)
        files = self._sources[top.trace]
        if has_content and not self._damaged_files.isdisjoint(files):
            conversation.note_gap()
        if not conversation.task and not conversation.steps and not timeline.follows:
            raise LogError("it holds no prompt and no tool call; let the instrumentation record content")
        if not has_content:
            self._without_content[next(iter(files))] += 1
        scores = [score for score in self._scores.get(top.trace, []) if score.span in scored_spans]
        scored = combine_scores(scores, self._seen, self._field)
        if scored["success"] is None and scored["score"] is None:
            for name in {score.name for score in scores if not _OTHER_MEASURE.search(score.name)}:
                self._unread[next(iter(files))].note_name(name)
        details |= {name: value for name, value in scored.items() if value is not None}
        has_id = any(span.conversation for span in top.below())
        before, after = ([], None) if has_id else timeline.marks()
        return LoggedPart(
            run=conversation.run(**known, **details),
            follows=timeline.follows or not conversation.task,
            repeated=timeline.repeated or 0 if not conversation.task else timeline.repeated,
            before=before,
            after=after,
        )

    def _outcome(self, trace: str) -> list[Any]:
        scored = combine_scores([score for score in self._scores[trace] if not score.span], self._seen, self._field)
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
