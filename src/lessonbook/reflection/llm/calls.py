"""Makes the model calls of one reflection, and tracks their usage and failures."""

import threading
from collections.abc import Sequence
from typing import Any

from lessonbook.llm import Client, Failure, Question, Usage
from lessonbook.reflection.llm.budget import Budget

MAX_DROPPED = 50


class ModelCalls:
    """Sends questions to the model. On a dry run it only records them and estimates their cost."""

    def __init__(self, client: Client, *, dry_run: bool, stop: threading.Event) -> None:
        self.client, self.dry_run, self.stop = client, dry_run, stop
        self.usage = Usage()
        self.prompts: list[str] = []
        self.failures: set[str] = set()
        self.answered = False
        self.dropped: list[str] = []

    @property
    def budget(self) -> Budget:
        return Budget(self.client.context_tokens)

    @property
    def is_out_of_reach(self) -> bool:
        """Whether no prompt could get through: the reflection was stopped, or a cap or the provider forbids it."""
        return self.stop.is_set() or not self.failures.isdisjoint(("cap", "refused"))

    @property
    def is_halted(self) -> bool:
        """Whether to stop asking: no prompt could get through, or the model is down."""
        return self.is_out_of_reach or ("unavailable" in self.failures and not self.answered)

    def drop(self, what: str, why: str) -> None:
        """Notes that something which the model said is not kept."""
        if (line := f"{what}: {why}.") not in self.dropped and len(self.dropped) < MAX_DROPPED:
            self.dropped.append(line)

    def ask(self, questions: Sequence[Question[Any]]) -> list[Any]:
        """Returns for each question its answer, a Failure, or None on a dry run."""
        if self.dry_run:
            self.client.estimate(questions, self.usage)
            self.prompts += map(str, questions)
            return [None] * len(questions)
        answers = self.client.ask(questions, self.usage, self.stop)
        self.failures |= {answer.kind for answer in answers if isinstance(answer, Failure)}
        self.answered |= any(map(is_answer, answers))
        return answers


def is_answer(answer: object) -> bool:
    return answer is not None and not isinstance(answer, Failure)
