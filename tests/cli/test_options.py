"""Options that several commands share mean the same in each."""

import pytest

from tests.worlds import refunds


@pytest.mark.parametrize("value", ["y", "1", "True", "t", " on "])
def test_every_command_reads_the_review_variable_alike(cli, write_log, monkeypatch, value):
    cli("learn", write_log(refunds(4)))
    assert "load_order" in cli("recall", "Refund order 7").out
    monkeypatch.setenv("LESSONBOOK_REVIEW", value)
    assert cli("recall", "Refund order 7", "--json").json == []


def test_an_unknown_value_of_the_review_variable_is_refused(cli, write_log, monkeypatch):
    monkeypatch.setenv("LESSONBOOK_REVIEW", "always")
    assert "LESSONBOOK_REVIEW" in cli("learn", write_log(refunds(4)), code=2).err


def test_recall_prints_only_what_fits_the_token_budget(cli):
    cli("add", "Load the order first.", "--context", "Refund an order")
    cli("add", "Mind each of these steps. " * 200, "--context", "Refund an order", "--trial")
    printed = cli("recall", "Refund an order", "--prompt").out
    assert "Load the order first." in printed
    assert "Mind each" not in printed


def test_a_long_list_is_paged_for_people_and_whole_for_programs(cli, monkeypatch):
    monkeypatch.setattr("lessonbook.cli.common.PAGE_ROWS", 2)
    for text in ("Greet by name.", "Quote prices in euros.", "Load the order first."):
        cli("add", text)
    first = cli("lessons")
    assert "Load the order" not in first.out
    assert "--offset 2" in first.err
    assert "Load the order" in cli("lessons", "--offset", "2").out
    assert len(cli("lessons", "--json").json) == 3
