"""Compiles a check, and refuses a bad one with the place of the mistake."""

import re
from collections.abc import Iterator
from functools import lru_cache
from typing import TYPE_CHECKING, Any, NamedTuple

import re2

from lessonbook.errors import UsageError
from lessonbook.forks import on_fork

if TYPE_CHECKING:
    import cel

MAX_CHARS = 1000
MAX_LOOPS = 4
MAX_ADDITIONS = 8
"""`+` also joins strings and lists, so each one inside a loop could double the memory that a check takes."""

VARIABLES = ("tool", "action", "args", "commands", "now")
FUNCTIONS = {
    "record": (1,),
    "result": (1,),
    "seen": (1,),
    "called": (1, 2),
    "failed": (0,),
    "holds": (2,),
    "sum": (1,),
    "date": (1,),
}
"""What Lessonbook adds to CEL, and the numbers of arguments that each takes."""

_LOOPS = ("all", "exists", "exists_one", "map", "filter")
_TYPES = ("bool", "bytes", "double", "int", "list", "map", "null_type", "string", "type", "uint")
_STANDARD = re.compile(
    r"bool|bytes|contains|double|duration|dyn|endsWith|has|int|matches|size|startsWith|string|timestamp|type|uint"
    r"|get(?:Date|DayOf(?:Month|Week|Year)|FullYear|Hours|Milliseconds|Minutes|Month|Seconds)"
)
_TOKEN = re.compile(
    r"""(?:[rR][bB]?|[bB][rR])(?P<raw>\"\"\"|\'\'\'|"|').*?(?P=raw)
    | [bB]?(?P<quote>\"\"\"|\'\'\'|"|')(?:\\.|[^\\])*?(?P=quote)
    | //[^\n]* | \w+ | \S""",
    re.S | re.X,
)
_PARSER_ERROR = re.compile(r"ERROR: <input>:(\d+):(\d+): (?:Syntax error: )?(.*?)(?: expecting .*)?$", re.M)


class Check(NamedTuple):
    source: str
    program: cel.Program
    variables: frozenset[str]


class _Token(NamedTuple):
    text: str
    start: int


@lru_cache(4096)
def compile_check(source: str) -> Check:
    """Raises `UsageError` for a check that could never be evaluated, or that is past a limit."""
    import cel  # Slow to import, and a book without checks never needs it.

    if len(source) > MAX_CHARS:
        raise UsageError(f"The check has {len(source):,} characters, and the limit is {MAX_CHARS:,}.")
    try:
        variables = frozenset(cel.compile(source).variables())
    except ValueError as error:
        raise _syntax_error(source, str(error)) from None
    tokens = [_Token(found[0], found.start()) for found in _TOKEN.finditer(source) if not found[0].startswith("//")]
    for start, problem in _problems(tokens, variables):
        raise _mistake(source, start, problem)
    return Check(source, cel.compile(_instrumented(tokens)), variables)


@lru_cache(1024)
def regex(pattern: str) -> Any:
    """CEL specifies RE2, which takes linear time. The memory limit also bounds the time to compile."""
    options = re2.Options()
    options.max_mem, options.log_errors = 1 << 18, False
    return re2.compile(pattern.encode(), options)


on_fork(regex, in_child=lambda _: regex.cache_clear())  # Another thread may have held one of RE2's locks.


def _problems(tokens: list[_Token], variables: frozenset[str]) -> Iterator[tuple[int, str]]:
    texts = ["", *(token.text for token in tokens), "", ""]
    bound = {texts[at + 2] for at, text in enumerate(texts) if text in _LOOPS and texts[at + 1] == "("}
    loops = additions = 0
    for at, (name, start) in enumerate(tokens):
        is_member, is_call = texts[at] == ".", name.isidentifier() and name != "in" and texts[at + 2] == "("
        loops, additions = loops + (is_call and name in _LOOPS), additions + (name == "+")
        if loops > MAX_LOOPS or additions > MAX_ADDITIONS:
            yield start, f"a check may have at most {MAX_LOOPS} loops over lists and {MAX_ADDITIONS} uses of +"
        elif is_call:
            yield from ((start, problem) for problem in _call_problems(name, _arguments(tokens, at + 1)))
        elif name in ("True", "False", "None") and not is_member:
            yield start, "CEL writes true, false and null in lower case"
        elif name in variables and not is_member and name not in (*VARIABLES, *_TYPES, *bound):
            yield start, f"there is no variable {name}; write args.{name} for an argument, or put text in quotes"


