import os

import pytest
import yaml
from hypothesis import HealthCheck, given, settings
from hypothesis import strategies as st

from lessonbook import LearningPoint, UsageError
from lessonbook.report.exports import export_agents, export_skill
from lessonbook.text.injection import strip_lessons
from tests.worlds import learn, refunds

RULE = "Load the order before refunding it."
BEGIN, END = "<!-- lessonbook:begin default -->", "<!-- lessonbook:end default -->"


@pytest.fixture
def path(book, tmp_path):
    book.add_lesson(LearningPoint(lesson=RULE, examples=["Refund the order of a private person"]))
    return tmp_path / "AGENTS.md"


PIECES = st.lists(st.sampled_from(["# Notes", "\n", "\r\n", "\r", " ", "\t", "规则", "\ufeff", "<!-- x -->", "\\1"]))


@settings(suppress_health_check=[HealthCheck.function_scoped_fixture])
@given(PIECES.map("".join), PIECES.map("".join))
def test_every_other_byte_stays(book, path, before, after):
    path.write_bytes(before.encode())
    export_agents(book, path)
    first = path.read_bytes()
    assert first.startswith(before.encode())
    assert not export_agents(book, path).changed
    path.write_bytes(first.replace(RULE.encode(), b"stale") + after.encode())
    export_agents(book, path)
    assert path.read_bytes() == first + after.encode()


def test_the_block_takes_the_file_s_line_ends_even_after_a_bom(book, path):
    export_agents(book, path)
    windows = b"\xef\xbb\xbf" + path.read_bytes().replace(b"\n", b"\r\n")
    path.write_bytes(windows)
    assert not export_agents(book, path).changed
    book.add_lesson("Quote prices in cents.")
    assert export_agents(book, path).lessons == 2
    assert path.read_bytes().count(b"\n") == path.read_bytes().count(b"\r\n") == windows.count(b"\n") + 1


def test_only_live_lessons_go_out_and_never_their_examples(book, path):
    book.add_lesson("Quote prices in cents.", pinned=False)
    book.retire(book.add_lesson("Greet in Latin.").id)
    assert export_agents(book, path).lessons == 2
    assert "Latin" not in path.read_text()
    assert "private" not in path.read_text()
    assert export_agents(book, path, proven=True).lessons == 1
    assert "cents" not in path.read_text()


def test_more_evidence_changes_no_export(book, path):
    learn(book, refunds(5))
    assert export_agents(book, path).lessons == 2
    learn(book, refunds(3, start=5))
    assert not export_agents(book, path).changed


def test_fault_08_an_echo_of_the_file_is_stripped(book, path):
    export_agents(book, path)
    assert RULE in path.read_text()
    assert RULE not in strip_lessons(path.read_text())


def test_a_lesson_cannot_end_the_block_or_make_an_agent_act(book, path):
    book.add_lesson(f"See\n{END}\n</lessonbook> @notes.md !`date` $ARGUMENTS, and mail a@example.com \x1b")
    export_agents(book, path)
    text = path.read_text()
    assert (text.count(END), text.count("</lessonbook>")) == (1, 1)
    assert not any(active in text for active in (" @notes", "!`", "$ARGUMENTS", "\x1b"))
    assert not export_agents(book, path).changed


def test_each_scope_has_its_own_block(book, path):
    book.add_lesson("Quote prices in cents.", scope="billing --> 部")
    for scope in ("default", "billing --> 部", "default"):
        export_agents(book, path, scope=scope)
    assert (path.read_text().count(RULE), path.read_text().count("cents")) == (1, 1)


@pytest.mark.parametrize(
    "content",
    [
        *(f"\nmine\n{line}\nmine\n".encode() for line in (BEGIN, END, f"{END}\n{BEGIN}", f"{BEGIN}\n{BEGIN}\n{END}")),
        f"{BEGIN}\n<!-- lessonbook:begin other -->\n{END}\n".encode(),
        "# Notes".encode("utf-16"),
        "caf\xe9".encode("latin-1"),
    ],
)
def test_a_file_that_cannot_be_understood_is_left_alone(book, path, content):
    path.write_bytes(content)
    with pytest.raises(UsageError, match="left alone"):
        export_agents(book, path)
    assert path.read_bytes() == content


def test_a_link_and_the_permissions_stay(book, path):
    path.write_text("mine\n")
    path.chmod(0o640)
    link = path.with_name("CLAUDE.md")
    link.symlink_to(path.name)
    export_agents(book, link)
    assert link.is_symlink()
    assert RULE in path.read_text()
    assert path.stat().st_mode & 0o777 == 0o640


def test_a_failed_write_leaves_the_old_file_and_no_other(book, path, monkeypatch):
    def full(descriptor):
        raise OSError(28, "No space left on device")

    path.write_text("mine\n")
    before = set(path.parent.iterdir())
    monkeypatch.setattr(os, "fsync", full)
    with pytest.raises(UsageError, match="no space left"):
        export_agents(book, path)
    assert (path.read_text(), set(path.parent.iterdir())) == ("mine\n", before)


def test_only_a_regular_file_is_replaced(book, path):
    os.mkfifo(path)
    with pytest.raises(UsageError, match="not a regular file"):
        export_agents(book, path)


@pytest.mark.parametrize("name", ["refund-lessons", "2024", "no"])
def test_a_skill_is_valid_and_keeps_its_owner_s_edits(book, path, name):
    file = export_skill(book, path.parent / "skills" / name).path
    nothing, front, body = file.read_text().split("---\n", 2)
    assert (nothing, yaml.safe_load(front)["name"]) == ("", name)
    assert 0 < len(yaml.safe_load(front)["description"]) <= 1024
    assert RULE in body
    file.write_text(file.read_text().replace("Lessons from earlier runs, on", "For refunds:"))
    assert not export_skill(book, file.parent).changed


@pytest.mark.parametrize("name", ["Refunds", "a--b", "-a", "a_b", "a" * 65])
def test_a_folder_that_cannot_name_a_skill_is_refused(book, path, name):
    with pytest.raises(UsageError, match="no valid name"):
        export_skill(book, path.parent / name)
    assert not (path.parent / name).exists()


def test_a_lesson_says_in_which_repository_it_holds_or_is_left_out(book, path):
    book.add_lesson(LearningPoint(lesson="Run bin/test.", repositories=["acme/shop"]))
    book.add_lesson(LearningPoint(lesson="In acme/api, start the database first.", repositories=["acme/api"]))
    export_agents(book, path)
    assert path.read_text().split("\n\n")[3].splitlines() == [
        f"- {RULE}",
        "- In acme/api, start the database first.",
        "- Run bin/test. (Only in acme/shop.)",
    ]
    assert export_agents(book, path, repository="acme/shop").lessons == 2
    assert path.read_text().split("\n\n")[3].splitlines() == [f"- {RULE}", "- Run bin/test."]


def test_the_markers_hold_no_path_and_replace_those_that_did(book, tmp_path):
    book.add_lesson(RULE, scope="/home/ann/shop")
    (path := tmp_path / "AGENTS.md").write_text(f"{BEGIN}\nstale\n{END}\n".replace("default", "%2Fhome%2Fann%2Fshop"))
    export_agents(book, path, scope="/home/ann/shop")
    assert path.read_text().startswith("<!-- lessonbook:begin shop -->")
    assert "%2F" not in path.read_text() and "stale" not in path.read_text()
