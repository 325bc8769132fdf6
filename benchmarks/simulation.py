"""Simulates what trials gain, and how often their verdicts are wrong: python -m benchmarks.simulation

A world has 40 topics with three lessons each, whose effects add to the topic's base rate of success. The gain is
the mean chance of success over all runs so far, above that with no lessons, as a share of the same with exactly
the helpful lessons. So every run spent on finding out counts against a policy.
"""

import argparse
import random
import statistics
from collections import Counter
from collections.abc import Iterator
from typing import NamedTuple

from lessonbook import LearningPoint, Lessonbook
from lessonbook.records import Step
from lessonbook.text.signatures import failure_keys

TOPICS = 40
PRIORS = {
    "standard": {0.15: 30, 0.0: 45, -0.15: 25},
    "other": {0.3: 10, 0.05: 20, 0.0: 30, -0.1: 30, -0.3: 10},
}


class Topic(NamedTuple):
    task: str
    base: float
    effects: list[float]

    def chance(self, shown: list[bool]) -> float:
        return min(1, max(0, self.base + sum(effect for effect, on in zip(self.effects, shown, strict=True) if on)))


def word(rng: random.Random) -> str:
    return "".join(rng.choices("bcdfghjklmnpqrtvwxz", k=9))


def world(rng: random.Random, prior: dict[float, int]) -> Iterator[Topic]:
    for _ in range(TOPICS):
        effects = rng.choices(list(prior), list(prior.values()), k=3)
        yield Topic(f"{word(rng)} {word(rng)}", rng.uniform(0.2, 0.85), effects)


def count(totals: Counter, topic: Topic, chances: list[float], retired: list[bool], judged: list[bool]) -> None:
    totals["gain"] += statistics.fmean(chances) - topic.base
    totals["best"] += topic.chance([effect > 0 for effect in topic.effects]) - topic.base
    for effect, gone, verdict in zip(topic.effects, retired, judged, strict=True):
        kind = "helpful" if effect > 0 else "harmful" if effect < 0 else "null"
        totals.update({kind: 1, f"{kind} retired": int(gone), f"{kind} judged": int(verdict)})


def with_trials(topics: list[Topic], runs: int, rng: random.Random) -> Counter:
    totals = Counter()
    with Lessonbook(":memory:", embedder=None, background=False) as book:
        ids = [
            [
                book.add_lesson(
                    LearningPoint(id=word(rng), lesson=f"{word(rng)} {word(rng)}.", context=topic.task), pinned=False
                ).id
                for _ in topic.effects
            ]
            for topic in topics
        ]
        chances = [[] for _ in topics]
        for number in range(runs):
            for topic, own, log in zip(topics, ids, chances, strict=True):
                with book.run(topic.task, group=f"{topic.task} {number}") as run:
                    shown = {point.id for point in run.lessons}
                    log.append(topic.chance([id in shown for id in own]))
                    run.finish("", success=rng.random() < log[-1])
        statuses = {point.id: point.status for point in book.lessons()}
        for topic, own, log in zip(topics, ids, chances, strict=True):
            # A verdict that was later withdrawn counts too.
            judged = [
                book.effect(id).verdict != "unknown" or any(old.point.status == "proven" for old in book.history(id))
                for id in own
            ]
            count(totals, topic, log, [statuses[id] == "retired" for id in own], judged)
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


def runs_to_prove(rng: random.Random, limit: int = 1000) -> int:
    """For a lesson that cuts its target error from 60% to 10%, and leaves success at 70%."""
    step = Step(tool="refund", arguments={}, error="the order is not loaded")
    point = LearningPoint(id=word(rng), lesson="Load it first.", context="refund", targets=list(failure_keys([step])))
    with Lessonbook(":memory:", embedder=None, background=False) as book:
        id = book.add_lesson(point, pinned=False).id
        for number in range(1, limit):
            with book.run("refund", group=str(number)) as run:
                run.step(step.tool, {}, error=step.error if rng.random() < (0.1 if run.lessons else 0.6) else None)
                run.finish("", success=rng.random() < 0.7)
            if book.effect(id).verdict == "helps":
                return number
    return limit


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
    ):
        figures += f", {label} {totals[key]}/{totals[key.split()[0]]}"
    return f"{name}: {figures}"


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--runs", type=int, default=100, help="runs a topic")
    parser.add_argument("--seeds", type=int, default=16, help="number of worlds")
    parser.add_argument("--prior", choices=PRIORS, default="standard")
    parser.add_argument("--target", action="store_true", help="time the proof on a target error instead")
    options = parser.parse_args()
    seeds = range(1000, 1000 + options.seeds)
    if options.target:
        needed = sorted(runs_to_prove(random.Random(seed)) for seed in seeds)
        print(f"runs to prove: median {statistics.median(needed)}, nine in ten within {needed[len(needed) * 9 // 10]}")
        return
    for name, policy in (("moving average", with_moving_average), ("trials", with_trials)):
        results = []
        for seed in seeds:
            rng = random.Random(seed)
            results.append(policy(list(world(rng, PRIORS[options.prior])), options.runs, rng))
            if policy is with_trials or seed == seeds[-1]:
                print(report(f"{name}, {len(results)} of {len(seeds)} worlds", results), flush=True)


if __name__ == "__main__":
    main()
