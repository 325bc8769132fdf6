"""Readers that turn the logs of agents and tracing tools into runs."""

from lessonbook.formats.claude_code import from_claude_code
from lessonbook.formats.core.fields import Fields
from lessonbook.formats.core.messages import from_messages
from lessonbook.formats.files import read_logs
from lessonbook.formats.otlp import from_otlp

__all__ = ["Fields", "from_claude_code", "from_messages", "from_otlp", "read_logs"]
