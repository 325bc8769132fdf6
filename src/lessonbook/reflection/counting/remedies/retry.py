"""The same call works when it is made again at once."""

from collections.abc import Iterator, Sequence

from lessonbook.records import Step
from lessonbook.reflection.counting.quoting import short_quote
from lessonbook.reflection.counting.remedies.base import MAJORITY, Fix, Remedy
from lessonbook.reflection.counting.samples import FailureSample
from lessonbook.stats import Rate, fisher
from lessonbook.text.actions import is_idle
from lessonbook.text.plurals import counted
from lessonbook.text.signatures import label


def remedies(sample: FailureSample) -> Iterator[Remedy]:
    """A retry counts only if it is a response to the failure, and not a call that the agent repeats anyway."""
    episodes = sample.by_group
    at_once = [episode for episode in episodes if _is_repeated(episode.run.steps, episode.start)]
    if len(at_once) < sample.min_groups:
        return
    worked = [episode for episode in at_once if episode.worked_unchanged and not episode.helpers]
    after_success = [
        _is_repeated(stored.run.steps, index)
        for stored in sample.runs
        for index, step in enumerate(stored.run.steps)
        if step.error is None and step.tool in sample.tools
    ]
    habit, quote = Rate(sum(after_success), len(after_success)), short_quote(sample)
    yield Remedy(
        identity=f"retry\n{' '.join(sample.actions)}\n{sample.keys[0]}",
        category="retry",
        sentence=sample.say(
            f"If {sample.name} fails{quote and f' with {sample.quoted(quote)}'}, "
            "retry it up to twice: the error is temporary",
            f"如果调用 {sample.name} 失败{quote and f'并报错“{quote}”'}，原样重试，最多两次：这是暂时性故障",
        ),
        episodes=worked if len(worked) >= max(sample.min_groups, MAJORITY * len(at_once)) else [],
        grounds=f"The same call worked when repeated in {len(worked)} of {counted(len(episodes), 'task')} examined.",
        fix=Fix(
            f"Retry {' and '.join(map(label, sample.actions))} in code",
            f"Wrap the {sample.tools[0]} tool in a retry with back-off, so that the agent never sees this.",
        ),
        p_value=fisher(Rate(len(at_once), len(episodes)), habit),
        is_flawless=len(worked) == len(episodes) and not habit.hits,
        quotes_error=True,
        prevents=False,
    )


def _is_repeated(steps: Sequence[Step], index: int) -> bool:
    call = steps[index]
    following = next((step for step in steps[index + 1 : index + 4] if not is_idle(step.tool)), None)
    return following is not None and (following.tool, following.arguments) == (call.tool, call.arguments)
