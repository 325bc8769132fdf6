"""What one run tells of a lesson, on each basis, and of the whole book."""

from collections.abc import Sequence
from typing import NamedTuple

from lessonbook.store.trials import USAGE_COLUMNS, ExposureRow, RunContribution
from lessonbook.trials.draws import chance_of_none
from lessonbook.trials.tally import Basis, Tally, observe

_MIN_NONE_CHANCE = 0.01
"""A run that could hardly have been blank has no like among the blank ones."""


class Graded(NamedTuple):
    """A reported outcome, and its place between failure at 0 and success at 1."""

    success: bool | None = None
    grade: float | None = None


def observations_of(entry: ExposureRow) -> dict[Basis, Tally]:
    """A unit enters failures and passes with its first run, as if it had no outcome. An outcome corrects that."""
    found: dict[Basis, Tally] = {}
    shown, propensity, grade = entry.shown, entry.propensity, entry.grade if entry.counted else None
    if grade is not None:
        found["success"] = observe(shown, propensity, grade, entry.expected_success)
    per_run: tuple[tuple[Basis, float | None, float, float], ...] = (
        ("failures", grade, 1.0, entry.expected_unfailed),
        # Two stars are no part of a pass, or more complaints would look like more passes too.
        ("passes", grade and grade * bool(entry.success), 0.0, entry.expected_passed),
    )
    for basis, good, if_missing, expected in per_run:
        if entry.is_first:
            found[basis] = observe(shown, propensity, if_missing if good is None else good, expected)
        elif good is not None:
            assumed = observe(shown, propensity, if_missing, expected)
            found[basis] = observe(shown, propensity, good, expected).plus(assumed, -1)
    if entry.avoided is not None:
        found["target"] = observe(shown, propensity, entry.avoided, entry.expected_avoided)
    return found


def run_contribution(entries: Sequence[ExposureRow]) -> RunContribution:
    """The run counts from its first draw on, since what came after that may be the lesson's doing."""
    drawn = [entry for entry in entries if entry.probability < 1]
    if not drawn or drawn[0].unit is None or (none_chance := chance_of_none(drawn)) < _MIN_NONE_CHANCE:
        return RunContribution()
    first, saw_none = drawn[0], not any(entry.shown for entry in drawn)
    usage = {column: getattr(first, column) for column in USAGE_COLUMNS.values()}
    return RunContribution(saw_none, none_chance, first.is_first, first.grade if first.counted else None, **usage)
