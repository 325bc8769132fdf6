"""One reflection from start to end: counting, then the model if there is one, then the history."""

import threading
import time
from collections.abc import Callable
from typing import TYPE_CHECKING

from lessonbook.lessons.curator import Curator
from lessonbook.lessons.pruning import prune
from lessonbook.lessons.scrubbing import vet_old_lessons
from lessonbook.recall.retriever import Retriever
from lessonbook.records import (
    Evaluation,
    Outcome,
    PerformanceMetrics,
    ReflectionResult,
    ReflectionType,
    Subject,
)
from lessonbook.reflection.counting import results
from lessonbook.reflection.counting.evaluation import ranked
from lessonbook.reflection.counting.reflector import CountingReflector
from lessonbook.reflection.details import FixDetails, ReflectionDetails
from lessonbook.reflection.lease import lease
from lessonbook.settings import Settings
from lessonbook.store import Store
from lessonbook.store.backlog import BacklogStore
from lessonbook.store.queries import Queries

if TYPE_CHECKING:
    from lessonbook.llm import Client
    from lessonbook.reflection.llm import LlmFindings

_REFLECTED = "reflected"


class ReflectionRunner:
    def __init__(
        self,
        store: Store,
        retriever: Retriever,
        curator: Curator,
        client: Client | None,
        report: Callable[[str, Outcome], object],
        settings: Settings,
    ) -> None:
        self._store = store
        self._retriever = retriever
        self._curator = curator
        self._judge = settings.judge
        self._counting = CountingReflector(store, retriever, curator)
        self._llm = None
        if client:
            from lessonbook.reflection.llm import LlmReflector

            self._llm = LlmReflector(store, retriever, curator, client, report)

    def backlog(self, scope: str) -> int:
        """Returns the number of new runs and outcomes since the last reflection on the scope."""
        return self._store.scopes.change(scope) - _checkpoint(self._store.scopes.state(scope, _REFLECTED))[0]

    def due(self, enough: int, stale: float) -> list[str]:
        """Returns the scopes with `enough` changes, or with any change and no reflection since the time `stale`."""
        checkpoints = (
            (scope, change, *_checkpoint(state))
            for scope, change, state in self._store.scopes.changes_with_state(_REFLECTED)
        )
        return [scope for scope, change, seen, at in checkpoints if change - seen >= (1 if at < stale else enough)]

    def model_is_behind(self, scope: str) -> bool:
        """Whether the model has unfinished work, even if it is backing off or at its cap."""
        return bool(self._llm and self._llm.is_unfinished(scope, judge=self._judge))

    def model_has_work(self, scope: str, *, begun: bool = False) -> bool:
        return bool(self._llm and self._llm.has_work(scope, judge=self._judge, begun=begun))

    def on_book(
        self, scope: str, type: ReflectionType, stop: threading.Event, *, dry_run: bool = False, wait: bool = True
    ) -> ReflectionResult | None:
        """Reflects on the scope's stored runs. Returns None if another worker holds the lease and `wait` is false."""
        began = time.perf_counter()
        with lease(self._store, scope, stop, wait=wait) as held:
            if not held and not wait:
                return None
            if held and not dry_run:
                vet_old_lessons(self._store, scope)
                prune(self._store, self._curator, scope)
            change, forgetting = self._store.scopes.change(scope), self._store.scopes.forget_marker(scope)
            _, revision = self._store.lessons.revision(scope)
            result = self._counting.on_book(scope, type, stop, store=not dry_run)
            if not self._llm and not dry_run:
                noted = self._counting.on_notes(scope, _checkpoint(self._store.scopes.state(scope, _REFLECTED))[0])
                result = result.model_copy(update={"learning_points": result.learning_points + noted})
            if self._llm and held and (wait or self.model_has_work(scope)):
                findings = self._llm.read_book(scope, type, judge=self._judge, dry_run=dry_run, stop=stop)
                if self._judge and self._store.scopes.change(scope) != change:
                    change, first = self._store.scopes.change(scope), result.metadata
                    result = self._counting.on_book(scope, type, stop, store=not dry_run)
                    result = result.model_copy(update={"metadata": first})
                result = _with_findings(result, findings)
            elif BacklogStore(self._store).has_remarks(scope):
                from lessonbook.reflection.llm import stored_findings

                result = _with_findings(result, stored_findings(self._store, scope, None))
            result = _timed(result, began, stop)
            if dry_run:
                return result
            learned = ReflectionDetails(new_lessons=Queries(self._store).count_learned(scope, revision))
            result = result.model_copy(update={"metadata": result.metadata | learned.as_dict()})
            with self._store.write(scope) as conn:
                if self._store.scopes.change(scope) >= max(change, 1):  # Otherwise the scope is empty or was erased.
                    self._store.reflections.add(conn, scope, result)
                    if self._store.scopes.forget_marker(scope) != forgetting:  # It may describe the forgotten run.
                        self._store.reflections.erase_citing(conn, scope, result.id)
                    if not stop.is_set():
                        self._store.scopes.save_state(conn, scope, _REFLECTED, b"%d %d" % (change, time.time()))
        if result.learning_points and not stop.is_set():
            self._retriever.prepare(scope)
        return result

    def on_subject(
        self, scope: str, subject: Subject, type: ReflectionType, stop: threading.Event, *, dry_run: bool, keep: bool
    ) -> ReflectionResult:
        began = time.perf_counter()
        if isinstance(subject, list):
            result = self._counting.on_runs(subject, type, stop)
        elif isinstance(subject, PerformanceMetrics):
            result = results.on_metrics(subject, type)
        elif isinstance(subject, Evaluation):
            result = results.on_evaluation(subject, type)
        else:
            result = results.on_text(subject, self._retriever.search(scope, subject, wait=True), type)
        if self._llm:
            findings = self._llm.read_subject(scope, subject, type, result, dry_run=dry_run, stop=stop)
            result = _with_findings(result, findings)
        result = _timed(result, began, stop)
        if keep and not dry_run:
            with self._store.write(scope) as conn:
                self._store.reflections.add(conn, scope, result)
        return result


def _checkpoint(state: bytes | None) -> tuple[int, int]:
    """Returns the change number up to which a scope has been reflected on, and the time of that reflection."""
    change, _, at = (state or b"0").partition(b" ")
    return int(change), int(at or 0)


def _with_findings(result: ReflectionResult, findings: LlmFindings) -> ReflectionResult:
    swot, more = result.evaluation, findings.evaluation or Evaluation()
    headings = ("strengths", "weaknesses", "opportunities", "threats")
    known = {point.id or point.lesson for point in result.learning_points}
    is_explained = any(insight.category == "cause" for insight in findings.insights)
    fixes = [
        fix for fix in result.improvements if not (is_explained and FixDetails.from_dict(fix.metadata).needs_model)
    ]
    usage = ReflectionDetails(llm=findings.details).as_dict() if findings.details else {}
    return result.model_copy(
        update={
            "evaluation": swot.model_copy(
                update={name: getattr(swot, name) + getattr(more, name) for name in headings}
            ),
            "insights": sorted(result.insights + findings.insights, key=lambda insight: -insight.importance),
            "improvements": ranked(fixes + findings.improvements),
            "learning_points": result.learning_points
            + [point for point in findings.learning_points if (point.id or point.lesson) not in known],
            "metadata": result.metadata | usage,
        }
    )


def _timed(result: ReflectionResult, began: float, stop: threading.Event) -> ReflectionResult:
    more = {"seconds": round(time.perf_counter() - began, 4)} | ({"interrupted": True} if stop.is_set() else {})
    return result.model_copy(update={"metadata": result.metadata | more})
