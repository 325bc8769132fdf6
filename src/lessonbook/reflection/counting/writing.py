"""Turns a remedy into a lesson: a short order, its condition and, where possible, a worked example."""

import re
from collections import Counter

from lessonbook.lessons.anonymize import StandIns, Vocabulary
from lessonbook.lessons.curator import support_confidence
from lessonbook.records import MIN_GROUPS, LearningPoint, Step, as_text, digest
from lessonbook.reflection.counting.arguments import MAJORITY, Form, flatten
from lessonbook.reflection.counting.counts import CRASH, Counts
from lessonbook.reflection.counting.examples import worked_example
from lessonbook.reflection.counting.phrases import CHINESE, ENGLISH
from lessonbook.reflection.counting.remedies import Finding, Remedy
from lessonbook.text.clipping import clip
from lessonbook.text.injection import looks_like_injection
from lessonbook.text.sentences import first_sentence
from lessonbook.text.signatures import signature, variable_parts
from lessonbook.text.words import mostly_chinese

CATEGORIES = {"first": "order", "argument": "arguments", "retry": "retry", "stop": "repetition", "rule": "rule"}
APPLICABILITY = {"first": 0.9, "argument": 0.9, "retry": 0.7, "stop": 0.7, "rule": 0.7}
LONGEST_QUOTE = 120
_CLAUSE = re.compile(r"^(.{12,}?)(?:, | [-–—] | \(|，).*")


def lesson_id(finding: Finding, remedy: Remedy) -> str:
    """The same remedy always gets the same id, which is why reflecting again cannot duplicate it."""
    what = {"first": remedy.first, "argument": as_text(remedy.forms)}.get(remedy.kind, finding.key)
    return digest(f"{remedy.kind}\n{finding.action}\n{what}")[:10]


def count_support(counts: Counts, finding: Finding, remedy: Remedy) -> int:
    """The groups that show the remedy. Once it holds in much of a full sample, all that hit the failure."""
    groups, shown = counts.count_groups(finding.key), len(remedy.episodes)
    is_general = remedy.prevents or shown >= len(finding.episodes) / 4
    return groups if groups > len(finding.episodes) and is_general else shown


def write(counts: Counts, finding: Finding, remedy: Remedy, vocabulary: Vocabulary) -> LearningPoint | None:
    """None if there is nothing safe to say."""
    phrases = CHINESE if mostly_chinese(episode.run.task for episode in finding.episodes) else ENGLISH
    text = _Wording(finding, remedy, vocabulary, phrases).lesson()
    if not text or looks_like_injection(text):
        return None
    tool = finding.episodes[0].failed.tool
    groups = count_support(counts, finding, remedy)
    return LearningPoint(
        id=lesson_id(finding, remedy),
        lesson=text,
        context="" if tool == CRASH else phrases["context"].format(action=_name(finding.action, tool, phrases)),
        category=CATEGORIES[remedy.kind],
        applicability=APPLICABILITY[remedy.kind],
        confidence=support_confidence(max(groups, 2)),  # A single group is examined only if it fails repeatedly.
        origin="counting",
        tools=[] if tool == CRASH else [tool],
        targets=[] if tool == CRASH else [finding.key],
        groups=groups,
        worked=worked_example(remedy, vocabulary),
    )


def _name(named: str, tool: str, phrases: dict[str, str]) -> str:
    return named if named == tool else phrases["command"].format(tool=tool, command=named.removeprefix(f"{tool}:"))


