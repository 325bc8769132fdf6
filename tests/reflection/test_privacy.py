import re
from datetime import date

from hypothesis import given
from hypothesis import strategies as st

from lessonbook.lessons.anonymize import StandIns, Vocabulary
from tests.worlds import failed, learn, ok, prompt_for, run

COMMON = [run(f"Please refund the order of customer {n} by card", ok("refund", mode="fast")) for n in range(3)]


def test_only_what_three_groups_use_is_quoted():
    vocabulary = Vocabulary([*COMMON, run("Please refund Zoë Smithers"), run("Please refund Smithers")])
    assert vocabulary.mask("Please refund the order by card") == "Please refund the order by card"
    assert re.fullmatch(r"refund [A-Z][a-z]{2} [A-Z][a-z]{7}", masked := vocabulary.mask("refund Zoë Smithers"))
    assert "Smithers" not in masked


def test_a_frequent_customer_is_still_not_quoted():
    details = '{"first_name": "Quilla", "email": "qv@mail.test", "user_id": "quilla_vorn_4417"}'
    vocabulary = Vocabulary(run(f"Task {n} of Quilla", ok("get_user", details)) for n in range(9))
    text = "Quilla (quilla_vorn_4417) wrote from qv@mail.test"
    for safe in (vocabulary.mask(text), vocabulary.scrub(text)):
        assert not re.search("quilla|vorn|4417|qv@", safe, re.I)
    assert " wrote from " in vocabulary.scrub(text)


def test_stand_ins_keep_an_example_consistent():
    stand_ins = StandIns(Vocabulary(COMMON))
    dollars, cents, text = stand_ins.value([84.6, 8460, "refund $84.60"])
    assert (dollars != 84.6, round(dollars * 100), text) == (True, cents, f"refund ${dollars:.2f}")
    day, prose = stand_ins.value(["2026-03-27", "March 27"])
    assert prose == f"{date.fromisoformat(day):%B} {date.fromisoformat(day).day}" != "March 27"


json_values = st.recursive(
    st.none() | st.booleans() | st.integers() | st.floats(allow_nan=False, allow_infinity=False) | st.text(),
    lambda inner: st.lists(inner, max_size=3),
)


@given(json_values)
def test_any_value_gets_a_stand_in_of_its_type(value):
    assert type(StandIns(Vocabulary(COMMON)).value(value)) is type(value)


@given(st.from_regex(r"[a-z]{5,9}_[1-9]{4}@[a-z]{4}\.[a-z]{3}", fullmatch=True))
def test_an_identifier_never_survives(identifier):
    assert identifier not in Vocabulary([run(identifier)]).mask(f"refund {identifier}")


def test_no_customer_reaches_another_customers_prompt(book):
    people = {"Ottilie": 90417, "Barnaby": 31852, "Ysolde": 77263, "Caspian": 58129}
    learn(
        book,
        [
            run(
                f"Please refund the last order of {name} to the card on file",
                failed("refund", f"the account of {name} is not loaded", account=number),
                ok("load", {"email": f"{name.lower()}@mail.test"}, account=number),
                ok("refund", account=number),
            )
            for name, number in people.items()
        ],
    )
    seen = prompt_for(book, "Please refund the last order of Wren to the card on file")
    assert "Call load" in seen
    assert '"steps"' in seen
    assert not any(str(value).lower() in seen.lower() for pair in people.items() for value in pair)


def test_a_rare_full_name_of_common_parts_gets_a_stand_in():
    names = [f"{first} {last}" for first in ("Ada", "Bea", "Cy") for last in ("Vorn", "Quill", "Tarn")]
    vocabulary = Vocabulary(run(f"Send the notice to {name}") for name in names)
    assert vocabulary.mask("Send the notice to Ada Quill") == "Send the notice to Abc Bcdef"


def test_prose_loses_what_it_copied_from_one_customer():
    tasks = ["Refund Ada Vorn for her insulin pump", "给张伟的订单退款"]
    vocabulary = Vocabulary([*COMMON, *map(run, tasks)])
    prose = vocabulary.scrub("Check the policy. Vorn was refunded for an insulin pump. 不要像对张伟那样直接退款")
    assert prose.startswith("Check the policy. ")
    assert prose.endswith("那样直接退款")
    assert not re.search("Vorn|insulin|张伟", prose)
