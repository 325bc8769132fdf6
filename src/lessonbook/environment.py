"""What Lessonbook reads from environment variables. The hook imports this, so it needs only the standard library."""

import os
from pathlib import Path

from lessonbook.defaults import DEFAULT_DB
from lessonbook.errors import UsageError

_FLAGS = dict.fromkeys(("1", "true", "t", "yes", "y", "on"), True) | dict.fromkeys(
    ("", "0", "false", "f", "no", "n", "off"), False
)


def variable(name: str) -> str | None:
    """The value of `LESSONBOOK_<name>`, or None if it is unset or empty."""
    return os.environ.get(f"LESSONBOOK_{name}") or None


def flag(name: str) -> bool:
    """Returns whether `LESSONBOOK_<name>` is on. An unknown word raises, since it may have been meant as "on"."""
    value = (variable(name) or "").strip().lower()
    if value not in _FLAGS:
        raise UsageError(f"LESSONBOOK_{name} is {value!r}. Set it to 1 or yes, or to 0 or no.")
    return _FLAGS[value]


def redaction_patterns() -> list[str]:
    return list(filter(None, (variable("REDACT") or "").splitlines()))


def state_folder() -> Path:
    """Returns the folder where outboxes and the hook's helper processes keep their files."""
    return Path(os.environ.get("XDG_STATE_HOME") or Path.home() / ".local" / "state").absolute() / "lessonbook"


def shared_book() -> Path:
    """Returns the path of the book that a user's coding projects share."""
    folder = Path(os.environ.get("XDG_DATA_HOME") or Path.home() / ".local" / "share").absolute()
    return folder / "lessonbook" / DEFAULT_DB


def is_server_url(location: str) -> bool:
    return location.startswith(("http://", "https://"))


def absolute_location(location: str) -> str:
    """Returns a URL as it is, and a file's path made absolute."""
    path = location.removeprefix("sqlite:///")
    return location if "://" in path else str(Path(path).expanduser().absolute())
