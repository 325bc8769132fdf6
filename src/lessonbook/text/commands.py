"""The commands in a call of a shell tool, parsed with tree-sitter."""

import re
import shlex
from collections.abc import Iterator
from functools import cache, lru_cache
from typing import TYPE_CHECKING, Any, NamedTuple

if TYPE_CHECKING:
    from tree_sitter import Language, Node

MAX_SCRIPT_CHARS = 20_000
"""What follows is not parsed. The parser's recovery from bad syntax takes more than linear time."""
MAX_COMMANDS = 50

_SHELL_TOOL = re.compile(r"bash|shell|terminal|(?<![a-z])(?:z?sh|exec|cmd)(?![a-z])|command", re.I)
_SQL_TOOL = re.compile(r"sql|database|(?<![a-z])(?:db|pg)(?![a-z])|postgres|bigquery|snowflake|query", re.I)
_SHELL = re.compile(r"(?:ba|z|da)?sh")
_PLAIN = re.compile(r"[\w ./:=,+-]*")
"""One command without quotes or syntax, as half of all are."""
_SETTING = re.compile(r"[A-Za-z_]\w*=")
_WORD = re.compile(r"[a-z][a-z:_-]{1,24}")
_PROGRAM = re.compile(r"[\w.~/+-]{1,120}")
_INTERPRETER = re.compile(r"python[\d.]*|py|pypy3?")
_RUNS_SCRIPTS = re.compile(rf"{_INTERPRETER.pattern}|{_SHELL.pattern}|node|ruby|php|tsx|ts-node")
_VERSION = re.compile(r"(?:(?<=^python)|(?<=^pip))[\d.]+")
_WRAPPERS = frozenset({"timeout", "time", "env", "nice", "nohup", "stdbuf", "exec"})
"""They run another command as it is. `sudo` is none: it changes what the command may do."""
_RUNNERS = frozenset(
    {"sudo", "npx", "bunx", "uvx", "xvfb-run", "uv run", "poetry run", "pipenv run", "pdm run", "hatch run", "pixi run"}
    | {"bundle exec", "pnpm exec", "npm exec"}
)
_HAS_SUBCOMMANDS = re.compile(
    "apt|apt-get|aws|brew|bun|bundle|cargo|composer|conda|deno|docker|dotnet|gcloud|gh|git|go|gradlew?|hatch|helm|just|"
    "kubectl|make|mvnw?|npm|pdm|pip3?|pipenv|pixi|pnpm|poetry|rake|systemctl|terraform|uv|yarn"
)
_HAS_SCRIPTS = frozenset({"npm run", "pnpm run", "yarn run", "bun run", "docker compose", "uv pip"})
_LOOKS = re.compile(
    "ag|awk|basename|cat|cd|cmp|column|cut|date|diff|dirname|du|echo|[ef]?grep|false|fd|file|find|head|jq|less|ls|more|"
    "nl|od|pgrep|printenv|printf|ps|pwd|readlink|realpath|rg|sed|set|sleep|sort|stat|tail|test|tr|tree|true|type|uniq|"
    "wc|whereis|which|xargs|git (?:blame|branch|diff|grep|log|ls-files|rev-parse|show|status)|"
    "lsof|netstat|ss|uname|whoami|\\S+ (?:\\S+ )?(?:describe|freeze|images|info|list|logs|ls|ps|show|status|view)|"
    "kubectl get"
)
_EDITS = frozenset({"apply_patch", "cp", "ln", "mkdir", "mv", "patch", "rm", "rmdir", "tee", "touch"})
_NOT_RUN = frozenset({"heredoc_body", "comment", "function_definition", "command_substitution", "word", "string"})


class Command(NamedTuple):
    """One program with its arguments, such as `CI=1 timeout 60 python -m pytest -q tests`."""

    program: str
    """As it was spelled, with its subcommand and whatever runs it: `python -m pytest`."""
    name: str
    """The same however it is run: `pytest`."""
    arguments: tuple[str, ...] = ()
    settings: tuple[str, ...] = ()
    """The environment variables that it sets: `CI=1`."""
    is_piped: bool = False
    """Whether its output goes into another command."""

    @property
    def flags(self) -> tuple[str, ...]:
        return tuple(word for word in self.arguments if word.startswith("-"))

    @property
    def operands(self) -> tuple[str, ...]:
        return tuple(word for word in self.arguments if not word.startswith("-"))

    @property
    def text(self) -> str:
        return " ".join((self.program, *self.arguments))

    @property
    def is_utility(self) -> bool:
        """Whether it only looks at files or edits them, as an agent does all the time."""
        return self.name in _EDITS or self.only_looks or self.name == "sed"

    @property
    def only_looks(self) -> bool:
        if self.name == "sed":
            return not any(flag.startswith(("-i", "--in-place")) for flag in self.arguments)
        return bool(_LOOKS.fullmatch(self.name)) or self.only_asks

    @property
    def only_asks(self) -> bool:
        """Whether it asks the program about itself."""
        return self.arguments in (("--version",), ("--help",), ("-h",), ("-V",))

    @property
    def is_interpreter(self) -> bool:
        return bool(_RUNS_SCRIPTS.fullmatch(self.name))

    @property
    def family(self) -> str:
        """The name without a version: `python` for `python3.12`."""
        return _VERSION.sub("", self.name, count=1)


