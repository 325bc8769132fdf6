"""Draws the lessons that a run sees, counts its outcome, and moves lessons between statuses."""

from collections import Counter
from collections.abc import Callable, Collection, Iterable, Sequence
from functools import lru_cache
from itertools import takewhile

import sqlalchemy as sa

from lessonbook import defaults
from lessonbook.errors import NotFoundError
from lessonbook.records import Experience, Exposure, LearningPoint, Status, digest, trial_unit
from lessonbook.store import Store, scores
from lessonbook.store.trials import DrawInputs, ExposureRow, TrialStore
from lessonbook.trials.allocation import runs_needed
from lessonbook.trials.draws import EARLY_RUNS, Odds, is_shown, odds_for
from lessonbook.trials.effects import BookEffect, Effect, book_effect, effect_of
from lessonbook.trials.means import Arms
from lessonbook.trials.observations import Graded, run_contribution
from lessonbook.trials.participation import LessonTrial, Participation
from lessonbook.trials.tally import paired
from lessonbook.trials.trial import Trial

_TESTED_STATUSES: tuple[Status, ...] = ("trial", "proven")
_DRAWS_PER_COUNT = 50
"""How often a young scope's runs are counted. Each draw records its own odds, so a late change biases nothing."""


class Trials:
    """The trials of a book's lessons. `holdout` is the share of runs to withhold a lesson from; None adapts it."""

    def __init__(
        self, store: Store, holdout: float | None = None, learning_rate: float = defaults.LEARNING_RATE
    ) -> None:
        self._store = store
        self._tables = TrialStore(store)
        self._holdout = holdout
        self._learning_rate = learning_rate
        # The odds given to recent units, for attempts that overlap before any of them is stored.
        self._recent_odds: Callable[[int], dict[tuple[str, int], Odds]] = lru_cache(10_000)(lambda unit: {})
        self._mature_scopes: set[str] = set()
        self._draws_made: Counter[str] = Counter()

    def assign(
        self, scope: str, unit: str, lessons: Sequence[LearningPoint], *, always: bool = False
    ) -> tuple[list[Exposure], list[LearningPoint]]:
        """Draws each lesson for a run, and returns the exposures and the shown lessons, annotated.

        `unit` is from `trial_unit`. `always` withholds nothing.
        """
        key = _unit_key(unit)
        draws = self._tables.draws(scope, [point.id for point in lessons], key)
        is_tried = self._holdout != 0 and not always
        drawn = {point.id for point in lessons if is_tried and point.id in draws and point.status != "pinned"}
        is_early = bool(drawn) and self._is_early(scope)
        exposures, seen = [], []
        for point in lessons:
            odds, shown = Odds(), True
            if point.id in drawn:
                odds = self._odds(scope, unit, point.id, draws[point.id], is_early)
                shown = is_shown(scope, unit, point.id, draws[point.id].wording, odds)
            exposures.append(Exposure(lesson=point.id, version=point.version, shown=shown, unit=key, **odds._asdict()))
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
        units = [entry.unit for entry in earlier] + [exposure.unit for exposure in exposures]
        unit = next(filter(None, units), None) or _unit_key(trial_unit(run.group, run.id, run.timestamp))
        # Lessons are written from practice tasks, so those say too little about other tasks to enter a trial.
        tried = unit if run.origin == "live" else None
        ids = [entry.lesson for entry in earlier] + [exposure.lesson for exposure in exposures]
        loaded = self._load(scope, set(ids), tried)
        participation = Participation(loaded, earlier, self._learning_rate)
        participation.add_draws(scope, seq, tried, exposures)
        participation.add_turn(run)
        participation.set_outcome(_graded(conn, seq, run, may_be_scored=bool(earlier) or run.score is not None))
        self._tables.save_entries(conn, entries := participation.count())
        self._save(conn, scope, loaded.values())
        return entries

    def revise(self, conn: sa.Connection, scope: str, seq: int, run: Experience) -> None:
        """Counts a late or changed outcome in place of the run's earlier one."""
        entries = self._tables.entries(scope, seq)
        outcome = _graded(conn, seq, run, may_be_scored=bool(entries) and run.score is not None)
        if all((entry.success, entry.grade) == outcome for entry in entries):
            return
        unit = next(filter(None, (entry.unit for entry in entries)), None)
        loaded = self._load(scope, [entry.lesson for entry in entries], unit)
        participation = Participation(loaded, entries, self._learning_rate)
        participation.set_outcome(outcome)
        self._tables.save_entries(conn, entries := participation.count())
        self._tables.revise_contribution(conn, seq, run_contribution(entries))
        self._save(conn, scope, loaded.values())

    def remove(self, conn: sa.Connection, scope: str, seq: int) -> None:
        """Takes out a run that is about to be forgotten or replaced."""
        entries = self._tables.entries(scope, seq)
        loaded = self._load(scope, [entry.lesson for entry in entries])
        for entry in entries:
            loaded[entry.lesson].trial.remove_run(entry, self._learning_rate)
        self._tables.delete_run(conn, scope, seq)
        self._save(conn, scope, loaded.values(), may_return=False)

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
        sums = {measure: Arms(*arms) for measure, arms in self._tables.book_sums(scope).items()}
        return book_effect(sums, *self._tables.tokens(scope))

    def _odds(self, scope: str, unit: str, lesson: str, draw: DrawInputs, is_early: bool) -> Odds:
        if draw.earlier is not None:
            return Odds(draw.earlier, draw.earlier_blank or 0.0)
        odds = odds_for(draw.chance or 1.0, self._holdout, is_early=is_early)
        return self._recent_odds(hash((scope, unit))).setdefault((lesson, draw.wording), odds)

    def _is_early(self, scope: str) -> bool:
        is_due = self._draws_made[scope] % _DRAWS_PER_COUNT == 0
        self._draws_made[scope] += 1
        if is_due and scope not in self._mature_scopes and self._tables.has_more_runs(scope, EARLY_RUNS):
            self._mature_scopes.add(scope)
        return scope not in self._mature_scopes

    def _effect(self, item: LessonTrial) -> Effect:
        point, trial, _ = item
        tried = point.status in _TESTED_STATUSES
        open_ended = tried and trial.evidence.verdict == "unknown"
        odds = odds_for(trial.probability, self._holdout, is_early=False)
        needed = runs_needed(trial.evidence, odds.probability) if open_ended else None
        return effect_of(point.id, trial.evidence, needed, tried and trial.recheck is not None)

    def _load_one(self, scope: str, lesson_id: str) -> LessonTrial:
        if item := self._load(scope, [lesson_id]).get(lesson_id):
            return item
        raise NotFoundError(f"The scope {scope!r} has no lesson {lesson_id!r}.")

    def _load(self, scope: str, ids: Collection[str] | None, unit: str | None = None) -> dict[str, LessonTrial]:
        loaded = {}
        for id, row in self._tables.trial_rows(scope, ids, unit).items():
            point = LearningPoint.model_validate_json(row.point)
            loaded[id] = LessonTrial(point, Trial.load(row, point), row.counted)
        return loaded

    def _save(self, conn: sa.Connection, scope: str, loaded: Iterable[LessonTrial], may_return: bool = True) -> None:
        """Stores the trials, and gives each lesson the status that its verdict calls for.

        `may_return` lets a lesson come back that its trial retired, if the evidence no longer says so.
        """
        rows = []
        for point, trial, _ in loaded:
            trial.update_verdict()
            status = trial.status
            if status != point.status and (
                point.status in _TESTED_STATUSES or (may_return and self._has_retired(scope, point, trial))
            ):
                lapsed = "its proof no longer holds" if point.status == "proven" else "later outcomes clear it"
                effect = effect_of(point.id, trial.evidence)
                reason = f"{lapsed}; now {effect}" if status == "trial" else str(effect)
                changed = point.model_copy(update={"status": status})
                self._store.lessons.save(conn, scope, changed, by="trial", reason=reason, same_trial=True)
            rows.append(
                {"scope": scope, "lesson": point.id, "wording": trial.wording, "chance": trial.chance}
                | {"applied": trial.applied, "succeeded": trial.succeeded, "effectiveness": trial.effectiveness}
                | {"state": trial.model_dump_json().encode()}
            )
        self._tables.save_trials(conn, rows)

    def _has_retired(self, scope: str, point: LearningPoint, trial: Trial) -> bool:
        """Returns whether the lesson is retired, and by this trial."""
        history = self._store.lessons.history(scope, point.id) if point.status == "retired" else []
        since = list(takewhile(lambda change: change.point.status == "retired", reversed(history)))
        return bool(since) and since[-1].by == "trial" and since[-1].point.version >= trial.wording


def _unit_key(unit: str) -> str:
    return digest(repr(unit))


def _annotated(point: LearningPoint, draw: DrawInputs | None) -> LearningPoint:
    effectiveness = point.confidence if draw is None or draw.effectiveness is None else draw.effectiveness
    return point.model_copy(update={"effectiveness": effectiveness, "applications": (draw and draw.applied) or 0})


def _graded(conn: sa.Connection, seq: int, run: Experience, *, may_be_scored: bool) -> Graded:
    if run.judged or run.success is None:
        return Graded()
    grade = scores.grade_of(conn, seq) if may_be_scored else None
    return Graded(run.success, float(run.success) if grade is None else grade)
