"""The mechanics of the learning benchmark, with a scripted model."""

import json
from types import SimpleNamespace

import httpx2
import pytest

from benchmarks.learning import report
from benchmarks.learning.agent import Attempt, attempt
from benchmarks.learning.environments import ENVIRONMENTS
from benchmarks.learning.environments.base import ROWS
from benchmarks.learning.model import Model


def scripted(calls):
    """A client whose model makes these calls, and then none."""
    functions = iter(SimpleNamespace(name=tool, arguments=json.dumps(arguments)) for tool, arguments in calls)

    def create(**_):
        made = [SimpleNamespace(id="1", function=function)] if (function := next(functions, None)) else []
        return SimpleNamespace(choices=[SimpleNamespace(message=SimpleNamespace(tool_calls=made))])

    return SimpleNamespace(chat=SimpleNamespace(completions=SimpleNamespace(create=create)))


@pytest.mark.parametrize("environment", ENVIRONMENTS.values())
def test_each_task_is_passed_by_its_solution_and_not_by_that_of_another_kind(environment):
    for split in ROWS:
        tasks = environment.tasks(split)
        for task, other in zip(tasks, tasks[1:] + tasks[:1], strict=True):
            assert attempt(scripted(task.solution), environment, task).is_first_try
            assert not attempt(scripted(other.solution), environment, task).passed


@pytest.mark.parametrize("environment", ENVIRONMENTS.values())
def test_no_two_tasks_share_a_wording_or_values(environment):
    for kind in environment.kinds:
        assert len(set(kind.wordings)) == len(set(kind.values)) == 8


def test_a_failed_call_or_a_warning_is_no_first_try():
    environment = next(iter(ENVIRONMENTS.values()))
    task = environment.tasks("train")[0]
    tried = attempt(scripted([("no_such_tool", {}), *task.solution]), environment, task)
    assert (tried.passed, tried.is_first_try, tried.failed_calls) == (True, False, 1)
    assert not Attempt(task, warnings=1, passed=True).is_first_try


def test_a_kept_reply_is_not_asked_for_again_and_still_counts(tmp_path, monkeypatch):
    replies = [httpx2.Response(200, json={"usage": {"total_tokens": 7}}, request=httpx2.Request("POST", "/"))]
    monkeypatch.setattr(httpx2, "post", lambda *_, **__: replies.pop())
    Model("unused", "model", tmp_path).complete({"messages": []})
    resumed = Model("unused", "model", tmp_path)
    resumed.complete({"messages": []})
    assert resumed.tokens == 7


def test_the_table_gives_wilson_intervals_and_the_gain():
    passes = {report.BASE: 2, report.RETRIEVAL: 5, "Lessonbook": 8}
    scores = [
        report.Score(name, "desk", [Attempt(None, passed=n < count) for n in range(10)], 0, 0)
        for name, count in passes.items()
    ]
    assert "| 8/10, 80% (49–94) | +60 | 3 / 0, p = 0.25 |" in report.tables(scores)
