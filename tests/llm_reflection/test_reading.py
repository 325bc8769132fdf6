"""Which runs the model is shown, and which of its answers are kept."""

import re

import pytest

from lessonbook import Experience, LearningPoint, Lessonbook, ReflectionType, Step
from lessonbook.reflection.llm.state import FOLLOW_UP_TOKENS
from tests.llm_reflection.scripts import CHECK, add, asked, finding, shown, statuses


def read(llm):
    return sum(len(shown(request)) for request in asked(llm))


@pytest.mark.parametrize("at_a_time", [40, 400])
def test_reading_stops_when_nothing_new_comes_and_coverage_says_so(book, llm, at_a_time):
    for start in range(0, 400, at_a_time):
        add(book, range(start, start + at_a_time))
        spent = book.reflect().metadata["llm"]
    assert read(llm) == 100
    assert (spent["coverage"], spent["pending"]) == (0.25, 0)


def test_a_rare_failure_is_among_the_first_that_are_read(book, llm):
    add(book, [0], tool="void_order")
    add(book, range(1, 200))
    assert "void_order" in "".join(book.reflect(dry_run=True).metadata["llm"]["prompts"][:4])


def test_a_new_kind_of_failure_is_read_after_reading_has_stopped(book, script):
    add(book, range(120))
    book.reflect()
    script.lessons["void_order {order"] = lesson = "Ask a manager before you void anything."
    add(book, range(120, 123), tool="void_order")
    book.reflect()
    assert statuses(book)[lesson] == "trial"


@pytest.mark.parametrize(("allowance", "expected"), [(10**6, 160), (1, 120)])
def test_reading_goes_on_while_new_causes_come(open_book, llm, script, monkeypatch, allowance, expected):
    def findings(request):
        lesson = f"Follow rule {len(asked(llm))} of the handbook."
        return {
            "findings": [finding(request, lesson, next(iter(re.findall(r"cancel_order {order:\d+", request.text))))]
        }

    monkeypatch.setitem(FOLLOW_UP_TOKENS, "failures", allowance)
    script.findings = findings
    with open_book(llm_context=100_000) as book:
        add(book, range(160))
        book.reflect()
    assert read(llm) == expected
    assert len(asked(llm)) == expected / 20


def test_runs_that_a_check_explains_are_not_read(book, llm):
    check = 'record(args.order).status == "shipped"'
    point = book.add_lesson(LearningPoint(lesson=CHECK, tools=["cancel_order"], check=check), pinned=False)
    add(book, range(9))
    add(book, [9], status="open")
    assert (book.reflect().metadata["llm"]["coverage"], read(llm)) == (1, 1)
    book.retire(point.id)
    assert book.reflect().metadata["llm"]["coverage"] == 0.1


def test_the_only_error_in_a_long_run_is_shown_with_its_record_and_what_followed(book, llm):
    steps = [Step(tool="write_page", arguments={"page": f"page-{n}"}, result="written " * 40) for n in range(200)]
    steps[20] = Step(tool="get_page", arguments={"page": "page-60"}, result={"id": "page-60", "lock": "held by import"})
    steps[60] = Step(tool="write_page", arguments={"page": "page-60"}, error="the page is read-only")
    add(book, range(3), steps=steps)
    book.reflect()
    for text in shown(asked(llm)[0]).values():
        assert all(part in text for part in ("held by import", "the page is read-only", "page-61"))


def test_runs_without_outcomes_show_their_recurring_errors_once(book, llm, script):
    script.lessons = {"no such table": (lesson := "Run migrate_schema before run_tests.")}
    for number in range(4):
        filler = [Step(tool="edit_file", arguments={"n": n}) for n in range(30)]
        steps = [*filler, Step(tool="run_tests", error="no such table"), Step(tool="migrate_schema"), *filler]
        book.add_experiences([Experience(input=f"Mend bug {number}", user=f"u{number}", steps=steps)])
    book.reflect()
    assert all("migrate_schema" in text for text in shown(asked(llm)[0]).values())
    (point,) = (point for point in book.lessons() if point.lesson == lesson)
    assert (point.status, point.targets) == ("trial", ["run_tests: no such table"])
    add(book, range(9), success=None)
    book.reflect()
    assert len(asked(llm)) == 1


