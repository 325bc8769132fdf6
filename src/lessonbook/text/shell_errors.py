"""Finds the error in what a shell command printed, whichever program, wrapper or pipe raised it."""

import builtins
import re
from collections.abc import Mapping

from lessonbook.text.commands import commands

FAILED_TEST = "a test or an assertion failed"
NOT_FOUND = ": not found"
"""After a program's name, it stands for every shell's and interpreter's way to say that it is missing."""

_READ_CHARS = 6000
_HIDDEN_CHARS = 1500
_COLOUR = re.compile(r"\x1b\[[\d;]*[A-Za-z]")
_MISSING = re.compile(
    r"""command\ not\ found:\ ([\w.+-]+)$
    | (?:^|:\ )([\w.+-]+):\ command\ not\ found(?!:)
    | sh:\ (?:\d+:\ )?([\w.+-]+):\ not\ found$
    | python[\d.]*(?:\.exe)?:\ No\ module\ named\ '?([\w.]+\w)'?$
    | (?:^env:|failed\ to\ run\ command)\ ['‘]?([\w.+-]+)['’]?:\ No\ such\ file
    | '([\w.+-]+)'\ is\ not\ recognized\ as""",
    re.M | re.X,
)
_EXCEPTION = re.compile(
    r"^(?:E +|Uncaught |Caused by: )?(?:(?:[a-z_]\w*\.)+([A-Z]\w+)(?=: )|([A-Z]\w*(?:Error|Exception))(?: \[\w+\])?)"
    r"(: .*|:?)$",
    re.M,
)
_WRAPPED = re.compile(r"^: \([\w.]+\) ")
"""The class of another exception, which this one passes on."""
_TESTS = re.compile(
    r"\b[1-9]\d* (?:tests? )?(?:failed|failing|failures?)\b|^(?:--- )?FAIL(?:ED)?\b|\[FAIL\]|^not ok \d"
    r"|\b[Tt]ests? failed"
    r"|\bFailures: [1-9]|^E +assert |^=+ (?:FAILURES|ERRORS) =|测试失败",
    re.M,
)
_COMPLAINT = re.compile(
    r"^(?:\S+:? )?(?:error|fatal|ERR!|panic)(?:\[\w+\]|:| )(?! *code \w+$).*\w.*"
    r"|^[\w./-]+: .*(?:error|fail|denied|invalid|not found|no such|cannot|can't|unable|unknown|unrecognized).*",
    re.M | re.I,
)
_FOLDER = re.compile(r"^/\S*/(?=[^\s/]+: )")
_FATAL = re.compile(r"^(?:(?:npm |yarn )?(?:error|ERR!)|fatal|[\w/]*sh: )[: ]?.*\w", re.I)


def missing_program(output: str) -> str | None:
    if not any(sign in output for sign in ("not found", "No module", "No such file", "not recognized")):
        return None
    found = _MISSING.search(output)
    return found[found.lastindex or 0] if found else None


def telling_line(error: str) -> str | None:
    """What went wrong. A program says so last, after any amount of other output. None if no line has a known form."""
    text = _ends(error, _READ_CHARS)
    if program := missing_program(text):
        return program + NOT_FOUND
    if raised := _EXCEPTION.findall(text):
        qualified, plain, message = raised[-1]
        return _exception(qualified or plain, _WRAPPED.sub(": ", message).rstrip(": "))
    if _TESTS.search(text):
        return FAILED_TEST
    return _FOLDER.sub("", found[0]) if (found := _COMPLAINT.search(text)) else None


def reports_failed_tests(output: str) -> bool:
    return bool(_TESTS.search(_ends(output, _READ_CHARS)))


def is_exception(line: str) -> bool:
    """Whether the telling line is a program's crash, and no message that was written for its user."""
    return bool(re.match(r"[A-Z][a-z]+(?:[A-Z]\w*)+(?::|$)|\w*(?:Error|Exception)(?::|$)", line))


def hidden_error(script: str, result: object) -> str | None:
    """The output of a call that failed, though a pipe or a later command gave it the exit code 0."""
    if not any(sign in script for sign in "|;\n"):
        return None
    if isinstance(result, Mapping):
        parts = (result.get(name) for name in ("output", "stdout", "stderr"))
        result = "\n".join(part for part in parts if isinstance(part, str))
    if not isinstance(result, str):
        return None
    text = _ends(result, _HIDDEN_CHARS).rstrip()
    last = text.rpartition("\n")[2]
    if program := missing_program(text):
        return text if any(program in one.program.split() for one in commands(script)) else None
    has_crashed = "Traceback (most recent" in result and bool(_EXCEPTION.search(text))
    if not (has_crashed or _FATAL.match(last)):
        return None
    # A utility may be showing a log or a source file, and the last command's own exit code is known.
    found = commands(script)
    programs = [one for one in found if not one.is_utility]
    if not programs or not found[-1].is_utility:
        return None
    return text if programs[-1].is_piped or _FATAL.match(last) or _EXCEPTION.match(last) else None


def _exception(name: str, message: str) -> str:
    """Of bad syntax or encoding, the message only says where in the text it is."""
    known = getattr(builtins, name, None)
    if name in ("AssertionError", "AssertionFailedError"):
        return FAILED_TEST
    return name if isinstance(known, type) and issubclass(known, SyntaxError | UnicodeError) else name + message


def _ends(text: str, length: int) -> str:
    if len(text) > length:
        start, end = text[: length // 4].rpartition("\n")[0], text[-3 * length // 4 :].partition("\n")[2]
        text = f"{start}\n{end}"
    return _COLOUR.sub("", text).replace("\r", "")
