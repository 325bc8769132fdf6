"""Detects whether one run is a later state of another. Logs, traces and transcripts all repeat a run as it grows."""

import json
from array import array
from typing import NamedTuple, Self

from lessonbook.records import Experience

_encode = json.JSONEncoder(sort_keys=True, default=str).encode


class RunOutline(NamedTuple):
    """A hash of each thing that happened in a run, in order. Outlines are comparable only within one process."""

    calls: bytes
    """The task, then each tool call without its result."""
    turns: bytes

    @classmethod
    def of(cls, run: Experience, *, with_replies: bool = True) -> Self:
        """Outlines a run. Pass `with_replies=False` if ids match already, since a log may have cut a reply short."""
        calls = [hash(run.task), *(hash((step.tool, _encode(step.arguments))) for step in run.steps)]
        turns = [hash(turn.text) for turn in run.turns if with_replies or turn.role == "user"]
        return cls(array("q", calls).tobytes(), array("q", turns).tobytes())

    def continues(self, earlier: RunOutline) -> bool:
        """Returns whether this run begins with all of the earlier one, or equals it."""
        return self.calls.startswith(earlier.calls) and self.turns.startswith(earlier.turns)

    def extends(self, earlier: RunOutline) -> bool:
        """Returns whether this run begins with all of the earlier one, and adds a call or a turn."""
        return self != earlier and self.continues(earlier)
