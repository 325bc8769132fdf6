"""What the commands share: options, exit codes, opening a book, and printing."""

import inspect
import shlex
import sys
from collections.abc import Callable, Collection, Iterator, Sequence
from contextlib import contextmanager, suppress
from dataclasses import dataclass, is_dataclass
from enum import IntEnum
from pathlib import Path
from typing import TYPE_CHECKING, Annotated, Any

import typer

from lessonbook import defaults, environment
from lessonbook.defaults import DEFAULT_DB, DEFAULT_SCOPE
from lessonbook.errors import NotFoundError, StoreError, UsageError
from lessonbook.report.plain import escape_controls, json_text

if TYPE_CHECKING:
    from rich.console import RenderableType

    from lessonbook.adapters.projects import Project
    from lessonbook.book import Lessonbook


def default_book() -> str:
    """The book of a command without --db: the one in this folder, or else the file that the project's hook uses."""
    from lessonbook.adapters.claude_code.settings import installed_hook
    from lessonbook.adapters.projects import current_project

    if (named := environment.variable("DB")) or Path(DEFAULT_DB).exists():
        return named or DEFAULT_DB
    hook = installed_hook(current_project())
    db = hook.option("db") if hook and hook.is_in_project else None
    return db if db and "://" not in db and Path(db).is_file() else DEFAULT_DB


def _or_default_book(context: typer.Context, db: str) -> str:
    source = context.get_parameter_source("db")
    return default_book() if source and source.name == "DEFAULT" else db


Db = Annotated[
    str,
    typer.Option(
        "--db",
        envvar="LESSONBOOK_DB",
        metavar="BOOK",
        callback=_or_default_book,
        help="A file, or a postgresql:// or http:// URL.",
    ),
]
Scope = Annotated[
    str | None,
    typer.Option(
        "--scope",
        envvar="LESSONBOOK_SCOPE",
        metavar="NAME",
        help='The agent or tenant, or "." for this repository. Default: "default", or the repository if it is set up.',
    ),
]
Json = Annotated[bool, typer.Option("--json", help="Print JSON, and nothing else, on standard output.")]
MAX_COUNT = 2**31 - 1
PAGE_ROWS = 100
Limit = Annotated[int | None, typer.Option(metavar="N", min=1, max=MAX_COUNT, help="How many to list.")]
Offset = Annotated[int, typer.Option(metavar="N", min=0, max=MAX_COUNT, help="How many to skip.")]
Embedder = Annotated[
    str | None,
    typer.Option(
        "--embedder",
        envvar="LESSONBOOK_EMBEDDER",
        metavar="MODEL",
        help='The model or folder that matches by meaning, or "none" for words alone.',
    ),
]
Redact = Annotated[
    list[str] | None,
    typer.Option(
        "--redact",
        metavar="REGEX",
        help="Also remove what matches this. Repeat it for more, or list them a line each in LESSONBOOK_REDACT.",
    ),
]
Review = Annotated[
    bool,
    typer.Option("--review", help="Keep new lessons pending until a person approves. LESSONBOOK_REVIEW=1 does so too."),
]
Llm = Annotated[
    str | None,
    typer.Option(
        "--llm", envvar="LESSONBOOK_LLM", metavar="MODEL", help="A model to read failed runs, as provider:name."
    ),
]
LlmUrl = Annotated[
    str | None,
    typer.Option(
        "--llm-url", envvar="LESSONBOOK_LLM_URL", metavar="URL", help="The OpenAI-compatible server that has the model."
    ),
]
LlmContext = Annotated[
    int | None,
    typer.Option(
        "--llm-context", metavar="TOKENS", min=1, help="The model's context window, if it is not a known model."
    ),
]
DailyTokens = Annotated[
    int | None,
    typer.Option("--daily-tokens", metavar="TOKENS", min=0, help="The most that the model may use in a day."),
]
CheckOption = Annotated[
    str | None, typer.Option("--check", metavar="CEL", help="True when a call of its tools is about to go wrong.")
]
Judge = Annotated[bool, typer.Option("--judge", help="Let the model judge runs that have no outcome.")]


