"""How a run got past each of its failures, for a person who reads it."""

from typing import NamedTuple

from lessonbook.reflection.counting.counts import RunDigest
from lessonbook.reflection.counting.episodes import Episode
from lessonbook.reflection.counting.shell.attempts import Attempt
from lessonbook.reflection.counting.shell.sessions import Session
from lessonbook.store import StoredRun
from lessonbook.text.signatures import is_shell

MAX_FAILURES = 50


class Recovery(NamedTuple):
    """Steps, by their index."""

    failed: int
    retry: int
    """The first that got past the failure."""
    is_mended: bool = True
    """False if a changed call was accepted in a run that then failed, since its values may be wrong."""
    helpers: tuple[int, ...] = ()
    """The calls that came before an unchanged retry."""


def recoveries(stored: StoredRun, digest: RunDigest) -> list[Recovery]:
    """Follows the first failure of each kind, by the rules that reflection counts with."""
    keys = list(dict.fromkeys(key for _, key in digest.steps if key))[:MAX_FAILURES]
    episodes = list(filter(None, (Episode.find(stored, digest, key) for key in keys)))
    found = [_of_tool(episode) for episode in episodes if not is_shell(episode.failed)]
    if commands := [episode.key for episode in episodes if is_shell(episode.failed)]:
        session = Session(stored, digest)
        attempts = (Attempt.find(session, key) for key in commands)
        found += [Recovery(one.start, one.past_at) for one in attempts if one and one.past_at]
    return list(filter(None, found))


def _of_tool(episode: Episode) -> Recovery | None:
    if episode.cleared is None or not episode.is_retried:
        return None
    steps = episode.run.steps
    is_unchanged = steps[episode.cleared].arguments == episode.failed.arguments
    if not is_unchanged and episode.fix is None:
        return None
    retry = episode.cleared if is_unchanged else episode.retries[-1]
    called = {id(step) for step in episode.helpers.values()} if is_unchanged else set()
    helpers = tuple(index for index in range(episode.start, retry) if id(steps[index]) in called)
    return Recovery(episode.start, retry, is_unchanged or episode.is_mended, helpers)
