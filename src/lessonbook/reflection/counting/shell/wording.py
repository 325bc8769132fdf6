"""Words the mend of a shell's failure as a remedy, and chooses when it is delivered. A lesson opens with its fact."""

from collections.abc import Collection, Iterable

from lessonbook.privacy.tokens import is_personal_address
from lessonbook.reflection.counting.arguments import literal
from lessonbook.reflection.counting.quoting import short_quote
from lessonbook.reflection.counting.remedies.base import MAJORITY, Fix, Remedy
from lessonbook.reflection.counting.samples import FailureSample
from lessonbook.reflection.counting.shell.attempts import Kind
from lessonbook.reflection.counting.shell.evidence import ShellEvidence
from lessonbook.reflection.counting.shell.mends import Mend
from lessonbook.text.clipping import GAP
from lessonbook.text.guards import discards_work, is_refusal_of_command, signs_in
from lessonbook.text.plurals import counted
from lessonbook.text.shell_errors import NOT_FOUND
from lessonbook.text.signatures import error_line

MAX_NAMED_PLACES = 3
COMMON = 0.15
"""A mend that some other command brings is in every prompt if this share of first tries need it."""

_ADVICE: dict[Kind, tuple[str, str]] = {
    "program": ("use {} instead", "改用 {}"),
    "setting": ("set {} in its environment", "为它设置环境变量 {}"),
    "option": ("call the tool with {}", "调用工具时传入 {}"),
    "flag": ("run it with {}", "运行时加上 {}"),
    "first": ("run {} first", "先运行 {}"),
    "tool": ("call the {} tool first", "先调用 {} 工具"),
    "code": ("call {} in the script", "在脚本中调用 {}"),
}
_FIXES: dict[Kind, str] = {
    "program": "Name {} in the agent's instructions, or make the failing command work",
    "setting": "Set {} in the agent's environment",
    "option": "Make {} the tool's default, if that is safe",
    "flag": "Name {} in the agent's instructions, or in the program's settings",
    "first": "Tell the agent when to run {}, or run it for the agent",
    "tool": "Tell the agent when to call {}, or call it for the agent",
    "code": "Give the agent a script to start from that calls {}",
}


def remedy_for(evidence: ShellEvidence, mend: Mend) -> Remedy:
    sample, change = evidence.sample, mend.change
    what = code(sample, (one.text + f"({GAP})" * (one.kind == "code") for one in mend.changes))
    is_usual = mend.without.failing.share >= MAJORITY and change.kind != "code"
    is_held = any(discards_work(one.text) for one in mend.changes) or (
        is_refusal_of_command(error_line(sample.by_group[0].failed)) and not signs_in(change.text)
    )
    is_in_advance = is_usual or change.kind in ("setting", "code")
    is_common = mend.without.failing.share >= COMMON and not _is_for_own_scripts(mend)
    is_standing = is_in_advance or (is_common and change.kind in ("first", "tool"))
    sentence = _sentence(evidence, mend, what, is_usual=is_usual, is_in_advance=is_in_advance)
    outdated = "what it advises now fails" if mend.now_fails else "the command now works without it"
    is_outdated = mend.now_fails or (is_usual and mend.without.has_ended)
    shown = f"{len(mend.attempts)} of {counted(len(mend.peers), 'task')} examined"
    return Remedy(
        identity=f"shell\n{sample.signature.casefold()}\n{change.kind}\n{change.of}\n{change.text}",
        category={"program": "command", "setting": "environment", "first": "order", "tool": "order"}.get(
            change.kind, "arguments"
        ),
        sentence=placed(sample, mend.places, sentence),
        episodes=evidence.episodes(mend.attempts) if sentence else [],
        grounds=outdated
        if is_outdated
        else f"{what} got past it in {shown}."
        + f" Without that, it strikes {mend.without.failing} first tries." * is_usual,
        fix=Fix(_FIXES[change.kind].format(what), "Then the agent never meets this error, and needs no lesson."),
        check=_check(mend) if is_usual else "",
        quotes_error=True,
        prevents=is_in_advance,
        needs_approval=is_held,
        is_outdated=is_outdated,
        delivery="standing" if is_standing else "hint",
        repositories=limits(mend.places),
    )


