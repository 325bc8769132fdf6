"""Validates the options of a book and the arguments of its methods."""

import re
from collections.abc import Sequence
from datetime import timedelta
from typing import Annotated, Any

from pydantic import Field, NonNegativeFloat, PositiveInt

from lessonbook import defaults
from lessonbook.errors import UsageError
from lessonbook.records import Moment, Record, Share, now

MAX_SCOPE_CHARS = 200


class Settings(Record):
    """The options of a book. `Lessonbook` documents each one."""

    llm: Any = None
    llm_url: str | None = None
    llm_context: PositiveInt | None = defaults.LLM_CONTEXT
    daily_tokens: Annotated[int, Field(ge=0)] | None = None
    judge: bool = False
    embedder: Any = None
    background: bool = True
    review: bool = False
    holdout: Share | None = None
    redact: Sequence[str | re.Pattern[str]] = ()
    reflection_interval: Annotated[timedelta, Field(gt=timedelta(0))] = defaults.REFLECTION_INTERVAL
    min_experiences: PositiveInt = defaults.MIN_EXPERIENCES
    learning_threshold: Share = defaults.LEARNING_THRESHOLD
    relevance_threshold: Share = defaults.RELEVANCE_THRESHOLD
    max_lessons: PositiveInt = defaults.MAX_LESSONS
    prompt_tokens: PositiveInt = defaults.PROMPT_TOKENS
    learning_rate: Share = defaults.LEARNING_RATE


class Retention(Record):
    older_than: Annotated[timedelta, Field(ge=timedelta(0))] | None = None
    max_megabytes: NonNegativeFloat | None = None


class MethodArguments(Record):
    """Validates arguments of a book's methods that would otherwise fail far from the call."""

    limit: Annotated[int, Field(le=2**62)] = 0
    offset: Annotated[int, Field(le=2**62)] = 0
    search: str = ""
    timeout: float | None = None
    to: Moment = Field(default_factory=now)


def checked_scope(scope: str) -> str:
    if not isinstance(scope, str) or not 0 < len(scope) <= MAX_SCOPE_CHARS or not scope.isprintable():
        raise UsageError(f"A scope must be printable text of 1 to {MAX_SCOPE_CHARS} characters.")
    return scope
