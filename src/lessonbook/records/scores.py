"""The one rule by which a score is an outcome: its place on its scale. Above the middle is a success."""

from collections.abc import Sequence
from math import ceil, isfinite, log10

from lessonbook.records.runs import Experience, Outcome

_STARS = 5.0


def top_of_scale(highest: float) -> float:
    """Returns the first of 1, 5, 10, 100, 1,000 and so on that the highest score of a scope or log does not exceed."""
    if highest <= _STARS:
        return 1.0 if highest <= 1 else _STARS
    return 10.0 ** ceil(log10(min(highest, 1e300)))


def grade(score: float, top: float) -> float:
    """Returns a score's place on its scale, from 0 to 1. Stars begin at 1, other scales at 0. Less is 0 too."""
    bottom = 1.0 if top == _STARS else 0.0
    return max(0.0, min(1.0, (score - bottom) / (top - bottom)))


def is_success(score: float, top: float) -> bool:
    return grade(score, top) > 0.5


def deciding_score(reported: Outcome | Experience) -> float | None:
    """Returns the score, if no success or failure came with it and it is no model's opinion."""
    is_alone = reported.success is None and not reported.judged
    return reported.score if is_alone and reported.score is not None and isfinite(reported.score) else None


def with_outcomes(runs: Sequence[Experience]) -> list[Experience]:
    """Gives runs that are in no book the outcomes that their scores stand for."""
    scores = list(map(deciding_score, runs))
    top = top_of_scale(max(filter(None, scores), default=0))
    return [
        run if score is None else run.model_copy(update={"success": is_success(score, top)})
        for run, score in zip(runs, scores, strict=True)
    ]
