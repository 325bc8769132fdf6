"""The runs that bear on one failure of a shell: those that hit it, and others of the same repositories."""

from collections import Counter
from collections.abc import Callable, Collection, Iterable
from functools import cached_property
from math import log
from typing import NamedTuple

from lessonbook.records import MIN_GROUPS
from lessonbook.reflection.counting.counts import RunDigest, repository_key
from lessonbook.reflection.counting.episodes import Episode
from lessonbook.reflection.counting.samples import FailureSample
from lessonbook.reflection.counting.shell.attempts import Attempt
from lessonbook.reflection.counting.shell.sessions import Call, Session
from lessonbook.stats import Rate
from lessonbook.store import StoredRun
from lessonbook.text.commands import Command
from lessonbook.text.signatures import split_key

MAX_COMPARED_RUNS = 60
RISK = 0.01

Places = Collection[str | None]
"""Repositories. None stands for the runs that name none."""


class FirstTries(NamedTuple):
    """How the first use of a program went in each group."""

    failing: Rate
    """Until the failure last struck."""
    working_since: int

    @property
    def has_ended(self) -> bool:
        """Whether it has since worked in so many groups that this is no luck."""
        spared = 1 - self.failing.share
        return self.working_since >= MIN_GROUPS and (spared <= 0 or self.working_since * log(spared) < log(RISK))


class ShellEvidence:
    def __init__(self, sample: FailureSample) -> None:
        self.sample, self._history = sample, sample.history

    @cached_property
    def attempts(self) -> list[Attempt]:
        """One for each group, newest first: one that got past the failure, if the group has one."""
        found = (self._attempt(episode.stored, episode.key) for episode in self.sample.episodes)
        chosen: dict[str, Attempt] = {}
        for attempt in sorted(filter(None, found), key=lambda one: (not one.mends, not one.got_past)):
            chosen.setdefault(attempt.session.digest.group, attempt)
        return sorted(chosen.values(), key=lambda one: -one.session.stored.seq)

    @cached_property
    def repositories(self) -> int:
        return self._history.counts.count_repositories()

    def place_of(self, attempt: Attempt) -> str | None:
        """In a scope of one repository, all runs are of the same place."""
        return attempt.session.repository if self.repositories > 1 else None

    def episodes(self, attempts: Iterable[Attempt]) -> list[Episode]:
        wanted = {(one.session.stored.seq, one.key) for one in attempts}
        return [episode for episode in self.sample.episodes if (episode.stored.seq, episode.key) in wanted]

    def after_other_failures(self, places: Places) -> list[Attempt]:
        """The attempts that got past another failure of the shell, in the latest runs of these places."""

        def other_keys(digest: RunDigest) -> set[str]:
            keys = {key for _, key in digest.steps if key and key not in self.sample.keys}
            return {key for key in keys if split_key(key)[0] in self.sample.tools}

        sessions = self._latest(places, lambda digest: bool(other_keys(digest)))
        found = (self._attempt(one.stored, key) for one in sessions for key in sorted(other_keys(one.digest)))
        return [attempt for attempt in found if attempt and attempt.got_past]

    def sessions(self, places: Places | None, names: Collection[str]) -> list[Session]:
        """The failure's own runs in these places, and the latest that run one of the named programs, oldest first.

        None stands for all places.
        """
        actions = {f"{tool}:{name}" for tool in self.sample.tools for name in names}
        latest = self._latest(places, lambda digest: any(named in actions for named, _ in digest.steps))
        own = [one.session for one in self.attempts if places is None or self.place_of(one) in places]
        return sorted({*latest, *own}, key=lambda session: session.stored.seq)

    def first_calls(
        self, places: Places, like: Collection[Command], counts: Callable[[Session, int, Command], bool]
    ) -> list[Call]:
        """Each group's first use that `counts` of a program spelled as one of these is, oldest first."""
        first: dict[str, Call] = {}
        programs = frozenset(command.program for command in like)
        for session in self.sessions(places, {command.name for command in like}):
            uses = (index for index, command in session.uses(programs) if counts(session, index, command))
            if (index := next(uses, None)) is not None:
                first.setdefault(session.digest.group, session.calls[index])
        return list(first.values())

    def first_tries(
        self, places: Places, like: Collection[Command], counts: Callable[[Session, int, Command], bool]
    ) -> FirstTries:
        calls = self.first_calls(places, like, counts)
        hits = [at for at, call in enumerate(calls) if call.key in self.sample.keys]
        end = hits[-1] + 1 if hits else len(calls)
        return FirstTries(Rate(len(hits), end), sum(call.worked for call in calls[end:]))

    def may_quote(self, text: str, attempts: Iterable[Attempt]) -> bool:
        return self.sample.provenance.is_common_command(text, [one.session.stored.run for one in attempts])

    def programs(self, attempts: list[Attempt], limit: int = 2) -> list[str]:
        """The failing programs that a lesson may name, as they were most often spelled."""
        usual = [program for program, _ in Counter(one.command.program for one in attempts).most_common()]
        runs = {program: [one for one in attempts if one.command.program == program] for program in usual}
        if quotable := [program for program in usual if self.may_quote(program, runs[program])][:limit]:
            return quotable
        family, _ = Counter(one.command.family for one in attempts).most_common(1)[0]
        return [family] * self.may_quote(family, [one for one in attempts if one.command.family == family])

    def _session(self, stored: StoredRun) -> Session:
        return self._history.kept(stored.seq, lambda: Session(stored, self._history.digest(stored)))

    def _attempt(self, stored: StoredRun, key: str) -> Attempt | None:
        return self._history.kept((stored.seq, key), lambda: Attempt.find(self._session(stored), key))

    def _latest(self, places: Places | None, wanted: Callable[[RunDigest], bool]) -> list[Session]:
        keys = set(map(repository_key, places or ()))
        is_anywhere = places is None or self.repositories < 2
        numbers = self._history.numbers(
            lambda digest: (is_anywhere or digest.repository in keys) and wanted(digest), MAX_COMPARED_RUNS
        )
        return list(map(self._session, self._history.runs(numbers)))
