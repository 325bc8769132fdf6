"""The parts of a hook's input that are used."""

from typing import Any

from pydantic import Field

from lessonbook.records import Record


class ToolCall(Record):
    tool_name: str = ""
    tool_input: Any = None
    tool_use_id: str = ""
    tool_response: Any = None


class Event(ToolCall):
    hook_event_name: str
    session_id: str
    transcript_path: str = ""
    agent_id: str = ""
    """Set if the event is a sub-agent's."""
    source: str = ""
    prompt: str = ""
    error: Any = None
    is_interrupt: bool = False
    tool_calls: list[ToolCall] = Field(default_factory=list)
    project: str = ""
    """The folder that the session was started in. The client adds this and `scope`."""
    scope: str = ""
    """The scope that the user chose. Without one, it is the project's."""
