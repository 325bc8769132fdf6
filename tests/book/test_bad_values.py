"""A bad value gets one of our own errors, and costs no run."""

from datetime import timedelta
from types import SimpleNamespace

import orjson
import pytest

from lessonbook import Experience, LearningPoint, Lessonbook, Step, UsageError
from lessonbook.recording.serialize import serialize_run
from lessonbook.text.redaction import Redactor


@pytest.mark.parametrize(
    ("used", "stored"),
    [
        (12, 12),
        (12.5, 12),
        ("1,200", 1200),
        ({"prompt_tokens": 10, "completion_tokens": 5}, 15),
        (SimpleNamespace(input_tokens=7, output_tokens=2), 9),
    ],
)
def test_tokens_may_be_a_number_or_a_providers_usage(book, used, stored):
    with book.run("Refund order 1", id="a") as run:
        run.tokens = used
    assert book.experience("a").tokens == stored


@pytest.mark.parametrize("used", ["many", float("nan"), -5, 10**30, [1, 2], object()])
def test_tokens_that_cannot_be_read_are_a_fault_and_the_run_is_kept(location, used):
    with Lessonbook(location, embedder=None, background=False) as book:
        with book.run("Refund order 1", id="a") as run:
            run.tokens = used
        assert book.experience("a").tokens is None
        assert book.faults == {"record the tokens used": 1}


@pytest.mark.parametrize("age", [1, 30.0, "30", "P30D"])
def test_trim_takes_an_age_only_as_a_timedelta(book, age):
    book.add_experiences([Experience(input="Refund order 1")])
    with pytest.raises(UsageError, match="timedelta"):
        book.trim(older_than=age)
    assert book.trim(older_than=timedelta(days=1)) == 0


@pytest.mark.parametrize("runs", [None, 7, "runs.jsonl", {"input": "x"}, Experience(), [None], [{1: 2}]])
def test_add_experiences_takes_only_a_list_of_runs(book, runs):
    with pytest.raises(UsageError):
        book.add_experiences(runs)


@pytest.mark.parametrize(
    ("build", "field"),
    [
        (lambda: Experience(success="hunter2"), "success"),
        (lambda: Experience(steps=[{"arguments": "hunter2"}]), "steps.0.tool"),
        (lambda: LearningPoint(lesson="x", confidence=7), "confidence"),
        (lambda: Step(tool="x", outcome="hunter2"), "outcome"),
    ],
)
def test_a_record_names_the_wrong_field_and_not_its_value(build, field):
    with pytest.raises(UsageError, match=field) as raised:
        build()
    assert "hunter2" not in str(raised.value)


def test_every_field_of_a_run_is_stored():
    body = orjson.loads(
        serialize_run(Experience(user="ada", model="m", cost=0.1, merged_ids=["t"], warned=[]), Redactor()).body
    )
    assert {*body, "id", "timestamp"} == set(Experience.model_fields)
