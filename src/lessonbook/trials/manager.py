"""Draws the lessons that a run sees, counts its outcome, and moves lessons between statuses."""

from collections.abc import Callable, Collection, Iterable, Sequence
from functools import lru_cache
from hashlib import blake2b
from typing import NamedTuple

import sqlalchemy as sa

from lessonbook import defaults
from lessonbook.errors import NotFoundError
from lessonbook.records import Experience, Exposure, LearningPoint, Status, digest, trial_unit
from lessonbook.store import Store
from lessonbook.store.trials import DrawInputs, ExposureRow, TrialStore
from lessonbook.text.signatures import failure_key, is_target
from lessonbook.trials.allocation import runs_needed
from lessonbook.trials.effects import BookEffect, Effect, book_effect, effect_of, run_contribution
from lessonbook.trials.tally import paired
from lessonbook.trials.trial import Trial

_TESTED_STATUSES: tuple[Status, ...] = ("trial", "proven")
WARMUP_RUNS = 2
"""Runs that a new lesson is shown to before its trial begins, so that whoever tries it out sees it."""


class _LessonTrial(NamedTuple):
    point: LearningPoint
    trial: Trial
    counted: bool | None
    """Whether the requested unit has an outcome that counts. None if it has no run yet."""


class Trials:
    """The trials of a book's lessons. `holdout` is the share of runs to withhold a lesson from; None adapts it."""

    def __init__(
        self, store: Store, holdout: float | None = None, learning_rate: float = defaults.LEARNING_RATE
    ) -> None:
        self._store = store
        self._tables = TrialStore(store)
        self._holdout = holdout
        self._learning_rate = learning_rate
        # The probabilities given to recent units, for attempts that overlap before any of them is stored.
        self._recent_probabilities: Callable[[int], dict[float, float]] = lru_cache(10_000)(lambda unit: {})

    def assign(
        self, scope: str, unit: str, lessons: Sequence[LearningPoint], *, always: bool = False
    ) -> tuple[list[Exposure], list[LearningPoint]]:
        """Draws each lesson for a run, and returns the exposures and the shown lessons, annotated.

        `unit` is from `trial_unit`. `always` withholds nothing.
        """
        draws = self._tables.draws(scope, [point.id for point in lessons], _unit_key(unit))
        exposures, seen = [], []
        for point in lessons:
            is_drawn = point.id in draws and point.status != "pinned" and self._holdout != 0 and not always
            probability, shown = self._draw(scope, unit, point.id, draws[point.id]) if is_drawn else (1, True)
            exposures.append(
                Exposure(
                    lesson=point.id, version=point.version, probability=probability, shown=shown, unit=_unit_key(unit)
                )
            )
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
        if exposures and run.origin != "imported":
            entries = self._add(conn, scope, seq, run, exposures, [])
            self._tables.save_prompt(conn, scope, seq, prompt_tokens, run_contribution(entries))

    def extend(
        self,
        conn: sa.Connection,
        scope: str,
        seq: int,
        part: Experience,
        exposures: Sequence[Exposure],
        prompt_tokens: int,
    ) -> None:
        """Counts a later turn of a run, in the transaction that appends it.

        `part` has the run's id, group, origin, time and current outcome, but only the steps and usage of this turn.
        `prompt_tokens` are those that lessons added to this turn.
        """
        if not (earlier := self._tables.entries(scope, seq)):
            self.record(conn, scope, seq, part, exposures, prompt_tokens)
            return
        entries = self._add(conn, scope, seq, part, exposures, earlier)
        self._tables.add_tokens(conn, scope, seq, prompt_tokens)
        self._tables.revise_contribution(conn, seq, run_contribution(entries))

    def _add(
        self,
        conn: sa.Connection,
        scope: str,
        seq: int,
        run: Experience,
        exposures: Sequence[Exposure],
        earlier: Sequence[ExposureRow],
    ) -> list[ExposureRow]:
        entries = {entry.lesson: entry for entry in earlier}
        drawn = {exposure.lesson: exposure for exposure in reversed(exposures)}  # The first draw is the one to count.
        units = (item.unit for item in (*earlier, *exposures) if item.unit)
        # Lessons are written from practice tasks, so those say too little about other tasks to enter a trial.
        unit = next(units, _unit_key(trial_unit(run.group, run.id, run.timestamp))) if run.origin == "live" else None
        ids = list(dict.fromkeys([*entries, *(exposure.lesson for exposure in exposures)]))
        loaded = self._load(scope, ids, unit)
        has_targets = any(item.point.targets for item in loaded.values())
        failures = list(filter(None, map(failure_key, run.steps))) if has_targets else []
        for id in filter(loaded.__contains__, ids):
            point, trial, counted = loaded[id]
            if (entry := entries.get(id)) is None:
                new = drawn[id]
                entry = entries[id] = ExposureRow(seq, id, scope, len(entries), new.version, new.probability, new.shown)
                entry.moment = new.moment
                if new.version >= trial.wording:
                    entry.wording, entry.unit = trial.wording, unit
                trial.add_run(entry, True if entry.unit and counted is None and point.targets else None)
            trial.add_errors(entry, sum(is_target(key, point.targets) for key in failures))
            if entry.success != _outcome(run):
                trial.set_outcome(entry, _outcome(run), bool(counted), self._learning_rate)
        self._tables.save_entries(conn, list(entries.values()))
        self._save(conn, scope, loaded.values())
        return list(entries.values())

    def revise(self, conn: sa.Connection, scope: str, seq: int, run: Experience) -> None:
        """Counts a late or changed outcome in place of the run's earlier one."""
        all_entries = self._tables.entries(scope, seq)
        entries = [entry for entry in all_entries if entry.success != _outcome(run)]
        unit = next((entry.unit for entry in entries if entry.unit is not None), None)
        loaded = self._load(scope, [entry.lesson for entry in entries], unit)
        for entry in entries:
            item = loaded[entry.lesson]
            item.trial.set_outcome(entry, _outcome(run), bool(item.counted), self._learning_rate)
        self._tables.save_entries(conn, entries)
        if entries:
            self._tables.revise_contribution(conn, seq, run_contribution(all_entries))
        self._save(conn, scope, loaded.values())

    def remove(self, conn: sa.Connection, scope: str, seq: int) -> None:
        """Takes out a run that is about to be forgotten or replaced."""
        entries = self._tables.entries(scope, seq)
        loaded = self._load(scope, [entry.lesson for entry in entries])
        for entry in entries:
            loaded[entry.lesson].trial.remove_run(entry, self._learning_rate)
        self._tables.delete_run(conn, scope, seq)
        self._save(conn, scope, loaded.values())

    def record_replay(self, scope: str, lesson_id: str, pairs: Sequence[tuple[bool, bool]]) -> None:
        """Stores a paired replay, given as (passed with the lesson, passed without it) for each task.

        It replaces any earlier replay, since the same tasks again are no new evidence.
        """
        with self._store.write(scope) as conn:
            item = self._load_one(scope, lesson_id)
            item.trial.evidence.tallies["replay"] = paired(pairs)
            item.trial.evidence.proofs.pop("replay", None)
            self._save(conn, scope, [item])

    def nudge(self, scope: str, lesson_id: str, success: bool) -> None:
        """Counts an application that happened outside any run. It moves `effectiveness`, and no verdict."""
        with self._store.write(scope) as conn:
            item = self._load_one(scope, lesson_id)
            item.trial.nudge(bool(success), self._learning_rate)
            self._save(conn, scope, [item])

    def exposures(self, scope: str, seq: int) -> list[Exposure]:
        return [entry.exposure for entry in self._tables.entries(scope, seq)]

    def annotate(self, scope: str, points: Sequence[LearningPoint]) -> list[LearningPoint]:
        """Returns the lessons with their `effectiveness` and `applications` filled in."""
        draws = self._tables.draws(scope, [point.id for point in points])
        return [_annotated(point, draws.get(point.id)) for point in points]

    def applications(self, scope: str) -> tuple[int, int]:
        """Returns how often lessons were applied, and how often in a run that succeeded."""
        return self._tables.applications(scope)

    def effect(self, scope: str, lesson_id: str) -> Effect:
        return self._effect(self._load_one(scope, lesson_id))

    def effects(self, scope: str) -> dict[str, Effect]:
        """Returns the effects by lesson id, oldest first."""
        return {id: self._effect(item) for id, item in self._load(scope, None).items()}

    def overall(self, scope: str) -> BookEffect:
        return book_effect(self._tables.book_sums(scope), *self._tables.tokens(scope))

    def _draw(self, scope: str, unit: str, lesson: str, draw: DrawInputs) -> tuple[float, bool]:
        """Returns the probability and whether the lesson is shown. It hashes the unit, so processes agree."""
        key = repr((scope, unit, lesson, draw.wording)).encode()
        uniform = int.from_bytes(blake2b(key, digest_size=6).digest()) / 2**48
        probability = draw.earlier
        if probability is None:
            probability = self._recent_probabilities(hash((scope, unit))).setdefault(
                uniform, self._probability(draw.chance or 1.0)
            )
        return probability, uniform < probability

    def _probability(self, adaptive: float) -> float:
        return adaptive if self._holdout is None else 1 - self._holdout

    def _effect(self, item: _LessonTrial) -> Effect:
        point, trial, _ = item
        tried = point.status in _TESTED_STATUSES
        open_ended = tried and trial.evidence.verdict == "unknown"
        needed = runs_needed(trial.evidence, self._probability(trial.probability)) if open_ended else None
        return effect_of(point.id, trial.evidence, needed, tried and trial.recheck is not None)

    def _load_one(self, scope: str, lesson_id: str) -> _LessonTrial:
        if item := self._load(scope, [lesson_id]).get(lesson_id):
            return item
        raise NotFoundError(f"The scope {scope!r} has no lesson {lesson_id!r}.")

    def _load(self, scope: str, ids: Collection[str] | None, unit: str | None = None) -> dict[str, _LessonTrial]:
        loaded = {}
        for id, row in self._tables.trial_rows(scope, ids, unit).items():
            point = LearningPoint.model_validate_json(row.point)
            loaded[id] = _LessonTrial(point, Trial.load(row, point), row.counted)
        return loaded

    def _save(self, conn: sa.Connection, scope: str, loaded: Iterable[_LessonTrial]) -> None:
        """Stores the trials, and gives each lesson the status that its verdict calls for."""
        rows = []
        for point, trial, _ in loaded:
            trial.update_verdict()
            if point.status in _TESTED_STATUSES and (status := _status_for(trial)) != point.status:
                effect = effect_of(point.id, trial.evidence)
                reason = f"its proof no longer holds; now {effect}" if status == "trial" else str(effect)
                changed = point.model_copy(update={"status": status})
                self._store.lessons.save(conn, scope, changed, by="trial", reason=reason)
            chance = trial.probability if trial.runs >= WARMUP_RUNS or trial.evidence.verdict != "unknown" else 1.0
            rows.append(
                {"scope": scope, "lesson": point.id, "wording": trial.wording, "chance": chance}
                | {"applied": trial.applied, "succeeded": trial.succeeded, "effectiveness": trial.effectiveness}
                | {"state": trial.model_dump_json().encode()}
            )
        self._tables.save_trials(conn, rows)


def _unit_key(unit: str) -> str:
    return digest(repr(unit))


def _annotated(point: LearningPoint, draw: DrawInputs | None) -> LearningPoint:
    effectiveness = point.confidence if draw is None or draw.effectiveness is None else draw.effectiveness
    return point.model_copy(update={"effectiveness": effectiveness, "applications": (draw and draw.applied) or 0})


def _outcome(run: Experience) -> bool | None:
    return None if run.judged else run.success


def _status_for(trial: Trial) -> Status:
    if trial.evidence.verdict == "hurts" or trial.evidence.is_negligible:
        return "retired"
    return "proven" if trial.evidence.verdict == "helps" else "trial"
