"""Names for what a step did and how it failed, without the parts that vary from run to run."""

import re
from collections.abc import Collection, Iterable, Iterator
from functools import lru_cache
from typing import Any

from lessonbook.records import Experience, Step, as_text
from lessonbook.text.commands import kind_of_tool, main_command, script_of
from lessonbook.text.interruptions import is_put_off, is_refusal
from lessonbook.text.sentences import split_sentences
from lessonbook.text.shell_errors import FAILED_TEST, NOT_FOUND, hidden_error, missing_program, telling_line
from lessonbook.text.tool_errors import message_in
from lessonbook.text.values import decoded

BLANK = "…"
CRASH = "(the run)"
"""Stands for the action in the key of an exception that ended a run."""
REPLY = "(the reply)"
"""Stands for the tool in a step that is a reply which the agent's harness rejected."""
ANYTHING = "⁎"
"""In a lesson's target, it stands for words of the error that differ from person to person."""
LONGEST = 160

_TEXT_KEYS = frozenset({"query", "sql", "statement", "sql_query", "q", "input", "command", "cmd", "script"})
_SQL = re.compile(
    r"(?:[\s(]|--[^\n]*\n|/\*.*?\*/)*+"
    r"(SELECT|WITH|SHOW|DESCRIBE|DESC|EXPLAIN|PRAGMA|INSERT|UPDATE|DELETE|CREATE|ALTER|DROP|USE|BEGIN|COMMIT)\b",
    re.I | re.S,
)
_SQL_CATALOGUE = re.compile(r"(?i)\bFROM\s+(sqlite_master|sqlite_schema|information_schema|pg_catalog|pg_tables)\b")
_SQL_SYNONYMS = {"WITH": "SELECT", "DESC": "DESCRIBE"}
_VERB = re.compile(r"\s*([A-Za-z][\w.+-]{0,30})")
_KEY_WITH_COMMAND = re.compile(r"([^:]+):[a-z][\w .+-]*: (.*)", re.S)
_MODULE = re.compile(r"""(?i:module|package)(?: named)? (['"][\w@][\w@./-]*['"])""")
_VARIABLE_NAME = re.compile(r"""['"]?\b[A-Z]+(?:_[A-Z]+)+\b['"]?""")
_LAST_NAME = re.compile(r"(?<=[a-z] )([a-z]+: )[\w.]+$")
_BRANCH = re.compile(r"(?<=\bbranch )\w+[-/_][\w/.-]*\w")
_TELLING_WORDS = 6
"""With this many other words, an error is recognised without the variable that it names."""
_SEARCHES = frozenset({"grep", "egrep", "fgrep", "rg", "ag", "pgrep", "which", "diff", "cmp", "test"})

_PREFIX = re.compile(
    r"^(?:</?\w+>|\W)*(?:(?:error|exception|fatal|fehler|erreur|错误|异常)(?: executing [\w ]{1,30})?\s*[:：]\s*)*",
    re.I,
)
_EXIT = re.compile(r"(?:process |command )?(?:exit(?:ed)?|failed)(?: with)?(?: exit)? (?:code|status):? -?\d+\.?", re.I)
_TRACEBACK = re.compile(r"Traceback(?: \(most recent call last\)|:)")
_INVALID_FIELD = re.compile(r"validation errors? for \S+\n(\S{1,80})\n +(.{1,400}?) \[type=")
"""How pydantic, and so most Python tool servers, reports a bad argument."""
_LISTED_DETAILS = re.compile(r"(\. [^.:]{1,60}: )[\w-]+(?:, [\w-]+)*\.?$")
_SHELL_PLACE = re.compile(r"^(?:.*: -c|\S*sh): line \d+: ")
_TELLING = re.compile(r"error|exception|fail|fatal|denied|invalid|not found|no such|cannot|错误|失败", re.I)
_STATUS = re.compile(r"(?:^|\b(?:http|status|code|error)[\s:]*)[45]\d\d\b(?![.,]\d)", re.I)
_VARIABLE = re.compile(
    rf"""(?P<status>(?i:{_STATUS.pattern}))
    | (?<![A-Za-z0-9])(?:'[^']*(?:'+(?=\w)[^']*)*'+|"[^"]*"|`[^`']*[`']|\{{.*\}}|\[[^\]]*\])
    | “[^”]*” | ‘[^’]*’ | 「[^」]*」
    | (?<![\w.+-])[\w.+-]++@[\w.-]+ | \bhttps?://\S+ | (?<![\w.~/-])[\w.~-]*+/[\w.~-]*(?:[/.][\w.~/-]*\w)
    | (?<![\w.~/-])[.~]*+/[\w.~/-]+
    | (?<![\w#$-])[#$-]?[A-Za-z_-]*+\d[\w-]*(?:[.:,/]\d[\w-]*)*
    | (?<=[a-z,]\ )[A-Z][a-z]+\b(?:\ [A-Z][a-z]+\b)* | \b[A-Z][a-z]+(?:\ [A-Z][a-z]+)+(?=\ [a-z])""",
    re.X | re.A,
)
_BLANKS = re.compile(rf"{BLANK}(?:[\s,]*{BLANK})+")


