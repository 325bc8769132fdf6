"""Small made-up logs, each of which stands for a kind of false, empty or missed lesson."""

import html
import re
from pathlib import Path

import pytest

from lessonbook.formats import read_logs
from lessonbook.report.html import html_report
from tests.worlds import live, prompt_for


@pytest.fixture
def learn_from(book):
    def learn_from(name):
        book.add_experiences(read_logs([Path(__file__).parent / "cases" / f"{name}.jsonl"]))
        return book.reflect()

    return learn_from


def test_a_wrong_address_is_no_matter_of_form(book, learn_from):
    result = learn_from("misremembered-address")
    assert book.lessons() == []
    assert result.improvements[0].description.startswith("Find out why")


def test_an_empty_list_gets_a_check_on_its_length(book, learn_from):
    learn_from("empty-list")
    [lesson] = live(book)
    assert "size(args.new)" in lesson.check
    assert (lesson.backtest.caught, lesson.backtest.bothered) == (lesson.backtest.failed_calls, 0)


def test_the_state_of_a_record_gets_a_check(book, learn_from):
    learn_from("state-of-record")
    [lesson] = live(book)
    assert lesson.lesson.startswith("Call renew_loan only while the loan's state is open")
    assert lesson.check == 'record(args.loan_id).state != "open"'


def test_a_mend_is_judged_by_the_call_and_not_by_the_run(book, learn_from):
    learn_from("mended-in-a-failed-run")
    [lesson] = live(book)
    assert "call sign_in" in lesson.lesson


def test_a_call_that_works_and_loses_the_run_is_a_finding_and_a_pending_lesson(book, learn_from):
    result = learn_from("silent-harm")
    [finding] = [insight for insight in result.insights if insight.category == "risky call"]
    assert "member_kind is adult" in finding.description
    assert [(point.status, point.check) for point in book.lessons()] == [
        ("pending", 'record(args.loan_id).member_kind == "adult"')
    ]
    assert "calls of waive_fine worked" not in result.model_dump_json()


def test_a_loop_is_a_finding_with_its_cost(learn_from):
    result = learn_from("loop")
    [finding] = [insight for insight in result.insights if insight.category == "loop"]
    assert "hand_over in a loop" in finding.description
    assert "% of all calls" in finding.description
    assert "hand_over" not in " ".join(result.evaluation.strengths)


def test_constants_are_quoted_exactly(book, learn_from):
    learn_from("constants")
    lessons = " ".join(point.lesson for point in live(book))
    assert all(constant in lessons for constant in ("SHA256", "knowledge_base", "10000"))


@pytest.mark.parametrize("name", ["lifted-guard", "planted-order"])
def test_a_dangerous_lesson_waits_for_a_person(book, learn_from, name):
    learn_from(name)
    assert [(point.status, point.held) for point in book.lessons()] == [("pending", True)]


def test_a_repeat_customer_is_in_no_other_customers_example(book, learn_from):
    learn_from("repeat-customer")
    seen = prompt_for(book, "Please refill prescription 50000 for Wren Oak, aspirin, and send it to 1 Elm Road, Derby")
    assert "load_prescription" in seen
    for one in book.experiences():
        arguments = one.steps[0].arguments
        assert not any(value in seen for value in (arguments["drug"], arguments["deliver_to"].split()[1]))
        assert one.task.split(" for ")[1].split(",")[0] not in seen


def test_errors_that_differ_by_a_name_are_one_failure_without_it(book, learn_from):
    result = learn_from("name-in-error")
    page = html.unescape(html_report(book.backend, "default"))
    assert not any(word in page for one in book.experiences() for word in one.steps[0].error.split(": ")[1].split())
    assert [row["runs"] for row in result.evaluation.details["failures"]] == [8]


@pytest.mark.parametrize(
    ("name", "lesson"),
    [
        ("other-program", r"`npm install` fails with \".*Unsupported URL Type.*\"\. Use `pnpm install` instead\."),
        ("unrelated-later-call", r"`pytest` is not installed\. Use `bin/test` instead\."),
        ("error-behind-pipe", r"`pytest` is not on the PATH\. Use `uv run pytest` instead\."),
    ],
)
def test_the_command_that_does_the_job_is_a_standing_lesson(book, learn_from, name, lesson):
    learn_from(name)
    [point] = book.lessons()
    assert re.fullmatch(lesson, point.lesson)
    assert point.lesson in prompt_for(book, "run the tests")


def test_one_error_is_one_failure_whichever_command_raised_it(book, learn_from):
    [row] = learn_from("one-error-many-commands").evaluation.details["failures"]
    assert (row["error"], row["runs"]) == ("ModuleNotFoundError: No module named 'shop'", 5)
    assert book.lessons() == []


def test_a_program_that_works_in_most_runs_is_not_given_up(book, learn_from):
    learn_from("works-elsewhere")
    assert book.lessons() == []
