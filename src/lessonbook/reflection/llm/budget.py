"""How a model's context window is divided between a prompt and its reply."""

from typing import NamedTuple

MAX_PROMPT_TOKENS = 64_000
"""Models miss more in a longer prompt, and one failed call would cost too much."""
MAX_RUNS_SHOWN = 20
MIN_REPLY_TOKENS = 900
LARGE_CONTEXT_TOKENS = 16_000
_REPLY_TOKENS_PER_RUN = 350
_OVERHEAD_TOKENS = 1000
"""Tokens for our instructions, the schema, the headings and a reminder after a bad reply."""


class Budget(NamedTuple):
    context: int

    @property
    def runs(self) -> int:
        """The most runs that one prompt shows."""
        return max(3, min(self.context // 1600, MAX_RUNS_SHOWN))

    @property
    def reply(self) -> int:
        return max(MIN_REPLY_TOKENS, min(self.context // 8, self.runs * _REPLY_TOKENS_PER_RUN))

    @property
    def prompt(self) -> int:
        """The tokens that are left for the agent's instructions and the runs."""
        return min(self.context - self.reply, MAX_PROMPT_TOKENS) - _OVERHEAD_TOKENS

    @property
    def instructions(self) -> int:
        return min(int(0.3 * self.prompt), 8000)

    @property
    def is_large(self) -> bool:
        """Whether there is room to show stored lessons too. A small model would only repeat them."""
        return self.context >= LARGE_CONTEXT_TOKENS