def action(step: Step) -> str:
    """The tool, or for a general one such as a shell or SQL, "tool:command"."""
    if (script := script_of(step.tool, step.arguments)) is not None:
        return f"{step.tool}:{main.name}" if (main := main_command(script)) else step.tool
    name, text = "", step.arguments
    if isinstance(text, dict):
        text = text.get(name := next((key for key in text if key in _TEXT_KEYS), ""))
    verb = _verb(step.tool, name, text[:400]) if isinstance(text, str) else None
    return f"{step.tool}:{verb}" if verb else step.tool


def _verb(tool: str, name: str, text: str) -> str | None:
    # "show me flights" given to a search tool is no SQL.
    if (match := _SQL.match(text)) and (kind_of_tool(tool)[1] or "sql" in name or match[1].isupper()):
        if catalogue := _SQL_CATALOGUE.search(text):
            return f"SELECT FROM {catalogue[1].lower()}"
        return _SQL_SYNONYMS.get(match[1].upper(), match[1].upper())
    return match[1] if name in ("command", "cmd") and (match := _VERB.match(text)) else None


def is_shell(step: Step) -> bool:
    return script_of(step.tool, step.arguments) is not None


def error_of(step: Step) -> str | None:
    """The step's error, or the one that a shell's exit code hides."""
    if step.error is None and (script := script_of(step.tool, step.arguments)):
        return hidden_error(script, step.result)
    return step.error


def error_line(step: Step) -> str:
    """The line of the step's error that says what went wrong."""
    error = error_of(step) or ""
    return headline((is_shell(step) and telling_line(error)) or error)


def headline(error: str) -> str:
    """The one line of an error that says what went wrong."""
    if invalid := _INVALID_FIELD.search(error[:2000]):
        return f"{invalid[1]}: {invalid[2]}"
    if _TRACEBACK.search(error[:2000]):
        lines = [line for line in _joined(error[-2000:].splitlines())[::-1] if line[:1].strip()]
        lines = [line for line in lines if _TELLING.search(line)][:1] or lines
    else:
        lines = _joined(error[:4000].splitlines())
    lines = [text for line in lines if (text := _PREFIX.sub(_keep_quote, line[:400].strip()))]
    lines = [line for line in lines if not _EXIT.fullmatch(line)]
    line = next((line for line in lines if _TELLING.search(line)), lines[0] if lines else "")
    return " ".join(_SHELL_PLACE.sub("", line).removesuffix("</tool_use_error>").split())


def _joined(lines: list[str]) -> list[str]:
    """A line that ends in a colon announces the next, which may be the JSON body of a response."""
    joined: list[str] = []
    for line in lines:
        if joined and joined[-1].rstrip().endswith(":") and line[:1].strip() and not _TRACEBACK.search(joined[-1]):
            body = message_in(decoded(line)) if line.startswith("{") else line
            joined[-1] = f"{joined[-1].rstrip()} {body}"
        else:
            joined.append(line)
    return joined


def _keep_quote(prefix: re.Match[str]) -> str:
    return prefix[0] if not any(character.isalpha() for character in prefix[0]) else ""


def signature(step: Step, constants: frozenset[str] = frozenset()) -> str:
    """The step's error with a blank for each variable part, such as a number, a name or one of its arguments."""
    if (script := script_of(step.tool, step.arguments)) is not None:
        return _shell_signature(script, error_of(step) or "")
    text = headline(step.error or "")
    values = {leaf for leaf in _strings(step.arguments) if leaf in text} - constants
    for value in sorted(values, key=lambda value: (-len(value), value))[:20]:
        text = re.sub(rf"(?<![A-Za-z0-9_]){re.escape(value)}(?![A-Za-z0-9_])", BLANK, text, count=1)
    # In "no such table: orders", the last word is a value if it comes from the call.
    rule, _, last = text.rpartition(": ")
    if " " in rule and last.isidentifier() and last not in constants and last in as_text(step.arguments)[:4000]:
        text = f"{rule}: {BLANK}"
    return _blank(_LISTED_DETAILS.sub(rf"\1{BLANK}", text), constants)


