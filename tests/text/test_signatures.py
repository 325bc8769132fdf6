import pytest
from hypothesis import given
from hypothesis import strategies as st

from lessonbook import Step
from lessonbook.text.injection import strip_lessons
from lessonbook.text.signatures import LONGEST, action, failure_key, signature


@pytest.mark.parametrize(
    ("tool", "arguments", "expected"),
    [
        ("sql", {"query": "  select 1"}, "sql:SELECT"),
        ("run_sql", "-- count\nWITH a AS (SELECT 1) SELECT 2", "run_sql:SELECT"),
        ("sql", {"query": "select name from sqlite_master"}, "sql:SELECT FROM sqlite_master"),
        ("search", {"query": "show me flights"}, "search"),
        ("Bash", {"description": "x", "command": "cd /app && FOO=1 /usr/bin/pytest -q"}, "Bash:pytest"),
        ("shell", {"command": ["bash", "-lc", "git push origin"]}, "shell:git push"),
        ("refund", {"order": 1}, "refund"),
        ("refund", None, "refund"),
    ],
)
def test_action(tool, arguments, expected):
    assert action(Step(tool=tool, arguments=arguments)) == expected


@pytest.mark.parametrize(
    ("error", "expected"),
    [
        ("Error: Table 'shop.users' doesn't exist", "Table … doesn't exist"),
        ("total is 305.5, but paid $255", "total is …, but paid …"),
        ("no mail for a.b@mail.test at /var/mail/ab", "no mail for … at …"),
        ("no user named wren", "no user named …"),
        ("the card of Ada Vorn has expired", "the card of … has expired"),
        ("HTTP 404 for item_77", "HTTP 404 for …"),
        ("用户余额不足", "用户余额不足"),
        ("订单A123不存在", "订单…不存在"),
        ("Traceback (most recent call last):\n  File \"a.py\", line 1\nKeyError: 'x'", "KeyError: …"),
        ("Exit code 2\nbash: line 1: jq: command not found", "jq: command not found"),
    ],
)
def test_signature(error, expected):
    assert signature(Step(tool="t", arguments={"user": "wren"}, error=error)) == expected


def test_a_search_fails_only_if_it_complains():
    def key(error):
        return failure_key(Step(tool="bash", arguments={"command": "grep -c x a.txt"}, error=error))

    assert key("") is key("0") is None
    assert key("grep: a.txt: No such file or directory") == "bash: grep: …: No such file or directory"


@given(st.text(), st.text())
def test_any_error_has_a_short_signature(error, argument):
    step = Step(tool="bash", arguments={"command": argument}, error=error)
    assert len(signature(step)) <= LONGEST
    assert action(step).startswith("bash")


def test_echoed_blocks_are_removed_and_other_text_is_not():
    assert strip_lessons("a <lessonbook>x</lessonbook>b<lessonbook>y</lessonbook>") == "a b"
    assert strip_lessons("what is <lessonbook> for?") == "what is <lessonbook> for?"
