"""Lessonbook as a method of the benchmark, through its public interface and with its default settings."""

import sys
from collections.abc import Sequence

from benchmarks.learning.agent import attempt
from benchmarks.learning.baselines import ATTEMPTS, Help
from benchmarks.learning.environments.base import Environment, Task
from benchmarks.learning.model import Model
from lessonbook import Example, Lessonbook, Run


def agent_for(model: Model, environment: type[Environment], tasks: Sequence[Task], book: Lessonbook):
    by_text = {task.text: task for task in tasks}

    def agent(run: Run) -> None:
        tried = attempt(model, environment, by_text[run.task], run.prompt.strip(), run.examples)
        for step in tried.steps:
            run.step(step.tool, step.arguments, step.result, step.error)
        run.finish(success=tried.passed)
        if tried.note:
            book.feedback(run.id, note=tried.note)

    return agent


def lessonbook(model: Model, environment: type[Environment], tasks: Sequence[Task], with_llm: bool) -> Help:
    with model.served() as url:
        llm = {"llm": model.name, "llm_url": url} if with_llm else {}
        # Withholding would measure the trial's cost, and background work would make the result depend on timing.
        book = Lessonbook(":memory:", holdout=0, background=False, **llm)
        result = book.practice(agent_for(model, environment, tasks, book), [t.text for t in tasks], attempts=ATTEMPTS)
    for error in result.llm_errors:
        print(error, file=sys.stderr)

    def assignment(text: str) -> tuple[str, list[Example]]:
        run = book.run(text)
        return run.prompt.strip(), run.examples

    return assignment
