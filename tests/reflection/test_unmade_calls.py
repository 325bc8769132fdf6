"""A refusal, a pause and a cancellation are no failures of a tool."""

from pathlib import Path

import pytest

from tests.worlds import failed, learn, ok, run

CASES = Path(__file__).parent / "cases"
DECLINED = [
    "The user doesn't want to proceed with this tool use. The tool use was rejected.",
    "The user doesn't want to take this action right now. STOP what you are doing.",
    "<tool_use_error>Permission to use Bash with command git push --force has been denied.</tool_use_error>",
    "Claude requested permissions to write to /srv/app.py, but you haven't granted it yet.",
    "This command requires approval",
    "[Request interrupted by user for tool use]",
    "exec command rejected by user",
    "aborted by user after 3.2s",
    "[Operation Cancelled] Reason: User did not allow tool call",
    "Action has been rejected by the user! Waiting for further user input.",
    "Tool execution was not approved.",
    "The tool call was denied.",
    "User rejected the tool call for `push` with reason: not today",
    "The operator declined this action",
    "用户拒绝了该操作",
]
PUT_OFF = [
    "GraphInterrupt((Interrupt(value='Approve?', id='ab12'),))",
    "langgraph.errors.GraphInterrupt: (Interrupt(value='Approve?'),)",
    "ApprovalRequired",
    "CancelledError",
    "<tool_use_error>Sibling tool call errored</tool_use_error>",
    "<tool_use_error>Cancelled: parallel tool call Bash(make) errored</tool_use_error>",
    "This tool call requires confirmation, please approve or reject.",
]
REAL = [
    "Permission denied",
    "bash: ./run.sh: Permission denied",
    "The order was cancelled by the user",
    "Payment was declined by the user's bank",
    "Operation declined by the user's bank",
    "User denied: no such account",
    "A refund over 500 requires approval",
    "User not allowed to call refunds.create: missing scope",
    "Operation denied by user policy",
    "ApprovalRequired: refunds over 500 need a manager's approval id",
    "Operation requires approval",
    "Rejected by approver: receipt missing",
]


@pytest.mark.parametrize("error", DECLINED + PUT_OFF)
def test_a_call_that_was_not_made_is_no_step_and_teaches_nothing(book, error):
    learn(book, [run(f"Publish fix {n}", failed("push", error, fix=n), ok("push", fix=n)) for n in range(5)])
    stored = next(book.experiences())
    assert [step.error for step in stored.steps] == [None]
    assert [(turn.role, error in turn.text, turn.after) for turn in stored.turns] == [("user", True, 0)] * (
        error in DECLINED
    )
    assert book.lessons() == []


@pytest.mark.parametrize("error", REAL)
def test_a_tools_own_refusal_is_a_failure(book, error):
    book.add_experiences([run("Publish it", failed("push", error))])
    assert [step.error for step in next(book.experiences()).steps] == [error]


@pytest.mark.parametrize(
    "result", ["Call cancelled by user", "User declined call recording", "Edit rejected by user.", "# GraphInterrupt"]
)
def test_a_result_that_tells_of_a_refusal_is_a_result(book, result):
    book.add_experiences([run("Look it up", ok("look_up", result))])
    assert [step.result for step in next(book.experiences()).steps] == [result]


@pytest.mark.parametrize("name", ["cc-declined-retry.jsonl", "otlp-interrupt.json", "langsmith-interrupt.jsonl"])
def test_logs_of_refusals_and_pauses_have_no_error_and_give_no_lesson(book, name):
    assert book.import_logs(CASES / name).imported
    book.reflect()
    assert not any(step.error is not None for one in book.experiences() for step in one.steps)
    assert book.lessons() == []


def test_a_run_that_pauses_has_not_failed(book):
    class GraphInterrupt(Exception):
        pass

    with pytest.raises(GraphInterrupt), book.run("Publish it", id="paused"):
        raise GraphInterrupt("Approve?")
    assert (book.experience("paused").success, book.experience("paused").error) == (None, None)
