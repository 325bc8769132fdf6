import random
from datetime import UTC, datetime, timedelta

from benchmarks.simulation.steady import history
from lessonbook import Experience, Step
from lessonbook.reflection.counting.changes import shifts

START = datetime(2026, 3, 1, tzinfo=UTC)


def findings(book, count, fields, timed=True):
    runs = [
        Experience(
            id=f"r{n}", input=f"task {n}", **{"timestamp": START + timedelta(hours=n)} if timed else {}, **fields(n)
        )
        for n in range(count)
    ]
    book.add_experiences(runs)
    result = book.reflect()
    found = [one for one in result.insights if one.category in ("decline", "progress", "difference")]
    assert all(one.evidence for one in found)
    assert {one.description for one in found if one.category != "progress"} <= set(result.evaluation.weaknesses)
    return {one.category: one.description for one in found}


def test_a_fall_is_told_with_when_it_began_and_what_changed_with_it(book):
    rng = random.Random(1)

    def fields(number):
        is_late = number >= 1260
        steps = [Step(tool="search", error="timed out" if rng.random() < 0.4 * is_late else None)]
        context = {"prompt": "v2" if is_late else "v1", "region": rng.choice(["eu", "us"])}
        return {"success": rng.random() < 0.85 - 0.2 * is_late, "steps": steps, "context": context}

    text = findings(book, 1680, fields)["decline"]
    assert text.startswith("Success fell from 8")
    assert "began about 2026-04-2" in text  # The true start is 22 April.
    assert 'prompt "v2"' in text
    assert 'search failing with "timed out"' in text
    assert "region" not in text


def test_a_rise_in_cost_is_told_without_outcomes(book):
    rng = random.Random(2)
    found = findings(
        book,
        400,
        lambda n: {"cost": rng.lognormvariate(-2 + (n >= 300), 0.5), "model": "large" if n >= 300 else "small"},
    )
    assert found["decline"].startswith("Cost rose from $0.1")
    assert 'model "large"' in found["decline"]


def test_a_log_without_times_has_no_trend_in_cost(book):
    assert findings(book, 200, lambda n: {"cost": 1.0 + (n >= 100)}, timed=False) == {}


def test_successes_that_have_not_arrived_yet_are_no_fall(book):
    rng = random.Random(3)
    assert findings(book, 800, lambda n: {"success": rng.random() < 0.7 and (n < 600 or None)}) == {}


def test_a_rise_in_complaints_is_told(book):
    rng = random.Random(4)
    found = findings(book, 800, lambda n: {"success": None if rng.random() > 0.05 + 0.3 * (n > 600) else False})
    assert found["decline"].startswith("Reported failures rose")


def test_a_difference_between_models_is_told_as_not_randomised(book):
    rng = random.Random(5)

    def fields(number):
        context = {"model": ["large", "small"][number % 2], "region": rng.choice(["eu", "us"]), "ticket": number}
        return {"success": rng.random() < [0.85, 0.55][number % 2], "context": context}

    [text] = findings(book, 400, fields).values()
    assert text.startswith('Runs with model "small" pass 5')
    assert 'with model "large". This was not randomised' in text


def test_a_value_of_one_person_is_not_quoted(book):
    def fields(number):
        name = "Odile" if number % 4 == 0 else "staff"
        return {
            "success": name == "staff",
            "context": {"caller": name},
            "user": name if name == "Odile" else str(number),
        }

    text = findings(book, 200, fields)["difference"]
    assert "one value of caller" in text
    assert "Odile" not in text


def test_a_steady_agent_with_repeated_tasks_has_no_change():
    runs = history(random.Random(6))
    assert not any(shifts(runs[max(0, end - 2000) : end]) for end in range(100, 6000, 150))


def test_a_difference_is_told_from_complaints_alone(book):
    rng = random.Random(7)

    def fields(number):
        success = None if rng.random() < [0.85, 0.55][number % 2] else False
        return {"success": success, "context": {"model": ["large", "small"][number % 2]}}

    [text] = findings(book, 400, fields).values()
    assert text.startswith('Runs with model "small" go without a reported failure 5')
