import shlex
from pathlib import Path
from typing import get_args

import pytest
from rich.cells import cell_len

from lessonbook import ReflectionResult, ReflectionType
from lessonbook.cli import common, learn
from lessonbook.defaults import DEFAULT_SCOPE
from tests.llm_reflection.scripts import CHECK, Script, cancellation
from tests.mock_llm import MockLLM, Reply
from tests.worlds import refund, refunds


def flat(text):
    return " ".join(text.split())


def test_the_report_has_each_part_and_says_each_lesson_once(cli, log):
    done = cli("learn", log)
    assert done.err == "Imported 8 runs.\n"
    for heading in ("How it does", "Recurring failures", "Lessons", "Assessment", "Fixes", "Next"):
        assert f"\n{heading}" in done.out
    assert "8 passed, 0 failed" in done.out
    assert "see run-7" in done.out
    [point] = cli("lessons", "--json").json
    assert flat(done.out).count(point["lesson"][:40]) == 1
    assert not any(line.endswith(" ") or "\x1b" in line for line in done.out.splitlines())


def test_json_is_the_result_alone_and_learning_again_adds_nothing(cli, log):
    first, again = cli("learn", log, "--json"), cli("learn", log, "--json")
    assert ReflectionResult.model_validate(first.json).subject == again.json["subject"] == "8 runs"
    assert again.err == "Imported 0 runs; 8 already in the book.\n"
    assert len(cli("lessons", "--json").json) == 1


def test_the_public_sql_log_gives_its_two_remedies_on_one_page(cli, data):
    report = cli("learn", data / "runs" / "intercode-sql.jsonl.gz").out
    assert "762 passed, 272 failed" in report
    assert report.index("Unknown column") < report.index("doesn't exist")
    assert "SHOW TABLES" in report
    assert "DESCRIBE" in report
    assert len(report.splitlines()) < 80


def test_a_bad_line_is_named_and_the_rest_is_learned(cli, log):
    Path(log).write_text(Path(log).read_text() + "{broken\n")
    done = cli("learn", log, "--json", code=3)
    assert "Skipped runs.jsonl:9:" in done.err
    assert done.json["learning_points"]
    assert cli("import", log, "--json", code=3).json["skipped"][0]["line"] == 9


def test_fault_24_an_unknown_log_is_an_error_that_names_it(cli):
    Path("odd.json").write_text('{"colour": "red"}')
    done = cli("learn", "odd.json", "--json", code=1)
    assert done.err.startswith("Error: odd.json: no run found")
    assert not done.out


def test_standard_input_fields_and_redaction(cli, monkeypatch):
    monkeypatch.setenv("LESSONBOOK_REDACT", "ACME-\\d+\n")
    said = '[{"role": "user", "content": "Open ACME-77 and B-5"}, {"role": "assistant", "content": "Done"}]'
    line = f'{{"ticket": "T-1", "happy": false, "chat": {said}}}'.encode()
    fields = ["--id-field", "ticket", "--outcome-field", "happy", "--messages-field", "chat"]
    cli("import", "-", *fields, "--redact", r"B-\d", stdin=line)
    [run] = cli("runs", "--json").json
    assert (run["id"], run["success"]) == ("T-1", False)
    assert "ACME-77" not in run["task"]
    assert "B-5" not in run["task"]


def test_a_model_s_findings_and_spend_are_reported(cli, write_log):
    log = write_log(cancellation(number) for number in range(6))
    with MockLLM(Script()) as llm:
        model = ["--llm", "mock", "--llm-url", llm.url]
        dry = cli("learn", log, *model, "--dry-run").out
        assert "mock would take about" in dry
        assert "Prompt 1" in dry
        assert not llm.requests
        assert cli("lessons", "--json").json == []
        report = flat(cli("reflect", *model).out)
        assert CHECK in report
        assert f"mock took {len(llm.requests)} call" in report


