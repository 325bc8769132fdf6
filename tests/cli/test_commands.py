import os
import signal
import subprocess
import sys
from pathlib import Path

import pytest

from lessonbook import Lessonbook
from tests.servers import TOKEN, serving

PROGRAM = [sys.executable, "-m", "lessonbook"]


@pytest.mark.parametrize(
    "command",
    [
        *["reflect", "recall x", "lessons", "runs", "show x", "effects", "scopes", "feedback x --success"],
        *["forget x", "approve x", "edit x y", "rollback 1h", "export agents", "export skill x", "export jsonl"],
    ],
)
def test_a_mistyped_book_is_not_created(cli, folder, command):
    assert "no book at typo.db" in cli(*command.split(), "--db", "typo.db", code=4).err
    assert not list(folder.iterdir())


@pytest.mark.parametrize(
    ("arguments", "code", "said"),
    [
        (["show", "nobody"], 4, "no run 'nobody'. No lesson"),
        (["lessons", "--scope", "typo"], 4, "one of: default"),
        (["export", "agents", "--scope", "typo"], 4, "no scope 'typo'"),
        (["export", "jsonl", "--scope", "typo"], 4, "no scope 'typo'"),
        (["feedback", "run-1"], 2, "--success"),
        (["feedback", "run-1", "--score", "nan"], 2, "finite"),
        (["rollback", "01/02/2024"], 2, "is not a time"),
        (["rollback", "9" * 30 + "d"], 2, "is not a time"),
        (["reflect", "--judge"], 2, "--llm"),
        (["--db", "lessonbook.db", "lessons"], 2, "after the command"),
        (["reflect", "--type", "other"], 2, "error_analysis"),
        (["add", " "], 2, "empty"),
        (["add", "a\udcff"], 2, "encoding"),
        (["runs", "--limit", "9" * 30], 2, "--limit"),
        (["learn", "missing.jsonl"], 1, "Check the path"),
        (["lessons", "--db", "runs.jsonl"], 1, "not a database"),
    ],
)
def test_a_mistake_gets_a_message_and_a_code(cli, lesson, arguments, code, said):
    done = cli(*arguments, code=code)
    assert said in done.err
    assert not done.out


def test_an_empty_book_offers_no_scope(cli):
    Lessonbook("lessonbook.db", embedder=None, background=False).close()
    assert "no lessons yet" in cli("lessons").err
    assert "It is empty" in cli("lessons", "--scope", "shop", code=4).err


def test_a_status_is_taken_in_any_letter_case(cli, lesson):
    assert lesson in cli("lessons", "--status", "Trial").out


def test_the_environment_names_the_book_and_the_scope(cli, log, monkeypatch):
    monkeypatch.setenv("LESSONBOOK_DB", "team.db")
    monkeypatch.setenv("LESSONBOOK_SCOPE", "support")
    cli("import", log)
    assert cli("scopes", "--db", "team.db").out == "support\n"


def test_recall_gives_what_fits_and_nothing_else(cli, lesson):
    assert [point["id"] for point in cli("recall", "Refund order 5", "--json").json] == [lesson]
    assert cli("recall", "Refund order 5", "--prompt").out.startswith("<lessonbook>")
    assert cli("recall", "Write a poem", "--json").json == []


def test_feedback_reaches_the_run_and_the_list(cli, lesson):
    assert "failed" in cli("feedback", "run-2", "--failure", "--note", "wrong order").out
    assert [run["id"] for run in cli("runs", "--failed", "--json").json] == ["run-2"]
    assert "wrong order" in cli("show", "run-2").out
    page = cli("runs", "--limit", 2, "--offset", 1, "--json")
    assert [run["id"] for run in page.json] == ["run-6", "run-5"]
    assert "--offset 3" in page.err


def test_a_run_shows_the_wording_that_it_saw(cli, lesson):
    with Lessonbook("lessonbook.db", embedder=None, background=False, holdout=0) as book:
        old = book.lesson(lesson).lesson
        with book.run("Refund order 9", id="live") as run:
            run.finish("done", success=True)
    cli("edit", lesson, "Load it first.")
    assert cli("show", "live", "--json").json["wordings"] == {lesson: old}
    assert "shown" in cli("show", "live").out
    view = cli("show", lesson).out
    assert all(part in view for part in ("Load it first.", "Evidence", "Effect", "History", "was:"))
    assert cli("effects", "--json").json["lessons"][0]["lesson"] == lesson
    assert lesson in cli("effects").out


