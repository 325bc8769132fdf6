"""Names for what a step did and how it failed, without the parts that vary from run to run."""

import re
from collections.abc import Collection, Iterable, Iterator
from functools import lru_cache
from typing import Any

from lessonbook.records import Experience, Step, as_text
from lessonbook.text.interruptions import is_put_off, is_refusal
from lessonbook.text.tool_errors import message_in
from lessonbook.text.values import decoded

BLANK = "…"
CRASH = "(the run)"
"""Stands for the action in the key of an exception that ended a run."""
ANYTHING = "⁎"
"""In a lesson's target, it stands for words of the error that differ from person to person."""
LONGEST = 160

_SQL_KEYS = frozenset({"query", "sql", "statement", "sql_query", "q", "input"})
_SHELL_KEYS = frozenset({"command", "cmd", "script"})
_SQL_TOOL = re.compile(r"sql|database|(?<![a-z])(?:db|pg)(?![a-z])|postgres|bigquery|snowflake|query", re.I)
_SHELL_TOOL = re.compile(r"bash|shell|terminal|(?<![a-z])(?:z?sh|exec|cmd)(?![a-z])|command", re.I)
_SQL = re.compile(
    r"(?:[\s(]|--[^\n]*\n|/\*.*?\*/)*+"
    r"(SELECT|WITH|SHOW|DESCRIBE|DESC|EXPLAIN|PRAGMA|INSERT|UPDATE|DELETE|CREATE|ALTER|DROP|USE|BEGIN|COMMIT)\b",
    re.I | re.S,
)
_SQL_CATALOGUE = re.compile(r"(?i)\bFROM\s+(sqlite_master|sqlite_schema|information_schema|pg_catalog|pg_tables)\b")
_SQL_SYNONYMS = {"WITH": "SELECT", "DESC": "DESCRIBE"}
_SHELL = re.compile(
    r"""(?:\s|[("']|\#[^\n]*\n|cd\s[^;&\n]*(?:&&|;)|(?:\S*/)?(?:ba|z)?sh\s+-l?c\s|\w+=(?:\$\(|[^\s;]*;?)|&&)*+"""
    r"(?:[\w.~/-]*/)?([A-Za-z][\w.+-]{0,30})(?:[ \t]+([a-z][a-z-]{1,20})(?!\S))?"
)
_HAS_SUBCOMMANDS = re.compile(
    "apt|apt-get|aws|brew|cargo|conda|docker|dotnet|gcloud|gh|git|go|helm|kubectl|npm|pip3?|pnpm|poetry|systemctl|"
    "terraform|uv|yarn"
)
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
    """The tool, or for a general one such as a shell or SQL, "tool:leading command"."""
    arguments = step.arguments
    if isinstance(arguments, dict):
        name = next((key for key in arguments if key in _SQL_KEYS or key in _SHELL_KEYS), "")
        text = arguments.get(name)
    else:
        name, text = "", arguments
    if isinstance(text, list) and all(isinstance(part, str) for part in text):
        text = " ".join(text)
    command = _command(step.tool, name, text[:400]) if isinstance(text, str) else None
    return f"{step.tool}:{command}" if command else step.tool


def _command(tool: str, name: str, text: str) -> str | None:
    is_shell, is_sql = _kind(tool)
    if name in ("command", "cmd") or (is_shell and name not in _SQL_KEYS - {"input"}):
        if is_sql and _SQL.match(text):
            return _command(tool, "sql", text)
        match = _SHELL.match(text)
        if match and match[2] and _HAS_SUBCOMMANDS.fullmatch(match[1]):
            return f"{match[1]} {match[2]}"
        return match[1] if match else None
    # "show me flights" given to a search tool is no SQL.
    if (match := _SQL.match(text)) and (is_sql or "sql" in name or match[1].isupper()):
        if catalogue := _SQL_CATALOGUE.search(text):
            return f"SELECT FROM {catalogue[1].lower()}"
        return _SQL_SYNONYMS.get(match[1].upper(), match[1].upper())
    return None


@lru_cache(maxsize=1024)
def _kind(tool: str) -> tuple[bool, bool]:
    return bool(_SHELL_TOOL.search(tool)), bool(_SQL_TOOL.search(tool))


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
    text = headline(step.error or "")
    values = {leaf for leaf in _strings(step.arguments) if leaf in text} - constants
    for value in sorted(values, key=lambda value: (-len(value), value))[:20]:
        text = re.sub(rf"(?<![A-Za-z0-9_]){re.escape(value)}(?![A-Za-z0-9_])", BLANK, text, count=1)
    # In "no such table: orders", the last word is a value if it comes from the call.
    rule, _, last = text.rpartition(": ")
    if " " in rule and last.isidentifier() and last not in constants and last in as_text(step.arguments)[:4000]:
        text = f"{rule}: {BLANK}"
    return _blank(_LISTED_DETAILS.sub(rf"\1{BLANK}", text), constants)


def variable_parts(step: Step) -> set[str]:
    """What the signature leaves out of the step's error."""
    text = headline(step.error or "")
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
    """A failed step as "action: signature". None if it passed, or only reported that it found nothing."""
    if step.error is None:
        return None
    named = named or action(step)
    text = signature(step)
    is_command = named != step.tool
    if is_command and (not text or (named.rpartition(":")[2] in _SEARCHES and not _complains(step.error))):
        return None
    return f"{named}: {text}"


def _complains(error: str) -> bool:
    return bool(_TELLING.search(error[:400]) or re.match(r"[\w/]+: ", headline(error)))


def is_interruption(key: str) -> bool:
    """Whether the key is of a call that was not made. Format 1 stored those as failures."""
    return is_refusal(error := split_key(key)[1]) or is_put_off(error)


def is_target(key: str, targets: Collection[str]) -> bool:
    return key in targets or any(ANYTHING in target and _pattern(target).fullmatch(key) for target in targets)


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
    return "the agent" if named == CRASH else named.replace(":", " ", 1)


def split_key(key: str) -> tuple[str, str]:
    """The action and the signature of a failure key."""
    named, _, text = key.partition(": ")
    return named, text
