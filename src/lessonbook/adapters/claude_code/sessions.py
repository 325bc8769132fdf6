"""Records a session's runs from its transcript, as an import would, but with the lessons that each prompt got.

The state kept between events holds no text of the session: only byte offsets, ids and digests of redacted text.
"""

import re
import threading
import time
from collections.abc import Iterable, Iterator
from contextlib import contextmanager, suppress
from pathlib import Path

import orjson
from pydantic import BaseModel, Field

from lessonbook.adapters.claude_code.inputs import Event
from lessonbook.adapters.projects import find_project, in_repository
from lessonbook.errors import LogError, StoreError
from lessonbook.files import atomic_write
from lessonbook.formats.claude_code import from_claude_code, read_transcript
from lessonbook.formats.core.times import parse_time
from lessonbook.recorder import Recorder
from lessonbook.recording.serialize import serialize_run
from lessonbook.records import Addition, Experience, Exposure, Skipped, digest
from lessonbook.store import SerializedRun

MAX_WAITING_PROMPTS = 50
"""The most prompts remembered until they appear in the transcript. One that another hook blocks never does."""
_ORPHAN_RETENTION_S = 7 * 24 * 3600
_SUB_AGENT = re.compile(rb'"isSidechain":\s*true')


class ShownLessons(BaseModel):
    """The draws of one turn. `prompt` is its `prompt_key`, or "" if the hook did not see it begin."""

    prompt: str
    after: str = ""
    """The id of the last run answered before this prompt. That run did not start with it, even if the text is equal."""
    exposures: list[Exposure] = Field(default_factory=list)
    tokens: int = 0


class Told(BaseModel):
    """What the conversation has been told."""

    additions: list[Addition] = Field(default_factory=list)
    """The draws for its prompts, and for this turn's hints and warnings, without their text."""
    awaits_lessons: bool = True
    """Whether the latest prompt went without an answer from the hook."""
    hinted: list[str] = Field(default_factory=list)
    """The ids of the calls of this turn that have had a hint."""

    def in_next_turn(self) -> Told:
        return Told(additions=[one for one in self.additions if any(draw.moment == "prompt" for draw in one.exposures)])


class Session(BaseModel):
    id: str
    transcript: str
    scope: str
    """Empty until the book has been asked for the project's."""
    project: str = ""
    repository: str = ""
    start: int = 0
    """The byte offset of the last run in the transcript. That run may still grow, so it is read again."""
    end: int = 0
    """The number of bytes of the transcript that have been read."""
    last: str = ""
    """The id of the last run that was read."""
    shown: list[ShownLessons] = Field(default_factory=list)
    stored: dict[str, str] = Field(default_factory=dict)
    """For each stored run from `start` on, a digest of what was stored."""
    damaged: list[int] = Field(default_factory=list)
    """The byte offsets of the damaged lines that the last read skipped. They have been logged already."""
    told: Told = Field(default_factory=Told)

    @property
    def context(self) -> dict[str, str]:
        return {"repository": self.repository}

    def begin_turn(self, prompt: str) -> None:
        """The lessons of earlier prompts are still in the conversation, so their draws hold for this turn too."""
        draws = [draw for addition in self.told.in_next_turn().additions for draw in addition.exposures]
        self.shown = [*self.shown, ShownLessons(prompt=prompt, after=self.last, exposures=draws)][-MAX_WAITING_PROMPTS:]

    def add_draws(self, exposures: list[Exposure], tokens: int) -> None:
        """Notes draws for the turn under way."""
        if exposures or tokens:
            self.shown = self.shown or [ShownLessons(prompt="")]
            self.shown[-1].exposures = _first_of_each([*self.shown[-1].exposures, *exposures])
            self.shown[-1].tokens += tokens


