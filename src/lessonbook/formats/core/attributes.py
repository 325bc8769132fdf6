"""The attributes by which OpenTelemetry's conventions describe a span. Langfuse keeps them too."""

from collections.abc import Mapping
from typing import Any

from lessonbook.records import as_text

CONVERSATIONS = (
    *("gen_ai.conversation.id", "session.id", "langfuse.session.id", "gcp.vertex.agent.session_id"),
    *(
        f"{holder}.{name}"
        for holder in ("traceloop.association.properties", "langsmith.metadata", "ai.telemetry.metadata")
        for name in ("conversation_id", "thread_id", "session_id", "sessionId")
    ),
)
ARGUMENTS = ("gen_ai.tool.call.arguments", "tool_arguments", "ai.toolCall.args", "gcp.vertex.agent.tool_call_args")
RESULTS = ("gen_ai.tool.call.result", "tool_response", "ai.toolCall.result", "gcp.vertex.agent.tool_response")
_KINDS: dict[str, Any] = {
    **dict.fromkeys(("chat", "text_completion", "generate_content", "llm", "completion"), "model"),
    **dict.fromkeys(("execute_tool", "tool"), "tool"),
    **dict.fromkeys(("invoke_agent", "invoke_workflow", "agent"), "agent"),
}
_KIND_KEYS = ("openinference.span.kind", "gen_ai.operation.name", "traceloop.span.kind", "llm.request.type")
_TOOL_NAMES = ("gen_ai.tool.name", "tool.name", "ai.toolCall.name", "traceloop.entity.name")
_CALL_IDS = ("gen_ai.tool.call.id", "tool_call.id", "tool.id", "ai.toolCall.id")
_TOOL_PREFIXES = ("execute_tool ", "ai.toolCall ", "running tool: ")
_SUMMARIES = ("(merged tools)", "(merged)")
"""ADK adds such a span for calls that it made side by side, each of which has its own."""


def pick(tags: Mapping[str, Any], *keys: str) -> Any:
    for key in keys:
        if key in tags and tags[key] not in (None, ""):
            return tags[key]
    return None


def kind_of(tags: Mapping[str, Any], name: str) -> Any:
    if is_summary(tags, name):
        return None
    if (stated := pick(tags, *_KIND_KEYS)) is not None:
        return _KINDS.get(str(stated).lower())
    if pick(tags, *_TOOL_NAMES[:3]) or name.startswith(_TOOL_PREFIXES) or name == "ai.toolCall":
        return "tool"
    return "model" if pick(tags, "gen_ai.request.model", "gen_ai.input.messages", "ai.prompt.messages") else None


def is_summary(tags: Mapping[str, Any], name: str) -> bool:
    return name_of(tags, name) in _SUMMARIES


def name_of(tags: Mapping[str, Any], name: str) -> str:
    """The tool's name, for the span of a tool."""
    prefix = next((prefix for prefix in _TOOL_PREFIXES if name.startswith(prefix)), "")
    return str(pick(tags, *_TOOL_NAMES) or name.removeprefix(prefix))


def call_id_of(tags: Mapping[str, Any]) -> str | None:
    return as_text(pick(tags, *_CALL_IDS)) or None
