import random

import pytest

from benchmarks.simulation import cases, gain


@pytest.mark.parametrize(
    ("case", "name", "least"), [(cases.low_base, "proven", 6), (cases.conflicting, "covered", 8)], ids=["low", "mixed"]
)
def test_a_case_holds_in_most_of_eight_worlds(case, name, least):
    assert sum(case(random.Random(seed))[name] for seed in range(8)) >= least


def test_most_harmful_lessons_are_retired_by_1000_runs_and_no_helpful_one():
    topics = [gain.Topic(0.5, [0.15, 0.0, -0.15])] * 8
    totals = gain.with_trials(topics, 1000, random.Random(1))
    assert totals["harmful retired"] >= 6
    assert totals["helpful retired"] == 0
    assert totals["gain"] > 0.6 * totals["best"]
