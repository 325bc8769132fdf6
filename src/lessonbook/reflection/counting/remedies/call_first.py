"""The commonest remedy: call something else first."""

from collections import Counter, defaultdict
from collections.abc import Iterator

from lessonbook.records import MIN_GROUPS, as_text
from lessonbook.reflection.counting.arguments import Slot, fields, literal, recurring, slots
from lessonbook.reflection.counting.episodes import Episode, share_a_value
from lessonbook.reflection.counting.quoting import short_quote
from lessonbook.reflection.counting.remedies.base import MAJORITY, Condition, Fix, Remedy
from lessonbook.reflection.counting.samples import CallSample, FailureSample, PastCall, one_per_group
from lessonbook.stats import Rate, fisher
from lessonbook.text.actions import is_idle, is_read_only
from lessonbook.text.plurals import counted
from lessonbook.text.signatures import label
from lessonbook.text.values import decoded, leaves
from lessonbook.text.words import words

COMMON = 0.15
"""The share of first tries that must fail without the earlier call, unless it lets the very same call work."""
NEARLY_ALWAYS = 0.75


def remedies(sample: FailureSample) -> Iterator[Remedy]:
    """Calls that agents make after the failure. One is no remedy if first tries fail as often with it."""
    retried = one_per_group(sorted((e for e in sample.episodes if e.retries), key=lambda e: not e.is_mended))
    followed = Counter(named for episode in retried for named in episode.tried)
    for first, count in sorted(followed.items()):
        if count >= max(sample.min_groups, len(retried) / 3):
            yield _remedy(sample, first, [episode for episode in retried if first in episode.tried])


def conditions(sample: CallSample) -> Iterator[Condition]:
    """A call that comes before the working calls, in runs that never met the failure."""

    def earlier(call: PastCall) -> Iterator[tuple[str, Slot | None]]:
        for first in call.state.worked_tools():
            if first not in sample.tools and not is_idle(first):
                yield first, None
                own = ((slot, value) for slot, value in slots(call) if slot.items_of is None)
                yield from ((first, slot) for slot, value in own if value and call.state.called(first, value))

    for first, slot in recurring(sample.working, earlier, MIN_GROUPS):
        same = [slot.name] if slot else []
        yield Condition(
            _check(first, slot),
            advice="",
            sentence=_sentence(sample, first, first, _details(sample, same, [])),
            finding=f"{first} has not been called{f' with the same {slot.name}' if slot else ''}",
            names=(first,),
            category="order",
        )


