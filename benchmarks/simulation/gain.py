"""What trials gain, against pruning by a moving average.

A world has 40 topics with three lessons each, whose effects add to the topic's base rate of success. The gain is
the mean chance of success over all runs so far, above that with no lessons, as a share of the same with exactly
the helpful lessons. So every run spent on finding out counts against a policy.
"""

import random
import statistics
from collections import Counter
from collections.abc import Iterator
from typing import NamedTuple

from benchmarks.simulation.book import SimulatedBook
from benchmarks.simulation.figures import share

TOPICS = 40
PRIORS = {
    "standard": {0.15: 30, 0.0: 45, -0.15: 25},
    "other": {0.3: 10, 0.05: 20, 0.0: 30, -0.1: 30, -0.3: 10},
}


class Topic(NamedTuple):
    base: float
    effects: list[float]

    def chance(self, shown: list[bool]) -> float:
        return min(1, max(0, self.base + sum(effect for effect, on in zip(self.effects, shown, strict=True) if on)))


def world(rng: random.Random, prior: dict[float, int]) -> Iterator[Topic]:
    for _ in range(TOPICS):
        effects = rng.choices(list(prior), list(prior.values()), k=3)
        yield Topic(rng.uniform(0.2, 0.85), effects)


def count(totals: Counter, topic: Topic, chances: list[float], retired: list[bool], judged: list[bool]) -> None:
    totals["gain"] += statistics.fmean(chances) - topic.base
    totals["best"] += topic.chance([effect > 0 for effect in topic.effects]) - topic.base
    for effect, gone, verdict in zip(topic.effects, retired, judged, strict=True):
        kind = "helpful" if effect > 0 else "harmful" if effect < 0 else "null"
        totals.update({kind: 1, f"{kind} retired": int(gone), f"{kind} judged": int(verdict)})


def with_trials(topics: list[Topic], runs: int, rng: random.Random) -> Counter:
    ids = [[f"{topic} {lesson}" for lesson in range(3)] for topic in range(len(topics))]
    book = SimulatedBook(str(rng.random()), [id for own in ids for id in own])
    chances = [[] for _ in topics]
    for number in range(runs):
        for topic, own, log in zip(topics, ids, chances, strict=True):
            exposures = book.draw(f"{own[0]} {number}", own)
            shown = {one.lesson for one in exposures if one.shown}
            log.append(topic.chance([id in shown for id in own]))
            book.record(exposures, rng.random() < log[-1])
    totals = Counter()
    for topic, own, log in zip(topics, ids, chances, strict=True):
        count(totals, topic, log, [id in book.retired for id in own], [id in book.judged for id in own])
    return totals


def with_moving_average(topics: list[Topic], runs: int, rng: random.Random) -> Counter:
    """Shows every lesson, moves its score a tenth of the way to each outcome, and prunes it under 0.3."""
    totals = Counter()
    for topic in topics:
        scores, chances = [0.8] * len(topic.effects), []
        for _ in range(runs):
            chances.append(topic.chance([score >= 0.3 for score in scores]))
            success = rng.random() < chances[-1]
            scores = [score + 0.1 * (success - score) if score >= 0.3 else score for score in scores]
        pruned = [score < 0.3 for score in scores]
        count(totals, topic, chances, pruned, pruned)
    return totals


def report(name: str, worlds: list[Counter]) -> str:
    totals = Counter()
    for one in worlds:
        totals.update(one)
    gain = totals["gain"] / totals["best"]
    figures = f"gain {gain:.1%}"
    if len(worlds) > 1:
        misses = [one["gain"] - gain * one["best"] for one in worlds]
        figures += f" (standard error {statistics.stdev(misses) * len(worlds) ** 0.5 / totals['best']:.1%})"
    for label, key in (
        ("false verdicts", "null judged"),
        ("helpful retired", "helpful retired"),
        ("harmful retired", "harmful retired"),
        ("helpful with a verdict", "helpful judged"),
    ):
        figures += f", {label} {share(totals[key], totals[key.split()[0]])}"
    return f"{name}: {figures}"


def compare(seeds: range, runs: int, prior: str) -> Iterator[str]:
    for name, policy in (("moving average", with_moving_average), ("trials", with_trials)):
        results = [policy(list(world(rng, PRIORS[prior])), runs, rng) for rng in map(random.Random, seeds)]
        yield report(name, results)
