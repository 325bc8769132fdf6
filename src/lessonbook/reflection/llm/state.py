"""The state that is stored between a scope's sessions with the model."""

import time
from typing import Self

from pydantic import BaseModel, Field

from lessonbook.records import ReflectionType, digest
from lessonbook.store import Store
from lessonbook.store.spend import today

FOLLOW_UP_TOKENS = {"failures": 60_000, "notes": 60_000}
"""The tokens that a scope may spend in a day on runs beyond the first hundred, while no lesson goes live."""
MIN_BACKOFF_S = 30.0
MAX_BACKOFF_S = 1800.0
REVIEW_INTERVAL_S = 24 * 3600.0
_GROWTH = 1.1
_MAX_ERRORS = 500
_STATE = "reading"


class LlmState(BaseModel):
    failures: int = 0
    """The number of consecutive sessions in which the model failed."""
    retry_at: float = 0.0
    provider_ready_at: float = 0.0
    """The time before which the provider asked not to be called."""
    left_at_cap: int = 0
    """The tokens that were left, too few for a call, when the daily cap was reached."""
    day: str = ""
    tokens_left: dict[str, int] = Field(default_factory=dict)
    quiet_runs: int = 0
    """The failed runs that have been read today since one showed a new cause."""
    unedited: list[str] = Field(default_factory=list)
    """Ids of the lessons that have yet to be compared with the others."""
    unchecked: list[str] = Field(default_factory=list)
    """Ids of the lessons for which a check has yet to be asked for."""
    counted: list[str] = Field(default_factory=list)
    """Ids of the counted lessons that the model has seen."""
    errors: list[str] = Field(default_factory=list)
    """Digests of the recurring errors that it has read."""
    replayed: int = 0
    """The scope's number of changes when the checks were last replayed."""
    reviews: dict[ReflectionType, tuple[int, float]] = Field(default_factory=dict)
    """The scope's number of changes, and the time, at the last review of each type."""

    @classmethod
    def load(cls, store: Store, scope: str) -> Self:
        return cls.model_validate_json(store.scopes.state(scope, _STATE) or b"{}")

    def save(self, store: Store, scope: str) -> None:
        with store.write(scope) as conn:
            if store.scopes.change(scope):  # Otherwise the scope has been forgotten.
                store.scopes.save_state(conn, scope, _STATE, self.model_dump_json().encode())

    def back_off(self, failed: bool, provider_ready_at: float) -> None:
        retry_at = time.time() + min(MIN_BACKOFF_S * 2 ** min(self.failures, 20), MAX_BACKOFF_S) if failed else 0.0
        self.provider_ready_at = provider_ready_at if provider_ready_at > time.time() else 0.0
        self.retry_at = max(retry_at, self.provider_ready_at)
        self.failures = self.failures + 1 if failed else 0

    def for_today(self) -> Self:
        """Each day starts with a full allowance, and reads a fresh sample of the failed runs."""
        if self.day != today():
            self.day, self.tokens_left, self.quiet_runs = today(), dict(FOLLOW_UP_TOKENS), 0
        return self

    def note_progress(self, *, has_new_cause: bool, has_gone_live: bool) -> None:
        if has_new_cause:
            self.quiet_runs = 0
        if has_gone_live:
            self.tokens_left = dict(FOLLOW_UP_TOKENS)

    def add_lesson(self, id: str) -> None:
        for ids in (self.unedited, self.unchecked):
            ids += [] if id in ids else [id]

    def has_read(self, error: str) -> bool:
        return digest(error) in self.errors

    def mark_read(self, error: str) -> None:
        self.errors = [*self.errors[-_MAX_ERRORS:], digest(error)]

    def has_grown(self, change: int) -> bool:
        return change > self.replayed * _GROWTH or change > self.replayed + 500

    def is_review_due(self, type: ReflectionType, change: int) -> bool:
        """Whether the scope's changes have doubled since the last review, or a day has passed with any change."""
        reviewed, when = self.reviews.get(type, (0, 0.0))
        return change > reviewed and (change >= 2 * reviewed or time.time() - when > REVIEW_INTERVAL_S)