def _call_problems(name: str, arguments: list[list[_Token]]) -> Iterator[str]:
    if name in FUNCTIONS and len(arguments) not in FUNCTIONS[name]:
        yield f"{name} takes {' or '.join(map(str, FUNCTIONS[name]))} argument(s), not {len(arguments)}"
    elif name == "matches" and arguments and len(arguments[-1]) == 1 and arguments[-1][0].text[-1] in "'\"":
        import cel

        try:
            regex(cel.evaluate(arguments[-1][0].text))
        except re2.error, AttributeError:
            yield "its pattern is not an RE2 regular expression, or is too large"
    elif name not in FUNCTIONS and name not in _LOOPS and not _STANDARD.fullmatch(name):
        yield f"there is no function {name}; beside CEL's own there are {', '.join(FUNCTIONS)}"


def _closing(tokens: list[_Token], opening: int) -> int:
    depth = 0
    for at in range(opening, len(tokens)):
        depth += (tokens[at].text in ("(", "[", "{")) - (tokens[at].text in (")", "]", "}"))
        if not depth:
            return at
    return len(tokens) - 1


def _arguments(tokens: list[_Token], opening: int) -> list[list[_Token]]:
    arguments: list[list[_Token]] = []
    at, end = opening + 1, _closing(tokens, opening)
    while at < end:
        if not arguments or tokens[at].text == ",":
            arguments.append([])
        following = _closing(tokens, at) + 1
        arguments[-1] += [] if tokens[at].text == "," else tokens[at:following]
        at = following
    return arguments


def _instrumented(tokens: list[_Token]) -> str:
    """The check as it is evaluated. The library has no time limit, and copies each value that a function returns.

    So each loop first asks whether time is up, `record(id).state` asks only for that field, and patterns are cached.
    """
    texts = [token.text for token in tokens]
    for at, (name, _) in enumerate(tokens[:-1]):
        if tokens[at + 1].text != "(":
            continue
        end = _closing(tokens, at + 1)
        following = [token.text for token in tokens[end + 1 : end + 4]]
        if name in _LOOPS and at + 3 < end:
            texts[at + 3] += " _is_late() ? 1 / 0 :"
        elif name == "matches":
            texts[at] = "_matches"
        elif name in ("record", "result") and following[:1] == ["."] and following[2:] != ["("]:
            texts[end] = f', "{following[1]}")'
    ends = [0, *(token.start + len(token.text) for token in tokens)]
    return "".join(" " * (token.start > end) + text for token, text, end in zip(tokens, texts, ends, strict=False))


def _syntax_error(source: str, message: str) -> UsageError:
    if not (found := _PARSER_ERROR.search(message.removeprefix(f"Failed to parse expression '{source}': "))):
        return UsageError("The check is not a CEL expression, or is nested too deeply.")
    start = sum(len(line) + 1 for line in source.split("\n")[: int(found[1]) - 1]) + int(found[2]) - 1
    problem = "it ends too early" if found[3] == "mismatched input '<EOF>'" else found[3].replace(" at '<EOF>'", "")
    return _mistake(source, max(0, start), problem)


def _mistake(source: str, start: int, problem: str) -> UsageError:
    before = source[:start].split("\n")
    place = f"line {len(before)}, " * ("\n" in source) + f"column {len(before[-1]) + 1}"
    line = source.split("\n")[len(before) - 1]
    return UsageError(f"The check is wrong at {place}: {problem}.\n  {line}\n  {' ' * len(before[-1])}^")
