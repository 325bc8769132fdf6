"""`init`: sets a coding project up."""

import json
from collections.abc import Iterator
from dataclasses import dataclass
from pathlib import Path
from types import SimpleNamespace
from typing import TYPE_CHECKING, Annotated, Any

import typer

from lessonbook import environment
from lessonbook.cli.common import (
    Embedder,
    Json,
    Llm,
    LlmUrl,
    Redact,
    Review,
    Scope,
    Target,
    command,
    open_book,
    print_json,
    say,
    warn,
)
from lessonbook.cli.learn import exit_after_import, import_summary, progress_bar, reflect_on, show_report
from lessonbook.defaults import DEFAULT_DB
from lessonbook.errors import UsageError
from lessonbook.text.plurals import counted

if TYPE_CHECKING:
    from lessonbook.adapters.claude_code.settings import InstalledHook
    from lessonbook.adapters.projects import Project
    from lessonbook.book import Lessonbook
    from lessonbook.records import ImportResult

app = typer.Typer()


@dataclass(frozen=True)
class HookOptions:
    """The options that `init` shares with the hook. Those that are not given stay as an installed hook has them."""

    db: Annotated[
        str | None,
        typer.Option(
            envvar="LESSONBOOK_DB", metavar="BOOK", help="A file or a URL. Default: one book for all your projects."
        ),
    ] = None
    scope: Scope = None
    llm: Llm = None
    llm_url: LlmUrl = None
    review: Review = False
    embedder: Embedder = None
    redact: Redact = None


@command(app)
def init(
    folder: Annotated[str, typer.Argument(metavar="FOLDER", help="Any checkout of the project.")] = ".",
    hook: Annotated[bool, typer.Option("--hook", help="Write the hook into Claude Code's settings.")] = False,
    agents: Annotated[bool, typer.Option("--agents", help="Write the lessons into the project's AGENTS.md.")] = False,
    settings: Annotated[
        str | None, typer.Option(metavar="FILE", help="The file for --hook. Default: .claude/settings.local.json.")
    ] = None,
    as_json: Json = False,
    *,
    given: HookOptions,
) -> None:
    """Set a coding project up. It learns from past sessions, and writes nothing but the book unless told to."""
    from lessonbook.adapters.claude_code.settings import hook_in, install, installed_hook, private_settings
    from lessonbook.adapters.projects import find_project
    from lessonbook.cli.hook import settings_for
    from lessonbook.report.exports import block, export_agents, exported_lessons

    if not Path(folder).expanduser().is_dir():
        raise UsageError(f"{folder} is not a folder. Run `lessonbook init` in the project, or name its folder.")
    project = find_project(Path(folder).expanduser().resolve())
    named = Path(settings).expanduser().absolute() if settings else None
    installed = (named and hook_in(named)) or installed_hook(project)
    # A hook that is there already is replaced, since a second one would run beside it.
    settings_file = named or (installed.file if installed else private_settings(project))
    options = _options(project, installed, given)
    ours, agents_file, changed = settings_for(options), project.root / "AGENTS.md", []
    with open_book(create=True, **_book_options(options, given)) as book:
        at = Target(options.db, options.scope or project.scope_among(book.scopes()))
        imported = _import_sessions(book, project, at)
        result, errors = reflect_on(book, at.scope)
        lessons = exported_lessons(book, scope=at.scope, repository=project.repository)
        section = block(lessons, at.scope) if lessons else ""
        if hook and install(settings_file, ours):
            changed.append(settings_file)
        if agents and (lessons or agents_file.exists()):
            exported = export_agents(book, agents_file, scope=at.scope, repository=project.repository)
            changed += [agents_file] if exported.changed else []
    if as_json:
        found: dict[str, Any] = {"scope": at.scope, "imported": imported, "reflection": result}
        print_json(found | {"settings": ours, "block": section, "changed": changed})
    else:
        steps = [f"{'List the lessons':<27}{at.suggest('lessons')}"]
        if any(point.status == "pending" for point in result.learning_points):
            steps.append(f"{'Put a pending one to use':<27}{at.suggest('approve', 'ID')}")
        show_report(result, at.scope, steps)
        offers = [
            _Offer("--hook", settings_file, _an_event_a_line(ours), hook),
            _Offer("--agents", agents_file, section, agents),
        ]
        say("\n".join(line for offer in offers for line in offer.lines(changed)))
        if settings_file in changed and settings_file == private_settings(project):
            say(f"\nKeep {settings_file.name} out of git, since it names paths of this machine.")
    for error in errors:
        warn(error)
    exit_after_import(imported, not errors)


@dataclass(frozen=True)
class _Offer:
    flag: str
    path: Path
    text: str
    is_taken: bool

    def lines(self, changed: list[Path]) -> Iterator[str]:
        yield ""
        if self.path in changed:
            yield f"Wrote {self.path}."
        elif not self.text:
            yield f"No lesson is live yet, so there is nothing for {self.path}."
        elif self.is_taken:
            yield f"{self.path} is up to date."
        else:
            yield f"Run this command again with {self.flag} to put this in {self.path}:"
            yield self.text


def _an_event_a_line(settings: dict[str, Any]) -> str:
    lines = (f'  "{event}": {json.dumps(groups)}' for event, groups in settings["hooks"].items())
    return '{"hooks": {\n' + ",\n".join(lines) + "\n}}"


def _options(project: Project, installed: InstalledHook | None, given: HookOptions) -> SimpleNamespace:
    from lessonbook.cli.hook import flags, parse

    book = project.root / DEFAULT_DB
    if not book.exists():
        book = environment.shared_book()
    options = parse([f"--db={book}", *(installed.arguments if installed else ()), *flags(given, list(vars(given)))])
    if installed and installed.is_in_project and not given.db and "://" in options.db:
        raise UsageError(f"The hook in {installed.file} uses a book on a server. To send sessions there, give --db.")
    if options.db == str(book):
        book.parent.mkdir(mode=0o700, parents=True, exist_ok=True)
    return options


def _book_options(options: SimpleNamespace, given: HookOptions) -> dict[str, Any]:
    """A model costs money and is sent the sessions, so only one that this command names reads them now."""
    kept = {name: getattr(options, name) for name in ("db", "review", "embedder", "redact")}
    return kept | {"llm": given.llm, "llm_url": given.llm_url}


def _import_sessions(book: Lessonbook, project: Project, at: Target) -> ImportResult:
    from lessonbook.adapters.past_sessions import (
        import_by_project,
        read_transcripts,
        transcript_folders,
        transcripts_of,
    )

    with progress_bar("Importing"):
        transcripts = transcripts_of(project)
        imported, scopes = import_by_project(
            book, read_transcripts(transcripts), transcripts, lambda _: at.scope, at.scope
        )
    sessions = counted(len({transcript.session for transcript in transcripts}), "session")
    warn(f"Found {sessions} of {project.name} in {' and '.join(map(str, transcript_folders()))}.")
    warn(import_summary(imported, scopes, at))
    return imported
