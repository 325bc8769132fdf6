import pytest

from lessonbook.practice.failures import AttemptFailure
from lessonbook.practice.hints import hints
from tests.worlds import failed, ok, run


def test_another_command_of_the_same_shell_is_no_recovery():
    install = failed("bash", "ERROR: No matching distribution found for foo", command="pip install foo")
    assert AttemptFailure.of(run("Set up", install, ok("bash", command="ls"))).step == install
    assert AttemptFailure.of(run("Set up", install, ok("bash", command="pip install bar"))).step is None


@pytest.mark.parametrize(
    "error",
    [
        "needs the id which find_user returns",
        "no such id (see find_user)",
        "find_user liefert die ID",
        "先用find_user查询",
    ],
)
def test_a_hint_names_the_tool_that_an_error_names_in_any_words(error):
    [hint] = hints([run("Mail a user", failed("send_mail", error, to="x"))], {"send_mail", "find_user"})
    assert hint.startswith("Your first call must be find_user")


def test_a_word_that_only_looks_like_a_tool_is_not_taken_for_one():
    [hint] = hints([run("Mail a user", failed("send_mail", "use reply_to for this", to="x"))], {"send_mail"})
    assert "first call" not in hint