class Exit(IntEnum):
    DONE = 0
    FAILED = 1
    USAGE = 2
    PARTLY = 3
    NOT_FOUND = 4
    CLOSED_PIPE = 141


@dataclass(init=False)
class Target:
    """The options that choose a command's book and scope, and whether it prints JSON.

    `scope` is final once the book is open, since that of a repository depends on what the book holds.
    """

    def __init__(self, db: Db = DEFAULT_DB, scope: Scope = None, as_json: Json = False) -> None:
        self.db = db
        self.scope = DEFAULT_SCOPE if scope is None else scope
        self.as_json = as_json
        self.names_scope = scope is not None
        self._implied_scope = DEFAULT_SCOPE

    @contextmanager
    def connect(self, *, create: bool = False, **options: Any) -> Iterator[Lessonbook]:
        """Opens the book as `open_book` does, and chooses the scope."""
        if not create and self.db == DEFAULT_DB and not Path(DEFAULT_DB).exists():
            self._use_shared_book()
        with open_book(self.db, create=create, **options) as book:
            self._choose_scope(book, may_be_new=create)
            yield book

    @contextmanager
    def open(self, **options: Any) -> Iterator[Lessonbook]:
        """Opens the book, and raises if it lacks the scope. A mistyped scope would otherwise just look empty."""
        with self.connect(**options) as book:
            names = book.scopes()
            if self.scope not in (names or [DEFAULT_SCOPE]):
                known = ", ".join(names[:5]) + ", …" * (len(names) > 5)
                fix = f"Set --scope to one of: {known}." if names else "It is empty so far."
                raise NotFoundError(f"The book has no scope {self.scope!r}. {fix}")
            yield book

    def scope_for(self, project: Project, names: Collection[str]) -> str:
        """Returns the scope that the hook reads in a project, in a book with these scopes."""
        from lessonbook.adapters.claude_code.settings import installed_hook

        hook = installed_hook(project)
        uses_book = hook is not None and hook.option("db") == environment.absolute_location(self.db)
        return (hook.option("scope") if hook and uses_book else None) or project.scope_among(names)

    def _use_shared_book(self) -> None:
        """Turns to the book that `init` makes, if this project has a scope there."""
        from lessonbook.adapters.projects import current_project

        if (shared := environment.shared_book()).is_file():
            with open_book(str(shared), embedder="none") as book:
                if (own := current_project().scope_among(names := book.scopes())) in names:
                    self.db, self.scope, self.names_scope = str(shared), self.scope if self.names_scope else own, True

    def _choose_scope(self, book: Lessonbook, may_be_new: bool) -> None:
        from lessonbook.adapters.projects import current_project, find_project, is_path, is_project_scope

        if not self.names_scope:
            with suppress(StoreError):  # What a server that is away cannot take now may wait in the outbox.
                names = book.scopes()
                is_set_up = self.db == default_book() not in (DEFAULT_DB, environment.variable("DB"))
                if is_set_up or DEFAULT_SCOPE not in names:
                    own = self.scope_for(current_project(), names)
                    if is_set_up or own in names:
                        self.scope = self._implied_scope = own
                    elif len(names) == 1 and not may_be_new and is_project_scope(names[0]):
                        self.scope = self._implied_scope = names[0]  # Transcripts of one project, from elsewhere.
        elif self.scope == "." or is_path(self.scope):  # A folder stands for its repository.
            names = book.scopes()
            if self.scope not in names and Path(self.scope).is_dir():
                self.scope = self.scope_for(find_project(Path(self.scope).absolute()), names)

    def suggest(self, name: str, *arguments: str, options: Sequence[str] = ()) -> str:
        """Returns a shell-quoted command line, with the options that select the same book and scope."""
        flags = [*options]
        if self.db != default_book():
            # Reports are forwarded, and a URL may hold a password.
            flags += ["--db", "URL" if "://" in self.db and {"@", "?"} & set(self.db) else self.db]
        if self.scope != (environment.variable("SCOPE") or self._implied_scope) and name != "load":  # It takes none.
            flags += ["--scope", self.scope]
        dashed = any(argument.startswith("-") for argument in arguments)
        return shlex.join(["lessonbook", name, *([*flags, "--", *arguments] if dashed else [*arguments, *flags])])