class _Wording:
    def __init__(self, finding: Finding, remedy: Remedy, vocabulary: Vocabulary, phrases: dict[str, str]) -> None:
        self.finding, self.remedy, self.vocabulary, self.say = finding, remedy, vocabulary, phrases
        self.tool = finding.episodes[0].failed.tool

    def lesson(self) -> str:
        kind, quote = self.remedy.kind, self._quote()
        if kind == "rule" and not quote:
            return ""
        parts = {
            "action": _name(self.finding.action, self.tool, self.say),
            "quote": quote,
            "otherwise": quote and self.say["otherwise"].format(quote=quote),
            "error": quote and self.say["error"].format(quote=quote),
            "changes": self.say["and"].join(self._change(form) for form in self.remedy.forms),
        }
        if self.tool == CRASH:
            return self.say["crash"].format_map(parts)
        command = self.finding.action.removeprefix(f"{self.tool}:")
        if kind == "rule" and f"{command}: command not found" in quote:
            return self.say["missing"].format(command=command, tool=self.tool)
        if kind == "first":
            return self._call_first(parts)
        repeats = kind == "rule" and sum(episode.repeats_in_vain for episode in self.remedy.episodes) >= MIN_GROUPS
        return self.say[kind].format_map(parts) + (self.say["no repeat"] if repeats else "")

    def _quote(self) -> str:
        """The error's first sentence, with the parts that are the same in every group."""
        failures = [episode.failed for episode in self.finding.episodes]
        seen = Counter(part for step in failures for part in variable_parts(step))
        constants = frozenset(
            part
            for part, groups in seen.items()
            if groups >= max(MIN_GROUPS, 0.9 * len(failures)) and self.vocabulary.mask(part) == part
        )
        text = first_sentence(signature(failures[0], constants))
        if not any(character.isalpha() for character in text) or looks_like_injection(text):
            return ""
        if self.remedy.kind != "rule":  # The quote only has to be recognised, and the less of it, the safer.
            text = _CLAUSE.sub(r"\1", text)
        text = self.vocabulary.scrub(text).replace('"', "'").replace("”", "'")
        return self.say["quote"].format(text=clip(text, LONGEST_QUOTE, whole_words=True))

    def _call_first(self, parts: dict[str, str]) -> str:
        first = self.remedy.first
        pairs = [(e.helpers[first], e.failed) for e in self.remedy.episodes if first in e.helpers]
        others = [(call, failed) for call, failed in pairs if call.tool != failed.tool]
        if first.startswith(f"{self.tool}:") and self.vocabulary.scrub(first) != first:
            return ""  # The name is made of the call's arguments.
        if first.startswith(f"{self.tool}:") and self.finding.action != self.tool:
            names = {"first": self._command(first, [call for call, _ in pairs]), "tool": self.tool}
            return self.say["first command"].format_map(parts | names | {"action": self._command(self.finding.action)})
        name = _name(first, pairs[0][0].tool if pairs else first, self.say)
        shared = Counter(
            path for call, failed in others for path, value in flatten(call.arguments, depth=1).items()
            if path and flatten(failed.arguments, depth=1).get(path) == value
        )  # fmt: skip
        if same := sorted(path for path, count in shared.items() if count == len(pairs)):
            name = self.say["for the same"].format(first=name, names=self.say["and"].join(same))
        return self.say["first"].format_map(parts | {"first": name})

    def _command(self, named: str, calls: list[Step] | None = None) -> str:
        """The whole command if the groups agree on it, as on SHOW TABLES; else its leading word."""
        leading = named.removeprefix(f"{self.tool}:")
        texts = Counter(
            value.strip(" ;") for call in calls or [] for value in flatten(call.arguments).values()
            if isinstance(value, str) and value.lstrip().casefold().startswith(leading.casefold())
        )  # fmt: skip
        for text, count in texts.most_common(1):
            if count >= max(MIN_GROUPS, MAJORITY * texts.total()) and self.vocabulary.mask(text[:80]) == text:
                return text
        return leading

    def _change(self, form: Form) -> str:
        episode = self.remedy.episodes[0]
        values = [flatten(step and step.arguments).get(form.path) for step in (episode.failed, self.remedy.working)]
        old, new = map(as_text, StandIns(self.vocabulary).together(values))
        kind, detail = "shape" if form.kind == "outline" else form.kind, self.vocabulary.scrub(form.detail)
        if kind == "shape":
            kind = {"A": "upper", "a": "lower"}.get(form.detail, kind)
            new = "YYYY-MM-DD" if form.detail == "9999-99-99" else new
        elif kind == "scale":
            scale = float(form.detail)
            kind, detail = ("scale", form.detail) if scale > 1 else ("divide", str(round(1 / scale)))
        return self.say[kind].format(
            path=self.vocabulary.scrub(form.path) or self.say["input"],
            detail=detail,
            type=self.say.get(form.detail),
            old=old,
            new=new,
        )
