"""The model's remarks, and their conversion into a reflection's insights and improvements."""

from collections import defaultdict
from collections.abc import Iterable, Sequence
from dataclasses import dataclass, field
from typing import Literal

from pydantic import Field

from lessonbook.records import Evaluation, Improvement, Insight, LearningPoint, Record, digest
from lessonbook.reflection.details import FixDetails, LlmDetails
from lessonbook.store import StoredRun
from lessonbook.store.backlog import Citation
from lessonbook.text.words import mostly_chinese

CAUSES = "causes"
"""The topic under which causes of failure are stored. A review's topic is its reflection type."""
MAX_CAUSES = 12
_HEADINGS = {"strength": "strengths", "weakness": "weaknesses", "opportunity": "opportunities", "threat": "threats"}


class Remark(Record):
    text: str
    aspect: Literal["cause", "strength", "weakness", "opportunity", "threat"] = "cause"
    fix: str = ""
    lesson: str = ""
    """The id of the lesson that was written from it."""
    runs: list[str] = Field(default_factory=list)
    groups: int = 0

    @property
    def id(self) -> str:
        """Remarks that led to one lesson are about one cause."""
        return digest(self.lesson or f"{self.aspect} {self.text}")


@dataclass
class LlmFindings:
    """What a model adds to a reflection."""

    details: LlmDetails
    insights: list[Insight] = field(default_factory=list)
    improvements: list[Improvement] = field(default_factory=list)
    learning_points: list[LearningPoint] = field(default_factory=list)
    evaluation: Evaluation | None = None


def language(tasks: Iterable[str]) -> str:
    if mostly_chinese(tasks):
        return "请用中文书写，工具名和标识符保持原样。"
    return "Write in the language of the tasks."


def cite(remark: Remark, runs: Sequence[StoredRun]) -> Remark:
    groups = len({stored.run.group_key for stored in runs})
    return remark.model_copy(update={"runs": [stored.run.id for stored in runs], "groups": groups})


def gather(citations: Iterable[Citation]) -> list[tuple[Remark, set[int]]]:
    """Returns the stored remarks, best supported first, each with the `seq` of the runs that still support it."""
    by_remark = defaultdict(list)
    for citation in citations:
        by_remark[citation.id].append(citation)
    gathered = []
    for cited in by_remark.values():
        support = {
            "runs": list(dict.fromkeys(one.run for one in cited))[:10],
            "groups": len({one.group_key for one in cited}),
        }
        remark = Remark.model_validate_json(cited[0].remark).model_copy(update=support)
        gathered.append((remark, {one.seq for one in cited}))
    return sorted(gathered, key=lambda pair: -pair[0].groups)


def to_findings(remarks: Sequence[Remark], lessons: list[LearningPoint], usage: LlmDetails) -> LlmFindings:
    """Converts remarks to findings. A remark's weight comes from its support, never from the model's own claim."""
    findings = LlmFindings(usage, learning_points=lessons)
    lines = defaultdict(list)
    for remark in remarks:
        weight = round(0.3 + 0.6 * remark.groups / (remark.groups + 3), 2)
        if remark.aspect != "cause":
            lines[_HEADINGS[remark.aspect]].append(remark.text)
        findings.insights.append(
            Insight(description=remark.text, category=remark.aspect, importance=weight, evidence=remark.runs)
        )
        if remark.fix and all(remark.fix != known.description for known in findings.improvements):
            details = FixDetails(origin="model", because=remark.text, evidence=remark.runs).as_dict()
            fix = Improvement(description=remark.fix, impact=weight, action_items=[remark.fix], metadata=details)
            findings.improvements.append(fix)
    findings.evaluation = Evaluation.model_validate(lines) if lines else None
    return findings
