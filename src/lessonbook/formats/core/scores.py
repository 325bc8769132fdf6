"""Turns the verdicts, rewards and named scores in logs into outcomes."""

import re
from collections import Counter, defaultdict
from collections.abc import Iterator, Sequence
from dataclasses import dataclass
from statistics import fmean
from typing import Any
from unicodedata import normalize

from lessonbook.errors import LogError
from lessonbook.formats.core.fields import RawRecord, formatted_number, normalize_name, number
from lessonbook.records.scores import REWARDS, STARS, SeenScores

VERDICTS = ("success", "succeeded", "successful", "is_success", "passed", "pass", "resolved", "correct", "is_correct")
SCORES = ("reward", "score", "reward_info.reward")
LABELS = ("outcome", "verdict", "label", "result", "status", "feedback")
"""Fields that often hold something other than an outcome. Their unrecognised values are ignored, not errors."""
NOTES = ("note", "notes", "comment", "feedback")

_ENDED = ("ok", "completed", "complete", "done", "finished")
_SUCCEEDED = ("success", "succeeded")
_PASSED = "true yes y t pass passed successful resolved solved correct good positive thumbs_up 👍 成功 通过 是"
_FAILED = "false no n f fail failed failure error unsuccessful unresolved unsolved incorrect wrong bad negative"
_WORDS: dict[str, bool | None] = {
    **dict.fromkeys((*_PASSED.split(), *_ENDED, *_SUCCEEDED, "wahr", "vrai"), True),
    **{f"not_{word}": False for word in (*_PASSED.split(), *_ENDED, *_SUCCEEDED)},
    **dict.fromkeys(f"{_FAILED} thumbs_down timeout 👎 失败 未通过 否 falsch faux".split(), False),
    **dict.fromkeys(("", "-", "none", "null", "nan", "na", "n/a", "#n/a", "unknown", "pending"), None),
}
_HYPHEN = re.compile(r"(?<=[a-z])-(?=[a-z])")
_OVERALL = re.compile(
    r"(?:is|user|human|task|answer|overall|final|agent|goal|response)*"
    r"(?:success(?:ful)?|correct(?:ness)?|pass(?:ed)?|(?:re)?solved|accura(?:cy|te)|helpful(?:ness)?|quality|feedback"
    r"|thumbs?(?:up)?(?:down)?|liked?|reward|outcome|score|complet(?:ion|ed)|exactmatch|(?P<stars>rating|satisfaction))"
    r"(?:score)?"
)

SuccessAndScore = tuple[bool | None, float | None]


def verdict(value: object) -> SuccessAndScore:
    """Returns (success, score): a word or a boolean gives the success, and a number gives the score."""
    if value is None or isinstance(value, bool):
        return value, None
    if isinstance(value, dict):
        return outcome_of(RawRecord(value))
    word = _word(value)
    if word in _WORDS:
        return _WORDS[word], None
    score = formatted_number(word.rstrip("_%"))
    if score is None:
        raise LogError(f"{str(value)[:40]!r} is no outcome; expected true or false, pass or fail, or a number like 0.5")
    return None, score / 100 if word.endswith("%") else score


def outcome_of(record: RawRecord, field: str | None = None) -> SuccessAndScore:
    """Returns the success that a record states explicitly, and its score."""
    if field:
        return verdict(record.first(field))
    success, share = verdict(record.first(*VERDICTS))
    success = _flag(share) if success is None else success
    if success is None and record.first(*LABELS) is not None:
        success = next((stated for name in LABELS if (stated := _label(name, record.first(name))) is not None), None)
    worded, score = verdict(record.first(*SCORES))
    return (worded if success is None else success), (share if score is None and success is None else score)


def succeeded(record: RawRecord) -> bool:
    """Whether the `status` field claims success. That counts only if no other field gives the outcome."""
    return _word(record.first("status")) in _SUCCEEDED


class OutcomeLabels:
    """Detects a field that gave some runs an outcome and others none, which would skew the success rate."""

    def __init__(self) -> None:
        self._recognised: set[str] = set()
        self._unrecognised: dict[str, Counter[str]] = defaultdict(Counter)

    def note(self, record: RawRecord, *, has_outcome: bool) -> None:
        if record.first(*LABELS) is None:
            return
        for name in LABELS:
            if name in NOTES or not isinstance(label := record.first(name), str):
                continue
            if _label(name, label) is not None or (name == "status" and succeeded(record)):
                self._recognised.add(name)
            elif not has_outcome and _WORDS.get(_word(label), True) is not None:
                words = self._unrecognised[name]
                words[label[:30] if label[:30] in words or len(words) < 5 else "…"] += 1

    def warnings(self) -> Iterator[str]:
        for name in sorted(self._recognised & self._unrecognised.keys()):
            words = self._unrecognised[name]
            yield (
                f"the {name} {', '.join(map(repr, words))} does not say whether a run went well, so the success rate "
                f"leaves out {words.total():,} of the runs; write pass or fail, or give --outcome-field"
            )


def _word(value: object) -> str:
    return "_".join(_HYPHEN.sub(" ", normalize("NFKC", str(value)[:80]).lower()).split())


def _flag(value: float | None) -> bool | None:
    """Reads a number that stands for true or false."""
    return value > 0 if value is not None and value in (-1, 0, 1) else None


def _label(name: str, label: object) -> bool | None:
    if isinstance(label, dict):
        success, score = verdict(label)
        return _flag(score) if success is None else success
    word = _word(label)
    if name == "status":  # "ok" means that the run ended, not that it was right. For "success", see `succeeded`.
        return None if word in _ENDED + _SUCCEEDED else _WORDS.get(word)
    if name == "result":  # The agent's answer may be "yes" or 1.
        return _WORDS[word] if word in ("pass", "passed", "success", "fail", "failed", "failure") else None
    if name == "label":  # A label may be the class that the agent was meant to predict.
        return _WORDS.get(word) if word not in ("positive", "negative", "yes", "no") else None
    return _WORDS.get(word, _flag(number(label)) if name != "feedback" else None)


@dataclass(frozen=True)
class Score:
    """A named score that a tracing tool keeps for a trace, or for one of its spans."""

    trace: str
    name: str
    value: Any
    span: str | None = None
    comment: str | None = None
    by_model: bool = False


def combine_scores(scores: Sequence[Score], seen: dict[str, SeenScores], field: str | None) -> dict[str, Any]:
    """Combines a trace's scores into the outcome fields of a run. Scores such as `toxicity` are left out."""
    overall = [score for score in scores if _is_overall(score.name, field)]
    chosen = [score for score in overall if not score.by_model] or overall
    verdicts, values = set(), []
    for score in chosen:
        value = number(score.value)
        scale = seen[score.name].scale
        if scale == REWARDS and (match := _OVERALL.fullmatch(normalize_name(score.name))) and match["stars"]:
            scale = STARS
        verdicts.add(_WORDS.get(_word(score.value)) if value is None else scale.is_success(value))
        values += [] if value is None else [value]
    verdicts.discard(None)
    return {
        "success": all(verdicts) if verdicts else None,
        "score": fmean(values) if values else None,
        "judged": bool(verdicts) and chosen[0].by_model,
        "notes": [str(score.comment) for score in scores if score.comment and not score.by_model],
    }


def _is_overall(name: str, field: str | None) -> bool:
    return (
        normalize_name(name) == normalize_name(field) if field else bool(_OVERALL.fullmatch(normalize_name(name[:80])))
    )
