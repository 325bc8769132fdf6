"""What a check can say, what is refused, and what it can never do."""

import time
from datetime import UTC, datetime

import pytest
from hypothesis import given
from hypothesis import strategies as st

from lessonbook import Experience, Step
from lessonbook.checks import PlannedCall, RunState, compile_check, replay
from lessonbook.errors import UsageError
from lessonbook.records import Turn
from lessonbook.reflection.counting.arguments import literal, select
from tests.worlds import failed, ok


def verdict(check, arguments=None, *steps, said="", tool="renew"):
    state = RunState(datetime(2026, 3, 10, tzinfo=UTC))
    state.add_text(said)
    for step in steps:
        state.add_step(step)
    return PlannedCall(tool, arguments, state).evaluate(compile_check(check))


LOAN = ok("get_loan", '{"loan_id": "L1", "state": "closed", "due": "2026-03-01", "fines": [1.1, 2.2]}', loan_id="L1")


@pytest.mark.parametrize(
    ("check", "expected"),
    [
        ('record(args.id).state != "open"', True),
        ('tool == "renew" && action == "renew"', True),
        ("seen(args.id)", True),
        ('seen("L")', False),
        ('seen("ada")', True),
        ('called("get_loan")', True),
        ('called("get_loan", args.id)', True),
        ('called("get_loan", "L2") || called("sign_in")', False),
        ("sum(record(args.id).fines) == 3.3", True),
        ('now - date(record(args.id).due) > duration("168h")', True),
        ('holds(result("get_loan"), "closed")', True),
        ('record("L2") == null', True),
        ('args.id.matches("^L\\\\d$")', True),
        ("failed()", False),
    ],
)
def test_a_check_sees_the_call_and_the_run_so_far(check, expected):
    assert verdict(check, '{"id": "L1"}', LOAN, said="I am Ada") is expected


@pytest.mark.parametrize(
    "check", ["args.missing > 1", 'record("L2").state != "open"', 'date("soon") < now', "args.id > 1", "args.id"]
)
def test_an_error_is_no_warning(check):
    assert isinstance(verdict(check, {"id": "L1"}, LOAN), Exception)


def test_a_record_has_the_latest_value_of_each_field():
    reopened = ok("reopen", {"loan_id": "L1", "state": "open"}, loan_id="L1")
    assert verdict('record("L1").state == "open" && has(record("L1").due)', None, LOAN, reopened) is True


def test_a_line_of_another_record_does_not_overwrite_the_thing_itself():
    user = ok("get_user", {"user_id": "U1", "cards": {"C1": {"id": "C1", "balance": 40}}})
    order = ok("get_order", {"order_id": "O1", "payments": [{"card_id": "C1", "balance": 0, "amount": 7}]})
    assert verdict('record("C1").balance == 40 && !has(record("C1").amount)', None, user, order) is True


@pytest.mark.parametrize(
    "other",
    [
        ok("add_note", {"status": "success"}, ticket_id=7),
        ok("get_payment", {"ticket_id": 7, "status": "failed"}, ticket_id=7),
        ok("get_user", {"id": 7, "status": "away"}, id=7),
    ],
)
def test_a_result_about_something_else_does_not_overwrite_a_record(other):
    ticket = ok("get_ticket", {"id": 7, "status": "open"}, ticket_id=7)
    assert verdict('record(args.ticket_id).status == "open"', {"ticket_id": 7}, ticket, other) is True


@pytest.mark.parametrize(
    "result", ["{'id': 'L1', 'open': True}", {"content": [{"type": "text", "text": '{"id": "L1", "open": true}'}]}]
)
def test_a_record_is_found_in_python_and_mcp_results(result):
    assert verdict('record("L1").open', None, ok("get", result)) is True


def test_a_long_run_gives_the_answers_of_a_short_one():
    steps = [ok("get", {"id": f"A-{n}", "n": n}, id=f"A-{n}") for n in range(400)]
    check = 'record("A-7").n == 7 && seen("a-399") && !seen("A-400") && called("get", "A-3") && !called("get", "A")'
    assert verdict(check, None, *steps) is True


def test_an_item_of_a_list_is_described_by_the_lookup_for_its_own_date():
    days = [ok("find", [{"room_id": "R1", "price": price}], day=day) for day, price in (("mon", 80), ("sat", 120))]
    for day, price in (("mon", 80), ("sat", 120)):
        assert verdict(f'record("R1").price == {price}', {"rooms": [{"room_id": "R1", "day": day}]}, *days) is True
    assert verdict('record("R1") == null', {"rooms": [{"room_id": "R1", "day": "wed"}]}, *days) is True


