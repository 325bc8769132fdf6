"""The draws for a run: one for the whole book, which may leave the run blank, and one for each lesson.

Lessons may stand in for each other, or get in each other's way, so only blank runs show what they add together.
"""

from collections.abc import Iterable, Sequence
from hashlib import blake2b
from typing import NamedTuple

from lessonbook.store.trials import ExposureRow

EARLY_RUNS = 2000
EARLY_BLANK_SHARE, BLANK_SHARE = 0.05, 0.02
"""The share of units that see no unpinned lesson, in a scope's first `EARLY_RUNS` runs with lessons and after."""


class Odds(NamedTuple):
    """The chance that a lesson is shown, and the chance of a blank run, which the first allows for."""

    probability: float = 1.0
    blank: float = 0.0


def odds_for(chance: float, holdout: float | None, *, is_early: bool) -> Odds:
    """`chance` is what the lesson's trial asks for. A `holdout` takes its place, and includes the blank runs."""
    blank = EARLY_BLANK_SHARE if is_early else BLANK_SHARE
    if holdout is not None:
        return Odds(1 - holdout, min(blank, holdout / 2))
    return Odds() if chance == 1 else Odds(chance * (1 - blank), blank)


def is_shown(scope: str, unit: str, lesson: str, wording: int, odds: Odds) -> bool:
    """Draws by hashing the unit, so that processes agree."""
    return _uniform(scope, unit) >= odds.blank and _uniform(scope, unit, lesson, wording) < _unless_blank(odds)


def chance_of_none(drawn: Iterable[ExposureRow]) -> float:
    """Returns the chance that a run sees none of these lessons. Their chances of a blank run may differ."""
    total, edge, all_withheld = 0.0, 0.0, 1.0
    for entry in sorted(drawn, key=lambda entry: entry.blank):
        total += (entry.blank - edge) * all_withheld
        edge, all_withheld = entry.blank, all_withheld * (1 - _unless_blank(entry))
    return total + (1 - edge) * all_withheld


def set_propensities(entries: Sequence[ExposureRow]) -> None:
    """Gives each lesson its chance of being shown, given the other draws. So none gets credit for the blank runs."""
    drawn = [entry for entry in entries if entry.probability < 1]
    shown = sum(entry.shown for entry in drawn)
    for entry in drawn:
        if not entry.blank or shown > entry.shown:
            entry.propensity = _unless_blank(entry)
        else:
            others = chance_of_none(other for other in drawn if other is not entry)
            entry.propensity = 1 - chance_of_none(drawn) / others if others else entry.probability


def _unless_blank(odds: Odds | ExposureRow) -> float:
    return min(1.0, odds.probability / (1 - odds.blank))


def _uniform(*key: object) -> float:
    return int.from_bytes(blake2b(repr(key).encode(), digest_size=6).digest()) / 2**48
