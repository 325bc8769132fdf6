"""The model's remarks, and their conversion into a reflection's insights and improvements."""

from collections import defaultdict
from collections.abc import Callable, Iterable, Sequence
from dataclasses import dataclass, field
from typing import Literal, NamedTuple

import sqlalchemy as sa
from pydantic import Field

from lessonbook.records import Evaluation, Improvement, Insight, LearningPoint, Record, ReflectionType, digest
from lessonbook.reflection.details import FixDetails, LlmDetails
from lessonbook.store import Store, StoredRun
from lessonbook.store.backlog import BacklogStore, Citation
from lessonbook.text.words import mostly_chinese

CAUSES = "causes"
"""The topic under which causes of failure are stored. A review's topic is its reflection type."""
OPINIONS = "opinions"
"""The topic of remarks on counted lessons."""
MAX_CAUSES = 20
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


class Cause(NamedTuple):
    remark: Remark
    lesson: LearningPoint | None


@dataclass
class LlmFindings:
    """What a model adds to a reflection."""

    details: LlmDetails | None
    """None if no model took part, and these are its earlier findings."""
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


def gather(citations: Iterable[Citation]) -> list[Remark]:
    """Returns the stored remarks, best supported first."""
    by_remark = defaultdict(list)
    for citation in citations:
        by_remark[citation.id].append(citation)
    gathered = []
    for cited in by_remark.values():
        support = {
            "runs": list(dict.fromkeys(one.run for one in cited))[:10],
            "groups": len({one.group_key for one in cited}),
        }
        gathered.append(Remark.model_validate_json(cited[0].remark).model_copy(update=support))
    return sorted(gathered, key=lambda remark: -remark.groups)


def successor_of(store: Store, scope: str, id: str) -> LearningPoint | None:
    """Returns the lesson, or the one that it was finally merged into."""
    seen = set()
    while (point := store.lessons.find(scope, id)) and point.merged_into and id not in seen:
        seen.add(id)
        id = point.merged_into
    return point


def stored_causes(store: Store, scope: str) -> list[Cause]:
    """Returns the causes found so far. Those whose lessons were merged count as one."""
    citations = BacklogStore(store).citations(scope, CAUSES)
    bodies = {citation.id: citation.remark for citation in citations}
    lessons = {id: successor_of(store, scope, Remark.model_validate_json(body).lesson) for id, body in bodies.items()}
    merged = (one._replace(id=lesson.id) if (lesson := lessons[one.id]) else one for one in citations)
    return [Cause(remark, lessons[remark.id]) for remark in gather(merged)]


def stored_findings(store: Store, scope: str, details: LlmDetails | None) -> LlmFindings:
    """Returns all that a model has found in the scope, in reflections of any type."""
    causes = [cause for cause in stored_causes(store, scope) if not (cause.lesson and cause.lesson.status == "retired")]
    remarks = [cause.remark for cause in causes[:MAX_CAUSES]]
    for topic in (OPINIONS, *ReflectionType):
        remarks += gather(BacklogStore(store).citations(scope, topic))
    distinct = list({remark.text: remark for remark in remarks[::-1]}.values())[::-1]
    return to_findings(distinct, [cause.lesson for cause in causes if cause.lesson], details)


def scrub_remarks(store: Store, conn: sa.Connection, scope: str, clean: Callable[[str], str]) -> None:
    """Rewrites all that a model has said, and erases the reflections that reported what is thereby removed."""

    def cleaned(body: str) -> str:
        remark = Remark.model_validate_json(body)
        texts = {"text": clean(remark.text), "fix": clean(remark.fix)}
        for old in {remark.text, remark.fix} - set(texts.values()):
            store.reflections.erase_citing(conn, scope, old)
        return remark.model_copy(update=texts).model_dump_json()

    BacklogStore(store).rewrite(conn, scope, [CAUSES, OPINIONS, *ReflectionType], cleaned)


def to_findings(remarks: Sequence[Remark], lessons: list[LearningPoint], usage: LlmDetails | None) -> LlmFindings:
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
