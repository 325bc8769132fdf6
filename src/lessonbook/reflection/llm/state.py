"""The state that is stored between a scope's sessions with the model."""

import time
from typing import Self

from pydantic import BaseModel, Field

from lessonbook.records import ReflectionType
from lessonbook.store import Store
from lessonbook.store.spend import today

FOLLOW_UP_TOKENS = {"failures": 16_000, "notes": 48_000}
"""The tokens that a scope may spend in a day on clusters that have been read before."""
MIN_BACKOFF_S = 30.0
MAX_BACKOFF_S = 1800.0
REVIEW_INTERVAL_S = 24 * 3600.0
_STATE = "reading"


class LlmState(BaseModel):
    failures: int = 0
    """The number of consecutive sessions in which the model failed."""
    retry_at: float = 0.0
    left_at_cap: int = 0
    """The tokens that were left, too few for a call, when the daily cap was reached."""
    day: str = ""
    tokens_left: dict[str, int] = Field(default_factory=dict)
    unedited: list[str] = Field(default_factory=list)
    """Ids of the lessons that have yet to be compared with the others."""
    reviews: dict[ReflectionType, tuple[int, float]] = Field(default_factory=dict)
    """The scope's number of changes, and the time, at the last review of each type."""

    @classmethod
    def load(cls, store: Store, scope: str) -> Self:
        return cls.model_validate_json(store.scopes.state(scope, _STATE) or b"{}")

    def save(self, store: Store, scope: str) -> None:
        with store.write(scope) as conn:
            if store.scopes.change(scope):  # Otherwise the scope has been forgotten.
                store.scopes.save_state(conn, scope, _STATE, self.model_dump_json().encode())

    def back_off(self, failed: bool) -> None:
        self.retry_at = time.time() + min(MIN_BACKOFF_S * 2 ** min(self.failures, 20), MAX_BACKOFF_S) if failed else 0.0
        self.failures = self.failures + 1 if failed else 0

    def allowance(self) -> dict[str, int]:
        """Returns the tokens left today for follow-ups. The caller subtracts what it spends from this dict."""
        if self.day != today():
            self.day, self.tokens_left = today(), dict(FOLLOW_UP_TOKENS)
        return self.tokens_left

    def is_review_due(self, type: ReflectionType, change: int) -> bool:
        """Whether the scope's changes have doubled since the last review, or a day has passed with any change."""
        reviewed, when = self.reviews.get(type, (0, 0.0))
        return change > reviewed and (change >= 2 * reviewed or time.time() - when > REVIEW_INTERVAL_S)
