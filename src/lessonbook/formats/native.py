"""Lessonbook's own runs, as `Experience.model_dump(mode="json")` writes them."""

from collections.abc import Iterable

from lessonbook.formats.core.documents import Entry
from lessonbook.formats.core.fields import RawRecord, tokens_in
from lessonbook.formats.core.reader import LogItem, Reader
from lessonbook.records import Experience


class Native(Reader):
    def accepts(self, record: RawRecord) -> bool:
        return {"id", "steps", "turns", "origin"} <= record.raw.keys() and isinstance(record.raw["steps"], list)

    def read(self, record: RawRecord, entry: Entry) -> Iterable[LogItem]:
        known = {name: value for name, value in record.raw.items() if name in Experience.model_fields}
        if known.get("tokens"):
            known["tokens"] = tokens_in(known["tokens"]) or None  # An absurd count would overflow the book's sums.
        return [Experience.model_validate(known | {"origin": "imported"})]
