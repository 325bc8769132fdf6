"""Failure keys as others may see them: with only the constants of their errors.

A signature loses the parts that look variable. A name in lower case or a diagnosis does not, and shows only by not
being alike for different people. Errors that differ in nothing else then become one failure.
"""

from lessonbook.privacy.people import MAX_GROUPS_OF_ONE_PERSON
from lessonbook.privacy.tokens import masked, tokens
from lessonbook.records import MIN_GROUPS
from lessonbook.reflection.counting.history import RunHistory
from lessonbook.text.signatures import split_key

MAX_SAMPLED_KEYS = 40
RUNS_PER_KEY = 6


def public_keys(history: RunHistory) -> dict[str, str]:
    """The public form of each failure's key."""
    counts = history.counts
    keys = sorted(counts.failures(), key=lambda key: (-counts.count_groups(key), key))
    public = {key: key for key in keys if _is_everybodys(history, key)}
    if not (keys := [key for key in keys if key not in public]):
        return public
    newest = sorted(keys, key=lambda key: -max(counts.sample(key), default=0))
    sampled = [*keys[:MAX_SAMPLED_KEYS], *newest[:MAX_SAMPLED_KEYS]]
    numbers = {number for key in sampled for number in counts.sample(key)[:RUNS_PER_KEY]}
    provenance = history.provenance(history.runs(numbers))
    for key in keys:
        named, signature = split_key(key)
        tool, colon, command = named.partition(":")  # A script's name may be a person's too.
        command = masked(command, lambda token: token.text.isalpha() or provenance.is_constant(token))
        public[key] = f"{tool}{colon}{command}: {provenance.constant_part(signature)}"
    return public


def _is_everybodys(history: RunHistory, key: str) -> bool:
    """So many groups are different people, unless their runs say otherwise. Those may have been trimmed."""
    if history.counts.count_groups(key) <= MAX_GROUPS_OF_ONE_PERSON:
        return False
    users: set[str] = set()
    for number in history.counts.sample(key):
        if not (user := next((stored.run.user for stored in history.runs([number])), None)):
            return True
        users.add(user)
        if len(users) >= MIN_GROUPS:
            return True
    return not users


def is_recognisable(key: str, public: str) -> bool:
    """Whether enough of the error is left that others with the same public key are the same failure."""
    whole, left = (len(list(tokens(split_key(one)[1]))) for one in (key, public))
    return key == public or left >= max(2, whole / 2)
