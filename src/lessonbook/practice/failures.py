"""What went wrong in an attempt, in words that may enter a prompt."""

from dataclasses import dataclass

from lessonbook.records import Experience, Step, as_text
from lessonbook.text.clipping import clip, on_one_line
from lessonbook.text.injection import looks_like_injection
from lessonbook.text.signatures import failure_key, headline, last_unrecovered_failure

MAX_QUOTE_CHARS = 240


@dataclass(frozen=True)
class AttemptFailure:
    key: str
    """The same for failures of one kind, whatever the task."""
    text: str
    """The error or the checker's note, or "" if there was neither."""
    step: Step | None = None

    @classmethod
    def of(cls, run: Experience) -> AttemptFailure:
        """Describes the last error that the run did not recover from, or else its last note, or else its exception."""
        if step := last_unrecovered_failure(run):
            return cls(failure_key(step) or "", _quotable(headline(step.error or "")), step)
        if run.notes:
            return cls(_message_key(run.notes[-1]), _quotable(run.notes[-1]))
        return cls(_message_key(run.error), _quotable(headline(run.error))) if run.error else cls("", "")


def calls(steps: list[Step]) -> str:
    return ", then ".join(f"{step.tool}({quoted_line(as_text(step.arguments))})" for step in steps)


def quoted_line(text: str, length: int = MAX_QUOTE_CHARS) -> str:
    return clip(on_one_line(text[: 10 * length]), length)


def _message_key(message: str) -> str:
    return failure_key(Step(tool="run", error=message)) or ""


def _quotable(text: str) -> str:
    return (
        "" if looks_like_injection(text[: 10 * MAX_QUOTE_CHARS]) else quoted_line(text).replace('"', "'").rstrip(".。")
    )