def _remedy(sample: FailureSample, first: str, tried: list[Episode]) -> Remedy:
    mended = [episode for episode in tried if first in episode.helpers and (episode.is_mended or _got_past(episode))]
    same = list(filter(sample.may_name, _shared_arguments(mended, first)))
    checks = [_check(first, slot) for slot in (*(Slot((name,)) for name in same), None)]
    if ":" in sample.actions[0]:
        checks = [f"action == {literal(sample.actions[0])} && {check}" for check in checks]
    check = next(filter(sample.is_precise, checks), "") if mended else ""

    without, with_it = _first_tries(sample, first)
    if check:  # It may be a call on the same thing that matters, which only the check can tell.
        without, with_it = _tries_by_check(sample, check)
    afterwards = with_it.plus(Rate(sum(episode.tried[first] for episode in tried), len(tried)))
    holds = max(afterwards.share, with_it.share * (with_it.of >= 2)) <= without.share / 2
    is_named = _is_named(first, sample)
    # Otherwise the retry may have worked because a fault had passed, or because it was another call.
    is_the_cause = with_it.of >= 2 or is_named or not (_told_nothing(first, mended) or _also_passes(sample))
    # The error, then a call that changes something, then the very same call works: that shows the remedy.
    unlocks = (is_named or not is_read_only(first)) and not _also_passes(sample)
    unlocks &= len(tried) == sum(episode.worked_unchanged for episode in mended) >= MIN_GROUPS
    spelled = _spelling(sample, first, mended)
    is_sound = holds and is_the_cause and (without.share >= COMMON or unlocks)
    # A call that changes something, such as a payment, is advised in advance only if it is nearly always needed.
    is_in_advance = bool(check) or is_read_only(first) or without.share >= NEARLY_ALWAYS
    details = _details(sample, same, _switches(mended, first) if sample.has_several_people else [])
    return Remedy(
        identity=f"first\n{' '.join(sample.actions)}\n{first}",
        category="order",
        sentence=(_sentence if is_in_advance else _sentence_after_failure)(sample, first, spelled, details),
        quotes_error=not is_in_advance,
        episodes=mended if is_sound and spelled and len(mended) >= sample.min_groups else [],
        grounds=f"It strikes {'' if check else 'before the call first works '}in {without} "
        f"{'calls' if check else 'tasks'} without an earlier {label(first)}"
        + (f", and in {with_it} with one" if with_it.of else "")
        + f"; calling {label(first)} got past it in {len(mended)} of {counted(len(sample.by_group), 'task')} examined.",
        fix=Fix(
            f"Have {label(first)} happen before {' and '.join(map(label, sample.actions))}",
            f"Say so in the description of the {sample.tools[0]} tool, or make that call in code and give the agent "
            "its result.",
        ),
        check=check,
        p_value=fisher(without, afterwards),
        is_flawless=not afterwards.hits and (without.share > 0.999 or unlocks),
        is_sure=bool(check),
        first=first,
        rank=(len(mended), bool(check), is_named + bool(same), _supplies_retry(first, mended), not is_read_only(first)),
    )


def _check(first: str, slot: Slot | None) -> str:
    return f"!called({literal(first)}{f', {slot.cel}' if slot else ''})"


def _sentence(sample: CallSample, first: str, spelled: str, details: str) -> str:
    tool, _, command = sample.actions[0].partition(":")
    if command and first.startswith(f"{tool}:"):
        return sample.say(
            f"With the {tool} tool, run {spelled} before the first {command}",
            f"使用 {tool} 工具时，在第一次执行 {command} 之前先执行 {spelled}",
        )
    name = sample.name_of(first) + details
    return sample.say(
        f"Call {name} before the first {sample.name} call", f"第一次调用 {sample.name} 之前，先调用 {name}"
    )


def _sentence_after_failure(sample: FailureSample, first: str, spelled: str, details: str) -> str:
    is_command = first.startswith(f"{sample.tools[0]}:")
    name, quote = (spelled if is_command else sample.name_of(first)) + details, short_quote(sample)
    return sample.say(
        f"If {sample.name} fails{quote and f' with {sample.quoted(quote)}'}, call {name} and try again",
        f"如果调用 {sample.name} 失败{quote and f'并报错“{quote}”'}，先调用 {name}，再重试",
    )


def _details(sample: CallSample, same: list[str], switches: list[str]) -> str:
    english = [f"the same {' and '.join(same)}"] * bool(same) + switches
    chinese = [f"使用相同的 {'、'.join(same)}"] * bool(same) + switches
    return sample.say(f" with {' and '.join(english)}", f"（{'，'.join(chinese)}）") if english else ""


def _switches(mended: list[Episode], first: str) -> list[str]:
    """The flags that the earlier call had in every run, such as on=false. Without them it might do the opposite."""
    flags = Counter(
        f"{path[0]}={literal(value)}"
        for episode in mended
        for path, value in fields(decoded(episode.helpers[first].arguments), 1)
        if isinstance(value, bool)
    )
    return sorted(flag for flag, count in flags.items() if count == len(mended))