@lru_cache(maxsize=2048)
def _shell_signature(script: str, error: str) -> str:
    """Empty if the command only answered no, as a search does that finds nothing."""
    line = telling_line(error)
    if line and (line == FAILED_TEST or line.endswith(NOT_FOUND)):
        return line
    main, text = main_command(script), headline(line or error)
    is_search, has_code = main is not None and main.name in _SEARCHES, bool(_EXIT.match(error))
    if is_search and (has_code or " " not in text) and not re.match(r"[\w/]+: ", text):
        return ""
    if line is None and has_code and error.count("\n") > 3 and not _TELLING.search(text):
        return ""  # It is what the program prints in any case.
    text = next(iter(split_sentences(text)), "")
    if len(_VARIABLE_NAME.sub("", text).split()) > _TELLING_WORDS:
        text = _VARIABLE_NAME.sub(BLANK, text)
    constants = frozenset((*_MODULE.findall(text), *_VARIABLE_NAME.findall(text)))
    for operand in sorted(set(main.operands[:20] if main else ()), key=lambda one: (-len(one), one)):
        text = re.sub(rf"(?<=: ){re.escape(operand)}(?=:|$)", BLANK, text) if operand in text else text
    return _blank(_LAST_NAME.sub(rf"\1{BLANK}", _BRANCH.sub(BLANK, text)), constants)


def variable_parts(step: Step) -> set[str]:
    """What the signature leaves out of the step's error."""
    text = error_line(step)
    return {match[0] for match in _VARIABLE.finditer(text)} | {s for s in _strings(step.arguments) if s in text}


@lru_cache(maxsize=4096)
def _blank(text: str, constants: frozenset[str]) -> str:
    text = _VARIABLE.sub(lambda match: match[0] if match["status"] or match[0] in constants else BLANK, text)
    return _BLANKS.sub(BLANK, text)[:LONGEST].rstrip(" .。")


def _strings(value: Any, depth: int = 6) -> Iterator[str]:
    if isinstance(value, str):
        if 2 <= len(value) <= 80:
            yield value
    elif depth and isinstance(value, dict | list):
        for item in value.values() if isinstance(value, dict) else value:
            yield from _strings(item, depth - 1)


def failure_key(step: Step, named: str | None = None) -> str | None:
    """A failed step as "action: signature". None if it passed, or only reported that it found nothing.

    A shell's failure is its error, whichever command raised it, so its key has only the tool.
    """
    if error_of(step) is None:
        return None
    text = signature(step)
    if is_shell(step):
        return f"{step.tool}: {text}" if text else None
    named = named or action(step)
    return f"{named}: {text}" if text or named == step.tool else None


def current_key(key: str) -> str:
    """A key as it is written today. In format 1, that of a shell's failure had the command too."""
    if not (old := _KEY_WITH_COMMAND.fullmatch(key)) or not kind_of_tool(old[1])[0]:
        return key
    return f"{old[1]}: {program + NOT_FOUND if (program := missing_program(old[2])) else old[2]}"


def is_interruption(key: str) -> bool:
    """Whether the key is of a call that was not made. Format 1 stored those as failures."""
    return is_refusal(error := split_key(key)[1]) or is_put_off(error)


def is_target(key: str, targets: Collection[str]) -> bool:
    return key in targets or any(
        key == target or (ANYTHING in target and _pattern(target).fullmatch(key))
        for target in map(current_key, targets)
    )


@lru_cache(maxsize=1024)
def _pattern(target: str) -> re.Pattern[str]:
    first, *middle, last = map(re.escape, target.split(ANYTHING))
    return re.compile("".join([first, *(f"(?>.+?{part})" for part in middle), f".+{last}"]))


def failure_keys(steps: Iterable[Step]) -> set[str]:
    return {key for step in steps if (key := failure_key(step))}


def last_unrecovered_failure(run: Experience) -> Step | None:
    """The last failed step whose action did not work later. Another command of the same shell is no recovery."""
    worked = set()
    for step in reversed(run.steps):
        if step.error is None:
            worked.add(action(step))
        elif action(step) not in worked and failure_key(step):
            return step
    return None


def label(named: str) -> str:
    """An action as people write it: "sql:SELECT" is "sql SELECT"."""
    return {CRASH: "the agent", REPLY: "a reply"}.get(named) or named.replace(":", " ", 1)


def split_key(key: str) -> tuple[str, str]:
    """The action and the signature of a failure key."""
    named, _, text = key.partition(": ")
    return named, text
