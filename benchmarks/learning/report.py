"""The benchmark's tables."""

from collections.abc import Sequence
from dataclasses import dataclass

from scipy.stats import binomtest

from benchmarks.learning.agent import Attempt

BASE, RETRIEVAL = "No memory", "Plain retrieval"


@dataclass(frozen=True)
class Score:
    """One method on the test tasks of one environment."""

    method: str
    environment: str
    attempts: list[Attempt]
    learning_tokens: int
    serving_tokens: int


def tables(scores: Sequence[Score]) -> str:
    environments = list(dict.fromkeys(score.environment for score in scores))
    methods = {name: [s for s in scores if s.method == name] for name in dict.fromkeys(s.method for s in scores)}
    success = [["First-try success", *environments, "All (95% interval)", "Gain", "Won / lost against retrieval"]]
    costs = [["All test tasks", "Passed in the end", "Failed calls", "Warnings", "Tokens a task", "Tokens to learn"]]
    for name, own in methods.items():
        first, attempts = _first_tries(own), [tried for score in own for tried in score.attempts]
        gain = f"{100 * (sum(first) - sum(_first_tries(methods[BASE]))) / len(first):+.0f}" if BASE in methods else ""
        duel = _duel(first, _first_tries(methods[RETRIEVAL])) if RETRIEVAL in methods and name != RETRIEVAL else ""
        shares = [f"{sum(_first_tries([score]))}/{len(score.attempts)}" for score in own]
        success.append([name, *shares, _share(first), gain, duel])
        costs.append(
            [
                name,
                f"{sum(tried.passed for tried in attempts)}/{len(attempts)}",
                str(sum(tried.failed_calls for tried in attempts)),
                str(sum(tried.warnings for tried in attempts)),
                f"{sum(score.serving_tokens for score in own) / len(attempts):,.0f}",
                f"{sum(score.learning_tokens for score in own):,}",
            ]
        )
    return f"{_markdown(success)}\n\n{_markdown(costs)}"


def _first_tries(scores: Sequence[Score]) -> list[bool]:
    return [tried.is_first_try for score in scores for tried in score.attempts]


def _share(passed: Sequence[bool]) -> str:
    low, high = binomtest(sum(passed), len(passed)).proportion_ci(method="wilson")
    return f"{sum(passed)}/{len(passed)}, {sum(passed) / len(passed):.0%} ({100 * low:.0f}–{100 * high:.0f})"


def _duel(ours: Sequence[bool], theirs: Sequence[bool]) -> str:
    """The tasks that only one of two methods passed, and the exact sign test on them."""
    pairs = list(zip(ours, theirs, strict=True))
    won, lost = pairs.count((True, False)), pairs.count((False, True))
    return f"{won} / {lost}, p = {binomtest(won, won + lost).pvalue if won + lost else 1:.2g}"


def _markdown(rows: list[list[str]]) -> str:
    return "\n".join(f"| {' | '.join(row)} |" for row in [rows[0], ["---"] * len(rows[0]), *rows[1:]])
