"""The hook as Claude Code runs it: through a shell, with the printed configuration."""

import io
import json
import os
import shutil
import signal
import subprocess
import sys
import time
from concurrent.futures import ThreadPoolExecutor
from contextlib import suppress
from pathlib import Path

import pytest
from hypothesis import HealthCheck, given, settings
from hypothesis import strategies as st

from lessonbook import LearningPoint, Lessonbook
from lessonbook.adapters.claude_code import client
from lessonbook.adapters.claude_code.settings import hook_in, hook_settings
from lessonbook.cli import hook

LESSON = LearningPoint(lesson="Run make generate before the tests.", context="Fix the failing tests")
SECRET = "ghp_" + "q7Lm2Xc9" * 4 + "Zt4R"
needs_proc = pytest.mark.skipif(sys.platform != "linux", reason="it watches the helper in /proc")


@pytest.fixture(autouse=True)
def project(tmp_path, monkeypatch):
    """A project with a module that would shadow ours, and a home for the helpers, which are ended afterwards."""
    project = tmp_path / "it's a $project"
    project.mkdir()
    (project / "lessonbook.py").write_text("raise SystemExit(2)")
    monkeypatch.chdir(project)
    monkeypatch.setenv("XDG_STATE_HOME", str(tmp_path / "state"))
    monkeypatch.setenv("CLAUDE_PROJECT_DIR", str(project))
    yield project
    client.stop_all()


@pytest.fixture
def install(capsys):
    def install(*options, shell=("sh", "-c")):
        assert hook.main(["config", "--embedder", "none", *options]) == 0
        hooks = json.loads(capsys.readouterr().out)["hooks"]

        def send(event):
            [[handler]] = [group["hooks"] for group in hooks[event["hook_event_name"]]]
            given = json.dumps(event)
            command = [handler["command"], *handler["args"]] if "args" in handler else [*shell, handler["command"]]
            done = subprocess.run(command, input=given, text=True, capture_output=True)
            assert (done.returncode, done.stderr) == (0, "")
            return done.stdout

        return send

    return install


def opened(project):
    return Lessonbook(project / "lessonbook.db", embedder=None, background=False)


def until(condition):
    deadline = time.monotonic() + 60
    while not condition():
        assert time.monotonic() < deadline
        time.sleep(0.05)


def helper_id():
    [path] = client.home().glob("*/pid")
    return int(path.read_text())


def is_running(process):
    with suppress(OSError):
        return (
            bool(list(Path(f"/proc/{process}/fd").iterdir())) or len(list(Path(f"/proc/{process}/task").iterdir())) > 1
        )
    return False


def test_sessions_teach_their_own_project_in_the_background_and_leak_no_secret(install, playing, project, monkeypatch):
    monkeypatch.setenv("LESSONBOOK_REDACT", r"ACME-\d+")
    send = install("--wait", "60")
    monkeypatch.delenv("LESSONBOOK_REDACT")
    with ThreadPoolExecutor(4) as pool:  # All of them find no helper at first.
        prompts = [f"Fix the failing tests of part {number} with {SECRET} for ACME-4242" for number in range(10)]
        list(pool.map(lambda number: playing(send, f"s{number}").stumble(prompts[number]), range(10)))
    with opened(project) as book:
        assert len(book.runs(scope=str(project))) == 10
        until(lambda: book.lessons(scope=str(project)))
        book.pin(book.lessons(scope=str(project))[0].id, scope=str(project))
    assert "make generate" in playing(send, "next").prompt("Fix the failing tests of part 77")
    monkeypatch.setenv("CLAUDE_PROJECT_DIR", "/another/project")
    assert playing(send, "elsewhere").prompt("Fix the failing tests of part 77") == ""
    [folder] = client.home().iterdir()
    assert folder.stat().st_mode & 0o077 == 0
    assert client.stop_all() == 1
    assert (folder / "log").read_text() == ""
    for path in filter(lambda path: path.is_file(), [*folder.iterdir(), *project.iterdir()]):
        assert SECRET.encode() not in path.read_bytes()
        assert b"ACME-4242" not in path.read_bytes()


@needs_proc
def test_a_cold_helper_holds_nobody_up_records_the_run_and_ends_when_idle(install, playing, project):
    claude = playing(install("--wait", "0.01", "--idle", "0.5", "--scope", "mine"))
    with opened(project) as book:
        book.add_lesson(LESSON, scope="mine")
        assert claude.prompt("Fix the failing tests") == ""
        claude.stop()
        until(lambda: not is_running(helper_id()))
        [run] = book.runs(scope="mine")
        assert book.exposures(run.id, scope="mine") == []


@needs_proc
def test_a_helper_that_is_killed_in_a_turn_is_replaced_and_nothing_is_lost(install, playing, project):
    claude = playing(install("--wait", "60", "--scope", "mine"))
    with opened(project) as book:
        book.add_lesson(LESSON, scope="mine")
        assert claude.prompt("Fix the failing tests")
        claude.event("Stop")
        os.kill(helper_id(), signal.SIGKILL)
        until(lambda: not is_running(helper_id()))
        claude.bash("npm test")
        claude.stop()
        [run] = book.runs(scope="mine")
        assert (run.steps, len(book.exposures(run.id, scope="mine"))) == (1, 1)


@pytest.mark.parametrize("shell", [("sh", "-c"), ("pwsh", "-NoProfile", "-Command")], ids=lambda shell: shell[0])
def test_one_command_line_serves_both_shells(install, playing, tmp_path, shell):
    if not shutil.which(shell[0]):
        pytest.skip(f"{shell[0]} is not installed")
    db, scope = tmp_path / "my $books (1); 书.db", "a`b & @c"
    with Lessonbook(db, embedder=None, background=False) as book:
        book.add_lesson(LearningPoint(lesson="先运行 make generate。", context="修复测试"), scope=scope)
    send = install("--db", str(db), "--scope", scope, "--redact", r"ACME-\d+|x$", "--idle", "0", shell=shell)
    assert "先运行 make generate。" in playing(send).prompt("修复测试")