class Sessions:
    def __init__(self, folder: Path) -> None:
        self.scopes: set[str] = set()
        """The scopes for which this process has read a transcript."""
        self._folder = folder
        self._lock = threading.Lock()

    def find(self, event: Event) -> Session:
        """Loads or creates the session, which keeps its first scope. It takes no lock, so it never waits."""
        transcript = event.transcript_path and str(Path(event.transcript_path).expanduser())
        new = Session(id=event.session_id, transcript=transcript, scope=event.scope, project=event.project)
        if not self._path(new).exists():
            new.repository = find_project(new.project).repository
            self._save(new)
        return self._current(new)

    @contextmanager
    def editing(self, session: Session) -> Iterator[Session]:
        """Yields the session's latest state, and saves it."""
        with self._lock:
            yield (current := self._current(session))
            self._save(current)

    def behind(self) -> Iterator[Session]:
        """Yields the sessions whose transcripts have grown, and deletes those whose transcripts are long gone."""
        for path in list(self._folder.glob("*.json")):
            with suppress(FileNotFoundError):
                session = _load(path)
                if session and Path(session.transcript).is_file():
                    if Path(session.transcript).stat().st_size != session.end:
                        yield session
                elif path.stat().st_mtime < time.time() - _ORPHAN_RETENTION_S:
                    path.unlink()

    def catch_up(self, recorder: Recorder, session: Session) -> None:
        """Stores the runs that are new or have grown. After a fault, the next call retries the same work."""
        with self._lock:
            session = self._current(session)
            if not Path(session.transcript).is_file():
                return
            self.scopes.add(session.scope)
            lines = _read(session)
            found = read_transcript(lines.values())
            _log_damage(
                recorder, session, [list(lines)[(one.line or 1) - 1] for one in found if isinstance(one, Skipped)]
            )
            runs = [run for run in found if isinstance(run, Experience)]
            start = _start_of(runs[-1], lines) if len(runs) > 1 else None
            waiting = list(session.shown)
            for run in runs:
                if start and run is runs[-1]:
                    session.start, session.shown = start, list(waiting)
                    session.stored = {id: fingerprint for id, fingerprint in session.stored.items() if id == run.id}
                live = in_repository(run, session.repository).model_copy(update={"origin": "live", "group": session.id})
                serialized = serialize_run(live, recorder.backend.redactor)
                _store(recorder, session, serialized, _pop_shown(waiting, serialized.run, run is runs[-1]))
                session.last = run.id
            self._save(session)

    def _path(self, session: Session) -> Path:
        return self._folder / f"{digest(f'{session.id} {session.transcript}')}.json"

    def _current(self, session: Session) -> Session:
        return _load(self._path(session)) or session

    def _save(self, session: Session) -> None:
        with atomic_write(self._path(session)) as file:
            file.write(session.model_dump_json().encode())


def prompt_key(redacted: str) -> str:
    return digest(" ".join(redacted.split()))


def _first_of_each(exposures: Iterable[Exposure]) -> list[Exposure]:
    first: dict[str, Exposure] = {}
    for exposure in exposures:
        first.setdefault(exposure.lesson, exposure)
    return list(first.values())


def _load(path: Path) -> Session | None:
    with suppress(FileNotFoundError, ValueError):  # Without its file, a session is read again from the beginning.
        return Session.model_validate_json(path.read_bytes())
    return None


def _read(session: Session) -> dict[int, bytes]:
    """Returns the lines from the last run on, by byte offset, and advances `session.end`."""
    path, lines = Path(session.transcript), {}
    if path.stat().st_size < session.end:  # It was rewritten.
        session.start = 0
    with path.open("rb") as file:
        session.end = file.seek(session.start)
        for line in file:
            if not _SUB_AGENT.search(line):
                lines[session.end] = line.rstrip()
            session.end += len(line)
    return lines


def _log_damage(recorder: Recorder, session: Session, offsets: list[int]) -> None:
    for offset in sorted(set(offsets) - set(session.damaged)):
        cause = LogError(f"The line at byte {offset} of {session.transcript} is damaged, and is left out.")
        recorder.backend.faults.note("read a run", cause)
    session.damaged = offsets


def _start_of(run: Experience, lines: dict[int, bytes]) -> int | None:
    """Returns the byte offset from which reading gives this run, with the same id, and no earlier run."""
    for offset in reversed(lines):
        with suppress(orjson.JSONDecodeError):
            line = orjson.loads(lines[offset])
            if (
                isinstance(line, dict)
                and line.get("type") == "user"
                and parse_time(line.get("timestamp")) == run.timestamp
            ):
                rest = from_claude_code(text for at, text in lines.items() if at >= offset)
                if [found.id for found in rest] == [run.id]:
                    return offset
    return None


def _pop_shown(waiting: list[ShownLessons], run: Experience, is_last: bool) -> list[ShownLessons]:
    """Removes and returns the entries for the run's prompts. It has several if one was interrupted unanswered."""
    taken = [waiting.pop(0)] if is_last and waiting and not waiting[0].prompt else []
    for at, key in enumerate(map(prompt_key, [run.task, *(turn.text for turn in run.turns if turn.role == "user")])):
        if shown := next((shown for shown in waiting if shown.prompt == key and (at or shown.after != run.id)), None):
            waiting.remove(shown)
            taken.append(shown)
    return taken


def _store(recorder: Recorder, session: Session, serialized: SerializedRun, shown: list[ShownLessons]) -> None:
    id = serialized.run.id
    exposures = _first_of_each(exposure for one in shown for exposure in one.exposures)
    tokens = sum(one.tokens for one in shown if one.exposures)
    fingerprint, before = digest(f"{serialized.fingerprint} {exposures}"), session.stored.get(id)
    if fingerprint == before:
        return
    known = recorder.stored_steps(session.scope, id)
    if known is None and before:
        if recorder.is_waiting(session.scope, id):
            raise StoreError(f"An earlier state of the run {id!r} still waits in the outbox.")
        return  # It was erased with `forget`.
    if known is not None and not (before or exposures or len(serialized.run.steps) > known):
        return  # It came from an import, or from the session that this one was forked from.
    recorder.store(session.scope, serialized.run, exposures, tokens)
    session.stored[id] = fingerprint
