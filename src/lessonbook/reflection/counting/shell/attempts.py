"""What a run changed between a failed command and the one that did its job."""

import re
from collections.abc import Iterable, Iterator
from dataclasses import dataclass, field
from typing import Literal, NamedTuple

from lessonbook.records import as_text
from lessonbook.reflection.counting.shell.sessions import Call, Session
from lessonbook.text.actions import is_idle, is_read_only
from lessonbook.text.clipping import GAP
from lessonbook.text.commands import Command, main_of
from lessonbook.text.shell_errors import FAILED_TEST, NOT_FOUND, reports_failed_tests
from lessonbook.text.signatures import REPLY, error_of, split_key
from lessonbook.text.values import decoded

MAX_FOLLOWED_STEPS = 30
_READ_CHARS = 3000
_TELLING_CHARS = 10

Kind = Literal["program", "setting", "option", "flag", "first", "tool", "code"]
"""Another program; an environment variable; an argument of the tool beside its command; a flag; a command run first;
another tool called first; a function called in the agent's own script."""

_TEST_RUNNER = re.compile(r"test|jest|spec\b|mocha|\b[nt]ox\b|phpunit")
_TEST_REPORT = re.compile(r"\b\d+ (?:passed|passing|failed|tests?)\b|^(?:OK|PASS)\b", re.M)
_UNDOES = re.compile(r"git (?:stash|checkout|restore|reset)")
_FLAG = re.compile(r"--?[A-Za-z][\w-]*(?:=\S*)?")


class Change(NamedTuple):
    kind: Kind
    text: str
    """As a lesson would quote it, with a gap for a value that is left open."""
    of: str = ""
    """The program that it is a change to, for another program or a flag."""


