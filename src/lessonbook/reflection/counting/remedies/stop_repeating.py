"""The agent makes a failed call again unchanged, and that never helps."""

from collections.abc import Iterator

from lessonbook.records import MIN_GROUPS
from lessonbook.reflection.counting.remedies.base import Fix, Remedy
from lessonbook.reflection.counting.samples import FailureSample, one_per_group
from lessonbook.text.plurals import counted

CHECK = "failed()"


def remedies(sample: FailureSample) -> Iterator[Remedy]:
    """One lesson serves all the errors of a tool."""
    # In a shell, the same command is rightly run again after each try at a fix.
    repeating = one_per_group(
        one for one in sample.episodes if one.repeats_in_vain and (one.repeats_at_once or not sample.is_shell)
    )
    if len(repeating) < max(MIN_GROUPS, len(sample.by_group) / 4) or any(e.worked_unchanged for e in sample.episodes):
        return
    if sample.false_alarms(CHECK, caught=0) is None:
        return
    tools = sample.say(" or ", " 或 ").join(sample.tools)
    yield Remedy(
        identity=f"stop\n{' '.join(sample.tools)}",
        category="repetition",
        sentence=sample.say(
            f"After a {tools} call fails, do not send it again unchanged until you have fixed the cause. "
            "Change its arguments, or take another approach",
            f"调用 {tools} 失败后，在排除原因之前不要原样重复调用。请修改参数或换一种做法",
        ),
        episodes=repeating,
        grounds=f"A failed call was repeated in {len(repeating)} of {counted(len(sample.by_group), 'task')} examined, "
        "and never worked.",
        fix=Fix(
            f"Stop the agent from repeating failed {' and '.join(sample.tools)} calls",
            "Refuse an identical call after a failure, with a message that says what to change.",
            effort=0.3,
        ),
        check=CHECK,
        is_flawless=True,
        quotes_error=True,
        prevents=False,
    )