@dataclass(frozen=True)
class LearningOptions:
    """The options of a book that reflects, by their names in `open_book`."""

    llm: Llm = None
    llm_url: LlmUrl = None
    llm_context: LlmContext = defaults.LLM_CONTEXT
    daily_tokens: DailyTokens = None
    judge: Judge = False
    review: Review = False
    embedder: Embedder = None
    redact: Redact = None

    def __post_init__(self) -> None:
        if self.llm is None and (self.judge or self.llm_url):
            raise UsageError(f"{'--judge' if self.judge else '--llm-url'} needs a model. Name one with --llm.")


def command(app: typer.Typer, name: str | None = None, help: str | None = None) -> Callable[[Callable[..., None]], Any]:
    """Like `app.command`, but expands a dataclass parameter into its fields, since Typer has no option groups."""

    def register(function: Callable[..., None]) -> None:
        own = inspect.signature(function).parameters
        groups: dict[str, Any] = {key: one.annotation for key, one in own.items() if is_dataclass(one.annotation)}

        def call(**values: Any) -> None:
            for key, group in groups.items():
                values[key] = group(**{name: values.pop(name) for name in inspect.signature(group).parameters})
            function(**values)

        parts = (inspect.signature(groups[key]).parameters.values() if key in groups else [own[key]] for key in own)
        flat = [one.replace(kind=one.KEYWORD_ONLY) for part in parts for one in part]
        call.__signature__ = inspect.Signature(flat)  # type: ignore[attr-defined]
        app.command(name or function.__name__, help=help or function.__doc__)(call)

    return register


def open_book(
    db: str, *, create: bool = False, embedder: str | None = None, redact: list[str] | None = None, **options: Any
) -> Lessonbook:
    """Opens a book, by default without background work. A missing file is an error unless `create` is set."""
    from lessonbook.book import Lessonbook

    if not create:
        require_book(db)
    if embedder := embedder or environment.variable("EMBEDDER"):
        options["embedder"] = None if embedder.lower() == "none" else embedder
    patterns = [*(redact or ()), *environment.redaction_patterns()]
    if environment.flag("REVIEW") and not environment.is_server_url(db):  # A server decides that for its clients.
        options["review"] = True
    options = {"background": False} | options
    return Lessonbook(db, redact=patterns, **options)


def require_book(db: str) -> None:
    path = db.removeprefix("sqlite:///")
    if "://" not in path and not Path(path).expanduser().exists():
        raise NotFoundError(f"There is no book at {path}. Check --db, or make one with: lessonbook learn FILE")


def page_of[Item](items: Sequence[Item], limit: int | None, offset: int, as_json: bool) -> Sequence[Item]:
    """Returns the part of a list to print. The default limit is `PAGE_ROWS`, or none for JSON."""
    end = offset + (limit or (len(items) if as_json else PAGE_ROWS))
    if len(items) > end:
        warn(f"There are more: add --offset {end}, or raise --limit.")
    return items[offset:end]


def show(*parts: RenderableType) -> None:
    """Prints with Rich on standard output. Strings are never read as markup, and control characters are escaped."""
    from lessonbook.report.layout import write

    write(sys.stdout, *parts)


def warn(message: str) -> None:
    """Prints text on standard error, where it never mixes with JSON."""
    print(escape_controls(message), file=sys.stderr)


def print_json(value: object) -> None:
    """Prints records, or lists and dicts of them."""
    print(json_text(value), flush=True)


def say(message: str) -> None:
    """Prints a sentence on standard output, without the cost of importing Rich."""
    print(escape_controls(message), flush=True)


def answer(value: object, sentence: str, as_json: bool) -> None:
    if as_json:
        print_json(value)
    else:
        say(sentence)
