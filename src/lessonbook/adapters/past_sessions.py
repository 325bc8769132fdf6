"""Finds the transcripts that Claude Code and Codex keep, and imports each into the scope of its project."""

import os
import re
from collections.abc import Callable, Iterable, Iterator, Sequence
from contextlib import suppress
from functools import cache
from itertools import groupby, islice
from operator import itemgetter
from pathlib import Path
from typing import NamedTuple

import orjson

from lessonbook.adapters.claude_code.settings import claude_folder
from lessonbook.adapters.projects import Project, find_project, in_repository, is_path
from lessonbook.book import Lessonbook
from lessonbook.errors import LogError
from lessonbook.formats import read_logs
from lessonbook.formats.core.fields import dig
from lessonbook.formats.core.reader import LogItem
from lessonbook.recording.batches import sum_results
from lessonbook.records import Experience, ImportResult, Outcome, Skipped
from lessonbook.settings import checked_scope

_MAX_LEADING_LINES = 200
"""Summaries and other bookkeeping may come before the first line that names a folder."""
_SESSION_ID = re.compile(rb'"sessionId": ?"([\w-]+)"')


class Transcript(NamedTuple):
    path: Path
    session: str
    folder: str
    """Where the session was started."""
    remote: str
    """The URL of its repository, if the transcript has it."""


def transcripts_in(paths: Iterable[str | Path]) -> list[Transcript]:
    """Returns the transcripts among these files and in these folders, each session's own before its sub-agents'."""
    files = (file for path in map(Path, paths) for file in (path.rglob("*.jsonl") if os.path.isdir(path) else [path]))  # noqa: PTH112  It never raises.
    return list(filter(None, map(_as_transcript, sorted(files, key=lambda file: (len(file.parts), file)))))


def transcripts_of(project: Project) -> list[Transcript]:
    """Returns this user's transcripts from any checkout of the project."""
    project_at, found = cache(find_project), transcripts_in(transcript_folders())
    names = {one.session: project_at(one.folder, one.remote).name for one in reversed(found)}
    return [transcript for transcript in found if names[transcript.session] == project.name]


def transcript_folders() -> list[Path]:
    return [claude_folder() / "projects", Path(os.environ.get("CODEX_HOME") or Path.home() / ".codex") / "sessions"]


def read_transcripts(transcripts: Iterable[Transcript]) -> Iterator[LogItem]:
    """Unlike `read_logs`, it passes over a session in which nothing was answered, and goes on after a bad file."""
    for transcript in transcripts:
        try:
            yield from read_logs([transcript.path])
        except LogError as error:
            with suppress(FileNotFoundError):
                if b'"assistant"' in transcript.path.read_bytes():
                    reason = str(error).splitlines()[0].removeprefix(f"{transcript.path}: ")
                    yield Skipped(file=str(transcript.path), reason=reason)


def import_by_project(
    book: Lessonbook,
    items: Iterable[LogItem],
    transcripts: Sequence[Transcript],
    scope_for: Callable[[Project], str],
    otherwise: str,
) -> tuple[ImportResult, list[str]]:
    """Stores the runs of these transcripts in the scopes of their projects, and all else in the scope `otherwise`.

    Returns the result, and the scopes that hold the runs.
    """
    project_at, scope_for = cache(find_project), cache(scope_for)
    by_session = {
        session: project_at(one.folder, one.remote) for one in reversed(transcripts) for session in _sessions_in(one)
    }

    def with_scopes() -> Iterator[tuple[str, LogItem]]:
        scope, by_run = otherwise, {}
        for item in items:
            if isinstance(item, Experience) and (project := by_session.get(item.group or "")):
                scope = by_run[item.id] = scope_for(project)
                item = in_repository(item, project.repository)
            elif not isinstance(item, Skipped):
                scope = by_run.get(item.id, otherwise) if isinstance(item, Outcome) else otherwise
            yield scope, item

    book.recorder.flush()
    results = [
        (scope, book.backend.import_runs(checked_scope(scope), (item for _, item in stretch)))
        for scope, stretch in groupby(with_scopes(), itemgetter(0))
    ]
    used = {scope for scope, result in results if result.imported or result.updated or result.unchanged}
    return sum_results([result for _, result in results]), sorted(used or [otherwise])


def _as_transcript(path: Path) -> Transcript | None:
    with suppress(OSError, ValueError):
        if path.is_file():  # Reading a pipe here would use it up.
            with path.open("rb") as file:
                for text in islice(file, _MAX_LEADING_LINES):
                    with suppress(orjson.JSONDecodeError):
                        line = orjson.loads(text.removeprefix(b"\xef\xbb\xbf"))
                        if not isinstance(line, dict) or "type" not in line:
                            return None
                        if found := _start_in(line):
                            return Transcript(path, *found)
    return None


def _start_in(line: dict[str, object]) -> tuple[str, str, str] | None:
    session, folder, remote = line.get("sessionId"), line.get("cwd"), None
    if line["type"] == "session_meta" and isinstance(codex := line.get("payload"), dict):
        session, folder, remote = codex.get("id"), codex.get("cwd"), dig(codex, "git", "repository_url")
    is_start = isinstance(session, str) and isinstance(folder, str) and is_path(folder)
    return (str(session), str(folder), str(remote or "")) if is_start else None


def _sessions_in(transcript: Transcript) -> set[str]:
    """A resumed session's file begins with lines of the earlier one."""
    found = {transcript.session}
    with suppress(OSError), transcript.path.open("rb") as file:
        found.update(match[1].decode() for line in file if (match := _SESSION_ID.search(line)))
    return found
