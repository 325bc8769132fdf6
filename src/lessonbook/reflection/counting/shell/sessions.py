"""A run as the commands that it ran and the files that it wrote."""

import re
from collections.abc import Iterator
from functools import cached_property
from typing import NamedTuple

from lessonbook.records import Step, as_text
from lessonbook.records.lessons import repository_in
from lessonbook.reflection.counting.counts import RunDigest
from lessonbook.store import StoredRun
from lessonbook.text.actions import is_read_only
from lessonbook.text.commands import Command, commands, script_of
from lessonbook.text.values import decoded

_REDIRECT = re.compile(r"(?<![\d<=-])>>? *['\"]?(?!/dev/)([\w./-]+)")
_WRITERS = frozenset({"cat", "echo", "printf"})
_EDITORS = frozenset({"apply_patch", "patch", "sed", "tee", "perl", "git apply"})
_PATH_ARGUMENT = re.compile(r"path|file|patch", re.I)
_CALLED = re.compile(r"(?<![\w.])(?<!def )(?<!class )([A-Za-z_]\w*(?:[._][A-Za-z_]\w*)+)\(")
_READ_CHARS = 20_000


class Call(NamedTuple):
    step: Step
    key: str | None
    """Its failure, if it failed."""
    commands: tuple[Command, ...]
    written: str
    """The text with which it wrote or edited a file, or ran code of its own. Empty if it did neither."""

    @property
    def worked(self) -> bool:
        return self.key is None and self.step.error is None

    @property
    def called_names(self) -> set[str]:
        """The functions that its code calls, such as `json.loads`."""
        return set(_CALLED.findall(self.written))


class Session:
    def __init__(self, stored: StoredRun, digest: RunDigest) -> None:
        self.stored, self.digest = stored, digest
        self.repository = repository_in(stored.run.context)
        self.cwd = cwd.rstrip("/") if isinstance(cwd := stored.run.context.get("cwd"), str) else ""

    @cached_property
    def calls(self) -> list[Call]:
        """One for each step. Paths inside the working directory are relative."""
        calls = []
        for step, (_, key) in zip(self.stored.run.steps, self.digest.steps, strict=False):
            if (script := script_of(step.tool, step.arguments)) is None:
                calls.append(Call(step, key, (), as_text(step.arguments)[:_READ_CHARS] * bool(_edited_paths(step))))
            else:
                found = commands(self._relative(script))
                calls.append(Call(step, key, found, script[:_READ_CHARS] * _writes(script, found)))
        return calls

    def _relative(self, script: str) -> str:
        if not self.cwd or self.cwd not in script:
            return script
        return re.sub(
            rf"(?<![\w/.-]){re.escape(self.cwd)}/(?=[\w.]+(/)?)", lambda inside: "./" * (not inside[1]), script
        )

    def wrote(self, command: Command) -> bool:
        """Whether the command runs code that the agent wrote in this run, which another run will not have."""
        script = command.operands[:1] if command.is_interpreter else (command.name,)
        is_inline = command.is_interpreter and (not script or not {"-c", "-e"}.isdisjoint(command.flags))
        return is_inline or any(name.rpartition("/")[2] in self._written_files for name in script)

    def uses(self, programs: frozenset[str]) -> Iterator[tuple[int, Command]]:
        """Each call of one of these programs, by its place among the steps."""
        for index, call in enumerate(self.calls):
            yield from ((index, one) for one in call.commands if one.program in programs and not one.only_asks)

    @cached_property
    def _written_files(self) -> set[str]:
        return {
            path.rpartition("/")[2]
            for call in self.calls
            if call.written
            for path in (_REDIRECT.findall(call.written) if call.commands else _edited_paths(call.step))
        }


def _writes(script: str, found: tuple[Command, ...]) -> bool:
    return any(
        (one.name in _EDITORS and not one.only_looks and not (one.name == "tee" and "<<" not in script))
        or (one.name in _WRITERS and not one.is_piped and _REDIRECT.search(script) is not None)
        or (one.is_interpreter and ("<<" in script or "-c" in one.flags))
        for one in found
    )


def _edited_paths(step: Step) -> list[str]:
    """The files that a tool other than the shell writes or edits."""
    arguments = decoded(step.arguments)
    if not isinstance(arguments, dict):
        return [""] * ("patch" in step.tool.casefold())
    if is_read_only(step.tool) or is_read_only(str(arguments.get("command", ""))[:20]):
        return []
    paths = [value for name, value in arguments.items() if isinstance(value, str) and _PATH_ARGUMENT.search(name)]
    return paths or [""] * ("patch" in step.tool.casefold())
