"""Conditions that set a failure's calls apart, in runs that never recover from it."""

import random

import pytest

from benchmarks.counting import noise, with_live_lesson
from lessonbook import LearningPoint
from lessonbook.reflection.details import EvaluationDetails
from tests.worlds import failed, learn, live, ok, prompt_for, refunds, run

TOPICS = [
    "tides",
    "owls",
    "granite",
    "violins",
    "saffron",
    "glaciers",
    "origami",
    "comets",
    "lichen",
    "tango",
    "bronze",
    "deserts",
]


def world(steps_for, count=24):
    """A third of the runs go wrong. `steps_for` gives the lookups and the last call's arguments and error."""
    runs = []
    for number in range(count):
        chance = random.Random(number)
        id, is_wrong = f"K{chance.randrange(10_000, 99_999)}", number % 3 == 0
        *lookups, arguments, error = steps_for(id, is_wrong, chance)
        call = failed("act", error, **arguments) if is_wrong else ok("act", **arguments)
        runs.append(run(f"Please handle case {id}", *lookups, call, success=not is_wrong))
    return runs


def state(id, is_wrong, chance):
    record = {"case_id": id, "locked": is_wrong, "desk": chance.choice(["north", "south"])}
    return ok("get", record, case_id=id), {"case_id": id}, "request refused"


def invented(id, is_wrong, chance):
    card = f"c{chance.randrange(10**6)}"
    given = card + "7" * is_wrong
    return ok("get", {"case_id": id, "card": card}, case_id=id), {"card": given}, f"card {given} not found"


def lengths(id, is_wrong, chance):
    size = chance.randint(1, 3)
    return {"old": [id] * size, "new": ["n"] * (size + is_wrong)}, "old and new do not match"


def balance(id, is_wrong, chance):
    held = chance.randrange(100, 900)
    amount = held + chance.randrange(1, 90) * (1 if is_wrong else -1)
    return (
        ok("get", {"case_id": id, "balance": held}, case_id=id),
        {"case_id": id, "amount": amount},
        "insufficient funds",
    )


def total(id, is_wrong, chance):
    price, count = chance.randrange(101, 999), chance.randint(2, 5)
    arguments = {"case_id": id, "count": count, "paid": price * (1 if is_wrong else count)}
    return ok("get", {"case_id": id, "price": price}, case_id=id), arguments, f"the total is {price * count}"


@pytest.mark.parametrize(
    ("steps_for", "advice", "check"),
    [
        (state, "only while the case's locked is false", "record(args.case_id).locked != false"),
        (invented, "take card from the result of get, and never make one up", "!seen(args.card)"),
        (lengths, "give new and old the same number of items", "size(args.new) != size(args.old)"),
        (balance, "amount must be at most the balance", "args.amount > record(args.case_id).balance"),
        (
            total,
            "paid must be at least the price",
            "args.paid < double(record(args.case_id).price) * double(args.count)",
        ),
    ],
)
def test_a_condition_gives_a_lesson_its_check_and_its_backtest(book, steps_for, advice, check):
    learn(book, world(steps_for))
    [lesson] = live(book)
    assert (advice in lesson.lesson, lesson.check) == (True, check)
    assert (lesson.backtest.caught, lesson.backtest.bothered, lesson.backtest.working_calls) == (8, 0, 16)


def test_a_condition_that_separates_three_failures_by_luck_is_not_believed(book):
    def steps_for(id, is_wrong, chance):
        record = {f"flag_{topic}": chance.random() < 0.5 for topic in TOPICS} | {"red": is_wrong}
        return ok("get", {"case_id": id} | record, case_id=id), {"case_id": id}, "something went wrong"

    learn(book, world(steps_for, count=9))
    assert live(book) == []


def test_a_check_is_retired_once_the_calls_that_it_warns_of_work(book):
    learn(book, world(state))
    locked = [({"case_id": f"Z{n}", "locked": True}, f"Z{n}") for n in range(9)]
    learn(book, [run(f"Handle {id}", ok("get", record, case_id=id), ok("act", case_id=id)) for record, id in locked])
    assert live(book) == []


def test_logs_of_random_errors_give_no_live_lesson():
    assert with_live_lesson(map(noise, range(20))) == 0


@pytest.mark.parametrize(
    ("error", "rule"),
    [
        ("Invalid priority '{}'. Allowed: P1_LOW, P2_NORMAL, P3_URGENT", "Allowed: P1_LOW, P2_NORMAL, P3_URGENT"),
        ("priority must be an integer from 1 to 5, got {}", "priority must be an integer from 1 to 5"),
        ("No such file: {}", None),
        ("This item cannot be ordered at the moment", None),
    ],
)
def test_three_groups_are_enough_for_a_rule_that_the_error_states(book, error, rule):
    learn(
        book, [run(f"File {one}", failed("act", error.format(one), priority=one), success=False) for one in TOPICS[:3]]
    )
    assert [rule in point.lesson for point in live(book)] == [True] * bool(rule)


def test_one_mended_run_gives_a_rule_its_example(book):
    runs = [run(f"Open ticket {n}", failed("act", "priority must be P1 or P2", priority="high")) for n in range(3)]
    runs[1].steps.append(ok("act", priority="P1"))
    [lesson] = learn(book, runs).learning_points
    assert [step.arguments for step in lesson.worked.steps] == [{"priority": "P1"}]


