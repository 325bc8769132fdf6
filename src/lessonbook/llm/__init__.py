"""Asks the configured language model for structured answers, within a daily token cap."""

from lessonbook.llm.client import DEFAULT_DAILY_TOKENS, Client, reflecting
from lessonbook.llm.questions import Failure, Question, Usage, at_most, with_items

__all__ = ["DEFAULT_DAILY_TOKENS", "Client", "Failure", "Question", "Usage", "at_most", "reflecting", "with_items"]
