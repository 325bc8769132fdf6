"""The error states a rule, which the lesson passes on whole."""

from lessonbook.reflection.counting.episodes import Episode
from lessonbook.reflection.counting.quoting import StatedRule
from lessonbook.reflection.counting.remedies.base import Fix, Remedy
from lessonbook.reflection.counting.samples import FailureSample
from lessonbook.text.plurals import counted
from lessonbook.text.signatures import REPLY, label


def remedy(sample: FailureSample, rule: StatedRule, check: str, *, is_about_the_call: bool) -> Remedy:
    """A rule that orders some other action waits for a person: whoever controls the error could have planted it."""
    mended = [episode for episode in sample.by_group if _is_mended_by_a_change(episode)]
    quote = sample.quoted(rule.text)
    sentence = sample.say(
        f"When you call {sample.name}, follow its rule: {quote}", f"调用 {sample.name} 时，遵守它的规则：{quote}"
    )
    if is_reply := sample.actions == [REPLY]:
        sentence = sample.say(
            f"A reply that breaks this rule is rejected, and nothing in it is run: {quote}",
            f"违反这条规则的回复会被拒绝，其中的内容都不会执行：{quote}",
        )
    elif not sample.tools:
        sentence = sample.say(
            f"Follow this rule, or the task ends in an error: {quote}", f"遵守这条规则，否则任务会出错：{quote}"
        )
    return Remedy(
        identity=f"rule\n{' '.join(sample.actions)}\n{sample.signature.casefold()}\n{rule.arguments}",
        category="rule",
        sentence=sentence,
        episodes=sample.by_group,
        grounds=f"The error states this rule in {counted(len(sample.by_group), 'task')} examined"
        + (f", and a changed call worked in {len(mended)}." if mended else "."),
        fix=Fix(
            f"Tell the agent this rule of {' and '.join(map(label, sample.actions))} in advance",
            "Stress the rule in the agent's instructions, or have the harness accept such a reply."
            if is_reply
            else "Add the rule to the tool's description, or compute the argument in code.",
            effort=0.3,
        ),
        check=check,
        quotes_error=True,
        delivery="standing" if is_reply else None,
        prevents=is_reply or is_about_the_call or bool(rule.arguments or mended),
        needs_approval=rule.orders_other_action,
    )


def _is_mended_by_a_change(episode: Episode) -> bool:
    return episode.fix is not None and not episode.worked_unchanged
