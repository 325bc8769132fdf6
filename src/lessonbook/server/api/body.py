"""The base class of request bodies. An unknown key is an error, so a misspelled one is not silently dropped."""

from typing import Any

import orjson
from pydantic import ConfigDict, model_validator

from lessonbook.recording.serialize import plain_json
from lessonbook.records import Record


class Body(Record):
    model_config = ConfigDict(defer_build=False)  # FastAPI warns about a body that is built later.

    @model_validator(mode="before")
    @classmethod
    def _replace_surrogates(cls, sent: Any) -> Any:
        """Replaces lone surrogates, which JavaScript leaves when it cuts an emoji and which no database takes."""
        return orjson.loads(plain_json(sent))
