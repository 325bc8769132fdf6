"""Failures of a shell that no one change mends: a missing program, a limit of the tool, and a rule of a program."""

from collections import Counter
from collections.abc import Collection, Iterator
from dataclasses import replace
from functools import partial

from lessonbook.records import MIN_GROUPS
from lessonbook.reflection.counting.arguments import literal
from lessonbook.reflection.counting.quoting import advice_in, short_quote
from lessonbook.reflection.counting.quoting import stated_rule as find_rule
from lessonbook.reflection.counting.remedies import stated_rule
from lessonbook.reflection.counting.remedies.base import Fix, Remedy
from lessonbook.reflection.counting.shell.attempts import Attempt
from lessonbook.reflection.counting.shell.evidence import ShellEvidence
from lessonbook.reflection.counting.shell.sessions import Session
from lessonbook.reflection.counting.shell.wording import code, limits, placed
from lessonbook.text.commands import Command
from lessonbook.text.plurals import counted
from lessonbook.text.shell_errors import is_exception
from lessonbook.text.words import all_words

NEARLY_ALWAYS = 0.8
MIN_AVOIDED_GROUPS = 5
_FOLLOWED_STEPS = 5


def missing_program(evidence: ShellEvidence, mended_in: Collection[str | None]) -> Iterator[Remedy]:
    """For the places that have no mend, and where the program has never run, however it was started."""
    sample, name = evidence.sample, evidence.sample.signature.partition(": ")[0]
    if not name.islower() or "." in name:  # The agent has sent prose, or named a file or a module of the project.
        return
    attempts = [one for one in evidence.attempts if one.is_missing and evidence.place_of(one) not in mended_in]
    hit = [place for place, count in Counter(map(evidence.place_of, attempts)).items() if count >= MIN_GROUPS]
    places = {place for place in hit if not _has_run(evidence, place, name, attempts)}
    attempts = [one for one in attempts if evidence.place_of(one) in places]
    is_missing = bool(attempts) and evidence.may_quote(name, attempts)
    if is_missing or (hit and not places):
        shown = code(sample, [name])
        sentence = sample.say(f"{shown} is not installed. Do not use it", f"没有安装 {shown}。不要使用它")
        yield Remedy(
            identity=f"shell\nmissing\n{name}",
            category="command",
            sentence=placed(sample, places, sentence),
            episodes=evidence.episodes(attempts),
            grounds=f"It was not found in {counted(len(attempts), 'task')} examined, and never ran."
            if is_missing
            else "the program is there now",
            fix=Fix(f"Install {shown} for the agent", "Or say in its instructions what to use instead."),
            quotes_error=True,
            is_outdated=not is_missing,
            delivery="standing",
            repositories=limits(places),
        )


def _has_run(evidence: ShellEvidence, place: str | None, name: str, attempts: list[Attempt]) -> bool:
    return any(
        call.worked and not call.commands[-1].is_piped and name in (command.name, *command.program.split())
        for session in evidence.sessions([place], {name, *(one.command.name for one in attempts)})
        for call in session.calls
        for command in call.commands[-1:]
    )


def limit_of_the_tool(evidence: ShellEvidence) -> Iterator[Remedy]:
    """The tool, and no program, objects to a command that only looks, as it does when the output is too long.

    The lesson names the commands that nearly always hit the limit, and passes on the advice that runs have followed.
    """
    sample = evidence.sample
    attempts = [one for one in evidence.attempts if one.command.only_looks and not one.is_missing]
    programs = {one.command.name for one in attempts}
    if (
        len(attempts) < MIN_GROUPS
        or sample.signature.partition(": ")[0] in programs
        or not (quote := short_quote(sample))
    ):
        return
    avoided, advice = _always_failing(evidence, attempts), _followed_advice(evidence, attempts)
    if not avoided and not advice:
        return
    quote, shown = sample.quoted(quote), code(sample, avoided, "or")
    sentence = sample.say(f"a command may fail with {quote}", f"命令可能报错{quote}")
    sentence += sample.say(f". Avoid {shown}, which nearly always does", f"。{shown} 几乎总是如此，请避免") * bool(
        avoided
    )
    sentence += sample.say(f". The tool advises: {sample.quoted(advice)}", f"。工具的建议是：“{advice}”") * bool(advice)
    yield Remedy(
        identity=f"shell\nlimit\n{sample.signature.casefold()}",
        category="rule",
        sentence=placed(sample, (), sentence),
        episodes=evidence.episodes(attempts),
        grounds=f"Commands that only look hit it in {counted(len(attempts), 'task')} examined"
        + (", and those that it advises worked afterwards." if advice else "."),
        fix=Fix("Tell the agent this limit of the shell in advance", "Add it to the agent's instructions."),
        check=f"commands.exists(c, c.text in {literal(avoided)} && !c.is_piped)" if avoided else "",
        quotes_error=True,
        delivery="standing",
    )


def _always_failing(evidence: ShellEvidence, attempts: list[Attempt]) -> list[str]:
    found = []
    places = set(map(evidence.place_of, evidence.attempts))
    for text, count in Counter(one.command.text for one in attempts if not one.command.is_piped).most_common(2):
        same = [one for one in attempts if one.command.text == text]
        if count >= MIN_AVOIDED_GROUPS and evidence.may_quote(text, same):
            tries = evidence.first_tries(places, [same[0].command], partial(_is_just, text))
            found += [text] * (tries.failing.share >= NEARLY_ALWAYS and not tries.has_ended)
    return found


def _is_just(text: str, session: Session, index: int, command: Command) -> bool:
    return command.text == text and not command.is_piped


def _followed_advice(evidence: ShellEvidence, attempts: list[Attempt]) -> str:
    """The error's first sentence that names a harmless program which then worked in several groups."""
    worked = Counter(
        name
        for one in attempts
        for name in {
            command.name
            for call in one.session.calls[one.start + 1 : one.start + _FOLLOWED_STEPS]
            for command in call.commands
            if call.worked and command.only_looks and not call.written
        }
    )
    names = {name for name, count in worked.items() if count >= MIN_GROUPS}
    followed = (one for one in advice_in(evidence.sample) if not names.isdisjoint(all_words(one)))
    return next(followed, "").rstrip(".。")


def rule_of_the_program(evidence: ShellEvidence) -> Iterator[Remedy]:
    """The error says what the command must be like, as a hook does of a commit's message, and a changed one worked."""
    sample, attempts = evidence.sample, evidence.attempts
    reworded = [one for one in attempts if one.was_reworded]
    if is_exception(sample.signature) or len(reworded) < max(MIN_GROUPS, len(attempts) / 2):
        return
    if (rule := find_rule(sample)) and (programs := evidence.programs(reworded, limit=1)):
        places, shown, quote = set(map(evidence.place_of, reworded)), code(sample, programs), sample.quoted(rule.text)
        remedy = stated_rule.remedy(sample, rule, "", is_about_the_call=True)
        yield replace(
            remedy,
            sentence=placed(
                sample, places, sample.say(f"{shown} has this rule: {quote}", f"{shown} 有这条规则：{quote}")
            ),
            grounds=f"The error states this rule, and a changed command worked in {counted(len(reworded), 'task')}.",
            episodes=evidence.episodes(reworded),
            delivery="standing",
            repositories=limits(places),
        )
