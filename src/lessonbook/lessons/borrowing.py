"""Finds the words that a model may have taken into a lesson from one person's run."""

from collections.abc import Iterable, Sequence

from lessonbook.privacy import Provenance
from lessonbook.privacy.sources import RunSources
from lessonbook.privacy.tokens import tokens
from lessonbook.records import Experience
from lessonbook.store import StoredRun


class Samples:
    """Gives the `Provenance` of samples that overlap, and works out the words of each run once.

    It keeps every run that it is given, so it should last no longer than one reflection.
    """

    def __init__(self) -> None:
        self._runs: dict[tuple[int, int], Experience] = {}
        self._sources: dict[int, RunSources] = {}
        self._latest: tuple[set[int], Provenance] | None = None

    def runs(self, stored: Iterable[StoredRun]) -> list[Experience]:
        """Returns one object for each run, however often it has been loaded."""
        return list({one.seq: self._runs.setdefault((one.seq, one.change), one.run) for one in stored}.values())

    def provenance(self, runs: Sequence[Experience]) -> Provenance:
        if not self._latest or self._latest[0] != set(map(id, runs)):
            self._latest = set(map(id, runs)), Provenance(runs, self._sources)
        return self._latest[1]


def borrowed_words(
    provenance: Provenance, prose: str, cited: Iterable[Experience], others: Iterable[Experience]
) -> Sequence[str]:
    """Returns the values from any run, and the words that only one or two people gave.

    Among many runs, somebody has used almost any ordinary word. So such a word counts only if it is in a run that the
    lesson cites, or if another run has two of them.
    """
    found = list(tokens(prose))
    borrowed = {token for token in found if provenance.is_private(token)}
    rare = [token for token in found if provenance.is_doubtful(token)]
    for runs, least in ((cited, 1), (others, 2)):
        for run in runs if rare else ():
            shared = {token for token in rare if not provenance.sources(run).foreign.isdisjoint(token.terms)}
            borrowed |= shared if len({token.terms for token in shared}) >= least else set()
    return list(dict.fromkeys(token.text for token in found if token in borrowed))
