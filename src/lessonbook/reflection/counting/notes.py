"""Drafts from feedback notes, without a model. Nothing here can tell advice from thanks, so each waits for a person."""

import re
from collections import defaultdict
from collections.abc import Sequence

from lessonbook.lessons.curator import support_confidence
from lessonbook.privacy import Provenance
from lessonbook.records import LearningPoint
from lessonbook.store import StoredRun
from lessonbook.text.injection import looks_like_injection
from lessonbook.text.words import words

MAX_NOTE_CHARS = 200
MIN_WORDS = 3


def from_notes(noted: Sequence[StoredRun], recent: Sequence[StoredRun]) -> list[tuple[LearningPoint, list[StoredRun]]]:
    """A draft for each note that names nobody's values, with the runs that got it. The recent runs tell constants."""
    alike: defaultdict[tuple[str, ...], list[tuple[str, StoredRun]]] = defaultdict(list)
    for stored in noted:
        for note in map(str.strip, stored.run.notes):
            if len(note) <= MAX_NOTE_CHARS and len(set(words(note))) >= MIN_WORDS and not looks_like_injection(note):
                # In their order, since "A before B" is no support for "B before A".
                alike[tuple(re.findall(r"\w+", note.casefold()))].append((note, stored))
    runs = {stored.seq: stored.run for stored in (*noted, *recent)}
    provenance, drafts = Provenance(runs.values()), []
    for given in alike.values():
        note, support = given[0][0], [stored for _, stored in given]
        if provenance.without_names(note) == note:
            groups = len({stored.run.group_key for stored in support})
            confidence = support_confidence(groups + 1)  # Whoever wrote it counts as one more.
            draft = LearningPoint(lesson=note, category="feedback", origin="feedback", confidence=confidence, held=True)
            drafts.append((draft, support))
    return drafts
