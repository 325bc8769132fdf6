"""The base of the JSON objects that routes take. An unknown key is an error, so a misspelled one loses nothing."""

from typing import Any

import orjson
from pydantic import ConfigDict, model_validator

from lessonbook.recording.serialize import plain_json
from lessonbook.records import Record


class Body(Record):
    model_config = ConfigDict(defer_build=False)  # FastAPI warns about a body that is built later.

    @model_validator(mode="before")
    @classmethod
    def _storable(cls, sent: Any) -> Any:
        """JavaScript cuts text inside an emoji, which leaves half a character that no database takes."""
        return orjson.loads(plain_json(sent))
