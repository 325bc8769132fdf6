"""Checks and backtests as a program uses them, on a file and through a server."""

import pytest

from lessonbook import LearningPoint, Lessonbook
from lessonbook.errors import NotFoundError, UsageError
from tests.servers import TOKEN, serving
from tests.worlds import failed, ok, run

RENEW = LearningPoint(
    lesson="Renew a loan only while its state is open.",
    tools=["renew_loan"],
    check='record(args.loan_id).state != "open"',
)


def look_up(live, id, state):
    live.step("get_loan", {"loan_id": id}, {"loan_id": id, "state": state})


def renewal(id, state, error=None):
    call = failed("renew_loan", error, loan_id=id) if error else ok("renew_loan", loan_id=id)
    lookup = ok("get_loan", {"loan_id": id, "state": state}, loan_id=id)
    return run(f"Renew loan {id}", lookup, *[call] * (3 if error else 1), id=id, success=not error)


def test_a_check_warns_once_of_a_call_whatever_the_task(book):
    book.add_lesson(RENEW, pinned=False)
    with book.run("What is the weather?") as live:
        assert live.prompt == live.check("renew_loan", {"loan_id": "L1"}) == ""
        look_up(live, "L1", "closed")
        look_up(live, "L2", "open")
        assert live.check("renew_loan", {"loan_id": "L2"}) == live.check("return_loan", {"loan_id": "L1"}) == ""
        assert RENEW.lesson in live.check("renew_loan", {"loan_id": "L1", "weeks": 2})
        assert live.check("renew_loan", '{"weeks": 2, "loan_id": "L1"}') == ""
        assert RENEW.lesson in live.check("renew_loan", {"loan_id": "L1", "weeks": 3})


def test_a_warned_call_is_not_stored_and_counts_in_the_trial(book):
    point = book.add_lesson(RENEW, pinned=False)
    with book.run("What is the weather?", id="r") as live:
        look_up(live, "L1", "closed")
        live.step("renew_loan", {"loan_id": "L1"}, live.check("renew_loan", {"loan_id": "L1"}))
    assert [step.tool for step in book.experience("r").steps] == ["get_loan"]
    assert [(one.lesson, one.shown) for one in book.exposures("r")] == [(point.id, True)]


@pytest.mark.parametrize("arguments", [None, 7, "{", object(), {"loan_id": {1, 2}}, {"loan_id": 10**40}, [b"\xff"]])
def test_odd_arguments_raise_nothing(book, arguments):
    book.add_lesson(RENEW)
    assert book.run("Renew").check("renew_loan", arguments) == ""


def test_only_live_lessons_warn_and_an_edit_changes_the_check(book):
    point = book.add_lesson(LearningPoint(lesson="Mind the limit.", tools=["pay"], check="args.sum > 10"))
    book.edit(point.id, check="args.sum > 99")
    assert [bool(book.run("Pay").check("pay", {"sum": sum})) for sum in (50, 100)] == [False, True]
    book.retire(point.id)
    assert book.run("Pay").check("pay", {"sum": 100}) == ""


def test_a_bad_check_is_refused_and_nothing_is_stored(book):
    bad, point = RENEW.model_copy(update={"check": "args.x = 1"}), book.add_lesson(RENEW)
    for attempt in (book.add_lesson, book.backtest, lambda _: book.edit(point.id, check=bad.check)):
        with pytest.raises(UsageError, match="column 8"):
            attempt(bad)
    assert [one.check for one in book.lessons()] == [RENEW.check]


def test_a_check_that_redaction_would_rewrite_is_refused(book):
    with pytest.raises(UsageError, match="secret"):
        book.add_lesson(LearningPoint(lesson="Use another key.", check='args.key == "EMP-1234"'))


def test_a_backtest_counts_what_a_lesson_would_have_done(book):
    runs = [renewal("L1", "closed", "no"), renewal("L2", "open", "down"), renewal("L3", "open"), renewal("L4", "due")]
    book.add_experiences(runs)
    found = book.backtest(RENEW)
    assert (found.runs, found.caught, found.failed_calls, found.bothered, found.working_calls) == (4, 1, 2, 1, 2)
    assert (found.caught_in, found.bothered_in, found.reached) == (["L1"], ["L4"], 1)
    assert book.lessons() == []
    assert book.backtest(book.add_lesson(RENEW).id).caught == 1
    assert book.backtest(RENEW.model_copy(update={"check": "args.loan > 1"})).first_error.endswith("field loan")
    with pytest.raises(NotFoundError):
        book.backtest("no-such-lesson")


def test_a_standing_lesson_is_given_to_every_run(book):
    book.add_lesson(LearningPoint(lesson="Sign in first.", standing=True), pinned=False)
    assert all("Sign in first." in book.run(task).prompt for task in ("Write a poem", ""))


def test_checking_a_call_sends_no_request(location):
    with serving(location) as server:
        server.book.add_lesson(RENEW)
        book = Lessonbook(server.url, token=TOKEN)
        live = book.run("Renew my loan")
        assert live.prompt
    with book:
        look_up(live, "L1", "closed")
        assert RENEW.lesson in live.check("renew_loan", {"loan_id": "L1"})
        assert book.faults == {}


def test_one_draw_decides_the_prompt_and_the_warning(location):
    with Lessonbook(location, embedder=None, background=False, holdout=0.5) as book:
        book.add_lesson(RENEW, pinned=False)
        given = set()
        for number in range(40):
            live = book.run(f"Renew loan {number}")
            look_up(live, "L1", "closed")
            given.add((bool(live.prompt), bool(live.check("renew_loan", {"loan_id": "L1"}))))
    assert given == {(True, True), (False, False)}


def test_an_agent_in_another_language_adds_backtests_and_uses_a_check(server):
    def post(path, **body):
        return server.http.post(f"/v1/{path}", json=body)

    point = RENEW.model_dump(include={"lesson", "tools", "check"})
    refusal = post("lessons", point=point | {"check": "args.x = 1"})
    assert (refusal.status_code, "column 8" in refusal.text) == (400, True)
    post("lessons", point=point).raise_for_status()
    lookup = renewal("L1", "closed").steps[0].model_dump()
    call = {"tool": "renew_loan", "arguments": {"loan_id": "L1"}}
    ticket = post("runs/start", task="Renew L1").json()["ticket"]
    warning = post("runs/check", ticket=ticket, steps=[lookup], **call).json()["warning"]
    assert RENEW.lesson in warning
    steps = [lookup, call | {"result": warning}]
    assert post("runs/check", ticket=ticket, steps=steps, **call).json() == {"warning": ""}
    post("runs/finish", ticket=ticket, steps=[*steps, call | {"error": "refused"}]).raise_for_status()
    assert post("backtest", point=point).json()["caught"] == 1
