import pytest

from benchmarks.counting import held_out, leaks, learned_from
from benchmarks.shell import misdirected, runs_in
from lessonbook.formats import read_logs
from tests.worlds import live


def runs_of(data, name):
    return list(read_logs((data / "runs").glob(f"{name}*")))


def test_the_sql_log_teaches_show_and_describe(data):
    with learned_from(runs_of(data, "intercode-sql"), embedder=None) as book:
        remedies = [point.lesson for point in live(book) if point.category in ("order", "arguments")]
    assert sorted(remedies) == [
        'With the sql tool, run DESCRIBE before the first SELECT, or it may fail with "Unknown column … in …".',
        'With the sql tool, run SHOW TABLES before the first SELECT, or it may fail with "Table … doesn\'t exist".',
    ]


@pytest.mark.parametrize("half", [slice(517), slice(517, None), slice(None, None, 2)])
def test_each_half_of_the_sql_log_gives_each_error_its_own_remedy(data, half):
    with learned_from(runs_of(data, "intercode-sql")[half], embedder=None) as book:
        remedies = {key: point.lesson for point in live(book) for key in point.targets}
    assert "run DESCRIBE" in remedies["sql:SELECT: Unknown column … in …"]
    assert "run SHOW TABLES" in remedies["sql:SELECT: Table … doesn't exist"]


def test_sql_lessons_reach_the_tasks_left_out(data, model):
    total = held_out(runs_of(data, "intercode-sql")).total
    assert total.reached >= 0.9 * total.needed > 500


def test_checks_warn_of_half_the_failed_calls_of_unseen_airline_tasks(data):
    found = held_out(runs_of(data, "tau2-airline"), embedder=None)
    assert found.total.caught >= 0.5 * found.total.failed_calls
    assert found.total.bothered <= 0.005 * found.total.working_calls
    assert all(one.point.check and not one.point.backtest.bothered for one in found.lessons)


def test_what_follows_payment_errors_and_what_marks_hard_tasks_are_no_lessons(data):
    with learned_from(runs_of(data, "tau-airline"), embedder=None) as book:
        lessons, [result] = live(book), book.reflections()
    assert any("certificate cannot be used to update" in point.lesson for point in lessons)
    assert not any(word in point.lesson for point in lessons for word in ("think", "Do not call book_reservation"))
    assert any("book_reservation pass 1 of 24" in insight.description for insight in result.insights)


@pytest.mark.parametrize("name", ["tau-airline", "tau2-retail"])
def test_no_customer_appears_in_a_prompt(data, name):
    found, looked_for = leaks(runs_of(data, name))
    assert (found, looked_for > 100) == ([], True)


def test_the_known_failures_of_a_coding_agent_are_found_and_mended(data):
    with learned_from(runs_in(data / "runs" / "mini-swe-agent"), embedder=None) as book:
        lessons, [result] = live(book), book.reflections()
    errors = " ".join(row["error"] for row in result.evaluation.details["failures"])
    mends = {
        "EXACTLY ONE action": "EXACTLY ONE action",
        "too long": "Avoid `ls -R`",
        "pytest: not found": "In sympy/sympy, `pytest` is not installed. Use `bin/test` instead",
        "no such table": "schema_editor.create_model",
        "UnicodeEncodeError": "PYTHONIOENCODING=utf-8",
        "timed out": "-k",
    }
    assert all(error in errors for error in (*mends, "IndentationError"))
    for error, advice in mends.items():
        assert any(advice in point.lesson and error in point.targets[0] for point in lessons), error
    assert len(lessons) == len(mends) + 1  # The system's Python has no pytest.


def test_runs_in_which_pytest_works_are_not_told_to_do_without(data):
    told, runs = misdirected(runs_in(data / "runs" / "mini-swe-agent"))
    assert (told, runs > 40) == (0, True)