def _sentence(evidence: ShellEvidence, mend: Mend, what: str, *, is_usual: bool, is_in_advance: bool) -> str:
    """Empty if too little may be quoted to say when the advice applies."""
    sample, change = evidence.sample, mend.change
    say, quote = sample.say, short_quote(sample)
    advice = say(*_ADVICE[change.kind]).format(what)
    if change.kind in ("first", "tool") and not is_in_advance:
        advice = advice.removesuffix(" first") + say(", and try again", "，再重试")
    if change.kind == "first" and change.text.endswith(GAP):
        program = code(sample, [change.text.removesuffix(f" {GAP}")])
        advice = say(f"run {program} on the file that it names, and try again", f"对它提到的文件运行 {program}，再重试")
    programs = evidence.programs(mend.attempts)
    if change.kind == "code" or (_is_for_own_scripts(mend) and change.kind != "program"):
        subject = say("a script", "脚本")
    else:
        subject = code(sample, programs, "or") or say("a command", "命令")
    error = say(f" with {sample.quoted(quote)}", f"，报错{sample.quoted(quote)}") if quote else ""
    name = sample.signature.removesuffix(NOT_FOUND)
    if name != sample.signature and evidence.may_quote(name, mend.attempts):
        missing = code(sample, [name])
        error = say(f", as {missing} is not found", f"，因为找不到 {missing}")
        is_replaced = change.kind == "program" and change.text.replace("/", " ").split()[-1] != name
        if is_usual and is_replaced and all(one.command.name == name for one in mend.attempts):
            return say(f"{missing} is not installed. {_capitalised(advice)}", f"没有安装 {missing}。请{advice}")
        if is_usual and programs == [name]:
            return say(f"{missing} is not on the PATH. {_capitalised(advice)}", f"PATH 中没有 {missing}。请{advice}")
        if programs and all(program.endswith(f" -m {name}") for program in programs):
            error = say(", as that interpreter lacks the module", "，因为该解释器没有这个模块")
    if not error and not (is_usual and programs):
        return ""
    if not is_in_advance:
        return say(f"if {subject} fails{error}, {advice}", f"如果 {subject} 失败{error}，请{advice}")
    if is_usual:
        return say(f"{subject} fails{error}. {_capitalised(advice)}", f"{subject} 会失败{error}。请{advice}")
    return say(
        f"{subject} may fail{error}. To avoid that, {advice}", f"{subject} 可能失败{error}。为避免它，请{advice}"
    )


def _is_for_own_scripts(mend: Mend) -> bool:
    return 2 * sum(one.session.wrote(one.command) for one in mend.attempts) > len(mend.attempts)


def _check(mend: Mend) -> str:
    """Only for a change that shows in the command itself. It names no program that holds a person's folder."""
    change = mend.change
    programs = sorted({one.command.program for one in mend.peers if not is_personal_address(one.command.program)})
    test = f"c.program in {literal(programs)}"
    if change.kind == "flag":
        test += f" && !c.text.contains({literal(' ' + change.text.removesuffix(GAP).rstrip())})"
    return f"commands.exists(c, {test})" if programs and change.kind in ("program", "flag") else ""


def code(sample: FailureSample, texts: Iterable[str], joint: str = "and") -> str:
    return sample.say(f" {joint} ", " 和 " if joint == "and" else " 或 ").join(f"`{text}`" for text in texts)


def limits(places: Collection[str | None]) -> list[str]:
    """A lesson's `repositories`. Runs that name none cannot be told apart, so they set no limit."""
    return sorted(place for place in places if place)


def placed(sample: FailureSample, places: Collection[str | None], sentence: str) -> str:
    """The sentence after the names of its repositories, so that it is true wherever it is read."""
    names = limits(places)
    if not sentence or not 0 < len(names) <= MAX_NAMED_PLACES or any(map(is_personal_address, names)):
        return _capitalised(sentence)
    listed = " and ".join(filter(None, [", ".join(names[:-1]), names[-1]]))
    return sample.say(f"In {listed}, {sentence}", f"在 {'、'.join(names)} 中，{sentence}")


def _capitalised(text: str) -> str:
    return text[:1].upper() + text[1:]
