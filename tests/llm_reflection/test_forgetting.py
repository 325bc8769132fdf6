"""What a model said of a run goes with that run."""

import pytest

from tests.llm_reflection.scripts import CHECK, add, finding


@pytest.mark.parametrize("fields", [{"status": "open", "success": True}, {"tool": "drop_order"}, {}])
def test_a_word_goes_with_its_run_even_if_the_finding_does_not_cite_it(book, script, fields):
    said = {
        "cause": "It cancelled a shipped order, unlike for the lymphoma patient.",
        "fix": "Refuse, lymphoma or not.",
    }
    script.findings = lambda request: {"findings": [finding(request, CHECK, "cancel_order {order", **said)]}
    add(book, range(4))
    add(book, range(6, 9), status="open", success=True)
    add(book, [10], input="Cancel the lamp in order 7010, I have lymphoma", **fields)
    book.reflect()
    book.forget("run-10")
    assert "a shipped order" in book.reflect().model_dump_json()
    assert not any("lymphoma" in result.model_dump_json() for result in book.reflections())


def test_a_dropped_finding_is_listed_without_one_persons_words(book, script):
    said = {"cause": "It failed, unlike the lymphoma one.", "evidence": [{"run": "F1", "quote": "not there at all"}]}
    script.findings = lambda request: {"findings": [finding(request, CHECK, "", **said)]}
    add(book, range(4))
    add(book, [10], input="Cancel the lamp in order 7010, I have lymphoma", status="open", success=True)
    assert "unlike the … one" in book.reflect().metadata["llm"]["dropped"][0]
