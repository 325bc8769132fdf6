"""The base class of all records, and the ids, times and digests that they hold."""

import hashlib
import os
from collections.abc import Mapping, Sequence
from datetime import UTC, datetime
from typing import TYPE_CHECKING, Annotated, Any, Self

from pydantic import AfterValidator, BaseModel, ConfigDict, Field, ValidationError
from pydantic_core import to_json

from lessonbook.errors import UsageError

MIN_GROUPS = 3
"""Independent groups that a lesson needs to go live, and that a value needs to be quoted."""


def now() -> datetime:
    return datetime.now(UTC)


def new_id() -> str:
    return os.urandom(8).hex()


def digest(content: str | bytes) -> str:
    data = content.encode(errors="replace") if isinstance(content, str) else content
    return hashlib.sha256(data).hexdigest()[:20]


def as_text(value: object) -> str:
    """Returns a string unchanged, None as "", and anything else as JSON."""
    if value is None or isinstance(value, str):
        return value or ""
    return to_json(value, fallback=str, bytes_mode="base64").decode()


def _in_utc(moment: datetime) -> datetime:
    try:
        return moment.astimezone(UTC)
    except OverflowError, OSError:
        raise ValueError("the time is out of range") from None


Share = Annotated[float, Field(ge=0, le=1)]
Moment = Annotated[datetime, AfterValidator(_in_utc)]


def usage_error(error: ValidationError) -> UsageError:
    return UsageError(describe_invalid_fields(error.errors()))


def describe_invalid_fields(errors: Sequence[Mapping[str, Any]]) -> str:
    """Words pydantic's errors. It names each wrong field but no value, since values may hold secrets."""
    problems = (f"{'.'.join(map(str, item['loc']))}: {item['msg'].lower()}" for item in errors[:10])
    return "; ".join(problem.removeprefix(": ") for problem in problems)


if TYPE_CHECKING:
    from pydantic._internal._model_construction import ModelMetaclass as _RecordType
else:

    class _RecordType(type(BaseModel)):
        """Converts the constructor's errors. A custom `__init__` would also run for every nested record."""

        def __call__(cls, /, *args, **fields):
            try:
                return super().__call__(*args, **fields)
            except ValidationError as error:
                raise usage_error(error) from None


class Record(BaseModel, metaclass=_RecordType):
    """A frozen pydantic model whose constructor raises `UsageError` for a bad value."""

    model_config = ConfigDict(frozen=True, extra="forbid", defer_build=True, coerce_numbers_to_str=True)

    @classmethod
    def from_dict(cls, fields: Mapping[Any, Any]) -> Self:
        """Like the constructor, for fields that come from a caller and may have any keys."""
        return cls(**{str(name): value for name, value in fields.items()})
