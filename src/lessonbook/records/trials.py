"""The record of what a trial drew for a run."""

from lessonbook.records.base import Record, Share


class Exposure(Record):
    """A lesson version that was eligible for a run, its chance of being shown, and whether it was."""

    lesson: str
    version: int
    probability: Share
    shown: bool
