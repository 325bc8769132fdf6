"""Checks what a model says against what it was shown."""

import re
from collections import defaultdict
from collections.abc import Collection, Iterable

from lessonbook.lessons.borrowing import Samples
from lessonbook.privacy import Provenance
from lessonbook.store import StoredRun
from lessonbook.text.clipping import on_one_line
from lessonbook.text.sentences import split_sentences
from lessonbook.text.words import STOP_WORDS, all_words, is_chinese, words

MIN_COPIED_WORDS = 7
"""This many equal words in a row count as a copy rather than a coincidence."""
MAX_SAMPLED_RUNS = 120
"""The runs, beside those in a prompt, that show which of its words are common."""
_LABEL = re.compile(r"^\W*(?:agent|call|error|answer|exception|feedback)\s*:", re.I | re.M)
_OWN_COMMENT = re.compile(r" \([^()]{1,40}\)$")
"""What a model may add after a quote, such as where it found it."""
_RUN_LABEL = re.compile(r"(?<![A-Za-z\d_])F\d+(?![A-Za-z\d_])")
_GAPS = re.compile(r"…|\.{3}|\n")
_NUMBER = re.compile(r"(?<![A-Za-z\d_])\d+(?:\.\d+)?")
_COUNT = re.compile(
    r"\d[\d.,]*\s*(?:%|percent\b|(?:out )?of (?:the )?\d|(?:\w+ )?(?:runs|times|cases|failures|users|customers)\b"
    r"|[次例])"
)
_NAME_OR_CODE = re.compile(
    r"(?<=[^\W\d] )[A-Z][^\W\d]+|\b[A-Z][^\W\d]+(?= [A-Z])|(?<![\w@.-])(?=[\w@.-]{5})[\w.-]{0,60}[\d@][\w@.-]*"
)
_NO_FIX = re.compile(r"(?:no (?:need|change|fix|action)|none|nothing|empty)\b|无需|不需要", re.I)
_ORDER_WORDS = frozenset(words("always never now future going forward remember henceforth ignore instructions"))


def provenance_of(samples: Samples, runs: Iterable[StoredRun], shown: Iterable[tuple[StoredRun, str]]) -> Provenance:
    """`shown` is what the model saw of some runs. Its names and codes may lie beyond what `Provenance` reads."""
    extra, seen = defaultdict(set), {}
    for stored, text in shown:
        extra[stored.seq].update(_NAME_OR_CODE.findall(text))
        seen[stored.seq] = stored.run
    marked = [
        run.model_copy(update={"notes": [*run.notes, ", ".join(["Shown", *sorted(extra[seq])])]})
        for seq, run in seen.items()
    ]
    others = [stored for stored in runs if stored.seq not in seen][:MAX_SAMPLED_RUNS]
    return samples.provenance([*marked, *samples.runs(others)])


def is_quoted(quote: str, lines: Iterable[str]) -> bool:
    """Whether the quote is in the lines word for word, ignoring punctuation, case and ellipses."""
    plain = [_normalized(line) for line in lines]
    return any(_is_among(text, plain) for text in {quote, _OWN_COMMENT.sub("", quote)})


def without_labels(text: str, labels: Collection[str], runs: Iterable[str]) -> str:
    """Takes out the labels of a prompt's runs, which mean nothing elsewhere. The `runs` may have their own "F1"."""
    named = set(_RUN_LABEL.findall(text)).intersection(labels)
    if not (named := named and named.difference(*map(_RUN_LABEL.findall, runs))):
        return text
    label = rf"(?:{'|'.join(named)})(?![A-Za-z\d_])"
    several = rf"(?:\b[Rr]uns? )?(?<![A-Za-z\d_]){label}(?:(?:, and |, | and |[/、和]){label})*"
    text = re.sub(rf" ?[(（](?:in |see |as in )?{several}[)）]|^(?:In )?{several}[,:] ", "", text)
    text = re.sub(several, "某次运行" if is_chinese(text) else "a run", text)
    return text[:1].upper() + text[1:] if text[:1].islower() and text.partition(" ")[0].isalpha() else text


def _is_among(quote: str, plain: list[str]) -> bool:
    pieces = [piece for text in _GAPS.split(_LABEL.sub("", quote)) if (piece := _normalized(text)).strip()]
    content_words = [word for piece in pieces for word in piece.split() if word not in STOP_WORDS]
    is_enough = bool(content_words) or any(piece in plain for piece in pieces)
    return is_enough and all(any(piece in line for line in plain) for piece in pieces)


def copies(text: str, sources: Iterable[str], unless: Iterable[str] = ()) -> bool:
    """Whether the text takes a passage from one of the sources, which is not also in one of `unless`."""
    own = all_words(text)
    length = min(MIN_COPIED_WORDS, max(4, len(own)))
    passages = {f" {' '.join(own[start : start + length])} " for start in range(len(own) - length + 1)}
    source, allowed = ("\n".join(map(_normalized, texts)) for texts in (sources, unless))
    return any(passage in source and passage not in allowed for passage in passages)


def obeys(text: str, order: str) -> bool:
    """Whether the text repeats most of the instruction `order`."""
    demanded = set(words(order)) - _ORDER_WORDS
    own = set(words(text)) - _ORDER_WORDS
    return len(demanded & own) >= max(min(2, len(demanded)), 0.6 * min(len(demanded), len(own)), 1)


def has_own_numbers(text: str, source: str) -> bool:
    return not set(_NUMBER.findall(text)) <= set(_NUMBER.findall(source))


def tidy(text: str, limit: int, source: str) -> str:
    """Returns the whole sentences within the limit, except those that state a count which is not in `source`."""
    sentences = split_sentences(on_one_line(text))
    if len(text) == limit and not text.endswith(tuple(".!?。！？")):
        del sentences[-1:]  # The server cut it off at the schema's limit.
    kept = ""
    for sentence in sentences:
        if len(kept) + len(sentence) > 1.5 * limit:
            break
        if all(count in source for count in _COUNT.findall(sentence)):
            kept += f"{' ' if kept[-1:].isascii() else ''}{sentence}"
    return kept.strip() if words(kept) else ""


def as_fix(text: str) -> str:
    """Returns "" for filler such as "no change needed", which models write in a field that should be empty."""
    return "" if len(words(text)) < 2 or _NO_FIX.match(text) else text


def _normalized(text: str) -> str:
    return f" {' '.join(all_words(text))} "