@lru_cache(maxsize=1024)
def kind_of_tool(tool: str) -> tuple[bool, bool]:
    """Whether the name is that of a shell, and whether it is that of a database."""
    return bool(_SHELL_TOOL.search(tool)), bool(_SQL_TOOL.search(tool))


def script_of(tool: str, arguments: Any) -> str | None:
    """What a call gives a shell to run. None if it is no call of a shell."""
    is_shell, is_sql = kind_of_tool(tool)
    text = arguments if is_shell else None
    if isinstance(arguments, dict):
        names = ("command", "cmd", "script", "input") if is_shell else ("command", "cmd")
        text = next((arguments[name] for name in names if name in arguments), None)
    if isinstance(text, list) and all(isinstance(part, str) for part in text):
        text = text[0] if len(text) == 1 else shlex.join(text)
    if not isinstance(text, str) or (
        is_sql and not _SHELL_TOOL.search(tool.replace("command", "").replace("exec", ""))
    ):
        return None
    # An editor's "command" is one word, such as "view", beside its other arguments.
    return text if is_shell or " " in text or len(arguments) == 1 else None


@lru_cache(maxsize=16_384)
def _parsed(script: str) -> tuple[Command, ...]:
    if _PLAIN.fullmatch(script):
        return tuple(_commands(script.split(), is_piped=False))
    from tree_sitter import Parser

    source, found = script.encode(errors="replace"), list[Command]()
    stack = [(Parser(_bash()).parse(source).root_node, False)]
    while stack and len(found) < MAX_COMMANDS:
        node, is_piped = stack.pop()
        if (kind := node.type) in ("command", "declaration_command"):
            parts = (part for part in node.children if not part.type.endswith("_redirect"))
            words = [source[part.start_byte : part.end_byte].decode(errors="replace") for part in parts]
            found += _commands(words, is_piped)
        elif kind not in _NOT_RUN:
            stack += _children(node, is_piped)[::-1]
    return tuple(found)


def commands(script: str) -> tuple[Command, ...]:
    """In the order in which they are written, without those in here-documents and substitutions."""
    return _parsed(script[:MAX_SCRIPT_CHARS])


def main_command(script: str) -> Command | None:
    return main_of(commands(script))


def main_of(found: tuple[Command, ...]) -> Command | None:
    """The one that the call was made for: the last that is no utility, or else the first that is no `cd`."""
    ranked = (
        *(one for one in found[::-1] if not one.is_utility and one.name != "export"),
        *(one for one in found if one.name != "cd"),
        *found,
    )
    return next(iter(ranked), None)


@cache
def _bash() -> Language:
    import tree_sitter_bash
    from tree_sitter import Language

    return Language(tree_sitter_bash.language())


def _children(node: Node, is_piped: bool) -> list[tuple[Node, bool]]:
    children, kind = node.named_children, node.type
    last = len(children) - 1
    if kind == "pipeline":
        return [(child, is_piped or at < last) for at, child in enumerate(children)]
    return [(child, is_piped and (kind != "list" or at == last)) for at, child in enumerate(children)]


def _commands(words: list[str], is_piped: bool) -> Iterator[Command]:
    if words[:1] == ["export"]:
        yield Command("export", "export", settings=tuple(filter(_SETTING.match, words)))
        return
    settings, is_wrapped, start = [], False, 0
    for word in words:
        if _SETTING.match(word):
            settings.append(word)
        elif word in _WRAPPERS:
            is_wrapped = True
        elif not (is_wrapped and re.match(r"[-\d]", word)):
            break
        start += 1
    if not (words := words[start:]) or not _PROGRAM.fullmatch(first := _unquoted(words[0])):
        return
    if _SHELL.fullmatch(first.rpartition("/")[2]) and len(words) > 2 and re.fullmatch(r"-\w*c", words[1]):
        yield from commands(_unquoted(words[2]))
        return
    words[0] = first.removeprefix("./") if first.count("/") > 1 else "source" if first == "." else first
    name, length = _name(words[:8])
    yield Command(" ".join(words[:length]), name, tuple(words[length:]), tuple(settings), is_piped)


def _name(words: list[str]) -> tuple[str, int]:
    """The name of what the words run, and how many of them it takes to say so."""
    name, length = words[0].rpartition("/")[2] or words[0], 1
    if not words[0].startswith("/") and _LOOKS.fullmatch(name):
        name = words[0]  # A project's bin/test is not the shell's.
    while len(words) > length and _WORD.fullmatch(words[length]):
        if not (_HAS_SUBCOMMANDS.fullmatch(name) or name in _HAS_SCRIPTS):
            break
        name, length = f"{name} {words[length]}", length + 1
    runs_module = bool(_INTERPRETER.fullmatch(name)) and words[1:2] == ["-m"]
    rest = words[(skipped := length + runs_module) :]
    if (runs_module or name in _RUNNERS) and rest and _PROGRAM.fullmatch(rest[0]) and not rest[0].startswith("-"):
        name, length = _name(rest)
        return name, skipped + length
    return name, length


def _unquoted(word: str) -> str:
    try:
        return " ".join(shlex.split(word)) if word.startswith(("'", '"')) else word
    except ValueError:
        return word