@dataclass
class Attempt:
    """A run from its first failure with `key`, until the command gets past that failure."""

    session: Session
    key: str
    start: int
    command: Command
    mends: set[Change] = field(default_factory=set)
    """What was different when it got past the failure."""
    sole_mends: set[Change] = field(default_factory=set)
    """Those of them beside which nothing of another kind had changed, and no file."""
    in_vain: set[Change] = field(default_factory=set)
    """What was different when the failure came back."""
    worked: set[Change] = field(default_factory=set)
    """The mends with which the command ran to its end, if only to report a failing test."""
    got_past: bool = False
    past_at: int | None = None
    """The step that first got past the failure."""
    has_edited: bool = False
    """Whether a file had been changed when it did."""
    passed_by_itself: bool = False
    was_reworded: bool = False
    """Whether the same program worked with other arguments, and no file was changed."""

    @classmethod
    def find(cls, session: Session, key: str) -> Attempt | None:
        start = next((index for index, call in enumerate(session.calls) if call.key == key), None)
        if start is None or (command := culprit(session.calls[start])) is None:
            return None
        attempt = cls(session, key, start, command)
        attempt._follow()
        return attempt

    @property
    def is_missing(self) -> bool:
        return self.key.endswith(NOT_FOUND)

    def _follow(self) -> None:
        calls, failed = self.session.calls, self.session.calls[self.start]
        before: set[Change] = set()
        has_edited = False
        for index, call in enumerate(calls[self.start + 1 : self.start + MAX_FOLLOWED_STEPS], self.start + 1):
            retry = next((one for one in call.commands if self._does_the_job(one, call, has_edited)), None)
            if call.worked or retry:
                earlier = call.commands[: call.commands.index(retry)] if retry else call.commands
                before.update(self._preparations(call, [one for one in earlier if one not in failed.commands], index))
                has_edited |= bool(call.written) and call.written != failed.written
            if retry is None:
                continue
            changes = {*self._differences(retry, call), *before}
            is_other = retry.family != self.command.family
            if call.key == self.key or self._is_only_hidden(call, is_other=is_other):
                self.in_vain |= changes
                before, has_edited = set(), False
                continue
            changes = {one for one in changes if one.kind == "program" or not is_other}
            self._note(changes, retry, call, has_edited)
            self.past_at = self.past_at or index
            if not is_other:  # After another program, the next may do the job better.
                return

    def _is_only_hidden(self, call: Call, *, is_other: bool) -> bool:
        """Whether the error is still there, though a script now catches it or the test runner reports less."""
        if call.key is not None:
            return not is_other and split_key(call.key)[1] == FAILED_TEST and reports_failed_tests(self._error)
        pieces = (piece.strip(" :") for piece in re.split(f"{GAP}|: ", split_key(self.key)[1]))
        output = as_text(call.step.result)[-_READ_CHARS:]
        return not self.is_missing and any(len(piece) > _TELLING_CHARS and piece in output for piece in pieces)

    @property
    def _error(self) -> str:
        return error_of(self.session.calls[self.start].step) or ""

    def _note(self, changes: set[Change], retry: Command, call: Call, has_edited: bool) -> None:
        self.got_past, self.has_edited = True, has_edited
        if call.worked and not has_edited and retry.program == self.command.program:
            self.was_reworded = retry.arguments != self.command.arguments
            self.passed_by_itself = not changes and not self.was_reworded
        self.mends |= changes
        if (not has_edited or self.is_missing) and len({change.kind for change in changes} - {"code"}) == 1:
            self.sole_mends |= {change for change in changes if change.kind != "code"}
        if call.key is None or split_key(call.key)[1] == FAILED_TEST:
            self.worked |= changes

    def _does_the_job(self, other: Command, call: Call, has_edited: bool) -> bool:
        """Whether a later command is another try at what the failed one was for."""
        own = self.command
        shares_operand = not set(own.operands).isdisjoint(other.operands)
        if other.only_asks != own.only_asks:
            return False
        if other.family == own.family:
            has_one_job = " " in own.name or not (own.operands and other.operands)  # Such as `git commit`.
            is_open = has_one_job and not own.is_interpreter and not own.is_utility
            return shares_operand or own.operands == other.operands or is_open or self.is_missing
        if other.name in self.key.partition(": ")[2].split() and shares_operand:  # The error names it.
            return True
        if other.is_utility != own.is_utility or (not self.is_missing and (has_edited or own.is_utility)):
            return False
        if _TEST_RUNNER.search(own.name):
            if _TEST_RUNNER.search(_spelled(other, own)):
                return not self.session.wrote(other)
            return shares_operand and bool(_TEST_REPORT.search(as_text(call.step.result)[-1000:]))
        has_same_verb = " " in own.name and own.name.split()[-1] == other.name.split()[-1]
        # Another subcommand of the same program, such as `git add` after `git commit`, has another job.
        return has_same_verb or (shares_operand and own.name.split()[0] != other.name.split()[0])

    def _differences(self, retry: Command, call: Call) -> Iterator[Change]:
        own = self.command
        if retry.program != own.program:
            if not (
                self.is_missing and own.program == f"{split_key(self.key)[1].removesuffix(NOT_FOUND)} {retry.program}"
            ):
                yield Change("program", self._way_there(retry, call) + _spelled(retry, own), own.family)
        else:
            for at, word in enumerate(retry.arguments):
                if _FLAG.fullmatch(word) and word not in own.arguments:
                    value = next(iter(retry.arguments[at + 1 :]), "-")
                    has_value = not value.startswith("-") and value not in own.arguments and "=" not in word
                    rest = (one for one in retry.arguments[at + 2 : at + 3] if one in retry.operands)
                    more = f" {GAP}" * any(one not in own.arguments for one in rest)
                    texts = [f"{word} {value}{more}", f"{word} {GAP}"] if has_value else [word]
                    yield from (Change("flag", text, own.family) for text in texts)
        yield from _settings(one for one in retry.settings if one not in own.settings)
        old, new = (decoded(one.step.arguments) for one in (self.session.calls[self.start], call))
        for name, value in new.items() if isinstance(old, dict) and isinstance(new, dict) else ():
            if isinstance(value, int) and old.get(name) != value:
                yield Change("option", f"{name}={as_text(value)}")

    def _way_there(self, retry: Command, call: Call) -> str:
        """The change of folder that comes with another program, which may only work there."""
        own = self.session.calls[self.start].commands
        moves = [one for one in call.commands[: call.commands.index(retry)] if one.name == "cd" and one not in own]
        is_needed = moves and retry.family != self.command.family and moves[-1].operands != (self.session.cwd,)
        return f"{moves[-1].text} && " if is_needed else ""

    def _preparations(self, call: Call, earlier: list[Command], index: int) -> Iterator[Change]:
        tool = call.step.tool
        if not (call.commands or call.written or is_read_only(tool) or is_idle(tool) or tool == REPLY):
            yield Change("tool", tool)
        for one in earlier:
            if one.name == "export":
                yield from _settings(one.settings)
            elif is_preparation(one) and not self.session.wrote(one):
                if one.is_utility and one.name != "cd" and self.session.wrote(self.command):
                    continue  # The files that the agent's own script needs are no fact of the project.
                # Agents set their work aside to see whether it caused an error. That is no way to mend it.
                if not _UNDOES.fullmatch(one.name) or self.command.name.startswith("git "):
                    yield Change("first", _as_advised(one))
                error = self._error
                if " " in one.name and one.operands and all("." in word and word in error for word in one.operands):
                    yield Change("first", f"{one.program} {GAP}")
        if call.written and self.session.wrote(self.command):
            known = "\n".join(one.written for one in self.session.calls[:index])
            yield from (Change("code", name) for name in call.called_names if name not in known)


