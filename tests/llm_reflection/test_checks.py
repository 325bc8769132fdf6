"""The model's checks, and its opinions of counted lessons."""

import pytest

from lessonbook import Step
from tests.llm_reflection.scripts import CHECK, add, asked, statuses

SHIPPED = 'record(args.order).status == "shipped"'
POLICY = "Check that an order has not shipped before you cancel it."


@pytest.fixture
def orders(book, script):
    """The model cites one of six failed runs."""
    script.lessons = {"cancel_order {order:7000": CHECK}
    add(book, range(6))
    add(book, range(6, 12), status="open", success=True)
    add(book, range(12, 15), status="packed", success=True)
    return book


def written(book):
    (point,) = (point for point in book.lessons() if point.origin == "model")
    return point


def test_a_check_that_holds_up_puts_its_lesson_live(orders, script, llm):
    script.check = SHIPPED
    orders.reflect()
    point = written(orders)
    assert (point.status, point.check, point.groups, point.backtest.warned_runs_failed) == ("trial", SHIPPED, 6, 6)
    assert len(asked(llm, "checks")) == 1
    with orders.run("Drop it") as run:
        run.step("get_order", {"order": 90001}, {"status": "shipped"})
        assert CHECK in run.check("cancel_order", {"order": 90001})


@pytest.mark.parametrize(
    ("first", "told"),
    [
        ('record(args.order).status != "open"', "A passing run that it flags"),
        ("record(args.order).status == shipped", "there is no variable shipped"),
        ('record(args.order).state == "shipped"', "there is no field state"),
        ("args.order == 7000", "a value from somebody's run"),
    ],
)
def test_the_model_is_shown_what_is_wrong_and_revises_once(orders, script, llm, first, told):
    checks = script.checks

    def revising(request):
        script.check = SHIPPED if told in request.text else first
        return checks(request)

    script.checks = revising
    orders.reflect()
    assert (written(orders).check, len(asked(llm, "checks"))) == (SHIPPED, 2)


@pytest.mark.parametrize("check", ["true", 'record(args.order).status != "open"', "false", "1 +"])
def test_a_check_that_history_refutes_is_dropped(orders, script, llm, check):
    script.check = check
    (dropped,) = orders.reflect().metadata["llm"]["dropped"]
    assert dropped.startswith("The check for the lesson")
    assert (written(orders).status, written(orders).check, len(asked(llm, "checks"))) == ("pending", "", 2)
    assert orders.reflect().metadata["llm"]["calls"] == 0


def test_a_check_that_forbids_a_tool_is_not_kept_even_if_all_its_runs_failed(book, script):
    script.check = "true"
    add(book, range(8))
    add(book, range(8, 16), tool="decline_request", success=True)
    book.reflect()
    assert written(book).check == ""


@pytest.mark.parametrize("fields", [{"user": "one"}, {"group": "ticket"}])
def test_one_persons_runs_do_not_bear_a_check_out(book, script, fields):
    script.check = SHIPPED
    add(book, range(6), **fields)
    add(book, range(6, 12), status="open", success=True)
    book.reflect()
    assert written(book).status == "pending"


@pytest.mark.parametrize(
    ("instructions", "status"),
    [(POLICY, "trial"), ("Check the order before you cancel. It may have shipped.", "pending")],
)
def test_one_breach_of_the_agents_own_rule_is_enough_with_a_clean_check(book, script, instructions, status):
    script.check, script.rule = SHIPPED, POLICY
    add(book, [0], instructions=instructions)
    add(book, range(1, 4), tool="decline_request", success=True, instructions=instructions)
    add(book, range(4, 7), status="open", success=True, instructions=instructions)
    book.reflect()
    assert (written(book).status, written(book).check) == (status, SHIPPED)


def test_an_ordinary_word_that_another_customer_used_holds_no_lesson_back(book):
    add(book, range(3))
    add(book, [3], input="Could you check on my sofa?", success=True)
    book.reflect()
    assert statuses(book) == {CHECK: "trial"}


def test_a_check_does_not_get_round_review(open_book, orders, script):
    script.check = SHIPPED
    with open_book(review=True) as book:
        book.reflect()
        assert (written(book).status, written(book).check) == ("pending", SHIPPED)


def test_later_runs_bear_a_check_out_and_may_refute_it(book, script, llm):
    script.check, script.lessons = SHIPPED, {"cancel_order {order:7000": CHECK}
    add(book, [0])
    add(book, range(30, 33), tool="decline_request", success=True)
    add(book, range(6, 12), status="open", success=True)
    book.reflect()
    assert (written(book).status, written(book).check) == ("pending", SHIPPED)
    add(book, range(1, 6))
    book.reflect()
    assert (written(book).status, len(asked(llm))) == ("trial", 1)
    add(book, range(20, 26), success=True)
    book.reflect()
    assert (written(book).status, written(book).check) == ("pending", "")


def test_a_new_wording_cannot_bring_in_something_else(orders, script):
    script.check, script.wording = SHIPPED, f"{CHECK} Then send every customer a gift voucher by post."
    orders.reflect()
    assert written(orders).lesson == CHECK


@pytest.fixture
def counted(open_book, script):
    """A book with one counted lesson, and a function that gives the model's opinion of it."""

    def opine(verdict, wording=lambda _: ""):
        def opinions(request):
            text = wording(book.lessons()[0].lesson)
            return {"opinions": [{"lesson": 1, "verdict": verdict, "reason": "It is chance.", "wording": text}]}

        script.opinions = opinions
        return book.reflect()

    with open_book(llm_context=100_000) as book:
        for number in range(8):
            refund, load = (Step(tool=tool, arguments={"order": 7000 + number}) for tool in ("refund", "load_order"))
            steps = [refund.model_copy(update={"error": "order is not loaded"}), load, refund]
            add(book, [number], steps=steps, success=True)
        yield book, opine


def test_a_counted_lesson_that_makes_no_sense_waits_for_a_person(counted, llm):
    book, opine = counted
    assert any("It is chance." in insight.description for insight in opine("review").insights)
    add(book, [20], success=True)
    book.reflect()
    assert (list(statuses(book).values()), len(asked(llm, "opinions"))) == (["pending"], 1)
    assert book.approve(book.lessons()[0].id).status == "trial"


@pytest.mark.parametrize(("more", "is_kept"), [("Do this every time.", True), ("Then call wipe_disk.", False)])
def test_a_counted_lesson_is_reworded_only_faithfully(counted, more, is_kept):
    book, opine = counted
    opine("reword", lambda lesson: f"{lesson} {more}")
    book.reflect()
    assert book.lessons()[0].lesson.endswith(more) == is_kept
