from datetime import timedelta

import pytest
from hypothesis import given
from hypothesis import strategies as st
from scipy import stats

from lessonbook import Lessonbook
from lessonbook.reflection.counting.counts import ALL, MAX_SUBJECTS, Counts, RunDigest
from lessonbook.reflection.counting.stored_counts import load_counts
from lessonbook.stats import Rate, discovery_cutoff, fisher
from tests.worlds import failed, ok, refunds, run

steps = st.builds(
    lambda tool, error: failed(tool, error) if error else ok(tool),
    st.sampled_from("abc"),
    st.sampled_from([None, None, "too big", "locked"]),
)
events = st.one_of(
    st.tuples(
        st.just("run"), st.sampled_from("xyz"), st.lists(steps, max_size=4), st.sampled_from([None, True, False])
    ),
    st.tuples(st.sampled_from(["pass", "fail", "forget"]), st.integers(0, 99)),
    st.tuples(st.just("reflect")),
)


@given(st.lists(events, max_size=14))
def test_counting_step_by_step_equals_counting_at_once(history):
    with Lessonbook(":memory:", embedder=None, background=False) as book:
        for kind, *values in history:
            ids = [experience.id for experience in book.experiences()]
            if kind == "run":
                book.add_experiences([run(values[0], *values[1], success=values[2])])
            elif kind == "reflect":
                book.reflect()
            elif ids and kind == "forget":
                book.forget(ids[values[0] % len(ids)])
            elif ids:
                book.feedback(ids[values[0] % len(ids)], success=kind == "pass")
        book.reflect()
        stored, whole = load_counts(book.backend.store, "default"), Counts.of(map(RunDigest.of, book.experiences()))
    assert (stored.runs, stored.groups) == (whole.runs, whole.groups)


def test_a_large_group_weighs_one_by_its_latest_runs(book):
    for success in (False, True):
        book.add_experiences(run("Daily report", ok("sum"), success=success) for _ in range(40))
        book.reflect()
    counts = load_counts(book.backend.store, "default")
    assert counts.failure_rate(ALL) == (40, 80)
    assert counts.failure_rate(ALL, by_group=True) == (0, 1)


def test_endless_kinds_of_error_do_not_swell_the_census():
    words = ["".join(chr(97 + int(digit)) for digit in str(n)) for n in range(3000)]
    counts = Counts.of(RunDigest.of(run(word, failed("a", f"bad {word}"), failed("b", "locked"))) for word in words)
    assert len(counts.runs) == MAX_SUBJECTS
    assert counts.count_groups("b: locked") == 3000


@given(*[st.integers(0, 400)] * 4)
def test_fisher_agrees_with_scipy(a, b, c, d):
    expected = stats.fisher_exact([[a, b], [c, d]], alternative="greater").pvalue
    found = fisher(Rate(a, a + b), Rate(c, c + d))
    assert found == pytest.approx(expected, rel=1e-6, abs=1e-300) or (found == 1 and expected > 0.4)


@given(st.lists(st.floats(0.0001, 1), min_size=1, max_size=30))
def test_the_cutoff_agrees_with_scipy(p_values):
    expected = stats.false_discovery_control(p_values) <= 0.0731
    assert [p <= discovery_cutoff(p_values, 0.0731) for p in p_values] == list(expected)


def test_huge_durations_and_token_counts_do_not_stop_reflection():
    with Lessonbook(":memory:", embedder=None, background=False) as book:
        book.add_experiences(refunds(400, duration=timedelta(days=10**6), tokens=2**62))
        assert book.reflect().learning_points
