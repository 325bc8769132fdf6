"""Lessons from feedback notes, without a model: a note that is itself a piece of advice is taken as written."""

import re
from collections import defaultdict
from collections.abc import Sequence

from lessonbook.lessons.anonymize import Vocabulary
from lessonbook.lessons.curator import support_confidence
from lessonbook.records import LearningPoint
from lessonbook.store import StoredRun
from lessonbook.text.injection import looks_like_injection
from lessonbook.text.words import words

MAX_NOTE_CHARS = 200
_ADVICE = re.compile(
    r"^(?:please )?(?:always|never|do not|don't|make sure|be sure|check|confirm|verify|ask|use|call|avoid|include)\b"
    r"|\b(?:should|must|needs? to|next time|instead of)\b|应该|应当|必须|不要|务必|下次|请先|要先",
    re.I,
)


def from_notes(noted: Sequence[StoredRun], recent: Sequence[StoredRun]) -> list[tuple[LearningPoint, list[StoredRun]]]:
    """A draft for each piece of advice, with the runs that got it. The recent runs show which words are common."""
    alike: defaultdict[tuple[str, ...], list[tuple[str, StoredRun]]] = defaultdict(list)
    for stored in noted:
        for note in map(str.strip, stored.run.notes):
            terms = frozenset(words(note[:MAX_NOTE_CHARS]))
            if (
                len(terms) >= 3
                and len(note) <= MAX_NOTE_CHARS
                and _ADVICE.search(note)
                and not looks_like_injection(note)
            ):
                # In their order, since "A before B" is no support for "B before A".
                alike[tuple(re.findall(r"\w+", note.casefold()))].append((note, stored))
    if not alike:
        return []
    vocabulary = Vocabulary(stored.run.model_copy(update={"notes": []}) for stored in (*noted, *recent))
    drafts = []
    for given in alike.values():
        note, support = given[0][0], [stored for _, stored in given]
        if vocabulary.scrub(note) == note:  # A note about one customer is no advice for the others.
            groups = len({stored.run.group_key for stored in support})
            confidence = support_confidence(groups + 1)  # Whoever wrote it counts as one more.
            draft = LearningPoint(lesson=note, category="feedback", origin="feedback", confidence=confidence)
            drafts.append((draft, support))
    return drafts
