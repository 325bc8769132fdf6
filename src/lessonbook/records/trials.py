"""The record of what a trial drew for a run."""

from typing import Literal

from pydantic import Field

from lessonbook.records.base import Record, Share

Delivery = Literal["prompt", "check", "hint"]


class Exposure(Record):
    """A lesson version that was eligible for a run, its chance of being shown, and whether it was.

    Attributes:
        moment: When it became eligible: for the prompt, when its check fired, or as a hint after a failed call.
        blank: The chance that the run was drawn to see no unpinned lesson at all. `probability` allows for it.
        unit: A digest of what was drawn for: the run, or its group or conversation.
    """

    lesson: str
    version: int
    probability: Share
    shown: bool
    moment: Delivery = "prompt"
    blank: float = Field(0.0, ge=0, lt=1, repr=False)
    unit: str | None = Field(None, pattern="^[0-9a-f]{1,64}$", repr=False)
