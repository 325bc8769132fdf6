"""Follows a transcript as it grows, since a check may ask what has happened so far."""

from collections.abc import Mapping
from contextlib import suppress
from pathlib import Path
from typing import Any

import orjson

from lessonbook.checks.progress import RunProgress
from lessonbook.formats.core.messages import step_outcome
from lessonbook.formats.core.transcripts import user_text
from lessonbook.records import Step, Turn


class History:
    """The finished calls and the user's messages of one conversation. It stays in memory, and reads each line once."""

    def __init__(self, transcript: Path, *, is_sub_agent: bool) -> None:
        self._steps: list[Step] = []
        self._turns: list[Turn] = []
        self._transcript, self._is_sub_agent = transcript, is_sub_agent
        self._offset = 0
        self._unanswered: dict[str, dict[str, Any]] = {}
        self._progress = RunProgress()

    @property
    def last_prompt(self) -> str:
        self._read_on()
        return self._turns[-1].text if self._turns else ""

    def firing(self, tool: str, arguments: Any, checks: Mapping[str, str]) -> list[str]:
        """Returns the keys of the checks that object to the call."""
        self._read_on()
        self._progress.catch_up([], self._steps, self._turns)
        return self._progress.firing(tool, arguments, checks)

    def _read_on(self) -> None:
        if not self._transcript.is_file():
            return
        with self._transcript.open("rb") as file:
            file.seek(self._offset)
            for text in file:
                if not text.endswith(b"\n"):
                    break
                self._offset += len(text)
                with suppress(ValueError, LookupError, TypeError, AttributeError):  # Bookkeeping, or a damaged line.
                    self._add(orjson.loads(text))

    def _add(self, line: dict[str, Any]) -> None:
        content = line["message"]["content"]
        if line.get("isSidechain") and not self._is_sub_agent:
            return
        if line["type"] == "user" and (text := user_text(content)):
            self._turns.append(Turn(role="user", text=text, after=len(self._steps)))
        for block in content if isinstance(content, list) else ():
            if block["type"] == "tool_use":
                self._unanswered[block["id"]] = block
            elif block["type"] == "tool_result" and (call := self._unanswered.pop(block["tool_use_id"], None)):
                outcome = step_outcome(block.get("content"), block.get("is_error") or None)
                self._steps.append(Step(tool=call["name"], arguments=call.get("input"), **outcome))
