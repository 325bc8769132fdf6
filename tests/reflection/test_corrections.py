"""What a developer corrects in several sessions becomes a lesson for them to approve."""

import pytest

from lessonbook.records import Turn
from lessonbook.text.directives import as_directive, directives
from tests.worlds import ok, prompt_for, run

SAID = [
    "No, never commit straight to main.",
    "Don't commit to main! Make a branch.",
    "I told you not to commit on main",
]
COMMIT = ok("Bash", command="git commit -m x")


def corrected(number, text, step=COMMIT, **fields):
    return run(f"Task {number}", step, turns=[Turn(role="user", text=text, after=1)], **fields)


def learned(book, runs):
    book.add_experiences(runs)
    book.reflect()
    return book.lessons()


def test_a_correction_in_three_sessions_waits_for_approval(book):
    assert learned(book, [corrected(n, text, user="wren") for n, text in enumerate(SAID[:2])]) == []
    [point] = learned(book, [corrected(2, SAID[2], user="wren")])
    assert (point.lesson, point.status) == ("Never commit straight to main.", "pending")
    assert point.id in [one.id for one in book.reflect().learning_points]
    assert prompt_for(book, "Add a page") == ""
    book.approve(point.id)
    assert point.lesson in prompt_for(book, "Add a page")


def test_a_rejected_one_does_not_come_back_in_other_words(book):
    [point] = learned(book, [corrected(n, text) for n, text in enumerate(SAID)])
    book.retire(point.id)
    points = learned(book, [corrected(n, "Please do not commit directly to main") for n in range(3, 9)])
    assert [one.status for one in points if one.status != "retired"] == []


def test_a_later_prompt_of_a_session_is_a_correction_and_its_first_is_not(book):
    def session(number):
        prompts = "Fix it. Do not edit the tests.", "use pnpm, not npm"
        return [run(prompt, COMMIT, group=f"session {number}") for prompt in prompts]

    assert [one.lesson for one in learned(book, [one for n in range(3) for one in session(n)])] == [
        "Use pnpm, not npm."
    ]


@pytest.mark.parametrize(
    "fields", [{"step": ok("cancel")}, {"context": {"delegated": True}}, {"group": "one session"}], ids=str
)
def test_customers_other_agents_and_one_session_give_none(book, fields):
    assert learned(book, [corrected(n, SAID[0], **fields) for n in range(5)]) == []


@pytest.mark.parametrize(
    "text", ["Don't do that.", "Never mind the logs", "Don't push it yet", "Why do we never run mypy?", "Thanks, go on"]
)
def test_other_remarks_are_no_directives(text):
    assert list(directives(text)) == []


@pytest.mark.parametrize(
    ("one", "other", "agree"),
    [
        ("Use pnpm instead of npm", "Don't use npm, use pnpm", True),
        ("Use pnpm instead of npm", "Use npm instead of pnpm", False),
        ("Always run the linter", "Don't forget to run the linter", True),
        ("Always run the linter", "Never run the linter", False),
        ("Never commit to main", "Never commit secrets", False),
        ("不要直接提交到主分支", "别再提交到主分支", True),
    ],
)
def test_directives_agree_by_what_they_want_and_rule_out(one, other, agree):
    assert as_directive(one).agrees_with(as_directive(other)) == agree
