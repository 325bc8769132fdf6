"""Draws the lessons that a run sees, counts its outcome, and moves lessons between statuses."""

from collections.abc import Callable, Collection, Iterable, Sequence
from functools import lru_cache
from hashlib import blake2b
from typing import NamedTuple

import sqlalchemy as sa

from lessonbook import defaults
from lessonbook.errors import NotFoundError
from lessonbook.records import Experience, Exposure, LearningPoint, Status, digest
from lessonbook.store import Store
from lessonbook.store.trials import DrawInputs, ExposureRow, TrialStore
from lessonbook.text.signatures import failure_keys
from lessonbook.trials.allocation import runs_needed
from lessonbook.trials.effects import BookEffect, Effect, book_effect, effect_of, part_of
from lessonbook.trials.tally import paired
from lessonbook.trials.trial import Trial

_TRIED: tuple[Status, ...] = ("trial", "proven")
WARMUP_RUNS = 2
"""Runs that a new lesson is shown to before its trial begins, so that whoever tries it out sees it."""


class _Case(NamedTuple):
    point: LearningPoint
    trial: Trial
    counted: bool | None
    """Whether the unit in question has an outcome that counts. None if it has no run yet."""


class Trials:
    """The trials of a book's lessons. `holdout` is the share of runs to withhold a lesson from; None adapts it."""

    def __init__(
        self, store: Store, holdout: float | None = None, learning_rate: float = defaults.LEARNING_RATE
    ) -> None:
        self._store = store
        self._tables = TrialStore(store)
        self._holdout = holdout
        self._rate = learning_rate
        # The probabilities given to recent units, for attempts that overlap before any of them is stored.
        self._given: Callable[[int], dict[float, float]] = lru_cache(10_000)(lambda unit: {})

    def assign(
        self, scope: str, unit: str, lessons: Sequence[LearningPoint], *, always: bool = False
    ) -> tuple[list[Exposure], list[LearningPoint]]:
        """Whether a run sees each lesson, and those that it sees, annotated. `unit` is its group, or else its id."""
        draws = self._tables.draws(scope, [point.id for point in lessons], _key(unit))
        exposures, seen = [], []
        for point in lessons:
            is_drawn = point.id in draws and point.status != "pinned" and self._holdout != 0 and not always
            probability, shown = self._draw(scope, unit, point.id, draws[point.id]) if is_drawn else (1, True)
            exposures.append(Exposure(lesson=point.id, version=point.version, probability=probability, shown=shown))
            seen += [_annotated(point, draws.get(point.id))] if shown else []
        return exposures, seen

    def record(
        self,
        conn: sa.Connection,
        scope: str,
        seq: int,
        run: Experience,
        exposures: Sequence[Exposure],
        prompt_tokens: int,
    ) -> None:
        """Counts a run, in the transaction that stores it."""
        if not exposures or run.origin == "imported":
            return
        # Lessons are written from practice tasks, so those say too little about other tasks to enter a trial.
        unit = _key(run.group or run.id) if run.origin == "live" else None
        seen = {exposure.lesson: exposure for exposure in exposures}
        cases = self._open(scope, seen, unit)
        failures = failure_keys(run.steps) if any(case.point.targets for case in cases.values()) else set()
        entries = []
        for position, exposure in enumerate(exposure for exposure in seen.values() if exposure.lesson in cases):
            point, trial, counted = cases[exposure.lesson]
            entry = ExposureRow(seq, point.id, scope, position, exposure.version, exposure.probability, exposure.shown)
            if exposure.version >= trial.wording:
                entry.wording, entry.unit = trial.wording, unit
            first = entry.unit is not None and counted is None
            trial.admit(entry, failures.isdisjoint(point.targets) if first and point.targets else None)
            trial.report(entry, _outcome(run), bool(counted), self._rate)
            entries.append(entry)
        self._tables.save_entries(conn, entries)
        self._tables.save_prompt(conn, scope, seq, prompt_tokens, part_of(entries))
        self._close(conn, scope, cases.values())

    def revise(self, conn: sa.Connection, scope: str, seq: int, run: Experience) -> None:
        """Counts a late or changed outcome in place of the run's earlier one."""
        every = self._tables.entries(scope, seq)
        entries = [entry for entry in every if entry.success != _outcome(run)]
        cases = self._open(scope, [entry.lesson for entry in entries], _key(run.group or run.id))
        for entry in entries:
            case = cases[entry.lesson]
            case.trial.report(entry, _outcome(run), bool(case.counted), self._rate)
        self._tables.save_entries(conn, entries)
        if entries:
            self._tables.revise_part(conn, seq, part_of(every))
        self._close(conn, scope, cases.values())

    def remove(self, conn: sa.Connection, scope: str, seq: int) -> None:
        """Takes out a run that is about to be forgotten or replaced."""
        entries = self._tables.entries(scope, seq)
        cases = self._open(scope, [entry.lesson for entry in entries])
        for entry in entries:
            cases[entry.lesson].trial.dismiss(entry, self._rate)
        self._tables.delete_run(conn, scope, seq)
        self._close(conn, scope, cases.values())

    def record_replay(self, scope: str, lesson_id: str, pairs: Sequence[tuple[bool, bool]]) -> None:
        """Takes (passed with the lesson, passed without it) for each task.

        It replaces any earlier replay, since the same tasks again are no new evidence.
        """
        with self._store.write(scope) as conn:
            case = self._case(scope, lesson_id)
            case.trial.evidence.tallies["replay"] = paired(pairs)
            case.trial.evidence.proofs.pop("replay", None)
            self._close(conn, scope, [case])

    def nudge(self, scope: str, lesson_id: str, success: bool) -> None:
        """Counts an application that happened outside any run. It moves `effectiveness`, and no verdict."""
        with self._store.write(scope) as conn:
            case = self._case(scope, lesson_id)
            case.trial.nudge(bool(success), self._rate)
            self._close(conn, scope, [case])

    def exposures(self, scope: str, seq: int) -> list[Exposure]:
        return [
            Exposure(lesson=entry.lesson, version=entry.version, probability=entry.probability, shown=entry.shown)
            for entry in self._tables.entries(scope, seq)
        ]

    def annotate(self, scope: str, points: Sequence[LearningPoint]) -> list[LearningPoint]:
        """The points with their `effectiveness` and `applications`."""
        draws = self._tables.draws(scope, [point.id for point in points])
        return [_annotated(point, draws.get(point.id)) for point in points]

    def applications(self, scope: str) -> tuple[int, int]:
        """How often a lesson was applied, and how often in a run that succeeded."""
        return self._tables.applications(scope)

    def effect(self, scope: str, lesson_id: str) -> Effect:
        return self._effect(self._case(scope, lesson_id))

    def effects(self, scope: str) -> dict[str, Effect]:
        """By lesson id, oldest first."""
        return {id: self._effect(case) for id, case in self._open(scope, None).items()}

    def overall(self, scope: str) -> BookEffect:
        return book_effect(self._tables.book_sums(scope), *self._tables.tokens(scope))

    def _draw(self, scope: str, unit: str, lesson: str, draw: DrawInputs) -> tuple[float, bool]:
        key = repr((scope, unit, lesson, draw.wording)).encode()
        luck = int.from_bytes(blake2b(key, digest_size=6).digest()) / 2**48
        probability = draw.earlier
        if probability is None:
            probability = self._given(hash((scope, unit))).setdefault(luck, self._chance(draw.chance or 1.0))
        return probability, luck < probability

    def _chance(self, adaptive: float) -> float:
        return adaptive if self._holdout is None else 1 - self._holdout

    def _effect(self, case: _Case) -> Effect:
        point, trial, _ = case
        tried = point.status in _TRIED
        open_ended = tried and trial.evidence.verdict == "unknown"
        needed = runs_needed(trial.evidence, self._chance(trial.chance)) if open_ended else None
        return effect_of(point.id, trial.evidence, needed, tried and trial.recheck is not None)

    def _case(self, scope: str, lesson_id: str) -> _Case:
        if case := self._open(scope, [lesson_id]).get(lesson_id):
            return case
        raise NotFoundError(f"The scope {scope!r} has no lesson {lesson_id!r}.")

    def _open(self, scope: str, ids: Collection[str] | None, unit: str | None = None) -> dict[str, _Case]:
        cases = {}
        for id, standing in self._tables.standings(scope, ids, unit).items():
            point = LearningPoint.model_validate_json(standing.point)
            cases[id] = _Case(point, Trial.load(standing, point), standing.counted)
        return cases

    def _close(self, conn: sa.Connection, scope: str, cases: Iterable[_Case]) -> None:
        """Stores the trials, and gives each lesson the status that its verdict calls for."""
        rows = []
        for point, trial, _ in cases:
            trial.weigh()
            if point.status in _TRIED and (status := _status(trial)) != point.status:
                effect = effect_of(point.id, trial.evidence)
                reason = f"its proof no longer holds; now {effect}" if status == "trial" else str(effect)
                changed = point.model_copy(update={"status": status})
                self._store.lessons.save(conn, scope, changed, by="trial", reason=reason)
            chance = trial.chance if trial.runs >= WARMUP_RUNS or trial.evidence.verdict != "unknown" else 1.0
            rows.append(
                {"scope": scope, "lesson": point.id, "wording": trial.wording, "chance": chance}
                | {"applied": trial.applied, "succeeded": trial.succeeded, "effectiveness": trial.effectiveness}
                | {"state": trial.model_dump_json().encode()}
            )
        self._tables.save_trials(conn, rows)


def _key(unit: str) -> str:
    """A group may be a whole task, and PostgreSQL can index neither a long text nor a null character."""
    return unit if len(unit) <= 200 and unit.isprintable() else digest(repr(unit))


def _annotated(point: LearningPoint, draw: DrawInputs | None) -> LearningPoint:
    effectiveness = point.confidence if draw is None or draw.effectiveness is None else draw.effectiveness
    return point.model_copy(update={"effectiveness": effectiveness, "applications": (draw and draw.applied) or 0})


def _outcome(run: Experience) -> bool | None:
    return None if run.judged else run.success


def _status(trial: Trial) -> Status:
    if trial.evidence.verdict == "hurts" or trial.evidence.does_nothing:
        return "retired"
    return "proven" if trial.evidence.verdict == "helps" else "trial"