@settings(suppress_health_check=[HealthCheck.function_scoped_fixture])
@given(
    st.lists(st.text("ab -=$`'\"\\;\n书’", min_size=1), max_size=3),
    st.sampled_from(["/bin/python", "C:\\My Apps\\py.exe"]),
)
def test_options_come_back_from_the_settings_as_they_were(tmp_path, patterns, python):
    arguments = [f"--redact={pattern}" for pattern in patterns]
    ours = hook_settings(["Stop"], [python, "-m", "lessonbook", "hook", *arguments], timeout=10)
    (path := tmp_path / "settings.json").write_text(json.dumps(ours))
    assert hook.parse(hook_in(path).arguments).redact == patterns


@pytest.fixture
def call(monkeypatch, capsys):
    """The command in this process, as on a platform without Unix sockets."""
    monkeypatch.setattr(client, "AVAILABLE", False)

    def call(given, *options):
        data = given if isinstance(given, bytes) else json.dumps(given).encode()
        monkeypatch.setattr(sys, "stdin", io.TextIOWrapper(io.BytesIO(data)))
        assert hook.main(["--embedder", "none", *options]) == 0
        return capsys.readouterr().out

    return call


def test_without_a_helper_each_event_does_its_own_work(call, playing, project):
    for name in ("parser", "router", "cache", "logger"):
        claude = playing(call, name)
        claude.stumble(f"Fix the failing tests of the {name}")
    claude.event("SessionEnd")
    with opened(project) as book:
        [lesson] = book.lessons(scope=str(project))
        book.pin(lesson.id, scope=str(project))
    assert "make generate" in playing(call, "next").prompt("Fix the failing tests of the mailer")
    assert list(client.home().glob("*/pid")) == []


def test_without_a_helper_only_calls_that_may_get_an_answer_open_the_book(call, playing, project, monkeypatch):
    with opened(project) as book:
        book.add_lesson(LESSON.model_copy(update={"tools": ["Bash"], "check": "true"}), scope=str(project))
    claude, opens, open_book = playing(call), [], hook._open
    claude.prompt("Write a poem")
    monkeypatch.setattr(hook, "_open", lambda *given, **more: opens.append(1) or open_book(*given, **more))
    assert (claude.call("Read", {"file_path": "a.py"}), len(opens)) == ("", 0)
    assert LESSON.lesson in claude.bash("npm test")
    claude.call("Edit", {"file_path": "b.py"}, "<tool_use_error>File has not been read yet.</tool_use_error>")
    assert len(opens) == 2


STOP = {"hook_event_name": "Stop", "session_id": "s"}


@pytest.mark.parametrize(
    ("given", "options", "cause"),
    [
        (b"", [], "not a JSON object"),
        (b"\xff\xfe{", [], "not a JSON object"),
        (b"[" * 100_000, [], "not a JSON object"),
        ([], [], "not a JSON object"),
        ({"hook_event_name": []}, [], "not a JSON object"),
        ({"hook_event_name": "Stop"}, [], "session_id"),
        (STOP | {"hook_event_name": "UserPromptSubmit", "prompt": {"key": SECRET}}, [], "prompt"),
        (STOP, ["--bd", "x"], "lessonbook hook --help"),
        (STOP, ["--wait", "nan"], "--wait"),
        (STOP, ["--db", os.devnull + "/book.db"], "book.db"),
        (STOP, ["--redact", "("], "("),
    ],
    ids=lambda value: str(value)[:20],
)
def test_bad_input_only_shows_a_warning(call, given, options, cause):
    output = json.loads(call(given, *options))
    assert list(output) == ["systemMessage"]
    assert cause in output["systemMessage"]
    assert SECRET not in output["systemMessage"]


@pytest.mark.parametrize(
    "given",
    [
        {"hook_event_name": "Notification"},
        STOP | {"transcript_path": None},
        STOP | {"transcript_path": "."},
        STOP | {"hook_event_name": "UserPromptSubmit", "prompt": "half an emoji: \ud83d"},
        STOP | {"hook_event_name": "PostToolUseFailure"},
        STOP | {"hook_event_name": "PreToolUse", "tool_name": "Bash", "tool_input": [1, None]},
        STOP | {"hook_event_name": "PostToolBatch", "tool_calls": [{}, {"tool_response": ["<tool_use_error>", {}]}]},
        b"\xef\xbb\xbf" + json.dumps(STOP).encode() + b"\r\n",
    ],
)
def test_odd_input_passes_in_silence(call, given):
    assert call(given) == ""


def test_a_project_with_a_very_long_path_has_a_scope_of_its_own(call, playing, project, monkeypatch):
    for name in "ab":
        monkeypatch.setenv("CLAUDE_PROJECT_DIR", f"/{name}{'/deep' * 60}")
        playing(call, name).stumble("Task")
    with opened(project) as book:
        assert [len(book.runs(scope=scope)) for scope in book.scopes()] == [1, 1]


def test_config_refuses_a_wrong_option(capsys):
    assert hook.main(["config", "--db", "ftp://host/book"]) == 1
    assert capsys.readouterr().out == ""


def test_the_client_imports_only_the_standard_library():
    code = "import sys, lessonbook.cli.hook; print({'typer', 'pydantic', 'numpy', 'sqlalchemy'} & set(sys.modules))"
    assert subprocess.check_output([sys.executable, "-P", "-c", code], text=True) == "set()\n"
