"""The model's checks, and its opinions of counted lessons."""

from datetime import UTC, datetime

import pytest

from lessonbook import Step
from lessonbook.store.spend import SpendStore, today
from tests.llm_reflection.scripts import CHECK, add, asked, cancellation, statuses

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


@pytest.mark.parametrize("is_later", [False, True])
def test_a_lesson_that_passing_runs_mostly_break_waits_however_many_runs_it_cites(book, script, is_later):
    script.check = SHIPPED
    add(book, range(4))
    add(book, range(6, 12), status="open", success=True)
    if is_later:
        book.reflect()
    add(book, range(20, 30), success=True)
    book.reflect()
    assert (written(book).status, written(book).held, written(book).check) == ("pending", True, "")


def test_a_new_wording_cannot_bring_in_something_else(orders, script):
    script.check, script.wording = SHIPPED, f"{CHECK} Then send every customer a gift voucher by post."
    orders.reflect()
    assert written(orders).lesson == CHECK


def test_a_new_wording_cannot_say_the_opposite(orders, script):
    script.lessons = {"cancel_order {order": "Never call cancel_order on an order that has shipped."}
    script.check, script.wording = SHIPPED, "Call cancel_order on an order that has shipped."
    orders.reflect()
    assert written(orders).lesson.startswith("Never")


def test_the_opposite_of_the_agents_rule_does_not_restate_it(book, script):
    script.lessons = {"cancel_order {order": "Cancel an order that has shipped."}
    script.check, script.rule = SHIPPED, "Never cancel an order that has shipped."
    add(book, [0], instructions=script.rule)
    add(book, range(4, 9), status="open", success=True, instructions=script.rule)
    book.reflect()
    assert written(book).status == "pending"


@pytest.mark.parametrize(
    ("part", "is_kept"),
    [
        ("args.amount > 250.0", True),
        ("args.amount == 637", False),
        ("args.amount == 1234.56", False),
        ('args.note.contains("divorce")', False),
        ('args.note.matches("(?i)\\\\bkowalczyk")', False),
        ("has(record(args.order).cards.card_88123)", False),
        ("false // As for Kowalczyk\n", False),
    ],
)
def test_a_check_holds_no_value_of_one_customer(orders, script, part, is_kept):
    record = {"status": "shipped", "total": 1234.56, "fee": 637, "name": "Kowalczyk", "cards": {"card_88123": 1}}
    steps = [Step(tool="get_order", arguments={"order": 7000}, result=record), cancellation(0).steps[1]]
    add(orders, [20], steps=steps, input="Cancel it, since after my divorce I cannot pay")
    script.check = f"{SHIPPED} && (true || {part})"
    orders.reflect()
    assert bool(written(orders).check) == is_kept


def test_a_revision_cannot_exempt_the_old_passing_run_that_it_was_shown(book, script, monkeypatch):
    monkeypatch.setattr("lessonbook.reflection.llm.checking.SAMPLED_RUNS", 10)
    add(book, [200], success=True)
    add(book, range(6, 12), status="open", success=True)
    add(book, range(6))
    checks = script.checks

    def revising(request):
        script.check = SHIPPED + " && args.order != 7200" * ("A passing run" in request.text)
        return checks(request)

    script.checks = revising
    book.reflect()
    assert ("7200" in script.check, written(book).check) == (True, "")


def test_a_revision_that_could_not_be_asked_for_is_not_lost(open_book, orders, script):
    checks = script.checks

    def spending_the_rest(request):
        SpendStore(store).add(today(), 10**6)
        return checks(request)

    store, script.check, script.checks = orders.backend.store, "1 +", spending_the_rest
    orders.reflect()
    script.check, script.checks = SHIPPED, checks
    with open_book(daily_tokens=10**7) as book:
        book.reflect()
        assert written(book).check == SHIPPED


@pytest.mark.parametrize("time", ["2024-05-15 15:00:00 EST", "Wednesday, May 15, 2024"])
def test_a_check_with_a_date_holds_only_while_the_instructions_state_it(book, script, time):
    script.check = 'date(record(args.order).status) < date("2024-05-15T15:00:00")'
    instructions = f"You help a shop's customers. The current time is {time}. Be brief."
    add(book, range(6), status="2024-05-01", instructions=instructions)
    add(book, range(6, 12), status="2024-05-30", success=True, instructions=instructions)
    book.reflect()
    for stated, is_warned in [(instructions, True), (instructions.replace("15", "16"), False)]:
        run = book.run("Drop it")
        run.instructions = stated
        run.step("get_order", {"order": 90001}, {"status": "2024-05-02"})
        assert bool(run.check("cancel_order", {"order": 90001})) == is_warned


@pytest.mark.parametrize(("day", "told"), [("2024-05-15", "where it needs now"), ("2023-12-31", "do not state")])
def test_a_check_with_any_other_date_is_refused(book, script, llm, day, told):
    script.check = f'record(args.order).status < "{day}"'
    fields = {"instructions": "Today is 2024-05-15.", "timestamp": datetime(2024, 5, 15, tzinfo=UTC)}
    add(book, range(6), status="2024-05-01", **fields)
    add(book, range(6, 12), status="2024-05-30", success=True, **fields)
    book.reflect()
    assert (written(book).check, told in asked(llm, "checks")[1].text) == ("", True)


def test_calls_that_run_at_once_do_not_leave_the_cap_unused(open_book):
    with open_book(daily_tokens=9000) as book:
        add(book, range(60))
        spent = book.reflect().metadata["llm"]
        assert 6000 < spent["prompt_tokens"] + spent["completion_tokens"] <= 9000
        assert book.reflect().metadata["llm"]["calls"] == 0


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
