"""The logic of practice, as a generator that asks for runs, so that one copy serves sync and async agents."""

from collections.abc import Callable, Sequence
from dataclasses import dataclass, field
from typing import Any

from lessonbook.delivery import Preview
from lessonbook.errors import UsageError
from lessonbook.lessons.curator import Curator
from lessonbook.practice.advice import Adviser
from lessonbook.practice.drafts import draft, procedure, worked_example
from lessonbook.practice.exercises import AttemptRequest, Exercise, Steps
from lessonbook.practice.failures import AttemptFailure
from lessonbook.practice.hints import hints
from lessonbook.practice.replay import Replay
from lessonbook.practice.results import Phase, PracticeResult, Progress, ReplayResult
from lessonbook.recall.retriever import Retriever
from lessonbook.records import Example, Experience, LearningPoint
from lessonbook.store import Store, StoredRun
from lessonbook.trials import Trials

MAX_SOLUTIONS = 50
"""A retry is shown the nearest of this many latest distinct solutions."""


class _OutOfBudgetError(Exception):
    pass


@dataclass
class PracticeSession:
    scope: str
    store: Store
    retriever: Retriever
    curator: Curator
    trials: Trials
    adviser: Adviser
    preview: Callable[[Any], Preview]
    attempts: int
    budget: int | None
    progress: Callable[[Progress], object] | None

    _runs: int = 0
    _position: tuple[int, int] = (0, 0)
    tools: set[str] = field(default_factory=set)
    """The tools that the agent has called, or has listed in `run.tools`."""
    _solutions: dict[str, Example] = field(default_factory=dict)
    _checks: dict[str, ReplayResult] = field(default_factory=dict)

    def practise(self, exercises: Sequence[Exercise]) -> Steps[PracticeResult]:
        try:
            # The last attempt waits until the other tasks have taught what they can.
            for attempts in (max(1, self.attempts - 1), self.attempts):
                for done, exercise in enumerate(exercises):
                    self._position = done, len(exercises)
                    yield from self._solve(exercise, attempts)
            for exercise in exercises:
                self._add_unsolved_example(exercise)
            for exercise in exercises:
                self._add_own_example(exercise)
            yield from self._replay_lessons(exercises)
        except _OutOfBudgetError:
            return self._result(exercises, out_of_budget=True)
        return self._result(exercises, out_of_budget=False)

    def _solve(self, exercise: Exercise, attempts: int) -> Steps[None]:
        while len(exercise.attempts) < attempts and not exercise.passed:
            lessons = self._assignment(exercise)
            if not exercise.attempts:
                exercise.first_shown = lessons
            else:
                pinned = [point for point in lessons if point.status == "pinned"]
                lessons = (self._untried_fixes(exercise) or self._hints(exercise)) + pinned
            exercise.shown |= {point.id for point in lessons}
            exercise.attempts.append((yield from self._run(exercise, lessons, "attempt")))
            if exercise.passed:
                yield from self._learn(exercise)

    def _assignment(self, exercise: Exercise) -> list[LearningPoint]:
        """What a live run of the task would be shown, if nothing were withheld."""
        return self.preview(exercise.task).assignment.lessons

    def _known_fixes(self, exercise: Exercise) -> list[LearningPoint]:
        """The lessons that practice has written against the task's first failure."""
        known = self.retriever.for_failure(self.scope, AttemptFailure.of(exercise.attempts[0].run).key)
        return [point for point in known if point.origin == "practice"][:1]

    def _untried_fixes(self, exercise: Exercise) -> list[LearningPoint]:
        return [point for point in self._known_fixes(exercise) if point.id not in exercise.shown]

    def _hints(self, exercise: Exercise) -> list[LearningPoint]:
        """Returns hints, each with the nearest solution so far. They replace the lessons that did not help."""
        failed = [stored.run for stored in exercise.attempts]
        texts = hints(failed, self.tools)
        # A failure's own message comes first: it costs nothing, and a weak model's reflection can drown it.
        if len(failed) == self.attempts - 1 or not AttemptFailure.of(failed[-1]).text:
            texts += filter(None, [self.adviser.reflect(failed[-1])])
        solutions = list(self._solutions.values())[-MAX_SOLUTIONS:]
        scores = self.retriever.similarities([exercise.text], [example.task for example in solutions])[0]
        nearest = solutions[int(scores.argmax())] if solutions else None
        return [LearningPoint(lesson=text, origin="practice", worked=nearest) for text in texts]

    def _learn(self, exercise: Exercise) -> Steps[None]:
        *failed, passed = (stored.run for stored in exercise.attempts)
        if example := worked_example(passed):
            self._solutions[procedure(passed.steps) or passed.task] = example
        # Control: if the error was temporary or the agent was lucky, the first prompt now passes too.
        if failed and not (yield from self._passes(exercise, exercise.first_shown, "control")):
            exercise.needed_help = True
            self._keep(exercise, self._draft(failed, passed))
        else:
            self._confirm(exercise)

    def _draft(self, failed: list[Experience], passed: Experience) -> LearningPoint:
        point = draft(passed, failed)
        # Where a tool or a checker named the fault, its words are exact and a model's could only be vaguer.
        if point.category != "example" or self.store.lessons.find(self.scope, point.id):
            return point
        rule = self.adviser.generalise(failed[0], passed)
        return point.model_copy(update={"lesson": rule, "category": "rule"}) if rule else point

    def _confirm(self, exercise: Exercise) -> None:
        """Adds the task as an example to a lesson whose procedure it followed."""
        way = procedure(exercise.attempts[-1].run.steps)
        for point in self.preview(exercise.task).fitting:
            if way and point.origin == "practice" and point.worked and procedure(point.worked.steps) == way:
                return self._keep(exercise, point)
        return None

    def _add_unsolved_example(self, exercise: Exercise) -> None:
        """Adds a task that never passed as an example to the lesson against its failure, which it still needs."""
        for point in [] if exercise.passed else self._known_fixes(exercise):
            self.curator.offer(self.scope, point, exercise.attempts[:1], trusted=True, by="practice")

    def _add_own_example(self, exercise: Exercise) -> None:
        """Gives a passing task its own worked example if it would otherwise be shown one that needs other calls."""
        if exercise.passed and exercise.lesson is None:
            self._confirm(exercise)
        if exercise.passed and exercise.lesson is None and exercise.attempts[-1].run.steps:
            point = draft(exercise.attempts[-1].run, [])
            if point.worked and any(other.worked for other in self._assignment(exercise)):
                self._keep(exercise, point)

    def _keep(self, exercise: Exercise, point: LearningPoint) -> None:
        kept = self.curator.offer(self.scope, point, exercise.attempts[-1:], trusted=True, by="practice")
        exercise.lesson = kept.id if kept and kept.status != "retired" else None

    def _replay_lessons(self, exercises: Sequence[Exercise]) -> Steps[None]:
        replay = Replay(self._passes, {each: self._assignment(each) for each in exercises if each.passed})
        points = self._lessons(exercises)
        for done, point in enumerate(points):
            self._position = done, len(points)
            pairs = yield from replay.pairs(point)
            fixed = {exercise for exercise, (given, without) in pairs.items() if given > without}
            broke = sum(given < without for given, without in pairs.values())
            self._checks[point.id] = ReplayResult(tasks=len(pairs), fixed=len(fixed), broke=broke)
            # Each replay replaces the last, so a smaller one that finds no harm must not undo a proven status.
            if broke or (pairs and point.status != "proven"):
                self.trials.record_replay(self.scope, point.id, list(pairs.values()))
            helped = len(fixed | {each for each in exercises if each.lesson == point.id and each.needed_help})
            # One replay is too little to retire a lesson that has been proven.
            if broke > helped and point.status != "proven":
                reason = f"in replay it broke {broke} tasks and helped {helped}"
                if self.curator.retire(self.scope, point.id, by="practice", reason=reason):
                    replay.withdraw(point)

    def _passes(self, exercise: Exercise, lessons: list[LearningPoint], phase: Phase = "replay") -> Steps[bool]:
        return bool((yield from self._run(exercise, lessons, phase)).run.success)

    def _run(self, exercise: Exercise, lessons: list[LearningPoint], phase: Phase) -> Steps[StoredRun]:
        if self._runs == self.budget:
            raise _OutOfBudgetError
        stored = yield AttemptRequest(exercise.task, lessons)
        run = stored.run
        if run.success is None and all(step.error is None for step in run.steps):
            raise UsageError("Practice needs each outcome. Have the agent call run.finish(output, success=...).")
        self._runs += 1
        self.tools |= {step.tool for step in run.steps}
        if self.progress:
            done, total = self._position
            passed = bool(run.success)
            self.progress(Progress(phase=phase, done=done, total=total, task=run.task, passed=passed, runs=self._runs))
        return stored

    def _lessons(self, exercises: Sequence[Exercise]) -> list[LearningPoint]:
        ids = dict.fromkeys(exercise.lesson for exercise in exercises if exercise.lesson)
        return [point for id in ids if (point := self.store.lessons.find(self.scope, id))]

    def _result(self, exercises: Sequence[Exercise], *, out_of_budget: bool) -> PracticeResult:
        points, usage = self.trials.annotate(self.scope, self._lessons(exercises)), self.adviser.usage
        return PracticeResult(
            tasks=[exercise.result() for exercise in exercises],
            lessons=[point for point in points if point.status != "retired"],
            retired=[point for point in points if point.status == "retired"],
            checks=self._checks,
            runs=self._runs,
            out_of_budget=out_of_budget,
            llm_tokens=usage.prompt_tokens + usage.completion_tokens,
            llm_errors=usage.errors,
        )
