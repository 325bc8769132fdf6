"""Sends what was read from logs to the server in batches, with the result that one local import would have."""

from collections.abc import Callable, Iterable
from typing import Any

import orjson

from lessonbook.backends.http.connection import TooLargeError
from lessonbook.growth import RunOutline
from lessonbook.recording.batches import import_in_batches, sum_results
from lessonbook.recording.serialize import plain_json
from lessonbook.records import Experience, ImportResult, Outcome, Skipped
from lessonbook.store import SerializedRun
from lessonbook.store.runs import alias
from lessonbook.text.redaction import Redactor


def run_json(serialized: SerializedRun, id: str | None = None) -> bytes:
    head = orjson.dumps({"id": id or serialized.run.id, "timestamp": serialized.run.timestamp})
    return b"%b,%b" % (head[:-1], serialized.body[1:])


def outcome_json(outcome: Outcome, redactor: Redactor) -> bytes:
    return plain_json(dict(outcome) | {"note": outcome.note and redactor.text(outcome.note)})


class Upload:
    """One import through the server. A batch that is too large is split in half and sent again."""

    def __init__(self, post: Callable[[bytes], Any], redactor: Redactor) -> None:
        self._post = post
        self._redactor = redactor
        self._fingerprints: dict[int, str] = {}

    def send(self, items: Iterable[Experience | Outcome | Skipped]) -> ImportResult:
        return import_in_batches(
            items,
            self._redactor,
            add_runs=lambda runs: self._send(b"runs", list(map(self._with_distinct_id, runs))),
            add_outcomes=lambda some: self._send(b"outcomes", [outcome_json(one, self._redactor) for one in some]),
        )

    def _with_distinct_id(self, serialized: SerializedRun) -> bytes:
        """Gives an alias to a second attempt with the same id and calls. The server would take it for an update."""
        id, fingerprint = serialized.run.id, serialized.fingerprint
        attempt = hash((id, RunOutline.of(serialized.run, with_replies=False)))
        is_first = self._fingerprints.setdefault(attempt, fingerprint) == fingerprint
        return run_json(serialized, id if is_first else alias(id, fingerprint[:8]))

    def _send(self, kind: bytes, batch: list[bytes]) -> ImportResult:
        try:
            return ImportResult(**self._post(b'{"%b":[%b]}' % (kind, b",".join(batch))))
        except TooLargeError as error:
            if len(batch) == 1:
                return ImportResult(skipped=[Skipped(file=f"run {orjson.loads(batch[0])['id']}", reason=str(error))])
            half = len(batch) // 2
            return sum_results([self._send(kind, batch[:half]), self._send(kind, batch[half:])])