def test_review_and_rollback(cli, lesson):
    steps = {"pin": "pinned", "unpin": "trial", "retire": "retired", "restore": "trial", "reject": "retired"}
    for command, status in steps.items():
        assert cli(command, lesson, "--by", "ann", "--json").json[0]["status"] == status
    history = cli("show", lesson, "--json").json["history"]
    assert history[-1]["by"] == "ann"
    pinned = next(change for change in history if change["reason"] == "pin")
    assert cli("rollback", pinned["timestamp"], "--json").json[0]["status"] == "pinned"
    assert "No lesson has changed" in cli("rollback", "0s").out
    assert "retired" in cli("rollback", "2d", "--dry-run").out
    assert cli("lessons", "--json").json[0]["status"] == "pinned"
    done = cli("rollback", "2d").out
    assert "retired" in done
    assert cli("rollback", done.split()[-1], "--json").json[0]["status"] == "pinned"


def test_one_mistyped_id_changes_no_lesson(cli, lesson):
    cli("retire", lesson, "typo", code=4)
    assert cli("lessons", "--status", "retired", "--json").json == []


def test_a_scope_is_erased_only_when_named_and_confirmed(cli, lesson, monkeypatch):
    monkeypatch.setenv("LESSONBOOK_SCOPE", "default")
    cli("forget", "--yes", code=2)
    cli("forget", "--scope", "default", code=1)
    cli("forget", "--scope", "default", code=1, stdin=b"n\n")
    assert cli("forget", "run-0", "--json").json["runs"] == 1
    assert "7 runs" in cli("forget", "--scope", "default", stdin=b"y\n").out
    assert cli("scopes", "--json").json == []


def test_exports_and_a_move_through_a_pipe(cli, lesson):
    assert cli("export", "agents", "--json").json == {"path": "AGENTS.md", "lessons": 1, "changed": True}
    assert cli("export", "agents", "-").out == Path("AGENTS.md").read_text()
    assert "Wrote 0 lessons" in cli("export", "skill", "refunds", "--proven").out
    dump = cli("export", "jsonl").out.encode()
    assert "8 runs and 1 lesson" in cli("load", "-", "--db", "new.db", stdin=dump).out
    assert cli("lessons", "--db", "new.db").out == cli("lessons").out
    cli("export", "jsonl", "book.jsonl")
    assert "lessonbook load book.jsonl" in cli("import", "book.jsonl", code=1).err


def test_a_server_s_book_works_with_its_token(cli, log, folder, monkeypatch):
    with serving(str(folder / "served.db")) as server:
        monkeypatch.setenv("LESSONBOOK_DB", server.url)
        monkeypatch.setenv("LESSONBOOK_TOKEN", TOKEN)
        assert "8 passed" in cli("learn", log).out
        assert "load_order" in cli("show", "run-1").out
        assert "Wrote 1 lesson" in cli("export", "agents").out
        assert "book's file" in cli("export", "jsonl", code=2).err


@pytest.mark.parametrize(("arguments", "more"), [(["--help"], []), (["hook", "--help"], ["typer"])])
def test_help_and_the_hook_start_without_the_library(arguments, more):
    done = subprocess.run(
        [sys.executable, "-X", "importtime", *PROGRAM[1:], *arguments], capture_output=True, text=True
    )
    imported = {line.rpartition("|")[2].strip() for line in done.stderr.splitlines()}
    assert done.returncode == 0
    assert "hook" in done.stdout
    assert not imported & {"pydantic", "sqlalchemy", "numpy", "rich", *more}


@pytest.mark.parametrize("arguments", [["lessons"], ["export", "jsonl"]])
def test_a_closed_pipe_is_quiet(lesson, arguments):
    reader, writer = os.pipe()
    os.close(reader)
    done = subprocess.run([*PROGRAM, *arguments], stdout=writer, stderr=subprocess.PIPE)
    os.close(writer)
    assert (done.returncode, done.stderr) == (141, b"")


def test_ctrl_c_is_quiet(lesson):
    pipes = {"stdin": subprocess.PIPE, "stderr": subprocess.PIPE}
    heed = lambda: signal.signal(signal.SIGINT, signal.SIG_DFL)  # noqa: E731  Background jobs inherit "ignore".
    with subprocess.Popen([*PROGRAM, "forget", "--scope", "default"], preexec_fn=heed, **pipes) as process:
        assert process.stderr.read(5) == b"Erase"
        process.send_signal(signal.SIGINT)
        assert process.wait() in (1, 130)
        assert b"Traceback" not in process.stderr.read()


def test_output_is_utf_8_whatever_the_locale(cli):
    cli("add", "退款前先加载订单")
    done = subprocess.run([*PROGRAM, "lessons"], capture_output=True, env=os.environ | {"PYTHONIOENCODING": "ascii"})
    assert "退款前先加载订单" in done.stdout.decode()