def test_an_error_that_repeats_a_value_does_not_supply_it():
    assert verdict('seen("L9")', None, failed("get_loan", "L9 not found", loan_id="L9")) is False
    assert verdict('seen("L8")', None, failed("get_loan", "L9 not found. Did you mean L8?", loan_id="L9")) is True


def test_a_call_has_failed_until_another_works():
    refused = failed("renew", "no", id="L1")
    assert [verdict("failed()", {"id": "L1"}, *steps) for steps in ([refused, ok("think")], [refused, LOAN])] == [
        True,
        False,
    ]


def test_a_replay_knows_only_what_the_user_had_said_by_then():
    run = Experience(input="Hi", steps=[ok("a"), ok("b")], turns=[Turn(role="user", text="It is L7", after=1)])
    assert [state.seen("L7") for _, state in replay(run)] == [False, True]


@pytest.mark.parametrize(
    ("check", "problem"),
    [
        ("args.a >", "ends too early"),
        ("args.a = 1", "column 8"),
        ("args.a > 1 &&\n  state == 2", "line 2, column 3: there is no variable state"),
        ('open("/etc/passwd")', "column 1: there is no function open"),
        ("_is_late()", "there is no function _is_late"),
        ("seen(1, 2)", "seen takes 1 argument"),
        ('args.a.matches("(?<=a)b")', "not an RE2"),
        ("args.a.all(a, a.all(b, b.all(c, c.all(d, d.all(e, e)))))", "at most 4 loops"),
        ("args.a" + " + args.a" * 9 + " == 1", "8 uses of +"),
        ("true" + " && true" * 200, "the limit is 1,000"),
    ],
)
def test_a_bad_check_is_refused_with_its_place(check, problem):
    with pytest.raises(UsageError) as refusal:
        compile_check(check)
    assert problem in str(refusal.value)


@pytest.mark.parametrize(
    ("check", "arguments"),
    [
        ("args.a.all(w, args.a.all(x, args.a.all(y, args.a.all(z, z >= 0))))", {"a": list(range(300))}),
        ("size(args.a) > 0", {"a": "x" * 300_000}),
    ],
)
def test_a_check_gives_up_in_time(check, arguments):
    began = time.thread_time()
    assert isinstance(verdict(check, arguments), TimeoutError)
    assert time.thread_time() - began < 2  # Without the limit, the loops take hours.


def test_a_pattern_cannot_backtrack():
    assert verdict('args.a.matches("^(a+)+$")', {"a": "a" * 5000 + "b"}) is False


JSON = st.recursive(
    st.none() | st.booleans() | st.integers(-(2**63), 2**63 - 1) | st.floats(allow_nan=False) | st.text(),
    lambda inner: st.lists(inner, max_size=3) | st.dictionaries(st.sampled_from(["id", "a", "x_id"]), inner),
)
PIECES = [
    "args",
    ".",
    "a",
    "id",
    "[",
    "]",
    "(",
    ")",
    ",",
    "0",
    "1.5",
    '"a"',
    "'",
    "!",
    "==",
    ">",
    "&&",
    "||",
    "?",
    ":",
    "+",
    "record",
    "seen",
    "sum",
    "date",
    "holds",
    "called",
    "result",
    "exists",
    "x\nmatches",
    "has",
    "size",
    "\\",
    "//",
    "\n",
]


@given(st.lists(st.sampled_from(PIECES), max_size=12).map(" ".join) | st.text(), JSON)
def test_any_text_is_refused_or_can_be_evaluated(check, arguments):
    try:
        compile_check(check)
    except UsageError:
        return
    assert isinstance(verdict(check, arguments, LOAN), bool | Exception)


@given(JSON, JSON)
def test_no_value_makes_a_check_raise(arguments, result):
    check = "record(args.id).a > sum(args.a) || holds(record(args.a[0].id), args.id) || seen(args.a) || failed()"
    assert isinstance(verdict(check, arguments, Step(tool="get", arguments=arguments, result=result)), bool | Exception)


@given(st.text(max_size=30), st.text(max_size=30))
def test_any_name_and_value_from_a_log_stay_text_in_a_check(name, value):
    assert verdict(f"{select('args', [name])} == {literal(value)}", {name: value}) is True
