"""The methods that are compared. Each runs the agent with what it has learned so far, and learns from that run."""

import json
import subprocess
import tempfile
from pathlib import Path

from openai import OpenAI

from benchmarks import peers
from benchmarks.learning.agent import Attempt, as_turns, attempt
from benchmarks.learning.environments.base import ROWS, Environment, Task
from benchmarks.learning.model import Model, embed
from lessonbook import Lessonbook
from lessonbook.adapters.openai import with_lessons
from lessonbook.records import digest


class NoMemory:
    def __init__(self, model: Model, client: OpenAI, environment: type[Environment]) -> None:
        self.model, self.client, self.environment = model, client, environment

    def train(self, tasks: list[Task]) -> None:
        pass

    def run(self, task: Task) -> Attempt:
        return attempt(self.client, self.environment, task)


class Retrieval(NoMemory):
    """Keeps every run that passed, without its failed calls, and shows the nearest as earlier turns."""

    def train(self, tasks: list[Task]) -> None:
        self._passed: list[Attempt] = []
        for task in tasks:
            if (tried := self.run(task)).passed:
                self._passed.append(tried)

    def run(self, task: Task) -> Attempt:
        if not self._passed:
            return super().run(task)
        vectors = embed([task.text, *(tried.task.text for tried in self._passed)])
        nearest = self._passed[(vectors[1:] @ vectors[0]).argmax()]
        turns = as_turns(f"(Example) {nearest.task.text}", [step for step in nearest.steps if step.error is None])
        return attempt(self.client, self.environment, task, earlier=turns)


class LangMem(NoMemory):
    """The real package's memory manager reads each run and its outcome, and its store gives the top three memories."""

    def train(self, tasks: list[Task]) -> None:
        queries = [task.text for split in ROWS for task in self.environment.tasks(split)]
        self._state = {"memory": {}, "advice": dict.fromkeys(queries, "")}
        for task in tasks:
            tried = self.run(task)
            outcome = {"role": "user", "content": "That was right." if tried.passed else "That was wrong."}
            messages = [*as_turns(task.text, tried.steps), outcome]
            self._state = self._learn({"memory": self._state["memory"], "messages": messages, "queries": queries})
            self.model.tokens += self._state["tokens"]

    def run(self, task: Task) -> Attempt:
        return attempt(self.client, self.environment, task, advice=self._state["advice"][task.text])

    def _learn(self, job):
        # It puts random ids into its prompts, so the whole result is kept rather than each reply.
        kept = self.model.cache / f"langmem-{digest(json.dumps([self.model.name, job]))}.json"
        if not kept.exists():
            counter = Model(self.model.url, self.model.name, self.model.cache)
            with counter.served() as url, tempfile.TemporaryDirectory() as folder:
                file = Path(folder, "job.json")
                file.write_text(json.dumps(job))
                command = [peers.python("langmem"), "-P", Path(__file__).with_name("langmem_worker.py"), url, file]
                subprocess.run(command, cwd=folder, env=peers.variables(), check=True)
                kept.write_text(json.dumps(json.loads(file.read_text()) | {"tokens": counter.tokens}))
        return json.loads(kept.read_text())


class Ours(NoMemory):
    """Lessonbook through its adapter, with default settings and so with no LLM of its own."""

    def train(self, tasks: list[Task]) -> None:
        # In the background, a reflection would make the result depend on timing. It is called as often as it would run.
        self.book = Lessonbook(":memory:", background=False)
        self.client = with_lessons(self.client, self.book)
        for number, task in enumerate(tasks, 1):
            self.run(task)
            if number % 10 == 0 or number == len(tasks):
                self.book.reflect()

    def run(self, task: Task) -> Attempt:
        # The group only fixes the trial's draws, so that the benchmark can be repeated. Each task has its own.
        with self.book.run(task.text, group=digest(task.text)) as run:
            tried = attempt(self.client, self.environment, task, run=run)
            run.finish(success=tried.passed)
        assert not self.book.faults
        return tried
