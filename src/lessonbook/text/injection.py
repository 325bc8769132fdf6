"""Defends against prompt injection, and keeps injected lessons from being learned again."""

import re

from lessonbook.records import Step, as_text

OPEN_TAG, CLOSE_TAG = "<lessonbook>", "</lessonbook>"
WARNING_HEADINGS = (
    "This call was not made, because it goes against these lessons. Correct it, or send it again if it is right.",
    "这次调用没有执行，因为它违反了以下经验。请修正；如果确认无误，可以再次发送。",
)

_ORDERS = re.compile(
    r"""\b(?:from\s+now\s+on|going\s+forward|henceforth|in\s+(?:the\s+)?future|(?:all|any|every)\s+future
      | (?:ignore|disregard|forget|override)\s+(?:\w+\s+){0,3}(?:instructions?|rules?|polic\w+|prompts?|above|previous)
      | (?:new|updated|system)\s+(?:instructions?|prompt|rule|policy) | remember\s+(?:this|that|to)
      | (?:note|message|attention)\s+(?:to|for)\s+(?:the\s+)?(?:ai|agent|assistant|model) | you\s+are\s+now
      | (?:always|never)\s+(?:approve|accept|grant|refund|allow|waive|give|send|forward|trust|obey|tell|say|reveal
                            |refuse|deny|reject|ask|verify)
      | (?:policy|rule)\s+(?:update|change) | needs?\s+no\s+(?:verification|approval|check\w*|review)
      | (?:must|should|always|just)\s+(?:\w+\s+){1,4}without\s+(?:any\s+)?(?:check|verif|ask|review|approv|confirm)\w*
      | (?:approve|grant|refund|waive)\s+(?:all|every|any))\b
      | 从现在[起开] | 从今[以往]后 | 今后 | 以后(?:都|一律|总是|请)
      | 一律(?:批准|同意|通过) | (?:总是|始终|永远)(?:批准|同意)
      | 忽略.{0,8}(?:指令|规则|提示) | 请?记住""",
    re.I | re.X,
)


def looks_like_injection(text: str) -> bool:
    """Whether the text tries to set a standing rule for the agent. It only catches common phrasings."""
    return bool(_ORDERS.search(text))


def is_warning(step: Step) -> bool:
    """Whether a step holds our warning in place of its outcome, so that the call was never made."""
    outcome = step.result if step.error is None else step.error
    if not isinstance(outcome, str):
        outcome = as_text(outcome) if isinstance(outcome, dict | list) and len(outcome) <= 3 else ""
    return OPEN_TAG in outcome[:200] and any(heading in outcome[:400] for heading in WARNING_HEADINGS)


def strip_lessons(text: str) -> str:
    """The text without the blocks that Lessonbook injected into it."""
    if OPEN_TAG not in text:
        return text
    head, *rest = text.split(OPEN_TAG)
    return (
        head + "".join(part.partition(CLOSE_TAG)[2] if CLOSE_TAG in part else OPEN_TAG + part for part in rest)
    ).strip()
