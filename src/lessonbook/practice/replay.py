"""Checks a lesson by running tasks with it and without it, while the rest of the book stays as it is."""

from collections.abc import Callable, Sequence

from lessonbook.practice.exercises import Exercise, Steps
from lessonbook.records import LearningPoint

MAX_OWN_TASKS = 10
MAX_OTHER_TASKS = 6
"""The most tasks to replay that pass for another reason and would be shown the lesson. They reveal any harm."""


class Replay:
    def __init__(
        self,
        run: Callable[[Exercise, list[LearningPoint]], Steps[bool]],
        fitting: dict[Exercise, list[LearningPoint]],
    ) -> None:
        self._run = run
        self._fitting = fitting
        self._outcomes: dict[tuple[object, ...], bool] = {}

    def pairs(self, point: LearningPoint) -> Steps[dict[Exercise, tuple[bool, bool]]]:
        """Whether each task passed with the lesson, and without it."""
        own = [exercise for exercise in self._fitting if exercise.lesson == point.id]
        others = [
            exercise
            for exercise, lessons in self._fitting.items()
            if exercise.lesson != point.id and point.id in _ids(lessons)
        ]
        pairs = {}
        for exercise in own[:MAX_OWN_TASKS] + others[:MAX_OTHER_TASKS]:
            tested = point
            if point.worked and point.worked.task == exercise.text:
                # Showing a task its own solution proves nothing, so the lesson is tested without its example.
                if point.category == "example":
                    continue
                tested = point.model_copy(update={"worked": None})
            lessons = self._fitting[exercise]
            given = [tested if other.id == point.id else other for other in lessons]
            given = given if point.id in _ids(lessons) else [tested, *lessons]
            without = [other for other in lessons if other.id != point.id]
            pairs[exercise] = (yield from self._passes(exercise, given)), (yield from self._passes(exercise, without))
        return pairs

    def withdraw(self, point: LearningPoint) -> None:
        for lessons in self._fitting.values():
            lessons[:] = [other for other in lessons if other.id != point.id]

    def _passes(self, exercise: Exercise, lessons: list[LearningPoint]) -> Steps[bool]:
        key = (exercise, *((point.id, point.worked is None) for point in lessons))
        if key not in self._outcomes:
            self._outcomes[key] = yield from self._run(exercise, lessons)
        return self._outcomes[key]


def _ids(lessons: Sequence[LearningPoint]) -> list[str]:
    return [point.id for point in lessons]
