import json

import pytest
from hypothesis import given
from hypothesis import strategies as st

from lessonbook.text.tool_errors import error_in, message_in


@pytest.mark.parametrize(
    "text",
    [
        "Error: order not found",
        "error: pathspec 'x' did not match",
        "Error executing query: no such table",
        "ERROR 1146 (42S02): no such table",
        "SQL Error: no such column",
        "Traceback (most recent call last):\n  File \"a.py\"\nKeyError: 'a'",
        "requests.exceptions.ConnectionError: refused",
        "fatal: not a git repository",
        "An error occurred while running the tool. Please try again.",
        "Exit code 2\nls: no such file",
        "Chunk ID: 1f\nWall time: 0.1 seconds\nProcess exited with code 1\nOutput:\nno",
        "ls: no such file\n[The command completed with exit code 2.]",
        "not logged in\nexit code: 1",
        "Command exited with code 1\nnot logged in",
        "ERROR not logged in",
        "401 Unauthorized",
        "404 Client Error: Not Found for url: /a",
        "错误：订单不存在",
        "调用失败: 超时",
    ],
)
def test_a_marked_text_is_its_own_message(text):
    assert error_in(text) == error_in(json.dumps(text)) == text


@pytest.mark.parametrize(
    ("result", "message"),
    [
        ({"error": "no stock"}, "no stock"),
        ({"error": {"code": 404, "message": "no stock"}}, "no stock"),
        ({"error": {"code": 404}}, '{"code":404}'),
        ({"error": True, "message": "no stock"}, "no stock"),
        ({"errors": [{"message": "no stock"}], "data": None}, "no stock"),
        ({"Error": {"Code": "Gone", "Message": "no stock"}}, "no stock"),
        ({"code": 401, "msg": "no stock", "request_id": "r"}, "no stock"),
        ({"errcode": 40001, "errmsg": "no stock"}, "no stock"),
        ({"ok": False}, ""),
        ({"success": False, "reason": "no stock"}, "no stock"),
        ({"status": "error", "detail": "no stock"}, "no stock"),
        ({"status_code": 503, "message": "busy"}, "busy"),
        ({"isError": True, "content": [{"type": "text", "text": "no stock"}]}, "no stock"),
        ({"isError": False, "content": [{"type": "text", "text": "Error: no stock"}]}, "Error: no stock"),
        ({"exit_code": 1, "stdout": "", "stderr": "denied"}, "denied"),
        ({"output": "denied", "metadata": {"exit_code": 126}}, "denied"),
        ({"错误": "库存不足"}, "库存不足"),
    ],
)
def test_a_marked_object_gives_its_message_also_from_json(result, message):
    assert error_in(result) == message
    assert error_in(json.dumps(result)) == error_in(repr(result)) == message


@pytest.mark.parametrize(
    "result",
    [
        None,
        0,
        "",
        "Errors: 0",
        "Failed: 0, Passed: 12",
        "Error: None",
        "Error handling in Python\n=====",
        "Error rates fell by 3%",
        "error.log\nmain.py",
        "def f():\n    raise ValueError('Error: no')",
        "[('error',)]",
        "Exit code: 0\nOutput:\nError: inside a log",
        "ERROR CODES\n1 no stock",
        "ERROR count: 0",
        "ERROR disk is full\nINFO retrying",
        "410 Gone With The Wind",
        "500 rows",
        "built\nexit code: 0",
        "grep ends with exit code 1",
        '"Error: no" is what it prints',
        "{'error': None}",
        {"code": 415, "city": "San Francisco"},
        {"code": 200, "msg": "fine"},
        {"errcode": 0, "errmsg": "ok"},
        {"device_id": 7, "error_code": 12},
        "错误：0",
        "错误处理指南",
        '{"error": null, "rows": 3}',
        {"error": "", "errors": []},
        {"error": 0.03},
        {"error": {"code": 0, "message": "fine"}},
        {"ok": True, "error": "a warning"},
        {"payment_id": "p1", "status": "failed"},
        {"rows": [{"error": "stored text"}]},
        [{"error": "a row"}, {"error": "another"}],
        {"exit_code": 0, "stderr": "warning"},
    ],
)
def test_a_good_result_raises_no_alarm(result):
    assert error_in(result) is None


def test_a_failure_without_error_fields_keeps_its_text():
    assert message_in("awk: syntax trouble") == "awk: syntax trouble"
    assert message_in("<tool_use_error>Read the file first</tool_use_error>") == "Read the file first"


def test_a_result_that_holds_itself_ends():
    result = {"isError": True}
    result["content"] = [result]
    assert error_in(result) == ""


KEYS = st.sampled_from(["error", "errors", "ok", "status", "content", "isError", "code", "text", "type", "metadata", 1])
SCALARS = st.none() | st.booleans() | st.integers() | st.floats() | st.text() | st.binary()


@given(st.recursive(SCALARS, lambda inner: st.lists(inner, max_size=3) | st.dictionaries(KEYS, inner, max_size=4)))
def test_any_result_gives_a_message_or_none(result):
    assert isinstance(error_in(result), str | None)
