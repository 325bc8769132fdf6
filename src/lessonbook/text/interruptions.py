"""Recognises what agent frameworks write in place of a result when they do not run a call.

Each pattern is about the call itself. "The order was cancelled by the user" and "Permission denied" are tools' errors.
"""

import re

_PERSON = r"(?:the )?(?:user|human|operator)"
_REFUSED = r"(?:rejected|declined|denied|refused|cancell?ed|aborted|interrupted)"
_TOOL_CALL = r"(?:the |this )?tool (?:call|use|execution|invocation)(?: for \S+)?"
_CALL = rf"(?:{_TOOL_CALL}|(?:the |this |exec )?(?:tool|command|action|operation|execution|edit|patch))"
_WAS = r"(?:(?:was|is|has been) )?"
_BY_PERSON = rf"by {_PERSON}(?=[.!:,\]]|\s*$| after | for tool)"
_PAUSES = r"(?:\w+\.){0,4}(?:(?:Graph|Node)Interrupt(?=[(:]|$)|(?:ApprovalRequired|CallDeferred)(?:\(\))?\W*$)"
"""The exceptions by which LangGraph and pydantic-ai wait for a person."""


def _beginning_with(*patterns: str) -> re.Pattern[str]:
    return re.compile(rf"\W{{0,3}}(?:(?:tool_use_error|error)\W{{1,3}})?(?:{'|'.join(patterns)})", re.I)


def _refusals_of(call: str) -> list[str]:
    return [
        rf"{_PERSON} (?:has )?(?:{_REFUSED}|(?:doesn.t|does not|did not) (?:want|allow|approve))"
        rf" (?:(?:to|proceed|with|take|use|run|permission|this|specific) ){{0,5}}{call}\b",
        rf"{call} {_WAS}{_REFUSED} {_BY_PERSON}",
    ]


_AS_RESULT = _beginning_with(
    *_refusals_of(_TOOL_CALL),
    rf"{_TOOL_CALL} {_WAS}(?:rejected|declined|denied|not approved)\b",
    r"request interrupted by user|operation cancelled\] reason|(?:exec command|patch) rejected by user",
    r"action has been rejected by the user|aborted by user after \d",
)
"""A result is data, so it must speak of the tool call or be a framework's very words."""
_AS_ERROR = _beginning_with(
    *_refusals_of(_CALL),
    rf"permission (?:to use \S+(?s:.{{0,2000}}?)|for {_CALL}) (?:was|has been) denied",
    r"\w+ requested permissions? to (?s:.{0,500}?)haven.t granted",
    r"this command requires approval\W*$",
    rf"{_REFUSED} {_BY_PERSON}",
    r"用户已?(?:拒绝|取消)了?(?:此|该|这次|本次)?(?:工具|调用|操作|命令)",
)
_PAUSE = _beginning_with(_PAUSES)
_CANCELLED = _beginning_with(_PAUSES, r"(?:\w+\.){0,3}CancelledError\W*$")
_PUT_OFF = _beginning_with(
    rf"{_TOOL_CALL} (?:requires (?:confirmation|approval)|{_WAS}(?:cancell?ed|skipped|interrupted|not executed))",
    r"sibling tool call errored|cancell?ed: parallel tool call|tool not executed\b",
)


def is_refusal(reply: str, *, is_error: bool = True) -> bool:
    """Whether a person, or the permissions that one has set, declined the call."""
    return bool(_AS_RESULT.match(reply) or (is_error and _AS_ERROR.match(reply)))


def is_put_off(reply: str, *, is_error: bool = True) -> bool:
    """Whether the call waits for approval, or was cancelled, as when another call beside it has failed."""
    return bool(_PUT_OFF.match(reply) or (is_error and _CANCELLED.match(reply)))


def is_pause(error: str) -> bool:
    return bool(_PAUSE.match(error))