def culprit(call: Call) -> Command | None:
    """The command that raised a call's error: the one that the error names, or else the call's main one."""
    named = split_key(call.key or "")[1].partition(": ")[0]
    return next((one for one in call.commands if named in one.program.split()), None) or main_of(call.commands)


def is_preparation(command: Command) -> bool:
    """Whether it may change what a later command does, and is no edit of a file's text."""
    if command.name == "cd":
        return bool(command.operands) and not command.operands[0].startswith(("/", "~", "$", '"'))
    return not command.only_looks and command.name not in ("sed", "tee", "patch", "apply_patch")


def is_made(change: Change, session: Session, index: int, command: Command) -> bool:
    """Whether a use of the failing program, in the step at `index`, has the change already."""
    text, calls = change.text.removesuffix(GAP), session.calls[: index + 1]
    earlier = (one for call in calls for one in call.commands)
    match change.kind:
        case "flag":
            return f" {text}" in f" {command.text} "
        case "setting":
            exported = (setting for one in earlier if one.name == "export" for setting in one.settings)
            return any(setting.startswith(text) for setting in (*command.settings, *exported))
        case "option":
            arguments, (name, _, value) = decoded(calls[-1].step.arguments), text.partition("=")
            return isinstance(arguments, dict) and as_text(arguments.get(name)) == value
        case "first":
            return any(_as_advised(one).startswith(text) for one in earlier)
        case "tool":
            return any(call.step.tool == text for call in calls)
        case "code":
            return any(text in call.written for call in calls)
        case "program":
            return command.text.startswith(text.rpartition(" && ")[2])


def _as_advised(command: Command) -> str:
    return " ".join(["mkdir -p", *command.operands]) if command.name == "mkdir" else command.text


def _settings(settings: Iterable[str]) -> Iterator[Change]:
    for setting in settings:
        yield Change("setting", setting)
        yield Change("setting", f"{setting.partition('=')[0]}={GAP}")


def _spelled(retry: Command, failed: Command) -> str:
    """An interpreter comes with the script that it runs, as in `python manage.py test`."""
    if (
        not retry.is_interpreter
        or failed.is_interpreter
        or not retry.arguments
        or retry.arguments[0] in failed.operands
    ):
        return retry.program
    script, *rest = retry.arguments
    verb = [word for word in rest[:1] if word.isalpha() and word not in failed.operands]
    return " ".join([retry.program, script, *verb])