def test_fault_01_a_model_s_failure_is_visible_and_the_counts_still_arrive(cli, write_log):
    log = write_log(refunds(5, success=False))
    with MockLLM(lambda request: Reply(status=401)) as llm:
        done = cli("learn", log, "--llm", "mock", "--llm-url", llm.url, "--json", code=3)
    assert "Done in part. The model" in done.err
    assert done.json["evaluation"]["details"]["failures"]


@pytest.mark.parametrize("kind", ReflectionType)
def test_each_type_has_a_report(cli, lesson, kind):
    assert flat(cli("reflect", "--type", kind.value).out).lower().replace("-", " ").startswith(kind.replace("_", " "))


def test_what_is_spelled_out_for_a_quick_start_matches_the_library():
    assert set(get_args(get_args(learn.Type)[0])) == set(ReflectionType)
    assert common.DEFAULT_SCOPE == DEFAULT_SCOPE


def test_review_keeps_lessons_pending(cli, log):
    assert "lessonbook lessons --status pending" in cli("learn", log, "--review").out
    assert {point["status"] for point in cli("lessons", "--json").json} == {"pending"}


def test_runs_without_outcomes_claim_no_success_rate(cli, write_log):
    report = cli("learn", write_log(refunds(4, success=None))).out
    assert "Succeed" not in report
    assert "lessonbook feedback" in report


def test_the_suggested_command_runs_as_printed(cli, write_log):
    log = write_log(refund(number, id=f"-{number} $(x) 'q'") for number in range(4))
    report = cli("learn", log, "--db", "my book.db", "--scope", "a;b").out
    line = next(line for line in report.splitlines() if "lessonbook show" in line)
    assert "Run -3 $(x) 'q'" in cli(*shlex.split(line.partition("lessonbook ")[2])).out


def test_a_suggestion_never_holds_a_password():
    assert "hunter2" not in common.Target("postgresql://ann:hunter2@db/shop").suggest("show", "1")


@pytest.mark.parametrize("columns", [24, 40, 80])
def test_chinese_fits_a_narrow_terminal(cli, write_log, monkeypatch, columns):
    monkeypatch.setenv("COLUMNS", str(columns))
    report = cli("learn", write_log(refunds(5, task="请退还订单 {} 的款项", error="订单 {} 尚未加载"))).out
    assert "尚未加载" in "".join(report.split())
    assert max(map(cell_len, report.partition("\nNext")[0].splitlines())) <= columns


@pytest.mark.parametrize("columns", ["30", "110"])
def test_text_from_runs_stays_text(cli, write_log, monkeypatch, columns):
    monkeypatch.setenv("COLUMNS", columns)
    odd = "[/red] :smile: \x1b[2J\x07\x9b\u202e"
    runs = [refund(n, task=odd + " {}", error=odd + " order {} is not loaded", id=f"\x1b{n}", user=n) for n in range(4)]
    printed = [cli("learn", write_log(runs), "--scope", "[/b]").out]
    point = cli("add", odd, "--scope", "[/b]", "--json").json
    assert point["lesson"] == odd
    commands = [["runs"], ["lessons"], ["show", "\x1b1"], ["show", "\x1b1", "--full"], ["show", point["id"]]]
    printed += [cli(*command, "--scope", "[/b]").out for command in commands]
    assert all(":smile:" in out for out in printed)
    assert all("[/red]" in out for out in printed[1:])  # The report blanks it, as it would a path.
    printed.append(cli("runs", "--json", "--scope", "[/b]").out)
    assert not set("\x1b\x07\x9b\u202e") & set("".join(printed))


def test_a_folder_of_coding_runs_becomes_an_agents_file(cli, folder, data):
    cli("learn", data / "runs" / "mini-swe-agent")
    cli("export", "agents", "AGENTS.md")
    [line] = [line for line in (folder / "AGENTS.md").read_text(encoding="utf-8").splitlines() if "bin/test" in line]
    assert "sympy" in line
    for_django = cli("export", "agents", "-", "--repository", "django/django").out
    assert "create_model" in for_django and "bin/test" not in for_django