def test_a_large_context_is_told_the_known_lessons_and_may_add_runs_to_them(open_book, llm, script):
    with open_book(llm_context=100_000) as book:
        add(book, [0])
        book.reflect()
        script.findings = lambda request: {"findings": [finding(request, "", "cancel_order {order", known=1)]}
        add(book, [1, 2])
        book.reflect()
        assert f"1. {CHECK}" in asked(llm)[1].text
        assert statuses(book) == {CHECK: "trial"}


@pytest.mark.parametrize(("sign", "status"), [("status:shipped", "trial"), ("status:", "pending")])
def test_other_runs_are_searched_for_a_pending_cause_beside_a_passing_one(book, script, sign, status):
    def breaches(request):
        labels = [label for label, text in shown(request).items() if sign in text]
        return {"breaches": [{"run": label, "rule": 1, "quote": "cancel_order"} for label in labels]}

    script.lessons, script.breaches = {"cancel_order {order:7002": CHECK}, breaches
    add(book, range(2))
    add(book, [5], status="open", success=True)
    book.reflect()
    add(book, [2])
    dropped = book.reflect().metadata["llm"]["dropped"]
    assert statuses(book) == {CHECK: status}
    assert any("a run that passed" in line for line in dropped) == (status == "pending")


@pytest.mark.parametrize("error", ["Locked", "the order is locked by the warehouse until noon"])
def test_a_quote_of_an_error_counts_even_if_short_or_in_a_lesson(book, script, error):
    book.add_lesson(LearningPoint(lesson=f'Wait a while if you see "{error}".'))
    script.lessons = {error: CHECK}
    add(book, range(3), steps=[Step(tool="cancel_order", error=error)])
    book.reflect()
    assert statuses(book)[CHECK] == "trial"


@pytest.mark.parametrize(
    ("said", "kept"),
    [
        ("It cancelled a shipped order (F1, F2).", "It cancelled a shipped order."),
        ("In F1 and F2, the agent cancelled too soon.", "The agent cancelled too soon."),
        ("It was as hasty as run F2.", "It was as hasty as a run."),
    ],
)
def test_the_prompts_labels_do_not_reach_the_report(book, script, said, kept):
    script.findings = lambda request: {"findings": [finding(request, CHECK, "cancel_order {order", cause=said)]}
    add(book, range(3))
    assert [insight.description for insight in book.reflect().insights if insight.category == "cause"] == [kept]


def test_findings_stay_without_a_model_and_in_another_type_until_a_model_replaces_them(open_book, location, script):
    def texts(result):
        return {insight.description for insight in result.insights}

    def says(text):
        script.points = lambda _: {"points": [{"evidence": 1, "aspect": "threat", "text": text, "fix": ""}]}

    says("It is hasty.")
    with open_book() as book:
        add(book, range(3))
        found = texts(book.reflect())
        says("It repeats itself.")
        assert "It is hasty." in found & texts(book.reflect(type=ReflectionType.ERROR_ANALYSIS))
    with Lessonbook(location, embedder=None, background=False) as book:
        assert found <= texts(result := book.reflect())
        assert "llm" not in result.metadata
    says("It is careless.")
    with open_book() as book:
        add(book, range(3, 6))
        assert texts(book.reflect()) & {"It is hasty.", "It is careless."} == {"It is careless."}


@pytest.mark.parametrize("again", [CHECK, "Before cancel_order, always check that the order has not yet shipped."])
def test_a_wording_that_a_person_corrected_does_not_come_back(book, script, again):
    add(book, range(3))
    book.reflect()
    book.edit(book.lessons()[0].id, lesson=(mine := "Offer a return once a parcel has left the warehouse."))
    script.lessons = {"cancel_order {order": again}
    add(book, range(3, 6))
    book.reflect()
    assert statuses(book) == {mine: "trial"}


def test_a_model_does_not_overrule_a_lesson_that_a_person_approved(book, script):
    script.relation = "contradicts"
    book.add_lesson(LearningPoint(lesson=(mine := "Use cancel_order even if the order has shipped.")), pinned=False)
    add(book, range(3))
    book.reflect()
    assert statuses(book) == {mine: "trial", CHECK: "pending"}
