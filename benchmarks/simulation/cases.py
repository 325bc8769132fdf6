"""Small worlds, each with one question. Every function takes a seeded generator and says what happened."""

import random
from collections.abc import Callable

from benchmarks.simulation.book import SimulatedBook
from lessonbook.records import Experience, Step
from lessonbook.text.signatures import failure_keys

Result = dict[str, bool | int]
_FAILED = Step(tool="refund", arguments={}, error="the order is not loaded")
_WITH_ERRORS = [Experience(steps=[_FAILED] * errors) for errors in range(3)]
_WITH_CALLS = [Experience(steps=[Step(tool="read")] * calls) for calls in range(201)]


def _one_lesson(
    rng: random.Random, runs: int, rates: tuple[float, float], reported: tuple[float, float] = (1, 1)
) -> tuple[SimulatedBook, list[tuple[int | None, bool]]]:
    """`rates` are without and with the lesson, and `reported` the shares of failures and successes known at once.

    Returns the book, and the outcomes that it has not been told.
    """
    book, untold = SimulatedBook(str(rng.random()), ["a"]), []
    for number in range(runs):
        if exposures := book.draw(str(number), ["a"]):
            success = rng.random() < rates[exposures[0].shown]
            is_told = rng.random() < reported[success]
            seq = book.record(exposures, success if is_told else None)
            untold += [] if is_told else [(seq, success)]
    return book, untold


def late_successes(rng: random.Random) -> Result:
    """+30 points. Failures are reported at once, and successes after 1,000 runs."""
    book, untold = _one_lesson(rng, 1000, (0.4, 0.7), (1, 0))
    for seq, success in untold:
        book.feedback(seq, success)
    return {"ever retired": bool(book.retired), "proven": book.trials["a"].status == "proven"}


def only_complaints(rng: random.Random) -> Result:
    """-50 points. All failures are reported, or half of them, and nothing else. 500 runs."""
    return {
        f"retired with {share:.0%} reported": "a" in _one_lesson(rng, 500, (0.8, 0.3), (share, 0))[0].retired
        for share in (1, 0.5)
    }


def no_effect(rng: random.Random) -> Result:
    """A lesson that does nothing, with any share of failures and of successes reported. 1,000 runs."""
    rate, reported = rng.uniform(0.1, 0.9), (rng.choice([0.2, 1]), rng.choice([0, 0.2, 1]))
    return {
        "ever a verdict": bool(_one_lesson(rng, 1000, (rate, rate), rng.choice([reported, reported[::-1]]))[0].judged)
    }


def low_base(rng: random.Random) -> Result:
    """+20 points on 12%, 700 runs."""
    return {"proven": _one_lesson(rng, 700, (0.12, 0.32))[0].trials["a"].status == "proven"}


def _runs_to_prove(rng: random.Random, moment: str) -> Result:
    book = SimulatedBook(str(rng.random()), ["a"], list(failure_keys([_FAILED])))
    for number in range(1, 1000):
        exposures = book.draw(str(number), ["a"], moment)
        errors = (moment == "hint") + (rng.random() < (0.1 if any(one.shown for one in exposures) else 0.6))
        book.record(exposures, None if moment == "hint" else rng.random() < 0.7, _WITH_ERRORS[errors])
        if book.trials["a"].status == "proven":
            break
    return {"runs to prove": number}


def target(rng: random.Random) -> Result:
    """A lesson cuts its target error from 60% to 10%, and leaves success at 70%."""
    return _runs_to_prove(rng, "prompt")


def hint(rng: random.Random) -> Result:
    """A hint cuts repeats of its error from 60% to 10%. No outcome is reported."""
    return _runs_to_prove(rng, "hint")


def _three_lessons(rng: random.Random, chance: Callable[[list[bool]], float]) -> Result:
    """The truth is what the lessons added to the runs that they were drawn for. Calls are skewed, and do not move."""
    book, added = SimulatedBook(str(rng.random()), "abc"), []
    for number in range(1000):
        exposures = book.draw(str(number), "abc")
        rate = chance([any(one.shown for one in exposures if one.lesson == id) for id in "abc"])
        added += [rate - chance([False] * 3)] if any(one.probability < 1 for one in exposures) else []
        book.record(exposures, rng.random() < rate, _WITH_CALLS[min(200, int(rng.lognormvariate(2, 1)))])
    found, truth = book.overall(), sum(added) / len(added)
    return {
        "covered": found.low <= truth <= found.high,
        "helps": found.verdict == "helps",
        "false change in calls": any(effect.is_clear for effect in found.usage.values()),
        "points found": round(100 * found.lift),
        "points added": round(100 * truth),
    }


def redundant(rng: random.Random) -> Result:
    """Three lessons, any of which gives +40. 1,000 runs."""
    return _three_lessons(rng, lambda shown: 0.3 + 0.4 * any(shown))


def conflicting(rng: random.Random) -> Result:
    """Two lessons that give +25 alone and -15 together, and one that gives +10."""
    return _three_lessons(rng, lambda shown: 0.4 + (0, 0.25, -0.15)[shown[0] + shown[1]] + 0.1 * shown[2])


def independent(rng: random.Random) -> Result:
    """Lessons that give +20, 0 and -15, which add up."""
    return _three_lessons(rng, lambda shown: 0.45 + 0.2 * shown[0] - 0.15 * shown[2])


CASES = [late_successes, only_complaints, no_effect, low_base, target, hint, redundant, conflicting, independent]
