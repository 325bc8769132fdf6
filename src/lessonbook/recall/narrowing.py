"""The words by which a person has narrowed a learned lesson.

By meaning, "gift card refunds" is close to any refund. So a task must also have a word that sets the context apart from
the tasks that the lesson was learned from.
"""

import re
from collections import Counter

from lessonbook.recall.terms import bag
from lessonbook.records import LearningPoint
from lessonbook.text.words import all_words, stem, words

_ALTERNATIVES = re.compile(r"(?i)[;；、\n]|\b(?:and|or)\b|或者?|以及|和")
_FRAMING = frozenset(words("task request user customer agent call run only involve related 任务 请求 用户 客户 调用"))
"""These describe any request, and are seldom in one."""


def required_words(point: LearningPoint) -> dict[str, str]:
    """Returns the words of which a task needs one, by their stems. It is empty if the context does not narrow."""
    if not point.context_only:
        return {}
    counts = Counter(root for example in point.examples for root in set(words(example)))
    usual = {root for root, count in counts.items() if count > len(point.examples) / 2}
    usual |= _FRAMING | set(words(" ".join(point.tools)))
    required: dict[str, str] = {}
    for part in _ALTERNATIVES.split(point.context):
        topic = {root for root, weight in bag(part).items() if weight == 1} - _FRAMING
        if topic and topic <= usual:
            return {}  # As in "refunds and cancellations", which widens it.
        required |= {stem(word): word for word in all_words(part) if stem(word) in topic - usual}
    return required
