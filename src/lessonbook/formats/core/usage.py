"""What one reply of a model cost, wherever a log keeps that."""

from collections.abc import Mapping
from typing import Any, NamedTuple

from lessonbook.formats.core.dialects import first
from lessonbook.formats.core.fields import dig, number, tokens_in

_USAGE = ("usage", "usage_metadata", "usageMetadata", "token_usage", "tokens", "metrics")
_MODELS = ("model", "model_name", "modelId", "model_version", "modelVersion")
_COSTS = ("cost", "cost_usd", "costUSD", "total_cost", "totalCost", "total_cost_usd")


class Usage(NamedTuple):
    model: str | None = None
    tokens: int | None = None
    cost: float | None = None


_NONE = Usage()
_IN_MESSAGE = frozenset({*_USAGE, *_MODELS, *_COSTS, "response_metadata", "extra"})


def usage_in(*holders: Any) -> Usage:
    """Reads messages, responses or records that describe one reply. For each fact, the first that has it decides."""
    model = tokens = cost = None
    for holder in holders:
        if isinstance(holder, dict):
            counts = first(holder, _USAGE)
            model = model or model_name(first(holder, _MODELS))
            tokens = tokens or (counts and tokens_in(counts))
            cost = (
                cost or dollars(first(holder, _COSTS)) or (isinstance(counts, dict) and dollars(first(counts, _COSTS)))
            )
    return Usage(model, tokens or None, cost or None)


def message_usage(message: Mapping[str, Any]) -> Usage:
    if _IN_MESSAGE.isdisjoint(message):
        return _NONE
    extra = message.get("extra")
    return usage_in(message, message.get("response_metadata"), extra, dig(extra, "response"))


def model_name(value: object) -> str | None:
    """A name in angle brackets marks a message that the program wrote itself."""
    return value if isinstance(value, str) and value and not value.startswith("<") else None


def dollars(value: object) -> float | None:
    amount = number(value.get("total") if isinstance(value, dict) else value)
    return amount if amount and 0 < amount < 1e9 else None
