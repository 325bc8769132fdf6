import pytest
from hypothesis import given
from hypothesis import strategies as st

from lessonbook import Experience, Lessonbook, Step, StoreError
from lessonbook.records import Turn
from tests.server.conftest import on_disk  # noqa: F401

RUNS = [
    Experience(id="T-100", input="Change my FLIGHT", turns=[Turn(role="user", text="I have travel Insurance.")]),
    Experience(
        id="T-101", input="Отмените ЗАКАЗ", steps=[Step(tool="t", error="gift_card balance low")], success=False
    ),
    Experience(id="t-200", input="请帮我取消订单", output="Die Straße ist gesperrt", success=False),
]


def found(book, text, **options):
    ids = [run.id for run in book.runs(search=text, **options)]
    assert book.backend.count_runs("default", options.get("failed", False), text) == len(ids)
    return ids


CASES = {
    "insurance flight": ["T-100"],
    "flights": ["T-100"],
    "insurance balance": [],
    "заказ": ["T-101"],
    "gift card": ["T-101"],
    "订单": ["t-200"],
    "单": ["t-200"],
    "STRASSE": ["t-200"],
    "T-10": ["T-101", "T-100"],
    '" OR * NEAR(': [],
    "' | !a:* \\": [],
    "%": [],
    "§failed": [],
}


@pytest.mark.parametrize("can_write", [True, False])
def test_runs_are_found_by_all_words_in_any_script_and_by_the_start_of_an_id(book, monkeypatch, can_write):
    book.add_experiences(RUNS)
    book.add_experiences([RUNS[0].model_copy(update={"id": "T-109"})], scope="other")
    if not can_write:
        monkeypatch.setattr(book.backend.store, "write", lambda *_: (_ for _ in ()).throw(StoreError("read-only")))
    assert {text: found(book, text) for text in CASES} == CASES
    assert (found(book, "T-10", failed=True), book.runs(search="T-10", offset=1)[0].id) == (["T-101"], "T-100")


def test_the_index_follows_feedback_new_turns_and_trimming(book):
    for message in ("Hi!", "About my parcel"):
        assert found(book, "parcel") == []
        book.run(message, conversation="c").end()
    assert (found(book, "parcel"), found(book, "parcel", failed=True)) == (["c"], [])
    book.feedback("c", success=False, note="Rude.")
    assert found(book, "rude parcel", failed=True) == ["c"]
    book.trim(max_megabytes=0.000001)
    assert found(book, "parcel") == []


@pytest.mark.parametrize("erase", [{"id": "T-100"}, {"scope": "default"}])
def test_a_forgotten_runs_words_leave_the_disk(book, on_disk, erase):  # noqa: F811
    book.add_experiences([*RUNS[1:], Experience(id="T-100", input="zyxwvutsrq")])
    assert found(book, "zyxwvutsrq") == ["T-100"]
    book.forget(**erase)
    assert (found(book, "zyxwvutsrq"), b"yxwvutsrq" in on_disk()) == ([], False)


@given(st.text(min_size=1, max_size=40))
def test_any_text_is_a_query_and_finds_the_run_that_has_it_as_its_id(text):
    with Lessonbook(":memory:", embedder=None, background=False) as book:
        book.add_experiences([Experience(id=text, input=text)])
        assert len(found(book, book.runs()[0].id)) == 1 or text != text.strip()


def test_insurance_is_found_in_the_failed_airline_runs(book, data):
    book.import_logs(data / "runs" / "tau-airline.json.gz")
    said = {
        run.id
        for run in book.experiences()
        if run.success is False and "insurance" in " ".join([run.task, *(turn.text for turn in run.turns)]).lower()
    }
    assert len(said) >= 27
    assert set(found(book, "insurance", failed=True, limit=200)) == said