def test_a_failure_that_strikes_whatever_the_task_is_gets_a_standing_lesson(book):
    steps = [(failed("search", "no session", q=one), ok("sign_in"), ok("search", q=one)) for one in TOPICS]
    learn(book, [*refunds(12), *(run(one, *some) for one, some in zip(TOPICS, steps, strict=True))])
    assert {point.tools[0]: point.standing for point in live(book)} == {"search": True, "refund": False}
    prompt = prompt_for(book, "volcanoes")
    assert ("sign_in" in prompt, "load_order" in prompt) == (True, False)


@pytest.mark.parametrize(
    "error", ["only reads are allowed during the migration", "requests must wait for the index", "服务维护中，不能使用"]
)
def test_a_lesson_about_an_outage_ends_when_the_tool_works_again(book, error):
    learn(book, [run(f"Save note {n}", *[failed("save", error, note=n)] * 2, success=False) for n in range(6)])
    learn(book, [run(f"Save note {n}", ok("save", note=n)) for n in range(10, 20)])
    assert live(book) == []


def test_a_new_failure_is_counted_although_the_table_is_full(book):
    words = ["".join(chr(97 + int(digit)) for digit in str(n)) for n in range(2100)]
    book.add_experiences(run(f"{word} {n}", failed("old", f"bad {word}")) for word in words for n in range(2))
    book.reflect()
    for number in range(4):
        book.add_experiences([*refunds(1, number), *(run(f"Look {number} {n}", ok("look")) for n in range(9))])
        book.reflect()
    assert [point.tools for point in live(book)] == [["refund"]]


def test_failures_are_ranked_by_what_they_cost_beyond_chance(book):
    runs = [run(f"Task {n}", *[ok("look")] * 9, success=n % 2 == 0) for n in range(500)]
    for error, some in (("rare", runs[1:7:2]), ("common", runs[10:30]), ("fatal", runs[101:131:2])):
        for one in some:
            one.steps.append(failed("act", error))
    book.add_experiences(runs)
    assert [row.error for row in EvaluationDetails.from_dict(book.reflect().evaluation.details).failures] == [
        "fatal",
        "common",
        "rare",
    ]


def test_lessons_that_were_never_backtested_are_judged_again_unless_approved(book):
    """That is how counting stored them in format 1."""
    book.add_experiences(refunds(6))
    false, approved = (
        book.backend.curator.offer(
            "default", LearningPoint(id=id, lesson=text, origin="counting", groups=6, tools=["refund"])
        )
        for id, text in (("a", "Write order in the form 1234."), ("b", "Check that it will not be refused."))
    )
    book.approve(approved.id)
    book.reflect()
    assert [book.lesson(point.id).status for point in (false, approved)] == ["retired", "trial"]


def test_the_condition_of_the_next_error_does_not_explain_this_one(book):
    def start(number):
        doors = ", ".join(random.Random(number).sample(["driver", "passenger", "boot"], 1 + number % 3))
        locking = [failed("start", f"All doors must be locked. These are not: {doors}."), ok("lock", unlock=False)]
        return run(f"Drive {number}", *locking, failed("start", "Press the brake"), ok("brake"), ok("start"))

    learn(book, map(start, range(12)))
    [doors] = [point.lesson for point in live(book) if "doors" in point.lesson]
    assert doors.startswith("Call lock with unlock=false before")


def test_a_call_that_changes_something_and_is_often_needless_is_advised_only_after_the_failure(book):
    owing = [failed("resume", "a bill is outstanding"), ok("pay_bill")]
    learn(book, [run(f"Resume line {n}", *owing * (n % 2), ok("resume")) for n in range(20)])
    assert [point.lesson for point in live(book)] == [
        'If resume fails with "a bill is outstanding", call pay_bill and try again.'
    ]


def test_of_a_chain_of_calls_the_one_that_supplies_the_retry_is_taught(book):
    error = 'Execution failed. Traceback:\n  File "x"\nException: The status is 401:\n{"message": "Who are you?"}'

    def steps(token):
        chain = ok("show_profile"), ok("show_passwords"), ok("get_token", {"token": token})
        return failed("songs", error), *chain, ok("songs", token=token)

    learn(book, [run(f"Count songs {n}", *steps(f"t{n}x{n}yz")) for n in range(6)])
    [lesson] = live(book)
    assert lesson.lesson.startswith("Call get_token before")
    assert "Who are you" in lesson.lesson


def test_each_field_of_a_validation_error_gets_its_own_lesson(book):
    def call(number, field, value, message):
        good = {"due": f"2026-03-1{number}", "tags": ["a"]}
        error = f"1 validation error for Task\n{field}\n  {message} [type=x, input_value='{value}']\n    See the docs"
        return run(f"Plan {field} {number}", failed("plan", error, **good | {field: value}), ok("plan", **good))

    learn(book, [call(n, "due", f"March 1{n}", "Input should be a valid date") for n in range(6)])
    learn(book, [call(n, "tags", f"t{n}", "Input should be a valid list") for n in range(6)])
    due, tags = sorted((point.lesson for point in live(book)), key=lambda text: "tags" in text)
    assert ("write due as YYYY-MM-DD" in due, "tags: Input should be a valid list" in tags) == (True, True)


def test_runs_that_skipped_the_lookup_refute_nothing(book):
    runs = world(state, count=36)
    for one in runs[:9]:
        one.steps.pop(0)
    learn(book, runs)
    assert [point.check for point in live(book)] == ["record(args.case_id).locked != false"]


def test_a_limit_that_no_error_states_is_the_one_that_calls_go_up_to(book):
    def steps_for(id, is_wrong, chance):
        return {"gigabytes": chance.choice([3, 5, 10] if is_wrong else [1, 2, 2])}, "too many gigabytes"

    learn(book, world(steps_for))
    assert [point.check for point in live(book)] == ["args.gigabytes > 2"]
