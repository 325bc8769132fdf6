import pytest
from hypothesis import given, seed
from hypothesis import strategies as st

from lessonbook import Step
from lessonbook.text.commands import MAX_COMMANDS, commands, main_command
from lessonbook.text.signatures import current_key, failure_key

TRACEBACK = "Traceback (most recent call last):\n  File \"a.py\", line 1\nKeyError: 'x'"


@pytest.mark.parametrize(
    ("script", "program", "name"),
    [
        ("cd /app && CI=1 timeout 60 python3 -m pytest -q 2>&1 | tail", "python3 -m pytest", "pytest"),
        ("cat > a.py <<EOF\nnpm test\nEOF\npython a.py", "python", "python"),
        ("bash -lc 'uv run pytest tests'", "uv run pytest", "pytest"),
        ("./bin/test a.py", "bin/test", "bin/test"),
        ("(cd web; npm run build) > log", "npm run build", "npm run build"),
        ("grep -r x . | head", "grep", "grep"),
    ],
)
def test_the_command_that_a_call_is_made_for(script, program, name):
    assert main_command(script)[:2] == (program, name)


@seed(0)
@given(st.text("ab =-./:+,", max_size=20).map("ls ".__add__))
def test_a_plain_command_is_split_as_the_parser_would(script):
    assert [one.text for one in commands(script)] == [" ".join(script.split())]


@seed(0)
@given(st.lists(st.sampled_from([*"'\"`$()|&;<>\n\\ {}#\ud800é", "sh -c ", "python -m ", "export ", "sudo ", "a"])))
def test_any_text_can_be_parsed(pieces):
    found = commands("".join(pieces))
    assert len(found) <= 2 * MAX_COMMANDS
    assert all(one.name and one.program for one in found)


@pytest.mark.parametrize(
    "error",
    [
        "Exit code 127\nbash: line 1: pytest: command not found",
        "/bin/sh: 1: pytest: not found",
        "zsh: command not found: pytest",
        "/usr/bin/python3.12: No module named pytest",
        "timeout: failed to run command ‘pytest’: No such file or directory",
    ],
)
def test_a_missing_program_is_one_failure(error):
    assert failure_key(Step(tool="Bash", arguments={"command": "x"}, error=error)) == "Bash: pytest: not found"


@pytest.mark.parametrize(
    ("script", "output", "key"),
    [
        ("python a.py 2>&1 | tail", TRACEBACK, "Bash: KeyError: …"),
        ("python -m unittest | head -50", f"{TRACEBACK}\nRan 1 test\nFAILED (errors=1)", "Bash: KeyError: …"),
        ("python a.py; ls", TRACEBACK, "Bash: KeyError: …"),
        ("git push 2>&1 | tail -1", "fatal: no upstream branch", "Bash: no upstream branch"),
        ("cat app.log | tail", TRACEBACK, None),
        ("grep -r found ci.log | head", "bash: pytest: command not found", None),
        ("pytest | tail", "3 passed", None),
    ],
)
def test_an_error_that_the_exit_code_hides(script, output, key):
    assert failure_key(Step(tool="Bash", arguments={"command": script}, result=output)) == key


def test_a_target_of_format_1_matches_todays_key():
    assert current_key("Bash:pytest: pytest: command not found") == "Bash: pytest: not found"
    assert current_key("sql:SELECT: no such table: …") == "sql:SELECT: no such table: …"
