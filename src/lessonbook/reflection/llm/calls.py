"""Makes the model calls of one reflection, and tracks their usage and failures."""

import threading
from collections.abc import Sequence
from typing import Any

from lessonbook.llm import Client, Failure, Question, Usage


class ModelCalls:
    """Sends questions to the model. On a dry run it only records them and estimates their cost."""

    def __init__(self, client: Client, *, dry_run: bool, stop: threading.Event) -> None:
        self.client, self.dry_run, self.stop = client, dry_run, stop
        self.usage = Usage()
        self.prompts: list[str] = []
        self.failures: set[str] = set()
        self.answered = False

    @property
    def is_halted(self) -> bool:
        """Whether to stop asking: the reflection was stopped, the daily cap is reached, or the model is down."""
        is_down = "unavailable" in self.failures and not self.answered
        return self.stop.is_set() or "cap" in self.failures or is_down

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