def _spelling(sample: FailureSample, first: str, mended: list[Episode]) -> str:
    """The whole command if different people agree on it, as on SHOW TABLES. Empty if it may not be quoted."""
    leading = first.partition(":")[2]
    if leading and ":" not in sample.actions[0] and first.startswith(sample.actions[0]):
        return leading if sample.has_several_people else ""  # The name is made of the call's arguments.
    texts = Counter(
        value.strip(" ;")
        for episode in mended
        for _, value in fields(episode.helpers[first].arguments)
        if leading and isinstance(value, str) and value.lstrip().casefold().startswith(leading.casefold())
    )
    for text, count in texts.most_common(1):
        if count >= max(MIN_GROUPS, MAJORITY * texts.total()) and len(text) <= 80 and sample.has_several_people:
            return text
    return leading or first


def _shared_arguments(mended: list[Episode], first: str) -> list[str]:
    """The arguments of the retry whose value the earlier call was given too, in every run."""
    shared: Counter[str] = Counter()
    for episode in mended:
        earlier, failed = episode.helpers[first], episode.failed
        if earlier.tool != failed.tool and share_a_value(earlier, failed):
            given = [value for _, value in fields(earlier.arguments, 1)]
            retry = episode.fix or failed
            shared.update(path[0] for path, value in fields(retry.arguments, 1) if value and value in given)
    return sorted(name for name, count in shared.items() if count == len(mended))


def _first_tries(sample: FailureSample, first: str) -> tuple[Rate, Rate]:
    """How often an action fails in this way before it first works: without the earlier call, and with it."""
    tries = defaultdict(list)
    for digest in sample.digests.values():
        came_first, opened_with_failure = None, False
        has_worked = False
        for named, key in digest.steps:
            if named in sample.actions:
                came_first = has_worked if came_first is None else came_first
                opened_with_failure |= key in sample.keys
                if key is None:
                    break
            has_worked |= named == first and key is None
        tries[digest.group].append((bool(came_first), opened_with_failure))
    rates = [Rate(0, 0), Rate(0, 0)]
    for runs in tries.values():
        for came_first, failed in runs:  # The runs of a group share a weight of one.
            rates[came_first] = rates[came_first].plus(Rate(failed / len(runs), 1 / len(runs)))
    return rates[False], rates[True]


def _tries_by_check(sample: FailureSample, check: str) -> tuple[Rate, Rate]:
    """Like `_first_tries`, over the first call that each group made on each side of the check."""
    retries = {id(episode.fix) for episode in sample.episodes}
    sides: list[dict[str, bool]] = [{}, {}]
    for call in (*sample.failed, *(call for call in sample.working if id(call.step) not in retries)):
        sides[not call.fires(check)].setdefault(call.group, call.step.error is not None)
    without, with_it = (Rate(sum(side.values()), len(side)) for side in sides)
    return without, with_it


def _got_past(episode: Episode) -> bool:
    """Whether the retry at least met another error, in a run that did not fail."""
    return episode.is_retried and episode.run.success is not False


def _is_named(first: str, sample: FailureSample) -> bool:
    """Whether the error has a word of the call's name, as "not loaded" has of load_order."""
    own = set(words(" ".join(sample.actions)))
    return any(word[:5] in sample.signature.casefold() for word in words(first) if len(word) > 2 and word not in own)


def _supplies_retry(first: str, mended: list[Episode]) -> bool:
    """Whether the retries have a new value from the call's result, as they have the token of a log-in."""

    def supplies(episode: Episode) -> bool:
        old, new = (
            set(map(as_text, leaves(decoded(step.arguments)))) for step in (episode.failed, episode.fix) if step
        )
        return any(len(value) > 3 and value in as_text(episode.helpers[first].result) for value in new - old)

    return 2 * sum(supplies(episode) for episode in mended if episode.fix) > len(mended)


def _told_nothing(first: str, episodes: list[Episode]) -> bool:
    return all(not episode.helpers[first].result and not episode.worked_unchanged for episode in episodes)


def _also_passes(sample: FailureSample) -> bool:
    """Whether the failure is known to pass by itself: the same call worked with nothing in between."""
    return any(episode.worked_unchanged and not episode.helpers for episode in sample.episodes)
