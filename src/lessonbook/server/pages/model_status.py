"""What a scope's model has left to do, and why it is not doing it."""

import time
from datetime import UTC, datetime
from typing import NamedTuple

from lessonbook.backends import LocalBackend
from lessonbook.records import ReflectionResult
from lessonbook.reflection.details import ReflectionDetails
from lessonbook.reflection.llm.state import LlmState
from lessonbook.store.backlog import BacklogStore
from lessonbook.store.queries import Queries


class ModelStatus(NamedTuple):
    runs: int
    """The runs that wait to be read."""
    lessons: int
    """The lessons that wait to be compared with the others, or to get a check."""
    errors: list[str]
    """Those of its latest try, kept while there is work left."""
    retry_at: datetime | None
    is_at_cap: bool
    has_model: bool

    @property
    def is_behind(self) -> bool:
        return bool(self.errors or (self.has_model and (self.runs or self.lessons)))


def model_status(backend: LocalBackend, scope: str, latest: ReflectionResult | None) -> ModelStatus:
    store, client = backend.store, backend.client
    state = LlmState.load(store, scope)
    runs = BacklogStore(store).count_waiting(scope, unknown=backend.settings.judge)
    lessons = len({*state.unedited, *state.unchecked})
    # A reflection in between, which only counts, must not hide the error.
    tried = Queries(store).model_reflection(scope) if runs or lessons or state.failures else latest
    llm = ReflectionDetails.from_dict(tried.metadata).llm if tried else None
    errors = llm.errors if llm else ["Its last try failed."] * bool(state.failures)
    retry_at = datetime.fromtimestamp(state.retry_at, UTC) if state.retry_at > time.time() else None
    is_at_cap = bool(client and client.tokens_left() <= state.left_at_cap)
    return ModelStatus(runs, lessons, errors, retry_at, is_at_cap, client is not None)
